//! What a pipeline's threads and handles share: its signals, its counts and its first error.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_channel::Sender;
use parking_lot::RwLock;

use super::Refused;
use super::route::Arrival;
use super::side::Side;
use crate::error::Error;
use crate::os::Signal;
use crate::stage::{Refusals, Stats, Tally};

/// The way into the first queue. A pusher holds the read lock while it copies, so closing waits for copies under way.
/// Only closing ever takes the write lock, so a pusher that can't read knows that the feed is closed.
pub type Gate = RwLock<Option<Sender<Arrival>>>;

pub struct Control {
    /// Weak, so that the queue also disconnects when the last feed is dropped.
    gate: Weak<Gate>,
    pub closed: Signal,
    pub aborted: Signal,
    pub side: Side,
    pub keyframe_wanted: AtomicBool,
    pub accepted: AtomicU64,
    pub rebased: AtomicU64,
    full: AtomicU64,
    bad_frame: AtomicU64,
    too_late: AtomicU64,
    pub tallies: Vec<Arc<Tally>>,
    working_outputs: AtomicUsize,
    first_error: OnceLock<Error>,
}

impl Control {
    pub fn new(gate: &Arc<Gate>, tallies: Vec<Arc<Tally>>, aborted: Signal, side: Side) -> Arc<Self> {
        Arc::new(Self {
            gate: Arc::downgrade(gate),
            closed: Signal::default(),
            aborted,
            side,
            keyframe_wanted: AtomicBool::new(false),
            accepted: AtomicU64::new(0),
            rebased: AtomicU64::new(0),
            full: AtomicU64::new(0),
            bad_frame: AtomicU64::new(0),
            too_late: AtomicU64::new(0),
            working_outputs: AtomicUsize::new(tallies.len()),
            tallies,
            first_error: OnceLock::new(),
        })
    }

    /// Refuses further frames, wakes blocked pushers, and waits for copies under way.
    pub fn close_feed(&self) {
        self.closed.raise();
        if let Some(gate) = self.gate.upgrade() {
            gate.write().take();
        }
    }

    pub fn abort(&self) {
        self.aborted.raise();
        self.close_feed();
    }

    pub fn count_refusal(&self, refusal: &Refused) {
        let counter = match refusal {
            Refused::Full => &self.full,
            Refused::BadFrame(_) => &self.bad_frame,
            Refused::Closed => &self.too_late,
        };
        counter.fetch_add(1, Relaxed);
    }

    /// Stops one output.
    pub fn fail_output(&self, output: usize, error: Error) {
        // An abort breaks off writes, and their errors would only hide it.
        let error = self.aborted.check().err().unwrap_or(error);
        if self.tallies[output].fail(&error) {
            self.report(error);
            if self.working_outputs.fetch_sub(1, Relaxed) == 1 {
                self.close_feed();
            }
        }
    }

    /// Keeps an error for `finish` to return, if it is the first.
    pub fn report(&self, error: Error) {
        tracing::debug!("{error}");
        let _ = self.first_error.set(error);
    }

    pub fn first_error(&self) -> Option<&Error> {
        self.first_error.get()
    }

    pub fn stats(&self) -> Stats {
        let outputs: Vec<_> = self.tallies.iter().map(|tally| tally.counts()).collect();
        // A frame may reach an output a moment before its pusher has counted it.
        let accepted = outputs.iter().map(|counts| counts.admitted).fold(self.accepted.load(Relaxed), u64::max);
        let [full, bad_frame, closed] = [&self.full, &self.bad_frame, &self.too_late].map(|count| count.load(Relaxed));
        let refused = Refusals { full, bad_frame, closed };
        let (offered, rebased) = (accepted + refused.total(), self.rebased.load(Relaxed));
        let feed = Stats { offered, accepted, refused, rebased, ..Stats::default() };
        Stats { outputs: outputs.into_iter().map(|counts| counts.with_feed(&feed)).collect(), ..feed }
    }
}
