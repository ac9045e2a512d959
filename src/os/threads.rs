//! Threads that are named, never left behind, and whose panics become errors.

use std::ops::{Deref, DerefMut};
use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.into()).spawn(work).map_err(refused)
}

pub fn spawn_scoped<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    name: &str,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    thread::Builder::new().name(name.into()).spawn_scoped(scope, work).map_err(refused)
}

fn refused(cause: std::io::Error) -> Error {
    Error::system("start a thread", cause)
}

/// Turns a panic into an error. Whatever `work` was changing must afterwards only be dropped.
pub fn contain_panic<T>(place: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::panic(place, &*payload)))
}

/// Dropping it waits for them all.
#[derive(Default)]
pub struct Threads(Vec<JoinHandle<()>>);

impl Threads {
    /// How many have not ended. The others are forgotten.
    pub fn running(&mut self) -> usize {
        self.0.retain(|thread| !thread.is_finished());
        self.0.len()
    }

    /// Waits until no more than `left` are running, or the time is up.
    pub fn wait_for(&mut self, left: usize, limit: Duration) {
        let start = Instant::now();
        while self.running() > left && start.elapsed() < limit {
            thread::sleep(Duration::from_millis(1));
        }
    }

    /// Waits for them all, and fails if one panicked.
    pub fn join(&mut self) -> Result<()> {
        let outcomes = self.0.drain(..).map(|thread| thread.join());
        outcomes.fold(Ok(()), Result::and).map_err(|payload| Error::panic("one of vidlane's threads", &*payload))
    }
}

impl Deref for Threads {
    type Target = Vec<JoinHandle<()>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Threads {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.join().unwrap_or_else(|error| tracing::error!("{error}"));
    }
}
