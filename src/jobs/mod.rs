//! Whole tasks, as the command runs them.

pub mod bench_kernels;
pub mod doctor;
pub mod transcode;
