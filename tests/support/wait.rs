//! Waiting for something to happen. The limits only keep a broken test from hanging.

use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{panic, thread};

#[track_caller]
pub fn wait_within<T>(seconds: u64, mut look: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed().as_secs() < seconds, "it never happened");
        thread::sleep((started.elapsed() / 16).clamp(Duration::from_micros(200), Duration::from_millis(20)));
    }
}

#[track_caller]
pub fn wait_for<T>(look: impl FnMut() -> Option<T>) -> T {
    wait_within(180, look)
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    wait_for(|| holds().then_some(()));
}

/// Turns a deadlock into a failure.
pub fn fail_if_hung(test: impl FnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        test();
    });
    assert_eq!(ended.recv_timeout(Duration::from_secs(120)), Err(mpsc::RecvTimeoutError::Disconnected), "it hung");
    thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
}
