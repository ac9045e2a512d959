//! Runs the kernels on a stream of their own.

#![allow(unsafe_code)]

use std::any::Any;
use std::sync::Arc;

use cudarc::driver::result;

use super::device::Device;
use super::failure;
use super::job::{Job, Span, Step};
use crate::cuda::{Context, Event, GpuBackend, Grid, Kernel, Ptx, Stream};
use crate::error::Result;
use crate::stage::{Backend, Fence, Picture, Pool, surface_layout};
use crate::video::{PlanesMut, VideoFormat};

/// In each block, as in `kernels/h264/warp.cuh`.
const WARPS: u32 = 4;

/// One of the module's kernels.
struct Entry(&'static str);

impl Ptx for Entry {
    fn key(&self) -> String {
        "h264".into()
    }

    fn name(&self) -> &'static str {
        self.0
    }

    fn text(&self) -> String {
        include_str!("../../kernels/ptx/h264.ptx").into()
    }
}

pub struct Gpu {
    stream: Stream,
    done: Event,
    kernels: Vec<Kernel>,
}

impl Gpu {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        let kernels = Step::NAMES.iter().map(|name| Kernel::load(context, &Entry(name))).collect::<Result<_>>()?;
        Ok(Self { stream: Stream::new(context)?, done: Event::new(context)?, kernels })
    }
}

impl Device for Gpu {
    fn await_picture(&self, picture: &Picture) -> Result<[(u64, isize); 2]> {
        match picture.on_device().as_deref() {
            Some([luma, chroma]) => {
                self.stream.wait_for_picture(picture)?;
                Ok([luma, chroma].map(|plane| (plane.top_row, plane.stride)))
            }
            _ => Err(failure("it was given a picture that is not two planes on the GPU")),
        }
    }

    unsafe fn launch(&self, step: Step, job: &Job) -> Result<()> {
        let grid = Grid { blocks: [job.warps.div_ceil(WARPS), 1, 1], threads: [32 * WARPS, 1, 1], shared_bytes: 0 };
        // SAFETY: every kernel takes a `Job`, and stays within its spans, for which the caller vouches.
        unsafe { self.kernels[step as usize].launch(&self.stream, grid, job) }
    }

    unsafe fn clear(&self, span: Span) -> Result<()> {
        // SAFETY: the caller vouches for the span.
        let clear = || unsafe { result::memset_d8_async(span.address, 0, span.bytes as usize, self.stream.raw()) };
        self.stream.context().run("clear GPU memory", clear)
    }

    unsafe fn read(&self, span: Span) -> Result<Vec<u8>> {
        let mut bytes = vec![0u8; span.bytes as usize];
        // SAFETY: the caller vouches for the span, and a copy to pageable memory is done when the call returns.
        let download = || unsafe { result::memcpy_dtoh_async(&mut bytes, span.address, self.stream.raw()) };
        self.stream.context().run("download", download)?;
        self.finish().map(|()| bytes)
    }

    fn finish(&self) -> Result<()> {
        // Waiting for the stream itself would spin.
        self.stream.record(&self.done)?;
        self.done.wait()
    }
}

/// Surfaces where the backend converts, with what `draw` puts in each, for tests and benchmarks of encoders alone.
pub fn surfaces(
    backend: &dyn Backend,
    format: VideoFormat,
    count: usize,
    mut draw: impl FnMut(usize, PlanesMut),
) -> Result<Vec<Picture>> {
    let pool = Pool::surfaces(backend, format, backend.place(), count)?;
    let gpu = (backend as &dyn Any).downcast_ref::<GpuBackend>();
    let stream = gpu.map(|gpu| Stream::new(gpu.context())).transpose()?;
    let layout = surface_layout(&format);
    let mut bytes = vec![0; layout.bytes()];
    let pictures = (0..count).map(|index| {
        let mut surface = pool.try_take().expect("the pool has one for each");
        draw(index, layout.view_mut(&mut bytes));
        if let Some(stream) = &stream {
            // SAFETY: the surface is as long as its layout and ours alone, and the copy is waited for.
            let upload = || unsafe { result::memcpy_htod_async(surface.memory().address(), &bytes, stream.raw()) };
            stream.context().run("upload", upload).and(stream.synchronize())?;
        } else {
            surface.bytes_mut().copy_from_slice(&bytes);
        }
        Ok(surface.share())
    });
    pictures.collect()
}
