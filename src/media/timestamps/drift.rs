//! Keeps a network camera's clock near the recorder's, by when its frames arrive.
//!
//! A crystal is off by seconds a day, and some cameras only count their frames. The network delays frames but never
//! hastens them, so the least delay within a window tells the error.

use std::time::{Duration, Instant};

use super::SECOND;

const WINDOW: Duration = Duration::from_secs(2);
/// A smaller error is left alone, so that the camera's own intervals hold.
const TOLERANCE: i64 = SECOND / 2;
/// A larger one is slewed by one part in so many, which the audio's resampler can follow.
const SLEW: i64 = 250;
/// A clock that stays this far behind has missed time, and leaps over it.
const MISSED: i64 = SECOND;
/// A delay that falls by more than this from one window to the next is a backlog that is draining.
const DRAINING: i64 = SECOND / 20;

pub struct DriftControl {
    /// One moment, and the recorder's time at it.
    origin: (Instant, i64),
    window_start: Instant,
    /// The least delay in this window so far, and in the one before.
    least: i64,
    former_least: i64,
}

impl DriftControl {
    pub fn new(now: Instant, time: i64) -> Self {
        Self { origin: (now, time), window_start: now, least: i64::MAX, former_least: 0 }
    }

    /// What to add to the clock, given a frame's time on it and its distance from the frame before.
    pub fn correction(&mut self, time: i64, interval: i64, arrived: Instant) -> i64 {
        let arrival = self.origin.1 + arrived.saturating_duration_since(self.origin.0).as_micros() as i64;
        self.least = self.least.min(arrival.saturating_sub(time));
        if arrived.saturating_duration_since(self.window_start) >= WINDOW {
            self.window_start = arrived;
            let least = std::mem::replace(&mut self.least, i64::MAX);
            let former = std::mem::replace(&mut self.former_least, least);
            if former > MISSED && least >= former - DRAINING {
                self.former_least = 0;
                return least;
            }
        }
        if self.former_least.saturating_abs() > TOLERANCE { self.former_least.signum() * interval / SLEW } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRAME: i64 = SECOND / 25;

    /// Each frame's correction so far, in a stream whose frames arrive when `arrival` says.
    fn corrections(seconds: i64, arrival: impl Fn(i64) -> i64) -> Vec<i64> {
        let start = Instant::now();
        let mut control = DriftControl::new(start, 0);
        let correct = |offset: &mut i64, frame| {
            let arrived = start + Duration::from_micros(arrival(frame * FRAME) as u64);
            *offset += control.correction(frame * FRAME + *offset, FRAME, arrived);
            Some(*offset)
        };
        (0..seconds * 25).scan(0, correct).collect()
    }

    #[test]
    fn a_crystal_that_is_off_is_followed_for_a_day_with_no_leap() {
        for parts_per_million in [-200, 200] {
            let offsets = corrections(86_400, |own| own + own * parts_per_million / 1_000_000 + own % 7 * 9000);
            assert!(offsets.windows(2).all(|pair| (pair[1] - pair[0]).abs() <= FRAME / SLEW));
            assert!((offsets.last().unwrap() - 86_400 * parts_per_million).abs() < TOLERANCE + FRAME);
            assert_eq!(offsets[25 * 1800], 0);
        }
    }

    #[test]
    fn a_clock_that_has_missed_time_leaps_over_it() {
        let paused = corrections(20, |own| own + if own < 5 * SECOND { 0 } else { 4 * SECOND });
        assert_eq!([paused[5 * 25 - 1], paused[12 * 25]], [0, 4 * SECOND]);
        let slow = corrections(600, |own| own * 4 / 3);
        assert!((198 * SECOND..=200 * SECOND).contains(slow.last().unwrap()));
    }

    #[test]
    fn a_backlog_is_no_error_of_the_clock() {
        let stall = 5 * SECOND;
        for speed in [1.2, 1000.0] {
            let drained = |own: i64| 13 * SECOND + ((own - stall) as f64 / speed) as i64;
            let offsets = corrections(120, |own| if own < stall { own } else { own.max(drained(own)) });
            assert!(offsets.iter().all(|offset| (0..TOLERANCE).contains(offset)), "at {speed}");
        }
    }

    #[test]
    fn a_head_start_from_a_first_burst_is_given_back() {
        let offsets = corrections(1200, |own| (own - 4 * SECOND).max(0));
        assert!((offsets.last().unwrap() + 4 * SECOND).abs() <= TOLERANCE);
    }
}
