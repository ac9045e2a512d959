//! The `vidlane` command, as a user runs it. FFmpeg's programs make the inputs and read the outputs.

#![cfg(feature = "cli")]

mod bench;
mod doctor;
mod encoders;
mod errors;
mod signals;
mod studio;
mod tracks;
mod transcode;
