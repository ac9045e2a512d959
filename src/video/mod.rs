//! Plain data that describes video: pixel formats, colour, geometry, time, and views of frames.

mod colour;
mod format;
mod frame;
mod hdr;
mod layout;
mod packet;
mod pixel;
mod planes;
mod sensor;
mod sound;
mod time;

pub use colour::*;
pub use format::*;
pub use frame::*;
pub use hdr::*;
pub use layout::*;
pub use packet::*;
pub use pixel::*;
pub use planes::*;
pub use sensor::*;
pub use sound::*;
pub use time::*;
