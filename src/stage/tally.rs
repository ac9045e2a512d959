//! Counts frames so that none can vanish: each carries a ticket, and a ticket that is lost counts as a failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::{Backlog, Entry, Fate, Origin, OutputStats, Spot, Stats};
use crate::error::{Error, Result};

/// One output's running counts.
#[derive(Default)]
pub struct Tally {
    counts: Mutex<Counts>,
    /// There for as long as the output keeps a frame log.
    backlog: Mutex<Option<Backlog>>,
    keyframe_wanted: AtomicBool,
}

/// A copy of a [`Tally`] at one moment.
#[derive(Clone, Default)]
pub struct Counts {
    /// While it is given frames: how many the pipeline thread had had before its first.
    joined_at: Option<u64>,
    /// How many frames the feed had lost when it was added, and when it was stopped.
    lost_before: u64,
    lost_by_the_end: Option<u64>,
    can_set_bitrate: bool,
    /// Accepted frames that have reached this output.
    admitted: u64,
    /// Later fields that became pictures of their own.
    fields: u64,
    /// Only what has happened since admission is filled in.
    stats: OutputStats,
}

impl Tally {
    pub fn new(tees: usize) -> Arc<Self> {
        let stats =
            OutputStats { missed_by_tees: vec![0; tees], tee_outages: vec![None; tees], ..OutputStats::default() };
        Arc::new(Self { counts: Mutex::new(Counts { stats, ..Counts::default() }), ..Self::default() })
    }

    /// The ticket for one of a frame's pictures: `field` is 0 for the first.
    pub fn admit(self: &Arc<Self>, field: u8, origin: Origin) -> Ticket {
        let mut counts = self.counts.lock();
        if field == 0 {
            counts.admitted += 1
        } else {
            counts.fields += 1
        }
        counts.stats.in_flight += 1;
        let (id, ticks) = (Some(origin.id), Some(origin.ticks));
        let entry = Entry { id, ticks, field, seen: SystemTime::now(), fate: Fate::Failed, spot: None };
        Ticket { tally: self.clone(), tee: None, entry, bytes: 0 }
    }

    /// For an output that is added late: leaves out the frames that the feed has lost so far.
    pub fn count_from(&self, lost: u64) {
        self.counts.lock().lost_before = lost;
    }

    /// From now on it is given every frame that the pipeline thread gets, which has had so many.
    pub fn join(&self, received: u64) {
        self.counts.lock().joined_at = Some(received);
    }

    /// Leaves out the frames that the feed loses after so many. Returns `false` if it was stopped already.
    pub fn stop(&self, lost: u64) -> bool {
        let mut counts = self.counts.lock();
        counts.lost_by_the_end.get_or_insert(lost);
        !std::mem::replace(&mut counts.stats.stopped, true)
    }

    pub fn is_stopped(&self) -> bool {
        self.counts.lock().stats.stopped
    }

    /// It is given no more frames.
    pub fn leave(&self) {
        self.counts.lock().joined_at = None;
    }

    pub fn note_encoder(&self, name: &str, bitrate: Option<u64>, can_set_bitrate: bool) {
        let mut counts = self.counts.lock();
        (counts.stats.encoder, counts.stats.bitrate, counts.can_set_bitrate) = (name.into(), bitrate, can_set_bitrate);
    }

    pub fn note_bitrate(&self, bits: u64) {
        self.counts.lock().stats.bitrate = Some(bits);
    }

    /// Records why the output stopped. Returns `false` if it already had.
    pub fn fail(&self, error: &Error) -> bool {
        let mut counts = self.counts.lock();
        let first = counts.stats.error.is_none();
        counts.stats.error.get_or_insert_with(|| error.clone());
        first
    }

    pub fn has_failed(&self) -> bool {
        self.counts.lock().stats.error.is_some()
    }

    pub fn count_shortened_pause(&self) {
        self.counts.lock().stats.shortened_pauses += 1;
    }

    /// For what a sink has to say beside its frames' fates.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut OutputStats) -> T) -> T {
        change(&mut self.counts.lock().stats)
    }

    /// Asks for the next picture to be a keyframe, in this output alone.
    pub fn request_keyframe(&self) {
        self.keyframe_wanted.store(true, Relaxed);
    }

    pub fn take_keyframe_request(&self) -> bool {
        self.keyframe_wanted.swap(false, Relaxed)
    }

    /// Starts or stops keeping each frame's fate.
    pub fn set_logged(&self, logged: bool) {
        *self.backlog.lock() = logged.then(Backlog::default);
    }

    pub fn is_logged(&self) -> bool {
        self.backlog.lock().is_some()
    }

    /// Works on the fates that are kept, if any are.
    pub fn log<T>(&self, work: impl FnOnce(&mut Backlog) -> T) -> Option<T> {
        self.backlog.lock().as_mut().map(work)
    }

    pub fn counts(&self) -> Counts {
        self.counts.lock().clone()
    }
}

impl Counts {
    /// How many of the pipeline's frames have come as far as this output, while it is given any.
    pub fn reached(&self) -> Option<u64> {
        Some(self.joined_at? + self.admitted)
    }

    /// Adds what happened at the feed, which must have passed on at least the frames that have reached here.
    pub fn with_feed(self, feed: &Stats) -> OutputStats {
        let queued = self.reached().map_or(0, |reached| feed.accepted - feed.evicted - reached);
        let lost = self.lost_by_the_end.unwrap_or(feed.refused.total() + feed.evicted) - self.lost_before;
        OutputStats {
            offered: self.admitted + self.fields + queued + lost,
            dropped: lost + self.stats.skipped,
            in_flight: self.stats.in_flight + queued,
            ..self.stats
        }
    }

    pub fn check_bitrate_can_change(&self) -> Result<()> {
        match &self.stats {
            OutputStats { error: Some(error), .. } => Err(error.clone()),
            OutputStats { stopped: true, .. } => Err(Error::config("output", "it has been stopped")),
            OutputStats { bitrate: None, .. } => {
                Err(Error::config("bitrate", "the output has none to change (start it with one as its rate control)"))
            }
            OutputStats { encoder, .. } if !self.can_set_bitrate => Err(Error::unsupported(
                format!("the encoder {encoder} can't change its bit rate while it runs"),
                "use nvenc or libx264, or add an output at the new rate and stop this one",
            )),
            _ => Ok(()),
        }
    }
}

/// Stands for one picture on its way to one output, or to one of its tees.
pub struct Ticket {
    tally: Arc<Tally>,
    tee: Option<usize>,
    entry: Entry,
    bytes: usize,
}

impl Ticket {
    /// A ticket for the same picture, which counts as missed by a tee unless it is settled as encoded.
    pub fn for_tee(&self, tee: usize) -> Self {
        Self { tally: self.tally.clone(), tee: Some(tee), entry: self.entry.clone(), bytes: 0 }
    }

    /// When the pipeline took the picture.
    pub fn seen(&self) -> SystemTime {
        self.entry.seen
    }

    pub fn encoded(mut self, bytes: usize) {
        (self.entry.fate, self.bytes) = (Fate::Encoded, bytes);
    }

    /// Settles it as encoded, at a known place.
    pub fn stored(mut self, bytes: usize, spot: Spot) {
        self.entry.spot = Some(spot);
        self.encoded(bytes);
    }

    pub fn skipped(mut self) {
        self.entry.fate = Fate::Skipped;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(tee) = self.tee {
            return self.tally.update(|stats| stats.missed_by_tees[tee] += u64::from(self.entry.fate != Fate::Encoded));
        }
        self.tally.log(|backlog| backlog.add(self.entry.clone()));
        self.tally.update(|stats| {
            stats.in_flight -= 1;
            stats.bytes += self.bytes as u64;
            match self.entry.fate {
                Fate::Encoded => stats.encoded += 1,
                Fate::Skipped => stats.skipped += 1,
                _ => stats.failed += 1,
            }
        });
    }
}
