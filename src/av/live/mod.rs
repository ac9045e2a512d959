//! Reads and decodes cameras. All times are microseconds on the camera's own clock.

mod connection;
mod pictures;
mod sound;

pub use connection::{Coded, Connection, Protocol};
pub use pictures::PictureDecoder;
pub use sound::{Pcm, SoundDecoder};
