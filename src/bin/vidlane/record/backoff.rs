//! How long to wait before trying again.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);

/// Doubles with each try, up to a limit.
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

impl Backoff {
    pub fn up_to(longest: Duration) -> Self {
        Self { next: FIRST, longest }
    }

    pub fn next(&mut self) -> Duration {
        let doubled = self.longest.min(2 * self.next);
        std::mem::replace(&mut self.next, doubled)
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }
}
