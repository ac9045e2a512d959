//! `vidlane record`, as a user runs it, against cameras on loopback. Every picture carries its number.

#![cfg(feature = "cli")]

mod copying;
mod crashes;
mod devices;
mod events;
mod export;
mod impossible;
mod library;
mod logins;
mod mjpeg;
mod network;
mod passwords;
mod recorder;
mod reloading;
mod scripted;
mod settings;
mod soak;
mod sources;
#[path = "../support/mod.rs"]
mod support;
mod tls;
mod troubles;
mod unread;
mod watching;
