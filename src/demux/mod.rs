//! The first stage: reads packets from files and network cameras, and frames from devices, pipes and test patterns.
//!
//! Nothing here knows what will be made of them. A file's [`Demuxer`] gives [`Packet`](crate::Packet)s in the order of
//! their times, on a clock that starts at 0.

mod address;
mod choice;
mod encryption;
mod entry;
mod file;
mod fragments;
#[cfg(all(feature = "test-hooks", feature = "cli"))]
pub mod fuzz;
mod images;
mod lists;
mod losses;
mod mp4;
#[cfg(feature = "camera")]
mod network;
mod part;
mod pattern;
mod pipe;
mod raw;
mod segment;
mod source;
mod stamps;
mod survey;
pub mod v4l2;

use std::io;
use std::path::Path;

pub use address::Address;
pub use choice::{is_animation, is_video};
use ffmpeg_next as ff;
pub use file::{Demuxer, Sample};
pub use fragments::Fragments;
pub use lists::{named_files, names_subtitles, with_named_files};
#[cfg(feature = "camera")]
pub use network::*;
pub use pattern::{Canvas, Pattern};
pub use raw::RawReader;
pub use segment::SegmentReader;
pub use source::Source;
pub use stamps::{Stamper, StoredTimes};

use crate::error::{Error, Result};
use crate::os::{CancelToken, Interruptible};

/// Opens a transcode's input. `-` is standard input.
pub fn open_input(path: &Path, cancel: &CancelToken) -> Result<Interruptible> {
    if path.is_dir() {
        return Err(Error::input(path, "it is a folder (name a file)"));
    }
    let file = Interruptible::reader(path, cancel).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::input(path, "there is no such file (check the name)"),
        _ => Error::input(path, cause.to_string()),
    })?;
    if file.length() == Some(0) { Err(Error::input(path, "it is empty")) } else { Ok(file) }
}

fn read_packet(input: &mut ff::format::context::Input) -> Result<ff::Packet, ff::Error> {
    let mut packet = ff::Packet::empty();
    packet.read(input).map(|()| packet)
}
