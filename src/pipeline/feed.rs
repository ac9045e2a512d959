//! The way in: what runs on the caller's thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::select_biased;

use super::control::Gate;
use super::route::{Arrival, Route};
use super::{Control, Lease};
use crate::config::Input;
use crate::cpu::copy::copy_picture;
use crate::error::Result;
use crate::stage::{Backend, Borrowed, Image, PictureMut, Pool, Stamp};
use crate::video::{BadFrame, Frame};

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
    gate: Arc<Gate>,
    route: Arc<Route>,
    slots: Pool,
}

/// All that travels with a frame's pixels.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub ticks: i64,
    pub id: Option<u64>,
    pub patient: bool,
}

impl Feed {
    pub(super) fn new(control: Arc<Control>, gate: Arc<Gate>, route: Arc<Route>) -> Result<Self> {
        Ok(Self { control, gate, slots: route.slots()?, route })
    }

    /// Copies a frame and returns. It never waits, allocates or calls the driver, so it suits a capture callback.
    pub fn try_push(&self, frame: Frame<'_>) -> Result<(), Refused> {
        self.counted(|| self.copy(frame, false))
    }

    /// Copies a frame, first waiting for room. The frame then reaches every output, however slow.
    pub fn push(&self, frame: Frame<'_>) -> Result<(), Refused> {
        self.counted(|| self.copy(frame, true))
    }

    /// Lends a slot for the camera to fill, which spares the copy. Like [`try_push`](Self::try_push), it never waits.
    pub fn try_lease(&self) -> Result<Lease, Refused> {
        self.counted(|| self.lend(false))
    }

    /// Lends a slot, first waiting for one. The frame then reaches every output, however slow.
    pub fn lease(&self) -> Result<Lease, Refused> {
        self.counted(|| self.lend(true))
    }

    /// A feed into the same pipeline for frames of another format or size, which are fitted to the outputs' size.
    ///
    /// This one keeps working, and its slots are freed with its last clone. The time base can't change, nor the
    /// queue get deeper. This allocates the new slots and may compile a kernel, so it can take a tenth of a second.
    pub fn with_input(&self, input: Input) -> Result<Self> {
        input.check()?;
        let route = Route::new(&input, self.route.targets.clone())?;
        // Here, so that compiling a kernel neither holds up the frames in the queue nor, if it fails, ends the pipeline.
        route.park(route.take_lane()?);
        Self::new(self.control.clone(), self.gate.clone(), route)
    }

    /// Takes a frame that is in the GPU's memory, with no copy. It waits for room if it is `patient`.
    #[doc(hidden)]
    pub fn push_borrowed(&self, frame: Borrowed, ticks: i64, patient: bool) -> Result<(), Refused> {
        self.counted(|| {
            let mut slot = self.slot(patient)?;
            slot.borrowed = Some(frame);
            self.send(slot, Label { ticks, id: None, patient }, |_| {})
        })
    }

    /// Where this pipeline converts.
    #[doc(hidden)]
    pub fn backend(&self) -> &dyn Backend {
        &*self.route.targets.backend
    }

    pub(super) fn counted<T>(&self, offer: impl FnOnce() -> Result<T, Refused>) -> Result<T, Refused> {
        offer().inspect_err(|refusal| self.control.count_refusal(refusal))
    }

    fn copy(&self, frame: Frame<'_>, patient: bool) -> Result<(), Refused> {
        let planes = frame.view(self.route.format.pixels, self.route.format.size)?;
        self.send(self.slot(patient)?, Label { ticks: frame.ticks, id: frame.id, patient }, |slot| {
            let _span = tracing::trace_span!("copy", ticks = frame.ticks).entered();
            slot.layout = self.route.copy_layout;
            copy_picture(planes, slot.write(), self.route.targets.backend.place());
        })
    }

    fn lend(&self, patient: bool) -> Result<Lease, Refused> {
        let mut slot = self.slot(patient)?;
        slot.layout = self.route.lease_layout;
        Ok(Lease::new(self.clone(), slot, patient))
    }

    fn slot(&self, patient: bool) -> Result<PictureMut, Refused> {
        if self.control.closed.is_raised() {
            Err(Refused::Closed)
        } else if let Some(slot) = self.slots.try_take() {
            Ok(slot)
        } else if patient {
            self.slots.take_unless(self.control.closed.channel()).ok_or(Refused::Closed)
        } else {
            Err(Refused::Full)
        }
    }

    /// Fills the slot and queues it, with the gate held open throughout.
    pub(super) fn send(
        &self,
        mut slot: PictureMut,
        label: Label,
        fill: impl FnOnce(&mut Image),
    ) -> Result<(), Refused> {
        let Label { ticks, id, patient } = label;
        let control = &*self.control;
        let gate = self.gate.try_read().ok_or(Refused::Closed)?;
        let queue = gate.as_ref().ok_or(Refused::Closed)?;
        fill(&mut slot);
        let keyframe = control.keyframe_wanted.swap(false, Relaxed);
        slot.stamp = Stamp { ticks, id: 0, keyframe };

        // The queue has room for every slot of two feeds, so it fills only while many formats overlap.
        let refused = match queue.try_send(Arrival { frame: slot, route: self.route.clone(), id, patient }) {
            Ok(()) => None,
            Err(full) if patient => select_biased! {
                recv(control.closed.channel()) -> _ => Some(Refused::Closed),
                send(queue, full.into_inner()) -> sent => sent.err().map(|_| Refused::Closed),
            },
            Err(_) => Some(Refused::Full),
        };
        if let Some(refusal) = refused {
            control.keyframe_wanted.fetch_or(keyframe, Relaxed);
            return Err(refusal);
        }
        control.accepted.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("format", &self.route.format).finish_non_exhaustive()
    }
}
