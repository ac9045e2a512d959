//! Uncompressed frames and bare streams, which need no FFmpeg.

mod encoder;
mod writer;

pub use encoder::RawEncoder;
pub use writer::BareWriter;
