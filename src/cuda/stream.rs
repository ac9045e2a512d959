//! Streams, and the events that join them.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use cudarc::driver::result;
use cudarc::driver::sys::{self, CUevent_flags, CUevent_wait_flags};
use parking_lot::Mutex;

use super::Context;
use crate::error::Result;
use crate::frame::{Fence, Image};

const SHORTEST_SLEEP: Duration = Duration::from_micros(30);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// How a stream gets along with its context's default stream. Only benchmarks use any but the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// It never synchronises with it.
    NonBlocking,
    /// It takes turns with it, as what `cudaStreamCreate` makes does.
    Blocking,
    /// It is the default stream.
    Default,
}

/// Dropping a stream waits for its work.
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
        Self::of_kind(context, StreamKind::NonBlocking)
    }

    /// Its kernels' blocks get the GPU before those that wait in streams of less urgency. An ordinary stream's is 0.
    pub fn urgent(context: &Arc<Context>, urgency: i32) -> Result<Self> {
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a live handle.
        context.run("create a stream", || unsafe { sys::cuStreamCreateWithPriority(&mut raw, flags, -urgency) })?;
        Ok(Self { raw, context: context.clone() })
    }

    pub fn of_kind(context: &Arc<Context>, kind: StreamKind) -> Result<Self> {
        let raw = context.run("create a stream", || match kind {
            StreamKind::NonBlocking => result::stream::create(result::stream::StreamKind::NonBlocking),
            StreamKind::Blocking => result::stream::create(result::stream::StreamKind::Default),
            StreamKind::Default => Ok(result::stream::null()),
        })?;
        Ok(Self { raw, context: context.clone() })
    }

    pub fn raw(&self) -> sys::CUstream {
        self.raw
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// Makes the event pass once the work queued so far is done.
    pub fn record(&self, event: &dyn Fence) -> Result<()> {
        let raw_event = ptr::with_exposed_provenance_mut(event.raw_event());
        // SAFETY: both handles are alive.
        self.context.run("record an event", || unsafe { result::event::record(raw_event, self.raw) })?;
        event.note_recording();
        Ok(())
    }

    /// Holds back work queued from now on until the event's latest recording has passed.
    pub fn wait(&self, event: &dyn Fence) -> Result<()> {
        let flags = CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT;
        let raw_event = ptr::with_exposed_provenance_mut(event.raw_event());
        // SAFETY: both handles are alive.
        self.context.run("wait for an event", || unsafe { result::stream::wait_event(self.raw, raw_event, flags) })
    }

    /// Holds back work queued from now on until the picture is written.
    pub fn wait_for_picture(&self, picture: &Image) -> Result<()> {
        picture.fence().map_or(Ok(()), |event| self.wait(event))
    }

    /// Makes the picture count as written once the work queued so far is done.
    pub(crate) fn fence_picture(&self, picture: &Image) -> Result<()> {
        self.record(picture.fence().expect("the GPU backend fences what it writes"))
    }

    /// Queues one flat copy between any two kinds of memory, which is faster than a pitched one for each plane.
    ///
    /// # Safety
    ///
    /// Both must be at least `bytes` long, and be left alone until the stream has made the copy.
    pub(crate) unsafe fn copy(&self, from: u64, to: u64, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        self.context.run("copy a frame", || unsafe { sys::cuMemcpyAsync(to, from, bytes, self.raw) })
    }

    /// Returns once the bytes are on the device.
    ///
    /// # Safety
    ///
    /// `to` must start device memory that is as long as the bytes, and that no other work uses meanwhile.
    pub(crate) unsafe fn upload(&self, bytes: &[u8], to: u64) -> Result<()> {
        // SAFETY: the caller vouches for the memory, and the copy is waited for.
        self.context.run("upload", || unsafe { result::memcpy_htod_async(to, bytes, self.raw) })?;
        self.synchronize()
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
    /// How often it has been recorded.
    recorded: AtomicU64,
    /// The latest recording that is known to have passed. Only the waiter that holds this calls the driver, whose lock
    /// every pipeline shares.
    passed: Mutex<u64>,
}

// SAFETY: the driver lets any thread record, query and wait for an event.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let idle = context.idle_events.lock().pop();
        let create = || result::event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING);
        let raw = idle.map_or_else(|| context.run("create an event", create), Ok)?;
        Ok(Self { raw, context: context.clone(), recorded: AtomicU64::new(0), passed: Mutex::new(0) })
    }

    pub fn raw(&self) -> sys::CUevent {
        self.raw
    }

    pub fn has_passed(&self) -> Result<bool> {
        // SAFETY: the handle is alive.
        self.context.run("finish a frame", || match unsafe { sys::cuEventQuery(self.raw) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            status => status.result().map(|()| true),
        })
    }
}

// SAFETY: the event is destroyed or reused only when this is dropped.
unsafe impl Fence for Event {
    fn raw_event(&self) -> usize {
        self.raw.expose_provenance()
    }

    fn note_recording(&self) {
        self.recorded.fetch_add(1, Release);
    }

    /// Polls, and sleeps in between. With many threads in one context, that is faster and steadier than the driver's
    /// own sleeping wait. A sleep grows with the wait, so a short wait ends promptly and a long one costs little.
    fn wait(&self) -> Result<()> {
        let recording = self.recorded.load(Acquire);
        let mut passed = self.passed.lock();
        if *passed < recording {
            let _span = tracing::trace_span!("wait for the GPU").entered();
            let start = Instant::now();
            while !self.has_passed()? {
                thread::sleep((start.elapsed() / 8).clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
            }
            *passed = recording;
        }
        Ok(())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // One that has passed behaves as a new one does.
        if self.has_passed().unwrap_or(false) {
            return self.context.idle_events.lock().push(self.raw);
        }
        // SAFETY: the handle is alive, and is not used again. The driver defers the release while work is pending.
        self.context.clean_up("destroy an event", || unsafe { result::event::destroy(self.raw) });
    }
}
