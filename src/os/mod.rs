//! Threads, signals and files: what the library needs of the operating system.

mod draft;
mod restart;
mod signal;
mod synced;
mod threads;
mod unix;

use std::panic::{self, AssertUnwindSafe};
use std::thread::{self, JoinHandle};

pub use draft::*;
pub use restart::*;
pub use signal::*;
pub use synced::*;
pub use threads::*;
pub use unix::*;

use crate::error::{Error, Result};

/// Starts a named thread.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map_err(|cause| Error::system("start a thread", cause))
}

/// Turns a panic into an error. Whatever `work` was changing must afterwards only be dropped.
pub fn contain_panic<T>(place: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(Error::panic(place, &*payload)))
}
