//! Takes frames into a pipeline, through their slots and the first queue. All of this runs on the caller's thread.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::time::SystemTime;

use crossbeam_channel::{Receiver, Sender, select_biased};
use parking_lot::{Mutex, RwLock};

use super::Control;
use super::convert::{Change, Route};
use crate::config::{Input, WhenFull};
use crate::convert::cuda::Gatherer;
use crate::convert::plan::NEIGHBOURS;
use crate::cuda::Backend;
use crate::error::{Error, Result};
use crate::frame::{
    Borrowed, Foreign, Loan, MemoryKind, PageableBuffer, PictureMut, Pool, Release, Stamp, copy_picture,
};
use crate::media::{BadFrame, Frame, Layout, MAX_PLANES, PerPlane, Rows, VideoFormat};

/// Spare slots hold a second's frames, within these bounds.
pub const MOST_SPARES: usize = 120;
const FEWEST_SPARES: usize = 8;
const MOST_SPARE_BYTES: usize = 1 << 30;

/// Why a frame was not taken. Every refusal is counted in the pipeline's [`Stats`](crate::Stats).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Refused {
    /// The outputs are behind, and every slot is in use.
    #[error("the pipeline is full (use a faster encoder or disk, or a deeper queue)")]
    Full,
    /// The frame doesn't fit the input's format and size.
    #[error(transparent)]
    BadFrame(#[from] BadFrame),
    /// The pipeline has finished, was aborted, or has no output left. [`Pipeline::finish`](crate::Pipeline::finish)
    /// tells which.
    #[error("the pipeline has ended")]
    Closed,
}

/// Takes frames into a pipeline, from any thread, with or without a CUDA context.
///
/// Frames are encoded in the order in which their calls complete.
#[derive(Clone)]
pub struct Feed {
    control: Arc<Control>,
    state: Arc<SharedFeedState>,
}

impl Feed {
    /// It closes with the pipeline's other feeds.
    pub(super) fn new(control: &Arc<Control>, source: Arc<FeedInput>) -> Self {
        let mut feeds = control.feeds.lock();
        let state =
            Arc::new(RwLock::new(control.hold_open().ok().map(|input_queue| FeedState { input_queue, source })));
        feeds.retain(|state| state.strong_count() > 0);
        feeds.push(Arc::downgrade(&state));
        Self { state, control: control.clone() }
    }

    /// Copies a frame and returns. It never waits, allocates or calls the driver, so it suits a capture callback.
    pub fn try_push(&self, frame: Frame<'_>) -> Result<(), Refused> {
        self.copy(frame, false)
    }

    /// Copies a frame, first waiting for room. The frame then reaches every output, however slow.
    pub fn push(&self, frame: Frame<'_>) -> Result<(), Refused> {
        self.copy(frame, true)
    }

    /// Lends a slot for the camera to fill, which spares the copy. Like [`try_push`](Self::try_push), it never waits.
    pub fn try_lease(&self) -> Result<Lease, Refused> {
        self.lend(false)
    }

    /// Lends a slot, first waiting for one. The frame then reaches every output, however slow.
    pub fn lease(&self) -> Result<Lease, Refused> {
        self.lend(true)
    }

    /// Takes a frame where it lies. Like [`try_push`](Self::try_push), it never waits, allocates or calls the driver.
    ///
    /// The buffer's release callback is called exactly once for it: when it has been read or, if it is refused, before
    /// this returns. While the pipeline catches up after [`reconfigure`](Self::reconfigure), frames on the host are
    /// copied and released at once.
    pub fn try_push_buffer(&self, frame: BufferFrame<'_>) -> Result<(), Refused> {
        self.borrow(frame, false)
    }

    /// The same, first waiting for room. The frame then reaches every output, however slow.
    pub fn push_buffer(&self, frame: BufferFrame<'_>) -> Result<(), Refused> {
        self.borrow(frame, true)
    }

    /// Copies sound and returns. It never waits or allocates, so it suits a capture callback.
    ///
    /// `samples` are in the input's [sound format](crate::Input::sound), and may last up to 2 seconds. `ticks` is the
    /// time of the first, on the frames' clock. Push sound in order, and within half a second of its frames.
    pub fn try_push_sound(&self, samples: &[u8], ticks: i64) -> Result<(), Refused> {
        self.offer_audio(samples, ticks, false)
    }

    /// Copies sound of any length, first waiting until every file has room for it.
    pub fn push_sound(&self, samples: &[u8], ticks: i64) -> Result<(), Refused> {
        self.offer_audio(samples, ticks, true)
    }

    /// Tells the pipeline that the camera has changed its size, format, rate or field order. The next frames, from this
    /// feed and its clones, must be as `input` says.
    ///
    /// Each output ends its stream and starts one that suits the new frames, unless it
    /// [keeps its format](crate::Output::keep_format). So `cam.mp4` is followed by `cam.2.mp4`, a segment by the next,
    /// and a callback gets a keyframe with new parameter sets. An output that can't take the new frames fails alone.
    ///
    /// It doesn't wait or call the driver, so it suits a capture callback. While the pipeline makes its new slots,
    /// kernels and encoders, up to a second's frames are kept in ordinary memory; any more are refused and counted.
    ///
    /// The time base and the sound can't change, nor the queue get deeper. An input that changes nothing costs nothing.
    pub fn reconfigure(&self, input: Input) -> Result<()> {
        if self.state().is_ok_and(|state| state.source.input == input) {
            return Ok(());
        }
        input.check_after(&self.control.first_input)?;
        let source = Arc::new(FeedInput::new(input.clone())?);
        source.add_spares()?;
        source.is_unannounced.store(true, Relaxed);

        // The locks see to it that neither a frame nor an output that is planned for it comes before the command.
        let mut latest = self.control.latest_input.lock();
        let mut state = self.state.write();
        let state = state.as_mut().ok_or(Error::Closed)?;
        let _former = std::mem::replace(&mut state.source, source.clone());
        self.control.command(&state.input_queue, Change::Input { source, _former });
        *latest = input;
        Ok(())
    }

    /// A second feed into the same pipeline, for frames of another format or size, which are fitted to the outputs'.
    ///
    /// This one keeps working. The time base can't change, nor the queue get deeper. This allocates the new slots and
    /// may compile a kernel, so it can take a tenth of a second.
    pub fn with_input(&self, input: Input) -> Result<Self> {
        input.check_after(&self.control.first_input)?;
        let source = FeedInput::new(input)?;
        let targets = self.control.targets.lock().clone();
        // Here, so that compiling a kernel neither holds up the frames in the queue nor, if it fails, ends the
        // pipeline.
        let route = Route::new(&source, targets, self.backend())?;
        *source.idle_route.lock() = Some(route);
        Ok(Self::new(&self.control, Arc::new(source)))
    }

    /// Takes a frame that is in the GPU's memory, with no copy. It waits for room if it is `blocking`.
    #[doc(hidden)]
    pub fn push_borrowed(&self, frame: Borrowed, ticks: i64, blocking: bool) -> Result<(), Refused> {
        self.push_borrowed_as(None, frame, ticks, blocking)
    }

    /// The same, with the frame's [id](Frame::id).
    pub(crate) fn push_borrowed_as(
        &self,
        id: Option<u64>,
        frame: Borrowed,
        ticks: i64,
        blocking: bool,
    ) -> Result<(), Refused> {
        self.offer(ticks, id, blocking, |state| {
            let mut slot = self.slot(state, blocking)?;
            slot.borrowed = Some(frame);
            Ok(slot)
        })
    }

    /// Says when the last frame stops being shown, in the input's time base. Call it before the pipeline finishes.
    #[doc(hidden)]
    pub fn end_at(&self, ticks: i64) {
        *self.control.end_ticks.lock() = Some(ticks);
    }

    /// Where this pipeline converts.
    #[doc(hidden)]
    pub fn backend(&self) -> &Backend {
        &self.control.hardware.backend
    }

    fn copy(&self, frame: Frame<'_>, blocking: bool) -> Result<(), Refused> {
        self.offer(frame.ticks, frame.id, blocking, |state| {
            let FeedInput { format, copy_layout, .. } = &*state.source;
            let planes = frame.view(format.pixels, format.size)?;
            let mut slot = self.slot(state, blocking)?;
            let _span = tracing::trace_span!("copy", ticks = frame.ticks).entered();
            slot.layout = *copy_layout;
            copy_picture(planes, slot.write(), self.backend().memory_kind());
            Ok(slot)
        })
    }

    fn borrow(&self, frame: BufferFrame<'_>, blocking: bool) -> Result<(), Refused> {
        let BufferFrame { buffer: Buffer { memory, release }, ticks, id, token, ready, .. } = frame;
        let release = Release { call: release.clone(), token };
        self.offer(ticks, id, blocking, |state| {
            let planes = frame.locate(&state.source.format)?;
            let mut slot = self.slot(state, blocking)?;
            let loan = Loan::new(memory.clone(), planes, release);
            // After a change of input the wait is longer than an SDK's few buffers last, so those go back at once.
            if let Some(planes) = loan.on_host().filter(|_| slot.is_spare) {
                slot.layout = state.source.copy_layout;
                copy_picture(planes, slot.write(), MemoryKind::Host);
                return Ok(slot);
            }
            // What a GPU's copy of it will look like.
            slot.layout = state.source.copy_layout.facing(planes.iter().map(|(_, rows)| rows));
            slot.borrowed = loan.on_device().map(|planes| Borrowed { planes, ready, owner: memory.clone() });
            slot.loan = Some(loan);
            Ok(slot)
        })
    }

    fn offer_audio(&self, samples: &[u8], ticks: i64, blocking: bool) -> Result<(), Refused> {
        let queue = self.control.audio.as_ref().ok_or(BadFrame::NoSound)?;
        let length = samples.len();
        let step = queue.format.step();
        let held = self.control.hold_open();
        let outcome = if held.is_err() {
            Err(Refused::Closed)
        } else if !length.is_multiple_of(step) {
            Err(BadFrame::PartialSample { length, step }.into())
        } else if blocking {
            queue.push(samples, ticks);
            Ok(())
        } else {
            queue.try_push(samples, ticks)
        };
        self.control.feed.audio_offered.fetch_add((length / step) as u64, Relaxed);
        if outcome.is_err() {
            self.control.feed.audio_refused.fetch_add((length / step) as u64, Relaxed);
        }
        outcome
    }

    fn lend(&self, blocking: bool) -> Result<Lease, Refused> {
        let lease = self.state().and_then(|state| {
            let mut slot = self.slot(&state, blocking)?;
            slot.layout = state.source.lease_layout;
            Ok(Lease { feed: self.clone(), source: state.source, slot, id: None, blocking })
        });
        lease.inspect_err(|refusal| self.control.count_refusal(refusal, None, None))
    }

    /// Queues a slot of this source, once `write` has filled it.
    pub(super) fn fill(
        &self,
        source: &Arc<FeedInput>,
        ticks: i64,
        id: Option<u64>,
        blocking: bool,
        write: impl FnOnce(&mut PictureMut),
    ) -> Result<(), Refused> {
        self.offer(ticks, id, blocking, |state| {
            // The feed may have been reconfigured meanwhile.
            state.source = source.clone();
            let mut slot = self.slot(state, blocking)?;
            write(&mut slot);
            Ok(slot)
        })
    }

    pub(super) fn state(&self) -> Result<FeedState, Refused> {
        self.state.read().clone().ok_or(Refused::Closed)
    }

    fn slot(&self, FeedState { input_queue, source }: &FeedState, blocking: bool) -> Result<PictureMut, Refused> {
        loop {
            if let Some(slot) = source.slots.try_take() {
                return Ok(slot);
            } else if blocking {
                return source.slots.take_unless(self.control.closed.channel()).ok_or(Refused::Closed);
            } else if source.input.when_full == WhenFull::DropNewest {
                return Err(Refused::Full);
            }
            // Only the first in the queue can be taken out, so it must be certain to free a slot, and not to be one
            // that was promised to the outputs. The pipeline thread may also have freed one meanwhile.
            let is_all_evictable = source.evictable.load(Relaxed) >= input_queue.oldest.len() as isize;
            let oldest = is_all_evictable.then(|| input_queue.oldest.try_recv().ok()).flatten();
            let Some(oldest) = oldest else { return source.slots.try_take().ok_or(Refused::Full) };
            self.control.evict(oldest);
        }
    }

    /// Queues the slot that `fill` returns, or counts the refusal. `fill` may say that the slot is another source's.
    fn offer(
        &self,
        ticks: i64,
        id: Option<u64>,
        blocking: bool,
        fill: impl FnOnce(&mut FeedState) -> Result<PictureMut, Refused>,
    ) -> Result<(), Refused> {
        let outcome = self.state().and_then(|mut state| {
            let mut frame = fill(&mut state)?;
            frame.stamp = Stamp { ticks, id: 0, keyframe: self.control.keyframe_wanted.swap(false, Relaxed) };
            let seen = SystemTime::now();
            self.send(&state.input_queue, QueuedFrame { frame, source: state.source, id, blocking, seen })
        });
        outcome.inspect_err(|refusal| self.control.count_refusal(refusal, id, Some(ticks)))
    }

    fn send(&self, input_queue: &InputQueue, queued: QueuedFrame) -> Result<(), Refused> {
        let control = &*self.control;
        let keyframe = queued.frame.stamp.keyframe;
        let blocking = queued.blocking;
        queued.count_evictable(1);
        let refused = match input_queue.newest.try_send(queued) {
            Ok(()) => None,
            Err(full) if blocking => select_biased! {
                recv(control.closed.channel()) -> _ => Some(Refused::Closed),
                send(input_queue.newest, full.into_inner()) -> sent => sent.err().map(|_| Refused::Closed),
            },
            Err(full) => {
                full.into_inner().count_evictable(-1);
                Some(Refused::Full)
            }
        };
        if let Some(refusal) = refused {
            control.keyframe_wanted.fetch_or(keyframe, Relaxed);
            return Err(refusal);
        }
        control.feed.accepted.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format = self.state().map(|state| state.source.format);
        f.debug_struct("Feed").field("format", &format.ok()).finish_non_exhaustive()
    }
}

/// A slot for the caller to fill with one frame. On the GPU backend it is pinned memory, except for a moment after
/// [`reconfigure`](Feed::reconfigure).
///
/// Dropping it returns the slot unused. Its memory stays valid even after the pipeline has finished.
#[must_use = "a frame is encoded only once its lease is submitted"]
pub struct Lease {
    feed: Feed,
    source: Arc<FeedInput>,
    slot: PictureMut,
    id: Option<u64>,
    blocking: bool,
}

impl Lease {
    /// The buffer, laid out as for [`Frame::packed`](crate::Frame::packed). It still holds some earlier frame.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.slot.bytes_mut()
    }

    /// The first plane's stride: the input's [`lease_stride`](crate::Input::lease_stride), or else a row's length.
    pub fn stride(&self) -> isize {
        self.slot.layout.planes()[0].stride
    }

    /// Sets the number that comes back with this frame's [`Packet`](crate::Packet).
    pub fn id(self, id: u64) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Sends the frame, with its time in the input's time base, and with no copy.
    pub fn submit(self, ticks: i64) -> Result<(), Refused> {
        let Self { feed, source, slot, id, blocking } = self;
        feed.offer(ticks, id, blocking, |state| {
            // The feed may have been reconfigured meanwhile.
            state.source = source;
            Ok(slot)
        })
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("format", &self.slot.format).finish_non_exhaustive()
    }
}

/// Memory of the caller's, from which frames are read with no copy: a camera SDK's buffer, or one on the GPU.
///
/// [`Engine::register`](crate::Engine::register) and [`register_device`](crate::Engine::register_device) make one. It
/// serves any number of frames, and any of that engine's pipelines. It stays registered until it has been dropped and
/// its last frame released.
pub struct Buffer {
    memory: Arc<Foreign>,
    release: Arc<dyn Fn(usize) + Send + Sync>,
}

impl Buffer {
    pub(crate) fn new(memory: Foreign, release: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { memory: Arc::new(memory), release: Arc::new(release) }
    }

    /// The frame that starts so many bytes into the buffer, laid out as for [`Frame::packed`](crate::Frame::packed).
    pub fn packed(&self, offset: usize, stride: isize, ticks: i64) -> BufferFrame<'_> {
        BufferFrame { count: None, ..self.planar(&[(offset, stride)], ticks) }
    }

    /// A frame with an offset and a stride for each plane.
    pub fn planar(&self, given: &[(usize, isize)], ticks: i64) -> BufferFrame<'_> {
        let planes = std::array::from_fn(|plane| given.get(plane).copied().unwrap_or_default());
        BufferFrame {
            buffer: self,
            planes,
            count: Some(given.len()),
            ticks,
            id: None,
            token: planes[0].0,
            ready: None,
            has_default_strides: false,
        }
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Buffer").field("bytes", &self.memory.bytes).finish_non_exhaustive()
    }
}

/// A frame in a [`Buffer`], with its time.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct BufferFrame<'a> {
    buffer: &'a Buffer,
    /// Offsets and strides.
    planes: [(usize, isize); MAX_PLANES],
    /// How many were given, unless the rest follow from the first.
    count: Option<usize>,
    ticks: i64,
    id: Option<u64>,
    token: usize,
    ready: Option<usize>,
    /// Whether a stride of 0 stands for rows with no padding.
    has_default_strides: bool,
}

impl BufferFrame<'_> {
    /// Sets the number that comes back with this frame's [`Packet`](crate::Packet).
    pub fn id(self, id: u64) -> Self {
        Self { id: Some(id), ..self }
    }

    /// Sets what the buffer's release callback is given for this frame. By default that is its offset.
    pub fn token(self, token: usize) -> Self {
        Self { token, ..self }
    }

    /// For a frame on the GPU: it is read only once this `cudaEvent_t` or `CUevent` has passed. Null stands for none.
    ///
    /// # Safety
    ///
    /// The event must have been recorded, and be neither recorded again nor destroyed until the frame is released.
    #[allow(unsafe_code)]
    pub unsafe fn after(self, event: *mut c_void) -> Self {
        Self { ready: (!event.is_null()).then(|| event.expose_provenance()), ..self }
    }

    /// Takes a stride of 0 for rows with no padding, as the C library does.
    #[doc(hidden)]
    pub fn with_default_strides(self) -> Self {
        Self { has_default_strides: true, ..self }
    }

    /// Whether only the first stride was given, and the other planes start just where they would follow that plane.
    fn follows_first_plane(&self, format: &VideoFormat) -> bool {
        let (offset, stride) = self.planes[0];
        let is_given = |layout: Layout| {
            layout.starting_at(offset).iter().zip(self.planes).skip(1).all(|(&(start, _), given)| given == (start, 0))
        };
        self.has_default_strides
            && self.count.is_some()
            && Layout::strided(format.pixels, format.size, stride).is_ok_and(is_given)
    }

    /// Each plane's offset and rows, if the buffer holds them all.
    fn locate(&self, format: &VideoFormat) -> Result<PerPlane<(usize, Rows)>, BadFrame> {
        let shapes = || format.pixels.planes(format.size);
        let memory = &self.buffer.memory;
        let stride_of = |plane, given| match given {
            0 if self.has_default_strides => Layout::default_stride(format.pixels, format.size, plane),
            given => given,
        };
        let planes: PerPlane<_> = match (self.count.filter(|_| !self.follows_first_plane(format)), self.planes[0]) {
            (None, (offset, stride)) => {
                Layout::strided(format.pixels, format.size, stride_of(0, stride))?.starting_at(offset)
            }
            (Some(given), _) if given != shapes().count() => {
                return Err(BadFrame::PlaneCount { given, needed: shapes().count() });
            }
            _ => {
                let given = shapes().zip(self.planes).enumerate();
                let planes = given.map(|(plane, (shape, (offset, stride)))| {
                    Ok((offset, Rows::new(plane, shape, stride_of(plane, stride))?))
                });
                planes.collect::<Result<_, _>>()?
            }
        };
        match planes.iter().map(|(offset, rows)| offset.saturating_add(rows.span())).max() {
            Some(needed) if needed > memory.bytes => {
                Err(BadFrame::ShortBuffer { plane: 0, length: memory.bytes, needed })
            }
            _ if self.ready.is_some() && memory.kind == MemoryKind::Host => Err(BadFrame::EventOnHost),
            _ => Ok(planes),
        }
    }
}

/// The source of one feed's frames, until that feed is reconfigured.
pub struct FeedInput {
    pub input: Input,
    pub format: VideoFormat,
    /// How a copied frame lies in its slot.
    pub copy_layout: Layout,
    pub lease_layout: Layout,
    pub slots: Pool,
    /// How many of the frames in the queue are its own and may be evicted.
    pub evictable: AtomicIsize,
    /// Set until the pipeline thread has had the command that announces it.
    pub is_unannounced: AtomicBool,
    /// Waits here while the pipeline thread is on another source.
    pub idle_route: Mutex<Option<Route>>,
    /// Made for the first tensor on the GPU.
    pub gatherer: Mutex<Option<Arc<Gatherer>>>,
}

impl FeedInput {
    /// It has no slots yet.
    pub fn new(input: Input) -> Result<Self> {
        let format = input.format();
        // Aligned rows let both backends use their widest loads.
        let copy_layout = Layout::aligned(format.pixels, format.size, 64);
        Ok(Self {
            slots: Pool::empty(format, copy_layout, input.queue_depth + NEIGHBOURS + MOST_SPARES),
            lease_layout: input.lease_layout()?,
            copy_layout,
            format,
            input,
            evictable: AtomicIsize::new(0),
            is_unannounced: AtomicBool::new(false),
            idle_route: Mutex::new(None),
            gatherer: Mutex::new(None),
        })
    }

    pub fn slot_count(&self, needs_neighbours: bool) -> usize {
        // A frame that is converted where it lies keeps its slot for as long as it is a neighbour.
        self.input.queue_depth + if needs_neighbours { NEIGHBOURS } else { 0 }
    }

    pub fn slot_bytes(&self) -> usize {
        self.copy_layout.bytes().max(self.lease_layout.bytes())
    }

    /// Allocates those that are missing, which takes milliseconds each if they are pinned.
    pub fn allocate_slots(&self, needs_neighbours: bool, backend: &Backend) -> Result<()> {
        let slot = || match self.input.is_on_device {
            // Pages that are never touched cost nothing.
            true => Ok((Box::new(PageableBuffer::new(self.slot_bytes())?) as _, None)),
            false => Ok((backend.allocate(MemoryKind::Host, self.slot_bytes())?, None)),
        };
        self.slots.grow_to(self.slot_count(needs_neighbours), slot)
    }

    /// Adds slots that take frames until the real ones, the kernels and the encoders are ready. This doesn't wait.
    pub fn add_spares(&self) -> Result<()> {
        let wanted = (self.input.rate.as_f64().ceil() as usize).clamp(FEWEST_SPARES, MOST_SPARES);
        let count = wanted.min(MOST_SPARE_BYTES / self.slot_bytes()).max(1);
        for _ in 0..count {
            self.slots.add_spare(PageableBuffer::new(self.slot_bytes())?);
        }
        Ok(())
    }
}

/// An accepted frame, on its way to the pipeline thread.
pub struct QueuedFrame {
    pub frame: PictureMut,
    pub source: Arc<FeedInput>,
    /// The caller's id, if it gave one.
    pub id: Option<u64>,
    /// Whether its source waits for room. Such a frame skips no output.
    pub blocking: bool,
    pub seen: SystemTime,
}

impl QueuedFrame {
    /// Called with 1 as it enters the queue, and with -1 as it leaves.
    pub fn count_evictable(&self, step: isize) {
        if !self.blocking && self.source.input.when_full == WhenFull::DropOldest {
            self.source.evictable.fetch_add(step, Relaxed);
        }
    }
}

/// The way into the first queue. The pipeline thread goes on for as long as anybody holds it.
pub struct InputQueue {
    pub newest: Sender<QueuedFrame>,
    /// For taking a frame out again.
    pub oldest: Receiver<QueuedFrame>,
}

/// What a pusher holds from the start of its call to the end, so that closing waits for copies under way.
#[derive(Clone)]
pub struct FeedState {
    pub input_queue: Arc<InputQueue>,
    pub source: Arc<FeedInput>,
}

/// What a feed and its clones share: empty once they are closed. It is only ever locked to clone or replace that.
pub type SharedFeedState = RwLock<Option<FeedState>>;
