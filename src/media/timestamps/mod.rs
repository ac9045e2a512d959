//! The one model of time. It puts all of a programme's tracks on a clock that only rises, and keeps them in step.
//!
//! A *leap* is a timestamp that is earlier than the one before it, or much later. What a leap means depends on what the
//! other tracks do:
//!
//! | what is seen | it is | what is done |
//! | --- | --- | --- |
//! | a few timestamps leap, and the next ones are back | an outlier | they are put between their neighbours |
//! | every track steps back | a discontinuity | all are shifted by one amount, so that none overlaps itself |
//! | every track leaps ahead | a pause | it is kept, unless the source's clock may jump or the output can't store it |
//! | one track is away while the others go on | a gap | it is kept |
//! | one track leaps, but its packets come as steadily as before | a step of its own clock | it alone is shifted |
//! | one track steps back by up to [`LONGEST_OVERLAP`] | an overlap | its timestamps hold |
//!
//! The three kinds of source differ only in what they can know when they must decide. A file's [`ProgrammeClock`] reads
//! ahead. A [`CameraClock`] can't, but it knows when each packet arrived. Frames and audio that a caller pushes come
//! with neither, so the [`FrameClock`] decides at once and the [`AudioClock`] follows it.

mod camera;
mod drift;
mod feed;
mod programme;
#[cfg(test)]
mod tests;

pub use camera::CameraClock;
pub use feed::{AudioClock, FrameClock};
pub use programme::ProgrammeClock;

/// In microseconds, as are all times in this module that aren't called ticks.
pub const SECOND: i64 = 1_000_000;

/// A track that steps back by no more than this overlaps itself, as where a part ends with one track longer than another.
pub const LONGEST_OVERLAP: i64 = SECOND;

/// A timestamp that is more than this after the one before it has leapt ahead.
pub const LEAP: i64 = 2 * SECOND;
