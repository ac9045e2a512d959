//! Counts frames so that none can vanish: each carries a ticket, and a ticket that is lost counts as a failure.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{OutputStats, Stats};
use crate::error::Error;

/// One output's running counts.
#[derive(Default)]
pub struct Tally(Mutex<Counts>);

/// A copy of a [`Tally`] at one moment.
#[derive(Clone, Default)]
pub struct Counts {
    /// Accepted frames that have reached this output.
    pub admitted: u64,
    /// Later fields that became pictures of their own.
    fields: u64,
    /// Only what has happened since admission is filled in.
    stats: OutputStats,
}

impl Tally {
    pub fn new(tees: usize) -> Arc<Self> {
        let stats = OutputStats { missed_by_tees: vec![0; tees], ..OutputStats::default() };
        Arc::new(Self(Mutex::new(Counts { stats, ..Counts::default() })))
    }

    /// The ticket for one of a frame's pictures: `field` is 0 for the first.
    pub fn admit(self: &Arc<Self>, field: u8) -> Ticket {
        let mut counts = self.0.lock();
        if field == 0 {
            counts.admitted += 1
        } else {
            counts.fields += 1
        }
        counts.stats.in_flight += 1;
        Ticket { tally: self.clone(), fate: Fate::Failed }
    }

    /// After an error or an abort: fails those of the `accepted` frames that never got a ticket.
    pub fn write_off(&self, accepted: u64) {
        let mut counts = self.0.lock();
        counts.stats.failed += accepted - counts.admitted;
        counts.admitted = accepted;
    }

    /// Records why the output stopped. Returns `false` if it already had.
    pub fn fail(&self, error: &Error) -> bool {
        let mut counts = self.0.lock();
        let first = counts.stats.error.is_none();
        counts.stats.error.get_or_insert_with(|| error.clone());
        first
    }

    pub fn has_failed(&self) -> bool {
        self.0.lock().stats.error.is_some()
    }

    pub fn count_shortened_pause(&self) {
        self.0.lock().stats.shortened_pauses += 1;
    }

    pub fn offer_to_tee(self: &Arc<Self>, tee: usize) -> Viewing {
        Viewing { tally: self.clone(), tee, seen: false }
    }

    pub fn counts(&self) -> Counts {
        self.0.lock().clone()
    }
}

impl Counts {
    /// Adds what happened at the feed, which must have accepted at least the frames admitted here.
    pub fn with_feed(self, feed: &Stats) -> OutputStats {
        OutputStats {
            offered: feed.offered + self.fields,
            dropped: feed.refused.total() + self.stats.skipped,
            in_flight: self.stats.in_flight + (feed.accepted - self.admitted),
            ..self.stats
        }
    }
}

/// Stands for one picture on its way to one output.
pub struct Ticket {
    tally: Arc<Tally>,
    fate: Fate,
}

enum Fate {
    Encoded { bytes: usize },
    Skipped,
    Failed,
}

impl Ticket {
    pub fn encoded(mut self, bytes: usize) {
        self.fate = Fate::Encoded { bytes };
    }

    pub fn skipped(mut self) {
        self.fate = Fate::Skipped;
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let stats = &mut self.tally.0.lock().stats;
        stats.in_flight -= 1;
        match self.fate {
            Fate::Encoded { bytes } => (stats.encoded, stats.bytes) = (stats.encoded + 1, stats.bytes + bytes as u64),
            Fate::Skipped => stats.skipped += 1,
            Fate::Failed => stats.failed += 1,
        }
    }
}

/// Stands for one packet on its way to a tee. Unless it is seen, it counts as missed.
pub struct Viewing {
    tally: Arc<Tally>,
    tee: usize,
    seen: bool,
}

impl Viewing {
    pub fn seen(mut self) {
        self.seen = true;
    }
}

impl Drop for Viewing {
    fn drop(&mut self) {
        if !self.seen {
            self.tally.0.lock().stats.missed_by_tees[self.tee] += 1;
        }
    }
}
