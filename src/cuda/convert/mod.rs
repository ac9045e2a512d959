//! Runs a planned conversion in CUDA kernels.

use std::sync::Arc;

use super::{Context, Stream};
use crate::error::{Error, Result};
use crate::plan::picture::Conversion;
use crate::video::{DevicePlanes, Window};

/// A conversion, with its kernels loaded.
pub struct Converter {}

impl Converter {
    /// Loads the kernels that the conversion needs.
    pub fn new(_context: &Arc<Context>, conversion: &Conversion) -> Result<Self> {
        Err(Error::unsupported(format!("the GPU can't convert {conversion}"), "use the CPU backend"))
    }

    /// Queues the kernels that write one picture.
    ///
    /// # Safety
    ///
    /// The planes must have the conversion's formats. They and `self` must live until the stream has run the kernels,
    /// and every call must use the same stream.
    pub unsafe fn enqueue(
        &mut self,
        _stream: &Stream,
        _source: Window<DevicePlanes>,
        _target: DevicePlanes,
    ) -> Result<()> {
        Ok(())
    }
}
