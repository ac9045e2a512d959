//! The backend that needs no GPU. It gives the same bytes as the CUDA kernels.

mod backend;
pub mod convert;
pub mod copy;
pub mod fast;

pub use backend::CpuBackend;
pub use convert::Converter;
