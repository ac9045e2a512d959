//! The `vidlane` command, as a user runs it. FFmpeg's programs make the inputs and read the outputs.

#![cfg(feature = "cli")]

mod alpha;
mod audio;
mod batches;
mod bench;
mod boxes;
mod browser;
mod captions;
mod caveats;
mod covers;
mod cutting;
mod damage;
mod decoders;
mod doctor;
mod encoders;
mod errors;
mod everyday_gpu;
mod fields;
mod gpus;
mod hdr;
mod images;
mod inputs;
mod joining;
mod ladders;
mod languages;
mod library;
mod manual;
mod muxing;
mod numbered;
mod pipes;
mod probe;
mod profiles;
#[cfg(feature = "queue")]
mod queue;
mod remux;
mod safety;
mod scripts;
mod shapes;
mod signals;
mod sizes;
mod spans;
mod startup;
mod subtitles;
#[path = "../support/mod.rs"]
mod support;
mod time;
mod tracks;
mod transcode;
mod uneven;
mod views;
