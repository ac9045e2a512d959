//! NVENC, tested against the double in `tests/nvenc_double`, and the double's own strictness.
//!
//! Plain `cargo test` builds the double. Before `cargo test --test nvenc`, run `cargo build --example nvenc_double`.

#![cfg(target_os = "linux")]

mod client;
#[cfg(feature = "cli")]
mod device;
mod device_rules;
mod double;
mod encoding;
mod faults;
#[cfg(feature = "ffmpeg")]
mod files;
#[cfg(feature = "ffmpeg")]
mod recording;
mod rig;
mod settings;
mod strictness;
#[path = "../support/mod.rs"]
mod support;
mod video;
