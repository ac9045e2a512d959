//! `vidlane record`, as a user runs it, against cameras on loopback. Every picture carries its number.

#![cfg(feature = "cli")]

#[path = "../recording/disk.rs"]
mod disk;
#[path = "../rtsp/mod.rs"]
mod rtsp;
#[path = "../cli/studio.rs"]
#[allow(dead_code)]
mod studio;

mod crashes;
mod devices;
mod mjpeg;
mod network;
mod passwords;
mod recorder;
mod settings;
mod soak;
mod sources;
mod troubles;
mod watching;
