//! Finds what a camera's segments hold of a stretch of time, by reading their packets. All times are microseconds since
//! 1970.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::config::LONGEST_SEGMENT;
use crate::demux::SegmentReader;
use crate::error::{Error, Result};
use crate::media::timestamps::SECOND;
use crate::media::{DamageLog, MICROSECOND, StreamInfo, Warning};
use crate::mux::stored::{NAME_LEEWAY, StoredSegment};
use crate::os::CancelToken;

const LEEWAY: i64 = NAME_LEEWAY.as_micros() as i64;
/// A frame that is less late than this follows jitter, and no gap.
const LEAST_GAP: i64 = SECOND / 10;
/// How far the recorder's 90 kHz clock moves a frame's time within its segment.
const ROUNDING: i64 = 12;

/// What is recorded of a stretch.
pub struct Footage {
    /// The segments with frames in it, in the order of their times.
    pub pieces: Vec<Piece>,
    /// The times that are covered, in order and with a gap between each two.
    pub covered: Vec<Run>,
    /// The segments that can't be read.
    pub warnings: Vec<Warning>,
    stretch: Range<i64>,
}

/// One segment's part of the stretch.
pub struct Piece {
    pub path: PathBuf,
    pub number: u64,
    /// When the segment begins. Unless that is exact, it may be up to a second early.
    pub start: i64,
    pub is_exact: bool,
    pub video: StreamInfo,
    pub audio: Option<StreamInfo>,
    /// The times of its first and last frame within the stretch.
    pub first: i64,
    pub last: i64,
    /// The usual time from one frame to the next.
    pub step: i64,
    pub runs: Vec<Run>,
}

/// Frames with no gap between them.
#[derive(Clone)]
pub struct Run {
    /// From the first of them to the end of the last, but within the stretch.
    pub times: Range<i64>,
    pub frames: u64,
    /// A longer time without frames after it is a gap.
    patience: i64,
}

impl Footage {
    /// The segments must be one camera's, sorted by the times in their names.
    pub fn survey(segments: &[StoredSegment], stretch: Range<i64>, stop: &CancelToken) -> Result<Self> {
        let mut footage = Self { pieces: Vec::new(), covered: Vec::new(), warnings: Vec::new(), stretch };
        let mut runs = Vec::new();
        // When each segment so far ends, by its number.
        let mut ends = HashMap::new();
        for (place, segment) in segments.iter().enumerate() {
            let named = micros(segment.named);
            let next = segments.get(place + 1).filter(|next| next.number == segment.number + 1);
            let ends_by = next.map_or(named + LONGEST_SEGMENT.as_micros() as i64, |next| micros(next.named));
            if ends_by + LEEWAY < footage.stretch.start || named - LEEWAY >= footage.stretch.end {
                continue;
            }
            let previous_end = ends.get(&segment.number.wrapping_sub(1)).copied();
            match footage.read(segment, previous_end, stop) {
                Ok((piece, end)) => {
                    ends.insert(segment.number, end);
                    runs.extend(piece.runs.iter().cloned());
                    footage.pieces.extend(Some(piece).filter(|piece| piece.frames() > 0));
                }
                Err(Error::Aborted) => return Err(Error::Aborted),
                // Retention has just deleted it, or it is only near the stretch.
                Err(_) if segment.path.symlink_metadata().is_err() => {}
                Err(_) if ends_by + SECOND <= footage.stretch.start || named >= footage.stretch.end => {}
                Err(error) => footage.warnings.push(Warning::LeftOut(format!("a segment is left out: {error}"))),
            }
        }
        footage.pieces.sort_by_key(|piece| (piece.start, piece.number));
        runs.sort_by_key(|run| run.times.start);
        footage.covered = joined(runs);
        Ok(footage)
    }

    /// The times with no frames. A stretch with an open end has no gap there.
    pub fn gaps(&self) -> Vec<Range<i64>> {
        let ends = std::iter::once(self.stretch.start).chain(self.covered.iter().map(|run| run.times.end));
        let starts = self.covered.iter().map(|run| run.times.start).chain([self.stretch.end]);
        let gaps = ends.zip(starts).map(|(end, start)| end..start);
        let is_closed = |gap: &Range<i64>| gap.start != i64::MIN && gap.end != i64::MAX;
        gaps.filter(|gap| is_closed(gap) && (gap.end - gap.start > LEAST_GAP || self.covered.is_empty())).collect()
    }

    /// Whether this gap is only the part of the stretch that a running recorder has yet to reach.
    pub fn is_yet_to_come(&self, gap: &Range<i64>) -> bool {
        let now = micros(SystemTime::now());
        gap.end > now && gap.start > now - 2 * super::SYNCED_WITHIN
    }

    /// Whether every frame's time is known to the millisecond.
    pub fn is_exact(&self) -> bool {
        self.pieces.iter().all(|piece| piece.is_exact)
    }

    /// Returns the segment's piece, which may have no frames, and when the frames that were read of it end.
    fn read(&self, segment: &StoredSegment, previous_end: Option<i64>, stop: &CancelToken) -> Result<(Piece, i64)> {
        let mut reader = SegmentReader::open(&segment.path, stop)?;
        let exact = segment.exact_start(&reader.tags).map(micros);
        let start = place(micros(segment.named), exact, previous_end);
        // A frame that was captured at either end of the stretch must not be moved across it by rounding.
        let slack = reader.video.time_base.rescale(1, MICROSECOND) / 2 + ROUNDING;
        let wanted = self.stretch.start.saturating_sub(slack)..self.stretch.end.saturating_sub(slack);

        reader.seek(wanted.start.saturating_sub(start));
        let mut times = Vec::new();
        let mut stated_step = None;
        while let Some(packet) = reader.read(&mut DamageLog::default())? {
            if packet.stream == 0 {
                times.push(start.saturating_add(packet.micros(packet.pts())));
                stated_step = stated_step.or(Some(packet.micros(packet.duration)).filter(|&step| step > 0));
                // Matroska's first decoding times are unknown, and its later ones are no later than the true ones.
                if packet
                    .dts
                    .is_some_and(|dts| start.saturating_add(packet.micros(dts)) > wanted.end.saturating_add(SECOND))
                {
                    break;
                }
            }
        }
        times.sort_unstable();
        let step = usual_step(&times).or(stated_step).unwrap_or(LEAST_GAP);
        let patience = LEAST_GAP.max(step.saturating_add(step / 2));
        let run = |times: &[i64]| Run {
            times: times[0].max(self.stretch.start)..times[times.len() - 1].saturating_add(step).min(self.stretch.end),
            frames: times.iter().filter(|time| wanted.contains(time)).count() as u64,
            patience,
        };
        let runs = times.chunk_by(|time, next| next.saturating_sub(*time).saturating_sub(step) <= patience).map(run);
        let within = || times.iter().copied().filter(|time| wanted.contains(time));
        let piece = Piece {
            path: segment.path.clone(),
            number: segment.number,
            start,
            is_exact: exact.is_some(),
            video: reader.video,
            audio: reader.audio,
            first: within().next().unwrap_or(start),
            last: within().next_back().unwrap_or(start),
            step,
            runs: runs.filter(|run| run.frames > 0 || run.times.end.saturating_sub(run.times.start) > slack).collect(),
        };
        Ok((piece, times.last().map_or(start, |last| last.saturating_add(step))))
    }
}

impl Piece {
    pub fn frames(&self) -> u64 {
        self.runs.iter().map(|run| run.frames).sum()
    }
}

pub fn micros(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

/// When a segment begins, given when the one with the number before it ends.
fn place(named: i64, exact: Option<i64>, previous_end: Option<i64>) -> i64 {
    let follows_on = match exact {
        // Frames whose timestamps say nothing of the date are timed by their arrival, which jitters.
        Some(start) => start + LEAST_GAP..start + SECOND,
        // A name lacks the fraction of its second, and frames that came in a burst have names that are early.
        None => named - SECOND + 1..named + LEEWAY,
    };
    previous_end.filter(|end| follows_on.contains(end)).or(exact).unwrap_or(named)
}

/// The mean of the intervals that are near the median, which sees through both pauses and rounding.
fn usual_step(times: &[i64]) -> Option<i64> {
    let mut steps: Vec<_> = times.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).filter(|&it| it > 0).collect();
    steps.sort_unstable();
    let median = *steps.get(steps.len().saturating_sub(1) / 2)?;
    steps.retain(|step| step.abs_diff(median) <= median as u64 / 4);
    Some((steps.iter().map(|&step| i128::from(step)).sum::<i128>() / steps.len() as i128) as i64)
}

/// Makes one of each two runs that have no gap between them. They must be sorted.
fn joined(runs: Vec<Run>) -> Vec<Run> {
    let mut joined: Vec<Run> = Vec::new();
    for run in runs {
        match joined.last_mut() {
            Some(last) if run.times.start.saturating_sub(last.times.end) <= last.patience => {
                last.times.end = last.times.end.max(run.times.end);
                last.frames += run.frames;
                last.patience = run.patience;
            }
            _ => joined.push(run),
        }
    }
    joined
}
