//! Bounds a queue in bytes.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};

/// What a queued packet costs beyond its data, so that tiny ones are bounded too.
const OVERHEAD: usize = 256;

/// The bytes that a queue may hold.
pub struct Budget {
    limit: usize,
    used: Mutex<usize>,
    freed: Condvar,
}

/// A queued item's share of the budget.
pub struct Share(Arc<Budget>, usize);

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: Mutex::new(0), freed: Condvar::new() })
    }

    /// An empty queue takes an item of any size.
    pub fn take(self: &Arc<Self>, bytes: usize, wait: bool) -> Option<Share> {
        let cost = bytes + OVERHEAD;
        let mut used = self.used.lock();
        while *used > 0 && *used + cost > self.limit {
            if !wait {
                return None;
            }
            self.freed.wait(&mut used);
        }
        *used += cost;
        Some(Share(self.clone(), cost))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *self.0.used.lock() -= self.1;
        self.0.freed.notify_all();
    }
}
