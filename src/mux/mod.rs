//! The last stage: writes packets to files, segments, live outputs and callbacks.
//!
//! [`open`] gives the [`Sink`] for a destination. A sink decides what happens to its files or connections, and leaves
//! the container's format to a [`Muxer`](muxer::Muxer). It is told of the video only by a [`VideoStream`], so it does
//! not matter to it whether the packets come from an encoder or a demuxer.

#[cfg(feature = "ffmpeg")]
mod boxes;
#[cfg(feature = "ffmpeg")]
mod captions;
#[cfg(feature = "ffmpeg")]
mod copied;
#[cfg(feature = "ffmpeg")]
pub mod cover;
#[cfg(feature = "ffmpeg")]
mod edit_list;
mod file;
#[cfg(feature = "ffmpeg")]
pub mod hls;
#[cfg(feature = "ffmpeg")]
mod hls_master;
#[cfg(feature = "ffmpeg")]
mod hls_tracks;
#[cfg(feature = "ffmpeg")]
mod images;
#[cfg(feature = "ffmpeg")]
mod index_room;
mod interleave;
#[cfg(feature = "ffmpeg")]
mod live;
#[cfg(feature = "ffmpeg")]
mod live_playlist;
#[cfg(feature = "ffmpeg")]
mod muxer;
#[cfg(feature = "ffmpeg")]
mod pushed;
#[cfg(feature = "ffmpeg")]
mod queue;
#[cfg(feature = "ffmpeg")]
mod recording;
#[cfg(feature = "ffmpeg")]
mod view_boxes;
mod watchdog;
#[cfg(feature = "ffmpeg")]
mod webvtt;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

#[cfg(feature = "ffmpeg")]
pub use self::copied::CopiedVideo;
pub use self::file::{Transcoded, siblings};
pub use self::interleave::{EncodeTimes, Interleaved, Interleaver};
#[cfg(all(feature = "test-hooks", feature = "cli"))]
pub use self::recording::fuzz;
#[cfg(feature = "ffmpeg")]
use self::recording::{EventSink, FileNames, RecordingSink};
#[cfg(feature = "ffmpeg")]
pub use self::recording::{SharedBudget, stored};
use self::watchdog::WatchedSink;
use crate::config::{Callback, Destination, Output, SegmentFormat, redact_url};
use crate::error::{Error, Result};
use crate::media::{Container, Packet, Sound, SoundFormat, StreamInfo, Timing, VideoInfo};
use crate::os::{self, CancelToken, Deadline, Draft};
use crate::stats::{OutputCounters, Ticket};

/// How long a live peer has for the last packets.
const CLOSING_TIME: Duration = Duration::from_secs(1);

/// The video that a sink will be given, which is its stream 0.
#[derive(Clone, Debug)]
pub struct VideoStream {
    pub info: StreamInfo,
    pub timing: Timing,
}

impl VideoStream {
    pub fn pictures(&self) -> &VideoInfo {
        self.info.video.as_ref().expect("a sink's video is described in full")
    }
}

/// The audio that a sink is given beside the frames.
#[derive(Clone, PartialEq)]
pub enum SinkAudio {
    Pcm(SoundFormat),
    #[cfg(feature = "ffmpeg")]
    Aac(Box<crate::audio::PlainAac>),
}

/// Takes packets, on a thread of its own. Dropping it without closing it discards what can be discarded.
pub trait Sink: Send {
    /// Takes an encoder's packet, and settles its ticket, now or later.
    fn write(&mut self, packet: Packet, ticket: Ticket) -> Result<()>;

    /// Takes a packet that bypassed the encoder, of any stream that the sink was opened with.
    fn write_copied(&mut self, _packet: Packet) -> Result<()> {
        Ok(())
    }

    /// The next packets come from another encoder, and their times may start anew.
    fn restart(&mut self, video: &VideoStream) -> Result<()>;

    /// Takes pushed audio, which comes between the packets in the order of their times.
    fn write_audio(&mut self, _audio: &Sound) -> Result<()> {
        Ok(())
    }

    /// When [`on_timer`](Self::on_timer) should next be called, whether or not packets come.
    fn next_timer(&self) -> Option<Instant> {
        None
    }

    fn on_timer(&mut self) -> Result<()> {
        Ok(())
    }

    /// No more packets will come. They were all that there should have been if `whole` is set.
    fn close(self: Box<Self>, _whole: bool) -> Result<()> {
        Ok(())
    }
}

/// What a sink knows of its output, and how it reports to it.
#[derive(Clone)]
pub struct SinkContext {
    pub counters: Arc<OutputCounters>,
    /// Which of the output's tees the sink is, unless it is the output's own.
    pub tee: Option<usize>,
    pub audio: Option<SinkAudio>,
    /// Every wait must give up once this is cancelled.
    pub aborted: CancelToken,
    /// It is cancelled when the last packet has been queued, or by an abort.
    ended: CancelToken,
    /// It passes [`CLOSING_TIME`] after the last packet was queued, or at once on an abort.
    closing: Deadline,
}

impl SinkContext {
    pub fn new(counters: Arc<OutputCounters>, audio: Option<SinkAudio>, aborted: CancelToken) -> Self {
        let closing = Deadline::new(Duration::from_secs(u32::MAX.into()), &aborted);
        Self { counters, tee: None, audio, ended: aborted.child(), closing, aborted }
    }

    /// Says that the last packet has been queued, so that a sink that is waiting for a peer gives up soon.
    pub fn end(&self) {
        self.closing.allow(CLOSING_TIME);
        self.ended.cancel();
    }

    /// Says that the sink can't write for now, and will try again. Only the start of an outage is logged.
    pub fn report_outage(&self, error: Error) {
        if self.set_outage(Some(error.clone())).is_none() {
            tracing::warn!("{error}; trying again until it works");
        }
    }

    /// Says that the sink has written to the file or address with this name.
    pub fn report_working(&self, name: impl std::fmt::Display) {
        if self.set_outage(None).is_some() {
            tracing::warn!("writing to {name} works again");
        }
    }

    pub fn report_file(&self, path: &Path) {
        let mut stats = self.counters.stats();
        stats.file = Some(path.to_owned());
        stats.files += 1;
    }

    pub fn count_dropped_audio(&self, samples: usize) {
        if self.tee.is_none() && samples > 0 {
            self.counters.stats().sound_dropped += samples as u64;
        }
    }

    /// Returns what it was before.
    fn set_outage(&self, now: Option<Error>) -> Option<Error> {
        let mut stats = self.counters.stats();
        if let Some(tee) = self.tee {
            return std::mem::replace(&mut stats.tees[tee].outage, now);
        }
        stats.outages += u64::from(now.is_some() && stats.outage.is_none());
        std::mem::replace(&mut stats.outage, now)
    }
}

/// Gives packets to a function.
struct CallbackSink {
    receive: Callback,
    /// The parameter sets, if the packets lack them.
    headers: Bytes,
}

impl Sink for CallbackSink {
    fn write(&mut self, packet: Packet, ticket: Ticket) -> Result<()> {
        (self.receive)(&packet.with_headers(&self.headers)).map_err(|cause| Error::Callback { cause: cause.into() })?;
        ticket.encoded(packet.data().len());
        Ok(())
    }

    fn restart(&mut self, video: &VideoStream) -> Result<()> {
        self.headers = video.info.headers.clone();
        Ok(())
    }
}

impl From<SegmentFormat> for Container {
    fn from(format: SegmentFormat) -> Self {
        match format {
            SegmentFormat::Mp4 => Self::Mp4,
            SegmentFormat::Matroska => Self::Matroska,
        }
    }
}

/// The container that a destination's name or kind implies; `None` for a callback.
pub fn container_of(destination: &Destination) -> Result<Option<Container>> {
    let refuse_url = |path: &Path| match path.to_string_lossy() {
        url if url.contains("://") => {
            Err(Error::config("output name", format!("{} is no path (use a live output)", redact_url(&url))))
        }
        _ => Ok(()),
    };
    match destination {
        Destination::Callback(_) => Ok(None),
        Destination::File(path) => refuse_url(path).and_then(|()| Container::of(path)).map(Some),
        Destination::Segments(segments) => refuse_url(&segments.folder).map(|()| Some(segments.format.into())),
        Destination::Live(_) => Ok(Some(Container::MpegTs)),
    }
}

/// Checks all that an output will write to, and touches nothing. Returns the paths that it takes for itself.
pub fn check(output: &Output) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for destination in output.destinations() {
        match destination {
            Destination::Callback(_) => {}
            Destination::File(path) => {
                Draft::check(path, output.overwrite)?;
                if output.is_crash_safe() && os::is_stream(path) {
                    return Err(Error::output(path, "a pipe or a device can't be crash-safe (name a file)"));
                }
                if output.is_crash_safe() {
                    Draft::check(&file::frame_log_path(path), output.overwrite)?;
                }
                paths.push(Draft::resolve(path));
            }
            Destination::Segments(segments) => {
                segments.check()?;
                paths.push(Draft::resolve(&segments.folder).join(format!("{}_*", segments.name)));
            }
            #[cfg(feature = "ffmpeg")]
            Destination::Live(address) => {
                if let crate::config::LiveTarget::Hls { playlist } = address.parse()? {
                    live_playlist::LivePlaylist::check(&playlist)?;
                    paths.push(Draft::resolve(&playlist));
                }
            }
            #[cfg(not(feature = "ffmpeg"))]
            Destination::Live(_) => return Err(needs_ffmpeg()),
        }
    }
    Ok(paths)
}

/// Opens the sink for one of the destinations of an output that has been checked.
pub fn open(
    destination: Destination,
    output: &Output,
    transcoded: Option<Transcoded>,
    video: &VideoStream,
    context: &SinkContext,
) -> Result<Box<dyn Sink>> {
    // A transcode can wait for its disk, and its user sees the progress stop.
    let watched = path_on_disk(&destination).filter(|_| transcoded.is_none());
    let open = || open_unwatched(destination, output, transcoded, video, context);
    match watched {
        Some(path) => Ok(Box::new(WatchedSink::open(path, context, open)?)),
        None => open(),
    }
}

/// Where a destination's files go, if it has any.
fn path_on_disk(destination: &Destination) -> Option<PathBuf> {
    match destination {
        Destination::File(path) if !os::is_stream(path) => Some(path.clone()),
        Destination::Segments(segments) => Some(segments.folder.join(format!("{}_*", segments.name))),
        #[cfg(feature = "ffmpeg")]
        Destination::Live(address) => match address.parse() {
            Ok(crate::config::LiveTarget::Hls { playlist }) => Some(playlist),
            _ => None,
        },
        _ => None,
    }
}

fn open_unwatched(
    destination: Destination,
    output: &Output,
    transcoded: Option<Transcoded>,
    video: &VideoStream,
    context: &SinkContext,
) -> Result<Box<dyn Sink>> {
    Ok(match destination {
        Destination::Callback(receive) => Box::new(CallbackSink { receive, headers: video.info.headers.clone() }),
        #[cfg(feature = "ffmpeg")]
        Destination::File(path) if matches!(transcoded, Some(Transcoded { container: Container::Sequence(_), .. })) => {
            let name = os::NumberedName::new(&path).expect("only such a name makes a sequence");
            Box::new(images::ImageSink::open(name, output.overwrite, video, context)?)
        }
        Destination::File(path) if !output.is_crash_safe() => {
            Box::new(file::FileSink::open(path, output, transcoded, video, context)?)
        }
        #[cfg(feature = "ffmpeg")]
        Destination::File(path) => {
            let names = FileNames::Single { path: Draft::resolve(&path), overwrite: output.overwrite, is_used: false };
            Box::new(RecordingSink::open(names, Container::of(&path)?, output, video, context)?)
        }
        #[cfg(feature = "ffmpeg")]
        Destination::Segments(segments) => {
            let container = segments.format.into();
            let sink =
                Box::new(RecordingSink::open(FileNames::segments(segments)?, container, output, video, context)?);
            match &output.triggers {
                Some(triggers) => Box::new(EventSink::new(sink, triggers.clone(), video)),
                None => sink,
            }
        }
        #[cfg(feature = "ffmpeg")]
        Destination::Live(address) => Box::new(live::LiveSink::new(&address, &output.encoding, video, context)?),
        #[cfg(not(feature = "ffmpeg"))]
        _ => return Err(needs_ffmpeg()),
    })
}

#[cfg(not(feature = "ffmpeg"))]
fn needs_ffmpeg() -> Error {
    Error::unsupported("this build has no software encoders or containers", "turn on the `ffmpeg` feature")
}
