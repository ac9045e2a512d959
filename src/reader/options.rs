//! A reader's settings, and the share of the machine that follows from them.

use std::sync::Arc;
use std::time::Duration;

use derive_setters::Setters;

use super::frames::Converter;
use super::video::Decoders;
use crate::config::Transform;
use crate::cuda::GpuBackend;
use crate::decode::nvdec::{AdmissionLimits, LEAST_PIXELS, OPENING};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::media::{Size, VideoFormat};
use crate::os::{self, CancelToken};

/// How many readers keep an NVDEC engine busy, as each also waits for its caller.
const READERS_PER_ENGINE: usize = 4;
/// Clips wait for nothing. Those beyond so many are decoded on the CPU meanwhile.
const CLIPS_PER_ENGINE: usize = 3;
/// How many cores decode as fast as one engine.
const CORES_PER_ENGINE: usize = 8;
/// libavcodec gains nothing from more threads, and each holds a frame.
const MOST_DECODER_THREADS: usize = 16;

/// How a [`Reader`](crate::Reader) gives its frames. The default is packed 8-bit RGB on the host, at the size as shown.
#[derive(Clone, Debug, Default, Setters)]
#[setters(strip_option)]
#[must_use]
pub struct ReadOptions {
    /// The frames' size, their [RGB format](Transform::rgb), and any crop, turn or flip of the picture as it is shown.
    ///
    /// An exact [size](Transform::size) stretches the picture, and a [short side](Transform::short_side) keeps its
    /// shape.
    pub(super) transform: Transform,
    /// Leaves the frames in GPU memory. Opening fails if the engine has no GPU.
    pub(super) on_gpu: bool,
    /// The most cores that it keeps busy. The default is all of them, so set it where many processes read at once.
    threads: Option<usize>,
    #[setters(skip)]
    pub(super) cancel: CancelToken,
}

impl ReadOptions {
    /// Packed 8-bit RGB on the host, at the size as shown.
    pub fn new() -> Self {
        Self::default()
    }

    /// Once this token is cancelled, every call that reads fails with [`Aborted`](Error::Aborted), within a frame.
    pub fn cancel_token(self, token: &CancelToken) -> Self {
        Self { cancel: token.clone(), ..self }
    }

    pub(super) fn cores(&self) -> usize {
        self.threads.unwrap_or_else(os::cores).max(1)
    }

    /// How many more clips than cores are read at once. One that is on NVDEC leaves its core to another.
    pub(super) fn extra_clips(&self, engine: &Engine) -> usize {
        if self.threads.is_none() && engine.first_nvdec().is_some() { self.cores() } else { 0 }
    }

    /// The cores for each of so many videos.
    pub(super) fn share(&self, videos: usize) -> usize {
        (self.cores() / videos).max(1)
    }

    /// For upright frames that come one by one, each of which gets one core.
    pub(crate) fn converter(&self, engine: &Engine, source: &VideoFormat) -> Result<Converter> {
        Converter::new(source, self.transform.clone(), 1, self.gpu(engine)?, self.on_gpu)
    }

    pub(crate) fn gpu(&self, engine: &Engine) -> Result<Option<Arc<GpuBackend>>> {
        if self.on_gpu && !engine.uses_gpu() {
            let what = format!("frames can't be left on a GPU by an engine that converts on the {engine}");
            return Err(Error::unsupported(what, "read them to the host"));
        }
        if self.on_gpu || engine.first_nvdec().is_some() { Ok(engine.backend()?.gpu) } else { Ok(None) }
    }

    /// For one of so many videos, whose pictures have this size.
    pub(super) fn decoders(&self, engine: &Engine, size: Size, videos: usize) -> Decoders {
        let is_large = u64::from(size.width) * u64::from(size.height) >= LEAST_PIXELS;
        let nvdec = engine.first_nvdec().filter(|_| is_large);
        // One reader at a time may open a decoder for a few frames, which then stays warm. More clips repay more.
        let longest_wait = OPENING.mul_f64(1.0 + videos as f64 / 2.0);
        // Frames that stay on the GPU would otherwise have to be uploaded.
        let fewest_engines = if self.on_gpu { 1 } else { self.share(videos) / CORES_PER_ENGINE + 1 };
        let per_engine = if videos > 1 { CLIPS_PER_ENGINE } else { READERS_PER_ENGINE };
        let for_picked = AdmissionLimits { per_engine, fewest_engines, longest_wait, ..AdmissionLimits::NONE };
        let for_long = AdmissionLimits { longest_wait: Duration::MAX, ..for_picked };
        Decoders {
            threads: self.share(videos).min(MOST_DECODER_THREADS),
            nvdec: nvdec.map(|nvdec| (nvdec.clone(), [for_picked, for_long])),
            may_take_all_engines: nvdec.is_some() && videos == 1,
            deinterlace: self.transform.deinterlace,
        }
    }
}
