//! Which stretches of time a recording is to keep, and what it tells of the segments that it has finished.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

pub const LONGEST_PRE_ROLL: Duration = Duration::from_secs(600);
/// An event that ended this long ago can get no more frames, however far behind its recording is.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);

/// A camera's triggers. Each asks for an event, from the pre-roll before it to the post-roll after it.
pub struct Triggers {
    pub pre_roll: Duration,
    pub post_roll: Duration,
    /// After this long with no picture, the source is opened again, and so goes on with a keyframe.
    pub timeout: Duration,
    /// The first and the last trigger of each event, in order.
    events: Mutex<VecDeque<RangeInclusive<Instant>>>,
}

impl Triggers {
    pub fn new(pre_roll: Duration, post_roll: Duration, timeout: Duration) -> Self {
        Self { pre_roll, post_roll, timeout, events: Mutex::default() }
    }

    /// Takes over the events of the camera that this one replaces.
    pub fn inherit(&self, former: &Self) {
        *self.events.lock() = std::mem::take(&mut former.events.lock());
    }

    /// Takes a trigger that came at some time within this range.
    pub fn add(&self, time: RangeInclusive<Instant>) {
        let (mut first, mut last) = time.into_inner();
        let mut events = self.events.lock();
        events.retain(|event| first.duration_since(*event.end()) < self.post_roll.saturating_add(FORGOTTEN_AFTER));
        let reach = self.pre_roll.saturating_add(self.post_roll);
        if let Some(latest) = events.back().filter(|latest| first.duration_since(*latest.end()) <= reach) {
            first = first.min(*latest.start());
            last = last.max(*latest.end());
            events.pop_back();
        }
        events.push_back(first..=last);
    }

    /// Whether any of this stretch of time belongs to an event.
    pub fn cover(&self, start: Instant, end: Instant) -> bool {
        let covers = |event: &RangeInclusive<Instant>| {
            event.start().duration_since(end) <= self.pre_roll && start.duration_since(*event.end()) <= self.post_roll
        };
        self.events.lock().iter().any(covers)
    }
}

/// A segment that is whole and synced, with its frame log, and that will not change again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FinishedSegment {
    /// It is absolute.
    pub path: PathBuf,
    /// When its first frame was captured.
    pub start: SystemTime,
    /// From then to the end of its last frame.
    pub duration: Duration,
    /// How many frames it holds.
    pub frames: u64,
}

/// It is called on a sink's thread, and must not wait.
pub type SegmentListener = Arc<dyn Fn(FinishedSegment) + Send + Sync>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_runs_from_before_its_first_trigger_to_after_its_last() {
        let origin = Instant::now();
        let at = |second| origin + Duration::from_secs(second);
        let triggers = Triggers::new(Duration::from_secs(2), Duration::from_secs(3), Duration::ZERO);
        [10, 12, 30].into_iter().for_each(|second| triggers.add(at(second)..=at(second)));
        let covered: Vec<_> = (0..40).filter(|&second| triggers.cover(at(second), at(second))).collect();
        assert_eq!(covered, Vec::from_iter((8..=15).chain(28..=33)));
        assert!(triggers.cover(at(20), at(39)) && !triggers.cover(at(16), at(27)));
        assert_eq!(triggers.events.lock().len(), 2);
    }
}
