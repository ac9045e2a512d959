//! What a hardware decoder takes and gives. [`nvdec`](super::nvdec) is the real one, and the tests have a stand-in.

use std::ops::RangeInclusive;

use crate::bitstream::{HwCodec, Role};
use crate::error::Error;
use crate::frame::Borrowed;
use crate::media::{FieldOrder, PixelFormat, Size};

/// What a stream is decoded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    pub codec: HwCodec,
    /// NV12 or P010.
    pub pixels: PixelFormat,
    /// The part of the coded picture that is shown: its size, and its left and top. The driver's parser ignores those.
    pub size: Size,
    pub corner: (u32, u32),
}

pub struct Shown {
    /// The number of the packet that it began in.
    pub packet: u64,
    /// That of the one that it ended in, which is later if its second field had a packet of its own.
    pub last_packet: u64,
    pub fields: FieldOrder,
    pub frame: Borrowed,
}

/// Finds a stream's format, which takes some work.
pub type Probe<'a> = &'a mut dyn FnMut() -> Result<Format, FallbackReason>;

/// Admits a stream to the hardware, or returns `None` to leave it on the CPU for now.
pub type Accelerator = Box<dyn FnMut(HwCodec, Probe<'_>) -> Result<Option<Box<dyn Hardware>>, FallbackReason> + Send>;

/// One stream's access to the hardware, for as long as its format stays.
pub trait Hardware: Send {
    /// A decoder that will start at a keyframe of this role, so many pictures into the stream. There is always a first
    /// one. There are others while the engines have room.
    fn decoder(&mut self, start: Role, position: u64) -> Option<Box<dyn HwDecoder>>;

    /// How many decoders the stream starts with, and how many can be of use to it.
    fn lanes(&self) -> RangeInclusive<usize>;

    /// How many decoders it could have without one being opened.
    fn open_decoders(&self) -> usize;

    /// How many of its frames the memory can spare room for now.
    fn spare_frames(&self) -> usize;
}

/// Decodes a stream from a keyframe on. Whatever is slow about opening it waits for the first packet.
pub trait HwDecoder: Send {
    /// Takes a packet's [units](crate::bitstream::Contents::units). Its picture will bear the packet's number.
    fn send(&mut self, units: &[u8], packet: u64) -> Result<(), FallbackReason>;

    /// Ends the stream, so that the pictures that were held back can be received.
    fn finish(&mut self) -> Result<(), FallbackReason>;

    /// The next picture in the order of showing.
    fn receive(&mut self) -> Option<Shown>;
}

/// Why the hardware goes no further with a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FallbackReason {
    /// It can't decode this kind of stream, or it has failed. The text is a clause.
    Refused(String),
    /// A software decoder might make something else of this kind of stream.
    Odd(&'static str),
    /// The stream may be damaged here, and be right again further on.
    Irregular(&'static str),
    /// A picture has errors for certain.
    Corrupt,
    /// H.264's count of reference pictures has a gap.
    Gap,
}

impl From<Error> for FallbackReason {
    fn from(error: Error) -> Self {
        Self::Refused(error.to_string())
    }
}
