//! Streams, and the events that join them.

use std::any::Any;
use std::ptr;
use std::sync::Arc;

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

    pub fn raw(&self) -> sys::CUstream {
        self.raw
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Makes the event pass once the work queued so far is done.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both handles are alive.
        self.context.run("record an event", || unsafe { result::event::record(event.raw, self.raw) })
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
        // SAFETY: the handle is alive, and is not used again.
        self.context.clean_up("destroy a stream", || unsafe {
            result::stream::synchronize(self.raw).and(result::stream::destroy(self.raw))
        });
    }
}

/// A point in a stream. A thread that waits for it sleeps.
pub struct Event {
    raw: sys::CUevent,
    context: Arc<Context>,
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
        Ok(Self { raw, context: context.clone() })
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
        // SAFETY: the handle is alive.
        self.context.run("finish a frame", || unsafe { result::event::synchronize(self.raw) })
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is alive, and is not used again. The driver defers the release while work is pending.
        self.context.clean_up("destroy an event", || unsafe { result::event::destroy(self.raw) });
    }
}
