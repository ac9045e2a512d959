//! An encoder with its settings, and the ways in which it is measured.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use super::{Clip, Latencies};
use crate::config::{Codec, Encoding, Preset, RateControl};
use crate::error::{Error, Result};
use crate::os::{self, Signal};
use crate::stage::{Backend, EncodeRequest, Encoder, Picture, Submission};
use crate::video::{PixelFormat, Rational, VideoFormat};
use crate::{av, h264};

/// Frames a second.
pub const RATE: u32 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    Cuda(Preset),
    /// With x264's name for the preset, tuned for PSNR.
    X264 {
        preset: &'static str,
        b_frames: bool,
    },
}

/// A clip, in the surfaces that one kind of encoder takes.
pub struct Course {
    backend: Arc<dyn Backend>,
    format: VideoFormat,
    pictures: Vec<Picture>,
}

pub struct Speed {
    pub fps: f64,
    /// How many the process kept busy.
    pub cores: f64,
}

impl Course {
    pub fn new(clip: &Clip, backend: Arc<dyn Backend>, pixels: PixelFormat) -> Result<Self> {
        Ok(Self { pictures: clip.surfaces(&*backend, pixels)?, backend, format: clip.format() })
    }
}

/// Plays a clip forwards and backwards for ever, so that it has no cut.
pub fn there_and_back<T>(frames: &[T], index: usize) -> &T {
    let last = frames.len() - 1;
    &frames[last - last.abs_diff(index % (2 * last).max(1))]
}

impl Contender {
    pub fn name(self) -> String {
        match self {
            Self::Cuda(preset) => format!("cuda {preset:?}").to_lowercase(),
            Self::X264 { preset, b_frames: true } => format!("x264 {preset}"),
            Self::X264 { preset, b_frames: false } => format!("x264 {preset}, no B-frames"),
        }
    }

    /// x264 picks its own number of threads unless it is given one. A keyframe comes every so many seconds.
    fn open(self, course: &Course, qp: u8, threads: Option<usize>, keyframe_seconds: u64) -> Result<Box<dyn Encoder>> {
        let mut request = EncodeRequest {
            format: course.format,
            rate: Rational::new(RATE, 1),
            codec: Some(Codec::H264),
            settings: Encoding {
                rate_control: RateControl::Qp(qp),
                keyframe_interval: Duration::from_secs(keyframe_seconds),
                threads,
                ..Encoding::default()
            },
            global_headers: false,
        };
        match self {
            Self::Cuda(preset) => {
                request.settings.preset = preset;
                Ok(Box::new(h264::open(&course.backend, &request)?))
            }
            Self::X264 { preset, b_frames } => {
                request.settings.b_frames = (!b_frames).then_some(0);
                request.settings.options = vec![("preset".into(), preset.into()), ("tune".into(), "psnr".into())];
                av::open_encoder("libx264", None, &request)
            }
        }
    }

    /// Encodes the clip and decodes it again, and returns its size in bytes and its luma PSNR.
    pub fn size_and_psnr(self, course: &Course, clip: &Clip, qp: u8, stop: &Signal) -> Result<(f64, f64)> {
        // Many threads shorten x264's vertical reach, which can cost it a fifth in size.
        let (mut encoder, mut coded) = (self.open(course, qp, Some(1), 1)?, Vec::new());
        for (index, picture) in (0..).zip(&course.pictures) {
            stop.check()?;
            encoder.encode(picture.clone(), Submission::steady(index, Rational::new(RATE, 1)), &mut coded)?;
        }
        encoder.flush(&mut coded)?;
        let stream = coded.iter().map(|packet| &packet.data[..]).collect::<Vec<_>>().concat();

        let scratch = |cause| Error::system("write a temporary file", cause);
        let mut file = tempfile::NamedTempFile::with_suffix(".h264").map_err(scratch)?;
        file.write_all(&stream).map_err(scratch)?;
        let decoded = Clip::read(file.path(), usize::MAX, stop)?;
        if (decoded.size, decoded.frames.len()) != (clip.size, clip.frames.len()) {
            return Err(Error::encoder(&self.name(), "its stream doesn't decode to the clip's frames"));
        }
        Ok((stream.len() as f64, clip.psnr(&decoded)))
    }

    /// Runs so many streams flat out, and counts their packets over a window that starts once each has given some.
    pub fn speed(self, course: &Course, qp: u8, streams: usize, window: Duration, stop: &Signal) -> Result<Speed> {
        let (counts, done) = ((0..streams).map(|_| AtomicU64::new(0)).collect::<Vec<_>>(), Signal::default());
        let run = |count: &AtomicU64| {
            course.backend.adopt_thread()?;
            let threads = (streams > 1).then(|| os::cores().div_ceil(streams));
            let (mut encoder, mut coded) = (self.open(course, qp, threads, 1)?, Vec::new());
            (0..).take_while(|_| !done.is_raised()).try_for_each(|index| {
                encoder.encode(
                    there_and_back(&course.pictures, index as usize).clone(),
                    Submission::steady(index, Rational::new(RATE, 1)),
                    &mut coded,
                )?;
                count.fetch_add(coded.drain(..).count() as u64, Relaxed);
                Ok(())
            })
        };
        let sample = || (Instant::now(), os::cpu_time(), counts.iter().map(|count| count.load(Relaxed)).sum::<u64>());
        thread::scope(|scope| {
            let threads: Vec<_> = counts.iter().map(|count| scope.spawn(|| run(count))).collect();
            while counts.iter().any(|count| count.load(Relaxed) < 2)
                && !threads.iter().any(|thread| thread.is_finished())
                && !stop.is_raised()
            {
                stop.sleep(Duration::from_millis(10));
            }
            stop.sleep(window / 8);
            let (start, cpu_before, before) = sample();
            stop.sleep(window);
            let (end, cpu_after, after) = sample();
            done.raise();
            threads.into_iter().try_for_each(|thread| {
                thread.join().unwrap_or_else(|payload| Err(Error::panic("an encoder", &*payload)))
            })?;
            let seconds = (end - start).as_secs_f64();
            let cores = (cpu_after - cpu_before).as_secs_f64() / seconds;
            stop.check().map(|()| Speed { fps: (after - before) as f64 / seconds, cores })
        })
    }

    /// Paces one stream as the recorder would, and times each frame from when it was due to its packet.
    pub fn latencies(self, course: &Course, qp: u8, length: Duration, stop: &Signal) -> Result<Latencies> {
        // Whole runs from keyframe to keyframe, so that those slow frames have their true share.
        let frames = (length.as_secs_f64() / 2.0).ceil() as u32 * 2 * RATE;
        let (mut encoder, mut coded) = (self.open(course, qp, None, 2)?, Vec::new());
        let start = Instant::now();
        let time = |index: u32| {
            let due = start + Duration::from_secs((index + 1).into()) / RATE;
            thread::sleep(due.saturating_duration_since(Instant::now()));
            encoder.encode(
                there_and_back(&course.pictures, index as usize).clone(),
                Submission::steady(index.into(), Rational::new(RATE, 1)),
                &mut coded,
            )?;
            encoder.idle(&mut coded)?;
            if coded.pop().is_none() {
                return Err(Error::encoder(&self.name(), "it held a picture back"));
            }
            stop.check().map(|()| due.elapsed())
        };
        (0..frames).map(time).collect()
    }
}
