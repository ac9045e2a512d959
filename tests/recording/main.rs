//! Crash-safe files, segments, frame logs, live outputs and sound, through the public API.

#![cfg(feature = "cli")]

mod crashes;
mod disk;
mod faults;
mod frame_log;
mod live;
mod retention;
#[allow(dead_code, reason = "the pipeline's tests use the rest")]
#[path = "../pipeline/rig.rs"]
mod rig;
#[path = "../rtsp/mod.rs"]
mod rtsp;
mod segments;
mod shelf;
mod sound;
