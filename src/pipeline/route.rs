//! How frames of one format reach the outputs. A change of format makes a new route, and changes nothing else.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::{Input, Transform};
use crate::error::{Error, Result};
use crate::plan::picture::Conversion;
use crate::stage::{Backend, Lane, PictureMut, Place, Pool};
use crate::video::{Layout, Rational, VideoFormat};

/// The frames that a deinterlacer keeps between one frame and the next.
pub const NEIGHBOURS: usize = 2;

/// What stays the same for the life of a pipeline.
pub struct Targets {
    pub backend: Arc<dyn Backend>,
    pub time_base: Rational,
    /// The first input's, which sized the queue.
    pub queue_depth: usize,
    /// For each output: its surfaces' format and place, and what is done to the picture.
    pub outputs: Vec<(VideoFormat, Place, Transform)>,
}

/// The conversions from one input format to every output.
pub struct Route {
    pub targets: Arc<Targets>,
    pub format: VideoFormat,
    pub conversions: Vec<(Conversion, Place)>,
    /// How a copied frame lies in its slot.
    pub copy_layout: Layout,
    pub lease_layout: Layout,
    queue_depth: usize,
    /// Waits here while the pipeline thread is on another route.
    idle_lane: Mutex<Option<Box<dyn Lane>>>,
}

/// An accepted frame, on its way to the pipeline thread.
pub struct Arrival {
    pub frame: PictureMut,
    pub route: Arc<Route>,
    /// The caller's id, if it gave one.
    pub id: Option<u64>,
    /// Whether its source waits for room. Such a frame skips no output.
    pub patient: bool,
}

impl Route {
    pub fn new(input: &Input, targets: Arc<Targets>) -> Result<Arc<Self>> {
        if input.time_base != targets.time_base {
            return Err(Error::config("time base", format!("it must stay {} in mid-stream", targets.time_base)));
        }
        if input.queue_depth > targets.queue_depth {
            return Err(Error::config(
                "queue depth",
                format!("it can't grow beyond {} in mid-stream", targets.queue_depth),
            ));
        }
        let format = input.format();
        let conversions = targets
            .outputs
            .iter()
            .map(|(target, place, transform)| Ok((Conversion::new(&format, target, transform)?, *place)));
        Ok(Arc::new(Self {
            format,
            conversions: conversions.collect::<Result<_>>()?,
            // Aligned rows let both backends use their widest loads.
            copy_layout: Layout::aligned(format.pixels, format.size, 64),
            lease_layout: input.lease_layout()?,
            queue_depth: input.queue_depth,
            idle_lane: Mutex::new(None),
            targets,
        }))
    }

    pub fn needs_neighbours(&self) -> bool {
        self.conversions.iter().any(|(conversion, _)| conversion.needs_neighbours())
    }

    pub fn slot_count(&self) -> usize {
        // A frame that is converted where it lies keeps its slot for as long as it is a neighbour.
        self.queue_depth + if self.needs_neighbours() { NEIGHBOURS } else { 0 }
    }

    pub fn slots(&self) -> Result<Pool> {
        let slot = || Ok((self.targets.backend.allocate(Place::Host, self.slot_bytes())?, None));
        Pool::new(self.format, self.copy_layout, self.slot_count(), slot)
    }

    /// Loads the kernels and allocates what they need, unless a lane is waiting already.
    pub fn take_lane(&self) -> Result<Box<dyn Lane>> {
        let idle = self.idle_lane.lock().take();
        idle.map_or_else(|| self.targets.backend.lane(self.slot_bytes(), &self.conversions), Ok)
    }

    /// Keeps a lane that has no work left, for when frames of this format next come.
    pub fn park(&self, lane: Box<dyn Lane>) {
        *self.idle_lane.lock() = Some(lane);
    }

    fn slot_bytes(&self) -> usize {
        self.copy_layout.bytes().max(self.lease_layout.bytes())
    }
}
