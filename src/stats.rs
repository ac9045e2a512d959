//! Counts frames so that none can vanish: each carries a ticket, and a ticket that is lost counts as a failure.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::SystemTime;

use crossbeam_channel::{Receiver, Sender, bounded};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::error::{Error, Result};
use crate::media::{Packet, Size};

/// The most entries that wait for a log that can't be written. More are only counted.
const MOST_WAITING: usize = 1 << 17;
/// How many dropped frames may wait in a [`DropLog`]. More are only counted.
const MOST_DROPS: usize = 1 << 14;

/// A pipeline's counts at one moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// Frames that were accepted or refused. A lease counts when it is submitted or refused.
    pub offered: u64,
    /// Frames that the feed took.
    pub accepted: u64,
    /// Frames that the feed refused, by cause.
    pub refused: Refusals,
    /// Accepted frames that left the queue again to [make room](crate::WhenFull::DropOldest) for newer ones.
    pub evicted: u64,
    /// Frames whose time repeated or stepped back, and was replaced.
    pub rebased: u64,
    /// Samples of sound that were accepted or refused. One sample of every channel counts once.
    pub sound_offered: u64,
    /// Samples of sound that the feed refused.
    pub sound_refused: u64,
    /// In the order in which the outputs were given or added, those that have been stopped included.
    pub outputs: Vec<OutputStats>,
}

/// Refused frames, by [cause](crate::Refused).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusals {
    /// The queue was full.
    pub full: u64,
    /// The frame didn't fit the input's format and size.
    pub bad_frame: u64,
    /// The pipeline had ended.
    pub closed: u64,
}

impl Refusals {
    /// All refusals, whatever their cause.
    pub fn total(&self) -> u64 {
        self.full + self.bad_frame + self.closed
    }
}

/// One output's counts. At every moment, `offered = encoded + dropped + failed + in_flight`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OutputStats {
    /// The frames offered while this output ran, and one more for each later field that became a frame of its own.
    pub offered: u64,
    /// Frames whose packets the file or callback has taken. In a crash-safe file, they have reached the disk.
    pub encoded: u64,
    /// Frames that the feed refused or evicted, and those in `skipped`.
    pub dropped: u64,
    /// Accepted frames that an error, a full disk or an abort kept from the output.
    pub failed: u64,
    /// Accepted frames that are still on their way.
    pub in_flight: u64,
    /// Accepted frames that this output had no room for, while another output had, or that a live output missed.
    pub skipped: u64,
    /// Pauses that were longer than the container can store, and were cut to that.
    pub shortened_pauses: u64,
    /// The size of the encoded frames.
    pub bytes: u64,
    /// Its [tees](crate::Output::tee), in the order in which they were given.
    pub tees: Vec<TeeStats>,
    /// Accepted samples of sound that this output left out: they came too late, or with no file to take them.
    pub sound_dropped: u64,
    /// The latest crash-safe file or segment.
    pub file: Option<PathBuf>,
    /// How many crash-safe files or segments have been started.
    pub files: u64,
    /// Why the output can't write at present, such as a disk that is full or hangs, or a server that is away. It keeps
    /// trying.
    pub outage: Option<Error>,
    /// How many outages there have been.
    pub outages: u64,
    /// The encoder's name, such as `nvenc` or `libx264`.
    pub encoder: String,
    /// The bits a second that the encoder aims at, if it was given a bit rate.
    pub bitrate: Option<u64>,
    /// Whether it has been [told to stop](crate::Pipeline::stop_output).
    pub stopped: bool,
    /// Why the output stopped, if it failed.
    pub error: Option<Error>,
    /// Frames that a camera with events had no need of. They are in none of the other counts but `offered`.
    pub(crate) idle: u64,
    pub(crate) written: Written,
}

/// What a transcode's file holds so far.
#[derive(Clone, Debug, Default)]
pub(crate) struct Written {
    pub size: Option<Size>,
    /// From the earliest video or audio to the end of the latest, in microseconds.
    pub times: Option<Range<i64>>,
    /// Its length once it has ended, if it is a pipe or a device and so can't be measured later.
    pub streamed_bytes: u64,
}

impl Written {
    pub fn add(&mut self, packet: &Packet) {
        let start = packet.micros(packet.pts()).max(0);
        let end = packet.micros(packet.pts().saturating_add(packet.duration)).max(start);
        let before = self.times.take().unwrap_or(start..end);
        self.times = Some(before.start.min(start)..before.end.max(end));
    }
}

/// One [tee](crate::Output::tee)'s counts.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TeeStats {
    /// The packets that it missed.
    pub missed: u64,
    /// Why it can't write at present. It keeps trying.
    pub outage: Option<Error>,
}

/// A feed's running counts. Pushers only add to atomics, so they never wait.
#[derive(Default)]
pub struct FeedCounters {
    pub accepted: AtomicU64,
    pub evicted: AtomicU64,
    pub rebased: AtomicU64,
    pub full: AtomicU64,
    pub bad_frame: AtomicU64,
    pub closed: AtomicU64,
    pub audio_offered: AtomicU64,
    pub audio_refused: AtomicU64,
}

impl FeedCounters {
    pub fn refused(&self) -> Refusals {
        let [full, bad_frame, closed] = [&self.full, &self.bad_frame, &self.closed].map(|count| count.load(Relaxed));
        Refusals { full, bad_frame, closed }
    }

    /// The pipeline's counts. The outputs' snapshots must have been taken before this call.
    pub fn stats(&self, outputs: Vec<CountersSnapshot>) -> Stats {
        let evicted = self.evicted.load(Relaxed);
        // A frame may reach an output, or be evicted, a moment before its pusher has counted it.
        let reached = outputs.iter().filter_map(CountersSnapshot::reached).max().unwrap_or(0);
        let accepted = self.accepted.load(Relaxed).max(reached + evicted);
        let refused = self.refused();
        let offered = accepted + refused.total();
        let rebased = self.rebased.load(Relaxed);
        let sound_refused = self.audio_refused.load(Relaxed);
        let sound_offered = self.audio_offered.load(Relaxed).max(sound_refused);
        let feed =
            Stats { offered, accepted, refused, evicted, rebased, sound_offered, sound_refused, outputs: vec![] };
        Stats { outputs: outputs.into_iter().map(|output| output.with_feed(&feed)).collect(), ..feed }
    }
}

/// One output's running counts.
#[derive(Default)]
pub struct OutputCounters {
    /// The output's place in [`Stats::outputs`].
    pub number: usize,
    counts: Mutex<CountersSnapshot>,
    /// There for as long as the output keeps a frame log.
    pub backlog: Mutex<Option<LogBacklog>>,
    /// Asks for the next picture to be a keyframe, in this output alone.
    pub keyframe_wanted: AtomicBool,
    pub can_set_bitrate: AtomicBool,
}

/// A copy of [`OutputCounters`] at one moment.
#[derive(Clone, Default)]
pub struct CountersSnapshot {
    /// While it is given frames: how many the pipeline thread had had before its first.
    joined_at: Option<u64>,
    /// Which of the feed's refusals and evictions are this output's.
    refused: Range<u64>,
    evicted: Range<u64>,
    /// Accepted frames that have reached this output.
    admitted: u64,
    /// Later fields that became pictures of their own.
    fields: u64,
    /// The sinks whose disks hang, each with its number if it is a tee. A sink can't report that as its own outage.
    hangs: Vec<(Option<usize>, Error)>,
    /// Only what has happened since admission is filled in.
    stats: OutputStats,
}

impl OutputCounters {
    pub fn new(number: usize, tees: usize) -> Arc<Self> {
        let stats = OutputStats { tees: vec![TeeStats::default(); tees], ..OutputStats::default() };
        let counts = Mutex::new(CountersSnapshot { stats, refused: 0..u64::MAX, ..CountersSnapshot::default() });
        Arc::new(Self { number, counts, ..Self::default() })
    }

    /// The ticket for one of a frame's pictures: `field` is 0 for the first.
    pub fn admit(self: &Arc<Self>, field: u8, origin: FrameOrigin) -> Ticket {
        let mut counts = self.counts.lock();
        counts.admitted += u64::from(field == 0);
        counts.fields += u64::from(field != 0);
        counts.stats.in_flight += 1;
        let FrameOrigin { id, ticks, seen } = origin;
        let entry = LogEntry { id: Some(id), ticks: Some(ticks), field, seen, fate: Fate::Failed, location: None };
        Ticket { counters: self.clone(), tee: None, entry, bytes: 0 }
    }

    /// Counts a frame that will never reach this output.
    pub fn count_failed(self: &Arc<Self>, origin: FrameOrigin) {
        drop(self.admit(0, origin));
    }

    /// For an output that is added late: leaves out the frames that the feed has refused so far.
    pub fn count_from(&self, refused: u64) {
        self.counts.lock().refused.start = refused;
    }

    /// From now on it is given every frame that the pipeline thread gets. Of those before, so many were received and so
    /// many evicted.
    pub fn join(&self, received: u64, evicted: u64) {
        let mut counts = self.counts.lock();
        counts.joined_at = Some(received);
        counts.evicted = evicted..u64::MAX;
    }

    /// Leaves out the frames that the feed refuses after so many.
    pub fn stop(&self, refused: u64) {
        let mut counts = self.counts.lock();
        counts.refused.end = refused;
        counts.stats.stopped = true;
    }

    /// It is given no more frames. Of all before this point, so many were evicted.
    pub fn leave(&self, evicted: u64) {
        let mut counts = self.counts.lock();
        counts.joined_at = None;
        counts.evicted.end = evicted;
    }

    /// Says that the disk of the output's own sink, or of this tee, hangs or has stopped hanging.
    pub fn set_hang(&self, tee: Option<usize>, hang: Option<Error>) {
        let mut counts = self.counts.lock();
        counts.stats.outages += u64::from(tee.is_none() && hang.is_some() && counts.stats.outage.is_none());
        counts.hangs.retain(|(other, _)| *other != tee);
        counts.hangs.extend(hang.map(|hang| (tee, hang)));
    }

    pub fn has_failed(&self) -> bool {
        self.stats().error.is_some()
    }

    /// Locks what has happened since admission, for an encoder or a sink to read or add to.
    pub fn stats(&self) -> MappedMutexGuard<'_, OutputStats> {
        MutexGuard::map(self.counts.lock(), |counts| &mut counts.stats)
    }

    pub fn check_bitrate_can_change(&self) -> Result<()> {
        match &*self.stats() {
            OutputStats { error: Some(error), .. } => Err(error.clone()),
            OutputStats { stopped: true, .. } => Err(Error::config("output", "it has been stopped")),
            OutputStats { bitrate: None, .. } => {
                Err(Error::config("bitrate", "the output has none to change (start it with one as its rate control)"))
            }
            OutputStats { encoder, .. } if !self.can_set_bitrate.load(Relaxed) => Err(Error::unsupported(
                format!("the encoder {encoder} can't change its bit rate while it runs"),
                "use nvenc, cuda or libx264, or add an output at the new rate and stop this one",
            )),
            _ => Ok(()),
        }
    }

    pub fn snapshot(&self) -> CountersSnapshot {
        self.counts.lock().clone()
    }
}

impl CountersSnapshot {
    /// How many of the pipeline's frames have come as far as this output, while it is given any.
    pub fn reached(&self) -> Option<u64> {
        Some(self.joined_at? + self.admitted)
    }

    /// Adds what happened at the feed, which must have passed on at least the frames that have reached here.
    fn with_feed(mut self, feed: &Stats) -> OutputStats {
        for (tee, hang) in self.hangs.drain(..) {
            *tee.map_or(&mut self.stats.outage, |tee| &mut self.stats.tees[tee].outage) = Some(hang);
        }
        let queued = self.reached().map_or(0, |reached| feed.accepted - feed.evicted - reached);
        let within = |range: &Range<u64>, count: u64| count.min(range.end).saturating_sub(range.start);
        let lost = within(&self.refused, feed.refused.total()) + within(&self.evicted, feed.evicted);
        OutputStats {
            offered: self.admitted + self.fields + queued + lost,
            dropped: lost + self.stats.skipped,
            in_flight: self.stats.in_flight + queued,
            ..self.stats
        }
    }
}

/// A ticket stands for one picture on its way to one output, or to one of its tees.
pub struct Ticket {
    counters: Arc<OutputCounters>,
    tee: Option<usize>,
    pub entry: LogEntry,
    bytes: usize,
}

impl Ticket {
    /// A ticket for the same picture, which counts as missed by a tee unless it is settled as encoded.
    pub fn for_tee(&self, tee: usize) -> Self {
        Self { counters: self.counters.clone(), tee: Some(tee), entry: self.entry.clone(), bytes: 0 }
    }

    /// The time that the caller gave its frame.
    pub fn ticks(&self) -> i64 {
        self.entry.ticks.unwrap_or(0)
    }

    pub fn encoded(mut self, bytes: usize) {
        self.entry.fate = Fate::Encoded;
        self.bytes = bytes;
    }

    /// Settles it as encoded, at a known position in a file.
    pub fn stored(mut self, bytes: usize, location: FileLocation) {
        self.entry.location = Some(location);
        self.encoded(bytes);
    }

    pub fn skipped(mut self) {
        self.entry.fate = Fate::Skipped;
    }

    pub fn idle(mut self) {
        self.entry.fate = Fate::Idle;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(tee) = self.tee {
            self.counters.stats().tees[tee].missed += u64::from(self.entry.fate != Fate::Encoded);
            return;
        }
        if let Some(backlog) = self.counters.backlog.lock().as_mut().filter(|_| self.entry.fate != Fate::Idle) {
            backlog.add(self.entry.clone());
        }
        let mut stats = self.counters.stats();
        stats.in_flight -= 1;
        stats.bytes += self.bytes as u64;
        match self.entry.fate {
            Fate::Encoded => stats.encoded += 1,
            Fate::Skipped => stats.skipped += 1,
            Fate::Idle => stats.idle += 1,
            _ => stats.failed += 1,
        }
    }
}

/// A frame as its caller knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameOrigin {
    pub id: u64,
    /// Its own time, before any rebasing.
    pub ticks: i64,
    /// When the feed accepted it.
    pub seen: SystemTime,
}

/// It prints as a frame log has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "snake_case")]
pub enum Fate {
    Encoded,
    /// The output had no room for it.
    Skipped,
    Failed,
    Full,
    BadFrame,
    Closed,
    /// It left the queue to make room for a newer one.
    Evicted,
    /// It belonged to no event, so no log lists it.
    Idle,
}

/// Where a picture is stored.
#[derive(Clone, Debug)]
pub struct FileLocation {
    pub file: Arc<str>,
    /// How many pictures the file shows before it.
    pub position: u64,
    /// How many microseconds after the file's first picture it is shown.
    pub offset: i64,
}

/// One line of a frame log.
#[derive(Clone, Debug)]
pub struct LogEntry {
    pub id: Option<u64>,
    pub ticks: Option<i64>,
    /// 1 for a later field that became a picture of its own.
    pub field: u8,
    /// When the pipeline took or refused it.
    pub seen: SystemTime,
    pub fate: Fate,
    pub location: Option<FileLocation>,
}

/// The entries that a log has yet to write.
#[derive(Default)]
pub struct LogBacklog {
    pub entries: Vec<LogEntry>,
    /// Frames whose entries found no room.
    pub unlisted: u64,
}

impl LogBacklog {
    pub fn add(&mut self, entry: LogEntry) {
        // Stored pictures are worth most, so the others can't crowd them out.
        if self.entries.len() < MOST_WAITING * if entry.location.is_some() { 2 } else { 1 } {
            self.entries.push(entry);
        } else {
            self.unlisted += 1;
        }
    }

    pub fn append(&mut self, later: Self) {
        for entry in later.entries {
            self.add(entry);
        }
        self.unlisted += later.unlisted;
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.unlisted == 0
    }
}

/// Tells the frame logs of frames that the feed refused or evicted, and that so reached no output.
///
/// Pushers leave the entries in a ring of fixed size. The encoder and sink threads empty it as they pass.
#[derive(Default)]
pub struct DropLog {
    /// It is allocated when the first output that keeps a frame log starts.
    ring: OnceLock<(Sender<LogEntry>, Receiver<LogEntry>)>,
    overflow: AtomicU64,
    outputs: Mutex<Vec<Weak<OutputCounters>>>,
}

impl DropLog {
    /// This never waits or allocates.
    pub fn add(&self, id: Option<u64>, ticks: Option<i64>, fate: Fate) {
        let Some((ring, _)) = self.ring.get() else { return };
        if ring.try_send(LogEntry { id, ticks, field: 0, seen: SystemTime::now(), fate, location: None }).is_err() {
            self.overflow.fetch_add(1, Relaxed);
        }
    }

    /// Tells this output of every frame that is dropped from now on.
    pub fn subscribe(&self, output: &Arc<OutputCounters>) {
        self.forward();
        self.ring.get_or_init(|| bounded(MOST_DROPS));
        let mut outputs = self.outputs.lock();
        outputs.retain(|other| other.upgrade().is_some_and(|other| other.backlog.lock().is_some()));
        outputs.push(Arc::downgrade(output));
    }

    /// Moves what is in the ring to the outputs' backlogs.
    pub fn forward(&self) {
        let Some((_, ring)) = self.ring.get() else { return };
        let outputs = self.outputs.lock();
        let entries: Vec<_> = ring.try_iter().take(MOST_DROPS).collect();
        let unlisted = self.overflow.swap(0, Relaxed);
        for output in outputs.iter().filter_map(Weak::upgrade) {
            if let Some(backlog) = &mut *output.backlog.lock() {
                backlog.append(LogBacklog { entries: entries.clone(), unlisted });
            }
        }
    }
}
