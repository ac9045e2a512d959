//! Finds the hard cuts between shots.
//!
//! Each frame is reduced to a grid of colours. A cut is a step from one grid to the next that is large, that lasts,
//! unlike a flash, and that stands out from the steps around it, unlike fast motion. Motion can be as
//! large as any cut, but it only moves colours about. So the same test is also made of the colours wherever they are.

use std::collections::VecDeque;

use ffmpeg_next::format::Pixel;
use ffmpeg_next::software::scaling::{Context, Flags};
use ffmpeg_next::{self as ff, frame};

use crate::decode::Decoded;

/// The grid's cells across and down, and how many pixels are sampled along a cell's side.
const COLUMNS: usize = 32;
const ROWS: usize = 18;
const SAMPLES: usize = 4;
/// How many frames on each side tell how much motion there is. No scene is this short.
const CONTEXT: usize = 5;
/// Where frames are repeated, as in animation and in screen captures, the motion shows only among so many.
const WIDE_CONTEXT: usize = 12;
/// A step below this is a repeated frame, with the noise of its encoding.
const LARGEST_REPEAT: f32 = 1.0;
/// A change that is undone within so many frames is a flash.
const LONGEST_FLASH: usize = 2;
/// The least step that is a cut, in codes of 8 bits, summed over luma and chroma.
const LEAST_STEP: f32 = 14.0;
/// How many times the motion around it a cut must be.
const LEAST_CONTRAST: f32 = 2.5;

struct Grid {
    /// The mean of each cell, in each of three planes.
    cells: Vec<f32>,
    /// The same, with each plane's in the order of their values.
    sorted: Vec<f32>,
}

fn distance(one: &[f32], other: &[f32]) -> f32 {
    one.iter().zip(other).map(|(one, other)| (one - other).abs()).sum::<f32>() / (COLUMNS * ROWS) as f32
}

/// Holds frames back until it has seen what follows them.
#[derive(Default)]
pub struct SceneFinder {
    scaler: Option<Context>,
    waiting: VecDeque<Decoded>,
    /// Those of the latest frames that were given back, and then of the waiting ones.
    grids: VecDeque<Grid>,
    /// How many frames the current scene has had.
    length: usize,
}

impl SceneFinder {
    /// The frame must be on the host.
    pub fn push(&mut self, frame: Decoded) -> Result<(), ff::Error> {
        let grid = self.reduce(&frame.picture)?;
        self.grids.push_back(grid);
        self.waiting.push_back(frame);
        Ok(())
    }

    /// The earliest frame, and whether a cut comes before it. Only `at_end` is it given before enough have followed.
    pub fn pop(&mut self, at_end: bool) -> Option<(Decoded, bool)> {
        if self.waiting.len() <= WIDE_CONTEXT && !at_end {
            return None;
        }
        let place = self.grids.len() - self.waiting.len();
        let frame = self.waiting.pop_front()?;
        let (cells, sorted): (Vec<_>, Vec<_>) = self.grids.iter().map(|it| (&*it.cells, &*it.sorted)).unzip();
        let is_cut = self.length > CONTEXT && (is_cut(&cells, place) || is_cut(&sorted, place));
        self.length = if is_cut { 1 } else { self.length + 1 };
        if place > WIDE_CONTEXT {
            self.grids.pop_front();
        }
        Some((frame, is_cut))
    }

    fn reduce(&mut self, picture: &frame::Video) -> Result<Grid, ff::Error> {
        let source = (picture.format(), picture.width(), picture.height());
        let [width, height] = [COLUMNS, ROWS].map(|cells| (cells * SAMPLES) as u32);
        let fits = |scaler: &Context| (scaler.input().format, scaler.input().width, scaler.input().height) == source;
        let scaler = match self.scaler.take().filter(fits) {
            Some(scaler) => scaler,
            None => Context::get(source.0, source.1, source.2, Pixel::YUV444P, width, height, Flags::POINT)?,
        };
        let mut small = frame::Video::empty();
        self.scaler.insert(scaler).run(picture, &mut small)?;
        let mut cells = vec![0.0; 3 * ROWS * COLUMNS];
        for (plane, cells) in cells.chunks_mut(ROWS * COLUMNS).enumerate() {
            for (y, row) in small.data(plane).chunks(small.stride(plane)).take(ROWS * SAMPLES).enumerate() {
                for (cell, samples) in cells[y / SAMPLES * COLUMNS..][..COLUMNS].iter_mut().zip(row.chunks(SAMPLES)) {
                    *cell += samples.iter().copied().map(f32::from).sum::<f32>() / (SAMPLES * SAMPLES) as f32;
                }
            }
        }
        let mut sorted = cells.clone();
        sorted.chunks_mut(ROWS * COLUMNS).for_each(|plane| plane.sort_unstable_by(f32::total_cmp));
        Ok(Grid { cells, sorted })
    }
}

/// Whether a cut comes just before the grid at this place, which must have [`CONTEXT`] and one more before it.
fn is_cut(grids: &[&[f32]], place: usize) -> bool {
    let step_to = |place: usize| distance(grids[place], grids[place - 1]);
    // A last frame by itself is no scene.
    if step_to(place) < LEAST_STEP || place + LONGEST_FLASH >= grids.len() {
        return false;
    }
    let before = &grids[place - 1 - LONGEST_FLASH..place];
    let after = &grids[place..=place + LONGEST_FLASH];
    let lasting = before.iter().flat_map(|one| after.iter().map(|other| distance(one, other))).fold(f32::MAX, f32::min);
    // The largest of the other steps may be the next cut.
    let steps_within = |context: usize| {
        let places = (1..grids.len()).filter(|other| (1..=context).contains(&other.abs_diff(place)));
        let mut steps: Vec<_> = places.map(step_to).collect();
        steps.sort_by(|one, other| other.total_cmp(one));
        steps
    };
    let near = steps_within(CONTEXT);
    let others = if near[near.len() / 2] < LARGEST_REPEAT { steps_within(WIDE_CONTEXT) } else { near };
    lasting >= LEAST_STEP.max(LEAST_CONTRAST * others[1])
}
