//! The caller's handle on a running pipeline.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle, ThreadId};

use parking_lot::Mutex;

use super::Control;
use crate::error::{Error, Result};
use crate::stage::Stats;

/// A running pipeline. Any thread may call its methods, so one may abort while another waits to finish.
///
/// Dropping it [finishes](Self::finish) it, and can only log an error.
#[must_use = "dropping a pipeline finishes it"]
pub struct Pipeline {
    control: Arc<Control>,
    threads: Mutex<Vec<JoinHandle<()>>>,
    thread_ids: Vec<ThreadId>,
    plan: String,
}

impl Pipeline {
    pub(super) fn new(control: Arc<Control>, threads: Vec<JoinHandle<()>>, plan: String) -> Self {
        let thread_ids = threads.iter().map(|handle| handle.thread().id()).collect();
        Self { control, threads: Mutex::new(threads), thread_ids, plan }
    }

    /// What the pipeline does, in a few lines for people: its backend, conversions and encoders, and why those.
    pub fn plan(&self) -> &str {
        &self.plan
    }

    /// The counts so far. They stay readable after the end, and after an error.
    pub fn stats(&self) -> Stats {
        self.control.stats()
    }

    /// Makes the next accepted frame a keyframe in every output.
    pub fn request_keyframe(&self) {
        self.control.keyframe_wanted.store(true, Relaxed);
    }

    /// Closes the feed, encodes every accepted frame and ends the files.
    ///
    /// Blocked pushers wake with [`Refused::Closed`](crate::Refused::Closed). It waits for copies under way, but not
    /// for leases. If any output failed, it returns the first error; the other outputs are whole all the same.
    pub fn finish(&self) -> Result<Stats> {
        self.control.close_feed();
        self.wait()
    }

    /// Waits for the pipeline to end, and returns as [`finish`](Self::finish) does.
    ///
    /// It ends when every feed and lease has been dropped, every output has failed, or another thread ends it.
    pub fn wait(&self) -> Result<Stats> {
        if self.thread_ids.contains(&thread::current().id()) {
            return Err(Error::config(
                "call",
                "a pipeline's callback can't wait for that pipeline (use another thread)",
            ));
        }
        for thread in self.threads.lock().drain(..) {
            if let Err(payload) = thread.join() {
                self.control.report(Error::panic("one of the pipeline's threads", &*payload));
            }
        }
        self.control.first_error().map_or_else(|| Ok(self.stats()), |error| Err(error.clone()))
    }

    /// Stops at once, breaks off stalled writes and deletes the unfinished files. Frames under way count as failed.
    ///
    /// It waits for a callback that is running, and calls none after it returns.
    pub fn abort(&self) -> Stats {
        self.control.abort();
        self.wait().unwrap_or_else(|_| self.stats())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if !self.threads.get_mut().is_empty()
            && let Err(error) = self.finish()
            && !matches!(error, Error::Aborted)
        {
            tracing::error!("{error}");
        }
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
