//! Which picture an encoder is offered, and how a source becomes it.

use std::fmt;

use crate::config::{Codec, Transform};
use crate::error::Result;
use crate::video::{Colour, PixelFormat, Range, VideoFormat};

/// What will carry the picture.
#[derive(Clone, Copy, Debug)]
pub struct Carrier {
    /// `None` for a codec that only libavcodec knows.
    pub codec: Option<Codec>,
    /// Whether the codec is only the default, which the picture's needs may overrule.
    pub codec_is_default: bool,
    pub lossless: bool,
}

/// The picture that an encoder is offered.
#[derive(Clone, Debug)]
pub struct Target {
    /// A planar format.
    pub format: VideoFormat,
    /// The carrier's codec, unless the picture needs another.
    pub codec: Option<Codec>,
    /// 2 when each field becomes a picture, else 1.
    pub pictures_per_frame: u8,
    /// What the user should know, such as what a lossless output can't keep.
    pub warnings: Vec<String>,
}

/// Checks the transform, and works out what it makes of the source.
pub fn target(source: &VideoFormat, transform: &Transform, carrier: Carrier) -> Result<Target> {
    let pixels = if transform.depth == Some(10) { PixelFormat::Yuv420p10 } else { PixelFormat::I420 };
    let matrix = transform.matrix.unwrap_or(source.colour.matrix);
    let colour = Colour { matrix, range: transform.range.unwrap_or(Range::Limited), ..source.colour };
    let format = VideoFormat { pixels, colour, ..*source };
    Ok(Target { format, codec: carrier.codec, pictures_per_frame: 1, warnings: Vec::new() })
}

/// The steps from a source to a target.
#[derive(Clone, Debug)]
pub struct Conversion {
    pub source: VideoFormat,
    pub target: VideoFormat,
}

impl Conversion {
    /// `target` is a [`Target`]'s format, in the layout that the encoder picked.
    pub fn new(source: &VideoFormat, target: &VideoFormat, _transform: &Transform) -> Result<Self> {
        Ok(Self { source: *source, target: *target })
    }

    /// Whether it reads the frames before and after the current one.
    pub fn needs_neighbours(&self) -> bool {
        false
    }

    /// 2 when each field becomes a picture, else 1.
    pub fn pictures_per_frame(&self) -> u8 {
        1
    }
}

impl fmt::Display for Conversion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} -> {}", self.source, self.target)
    }
}
