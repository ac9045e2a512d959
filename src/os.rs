//! What depends on the operating system.

use std::thread::{self, JoinHandle};

use crate::error::{Error, Result};

/// Starts a named thread.
pub fn spawn<T: Send + 'static>(name: &str, work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).spawn(work).map_err(|cause| Error::system("start a thread", cause))
}
