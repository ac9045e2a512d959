//! An H.264 encoder in CUDA kernels, for the GPUs that have no NVENC. `docs/encoder.md` explains the design.
//!
//! The kernels in `kernels/h264` do all that touches samples. [`encoder`] queues them on a [`device`], with the buffers
//! of a [`job`]. Between pictures, [`cuts`] picks the keyframes and [`rate`] the quantiser, and [`headers`] writes what
//! goes around a slice.

mod bits;
mod cuts;
mod device;
mod encoder;
mod gpu;
mod headers;
#[cfg(feature = "host-kernels")]
mod host;
mod job;
mod level;
mod rate;

use std::any::Any;
use std::sync::Arc;

use self::device::Device;
pub use self::encoder::H264;
pub use self::gpu::surfaces;
use crate::config::{Codec, RateControl};
use crate::cuda::GpuBackend;
use crate::error::{Error, Result};
use crate::stage::{Backend, EncodeRequest};
use crate::video::PixelFormat;

/// As `--encoder` takes it.
const NAME: &str = "cuda";

const MAX_SIDE: u32 = 4096;

/// Opens an encoder for this backend's surfaces. The CPU backend needs the `host-kernels` feature.
pub fn open(backend: &Arc<dyn Backend>, request: &EncodeRequest) -> Result<H264> {
    check(request)?;
    let device: Box<dyn Device> = match (&**backend as &dyn Any).downcast_ref::<GpuBackend>() {
        Some(backend) => Box::new(gpu::Gpu::new(backend.context())?),
        #[cfg(feature = "host-kernels")]
        None => Box::new(host::Host),
        #[cfg(not(feature = "host-kernels"))]
        None => return Err(refuse("takes frames only from the GPU backend", "leave the backend on `auto`")),
    };
    H264::new(device, &**backend, request)
}

/// Fails for what the encoder can't make.
pub fn check(request: &EncodeRequest) -> Result<()> {
    let (settings, pixels, size) = (&request.settings, request.format.pixels, request.format.size);
    if request.codec != Some(Codec::H264) {
        Err(refuse("makes only H.264", "choose that codec"))
    } else if settings.rate_control == RateControl::Lossless {
        Err(refuse("has no lossless mode", "choose a quality"))
    } else if pixels != PixelFormat::I420 {
        Err(refuse(&format!("can't encode {pixels}"), "choose 4:2:0 at 8 bits"))
    } else if size.width % 2 == 1 || size.height % 2 == 1 || size.width.max(size.height) > MAX_SIDE {
        Err(refuse(&format!("can't encode a {size} picture"), &format!("scale it to even sides of up to {MAX_SIDE}")))
    } else if settings.b_frames.unwrap_or(0) > 0 || settings.lookahead.unwrap_or(0) > 0 {
        Err(refuse("has no B-frames or lookahead", "leave them out"))
    } else {
        Ok(())
    }
}

fn refuse(what: &str, fix: &str) -> Error {
    Error::unsupported(format!("the CUDA encoder {what}"), format!("{fix}, or use a software encoder"))
}

fn failure(problem: impl Into<String>) -> Error {
    Error::encoder(NAME, problem)
}
