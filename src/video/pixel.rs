//! How samples lie in memory. What they mean is [`Colour`](super::Colour)'s business.

use std::fmt;
use std::str::FromStr;

use super::{PlaneShape, Size};
use crate::error::Error;

/// How a frame's samples lie in memory.
///
/// It parses from FFmpeg's names, in any letter case, and prints as them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PixelFormat {
    /// Packed 4:2:2: Cb, Y, Cr, Y.
    Uyvy,
    /// Packed 4:2:2: Y, Cb, Y, Cr.
    Yuyv,
    /// Three bytes a pixel: R, G, B.
    Rgb24,
    /// Four bytes a pixel: B, G, R, and one that is ignored.
    Bgra,
    /// Planar 4:2:0.
    I420,
    /// 4:2:0, with Cb and Cr interleaved in a second plane.
    Nv12,
    /// Planar 4:2:0, with 10 bits in the low end of 16.
    Yuv420p10,
    /// Like NV12, with 10 bits in the high end of 16.
    P010,
    /// Planar 4:4:4.
    Yuv444p,
    /// Planar 4:4:4, with 10 bits in the low end of 16.
    Yuv444p10,
    /// Planar 4:4:4 at 16 bits.
    Yuv444p16,
}

impl PixelFormat {
    const ALL: [Self; 11] = {
        use PixelFormat::*;
        [Uyvy, Yuyv, Rgb24, Bgra, I420, Nv12, Yuv420p10, P010, Yuv444p, Yuv444p10, Yuv444p16]
    };

    /// FFmpeg's name for this format.
    pub fn name(self) -> &'static str {
        match self {
            Self::Uyvy => "uyvy422",
            Self::Yuyv => "yuyv422",
            Self::Rgb24 => "rgb24",
            Self::Bgra => "bgra",
            Self::I420 => "yuv420p",
            Self::Nv12 => "nv12",
            Self::Yuv420p10 => "yuv420p10le",
            Self::P010 => "p010le",
            Self::Yuv444p => "yuv444p",
            Self::Yuv444p10 => "yuv444p10le",
            Self::Yuv444p16 => "yuv444p16le",
        }
    }

    pub(crate) fn is_rgb(self) -> bool {
        matches!(self, Self::Rgb24 | Self::Bgra)
    }

    /// The bits that a sample has.
    pub(crate) fn depth(self) -> u8 {
        match self {
            Self::Yuv420p10 | Self::P010 | Self::Yuv444p10 => 10,
            Self::Yuv444p16 => 16,
            _ => 8,
        }
    }

    /// The layout in which hardware encoders take this planar format, if they take it at all.
    pub(crate) fn for_hardware(self) -> Option<Self> {
        match self {
            Self::I420 => Some(Self::Nv12),
            Self::Yuv420p10 => Some(Self::P010),
            Self::Yuv444p => Some(Self::Yuv444p),
            Self::Yuv444p10 => Some(Self::Yuv444p16),
            _ => None,
        }
    }

    /// The planes of a picture of this size, in the order in which they lie in memory.
    pub(crate) fn planes(self, size: Size) -> impl Iterator<Item = PlaneShape> {
        let (width, height) = (size.width as usize, size.height as usize);
        let sample = usize::from(self.depth().div_ceil(8));
        let full = |row_bytes| PlaneShape { row_bytes, rows: height };
        let half = |samples| PlaneShape { row_bytes: width.div_ceil(2) * samples * sample, rows: height.div_ceil(2) };
        let luma = full(width * sample);
        let (first, rest, count) = match self {
            Self::Uyvy | Self::Yuyv => (full(width.div_ceil(2) * 4), luma, 0),
            Self::Rgb24 => (full(width * 3), luma, 0),
            Self::Bgra => (full(width * 4), luma, 0),
            Self::I420 | Self::Yuv420p10 => (luma, half(1), 2),
            Self::Nv12 | Self::P010 => (luma, half(2), 1),
            Self::Yuv444p | Self::Yuv444p10 | Self::Yuv444p16 => (luma, luma, 2),
        };
        std::iter::once(first).chain(std::iter::repeat_n(rest, count))
    }
}

impl fmt::Display for PixelFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for PixelFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|format| format.name().eq_ignore_ascii_case(name));
        known.ok_or_else(|| Error::config("pixel format", format!("`{name}` is unknown")))
    }
}
