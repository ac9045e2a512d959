//! Cameras that vidlane connects to itself.

use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;
use std::ptr;
use std::time::UNIX_EPOCH;

use vidlane::{Camera, CameraOptions, CameraStats, FinishedSegment, Tap, TapOptions};

use crate::engine::vidlane_engine;
use crate::read::{Builder, Text, given, hand_out, seconds, set, values};
use crate::reader::{Owned, frames_to_c, give, options_at, vidlane_frames, vidlane_read_options};
use crate::status::{c_path, c_text, free, guard, vidlane_status};

/// Any source of `vidlane record`, which is recorded and gives RGB frames over one connection. It connects again for
/// ever. It needs a library that was built with FFmpeg. Any thread may call it.
pub struct vidlane_camera(Camera);

/// A camera's frames as RGB.
pub struct vidlane_camera_tap(Tap);

/// One of a camera's options, named as `vidlane record` names it, without the dashes.
#[repr(C)]
pub struct vidlane_option {
    pub name: Text,
    pub value: Text,
}

/// How a camera is faring. At every moment, offered = encoded + dropped + failed + idle + in_flight.
#[repr(C)]
pub struct vidlane_camera_stats {
    pub size: usize,
    /// "connecting", "recording", "stalled", "failing", "ended" or "failed". Later versions may add states.
    pub state: *const c_char,
    /// Why it is not recording, or NULL.
    pub trouble: *const c_char,
    pub offered: u64,
    /// Frames that are safe on the disk, whether they were copied or encoded again.
    pub encoded: u64,
    pub dropped: u64,
    pub failed: u64,
    /// Frames that belonged to no event.
    pub idle: u64,
    pub in_flight: u64,
    /// Frames that never reached the recording, and those that came with errors.
    pub lost: u64,
    pub damaged: u64,
    pub connections: u64,
    pub segments: u64,
    /// The latest segment, and what does the work. Each is NULL if there is none.
    pub file: *const c_char,
    pub decoder: *const c_char,
    pub encoder: *const c_char,
    /// What it has had to leave out or do otherwise, as lines for people.
    pub warnings: *const *const c_char,
    pub warning_count: usize,
}

/// A segment that is whole and synced, and that will not change again.
#[repr(C)]
pub struct vidlane_finished_segment {
    pub size: usize,
    pub path: *const c_char,
    /// When its first frame was captured, in seconds since 1970, and the seconds from then to its end.
    pub start: f64,
    pub duration: f64,
    pub frames: u64,
}

/// cbindgen:ignore
type OwnedStats = Owned<vidlane_camera_stats, (Vec<CString>, Vec<*const c_char>)>;
/// cbindgen:ignore
type OwnedSegment = Owned<vidlane_finished_segment, CString>;

fn stats_to_c(stats: &CameraStats) -> *const vidlane_camera_stats {
    let mut texts = Vec::new();
    let mut keep = |text: Option<CString>| {
        let address = text.as_ref().map_or(ptr::null(), |text| text.as_ptr());
        texts.extend(text);
        address
    };
    let warnings: Vec<_> = stats.warnings.iter().map(|line| keep(Some(c_text(line)))).collect();
    let shown = vidlane_camera_stats {
        size: size_of::<vidlane_camera_stats>(),
        state: keep(Some(c_text(stats.state))),
        trouble: keep(stats.trouble.as_ref().map(c_text)),
        offered: stats.offered,
        encoded: stats.encoded,
        dropped: stats.dropped,
        failed: stats.failed,
        idle: stats.idle,
        in_flight: stats.in_flight,
        lost: stats.lost,
        damaged: stats.damaged,
        connections: stats.connections,
        segments: stats.segments,
        file: keep(stats.file.as_deref().map(c_path)),
        decoder: keep(stats.decoder.as_ref().map(c_text)),
        encoder: keep(stats.encoder.as_ref().map(c_text)),
        warnings: warnings.as_ptr(),
        warning_count: warnings.len(),
    };
    OwnedStats { shown, kept: (texts, warnings) }.hand_out()
}

fn segment_to_c(segment: FinishedSegment) -> *const vidlane_finished_segment {
    let path = c_path(&segment.path);
    let shown = vidlane_finished_segment {
        size: size_of::<vidlane_finished_segment>(),
        path: path.as_ptr(),
        start: segment.start.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
        duration: segment.duration.as_secs_f64(),
        frames: segment.frames,
    };
    OwnedSegment { shown, kept: path }.hand_out()
}

/// [slow] Checks the settings and the folder, and starts to connect. With no "output", it only feeds its taps.
///
/// It doesn't wait for the camera, so a wrong address or login shows in its stats. It may outlive its engine.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_camera_open(
    engine: Option<&vidlane_engine>,
    name: Text,
    source: Text,
    options: *const vidlane_option,
    option_count: usize,
    camera: Option<&mut MaybeUninit<Option<Box<vidlane_camera>>>>,
) -> vidlane_status {
    let open = || {
        given("options", (!options.is_null() || option_count == 0).then_some(()))?;
        let mut settings = CameraOptions::new();
        // SAFETY: the crate's contract.
        for vidlane_option { name, value } in unsafe { values(options, option_count) } {
            settings = match &*given("option's name", name.get())? {
                "output" => settings.output(given("option's value", value.path())?),
                name => settings.option(name, given("option's value", value.get())?)?,
            };
        }
        let engine = &given("engine", engine)?.engine;
        Ok(vidlane_camera(Camera::open(
            engine,
            &given("name", name.get())?,
            given("source", source.path())?,
            &settings,
        )?))
    };
    guard(|| hand_out(camera, open))
}

/// [capture] Has the time from "pre-roll" before now to "post-roll" after it recorded.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_camera_trigger(camera: Option<&vidlane_camera>) -> vidlane_status {
    guard(|| Ok(given("camera", camera)?.0.trigger()?))
}

/// [capture] The stats are the caller's to free.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_camera_get_stats(
    camera: Option<&vidlane_camera>,
    stats: Option<&mut MaybeUninit<*const vidlane_camera_stats>>,
) -> vidlane_status {
    give(stats, || Ok(stats_to_c(&given("camera", camera)?.0.stats())))
}

/// [slow] Waits up to `timeout` seconds for a segment to be finished, and gives NULL if none is. It is the caller's to free.
///
/// It returns VIDLANE_CLOSED once the camera has ended and all its segments have been given.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_camera_next_segment(
    camera: Option<&vidlane_camera>,
    timeout: f64,
    segment: Option<&mut MaybeUninit<*const vidlane_finished_segment>>,
) -> vidlane_status {
    give(segment, || {
        let finished = given("camera", camera)?.0.next_segment(seconds("timeout", timeout)?.unwrap_or_default())?;
        Ok(finished.map_or(ptr::null(), segment_to_c))
    })
}

/// [slow] Disconnects, and returns once the last segment is whole. Its stats and its segments can still be had.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_camera_finish(camera: Option<&vidlane_camera>) -> vidlane_status {
    guard(|| Ok(given("camera", camera)?.0.finish().map(drop)?))
}

/// [slow] Finishes it first, if need be. Its taps and their frames may outlive it.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_camera_free(camera: Option<Box<vidlane_camera>>) {
    free(camera);
}

/// [slow] Gives the camera's frames from now on or, if it is copied, from its next keyframe. `options` may be NULL.
///
/// `rate` is the most frames a second, or 0 for all. Once `queue_depth` frames wait, the oldest is dropped. 0 means 2.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_camera_tap_open(
    camera: Option<&vidlane_camera>,
    options: *const vidlane_read_options,
    rate: f64,
    queue_depth: usize,
    tap: Option<&mut MaybeUninit<Option<Box<vidlane_camera_tap>>>>,
) -> vidlane_status {
    let open = || {
        // SAFETY: the crate's contract.
        let options = TapOptions::new(unsafe { options_at(options) }?);
        let options = options.with(set(rate), TapOptions::rate).with(set(queue_depth), TapOptions::queue_depth);
        Ok(vidlane_camera_tap(given("camera", camera)?.0.tap(&options)?))
    };
    guard(|| hand_out(tap, open))
}

/// [slow] Waits up to `timeout` seconds for a frame, and gives NULL if none comes. Its time is in seconds since 1970.
///
/// It returns VIDLANE_CLOSED once the camera has ended and all its frames have been given.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_camera_tap_next(
    tap: Option<&vidlane_camera_tap>,
    timeout: f64,
    frames: Option<&mut MaybeUninit<*const vidlane_frames>>,
) -> vidlane_status {
    give(frames, || {
        let next = given("tap", tap)?.0.next(seconds("timeout", timeout)?.unwrap_or_default())?;
        Ok(next.map_or(ptr::null(), frames_to_c))
    })
}

/// [capture] How many frames it has missed, as they were not taken in time or could not be decoded.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_camera_tap_dropped(tap: Option<&vidlane_camera_tap>) -> u64 {
    tap.map_or(0, |tap| tap.0.dropped())
}

/// [slow]
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_camera_tap_free(tap: Option<Box<vidlane_camera_tap>>) {
    free(tap);
}

/// [capture]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_camera_stats_free(stats: *const vidlane_camera_stats) {
    // SAFETY: the crate's contract.
    unsafe { OwnedStats::free(stats) };
}

/// [capture]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn vidlane_finished_segment_free(segment: *const vidlane_finished_segment) {
    // SAFETY: the crate's contract.
    unsafe { OwnedSegment::free(segment) };
}
