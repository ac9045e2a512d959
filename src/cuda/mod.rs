//! The GPU backend, on the CUDA driver API.
//!
//! Every type here makes its context current for the length of a call and then restores the thread's own, so any of
//! them may be used or dropped on any thread, a host's included. cudarc's safe layer would replace the host's context
//! instead, so these are built on its `result` and `sys` layers.

#![allow(unsafe_code)]

mod context;
mod driver;
mod exported;
mod foreign;
mod hazard;
mod memory;
mod stream;

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use context::{Code, Context, Grid, Kernel};
use cudarc::driver::sys;
pub use driver::{Check, Driver, Gpu};
use exported::Deferred;
pub use exported::Exported;
pub use foreign::*;
pub use hazard::{Handover, Hazard};
use memory::Cache;
pub use memory::{DeviceBuffer, PinnedBuffer};
#[cfg(feature = "cli")]
pub use stream::StreamKind;
pub use stream::{Event, Stream};

use crate::error::{Error, Result};
use crate::frame::{HostBuffer, Memory, MemoryKind, Pool};

/// Where a pipeline's pictures live and are converted: on the CPU, which is the default, or in one CUDA context.
/// Clones share their buffers and their cores.
#[derive(Clone, Default)]
pub struct Backend {
    pub(crate) gpu: Option<Arc<GpuBackend>>,
    /// How many queues convert on the CPU, and so share its cores.
    pub(crate) cpu_queues: Arc<AtomicUsize>,
    /// For tests: conversion meets a GPU fault after so many frames.
    #[cfg(feature = "test-hooks")]
    pub(crate) fault_after: Option<u64>,
}

impl Backend {
    pub fn on_gpu(gpu: Arc<GpuBackend>) -> Self {
        Self { gpu: Some(gpu), ..Self::default() }
    }

    /// `None` on the CPU.
    pub fn gpu(&self) -> Option<&GpuBackend> {
        self.gpu.as_deref()
    }

    /// `None` on the CPU.
    pub fn context(&self) -> Option<&Arc<Context>> {
        self.gpu().map(GpuBackend::context)
    }

    /// `None` on the CPU.
    pub fn gpu_number(&self) -> Option<u32> {
        self.context().map(|context| context.gpu().number())
    }

    /// The kind of memory that conversion reads and writes.
    pub fn memory_kind(&self) -> MemoryKind {
        if self.gpu.is_some() { MemoryKind::Device } else { MemoryKind::Host }
    }

    /// Readies one of vidlane's own threads, which will serve no other backend.
    pub fn adopt_thread(&self) -> Result<()> {
        let Some(context) = self.context() else { return Ok(()) };
        // This spares every later call a push and a pop.
        // SAFETY: the context is alive, and the thread makes no call once it isn't.
        unsafe { cudarc::driver::result::ctx::set_current(context.raw()) }.check("make its context current")
    }

    /// The fault that has put the GPU out of action for good, if one has.
    pub fn fault(&self) -> Option<Error> {
        self.gpu()?.fault()
    }

    pub fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn Memory>> {
        if let Some(gpu) = self.gpu() {
            return gpu.allocate(kind, bytes);
        }
        assert_eq!(kind, MemoryKind::Host, "only the GPU backend offers encoders device memory");
        Ok(Box::new(HostBuffer::new(bytes)?))
    }

    /// Adds surfaces to a pool until it has `count`. Those that a GPU writes have fences.
    pub fn grow_surfaces(&self, pool: &Pool, kind: MemoryKind, count: usize) -> Result<()> {
        pool.grow_to(count, || {
            let fence = self.context().map(Event::new).transpose()?;
            Ok((self.allocate(kind, pool.layout().bytes())?, fence.map(|event| Box::new(event) as _)))
        })
    }
}

/// One context, with the buffers that its pipelines share over time.
pub struct GpuBackend {
    context: Arc<Context>,
    pinned: Arc<Cache>,
    device: Arc<Cache>,
    deferred: Deferred,
    /// Each frame that is being uploaded holds a clone.
    pub(crate) upload_count: Arc<()>,
    pub(crate) hazard: Option<Hazard>,
}

impl GpuBackend {
    /// Keeps up to `cache_bytes` of idle pinned memory, and as much of GPU memory.
    pub fn new(context: Arc<Context>, cache_bytes: usize, hazard: Option<Hazard>) -> Self {
        Self {
            context,
            pinned: Cache::new(cache_bytes),
            device: Cache::new(cache_bytes),
            deferred: Deferred::default(),
            upload_count: Arc::default(),
            hazard,
        }
    }

    pub fn context(&self) -> &Arc<Context> {
        &self.context
    }

    /// The bytes of GPU memory that a new pipeline could have: those that no process uses, and those idle here.
    pub fn free_memory(&self) -> Result<usize> {
        Ok(self.context.free_memory()? + self.device.idle_bytes())
    }

    /// The fault that has put the GPU out of action for good, if one has.
    pub fn fault(&self) -> Option<Error> {
        // SAFETY: the default stream always exists, and asking after it neither waits nor queues anything.
        let answer = self.context.run("tell its state", || unsafe { sys::cuStreamQuery(std::ptr::null_mut()) });
        answer.err().filter(|error| matches!(error, Error::GpuFault { .. }))
    }

    /// For a process that is about to end, which frees all its memory at once: no buffer is freed on its own any more.
    pub fn keep_all_memory(&self) {
        self.pinned.lift_cap();
        self.device.lift_cap();
    }

    /// Host memory is pinned.
    pub fn allocate(&self, kind: MemoryKind, bytes: usize) -> Result<Box<dyn Memory>> {
        match kind {
            MemoryKind::Host => self.pinned.take(bytes, || PinnedBuffer::new(&self.context, bytes)),
            MemoryKind::Device => self.device.take(bytes, || DeviceBuffer::new(&self.context, bytes)),
        }
    }
}
