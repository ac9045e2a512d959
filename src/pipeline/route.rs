//! How frames of one format reach the outputs. A change of format makes a new route, and changes nothing else.

use std::sync::Arc;

use crate::config::{Input, Transform};
use crate::error::{Error, Result};
use crate::plan::picture::Conversion;
use crate::stage::{Backend, Lane, PictureMut, Place, Pool};
use crate::video::{Layout, Rational, VideoFormat};

/// What stays the same for the life of a pipeline.
pub struct Targets {
    pub backend: Arc<dyn Backend>,
    pub time_base: Rational,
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
            targets,
        }))
    }

    pub fn needs_neighbours(&self) -> bool {
        self.conversions.iter().any(|(conversion, _)| conversion.needs_neighbours())
    }

    pub fn slot_count(&self) -> usize {
        // The CPU converts straight from the slots, so its neighbours are slots too.
        let neighbours = self.needs_neighbours() && self.targets.backend.place() == Place::Host;
        self.queue_depth + if neighbours { 2 } else { 0 }
    }

    pub fn slots(&self) -> Result<Pool> {
        let slot = || Ok((self.targets.backend.allocate(Place::Host, self.slot_bytes())?, None));
        Pool::new(self.format, self.copy_layout, self.slot_count(), slot)
    }

    pub fn lane(&self) -> Result<Box<dyn Lane>> {
        self.targets.backend.lane(self.slot_bytes(), &self.conversions)
    }

    fn slot_bytes(&self) -> usize {
        self.copy_layout.bytes().max(self.lease_layout.bytes())
    }
}
