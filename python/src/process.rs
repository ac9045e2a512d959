//! Living in Python's process: its signals, its GIL and its forks.

use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{mem, panic, process, thread};

use pyo3::prelude::*;

use crate::error::{OrRaise, raise};
use crate::log;

/// How often a waiting main thread lets Python handle its signals.
const POLL: Duration = Duration::from_millis(50);

/// Runs `work`, which is too short to need interrupting, with the GIL released, and then delivers the log.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> vidlane::Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(work);
    log::deliver(py).and(outcome.or_raise())
}

/// Runs `work` with the GIL released, and then delivers the log.
///
/// Python handles signals on the main thread alone, so there the work gets a thread of its own. Whenever a handler
/// raises, as Ctrl-C's does, `stop` is told how often that has happened. The exception follows once the work has ended.
pub fn wait_for<T: Send>(py: Python<'_>, work: impl FnOnce() -> T + Send, stop: impl Fn(u32) + Sync) -> PyResult<T> {
    // SAFETY: this has no preconditions.
    let is_main_thread = unsafe { libc::syscall(libc::SYS_gettid) } == libc::c_long::from(process::id());
    if !is_main_thread {
        let outcome = py.detach(work);
        return log::deliver(py).map(|()| outcome);
    }
    thread::scope(|scope| {
        let (working, ended) = mpsc::channel::<()>();
        let ended = Mutex::new(ended);
        let worker = thread::Builder::new().name("vidlane-call".into()).spawn_scoped(scope, move || {
            let _until_the_end = working;
            work()
        })?;
        let mut raised = None;
        let mut count = 0;
        let is_working = || ended.lock().is_ok_and(|ended| ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout));
        while py.detach(is_working) {
            if let Err(exception) = py.check_signals().and_then(|()| log::deliver(py)) {
                raised.get_or_insert(exception);
                count += 1;
                py.detach(|| stop(count));
            }
        }
        let outcome = worker.join().unwrap_or_else(|payload| panic::resume_unwind(payload));
        raised.map_or_else(|| log::deliver(py).map(|()| outcome), Err)
    })
}

/// A value that only the process that made it may use or drop. A forked child has neither its threads nor its GPU.
pub struct Owned<T> {
    value: Option<T>,
    process: u32,
}

impl<T> Owned<T> {
    pub fn new(value: T) -> Self {
        Self { value: Some(value), process: process::id() }
    }

    pub fn get(&self) -> PyResult<&T> {
        let value = self.value.as_ref().filter(|_| self.process == process::id());
        value.ok_or_else(|| raise("ForkError", "this was made before the process forked (make it in the child)"))
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if self.process != process::id() {
            mem::forget(self.value.take());
        }
    }
}
