//! Sends a short clip through a pipeline, decodes it again, and judges what came back.

use std::path::{Path, PathBuf};
use std::sync::mpsc;

use crate::av::{self, Reader};
use crate::config::{Chroma, Codec, Input, Output, Preset, RateControl, Transform};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::os::{Interruptible, Signal};
use crate::plan::Container;
use crate::video::{Frame, PixelFormat, Size};

const SIZE: Size = Size::new(320, 256);
const FRAMES: usize = 12;
/// Any working encoder does far better on so smooth a clip, and a wrong or misplaced frame far worse.
const LEAST_PSNR: f64 = 32.0;

const EXACT: &str = "bit for bit";
/// The frame that is asked to be a keyframe.
const KEYFRAME: usize = 7;

/// A frame's luma: waves that move on with each frame.
fn luma(frame: usize) -> impl Iterator<Item = u8> {
    let wave = move |x: u32, y: u32| (f64::from(x) / 17.0 + frame as f64).sin() + (f64::from(y) / 23.0).cos();
    (0..SIZE.height).flat_map(move |y| (0..SIZE.width).map(move |x| (128.0 + 50.0 * wave(x, y)) as u8))
}

/// Sends the clip, as UYVY, through a pipeline.
fn send_clip(engine: &Engine, output: Output, keyframe: Option<usize>) -> Result<()> {
    let input = Input::new(PixelFormat::Uyvy, SIZE.width, SIZE.height).time_base(1, 30);
    let (feed, pipeline) = engine.pipeline(input, [output])?;
    for frame in 0..FRAMES {
        if Some(frame) == keyframe {
            pipeline.request_keyframe();
        }
        let bytes: Vec<_> = luma(frame).flat_map(|luma| [64 + luma / 2, luma]).collect();
        // If the pipeline has failed, `finish` says why.
        let _ = feed.push(Frame::packed(&bytes, 2 * SIZE.width as isize, frame as i64));
    }
    pipeline.finish().map(drop)
}

pub fn compare_backends(gpu: &Engine, cpu: &Engine) -> Result<String> {
    let convert = |engine| {
        let (sender, pictures) = mpsc::channel();
        send_clip(
            engine,
            Output::callback(move |packet| drop(sender.send(packet.data().to_vec()))).codec(Codec::Raw),
            None,
        )?;
        Ok::<Vec<_>, Error>(pictures.try_iter().collect())
    };
    if convert(gpu)? != convert(cpu)? {
        return Err(Error::SelfCheck("the GPU's pictures differ from the CPU's".into()));
    }
    Ok(format!("{FRAMES} frames converted, with the same bytes as on the CPU"))
}

pub struct Trial<'a> {
    path: PathBuf,
    stop: &'a Signal,
    keyframe: Option<usize>,
}

impl<'a> Trial<'a> {
    pub fn new(folder: &Path, stop: &'a Signal) -> Self {
        Self { path: folder.join("trial.mkv"), stop, keyframe: None }
    }

    fn encode(&self, engine: &Engine, configure: impl FnOnce(Output) -> Output) -> Result<&Path> {
        send_clip(engine, configure(Output::file(&self.path).overwrite(true).preset(Preset::Fast)), self.keyframe)
            .map(|()| &*self.path)
    }

    pub fn round_trip(&self, engine: &Engine, configure: impl FnOnce(Output) -> Output) -> Result<String> {
        let path = self.encode(engine, configure)?;
        let file = Interruptible::reader(path, self.stop).map_err(|cause| Error::input(path, cause.to_string()))?;
        let (mut reader, _) = Reader::open(path, file, Container::Matroska.into(), self.stop)?;
        let mut pictures = Vec::new();
        while let Some(decoded) = reader.advance(&mut drop)? {
            let input = &decoded.input;
            let planes =
                decoded.frame(0).view(input.pixels, input.size).map_err(|bad| Error::SelfCheck(bad.to_string()))?;
            let bytes: Vec<u8> = planes[0].iter().flatten().copied().collect();
            let narrow = |wide: &[u8]| (u16::from_le_bytes([wide[0], wide[1]]) >> (input.pixels.depth() - 8)) as u8;
            pictures.push(if input.pixels.depth() > 8 { bytes.chunks_exact(2).map(narrow).collect() } else { bytes });
        }
        judge(&pictures)
    }

    pub fn lossless(&self, engine: &Engine, configure: impl FnOnce(Output) -> Output) -> Result<String> {
        // The clip's own 4:2:2 would rule out most encoders, and only luma is judged.
        let lossless = |output: Output| {
            output.rate_control(RateControl::Lossless).transform(Transform::new().chroma(Chroma::Yuv420))
        };
        let verdict = self.round_trip(engine, |output| lossless(configure(output)))?;
        if verdict.ends_with(EXACT) {
            Ok(verdict)
        } else {
            Err(Error::SelfCheck(format!("it isn't lossless: {verdict}")))
        }
    }

    pub fn keyframe_on_request(&self, engine: &Engine, configure: impl FnOnce(Output) -> Output) -> Result<String> {
        let (sender, packets) = mpsc::channel();
        let asking = Self { path: self.path.clone(), keyframe: Some(KEYFRAME), ..*self };
        let verdict = asking
            .round_trip(engine, |output| configure(output).tee(move |packet| drop(sender.send(packet.clone()))))?;
        let obeyed = packets.try_iter().any(|packet| packet.id() == KEYFRAME as u64 && packet.is_keyframe());
        if obeyed { Ok(verdict) } else { Err(Error::unsupported("the request was ignored", "use another encoder")) }
    }

    pub fn nvdec(&self, gpu: &Engine) -> Result<String> {
        let context = gpu.context().expect("the engine is on the GPU, with the default of one context");
        judge(&av::luma_from_nvdec(context, self.encode(gpu, |output| output)?)?)
    }
}

fn judge(decoded: &[Vec<u8>]) -> Result<String> {
    if decoded.len() != FRAMES || decoded.iter().any(|picture| picture.len() != (SIZE.width * SIZE.height) as usize) {
        return Err(Error::SelfCheck(format!("{} frames came back for {FRAMES}, or not at their size", decoded.len())));
    }
    let error = |(frame, picture): (usize, &Vec<u8>)| {
        let squares = luma(frame).zip(picture).map(|(sent, &got)| f64::from(sent.abs_diff(got)).powi(2));
        squares.sum::<f64>() / picture.len() as f64
    };
    let psnr = 10.0 * (255.0 * 255.0 / decoded.iter().enumerate().map(error).fold(0.0, f64::max)).log10();
    match psnr {
        f64::INFINITY => Ok(format!("{FRAMES} frames encoded and decoded, {EXACT}")),
        LEAST_PSNR.. => Ok(format!("{FRAMES} frames encoded and decoded, the worst at {psnr:.1} dB")),
        _ => Err(Error::SelfCheck(format!("a frame came back at only {psnr:.1} dB"))),
    }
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
