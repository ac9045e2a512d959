//! Opens a camera's decoder: NVDEC while its engines have room, and else the CPU. Tells which pictures it passes over.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::decode::VideoDecoder;
use crate::decode::nvdec::{AdmissionLimits, LEAST_PIXELS, Nvdec};
use crate::media::{Size, StreamInfo};
use crate::os;

/// How many pixels a second an engine is given. That is about two thirds of what one of an H100's decodes.
const ENGINE_LOAD: f64 = 900e6;
/// For a camera that has not said.
const USUAL_SIZE: Size = Size::new(1920, 1080);
const USUAL_RATE: f64 = 30.0;

/// How many cameras the process has.
static CAMERAS: AtomicUsize = AtomicUsize::new(0);

/// Counts a camera among those that share the cores, until this is dropped.
pub fn share_cores() -> impl Send + 'static {
    CAMERAS.fetch_add(1, Relaxed);
    scopeguard::guard((), |()| _ = CAMERAS.fetch_sub(1, Relaxed))
}

pub fn open(stream: &StreamInfo, nvdec: Option<&Arc<Nvdec>>) -> Result<VideoDecoder, String> {
    let threads = (os::cores() / CAMERAS.load(Relaxed).max(1)).clamp(1, 4);
    let mut decoder = VideoDecoder::new(stream, threads)?;
    let size = Some(stream.stated.size).filter(|size| size.is_allowed()).unwrap_or(USUAL_SIZE);
    let pixels = u64::from(size.width) * u64::from(size.height);
    if let Some(nvdec) = nvdec.filter(|_| pixels >= LEAST_PIXELS) {
        // Cameras state rates such as 90,000.
        let rate = stream.stated.rate.map(|rate| rate.as_f64()).filter(|rate| (1.0..=240.0).contains(rate));
        let per_engine = ((ENGINE_LOAD / pixels as f64 / rate.unwrap_or(USUAL_RATE)) as usize).max(1);
        decoder.use_nvdec(
            nvdec.clone(),
            AdmissionLimits { per_engine, is_live: true, ..AdmissionLimits::NONE },
            false,
        )?;
    }
    Ok(decoder)
}

/// Forgets the pictures that a decoder still holds from before the one that it has just given, and counts them.
///
/// Pictures leave a decoder in the order of their times, so those never will.
pub fn forget_before<T>(held: &mut BTreeMap<i64, T>, time: i64) -> usize {
    let later = held.split_off(&time);
    std::mem::replace(held, later).len()
}
