//! Makes a caller's clock rise, so that no frame is ever refused for its time.

use crate::video::Rational;

/// Turns a source's times into times that always rise, changing as few as it can.
///
/// - A clock that steps back is shifted for good, so that it goes on one frame after where it was.
/// - A time that repeats is placed one frame later. The next frames then catch up with their own times, so a coarse
///   clock causes no drift. A clock that stands for over a second is shifted for good.
pub struct Clock {
    /// A frame's usual duration.
    step: i64,
    second: i64,
    shift: i128,
    /// The latest frame's own time, and the time that it was given.
    latest: Option<(i64, i64)>,
}

/// A frame's time, once the clock has placed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placed {
    pub ticks: i64,
    /// Whether its own time failed to rise.
    pub rebased: bool,
}

impl Clock {
    pub fn new(time_base: Rational, rate: Rational) -> Self {
        let step = rate.inverse().rescale(1, time_base).max(1);
        Self { step, second: Rational::ONE.rescale(1, time_base), shift: 0, latest: None }
    }

    pub fn step(&self) -> i64 {
        self.step
    }

    pub fn place(&mut self, own: i64) -> Placed {
        let wanted = i128::from(own) + self.shift;
        let (time, rebased) = match self.latest {
            None => (wanted, false),
            Some((before, given)) if own > before => {
                let catching_up = i128::from(given) + i128::from(own.abs_diff(before) / 2).max(1);
                (if wanted > given.into() { wanted } else { catching_up }, false)
            }
            Some((before, given)) => {
                let time = i128::from(given) + i128::from(self.step);
                if own < before || time - wanted > self.second.into() {
                    self.shift += time - wanted;
                }
                (time, true)
            }
        };
        let ticks = time.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        self.latest = Some((own, ticks));
        Placed { ticks, rebased }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Milliseconds at 100 frames a second. Returns the times given, and how many were rebased.
    fn place(times: impl IntoIterator<Item = i64>) -> (Vec<i64>, usize) {
        let mut clock = Clock::new(Rational::new(1, 1000), Rational::new(100, 1));
        let placed: Vec<_> = times.into_iter().map(|time| clock.place(time)).collect();
        (placed.iter().map(|frame| frame.ticks).collect(), placed.iter().filter(|frame| frame.rebased).count())
    }

    #[test]
    fn a_rising_clock_is_left_alone() {
        assert_eq!(place([-5, 3, 4, 3_600_000]), (vec![-5, 3, 4, 3_600_000], 0));
    }

    #[test]
    fn a_step_back_keeps_the_intervals_after_it() {
        assert_eq!(place([500, 510, 7, 19, 26]), (vec![500, 510, 520, 532, 539], 1));
    }

    #[test]
    fn repeats_cause_no_drift() {
        assert_eq!(place([0, 0, 20, 20, 40, 40]), (vec![0, 10, 20, 30, 40, 50], 3));
        assert_eq!(place([0, 10, 10, 20, 30, 40]), (vec![0, 10, 20, 25, 30, 40], 1));
    }

    #[test]
    fn a_clock_that_stands_runs_at_the_stated_rate() {
        assert_eq!(place([7; 500]), ((0..500).map(|frame| 7 + frame * 10).collect(), 499));
    }

    #[test]
    fn any_times_come_out_rising() {
        let mut random = fastrand::Rng::with_seed(7);
        for spread in [3, 50, 1 << 40] {
            assert!(place((0..2000).map(|_| random.i64(-spread..spread))).0.is_sorted_by(|a, b| a < b));
        }
        assert!(place([i64::MIN, i64::MAX, i64::MIN, 0]).0.is_sorted());
    }
}
