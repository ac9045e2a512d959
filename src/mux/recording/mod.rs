//! Recordings that survive a crash, a power cut and a full disk: single files and segments, with their frame logs.
//!
//! A frame counts as encoded only once it is synced. When a write fails, the file is cut back to its last sync, so it
//! holds exactly the frames that were counted, and the recording goes on in a new file as soon as one can be written.

mod budget;
mod events;
mod files;
#[cfg(all(feature = "test-hooks", feature = "cli"))]
pub mod fuzz;
mod history;
mod retention;
pub mod stored;

use std::fs::OpenOptions;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub use self::budget::SharedBudget;
pub use self::events::EventSink;
pub use self::files::FileNames;
use self::retention::Retention;
use super::file::{FileWriter, frame_log_path};
use super::muxer::{MuxMode, Muxer};
use super::{Sink, SinkContext, VideoStream};
use crate::config::{FinishedSegment, Output, SegmentListener};
use crate::error::{Error, Result};
use crate::media::{Container, KeyframeGate, Packet, Rational, Sound, Tags};
use crate::os::{self, Draft, Retry, Synced};
use crate::stats::{FileLocation, LogBacklog, LogEntry, OutputCounters, Ticket};

const SYNC_INTERVAL: Duration = Duration::from_secs(1);
/// The time left for writing between two syncs of a slow disk, which would else get one packet each.
const LEAST_BETWEEN_SYNCS: Duration = Duration::from_millis(250);
/// So much is synced without waiting for its time, as the muxer holds it in memory.
const SYNC_BYTES: usize = 32 << 20;
/// How long after a failed write a new file is tried.
const RETRY_WAIT: Duration = Duration::from_millis(500);
/// How late a frame can reach the feed. One whose time lies further back is on another clock than the system's.
const LONGEST_BACKLOG: Duration = Duration::from_secs(300);
const LOG_COLUMNS: &str = "id,time,field,utc,fate,file,position,offset_us,frames";

/// A crash-safe file, or a series of them. It decides when to sync, when to start a new file, and when to try again.
pub struct RecordingSink {
    names: FileNames,
    container: Container,
    video: VideoStream,
    context: SinkContext,
    file: Option<SafeFile>,
    next_sync: Instant,
    retry: Retry,
    /// It is closed while there is no file that the next packet could continue.
    gate: KeyframeGate,
    log: Option<FrameLog>,
    retention: Option<Retention>,
    on_finished: Option<SegmentListener>,
}

impl RecordingSink {
    pub fn open(
        names: FileNames,
        container: Container,
        output: &Output,
        video: &VideoStream,
        context: &SinkContext,
    ) -> Result<Self> {
        let mut recording = Self {
            retention: Retention::start(&names, &context.aborted)?,
            names,
            container,
            video: video.clone(),
            context: context.clone(),
            file: None,
            next_sync: Instant::now() + SYNC_INTERVAL,
            retry: Retry::new(RETRY_WAIT, RETRY_WAIT),
            gate: KeyframeGate::closed(),
            log: output.frame_log.then(|| FrameLog::new(&context.counters, video.timing.source)),
            on_finished: output.on_finished.clone(),
        };
        // A wrong folder or setting is the caller's to hear of now. A full disk may pass.
        match recording.start_file(SystemTime::now()) {
            Err(error @ Error::Output { kind: Some(kind), .. }) if os::is_full(kind) => recording.endure(Err(error))?,
            started => started?,
        }
        Ok(recording)
    }

    fn start_file(&mut self, begins: SystemTime) -> Result<()> {
        self.file = None;
        let file = SafeFile::create(&self.names, self.container, &self.video, begins, &self.context)?;
        self.file.insert(file).announcement.listener = self.on_finished.clone();
        Ok(())
    }

    fn end_file(&mut self) -> Result<()> {
        self.sync()?;
        self.file.take().map_or(Ok(()), SafeFile::finish)
    }

    fn sync(&mut self) -> Result<()> {
        let start = Instant::now();
        let outcome = self.sync_video_and_log();
        self.next_sync = (start + SYNC_INTERVAL).max(Instant::now() + LEAST_BETWEEN_SYNCS);
        outcome
    }

    fn sync_video_and_log(&mut self) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        let had_name = file.path.is_some();
        let has_grown = file.sync(&mut self.names)?;
        let Some(path) = &file.path else { return Ok(()) };
        if !had_name {
            tracing::debug!("recording to {}", path.display());
            self.context.report_file(path);
            if let Some(log) = &mut self.log {
                log.latest = Some((frame_log_path(path), None));
            }
            if let Some(retention) = &self.retention {
                let _ = retention.wake.try_send(());
            }
        }
        // The log follows the video, so it never lists a picture that a crash could still take.
        match self.log.as_mut().map_or(Ok(()), FrameLog::sync) {
            Ok(()) if has_grown => self.context.report_working(path.display()),
            Ok(()) => {}
            Err(error) => self.begin_outage(error),
        }
        Ok(())
    }

    fn put(&mut self, mut packet: Packet, ticket: Ticket) -> Result<()> {
        let timing = self.video.timing;
        let start = self.file.as_ref().and_then(|file| file.first).map(|first| first.pts);
        let is_over = |start| timing.segment_of(start) != timing.segment_of(packet.pts());
        if packet.keyframe && start.is_some_and(is_over) {
            self.end_file()?;
        }
        let is_admitted = self.gate.admits(&packet);
        if !is_admitted || start.is_none() && !self.retry.is_due() && self.outage().is_some() {
            self.gate.close();
            // No file can start, so the ticket is dropped and counts as failed.
            return Ok(());
        }
        // A segment's header tells when its first frame was captured, so one that was made earlier is made anew.
        let is_segment = matches!(self.names, FileNames::Segments { .. });
        if self.file.as_ref().is_none_or(|file| is_segment && file.first.is_none()) {
            self.start_file(stored::frame_time(timing.source.duration(ticket.ticks()), ticket.entry.seen))?;
        }
        // A frame before a long pause would otherwise last for all of it.
        if let Some(length) = timing.segment {
            packet.duration = packet.duration.min(length);
            packet.decode_duration = packet.decode_duration.min(length);
        }
        self.file.as_mut().map_or(Ok(()), |file| file.write(&packet, ticket, timing.source))
    }

    /// Turns what the disk did wrong into an outage, and gives the file up.
    fn endure(&mut self, outcome: Result<()>) -> Result<()> {
        self.context.aborted.check()?;
        match outcome {
            Err(error @ Error::Output { kind: Some(_), .. }) => {
                self.context.count_dropped_audio(self.file.take().map_or(0, |file| file.unsynced_samples));
                self.gate.close();
                self.begin_outage(error);
                Ok(())
            }
            other => other,
        }
    }

    /// Why writing has failed, until it works again.
    fn outage(&self) -> Option<Error> {
        self.context.counters.stats().outage.clone()
    }

    fn begin_outage(&mut self, error: Error) {
        self.context.report_outage(error);
        self.retry.failed();
    }
}

impl Sink for RecordingSink {
    fn write(&mut self, packet: Packet, ticket: Ticket) -> Result<()> {
        let outcome = self.put(packet, ticket);
        self.endure(outcome)
    }

    fn restart(&mut self, video: &VideoStream) -> Result<()> {
        self.video = video.clone();
        self.gate.close();
        let outcome = self.end_file();
        self.endure(outcome)
    }

    fn write_audio(&mut self, audio: &Sound) -> Result<()> {
        let left_out = self.file.as_mut().map_or(Ok(audio.samples()), |file| file.write_audio(audio));
        self.context.count_dropped_audio(*left_out.as_ref().unwrap_or(&audio.samples()));
        self.endure(left_out.map(drop))
    }

    fn next_timer(&self) -> Option<Instant> {
        let is_full = self.file.as_ref().is_some_and(|file| file.unsynced_bytes >= SYNC_BYTES);
        Some(if is_full { Instant::now() } else { self.next_sync })
    }

    fn on_timer(&mut self) -> Result<()> {
        if self.file.is_none() && self.retry.is_due() && self.outage().is_some() {
            self.context.counters.keyframe_wanted.store(true, Relaxed);
        }
        let outcome = self.sync();
        self.endure(outcome)
    }

    fn close(mut self: Box<Self>, _whole: bool) -> Result<()> {
        let outcome = self.end_file();
        self.endure(outcome)?;
        let logged = self.log.as_mut().map_or(Ok(()), FrameLog::sync);
        self.outage().map_or(logged, Err)
    }
}

/// One file of a recording. It gets its name at its first sync, so every file that has a name plays.
///
/// Dropping it fails the frames since its last sync, and cuts them off.
struct SafeFile {
    // The muxer comes first, as it may still write when it is dropped.
    muxer: Muxer,
    synced: Synced,
    draft: Draft,
    /// `None` until the first sync.
    path: Option<PathBuf>,
    first: Option<FirstPicture>,
    /// Pictures that came ahead of some that are shown before them. A file that ended on these would have a hole.
    ahead: Vec<(Packet, Ticket)>,
    pictures: u64,
    unsynced: Vec<UnsyncedPicture>,
    unsynced_bytes: usize,
    unsynced_samples: usize,
    /// When the latest picture that was written ends, in microseconds.
    end: i64,
    // It comes last, as the file is finished only once the others have been dropped.
    announcement: Announcement,
}

/// Tells of a file as it was at its last sync, once this is dropped.
#[derive(Default)]
struct Announcement {
    listener: Option<SegmentListener>,
    segment: Option<FinishedSegment>,
}

impl Drop for Announcement {
    fn drop(&mut self) {
        if let Some((listener, segment)) = self.listener.take().zip(self.segment.take()) {
            listener(segment);
        }
    }
}

#[derive(Clone, Copy)]
struct FirstPicture {
    index: i64,
    pts: i64,
    captured: SystemTime,
}

struct UnsyncedPicture {
    ticket: Ticket,
    bytes: usize,
    position: u64,
    offset: i64,
}

impl SafeFile {
    fn create(
        names: &FileNames,
        container: Container,
        video: &VideoStream,
        begins: SystemTime,
        context: &SinkContext,
    ) -> Result<Self> {
        names.restore_folder()?;
        let (draft, file) = Draft::create(&names.nominal(), true, &context.aborted)?;
        let synced = file.synced().map_err(|cause| Error::writing(draft.path(), &cause))?;
        let tags = match names {
            FileNames::Segments { .. } => stored::segment_tags(container, begins),
            FileNames::Single { .. } => Tags::default(),
        };
        let muxer = Muxer::for_file(file, &draft, container, video, context.audio.as_ref(), MuxMode::CrashSafe(&tags))?;
        Ok(Self {
            muxer,
            synced,
            draft,
            path: None,
            first: None,
            ahead: Vec::new(),
            pictures: 0,
            unsynced: Vec::new(),
            unsynced_bytes: 0,
            unsynced_samples: 0,
            end: 0,
            announcement: Announcement::default(),
        })
    }

    /// The first packet must be a keyframe, and is shown at time 0.
    fn write(&mut self, packet: &Packet, ticket: Ticket, frame_time_base: Rational) -> Result<()> {
        let first = *self.first.get_or_insert_with(|| FirstPicture {
            index: packet.index,
            pts: packet.pts(),
            captured: capture_time(&ticket, frame_time_base),
        });
        self.ahead.push((packet.counted_from(first.pts), ticket));
        let position = |packet: &Packet| packet.index.abs_diff(first.index);
        if self.ahead.iter().any(|(packet, _)| position(packet) >= self.pictures + self.ahead.len() as u64) {
            return Ok(());
        }
        for (packet, ticket) in std::mem::take(&mut self.ahead) {
            let bytes = packet.data().len();
            let offset = packet.micros(packet.pts());
            let position = position(&packet);
            self.end = self.end.max(offset.saturating_add(packet.micros(packet.duration)));
            self.muxer.write(packet)?;
            self.unsynced.push(UnsyncedPicture { ticket, bytes, position, offset });
            self.unsynced_bytes += bytes.max(1);
            self.pictures += 1;
        }
        Ok(())
    }

    /// Returns how many of the samples were left out.
    fn write_audio(&mut self, audio: &Sound) -> Result<usize> {
        let left_out = self.muxer.write_audio(audio)?;
        let taken = audio.samples() - left_out;
        self.unsynced_samples += taken;
        self.unsynced_bytes += audio.bytes() * taken / audio.samples().max(1);
        Ok(left_out)
    }

    /// Brings all that was written to the disk, and counts its frames as encoded. Returns whether there was any.
    fn sync(&mut self, names: &mut FileNames) -> Result<bool> {
        let Some(first) = self.first.filter(|_| self.unsynced_bytes > 0) else { return Ok(false) };
        self.muxer.flush()?;
        self.sync_bytes()?;
        let path = match &self.path {
            Some(path) => path,
            None => self.path.insert(names.publish(&mut self.draft, first.captured)?),
        };
        self.muxer.path.clone_from(path);
        let duration = Duration::from_micros(self.end.unsigned_abs());
        let segment = FinishedSegment { path: path.clone(), start: first.captured, duration, frames: self.pictures };
        self.announcement.segment = Some(segment);
        let file: Arc<str> = path.file_name().unwrap_or_default().to_string_lossy().into();
        for UnsyncedPicture { ticket, bytes, position, offset } in self.unsynced.drain(..) {
            ticket.stored(bytes, FileLocation { file: file.clone(), position, offset });
        }
        self.unsynced_bytes = 0;
        self.unsynced_samples = 0;
        Ok(true)
    }

    /// Adds the index, which only makes seeking faster, and the last of the audio. It must just have been synced.
    fn finish(mut self) -> Result<()> {
        if self.path.is_none() {
            return Ok(());
        }
        self.muxer.finish()?;
        self.sync_bytes()
    }

    fn sync_bytes(&mut self) -> Result<()> {
        self.synced.sync().map_err(|cause| Error::writing(&self.muxer.path, &cause))
    }
}

/// When a frame was captured. A camera's backlog reaches the feed late, so a frame whose own time counts from 1970 is
/// believed. Any other clock says nothing of the date, and the frame is taken to be fresh.
fn capture_time(ticket: &Ticket, time_base: Rational) -> SystemTime {
    let own = UNIX_EPOCH + time_base.duration(ticket.ticks());
    let seen = ticket.entry.seen;
    if seen.duration_since(own).is_ok_and(|delay| delay < LONGEST_BACKLOG) { own } else { seen }
}

/// Writes what became of each frame into a CSV file beside the video. `docs/outputs.md` defines the format.
struct FrameLog {
    counters: Arc<OutputCounters>,
    time_base: Rational,
    /// What a failed write has left over, for the next.
    backlog: LogBacklog,
    /// The latest video's log, and its file once that has been made.
    latest: Option<(PathBuf, Option<Synced>)>,
}

impl FrameLog {
    fn new(counters: &Arc<OutputCounters>, time_base: Rational) -> Self {
        *counters.backlog.lock() = Some(LogBacklog::default());
        Self { counters: counters.clone(), time_base, backlog: LogBacklog::default(), latest: None }
    }

    /// Writes and syncs all that is known by now. If that fails, the file and the backlog stay as they were.
    fn sync(&mut self) -> Result<()> {
        let Some((path, file)) = &mut self.latest else { return Ok(()) };
        let news = self.counters.backlog.lock().as_mut().map(std::mem::take);
        self.backlog.append(news.unwrap_or_default());
        if self.backlog.is_empty() {
            return Ok(());
        }
        append_to_log(path, file, self.time_base, &self.backlog).map_err(|cause| Error::writing(path, &cause))?;
        self.backlog = LogBacklog::default();
        Ok(())
    }
}

impl Drop for FrameLog {
    fn drop(&mut self) {
        *self.counters.backlog.lock() = None;
    }
}

fn append_to_log(path: &Path, file: &mut Option<Synced>, time_base: Rational, backlog: &LogBacklog) -> io::Result<()> {
    let file = match file {
        Some(file) => file,
        None => {
            // There is one only if its video has just been overwritten too.
            let _ = std::fs::remove_file(path);
            file.insert(Synced::new(OpenOptions::new().append(true).create_new(true).open(path)?))
        }
    };
    let is_new = file.is_empty();
    let written = write_lines(file, time_base, backlog).and_then(|()| file.sync());
    if written.is_err() {
        file.roll_back()?;
    } else if is_new {
        os::sync_name(path);
    }
    written
}

fn write_lines(file: &Synced, time_base: Rational, backlog: &LogBacklog) -> io::Result<()> {
    let mut text = BufWriter::with_capacity(64 << 10, file.file());
    if file.is_empty() {
        writeln!(text, "# vidlane frame log, version 1, time base {time_base}\n{LOG_COLUMNS}")?;
    }
    for entry in &backlog.entries {
        text.write_all(log_line(entry).as_bytes())?;
    }
    if backlog.unlisted > 0 {
        writeln!(text, ",,,,unlisted,,,,{}", backlog.unlisted)?;
    }
    text.flush()
}

fn log_line(LogEntry { id, ticks, field, seen, fate, location }: &LogEntry) -> String {
    let id = id.map(|id| id.to_string()).unwrap_or_default();
    let ticks = ticks.map(|it| it.to_string());
    let utc = humantime::format_rfc3339_micros(*seen.max(&UNIX_EPOCH));
    let location = location.as_ref().map_or(",,".into(), |FileLocation { file, position, offset }| {
        format!("\"{}\",{position},{offset}", file.replace('"', "\"\""))
    });
    format!("{id},{},{field},{utc},{fate},{location},1\n", ticks.unwrap_or_default())
}
