//! Uncompressed frames and bare streams, which need no FFmpeg.

mod encoder;
mod probe;
mod writer;

pub use encoder::RawEncoder;
pub use probe::Probe;
pub use writer::BareWriter;
