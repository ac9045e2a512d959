//! The clock of a camera: microseconds since 1970, UTC. It outlasts the camera's connections.
//!
//! A connection's first frame is placed when it arrived, and the rest follow at the camera's own intervals. A leap is
//! a gap if as much time has really passed, and otherwise a step of that track's clock.

use std::time::{Duration, Instant, SystemTime};

use super::drift::DriftControl;
use super::{LEAP, LONGEST_OVERLAP, SECOND};

/// Two tracks whose clocks step by amounts this close have taken the same step.
const SAME_STEP: i64 = SECOND / 4;
/// Audio that arrives further than [`LEAP`] from its video for this long is on a clock of its own.
const ASTRAY: Duration = Duration::from_secs(1);
/// Steps that are further apart than this have nothing to do with each other.
const SETTLING: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct CameraClock {
    video: Option<Track>,
    audio: Option<Track>,
    /// The latest time that a frame was given.
    placed: i64,
    audio_astray_since: Option<Instant>,
    drift: Option<DriftControl>,
}

/// One track of one connection.
#[derive(Clone, Copy)]
struct Track {
    /// What is added to its own times, and what that was before its latest step.
    offset: i64,
    former_offset: i64,
    stepped: Option<Instant>,
    /// The latest packet's own time, and its distance from the one before.
    latest: i64,
    interval: i64,
    arrived: Instant,
    /// How much later than usual its packets arrive, as after a stall of the network.
    lag: i64,
}

impl CameraClock {
    /// Says that a new connection begins.
    pub fn reconnect(&mut self) {
        *self = Self { placed: self.placed, ..Self::default() };
    }

    /// Whether a frame's time goes on from the one before.
    pub fn continues(&self, own: i64, arrived: Instant) -> bool {
        self.video.is_some_and(|video| video.continues(own, arrived))
    }

    /// Places a network camera's frame, and keeps that camera's clock near the recorder's.
    pub fn remote_video(&mut self, own: i64, arrived: Instant) -> i64 {
        let placed = self.video(own, arrived);
        if let Some((video, drift)) = self.video.zip(self.drift.as_mut()) {
            let correction = drift.correction(placed, video.interval, arrived);
            for track in self.video.iter_mut().chain(&mut self.audio) {
                track.offset = track.offset.wrapping_add(correction);
                track.former_offset = track.former_offset.wrapping_add(correction);
            }
        }
        placed
    }

    /// Places a frame that a driver has stamped.
    pub fn video(&mut self, own: i64, arrived: Instant) -> i64 {
        if let Some(video) = &mut self.video {
            video.follow(own, arrived, self.audio);
        }
        self.counted_video(own, arrived)
    }

    /// Places a frame whose time comes from counting frames, and so never leaps.
    pub fn counted_video(&mut self, own: i64, arrived: Instant) -> i64 {
        let video = self.video.get_or_insert_with(|| {
            let utc = (SystemTime::now() - arrived.elapsed()).duration_since(SystemTime::UNIX_EPOCH);
            let utc = utc.unwrap_or_default().as_micros() as i64;
            self.drift = Some(DriftControl::new(arrived, utc));
            Track::new(utc.max(self.placed + 1000).wrapping_sub(own), own, arrived)
        });
        // Frames that overlap earlier ones share a time, and the pipeline spreads them out.
        self.placed = self.placed.max(own.wrapping_add(video.offset));
        self.placed
    }

    /// `None` before the connection's first frame.
    pub fn audio(&mut self, own: i64, arrived: Instant) -> Option<i64> {
        let video = self.video?;
        let audio = self.audio.get_or_insert(Track::new(video.offset, own, arrived));
        audio.follow(own, arrived, Some(video));
        // This finds a clock that was apart from the start, or has crept away.
        let since_video = arrived.saturating_duration_since(video.arrived);
        let due = video.latest.wrapping_add(video.offset).saturating_add(since_video.as_micros() as i64);
        let distance = own.wrapping_add(audio.offset).saturating_sub(due);
        if distance.unsigned_abs() <= LEAP as u64 {
            self.audio_astray_since = None;
        } else if since_video < ASTRAY && arrived - *self.audio_astray_since.get_or_insert(arrived) >= ASTRAY {
            audio.step_to(due.wrapping_sub(own), [Some(video.offset), None]);
        }
        Some(own.wrapping_add(audio.offset))
    }
}

impl Track {
    fn new(offset: i64, own: i64, arrived: Instant) -> Self {
        Self { offset, former_offset: offset, stepped: None, latest: own, interval: 0, arrived, lag: 0 }
    }

    fn elapsed(&self, arrived: Instant) -> i64 {
        arrived.saturating_duration_since(self.arrived).as_micros() as i64
    }

    fn continues(&self, own: i64, arrived: Instant) -> bool {
        let longest = self.interval.max(self.elapsed(arrived) + self.lag).saturating_add(SECOND);
        (-LONGEST_OVERLAP..=longest).contains(&own.saturating_sub(self.latest))
    }

    fn follow(&mut self, own: i64, arrived: Instant, other: Option<Self>) {
        let elapsed = self.elapsed(arrived);
        if self.continues(own, arrived) {
            let step = own - self.latest;
            // The lag fades, or a slow clock would add to it for ever.
            self.lag = (self.lag + elapsed - elapsed / 100 - step).max(0);
            self.interval = step.clamp(1, SECOND);
        } else {
            let passed = if elapsed > self.interval + SECOND / 2 { elapsed } else { self.interval.max(1000) };
            // Both tracks may have stepped alike, or this one may be back from an outlier.
            let has_just_stepped = |track: &Self| track.stepped.is_some_and(|then| then + SETTLING > self.arrived);
            let shared = other
                .filter(has_just_stepped)
                .map(|other| self.offset.wrapping_add(other.offset).wrapping_sub(other.former_offset));
            let former = has_just_stepped(self).then_some(self.former_offset);
            let due = self.latest.wrapping_add(self.offset).wrapping_add(passed);
            self.step_to(due.wrapping_sub(own), [shared, former]);
            self.stepped = Some(arrived);
        }
        self.latest = own;
        self.arrived = arrived;
    }

    /// Goes on at this offset, or at one of the `likely` ones if that is close to it.
    fn step_to(&mut self, offset: i64, likely: [Option<i64>; 2]) {
        let offset = likely.into_iter().flatten().find(|it| it.abs_diff(offset) < SAME_STEP as u64).unwrap_or(offset);
        self.former_offset = std::mem::replace(&mut self.offset, offset);
    }
}
