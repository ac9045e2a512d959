//! Whole tasks, as the command runs them.

#[cfg(feature = "ffmpeg")]
pub mod batch;
#[cfg(feature = "cli")]
pub mod bench;
pub mod bench_kernels;
#[cfg(feature = "cli")]
pub mod doctor;
#[cfg(feature = "cli")]
mod outcome;
#[cfg(feature = "queue")]
pub mod queue;
#[cfg(feature = "ffmpeg")]
pub mod transcode;

#[cfg(feature = "cli")]
pub use outcome::Outcome;

/// Such as `1 frame` or `2 frames`.
pub fn counted(count: impl std::fmt::Display, thing: &str) -> String {
    let count = count.to_string();
    format!("{count} {thing}{}", if count == "1" { "" } else { "s" })
}
