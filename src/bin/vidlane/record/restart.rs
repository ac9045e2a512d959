//! Starts the process anew after a GPU fault, which poisons CUDA for all of it. `exec` keeps the process's id, so a
//! service manager notices nothing.

use std::env;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use anyhow::anyhow;
use vidlane::Error;
use vidlane::internal::os::{self, Signal};

/// What one life hands to the next: the restarts, the milliseconds run, and the unread bytes of a frame.
const LEGACY: &str = "VIDLANE_RESTARTED";

/// Of the frame that standard input was in the midst of.
static UNREAD_INPUT: LazyLock<AtomicU64> = LazyLock::new(|| inherited(2).into());

/// Stops every camera, and remembers why.
pub struct Alarm {
    stop: Signal,
    fault: OnceLock<Error>,
}

impl Alarm {
    pub fn new(stop: &Signal) -> Self {
        Self { stop: stop.clone(), fault: OnceLock::new() }
    }

    pub fn raise(&self, fault: &Error) {
        let _ = self.fault.set(fault.clone());
        self.stop.raise();
    }

    pub fn fault(&self) -> Option<&Error> {
        self.fault.get()
    }
}

pub fn count() -> u64 {
    inherited(0)
}

/// How long the earlier lives ran.
pub fn time_before() -> Duration {
    Duration::from_millis(inherited(1))
}

pub fn leave_unread_input(bytes: u64) {
    UNREAD_INPUT.store(bytes, Relaxed);
}

pub fn take_unread_input() -> u64 {
    UNREAD_INPUT.swap(0, Relaxed)
}

/// Returns only if it fails.
pub fn exec(time_so_far: Duration) -> anyhow::Error {
    let legacy = format!("{} {} {}", count() + 1, time_so_far.as_millis(), take_unread_input());
    anyhow!("can't restart: {}", os::restart(LEGACY, &legacy))
}

fn inherited(place: usize) -> u64 {
    env::var(LEGACY).ok().and_then(|legacy| legacy.split(' ').nth(place)?.parse().ok()).unwrap_or(0)
}
