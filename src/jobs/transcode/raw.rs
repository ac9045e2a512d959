//! Raw frames as a source. They are read straight into lent slots, so the CPU never copies them.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::{Opened, Overrides, Source, refusal};
use crate::config::{Codec, Input};
use crate::error::{Error, Result};
use crate::os::Interruptible;
use crate::pipeline::{Feed, TrackFeed};
use crate::video::{Layout, PixelFormat, Rational, Size};

const COMMON_FORMATS: [&str; 10] =
    ["uyvy422", "yuv420p", "rgb24", "bgra", "gray", "gray16le", "p010le", "v210", "yuv444p", "rgb48le"];
#[rustfmt::skip]
const COMMON_SIZES: [(u32, u32); 14] = [
    (3840, 2160), (4096, 2160), (2560, 1440), (1920, 1200), (1920, 1080), (1920, 1088), (1280, 1024),
    (1280, 720), (1024, 768), (800, 600), (720, 576), (720, 480), (640, 480), (352, 288),
];
/// What drivers pad rows to.
const COMMON_ALIGNMENTS: [usize; 8] = [1, 4, 16, 32, 64, 128, 256, 512];

/// How a raw input's frames lie in it.
#[derive(Clone, Copy, Debug)]
pub struct RawFormat {
    pub pixels: PixelFormat,
    pub size: Size,
    pub rate: Rational,
    pub stride: Option<isize>,
}

pub struct RawSource {
    path: PathBuf,
    file: Interruptible,
    frames: i64,
    damage: Vec<String>,
}

impl RawSource {
    pub fn open(path: &Path, file: Interruptible, format: RawFormat, overrides: &Overrides) -> Result<Opened> {
        let RawFormat { pixels, size, rate, stride } = format;
        let plain = Input::new(pixels, size.width, size.height);
        let input = overrides(Input { rate, time_base: rate.inverse(), lease_stride: stride, ..plain });
        input.check()?;
        let frame_bytes = input.lease_layout()?.bytes() as u64;
        if let Some(length) = file.length().filter(|length| length % frame_bytes != 0) {
            return Err(Error::input(path, misfit(format, frame_bytes, length)));
        }
        Ok(Opened {
            input,
            orientation: Default::default(),
            extras: Default::default(),
            decoder: Codec::Raw.name().to_owned(),
            expected_frames: file.length().map(|length| length / frame_bytes),
            plan: vec![format!("raw frames of {frame_bytes} bytes")],
            left_out: Vec::new(),
            source: Box::new(Self { path: path.to_owned(), file, frames: 0, damage: Vec::new() }),
        })
    }
}

impl Source for RawSource {
    fn send_next(&mut self, feed: &mut Feed, _tracks: &TrackFeed) -> Result<bool> {
        let mut lease = feed.lease().map_err(|refused| refusal(&self.path, refused))?;
        let needed = lease.bytes_mut().len();
        let read =
            read_up_to(&mut self.file, lease.bytes_mut()).map_err(|cause| self.file.failure(&self.path, &cause))?;
        if read == needed {
            lease.submit(self.frames).map_err(|refused| refusal(&self.path, refused))?;
            self.frames += 1;
            return Ok(true);
        }

        // Only a pipe gets here with part of a frame, as a file's length was checked.
        let fault = format!("it ends {read} bytes into a frame of {needed} (check the size, format and stride)");
        match (self.frames, read) {
            (0, 0) => return Err(Error::input(&self.path, "it is empty")),
            (0, _) => return Err(Error::input(&self.path, fault)),
            (_, 0) => {}
            _ => self.damage.push(fault),
        }
        Ok(false)
    }

    fn damage(&self) -> Vec<String> {
        self.damage.clone()
    }
}

/// Fills as much of `bytes` as there is input for.
fn read_up_to(file: &mut impl Read, bytes: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < bytes.len() {
        match file.read(&mut bytes[filled..])? {
            0 => break,
            read => filled += read,
        }
    }
    Ok(filled)
}

/// Says that a file is no whole number of frames, and which one change would make it so.
fn misfit(given: RawFormat, frame_bytes: u64, length: u64) -> String {
    let RawFormat { pixels, size, .. } = given;
    let fits = |layout: Layout| length.is_multiple_of(layout.bytes() as u64);
    let row_bytes = Layout::aligned(pixels, size, 1).planes()[0].stride as usize;
    let mut strides = COMMON_ALIGNMENTS.map(|alignment| row_bytes.next_multiple_of(alignment) as isize).into_iter();
    let stride = strides.find(|&stride| Layout::strided(pixels, size, stride).is_ok_and(fits));
    let formats =
        COMMON_FORMATS.iter().filter(|name| name.parse().is_ok_and(|other| fits(Layout::aligned(other, size, 1))));
    let sizes = COMMON_SIZES.iter().map(|&(width, height)| Size::new(width, height));
    let sizes = sizes.filter(|&other| fits(Layout::aligned(pixels, other, 1)));

    let guesses: Vec<_> = (stride.iter().map(|stride| format!("--input-stride {stride}")))
        .chain(sizes.take(2).map(|size| format!("--input-size {size}")))
        .chain(formats.take(2).map(|name| format!("--input-format {name}")))
        .collect();
    let advice = if guesses.is_empty() {
        ", or the file is cut short (piped in, its whole frames are saved)".to_owned()
    } else {
        format!(" (it would fit {})", guesses.join(", or "))
    };
    let frames = length as f64 / frame_bytes as f64;
    format!(
        "its {length} bytes are no whole number of frames ({frames:.2} of {size} {pixels}, at {frame_bytes} bytes each), \
         so the size, format or stride is wrong{advice}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(pixels: PixelFormat, width: u32, height: u32, length: u64) -> String {
        let size = Size::new(width, height);
        let given = RawFormat { pixels, size, rate: Rational::ONE, stride: None };
        misfit(given, Layout::aligned(pixels, size, 1).bytes() as u64, length)
    }

    #[test]
    fn the_likely_cause_is_named() {
        assert!(advice(PixelFormat::Rgb24, 854, 480, 7 * 2688 * 480).contains("would fit --input-stride 2688"));
        assert!(
            advice(PixelFormat::Nv12, 704, 576, 7 * 1920 * 1080 * 3 / 2).contains("would fit --input-size 1920x1080")
        );
        assert!(advice(PixelFormat::Rgb24, 1000, 700, 7 * 1000 * 700 * 2).contains("--input-format uyvy422"));
        assert!(advice(PixelFormat::Uyvy, 1920, 1080, 7 * 1920 * 1080 * 2 - 5).contains("cut short"));
    }
}
