//! Waiting for something to happen. The limits only keep a broken test from hanging.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{panic, thread};

const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn wait_for<T>(mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "it never happened");
        thread::sleep((started.elapsed() / 16).clamp(Duration::from_micros(200), Duration::from_millis(20)));
    }
}

/// Returns how long it took.
#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) -> Duration {
    let started = Instant::now();
    wait_for(|| holds().then(|| started.elapsed()))
}

/// Turns a deadlock into a failure.
pub fn fail_if_hung(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        test();
    });
    assert_eq!(ended.recv_timeout(PATIENCE), Err(mpsc::RecvTimeoutError::Disconnected), "it hung");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
}
