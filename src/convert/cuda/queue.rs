//! One pipeline's streams: upload, convert, and download where the encoder is on the CPU.
//!
//! ```text
//! uploads   pinned slot ──► staging ─ fence ─┐
//! kernels                                    └─► convert ─► surface ─ fence ─► encoder
//! ```
//!
//! Two frames may be under way, so that the next upload is already queued when one ends.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use cudarc::driver::result;

use super::Converter;
use crate::convert::plan::{Conversion, NEIGHBOURS};
use crate::cuda::{Event, GpuBackend, Handover, Hazard, Stream};
use crate::error::Result;
use crate::frame::{Fence, Memory, MemoryKind, Picture, PictureMut, Pool, surface_layout};
use crate::media::Window;

const FRAMES_UNDER_WAY: usize = 2;
/// A stream that waits for an event slows the uploads down while it does. So with more uploads than this under way in
/// the context, which keep the link busy between them, each pipeline's thread waits for its own.
const MOST_AWAITED_BY_STREAMS: usize = 8;

pub struct GpuQueue {
    // The streams come first: dropping them waits for the work that uses the other fields.
    uploads: Stream,
    kernels: Stream,
    staging: Pool,
    outputs: Vec<QueueOutput>,
    /// A ring. The first `under_way` have been queued, and the next one is being filled.
    batches: VecDeque<Batch>,
    under_way: usize,
    /// The backend's count of the uploads that are under way.
    upload_count: Weak<()>,
    hazard: Option<Hazard>,
}

struct QueueOutput {
    converter: Converter,
    /// Where the kernels write when the surface is on the host.
    scratch: Option<Box<dyn Memory>>,
}

/// One frame's work.
struct Batch {
    /// The surface that the work ends with, whose fence then tells when all of it is done.
    last: Option<Picture>,
    /// Tells the same for work that ends otherwise.
    done: Event,
    /// All that the work touches.
    held: Vec<Picture>,
    /// Counts its upload, if it has one.
    upload: Option<Arc<()>>,
}

impl GpuQueue {
    pub fn new(backend: &GpuBackend, frame_bytes: usize, outputs: &[(Conversion, MemoryKind)]) -> Result<Self> {
        let context = backend.context();
        let source = outputs[0].0.source;
        let neighbours =
            if outputs.iter().any(|(conversion, _)| conversion.needs_neighbours()) { NEIGHBOURS } else { 0 };
        let staging = Pool::for_surfaces(source, FRAMES_UNDER_WAY + neighbours);
        staging.grow_to(FRAMES_UNDER_WAY + neighbours, || {
            Ok((backend.allocate(MemoryKind::Device, frame_bytes)?, Some(Box::new(Event::new(context)?))))
        })?;
        let outputs = outputs.iter().map(|(conversion, kind)| {
            let scratch = || backend.allocate(MemoryKind::Device, surface_layout(&conversion.target).bytes());
            let scratch = (*kind == MemoryKind::Host).then(scratch).transpose()?;
            Ok(QueueOutput { converter: Converter::on(backend, conversion)?, scratch })
        });
        let batches = (0..FRAMES_UNDER_WAY)
            .map(|_| Ok(Batch { last: None, done: Event::new(context)?, held: Vec::new(), upload: None }));
        Ok(Self {
            uploads: Stream::new(context)?,
            kernels: Stream::new(context)?,
            staging,
            outputs: outputs.collect::<Result<_>>()?,
            batches: batches.collect::<Result<_>>()?,
            under_way: 0,
            upload_count: Arc::downgrade(&backend.upload_count),
            hazard: backend.hazard,
        })
    }

    fn hold(&mut self, picture: &Picture) {
        self.batches[self.under_way].held.push(picture.clone());
    }

    fn hazard_at(&self, handover: Handover) -> Option<Hazard> {
        self.hazard.filter(|hazard| cfg!(feature = "test-hooks") && hazard.at == handover)
    }

    pub fn load(&mut self, frame: Picture) -> Result<Picture> {
        self.hold(&frame);
        let context = self.kernels.context().raw().expose_provenance();
        let peer = frame.loan.as_ref().and_then(|loan| loan.in_other_context(context));
        if let Some(borrowed) = &frame.borrowed {
            if let Some(ready) = borrowed.ready {
                // On the host: streams share hardware queues, so one that waits for a slow event holds up others.
                // SAFETY: the frame's owner keeps the event alive.
                self.kernels.context().run("wait for a frame", || unsafe { result::event::synchronize(ready as _) })?;
            }
            if peer.is_none() {
                return Ok(frame.clone());
            }
        }

        let mut staged = self.staging.try_take().expect("there is staging for each frame under way and each neighbour");
        staged.layout = frame.layout;
        staged.stamp = frame.stamp;
        let staged = staged.share();
        self.hold(&staged);
        let upload = || match (peer, &frame.loan) {
            // SAFETY: as for the next arm, and the loan keeps the other context alive.
            (Some((owner, planes)), _) => unsafe { crate::cuda::fetch(&self.uploads, owner, planes, &staged) },
            // SAFETY: both pictures are held, and the staging buffer has the layout that the feed chose for the loan.
            (None, Some(_)) => unsafe {
                crate::cuda::upload(&self.uploads, frame.read()?, &staged.layout, staged.memory().address())
            },
            // SAFETY: both pictures are held, and the staging buffer is as long as the longest frame.
            (None, None) => unsafe {
                self.uploads.copy(frame.memory().address(), staged.memory().address(), frame.layout.bytes())
            },
        };
        // SAFETY: it is held, and its only readers are the kernels, which wait just below.
        unsafe { fenced(&self.uploads, &staged, self.hazard_at(Handover::Upload), upload) }?;
        self.batches[self.under_way].upload = self.upload_count.upgrade();
        if self.upload_count.strong_count() > 1 + MOST_AWAITED_BY_STREAMS {
            staged.wait()?;
        } else {
            self.kernels.wait_for_picture(&staged)?;
        }
        Ok(staged)
    }

    pub fn convert(&mut self, output: usize, source: Window<&Picture>, surface: PictureMut) -> Result<Picture> {
        let surface = surface.share();
        for picture in [source.previous, source.current, source.next, &surface] {
            self.hold(picture);
        }
        let source = source.map(|picture| picture.on_device().expect("a loaded picture is on the device"));
        let hazard = self.hazard_at(Handover::Surface);
        let kernels = &self.kernels;
        let QueueOutput { converter, scratch } = &mut self.outputs[output];
        let write = || {
            let written = scratch.as_deref().unwrap_or(surface.memory()).address();
            // SAFETY: the pictures have the planned formats and are held; the converter outlives its only stream.
            unsafe { converter.enqueue(kernels, source, surface.layout.on_device(written)) }?;
            if scratch.is_some() {
                // SAFETY: the scratch buffer has the surface's layout, and outlives the stream.
                unsafe { kernels.copy(written, surface.memory().address(), surface.layout.bytes()) }?;
            }
            Ok(())
        };
        // SAFETY: it is held, and encoders wait for its fence.
        unsafe { fenced(kernels, &surface, hazard, write) }?;
        // A hazard may have recorded the fence too early on purpose.
        self.batches[self.under_way].last = hazard.is_none().then(|| surface.clone());
        Ok(surface)
    }

    pub fn end_frame(&mut self) -> Result<()> {
        let batch = &self.batches[self.under_way];
        if batch.last.is_none() {
            self.kernels.record(&batch.done)?;
        }
        self.under_way += 1;
        if self.under_way == FRAMES_UNDER_WAY {
            self.retire()?;
        }
        Ok(())
    }

    pub fn retire(&mut self) -> Result<bool> {
        if self.under_way == 0 {
            return Ok(false);
        }
        let oldest = &mut self.batches[0];
        oldest.last.take().map_or_else(|| oldest.done.wait(), |surface| surface.wait())?;
        oldest.held.clear();
        oldest.upload = None;
        self.batches.rotate_left(1);
        self.under_way -= 1;
        Ok(true)
    }
}

/// Queues `write`, and after it the picture's fence.
///
/// # Safety
///
/// The picture must be held, and have no reader that doesn't wait for its fence.
unsafe fn fenced(
    stream: &Stream,
    to: &Picture,
    hazard: Option<Hazard>,
    write: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if let Some(hazard) = hazard {
        // SAFETY: the caller vouches that nobody reads the picture yet.
        unsafe { hazard.provoke(stream, to) }?;
    }
    write()?;
    if hazard.is_some_and(|hazard| hazard.skip_wait) { Ok(()) } else { stream.fence_picture(to) }
}
