//! NVENC, called directly on our device surfaces.

#![allow(unsafe_code)]

use std::path::Path;
use std::sync::Arc;

use crate::cuda::Context;
use crate::error::{Result, Unavailable};
use crate::stage::{EncodeRequest, Encoder};

/// Opens a session on the calling thread, which must then drive and drop it.
///
/// `library` replaces the driver's own. With no context the surfaces are on the host, which only a stand-in library
/// takes.
pub fn open(
    _library: Option<&Path>,
    _context: Option<&Arc<Context>>,
    _request: &EncodeRequest,
) -> Result<Box<dyn Encoder>> {
    Err(Unavailable::NvencLibraryMissing.into())
}
