//! Vectorised twins of the plain conversions, which give the same bytes.
//!
//! Each kernel is written once, in the operations of [`simd`], and compiled for each [`Level`]. None knows a format by
//! name: [`gather`] and [`unpack`] read a source by its description, and [`outlet`] writes a target by its own.

mod bands;
mod chroma;
mod deinterlace;
mod demosaic;
mod gather;
mod line;
mod mixer;
mod outlet;
mod recolour;
mod repack;
mod resample;
mod rgb;
mod simd;
mod strip;
mod tone_map;
mod unpack;

pub use bands::Threads;
use bands::share;
use deinterlace::Deinterlacer;
use recolour::Recolourer;
use repack::Repacker;
use resample::Resampler;
use rgb::RgbConverter;
pub use simd::Level;
use simd::{Portable, Simd};

use super::convert::Step;
use crate::plan::picture::{Pass, Work};

/// The fastest way to run a pass. `None` only for a packing that shuffles can't unpack, which no format has yet.
pub fn step(pass: &Pass, level: Level, threads: Threads) -> Option<Box<dyn Step>> {
    match level {
        Level::Portable => step_with(Portable, pass, threads),
        #[cfg(target_arch = "x86_64")]
        Level::Sse41(simd) => step_with(simd, pass, threads),
        #[cfg(target_arch = "x86_64")]
        Level::Avx2(simd) => step_with(simd, pass, threads),
    }
}

fn step_with<S: Simd>(simd: S, pass: &Pass, threads: Threads) -> Option<Box<dyn Step>> {
    match &pass.work {
        Work::Deinterlace { top_first } => share(pass, threads, Deinterlacer::new(simd, pass, *top_first)),
        Work::Resample(plan) => share(pass, threads, Repacker::cropping(simd, pass, plan))
            .or_else(|| share(pass, threads, Resampler::new(simd, pass, plan))),
        Work::Recolour(plan) => share(pass, threads, Repacker::recolouring(simd, pass, plan))
            .or_else(|| share(pass, threads, RgbConverter::new(simd, pass, plan)))
            .or_else(|| share(pass, threads, Recolourer::new(simd, pass, plan))),
    }
}
