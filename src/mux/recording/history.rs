//! Works out in which order segments were recorded, and which of them have expired.
//!
//! A segment has a number, a time in its name and a modification time, and each can mislead. Numbers begin again in an
//! empty folder, which may later be merged with the old one. The clock may have been wrong. Touching or copying a file
//! changes its modification time. So segments with consecutive numbers form a *run*, whose order is certain whatever the
//! clock did, and runs are merged by their times.

use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::config::LONGEST_SEGMENT;

/// A clock that was never set counts from 1970, and doesn't get further than this.
const UNSET_CLOCK: Duration = Duration::from_secs(10 * 365 * 86_400);
/// A name's time is that of a frame, so it may lie this far before the previous name's with no fault of the clock.
const LEEWAY: Duration = super::LONGEST_BACKLOG;
/// A run goes on over two missing numbers, as when a segment was deleted by hand, unless numbers have begun again.
const LONGEST_STEP: u64 = 3;

pub struct Segment {
    pub path: PathBuf,
    /// With its frame log.
    pub bytes: u64,
    pub number: u64,
    /// The time in its name.
    pub started: Option<SystemTime>,
    pub modified: Option<SystemTime>,
    /// Whether it is the one that this recording began last.
    pub is_latest: bool,
}

/// A recording's segments, oldest first.
pub struct History {
    entries: Vec<Entry>,
    now: SystemTime,
}

struct Entry {
    segment: Segment,
    /// Its earliest believable time.
    time: Option<SystemTime>,
    /// The latest such time in its run up to here, which it is sorted by.
    run_time: SystemTime,
    /// The same for the names' times alone.
    run_started: SystemTime,
    /// When the next of its run started.
    followed: Option<SystemTime>,
}

/// What an age limit makes of a segment.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    /// By both of its times.
    Young,
    Expired,
    /// It looks old, but those before it show that a clock was behind.
    Doubtful,
    /// Its times lie in the future, or the clock had not been set.
    Undated,
}

impl History {
    pub fn new(mut segments: Vec<Segment>, now: SystemTime) -> Self {
        let believable = |time: Option<SystemTime>| time.filter(|&time| !is_unset(time) && time <= now);
        let time_of = |it: &Segment| believable(it.started).into_iter().chain(believable(it.modified)).min();
        segments.sort_by_key(|segment| (segment.number, std::cmp::Reverse(time_of(segment))));
        let has_twins = segments.windows(2).any(|pair| pair[0].number == pair[1].number);
        let longest_step = if has_twins { 1 } else { LONGEST_STEP };

        let mut entries: Vec<Entry> = Vec::with_capacity(segments.len());
        let mut segments = segments.into_iter().peekable();
        // The entries with the number before, whose runs may go on.
        let mut tails: Vec<usize> = Vec::new();
        while let Some(number) = segments.peek().map(|segment| segment.number) {
            let group: Vec<_> = std::iter::from_fn(|| segments.next_if(|segment| segment.number == number)).collect();
            let may_go_on = |tail: &Segment| number - tail.number <= longest_step && !tail.is_latest;
            tails.retain(|&tail| may_go_on(&entries[tail].segment));
            // Where a number is there twice, each continues the run that it follows most closely. What is left over
            // continues a run with the clock set back.
            let mut follow = |time: Option<SystemTime>| {
                let position = tails.iter().position(|&tail| entries[tail].time <= time)?;
                Some(tails.remove(position))
            };
            let predecessors: Vec<_> = group.iter().map(|segment| follow(time_of(segment))).collect();
            let first = entries.len();
            for (segment, predecessor) in group.into_iter().zip(predecessors) {
                let time = time_of(&segment);
                let mut run_time = time.or(entries.last().map(|entry| entry.run_time)).unwrap_or(UNIX_EPOCH);
                let mut run_started = believable(segment.started).unwrap_or(UNIX_EPOCH);
                if let Some(predecessor) = predecessor.or_else(|| tails.pop()).map(|index| &mut entries[index]) {
                    predecessor.followed = segment.started;
                    run_time = predecessor.run_time.max(time.unwrap_or(UNIX_EPOCH));
                    run_started = predecessor.run_started.max(run_started);
                }
                entries.push(Entry { segment, time, run_time, run_started, followed: None });
            }
            tails = (first..entries.len()).collect();
        }
        entries.sort_by_key(|entry| (entry.segment.is_latest, entry.run_time, entry.segment.number));
        Self { entries, now }
    }

    /// Those that must go for the rest to be within the limits. The oldest go first, and the newest never.
    pub fn excess(&self, max_age: Option<Duration>, max_bytes: Option<u64>) -> impl Iterator<Item = &Segment> {
        let most = self.entries.len().saturating_sub(1);
        let verdicts = max_age.map_or(Vec::new(), |age| self.verdicts(age));
        let mut too_old = count_expired(&verdicts).min(most);
        while self.joins_runs(too_old) {
            too_old -= 1;
        }
        let mut too_large = max_bytes.map_or(0, |bytes| self.count_beyond(bytes));
        while self.joins_runs(too_large) {
            too_large += 1;
        }
        let must_go = move |index: usize| index < too_large || index < too_old && verdicts[index] != Verdict::Young;
        (0..most).filter(move |&index| must_go(index)).map(|index| &self.entries[index].segment)
    }

    /// Each segment's size, oldest first, with a time that never falls. The newest has none, as it is never deleted.
    pub fn sizes(&self) -> impl Iterator<Item = (Option<SystemTime>, u64)> {
        let newest = self.entries.len().saturating_sub(1);
        self.entries
            .iter()
            .enumerate()
            .map(move |(index, it)| ((index < newest).then_some(it.run_time), it.segment.bytes))
    }

    fn count_beyond(&self, max_bytes: u64) -> usize {
        let mut total = 0;
        let fitting = self.entries.iter().rev().take_while(|entry| {
            total += entry.segment.bytes;
            total <= max_bytes
        });
        self.entries.len() - fitting.count()
    }

    fn verdicts(&self, max_age: Duration) -> Vec<Verdict> {
        let is_old = |time: SystemTime| self.now.duration_since(time).is_ok_and(|age| age > max_age);
        // The segments so far that are young, or whose names tell their age.
        let mut witnesses: Vec<usize> = Vec::new();
        let mut verdicts = Vec::with_capacity(self.entries.len());
        for (index, entry) in self.entries.iter().enumerate() {
            let started = entry.segment.started;
            let has_young_name = started.is_some_and(|started| !is_old(started));
            // A single young segment proves nothing if it was touched long after its own end.
            let was_touched = |&witness: &usize| {
                let is_young = verdicts[witness] == Verdict::Young;
                is_young && witness + 1 < index && self.entries[witness].segment.modified >= started
            };
            let is_contradicted = witnesses.len() > 1 || !witnesses.iter().all(was_touched);
            let verdict = match entry.ended().filter(|&ended| ended <= self.now) {
                None => Verdict::Undated,
                Some(ended) if !is_old(ended) => Verdict::Young,
                Some(_) if entry.clock_was_behind() || has_young_name && is_contradicted => Verdict::Doubtful,
                Some(_) => Verdict::Expired,
            };
            if verdict == Verdict::Young || verdict == Verdict::Expired && !has_young_name {
                witnesses.push(index);
            }
            verdicts.push(verdict);
        }
        verdicts
    }

    /// Whether deleting just so many would leave the rest of an old run looking like the sequel of a newer one.
    fn joins_runs(&self, count: usize) -> bool {
        let Some((oldest, rest)) = self.entries[count..].split_first().filter(|_| count > 0) else { return false };
        let has = |number: u64| rest.iter().any(|entry| entry.segment.number == number);
        let number = oldest.segment.number;
        (number.saturating_sub(LONGEST_STEP)..number).any(has) && !has(number)
    }
}

impl Entry {
    /// When its footage ended at the latest. `None` if the clock had not been set when it started.
    fn ended(&self) -> Option<SystemTime> {
        let Some(started) = self.segment.started else { return self.segment.modified };
        // Names leave out the fractions of a second.
        let next = self.followed.filter(|&next| next >= started).map(|next| next + Duration::from_secs(1));
        let bounds = [self.segment.modified, next, Some(started + LONGEST_SEGMENT)];
        bounds.into_iter().flatten().min().filter(|_| !is_unset(started))
    }

    fn clock_was_behind(&self) -> bool {
        self.segment.started.is_some_and(|started| started + LEEWAY < self.run_started)
    }
}

/// A segment without a believable time expires with the first one after it. The last expired one stays while doubtful
/// ones follow it, as nothing else would show the next sweep that their times are wrong.
fn count_expired(verdicts: &[Verdict]) -> usize {
    let Some(last) = verdicts.iter().rposition(|&verdict| verdict == Verdict::Expired) else { return 0 };
    let next = verdicts[last + 1..].iter().find(|&&verdict| verdict != Verdict::Undated);
    last + usize::from(next != Some(&Verdict::Doubtful))
}

fn is_unset(time: SystemTime) -> bool {
    time < UNIX_EPOCH + UNSET_CLOCK
}

#[cfg(test)]
mod tests {
    use super::*;

    const TODAY: i64 = 20_000;
    const UNSET: i64 = TODAY;

    /// A segment's number, and how many days ago it was named and modified.
    type Stored = (u64, i64, i64);

    fn days_ago(days: i64) -> SystemTime {
        UNIX_EPOCH + Duration::from_secs(86_400 * (TODAY - days) as u64)
    }

    /// Each takes one byte, and its path is its place in the list.
    fn deleted(stored: &[Stored], max_days: Option<u64>, max_bytes: Option<u64>) -> Vec<usize> {
        let segments = stored.iter().enumerate().rev().map(|(place, &(number, named, modified))| Segment {
            path: place.to_string().into(),
            bytes: 1,
            number,
            started: Some(days_ago(named)),
            modified: Some(days_ago(modified)),
            is_latest: false,
        });
        let history = History::new(segments.collect(), days_ago(0));
        let excess = history.excess(max_days.map(|days| Duration::from_secs(days * 86_400)), max_bytes);
        excess.map(|segment| segment.path.to_str().unwrap().parse().unwrap()).collect()
    }

    fn untouched(stored: &[(u64, i64)]) -> Vec<Stored> {
        stored.iter().map(|&(number, days)| (number, days, days)).collect()
    }

    #[test]
    fn a_shrinking_size_limit_deletes_in_the_order_of_recording() {
        let cases: [(&str, &[(u64, i64)]); 9] = [
            ("one is missing before the clock was behind", &[(1, 9), (2, 8), (4, 400), (5, 399), (6, 1)]),
            ("the clock was behind", &[(1, 9), (2, 8), (3, 400), (4, 399), (5, 1)]),
            ("the clock is still behind", &[(1, 9), (2, 8), (3, 400), (4, 399)]),
            ("the clock was not set", &[(1, 9), (2, 8), (7, UNSET), (8, UNSET), (9, 1)]),
            ("the clock was ahead", &[(1, 9), (2, -400), (5, -401), (6, 2), (7, 1)]),
            ("numbers began again", &[(1, 45), (2, 44), (3, 43), (4, 42), (5, 41), (1, 3), (2, 2), (6, 1)]),
            ("they began again far below", &[(500, 45), (501, 44), (1, 3), (2, 2)]),
            ("they overtook the old ones", &[(3, 45), (4, 44), (1, 6), (2, 5), (3, 4), (4, 3), (5, 2)]),
            ("they began again twice", &[(1, 45), (2, 44), (1, 20), (2, 19), (1, 2), (2, 1)]),
        ];
        for (case, stored) in cases {
            let mut left = untouched(stored);
            while left.len() > 1 {
                let gone = deleted(&left, None, Some(left.len() as u64 - 1));
                // More than one goes only where an old run must get clear of a newer one's numbers.
                let most = if case.starts_with("numbers began again") { 1 + LONGEST_STEP as usize } else { 1 };
                let are_oldest = gone.iter().copied().eq(0..gone.len());
                assert!(are_oldest && (1..=most).contains(&gone.len()), "{case}: {gone:?} of {left:?}");
                left.drain(..gone.len());
            }
            assert_eq!((left[0].0, deleted(&left, Some(0), Some(0))), (stored[stored.len() - 1].0, vec![]), "{case}");
        }
    }

    #[test]
    fn an_age_limit_sees_through_wrong_times() {
        let cases: [(&str, &[Stored], usize); 12] = [
            ("one was touched", &[(1, 42, 0), (2, 41, 41), (3, 40, 40), (4, 1, 1), (5, 0, 0)], 3),
            ("the last old one was touched", &[(1, 42, 42), (2, 41, 0), (3, 1, 1), (4, 0, 0)], 2),
            ("all were copied", &[(1, 42, 0), (2, 41, 0), (3, 1, 0), (4, 0, 0)], 2),
            ("only their modification tells", &[(1, 0, 40), (2, 0, 40), (3, 0, 0)], 2),
            (
                "the disk's clock was reset",
                &[(1, 6, 6), (2, 5, 5), (3, 4, 400), (4, 3, 399), (5, 2, 398), (6, 1, 397)],
                0,
            ),
            ("it was reset after one", &[(1, 5, 4), (2, 4, 400), (3, 3, 399), (4, 2, 398), (5, 1, 397)], 0),
            ("one is missing", &[(1, 3, 3), (2, 2, 2), (4, 400, 400), (5, 399, 399), (6, 0, 0)], 0),
            ("one was dated back", &[(1, 3, 3), (2, 2, 2), (3, 1, 400), (4, 0, 0)], 0),
            ("the clock was behind", &[(1, 3, 3), (2, 402, 402), (3, 401, 401), (4, 400, 400), (5, 0, 0)], 0),
            ("the clock was not set", &[(1, UNSET, UNSET), (2, UNSET, 0), (3, 0, 0)], 0),
            ("the clock was ahead", &[(1, -400, -400), (2, 41, 41), (3, -400, -400), (4, 0, 0)], 2),
            ("numbers began again", &[(7, 42, 42), (8, 41, 41), (1, 2, 2), (2, 1, 1), (9, 0, 0)], 2),
        ];
        for (case, stored, count) in cases {
            assert_eq!(deleted(stored, Some(30), None), Vec::from_iter(0..count), "{case}");
        }
    }

    #[test]
    fn a_touched_segment_stays_and_holds_nothing_up() {
        assert_eq!(deleted(&[(1, 0, 0), (2, 0, 40), (3, 0, 40), (4, 0, 0)], Some(30), None), [1, 2]);
    }

    #[test]
    fn what_was_recorded_with_a_clock_behind_outlasts_the_next_sweep_too() {
        let cases: [&[Stored]; 3] = [
            &[(1, 41, 41), (2, 40, 40), (3, 400, 400), (4, 399, 399), (5, 0, 0)],
            &[(1, 41, 41), (2, 40, 40), (3, 3, 400), (4, 2, 399), (5, 1, 398)],
            &[(1, 41, 440), (2, 40, 439), (3, 3, 400), (4, 2, 399), (5, 1, 398)],
        ];
        for stored in cases {
            assert_eq!(deleted(stored, Some(30), None), [0], "{stored:?}");
            assert_eq!(deleted(&stored[1..], Some(30), None), [0; 0], "{stored:?}");
        }
        let later = [(2, 80, 80), (3, 400, 400), (4, 399, 399), (5, 40, 40), (6, 0, 0)];
        assert_eq!(deleted(&later, Some(30), None), [0, 1, 2, 3]);
    }
}
