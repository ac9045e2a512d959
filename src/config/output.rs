//! One encoding of a pipeline's frames, and where it goes.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use super::{Codec, EncoderChoice, Encoding, Preset, RateControl, Transform};
use crate::video::Packet;

pub type Callback = Box<dyn FnMut(&Packet) + Send>;

/// Where an output's packets go.
pub enum Destination {
    File(PathBuf),
    Callback(Callback),
}

/// One encoding of a pipeline's frames, and where it goes.
///
/// By default it is H.264 (AV1 in WebM) at a quality that looks like the source, from the best encoder that works.
#[must_use]
pub struct Output {
    pub(crate) destination: Destination,
    pub(crate) tees: Vec<Callback>,
    pub(crate) encoding: Encoding,
    pub(crate) transform: Transform,
    pub(crate) overwrite: bool,
    pub(crate) buffer_bytes: usize,
    pub(crate) keeps_format: bool,
}

impl Output {
    /// A file, whose extension picks the container: `mp4`, `m4v`, `mov`, `mkv`, `webm`, `ts`, `ivf`, a bare `h264` or
    /// `hevc` stream, or unencoded `y4m` or `yuv`.
    ///
    /// It is written under a temporary name in the same folder, and gets its own name when the pipeline finishes. If
    /// the output fails, what was recorded is kept. If no frame ever came, no file is left.
    ///
    /// An MP4's index is written last, so after a full disk or a crash it won't play. Matroska and MPEG-TS will.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::to(Destination::File(path.into()))
    }

    /// A function that is given each packet, on a thread of its own. If it panics, this output alone fails.
    pub fn callback(receive: impl FnMut(&Packet) + Send + 'static) -> Self {
        Self::to(Destination::Callback(Box::new(receive)))
    }

    fn to(destination: Destination) -> Self {
        Self {
            destination,
            tees: Vec::new(),
            encoding: Encoding::default(),
            transform: Transform::default(),
            overwrite: false,
            buffer_bytes: 32 << 20,
            keeps_format: false,
        }
    }

    /// Also gives the packets to a live viewer, on a thread of its own, with no second encoding.
    ///
    /// A viewer never holds the output back. When its buffer is full it misses packets up to the next keyframe.
    /// [`finish`](crate::Pipeline::finish) waits for it to take what is in that buffer, once the output is whole.
    pub fn tee(mut self, receive: impl FnMut(&Packet) + Send + 'static) -> Self {
        self.tees.push(Box::new(receive));
        self
    }

    /// Whether an existing file may be replaced. Even then it stays whole until the new one is.
    pub fn overwrite(self, allowed: bool) -> Self {
        Self { overwrite: allowed, ..self }
    }

    /// How many bytes of packets may wait for a slow disk or callback before the encoder does. The default is 32 MiB.
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: bytes, ..self }
    }

    /// What is done to the picture before it is encoded.
    pub fn transform(self, transform: Transform) -> Self {
        Self { transform, ..self }
    }

    /// The compression format.
    pub fn codec(mut self, codec: Codec) -> Self {
        self.encoding.codec = Some(codec);
        self
    }

    /// The encoder: an [`EncoderChoice`], or a name such as `"nvenc"` or `"libx265"`.
    pub fn encoder(mut self, choice: impl Into<EncoderChoice>) -> Self {
        self.encoding.encoder = choice.into();
        self
    }

    /// What the encoder holds steady.
    pub fn rate_control(mut self, control: RateControl) -> Self {
        self.encoding.rate_control = control;
        self
    }

    /// How speed is traded for size.
    pub fn preset(mut self, preset: Preset) -> Self {
        self.encoding.preset = preset;
        self
    }

    /// The longest time between keyframes, at the input's stated rate. The default is 5 seconds.
    pub fn keyframe_interval(mut self, interval: Duration) -> Self {
        self.encoding.keyframe_interval = interval;
        self
    }

    /// The most B-frames in a row. By default the preset decides.
    pub fn b_frames(mut self, frames: u32) -> Self {
        self.encoding.b_frames = Some(frames);
        self
    }

    /// How many frames the encoder looks ahead. By default the preset decides.
    pub fn lookahead(mut self, frames: u32) -> Self {
        self.encoding.lookahead = Some(frames);
        self
    }

    /// Asks for each frame's packet before the next frame is encoded, at a cost in size and throughput.
    pub fn low_latency(mut self, wanted: bool) -> Self {
        self.encoding.low_latency = wanted;
        self
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Callback(_) => f.write_str("a callback"),
        }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Output")
            .field("destination", &self.destination.to_string())
            .field("encoding", &self.encoding)
            .field("transform", &self.transform)
            .finish_non_exhaustive()
    }
}
