//! One encoding of a pipeline's frames, and where it goes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use derive_more::Display;
use derive_setters::Setters;

use super::{
    Codec, EncoderChoice, Encoding, LiveAddress, Preset, Profile, RateControl, SegmentListener, Transform, Triggers,
    redact_url,
};
use crate::error::{Error, Result, require};
use crate::media::{Packet, words};

pub type Callback = Box<dyn FnMut(&Packet) -> io::Result<()> + Send>;

/// Where an output's packets go. It prints without secrets.
#[derive(Display)]
pub enum Destination {
    #[display("{}", redact_url(&_0.to_string_lossy()))]
    File(PathBuf),
    #[display("{}_*, in segments of {:?}", redact_url(&_0.folder.join(&_0.name).to_string_lossy()), _0.length)]
    Segments(Segments),
    Live(LiveAddress),
    #[display("a callback")]
    Callback(Callback),
}

/// One encoding of a pipeline's frames, and where it goes.
///
/// By default it is H.264 (AV1 in WebM) at a quality that looks like the source, from the best encoder that works.
#[derive(Setters)]
#[must_use]
pub struct Output {
    #[setters(skip)]
    pub(crate) destination: Destination,
    #[setters(skip)]
    pub(crate) tees: Vec<Destination>,
    #[setters(skip)]
    pub(crate) encoding: Encoding,
    /// What is done to the picture before it is encoded.
    pub(crate) transform: Transform,
    /// Whether an existing file may be replaced. Even then it stays whole until the new one is.
    pub(crate) overwrite: bool,
    /// Makes an MP4, QuickTime, Matroska, WebM or MPEG-TS file play after a kill or a power cut, with at most the last
    /// 2 seconds missing. It is synced each second, gets its name at the first sync, and keeps it even after an abort.
    ///
    /// A full or failing disk is an [outage](crate::OutputStats::outage): frames count as failed until the recording
    /// can go on, which `a.mp4` does in `a.2.mp4`.
    ///
    /// Frames that wait in the encoder are not safe, and a camera that pauses leaves them there. The CUDA encoder
    /// lets go of them after half a second. For any other this turns [`low_latency`](Self::low_latency) on, unless
    /// [`b_frames`](Self::b_frames) or [`lookahead`](Self::lookahead) are asked for.
    pub(crate) crash_safe: bool,
    /// Lists each offered frame's id, own time, fate, file and position in a CSV file beside each video file:
    /// `a.mp4.frames.csv` for `a.mp4`. This makes the output [crash-safe](Self::crash_safe), and the log is as safe.
    pub(crate) frame_log: bool,
    /// How many bytes of packets may wait for a slow disk or callback before the encoder does. The default is 32 MiB.
    pub(crate) buffer_bytes: usize,
    /// Whether the output goes on as it is when the feed is [reconfigured](crate::Feed::reconfigure), with the new
    /// frames fitted to its size. By default it starts afresh at theirs.
    #[setters(rename = "keep_format")]
    pub(crate) keeps_format: bool,
    /// With these, segments hold only events.
    #[setters(skip)]
    pub(crate) triggers: Option<Arc<Triggers>>,
    #[setters(skip)]
    pub(crate) on_finished: Option<SegmentListener>,
}

impl Output {
    /// A file, whose extension picks the container: `mp4`, `m4v`, `mov`, `mkv`, `webm`, `ts`, `ivf`, a bare `h264` or
    /// `hevc` stream, or unencoded `y4m` or `yuv`.
    ///
    /// It is written under a temporary name in the same folder, and gets its own name when the pipeline finishes. If
    /// the output fails, what was recorded is kept. If no frame ever came, no file is left.
    ///
    /// An MP4's index is written last, so after a full disk or a crash it won't play, unless it is
    /// [`crash_safe`](Self::crash_safe).
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self::to(Destination::File(path.into()))
    }

    /// A series of [crash-safe](Self::crash_safe) files, cut at keyframes with no frame lost or doubled.
    pub fn segments(segments: Segments) -> Self {
        Self::to(Destination::Segments(segments))
    }

    /// A stream for viewers, in H.264 or HEVC: `rtsp://user:password@host/path` publishes to a server,
    /// `srt://host:port?passphrase=…` sends MPEG-TS, and a path that ends in `.m3u8` is kept as an HLS playlist.
    ///
    /// It connects in the background, and again for ever after a failure, which shows as an
    /// [outage](crate::OutputStats::outage) and never as an error. It holds nothing back, not even
    /// [`push`](crate::Feed::push): the frames that it misses count as dropped. Messages show its address
    /// [without secrets](crate::redact_url).
    pub fn live(address: impl Into<String>) -> Self {
        Self::to(Destination::Live(LiveAddress(address.into())))
    }

    /// A function that is given each packet, on a thread of its own. If it panics, this output alone fails.
    pub fn callback(receive: impl FnMut(&Packet) + Send + 'static) -> Self {
        Self::try_callback(infallible(receive))
    }

    /// A [callback](Self::callback) that may fail. After an error it is not called again, and this output alone fails
    /// with [`Error::Callback`](crate::Error::Callback). That packet's frame and all later ones count as failed.
    ///
    /// [`io::Error::other`] wraps an error of any other type.
    pub fn try_callback(receive: impl FnMut(&Packet) -> io::Result<()> + Send + 'static) -> Self {
        Self::to(Destination::Callback(Box::new(receive)))
    }

    fn to(destination: Destination) -> Self {
        Self {
            destination,
            tees: Vec::new(),
            encoding: Encoding::default(),
            transform: Transform::default(),
            overwrite: false,
            crash_safe: false,
            frame_log: false,
            buffer_bytes: 32 << 20,
            keeps_format: false,
            triggers: None,
            on_finished: None,
        }
    }

    /// Also gives the packets to a live viewer, on a thread of its own, with no second encoding.
    ///
    /// A viewer never holds the output back. When its buffer is full it misses packets up to the next keyframe.
    /// [`finish`](crate::Pipeline::finish) waits for it to take what is in that buffer, once the output is whole.
    pub fn tee(self, receive: impl FnMut(&Packet) + Send + 'static) -> Self {
        self.try_tee(infallible(receive))
    }

    /// A [tee](Self::tee) that may fail. After an error it is not called again, and misses that packet and all later
    /// ones. The output goes on, and [`finish`](crate::Pipeline::finish) returns
    /// [`Error::Callback`](crate::Error::Callback).
    pub fn try_tee(mut self, receive: impl FnMut(&Packet) -> io::Result<()> + Send + 'static) -> Self {
        self.tees.push(Destination::Callback(Box::new(receive)));
        self
    }

    /// Also sends the packets to a [live](Self::live) address, with no second encoding.
    pub fn tee_live(mut self, address: impl Into<String>) -> Self {
        self.tees.push(Destination::Live(LiveAddress(address.into())));
        self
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

    /// The H.264 profile. By default the encoder picks it.
    ///
    /// It is an error with another codec, a lossless output, or a depth or chroma other than 8-bit 4:2:0, and so is
    /// [`Profile::Baseline`] with [`b_frames`](Self::b_frames).
    pub fn profile(mut self, profile: Profile) -> Self {
        self.encoding.profile = Some(profile);
        self
    }

    /// The longest time between keyframes, at the input's stated rate. The default is 5 seconds.
    pub fn keyframe_interval(mut self, interval: Duration) -> Self {
        self.encoding.keyframe_interval = interval;
        self
    }

    /// The most B-frames in a row. By default the preset decides, but an output that goes to a callback or a live
    /// address, itself or through a tee, gets none.
    pub fn b_frames(mut self, frames: u32) -> Self {
        self.encoding.b_frames = Some(frames);
        self
    }

    /// How many frames the encoder looks ahead. The default is as for [`b_frames`](Self::b_frames).
    pub fn lookahead(mut self, frames: u32) -> Self {
        self.encoding.lookahead = Some(frames);
        self
    }

    /// Asks for each frame's packet before the next frame is encoded, at a cost in size and throughput.
    pub fn low_latency(mut self, wanted: bool) -> Self {
        self.encoding.low_latency = wanted;
        self
    }

    /// Whether the frames come at their own pace, as a camera's do. That is the default.
    ///
    /// Turn it off for frames that wait, such as a model's. They are then encoded as a transcode's are: the CUDA
    /// encoder looks ahead and codes several GOPs at once, and an MP4's index is moved to the front. A crash-safe or
    /// live output stays real-time.
    pub fn real_time(mut self, is_real_time: bool) -> Self {
        self.encoding.live = is_real_time;
        self
    }

    /// A copy to plan with, whose callbacks do nothing.
    pub(crate) fn outline(&self) -> Self {
        let outline = |destination: &Destination| match destination {
            Destination::File(path) => Destination::File(path.clone()),
            Destination::Segments(segments) => Destination::Segments(segments.clone()),
            Destination::Live(address) => Destination::Live(address.clone()),
            Destination::Callback(_) => Destination::Callback(Box::new(|_| Ok(()))),
        };
        Self {
            destination: outline(&self.destination),
            tees: self.tees.iter().map(outline).collect(),
            encoding: self.encoding.clone(),
            transform: self.transform.clone(),
            triggers: self.triggers.clone(),
            on_finished: self.on_finished.clone(),
            ..*self
        }
    }

    pub(crate) fn is_crash_safe(&self) -> bool {
        self.crash_safe || self.frame_log || matches!(self.destination, Destination::Segments(_))
    }

    /// Its settings, with what its destinations imply.
    pub(crate) fn settled_encoding(&self) -> Encoding {
        let mut encoding = Encoding { crash_safe: self.is_crash_safe(), ..self.encoding.clone() };
        encoding.live |= encoding.crash_safe || self.destinations().any(|it| matches!(it, Destination::Live(_)));
        if self.destinations().any(|it| matches!(it, Destination::Live(_) | Destination::Callback(_))) {
            encoding.b_frames.get_or_insert(0);
            encoding.lookahead.get_or_insert(0);
        }
        encoding
    }

    /// Its own, then its tees.
    pub(crate) fn destinations(&self) -> impl Iterator<Item = &Destination> {
        std::iter::once(&self.destination).chain(&self.tees)
    }
}

fn infallible(mut receive: impl FnMut(&Packet)) -> impl FnMut(&Packet) -> io::Result<()> {
    move |packet| {
        receive(packet);
        Ok(())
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

/// A longer segment could hold a pause that MP4 can't store.
pub const LONGEST_SEGMENT: Duration = Duration::from_secs(6 * 3600);
/// Leaves room in a file's name for the time, the number and the frame log's ending.
const LONGEST_NAME: usize = 200;

/// The kind of file that each segment is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SegmentFormat {
    /// Fragmented MP4, with sound as AAC.
    #[default]
    Mp4,
    /// Matroska, with sound as PCM.
    Matroska,
}

words!(SegmentFormat, "segment format", { "mp4" => Mp4, "mkv" => Matroska, "matroska" => Matroska });

/// A recording in crash-safe files such as `door_20260301T142500Z_000017.mp4`: its name, the UTC time of the file's
/// first frame, and a number that goes on rising after a restart.
///
/// Unless a limit is set, every segment is kept. A limit deletes only segments that vidlane wrote under this name in
/// this folder, oldest first and with their frame logs, and never the newest.
#[derive(Clone, Debug, PartialEq, Setters)]
#[setters(strip_option)]
#[must_use]
pub struct Segments {
    #[setters(skip)]
    pub(crate) folder: PathBuf,
    #[setters(skip)]
    pub(crate) name: String,
    /// The time from one cut to the next by the frames' clock, from 1 second to 6 hours. Each cut gets a keyframe.
    pub(crate) length: Duration,
    /// The kind of file.
    pub(crate) format: SegmentFormat,
    /// Deletes the segments that ended longer ago than this, by the system's clock.
    pub(crate) max_age: Option<Duration>,
    /// Deletes the oldest segments when all of them take more than this. The one being written may go beyond it.
    pub(crate) max_bytes: Option<u64>,
}

impl Segments {
    /// MP4 files of a minute each. The folder is made if it is missing, and recordings of other names may share it.
    pub fn new(folder: impl Into<PathBuf>, name: impl Into<String>) -> Self {
        let length = Duration::from_secs(60);
        let format = SegmentFormat::default();
        Self { folder: folder.into(), name: name.into(), length, format, max_age: None, max_bytes: None }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let Self { name, length, .. } = self;
        if !(1..=LONGEST_NAME).contains(&name.len()) || name.contains(|it: char| it == '/' || it.is_control()) {
            let rule = format!("it must be 1 to {LONGEST_NAME} bytes long, with no / and no control characters");
            return Err(Error::config("segment name", format!("{:?}: {rule}", redact_url(name))));
        }
        let lengths = Duration::from_secs(1)..=LONGEST_SEGMENT;
        require!(lengths.contains(length), "segment length", "{length:?}: it must be 1 second to 6 hours");
        let keeps_some = self.max_age != Some(Duration::ZERO) && self.max_bytes != Some(0);
        require!(keeps_some, "retention", "a limit of 0 would keep nothing (leave it out to keep everything)");
        Ok(())
    }
}
