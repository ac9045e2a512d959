//! Containers, decoders and software encoders, through FFmpeg's libraries (5.1 and later).

mod aac;
mod colour;
mod damage;
mod decoder;
mod demuxer;
mod encoder;
mod extras;
mod ffi;
mod hdr;
pub mod live;
mod muxer;
mod nal;
mod pcm;
mod publish;
mod reader;
mod relay;
mod side_data;
mod software;
mod sound;
mod span;
mod splice;
mod strays;
mod tags;
mod tail;
mod tracks;
mod tuning;

use ffmpeg_next as ff;

pub use decoder::Decoded;
pub use encoder::{codec_of_encoder, open_encoder};
pub use extras::Extras;
pub use ffi::log::take_over_logging;
pub use ffi::{fence, version};
pub use muxer::{Muxer, Style};
pub use publish::{Publisher, check_playlist};
pub use reader::{Reader, Selection, is_video};
pub use relay::{Accelerator, Hardware};
pub use side_data::Orientation;
pub use span::Span;
pub use tracks::copy_of;

use crate::video::{MICROSECOND, PixelFormat, Rational};

/// What `send` and `receive` calls return when they need the other to be called first.
const AGAIN: ff::Error = ff::Error::Other { errno: ff::error::EAGAIN };

fn to_ffmpeg(value: Rational) -> ff::Rational {
    ff::Rational::new(value.num as i32, value.den as i32)
}

/// `None` for the zeros with which FFmpeg says "unknown".
fn from_ffmpeg(value: ff::Rational) -> Option<Rational> {
    let term = |term: i32| u64::try_from(term).ok().filter(|&term| term > 0);
    Some(Rational::reduced(term(value.numerator())?, term(value.denominator())?))
}

fn pixel_format(pixels: PixelFormat) -> Option<ff::format::Pixel> {
    pixels.ffmpeg_name().parse().ok()
}

fn name_of(format: ff::format::Pixel) -> &'static str {
    format.descriptor().map_or("unknown", |descriptor| descriptor.name())
}

/// FFmpeg's words for an error, with what it logged about it if that is known.
fn explain(error: ff::Error) -> String {
    ffi::log::take_complaint().map_or_else(|| error.to_string(), |complaint| format!("{error}: {complaint}"))
}
