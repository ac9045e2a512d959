//! Finds out what works on this machine by trying it: each check encodes a short clip and decodes it again.

use std::path::{Path, PathBuf};
use std::sync::mpsc;

use crate::av::{self, Reader};
use crate::config::{Codec, Input, Output, Preset};
use crate::cuda::Driver;
use crate::engine::{BackendChoice, Engine, EngineConfig};
use crate::error::{Error, Result};
use crate::os::{self, Interruptible, Signal};
use crate::plan::Container;
use crate::video::{Frame, PixelFormat, Size};

const SIZE: Size = Size::new(320, 256);
const FRAMES: usize = 12;
/// Any working encoder does far better on so smooth a clip, and a wrong or misplaced frame far worse.
const LEAST_PSNR: f64 = 32.0;

const CODECS: [Codec; 3] = [Codec::H264, Codec::Hevc, Codec::Av1];
const LIBRARY_ENCODERS: [&str; 5] = ["libx264", "libx265", "libsvtav1", "ffv1", "h264_nvenc"];

/// The outcome of one check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Works,
    /// This machine lacks it.
    Missing,
    /// It is there, and failed or gave a wrong result.
    Broken,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub subject: String,
    pub verdict: Verdict,
    pub detail: String,
}

/// Runs every check, and tells `found` of each as it ends.
pub fn examine(stop: &Signal, found: &mut dyn FnMut(Finding)) -> Result<()> {
    let mut tell = |subject: &str, outcome: Result<String>| {
        let (verdict, detail) = match outcome {
            Ok(detail) => (Verdict::Works, detail),
            Err(Error::Unavailable(why)) => (Verdict::Missing, why.to_string()),
            Err(error) => (Verdict::Broken, error.to_string()),
        };
        stop.check().map(|()| found(Finding { subject: subject.to_owned(), verdict, detail }))
    };
    tell("vidlane", Ok(format!("{} on {}", env!("CARGO_PKG_VERSION"), os::system_name())))?;
    tell("FFmpeg", Ok(av::version()))?;

    let driver = Driver::load().map_err(Error::from);
    let release = os::nvidia_driver_release().map(|release| format!("{release}, ")).unwrap_or_default();
    tell("driver", driver.clone().map(|driver| format!("{release}{driver}")))?;
    for (number, gpu) in driver.and_then(Driver::gpus).unwrap_or_default().iter().enumerate() {
        let (major, minor) = gpu.capability;
        tell(
            &format!("GPU {number}"),
            Ok(format!("{gpu}, compute capability {major}.{minor}, {} MiB", gpu.memory_bytes >> 20)),
        )?;
    }

    let cpu = Engine::new(EngineConfig::default().backend(BackendChoice::Cpu))?;
    let gpu = Engine::new(EngineConfig::default().backend(BackendChoice::Gpu));
    let gpu = || gpu.as_ref().map_err(Error::clone);
    tell("kernels", gpu().and_then(|gpu| compare_backends(gpu, &cpu)))?;

    let folder = tempfile::tempdir().map_err(|cause| Error::system("make a temporary folder", cause))?;
    let trial = Trial { path: folder.path().join("trial.mkv"), stop };
    for codec in CODECS {
        tell(
            &format!("NVENC {codec}"),
            gpu().and_then(|gpu| trial.round_trip(gpu, |output| output.encoder("nvenc").codec(codec))),
        )?;
    }
    tell("NVDEC H.264", gpu().and_then(|gpu| trial.nvdec(gpu)))?;
    for name in LIBRARY_ENCODERS {
        let engine = if name.ends_with("_nvenc") { gpu() } else { Ok(gpu().unwrap_or(&cpu)) };
        tell(name, engine.and_then(|engine| trial.round_trip(engine, |output| output.encoder(name))))?;
    }
    Ok(())
}

/// A frame's luma: waves that move on with each frame.
fn luma(frame: usize) -> impl Iterator<Item = u8> {
    let wave = move |x: u32, y: u32| (f64::from(x) / 17.0 + frame as f64).sin() + (f64::from(y) / 23.0).cos();
    (0..SIZE.height).flat_map(move |y| (0..SIZE.width).map(move |x| (128.0 + 50.0 * wave(x, y)) as u8))
}

/// Sends the clip, as UYVY, through a pipeline.
fn send_clip(engine: &Engine, output: Output) -> Result<()> {
    let input = Input::new(PixelFormat::Uyvy, SIZE.width, SIZE.height).time_base(1, 30);
    let (feed, pipeline) = engine.pipeline(input, [output])?;
    for frame in 0..FRAMES {
        let bytes: Vec<_> = luma(frame).flat_map(|luma| [64 + luma / 2, luma]).collect();
        // If the pipeline has failed, `finish` says why.
        let _ = feed.push(Frame::packed(&bytes, 2 * SIZE.width as isize, frame as i64));
    }
    pipeline.finish().map(drop)
}

fn compare_backends(gpu: &Engine, cpu: &Engine) -> Result<String> {
    let convert = |engine| {
        let (sender, pictures) = mpsc::channel();
        send_clip(engine, Output::callback(move |packet| drop(sender.send(packet.data().to_vec()))).codec(Codec::Raw))?;
        Ok::<Vec<_>, Error>(pictures.try_iter().collect())
    };
    if convert(gpu)? != convert(cpu)? {
        return Err(wrong("the GPU's pictures differ from the CPU's".into()));
    }
    Ok(format!("{FRAMES} frames converted, with the same bytes as on the CPU"))
}

struct Trial<'a> {
    path: PathBuf,
    stop: &'a Signal,
}

impl Trial<'_> {
    fn encode(&self, engine: &Engine, configure: impl FnOnce(Output) -> Output) -> Result<&Path> {
        send_clip(engine, configure(Output::file(&self.path).overwrite(true).preset(Preset::Fast)))
            .map(|()| &*self.path)
    }

    fn round_trip(&self, engine: &Engine, configure: impl FnOnce(Output) -> Output) -> Result<String> {
        let path = self.encode(engine, configure)?;
        let file = Interruptible::reader(path, self.stop).map_err(|cause| Error::input(path, cause.to_string()))?;
        let (mut reader, _) = Reader::open(path, file, Container::Matroska, self.stop)?;
        let mut pictures = Vec::new();
        while let Some(input) = reader.advance(&mut drop)? {
            let planes = reader.frame().view(input.pixels, input.size).map_err(|bad| wrong(bad.to_string()))?;
            pictures.push(planes[0].iter().flatten().copied().collect());
        }
        judge(&pictures)
    }

    fn nvdec(&self, gpu: &Engine) -> Result<String> {
        let context = gpu.context().expect("the engine is on the GPU, with the default of one context");
        judge(&av::luma_from_nvdec(context, self.encode(gpu, |output| output)?)?)
    }
}

fn judge(decoded: &[Vec<u8>]) -> Result<String> {
    if decoded.len() != FRAMES || decoded.iter().any(|picture| picture.len() != (SIZE.width * SIZE.height) as usize) {
        return Err(wrong(format!("{} frames came back for {FRAMES}, or not at their size", decoded.len())));
    }
    let error = |(frame, picture): (usize, &Vec<u8>)| {
        let squares = luma(frame).zip(picture).map(|(sent, &got)| f64::from(sent.abs_diff(got)).powi(2));
        squares.sum::<f64>() / picture.len() as f64
    };
    let psnr = 10.0 * (255.0 * 255.0 / decoded.iter().enumerate().map(error).fold(0.0, f64::max)).log10();
    match psnr {
        f64::INFINITY => Ok(format!("{FRAMES} frames encoded and decoded, bit for bit")),
        LEAST_PSNR.. => Ok(format!("{FRAMES} frames encoded and decoded, the worst at {psnr:.1} dB")),
        _ => Err(wrong(format!("a frame came back at only {psnr:.1} dB"))),
    }
}

fn wrong(problem: String) -> Error {
    Error::input(Path::new("the trial clip back"), problem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_whole_clip_in_order_passes() {
        let mut clip: Vec<Vec<u8>> = (0..FRAMES).map(|frame| luma(frame).collect()).collect();
        assert!(judge(&clip).unwrap().contains("bit for bit"));
        assert!(judge(&clip[1..]).is_err());
        clip.swap(3, 4);
        assert!(judge(&clip).unwrap_err().to_string().contains("at only"));
    }
}
