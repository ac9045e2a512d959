//! Shares a GPU's engines among streams, and keeps the decoders that they leave for the next.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::decoder::{Decoder, DecoderConfig};
use super::frames::FramePool;
use super::session::Session;
use super::sys::*;
use super::{Api, LIBRARY, reports_damage};
use crate::bitstream::{HwCodec, Role};
use crate::cuda::GpuBackend;
use crate::decode::hardware::{FallbackReason, Format, Hardware, HwDecoder, Probe};
use crate::media::{PixelFormat, Size};
use crate::os::step;

/// About how long the driver takes to open a decoder. It opens one at a time.
pub const OPENING: Duration = Duration::from_millis(70);

/// In a smaller picture, the driver's work on each frame outweighs the decoding.
pub const LEAST_PIXELS: u64 = 200_000;

/// One stream's lanes may fill one in so many bytes of the GPU's free memory.
const MEMORY_SHARE: usize = 4;

/// NVDEC on one GPU. Its library is loaded on first use.
pub struct Nvdec {
    pub(super) backend: Arc<GpuBackend>,
    api: OnceLock<Option<Arc<Api>>>,
    capabilities: Mutex<Vec<((HwCodec, PixelFormat), CUVIDDECODECAPS)>>,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    streams: usize,
    /// How many decoders they have between them.
    leased: usize,
    /// The most that they have ever had. So many are kept, or each round of short streams would open some anew.
    most_leased: usize,
    /// How many of those have yet to be opened.
    opening: u32,
    /// The longest idle first.
    idle: VecDeque<Decoder>,
}

/// When a stream is better off on the CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdmissionLimits {
    /// How many such streams keep an engine busy.
    pub per_engine: usize,
    /// How many engines the GPU needs to be the faster.
    pub fewest_engines: usize,
    /// How long a decoder is worth waiting for.
    pub longest_wait: Duration,
    /// Refuses a codec in which NVDEC would overlook damage.
    pub needs_damage_reports: bool,
    /// The stream is sent without some pictures that nothing refers to, which must not be taken for lost.
    pub skips_pictures: bool,
    /// How many frames are to come, if no later stream will have a use for the decoders that are opened for them.
    pub last_frames: Option<u64>,
    /// Its packets come at their own pace, so no picture is held back to keep the engine busy.
    pub is_live: bool,
}

impl AdmissionLimits {
    /// For every stream that NVDEC can decode.
    pub const NONE: Self = Self {
        per_engine: u16::MAX as usize,
        fewest_engines: 1,
        longest_wait: Duration::MAX,
        needs_damage_reports: false,
        skips_pictures: false,
        last_frames: None,
        is_live: false,
    };
}

impl Nvdec {
    pub fn new(backend: Arc<GpuBackend>) -> Arc<Self> {
        Arc::new(Self { backend, api: OnceLock::new(), capabilities: Mutex::default(), usage: Mutex::default() })
    }

    /// Admits a stream of about this size, if the limits allow. It is probed only then.
    pub fn admit(
        self: &Arc<Self>,
        codec: HwCodec,
        size: Size,
        limits: AdmissionLimits,
        probe: Probe<'_>,
    ) -> Result<Option<Box<dyn Hardware>>, FallbackReason> {
        if limits.needs_damage_reports && !reports_damage(codec) {
            return Err(FallbackReason::Refused(format!("it overlooks damage in {codec}, and the job is strict")));
        }
        let is_too_long = |opening: u32| OPENING * (opening + 1) > limits.longest_wait;
        if self.api.get().is_none() && is_too_long(0) {
            return Ok(None);
        }
        let api = self.api.get_or_init(|| step!("load NVDEC's library", Api::load().map(Arc::new))).clone();
        let fix = "in a container, add `video` to NVIDIA_DRIVER_CAPABILITIES";
        let api = api.ok_or_else(|| FallbackReason::Refused(format!("its library {LIBRARY} is missing ({fix})")))?;
        let capabilities = self.capabilities(&api, (codec, PixelFormat::Nv12))?;
        if capabilities.bIsSupported == 0 {
            return Err(FallbackReason::Refused(format!("this GPU doesn't decode {codec}")));
        }
        let engines = usize::from(capabilities.nNumNVDECs.max(1));
        // One more fills the gaps between files.
        let most_streams = limits.per_engine * engines + 1;
        // A decoder leaves its engine idle now and then. With only one engine, a second would not repay its memory.
        let most_lanes = engines * 3 / 2;
        let lessor = Lessor { nvdec: self.clone(), api, most_lanes };

        let mut usage = self.usage.lock();
        if engines < limits.fewest_engines || usage.streams >= most_streams {
            return Ok(None);
        }
        let may_open = !is_too_long(usage.opening);
        let Some(first) = lessor.lease(&mut usage, (codec, size), may_open) else { return Ok(None) };
        usage.streams += 1;
        drop(usage);
        let counted = CountedStream(self.clone());
        let frames = FramePool::new(self.backend.clone());
        Ok(Some(Box::new(AdmittedStream {
            lessor,
            format: probe()?,
            first: Some(first),
            frames,
            limits,
            began: Instant::now(),
            _counted: counted,
        })))
    }

    /// What the GPU can do for a kind of stream. The answers are kept, as asking takes 10 ms.
    fn capabilities(&self, api: &Api, kind: (HwCodec, PixelFormat)) -> Result<CUVIDDECODECAPS, FallbackReason> {
        let mut known = self.capabilities.lock();
        if let Some(&(_, caps)) = known.iter().find(|(known, _)| *known == kind) {
            return Ok(caps);
        }
        let (codec, pixels) = kind;
        let mut caps = CUVIDDECODECAPS {
            eCodecType: codec.into(),
            eChromaFormat: cudaVideoChromaFormat::cudaVideoChromaFormat_420,
            nBitDepthMinus8: u32::from(pixels.depth()) - 8,
            ..Default::default()
        };
        let _step = step!("ask what NVDEC decodes");
        let _entered = self.backend.context().enter()?;
        // SAFETY: the struct is alive, and the driver writes only plain numbers into it.
        unsafe { (api.capabilities)(&mut caps) }.check("tell what it decodes")?;
        known.push((kind, caps));
        Ok(caps)
    }
}

/// Makes leases on one GPU.
struct Lessor {
    nvdec: Arc<Nvdec>,
    api: Arc<Api>,
    /// How many decoders keep its engines busy.
    most_lanes: usize,
}

impl Lessor {
    /// A lease with an idle decoder that probably serves, or else one that will open a decoder.
    fn lease(&self, usage: &mut Usage, kind: (HwCodec, Size), may_open: bool) -> Option<DecoderLease> {
        let suits = |decoder: &Decoder| (decoder.config.format.codec, decoder.config.format.size) == kind;
        let decoder = usage.idle.iter().rposition(suits).and_then(|position| usage.idle.remove(position));
        let is_opening = decoder.is_none();
        if is_opening && !may_open {
            return None;
        }
        usage.leased += 1;
        usage.opening += u32::from(is_opening);
        usage.most_leased = usage.most_leased.max(usage.leased);
        let most_idle = usage.most_leased.max(self.most_lanes + 1);
        Some(DecoderLease { nvdec: self.nvdec.clone(), api: self.api.clone(), decoder, is_opening, most_idle })
    }
}

/// Counts in [`Usage::streams`] until it is dropped.
struct CountedStream(Arc<Nvdec>);

impl Drop for CountedStream {
    fn drop(&mut self) {
        self.0.usage.lock().streams -= 1;
    }
}

struct AdmittedStream {
    lessor: Lessor,
    format: Format,
    first: Option<DecoderLease>,
    frames: Arc<FramePool>,
    limits: AdmissionLimits,
    began: Instant,
    _counted: CountedStream,
}

impl AdmittedStream {
    /// A lease beyond the first. The driver opens several decoders at once more slowly than one after another.
    fn spare_lease(&self, position: u64) -> Option<DecoderLease> {
        let mut usage = self.lessor.nvdec.usage.lock();
        if usage.leased >= self.lessor.most_lanes {
            return None;
        }
        let may_open = usage.opening == 0
            && self
                .limits
                .last_frames
                .is_none_or(|all| repays_opening(self.began.elapsed(), position, all, usage.leased));
        self.lessor.lease(&mut usage, (self.format.codec, self.format.size), may_open)
    }

    fn streams(&self) -> usize {
        self.lessor.nvdec.usage.lock().streams
    }
}

/// Whether one more decoder saves more time than opening it takes, during which the others stand still. So many
/// decoders have taken this long for the frames that are done.
fn repays_opening(elapsed: Duration, done: u64, frames: u64, decoders: usize) -> bool {
    // A header that states too few frames says nothing of the rest.
    let Some(left) = frames.checked_sub(done) else { return true };
    let seconds_left = elapsed.as_secs_f64() * left as f64 / done as f64;
    seconds_left / (decoders + 1) as f64 > OPENING.as_secs_f64()
}

/// Streams that run side by side share the lanes and the memory, and so take no more between them than one would.
impl Hardware for AdmittedStream {
    fn decoder(&mut self, start: Role, position: u64) -> Option<Box<dyn HwDecoder>> {
        let lease = self.first.take().or_else(|| self.spare_lease(position))?;
        Some(Box::new(Session::new(lease, self.frames.clone(), self.format, start, self.limits)))
    }

    fn lanes(&self) -> RangeInclusive<usize> {
        1..=(self.lessor.most_lanes / self.streams()).max(1)
    }

    fn open_decoders(&self) -> usize {
        let usage = self.lessor.nvdec.usage.lock();
        (usage.leased + usage.idle.iter().filter(|decoder| decoder.config.format == self.format).count())
            / usage.streams
    }

    fn spare_frames(&self) -> usize {
        let Format { size, pixels, .. } = self.format;
        let bytes = size.width as usize * size.height as usize * 3 / 2 * usize::from(pixels.depth().div_ceil(8));
        self.lessor.nvdec.backend.free_memory().unwrap_or(0) / MEMORY_SHARE / self.streams() / bytes
    }
}

/// One lane's turn on NVDEC. Its decoder is kept for the next.
pub struct DecoderLease {
    pub nvdec: Arc<Nvdec>,
    pub(super) api: Arc<Api>,
    /// Until the lease has its decoder, one that probably serves.
    pub decoder: Option<Decoder>,
    is_opening: bool,
    /// How many decoders may be left idle when it ends.
    most_idle: usize,
}

impl DecoderLease {
    /// Takes an idle decoder that serves, or else opens one.
    pub fn open_decoder(&mut self, config: DecoderConfig) -> Result<&Decoder, FallbackReason> {
        let Self { nvdec, api, .. } = self;
        let mut usage = nvdec.usage.lock();
        usage.idle.extend(self.decoder.take());
        let found = usage.idle.iter().rposition(|decoder| decoder.config.serves(config));
        let idle = found.and_then(|position| usage.idle.remove(position));
        drop(usage);
        let open = || {
            config.check(&nvdec.capabilities(api, (config.format.codec, config.format.pixels))?)?;
            Decoder::new(api, nvdec.backend.context(), config)
        };
        let decoder = idle.map_or_else(open, Ok)?;
        nvdec.usage.lock().opening -= u32::from(std::mem::take(&mut self.is_opening));
        Ok(self.decoder.insert(decoder))
    }
}

impl Drop for DecoderLease {
    fn drop(&mut self) {
        let mut usage = self.nvdec.usage.lock();
        usage.leased -= 1;
        usage.opening -= u32::from(self.is_opening);
        usage.idle.extend(self.decoder.take());
        let surplus = usage.idle.len().saturating_sub(self.most_idle);
        let closed: Vec<_> = usage.idle.drain(..surplus).collect();
        // Closing a decoder is slow, so others may come and go meanwhile.
        drop(usage);
        drop(closed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_decoder_is_opened_for_the_last_few_frames() {
        let repays = |done, frames| repays_opening(Duration::from_millis(done), done, frames, 3);
        assert_eq!([repays(240, 600), repays(480, 600), repays(480, 6000)], [true, false, true]);
        assert!(repays(700, 600), "the header was wrong");
    }
}
