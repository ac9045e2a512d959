//! Records cameras, for as long as it takes, into files that survive a crash.
//!
//! A [`Channel`] is a camera's settings and its report. While it is [`running`], a thread plays its [`source`] into its
//! [`recording`] and its [`taps`]. It connects again for ever, unless its settings can't work, and shares nothing with
//! the other cameras but the engine and the pace of an account's logins. The command has a [`recorder`] of many, and the
//! [`library`] gives them out one by one.

mod channel;
mod copy;
mod decoding;
mod early_audio;
mod gaps;
mod library;
mod network;
mod options;
#[cfg(feature = "cli")]
mod recorder;
mod recording;
mod running;
mod source;
mod taps;
mod trial;
mod trigger;

pub use channel::{CameraReport, CameraSettings, CameraState, Channel, Loss, SourceOptions};
pub use library::{Camera, CameraOptions, CameraStats};
#[cfg(feature = "cli")]
pub use recorder::{Recorder, Roster};
pub use taps::{Tap, TapOptions};
pub use trigger::send_trigger;
