//! vidlane's C ABI: a thin layer over the public Rust API. The comments on what is exported become include/vidlane.h.
//!
//! # Safety
//!
//! Every function asks the same of its caller: each pointer is null or points to a live value of its type, each string
//! ends in NUL, each struct is as long as its `size` says, and the rules on threads in the header are kept. A pointer
//! arrives as an `Option` of a reference or a box wherever it can, so that the code behind it needs no `unsafe`.

#![allow(non_camel_case_types, clippy::missing_safety_doc)]

// In the order of the header. The blank lines keep rustfmt from sorting them.
mod status;

mod log;

mod engine;

mod input;

mod transform;

mod output;

mod pipeline;

mod feed;

mod buffer;

mod tap;

mod stats;

#[cfg(feature = "ffmpeg")]
mod transcode;

#[cfg(feature = "ffmpeg")]
mod reader;

#[cfg(feature = "ffmpeg")]
mod camera;

mod read;

#[cfg(test)]
#[cfg(target_pointer_width = "64")]
mod layout;
