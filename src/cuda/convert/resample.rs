//! Launches kernels/resample.cu.

use super::abi::{self, Picture, Table, mirror};
use super::specialise::embed;
use super::{Launcher, Module, Program};
use crate::cuda::Grid;
use crate::error::Result;
use crate::plan::picture::{Pass, Resample, Taps};

const WARP: u32 = 32;
const TILE_ROWS: u32 = 8;
const MAX_TILE_WIDTH: u32 = 128;
/// The most source columns that a tile of several outputs may read, so that many blocks fit on a multiprocessor.
const MAX_TILE_COLUMNS: u32 = 512;

mirror! {
    struct Shape {
        pass: abi::Pass,
        transpose: i32,
        shifts: [u32; 3],
        black: [i32; 3],
    }

    struct Axis {
        starts: u64,
        weights: u64,
        taps: u32,
        outputs: u32,
        shown: [u32; 2],
    }

    struct Tiling {
        /// Across and down.
        axes: [Axis; 2],
        tile_width: u32,
        pitch: u32,
    }

    struct Arguments {
        source: Picture,
        target: Picture,
        /// For the first component, and for the other two.
        tilings: [Tiling; 2],
    }
}

pub struct Resampler {
    module: usize,
    grid: Grid,
    /// Without their addresses.
    tilings: [Tiling; 2],
    /// The starts and the weights of each tiling's axes.
    tables: [[[Table; 2]; 2]; 2],
}

impl Resampler {
    pub fn new(program: &mut Program, pass: &Pass, plan: &Resample) -> Self {
        let shape =
            Shape { pass: pass.into(), transpose: plan.transpose.into(), shifts: plan.shifts, black: plan.black };
        let tilings = plan.taps.each_ref().map(Tiling::new);
        let most = |measure: fn(&Tiling) -> u32| measure(&tilings[0]).max(measure(&tilings[1]));
        let grid = Grid {
            blocks: [
                most(|tiling| tiling.axes[0].outputs.div_ceil(tiling.tile_width)),
                most(|tiling| tiling.axes[1].outputs.div_ceil(TILE_ROWS)),
                pass.target.pixels.describe().components().len() as u32,
            ],
            threads: [WARP, TILE_ROWS, 1],
            shared_bytes: most(|tiling| tiling.pitch) * TILE_ROWS * size_of::<i32>() as u32,
        };
        let tables = plan.taps.each_ref().map(|axes| axes.each_ref().map(|taps| append(&mut program.tables, taps)));
        Self { module: program.add(Module::new(embed!("resample"), &shape)), grid, tilings, tables }
    }

    pub fn run(&self, launcher: &mut impl Launcher, tables: u64, source: Picture, target: Picture) -> Result<()> {
        let mut tilings = self.tilings;
        let axes = tilings.iter_mut().flat_map(|tiling| &mut tiling.axes);
        for (axis, own) in axes.zip(self.tables.as_flattened()) {
            [axis.starts, axis.weights] = own.map(|table| table.address(tables));
        }
        launcher.launch(self.module, self.grid, &Arguments { source, target, tilings })
    }
}

impl Tiling {
    fn new(axes: &[Taps; 2]) -> Self {
        let across = &axes[0];
        let pitch = |tile_width: u32| {
            let spreads = across.starts.chunks(tile_width as usize).map(|tile| tile[0].abs_diff(tile[tile.len() - 1]));
            spreads.max().unwrap_or(0) + across.count as u32
        };
        let tile_width = (1..=MAX_TILE_WIDTH).rev().find(|&width| pitch(width) <= MAX_TILE_COLUMNS).unwrap_or(1);
        let axes = axes.each_ref().map(|taps| Axis {
            starts: 0,
            weights: 0,
            taps: taps.count as u32,
            outputs: taps.starts.len() as u32,
            shown: [taps.shown.start as u32, taps.shown.end as u32],
        });
        Self { axes, tile_width, pitch: pitch(tile_width) }
    }
}

/// The starts, and the weights tap by tap.
fn append(tables: &mut Vec<u8>, taps: &Taps) -> [Table; 2] {
    let by_tap = (0..taps.count).flat_map(|tap| taps.weights[tap..].iter().step_by(taps.count).copied());
    [Table::append(tables, &taps.starts), Table::append(tables, &by_tap.collect::<Vec<_>>())]
}
