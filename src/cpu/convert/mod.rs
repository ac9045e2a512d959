//! Runs a planned conversion on the CPU.

use crate::error::{Error, Result};
use crate::plan::picture::Conversion;
use crate::video::{Planes, PlanesMut, Window};

/// A conversion, ready to run on the CPU.
pub struct Converter {}

impl Converter {
    /// Prepares a conversion that may use up to `threads` cores.
    pub fn new(conversion: &Conversion, _threads: usize) -> Result<Self> {
        Err(Error::unsupported(format!("the CPU can't convert {conversion}"), "use another format"))
    }

    /// Writes one picture.
    pub fn convert(&mut self, _source: Window<Planes<'_>>, _target: PlanesMut<'_>) {}
}
