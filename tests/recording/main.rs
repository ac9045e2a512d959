//! Crash-safe files, segments, frame logs, live outputs and sound, through the public API.

#![cfg(feature = "cli")]

mod crashes;
mod faults;
mod frame_log;
mod holder;
mod live;
mod reordering;
mod retention;
mod segments;
mod shelf;
mod sound;
#[path = "../support/mod.rs"]
mod support;
