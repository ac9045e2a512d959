//! Drives the encoder with no pipeline, and makes hard pictures for it.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use vidlane::internal::config::Encoding;
use vidlane::internal::cpu::CpuBackend;
use vidlane::internal::h264;
pub use vidlane::internal::jobs::bench::encode::Clip;
use vidlane::internal::stage::{Backend, Coded, EncodeRequest, Encoder, Submission};
use vidlane::internal::video::{Rational, Size};
use vidlane::{Codec, PixelFormat, Preset, RateControl};

pub const FPS: usize = 25;

pub fn host() -> Arc<dyn Backend> {
    Arc::new(CpuBackend::default())
}

pub fn request(clip: &Clip, rate_control: RateControl, preset: Preset) -> EncodeRequest {
    EncodeRequest {
        format: clip.format(),
        rate: Rational::new(FPS as u32, 1),
        codec: Some(Codec::H264),
        settings: Encoding { rate_control, preset, keyframe_interval: Duration::from_secs(60), ..Encoding::default() },
        global_headers: false,
    }
}

pub struct Encoded {
    pub packets: Vec<Coded>,
    /// Every frame, as the encoder thinks that it decodes.
    pub reconstruction: Vec<u8>,
}

impl Encoded {
    /// Collects each packet before the next picture goes in.
    pub fn of(backend: &Arc<dyn Backend>, clip: &Clip, request: &EncodeRequest) -> Self {
        let mut reconstruction = Vec::new();
        let packets = encode(backend, clip, request, |encoder, _, coded| {
            encoder.idle(coded).unwrap();
            reconstruction.extend(encoder.reconstruction().unwrap());
        });
        Self { packets, reconstruction }
    }
}

/// `after` is called after each picture, with its number.
pub fn encode(
    backend: &Arc<dyn Backend>,
    clip: &Clip,
    request: &EncodeRequest,
    mut after: impl FnMut(&mut h264::H264, usize, &mut Vec<Coded>),
) -> Vec<Coded> {
    let (mut encoder, mut coded) = (h264::open(backend, request).unwrap(), Vec::new());
    for (index, picture) in clip.surfaces(&**backend, PixelFormat::Nv12).unwrap().into_iter().enumerate() {
        encoder.encode(picture, Submission::steady(index as i64, request.rate), &mut coded).unwrap();
        after(&mut encoder, index, &mut coded);
    }
    encoder.flush(&mut coded).unwrap();
    assert!(coded.iter().map(|packet| packet.index).eq(0..clip.frames.len() as i64));
    coded
}

/// Encodes on the host, as a busy pipeline would.
pub fn packets(clip: &Clip, request: &EncodeRequest) -> Vec<Coded> {
    encode(&host(), clip, request, |_, _, _| {})
}

pub fn stream(packets: &[Coded]) -> Vec<u8> {
    packets.iter().flat_map(|packet| packet.data.clone()).collect()
}

pub fn landscape(width: u32, height: u32, frames: usize, seed: u32) -> Clip {
    Clip::drawn(Size::new(width, height), frames, seed, [1.7, 0.6])
}

/// One after another, with cuts between.
pub fn joined(clips: impl IntoIterator<Item = Clip>) -> Clip {
    let join = |mut whole: Clip, next: Clip| {
        whole.frames.extend(next.frames);
        whole
    };
    clips.into_iter().reduce(join).unwrap()
}

/// The clip, with each sample changed.
pub fn mapped(mut clip: Clip, mut change: impl FnMut(usize, u8) -> u8) -> Clip {
    for frame in &mut clip.frames {
        frame.iter_mut().enumerate().for_each(|(place, sample)| *sample = change(place, *sample));
    }
    clip
}

/// A few short scenes of the kinds that break encoders, at some size and with some settings.
pub fn hard_case(seed: u64) -> (Clip, EncodeRequest) {
    let mut random = Rng::with_seed(seed);
    // Some are wider or taller than the tiles that the kernels work in.
    let [width, height] =
        [[48, 40], [48, 40], [8, 8], [300, 12], [12, 220]][random.usize(..5)].map(|most| 2 * random.u32(1..=most));
    let scenes = (0..3).map(|_| {
        let pan = [0; 2].map(|_| (random.f32() - 0.5) * [1.0, 8.0, 90.0][random.usize(..3)]);
        let clip = Clip::drawn(Size::new(width, height), random.usize(1..=4), random.u32(..1 << 20), pan);
        let (kind, level) = (random.u8(..8), [0, 255, random.u8(..)][random.usize(..3)]);
        mapped(clip, |place, sample| match kind {
            0 => random.u8(..),
            1 => 255 * random.u8(..2),
            2 => level,
            3 => 255 * (sample / 8 % 2),
            4 if (place % width as usize / 24).is_multiple_of(2) => random.u8(..),
            5 => sample.saturating_add(random.u8(..=level / 8)),
            _ => sample,
        })
    });
    let clip = joined(scenes);
    let preset = [Preset::Fast, Preset::Balanced, Preset::Best][random.usize(..3)];
    let rate_control = if seed % 8 == 7 {
        RateControl::ConstantBitrate(random.u64(5_000..500_000))
    } else {
        RateControl::Qp(((seed - seed / 8) * 7 % 52) as u8)
    };
    let mut request = request(&clip, rate_control, preset);
    request.settings.steady_keyframes = random.bool();
    request.settings.keyframe_interval = Duration::from_millis([40, 200, 9000, 9000][random.usize(..4)]);
    (clip, request)
}

/// `scripts/soak` asks for more.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("VIDLANE_H264_CASES").map_or(usual, |count| count.parse().unwrap())
}
