//! The syntax of compressed streams: NAL units, parameter sets, SEI, captions and ADTS.

#[cfg(feature = "ffmpeg")]
pub mod adts;
#[cfg(feature = "ffmpeg")]
pub mod av1;
#[cfg(feature = "ffmpeg")]
pub mod captions;
#[cfg(feature = "ffmpeg")]
mod codec_string;
#[cfg(feature = "ffmpeg")]
mod framing;
#[cfg(all(feature = "test-hooks", feature = "cli"))]
pub mod fuzz;
pub mod h264;
mod hdr;
mod metadata;
#[cfg(feature = "ffmpeg")]
mod nal;
#[cfg(feature = "ffmpeg")]
mod pictures;
#[cfg(feature = "ffmpeg")]
mod references;
#[cfg(feature = "ffmpeg")]
mod scanner;
#[cfg(feature = "ffmpeg")]
pub mod vp9;

#[cfg(feature = "ffmpeg")]
pub use codec_string::codec_string;
#[cfg(feature = "ffmpeg")]
pub use framing::Framing;
pub use hdr::*;
#[cfg(feature = "ffmpeg")]
pub use nal::*;
#[cfg(feature = "ffmpeg")]
pub use pictures::{Entrance, PictureCheck};
#[cfg(feature = "ffmpeg")]
pub use references::ReferenceCheck;
#[cfg(feature = "ffmpeg")]
pub use scanner::{Contents, HwCodec, PictureScanner, Role};

/// Where the start code is of the first NAL unit whose first byte passes a test.
fn find_nal(annex_b: &[u8], has_header: impl Fn(u8) -> bool) -> Option<usize> {
    annex_b.windows(4).position(|bytes| bytes[..3] == [0, 0, 1] && has_header(bytes[3]))
}

/// The highest bit of each byte comes first.
fn bits_of(bytes: impl Iterator<Item = u8>) -> impl Iterator<Item = u32> {
    bytes.flat_map(|byte| (0..8).rev().map(move |bit| u32::from(byte >> bit & 1)))
}

/// Takes an OBU off the front, and returns its type and its payload (AV1, 5.3).
fn next_obu<'a>(rest: &mut &'a [u8]) -> Option<(u8, &'a [u8])> {
    let header = *rest.first()?;
    rest.split_off(..if header & 4 == 0 { 1 } else { 2 })?;
    let leb128 = rest.split_off(..=rest.iter().position(|&byte| byte < 0x80)?)?;
    let payload = rest.split_off(..leb128.iter().rfold(0, |size, &byte| size << 7 | usize::from(byte & 127)))?;
    Some((header >> 3, payload))
}
