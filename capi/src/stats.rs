//! What became of every frame.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::ptr;

use crate::pipeline::{on, vidlane_pipeline};
use crate::read::{growable, write};
use crate::status::{Failure, Outcome, c_path, c_text, status_of, vidlane_status};

/// A pipeline's counts at one moment. offered = accepted + the three kinds of refusal.
#[repr(C)]
pub struct vidlane_stats {
    pub size: usize,
    pub offered: u64,
    pub accepted: u64,
    pub refused_full: u64,
    pub refused_bad_frame: u64,
    pub refused_closed: u64,
    /// Accepted frames that "drop-oldest" took out of the queue again.
    pub evicted: u64,
    /// Frames whose time repeated or stepped back, and was replaced.
    pub rebased: u64,
    /// Samples of sound. One sample of every channel counts once.
    pub sound_offered: u64,
    pub sound_refused: u64,
    /// Those that have been stopped included.
    pub output_count: usize,
}

/// One output's counts. At every moment, offered = encoded + dropped + failed + in_flight.
///
/// Its strings last until this thread next asks for an output's or a tee's counts.
#[repr(C)]
pub struct vidlane_output_stats {
    pub size: usize,
    /// The frames offered while it ran, and one more for each later field that became a frame of its own.
    pub offered: u64,
    /// Frames that the file or callback has taken. In a crash-safe file, they have reached the disk.
    pub encoded: u64,
    /// Frames that were refused, evicted or skipped.
    pub dropped: u64,
    /// Accepted frames that an error, a full disk or an abort kept from it.
    pub failed: u64,
    pub in_flight: u64,
    /// Accepted frames that it had no room for.
    pub skipped: u64,
    /// Pauses that were longer than the container can store.
    pub shortened_pauses: u64,
    pub bytes: u64,
    /// Accepted samples of sound that it left out.
    pub sound_dropped: u64,
    /// What the encoder aims at, or 0.
    pub bitrate: u64,
    pub encoder: *const c_char,
    /// How many crash-safe files or segments it has started, and the latest, or NULL.
    pub files: u64,
    pub file: *const c_char,
    /// How often it has been unable to write, as with a full disk, and why it is now, or NULL. It keeps trying.
    pub outages: u64,
    pub outage: *const c_char,
    pub tee_count: usize,
    /// Whether vidlane_stop_output() has been called.
    pub stopped: bool,
    /// VIDLANE_OK and NULL, unless it has failed.
    pub status: vidlane_status,
    pub error: *const c_char,
}

/// One tee's counts. An `on_packet` tee comes before the live ones.
#[repr(C)]
pub struct vidlane_tee_stats {
    pub size: usize,
    /// The packets that it missed.
    pub missed: u64,
    /// As in vidlane_output_stats.
    pub outage: *const c_char,
}

growable!(vidlane_stats: output_count, vidlane_output_stats: error, vidlane_tee_stats: outage);

/// Keeps strings until this thread's next call of it.
fn keep<const N: usize>(texts: [Option<CString>; N]) -> [*const c_char; N] {
    thread_local!(static KEPT: RefCell<Vec<Option<CString>>> = RefCell::default());
    let pointers = texts.each_ref().map(|text| text.as_ref().map_or(ptr::null(), |text| text.as_ptr()));
    KEPT.set(texts.into());
    pointers
}

fn nth<T>(what: &str, all: Vec<T>, number: usize) -> Outcome<T> {
    let count = all.len();
    all.into_iter().nth(number).ok_or_else(|| Failure::invalid(what, format!("{number}: there are {count}, from 0")))
}

/// [capture] Fills in the counts so far. Set the struct's `size` first. It allocates a little.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_get_stats(
    pipeline: Option<&vidlane_pipeline>,
    stats: *mut vidlane_stats,
) -> vidlane_status {
    on(pipeline, |it| {
        let now = it.pipeline.stats();
        let filled = vidlane_stats {
            size: 0,
            offered: now.offered,
            accepted: now.accepted,
            refused_full: now.refused.full,
            refused_bad_frame: now.refused.bad_frame,
            refused_closed: now.refused.closed,
            evicted: now.evicted,
            rebased: now.rebased,
            sound_offered: now.sound_offered,
            sound_refused: now.sound_refused,
            output_count: now.outputs.len(),
        };
        // SAFETY: the crate's contract.
        unsafe { write(stats, filled) }
    })
}

/// [capture] The same for one output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_get_output_stats(
    pipeline: Option<&vidlane_pipeline>,
    output: usize,
    stats: *mut vidlane_output_stats,
) -> vidlane_status {
    on(pipeline, |it| {
        let now = nth("output", it.pipeline.stats().outputs, output)?;
        let [encoder, file, outage, error] = keep([
            Some(c_text(&now.encoder)),
            now.file.as_deref().map(c_path),
            now.outage.as_ref().map(c_text),
            now.error.as_ref().map(c_text),
        ]);
        let filled = vidlane_output_stats {
            size: 0,
            offered: now.offered,
            encoded: now.encoded,
            dropped: now.dropped,
            failed: now.failed,
            in_flight: now.in_flight,
            skipped: now.skipped,
            shortened_pauses: now.shortened_pauses,
            bytes: now.bytes,
            sound_dropped: now.sound_dropped,
            bitrate: now.bitrate.unwrap_or(0),
            encoder,
            files: now.files,
            file,
            outages: now.outages,
            outage,
            tee_count: now.tees.len(),
            stopped: now.stopped,
            status: now.error.as_ref().map(status_of).unwrap_or_default(),
            error,
        };
        // SAFETY: the crate's contract.
        unsafe { write(stats, filled) }
    })
}

/// [capture] The same for one of an output's tees.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_get_tee_stats(
    pipeline: Option<&vidlane_pipeline>,
    output: usize,
    tee: usize,
    stats: *mut vidlane_tee_stats,
) -> vidlane_status {
    on(pipeline, |it| {
        let now = nth("tee", nth("output", it.pipeline.stats().outputs, output)?.tees, tee)?;
        let [outage] = keep([now.outage.map(c_text)]);
        // SAFETY: the crate's contract.
        unsafe { write(stats, vidlane_tee_stats { size: 0, missed: now.missed, outage }) }
    })
}
