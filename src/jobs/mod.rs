//! Whole tasks, as the command runs them.

#[cfg(feature = "ffmpeg")]
pub mod batch;
#[cfg(feature = "cli")]
pub mod bench;
pub mod bench_kernels;
#[cfg(feature = "cli")]
pub mod doctor;
#[cfg(feature = "queue")]
pub mod queue;
#[cfg(feature = "ffmpeg")]
pub mod transcode;
