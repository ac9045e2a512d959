//! Streams, and the events that join them.

use std::any::Any;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use cudarc::driver::result::{self, stream::StreamKind};
use cudarc::driver::sys::{self, CUevent_flags, CUevent_wait_flags};

use super::Context;
use crate::error::Result;
use crate::stage::{Fence, Image};

/// A stream that never synchronises with the default stream. Dropping it waits for its work.
pub struct Stream {
    raw: sys::CUstream,
    context: Arc<Context>,
}

// SAFETY: the driver serialises calls on a stream, from whichever threads they come.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let raw = context.run("create a stream", || result::stream::create(StreamKind::NonBlocking))?;
        Ok(Self { raw, context: context.clone() })
    }

    /// The context's default stream, which only experiments use.
    pub(super) fn default_of(context: &Arc<Context>) -> Self {
        Self { raw: result::stream::null(), context: context.clone() }
    }

    /// A stream as `cudaStreamCreate` makes it, which takes turns with the default stream. Only experiments use one.
    pub(super) fn blocking(context: &Arc<Context>) -> Result<Self> {
        let raw = context.run("create a stream", || result::stream::create(StreamKind::Default))?;
        Ok(Self { raw, context: context.clone() })
    }

    pub fn raw(&self) -> sys::CUstream {
        self.raw
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Makes the event pass once the work queued so far is done.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        self.context.run("record an event", || unsafe { result::event::record(event.raw, self.raw) })?;
        event.recorded.fetch_add(1, Release);
        Ok(())
    }

    /// Holds back work queued from now on until the event's latest recording has passed.
    pub fn wait(&self, event: &Event) -> Result<()> {
        let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        // SAFETY: both handles are alive.
        self.context.run("wait for an event", || unsafe { result::stream::wait_event(self.raw, event.raw, flags) })
    }

    /// Holds back work queued from now on until the picture is written.
    pub fn wait_for_picture(&self, picture: &Image) -> Result<()> {
        Event::of(picture).map_or(Ok(()), |event| self.wait(event))
    }

    /// Returns once all queued work is done.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the handle is alive.
        self.context.run("finish its work", || unsafe { result::stream::synchronize(self.raw) })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and is not used again. The default stream isn't ours to destroy.
        self.context.clean_up("destroy a stream", || unsafe {
            let done = result::stream::synchronize(self.raw);
            if self.raw.is_null() { done } else { done.and(result::stream::destroy(self.raw)) }
        });
    }
}

/// A point in a stream. A thread that waits for it sleeps.
pub struct Event {
    raw: sys::CUevent,
    context: Arc<Context>,
    /// How often it has been recorded, and the latest recording that is known to have passed. With these, only the
    /// first of several waiters calls the driver, whose lock every pipeline shares.
    recorded: AtomicU64,
    passed: AtomicU64,
}

// SAFETY: the driver lets any thread record, query and wait for an event.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let flags = CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32 | CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        context.run("create an event", || unsafe { sys::cuEventCreate(&mut raw, flags) })?;
        Ok(Self { raw, context: context.clone(), recorded: AtomicU64::new(0), passed: AtomicU64::new(0) })
    }

    /// The event that is a picture's fence.
    pub fn of(picture: &Image) -> Option<&Self> {
        (picture.fence()? as &dyn Any).downcast_ref()
    }

    pub fn raw(&self) -> sys::CUevent {
        self.raw
    }
}

impl Fence for Event {
    fn wait(&self) -> Result<()> {
        let recording = self.recorded.load(Acquire);
        if self.passed.load(Acquire) < recording {
            let _span = tracing::trace_span!("wait for the GPU").entered();
            // SAFETY: the handle is alive.
            self.context.run("finish a frame", || unsafe { result::event::synchronize(self.raw) })?;
            self.passed.fetch_max(recording, Release);
        }
        Ok(())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and is not used again. The driver defers the release while work is pending.
        self.context.clean_up("destroy an event", || unsafe { result::event::destroy(self.raw) });
    }
}
