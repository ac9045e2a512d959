//! Crops, and changes layout, depth or range, in one sweep: each sample comes from one, or from two in a column.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::cast;

use super::bands::{Band, Worker};
use super::gather::{Consumer, Gather};
use super::line::Block;
use super::mixer::{Mixer, Wide, load_wide, offsets, widen};
use super::outlet::{Outlet, Storage, put};
use super::simd::{LANES, Simd, Vector, vectorised};
use super::unpack::{Sink, Unpacker};
use crate::plan::picture::{ChromaFilter, ChromaKind, Front, Mix, Pass, Recolour, Resample, Taps};
use crate::video::{Component, Packing, Planes, Window};

#[derive(Clone)]
pub struct Repacker<S> {
    simd: S,
    planes: Vec<PlaneJob>,
}

#[derive(Clone)]
struct PlaneJob {
    outlet: Outlet,
    /// The two rows of the source that each row comes from. They are the same unless the job `averages`.
    rows: Vec<[u32; 2]>,
    averages: bool,
    method: Method,
}

/// From the cheapest to the dearest.
#[derive(Clone)]
enum Method {
    /// Every vector has these bytes.
    Fill(Block),
    /// From this plane, and this far into its rows.
    Copy {
        plane: usize,
        start: usize,
    },
    Bytes(Gather),
    Samples(Unpacker, Box<Arithmetic>),
}

/// A mix of one operand. Its tables are for the four rows after which the dither repeats.
#[derive(Clone)]
struct Arithmetic {
    mix: Mix,
    weight: i32,
    offsets: [Wide<Block>; 4],
    /// Only where the mix can be done in 16 bits.
    roundings: Option<[Block; 4]>,
}

impl<S: Simd> Repacker<S> {
    /// `None` if the pass asks for more.
    pub fn recolouring(simd: S, pass: &Pass, plan: &Recolour) -> Option<Self> {
        let [across, down] = plan.chroma;
        let fits = matches!(plan.front, Front::Samples)
            && [plan.upsample[0], plan.upsample[1], across] == [ChromaFilter::KEEP; 3]
            && matches!(down.kind, ChromaKind::Keep | ChromaKind::Average)
            && pass.target.size.width <= pass.source.size.width;
        fits.then_some(())?;

        let (from, to) = (pass.source.pixels.describe(), pass.target.pixels.describe());
        let planes = Outlet::all(&pass.target).into_iter().map(|outlet| {
            let c = outlet.components[0];
            let down = if c == 0 { ChromaFilter::KEEP } else { down };
            let height = from.components().get(c).map_or(1, |component| component.extent(pass.source.size).1);
            let row = |y: usize, next: u32| (down.taps(y).0 as u32 + next).min(height as u32 - 1);
            let averages = down.kind == ChromaKind::Average;
            let rows = (0..to.components()[c].extent(pass.target.size).1).map(|y| [row(y, 0), row(y, averages.into())]);
            let method = Method::new(pass, &pass.mixes, &outlet, 0..outlet.width, averages)?;
            Some(PlaneJob { outlet, rows: rows.collect(), averages, method })
        });
        Some(Self { simd, planes: planes.collect::<Option<_>>()? })
    }

    /// `None` if the pass does more than crop, or flip top to bottom.
    pub fn cropping(simd: S, pass: &Pass, plan: &Resample) -> Option<Self> {
        let only_picks = |taps: &Taps| taps.count == 1 && taps.shown == (0..taps.starts.len());
        let [a, b, c] = from_fn(|c| of_samples(&pass.mixes[c], plan.shifts[c]));
        let mixes = [a?, b?, c?];

        let planes = Outlet::all(&pass.target).into_iter().map(|outlet| {
            let [across, down] = &plan.taps[outlet.components[0].min(1)];
            let in_order = across.starts.windows(2).all(|two| two[0] + 1 == two[1]);
            (!plan.transpose && only_picks(across) && only_picks(down) && in_order).then_some(())?;
            let left = across.starts[0] as usize;
            let method = Method::new(pass, &mixes, &outlet, left..left + outlet.width, false)?;
            Some(PlaneJob { outlet, rows: down.starts.iter().map(|&y| [y; 2]).collect(), averages: false, method })
        });
        Some(Self { simd, planes: planes.collect::<Option<_>>()? })
    }
}

/// The mix that makes of a sample what `mix` makes of it after two filters of one tap, with `shift` between them.
fn of_samples(mix: &Mix, shift: u32) -> Option<Mix> {
    let gain = Taps::BITS + Taps::BITS.checked_sub(shift)?;
    let cancelled = gain.min(mix.shift);
    let shift = mix.shift - cancelled;
    let weights = mix.weights.map(|weight| weight << (gain - cancelled));
    let is_exact = mix.narrow == 0 && (mix.bias == 0 || cancelled == 0);
    is_exact.then_some(Mix { weights, shift, dither: mix.dither && shift > 0, ..*mix })
}

impl Method {
    fn new(pass: &Pass, mixes: &[Mix; 3], outlet: &Outlet, columns: Range<usize>, averages: bool) -> Option<Self> {
        // Each component must come from its own alone, and those that share a plane must be treated alike.
        let own = |c: usize| {
            let alone = (0..3).all(|k| k == c || mixes[c].weights[k] == 0);
            alone.then_some(Mix { weights: [mixes[c].weights[c], 0, 0], ..mixes[c] })
        };
        let mix = own(outlet.components[0])?;
        outlet.components.iter().all(|&c| own(c) == Some(mix)).then_some(())?;
        let weight = mix.weights[0];
        if weight == 0 {
            let sample = mix.apply([0; 3], mix.rounding(0, 0));
            return (!mix.dither).then(|| match outlet.storage {
                Storage::Byte => Self::Fill([sample as u8; 32]),
                Storage::Word { shift } => Self::Fill(cast([(sample << shift) as u16; LANES])),
            });
        }

        let description = pass.source.pixels.describe();
        let components: Vec<Component> = outlet.components.iter().map(|&c| description.components()[c]).collect();
        let (first, count) = (components[0], components.len());
        let only_shifts = mix.narrow == 0 && mix.bias == 0 && weight.count_ones() == 1 && weight > 0;
        let keeps_values = only_shifts && weight == 1 && mix.shift == u32::from(averages) && !mix.dither;
        if keeps_values && first.packing == Packing::BYTE && outlet.storage == Storage::Byte {
            let in_place = |(slot, c): (usize, &Component)| (c.plane, c.first, c.step) == (first.plane, slot, count);
            if !averages && components.iter().enumerate().all(in_place) {
                return Some(Self::Copy { plane: first.plane, start: columns.start * count });
            }
            let byte_of = |component: &Component, x| [Some(component.first + (columns.start + x) * component.step)];
            return Gather::new(&components, columns.len(), byte_of).map(Self::Bytes);
        }

        let largest = u16::try_from(first.max() << u32::from(averages)).ok()?;
        // The rounding may saturate, as long as what is left after the shift is still clamped.
        let is_short =
            only_shifts && i64::from(largest) * i64::from(weight) <= 0xFFFF && 0xFFFF >> mix.shift >= mix.max;
        let rounding = |y| cast::<[u16; LANES], _>(from_fn(|lane| mix.rounding(lane / count, y) as u16));
        let roundings = is_short.then(|| from_fn(rounding));
        let arithmetic = Arithmetic { mix, weight, offsets: offsets(&mix, count), roundings };
        Some(Self::Samples(Unpacker::new(&components, columns)?, Box::new(arithmetic)))
    }
}

impl<S: Simd> Worker for Repacker<S> {
    const PIXELS_PER_THREAD: usize = 2_000_000;

    /// The planes advance together, so that a packed source comes from memory once.
    fn run(&mut self, source: &Window<Planes<'_>>, band: &mut Band<'_>) {
        for luma_y in band.rows.clone() {
            for job in &mut self.planes {
                let Some(y) = job.outlet.row_at(luma_y) else { continue };
                let (row, [upper, lower]) = (band.row(job.outlet.plane, y), job.rows[y].map(|y| y as usize));
                if job.averages {
                    job.make(self.simd, &source.current, [upper, lower], y, row);
                } else {
                    job.make(self.simd, &source.current, [upper], y, row);
                }
            }
        }
    }
}

impl PlaneJob {
    fn make<S: Simd, const ROWS: usize>(
        &mut self,
        simd: S,
        source: &Planes<'_>,
        ys: [usize; ROWS],
        y: usize,
        row: &mut [u8],
    ) {
        let (samples, storage) = (self.outlet.width * self.outlet.components.len(), self.outlet.storage);
        let vectors = 0..samples.div_ceil(LANES);
        match &mut self.method {
            Method::Fill(block) => (0..row.len().div_ceil(32)).for_each(|index| put(row, index, *block)),
            Method::Copy { plane, start } => row.copy_from_slice(&source[*plane].row(ys[0])[*start..][..samples]),
            Method::Bytes(gather) => {
                vectorised!(simd, { gather.run(simd, source, ys, 0..samples.div_ceil(32), ByteRow(row)) });
            }
            Method::Samples(unpacker, arithmetic) => {
                let Arithmetic { mix, weight, offsets, roundings } = &**arithmetic;
                match roundings {
                    Some(roundings) => vectorised!(simd, {
                        let (weight, max) = (simd.splat16(*weight as u16), simd.splat16(mix.max as u16));
                        let rounding = simd.load(&roundings[y % 4]);
                        let sink = ShiftedRow { row, storage, weight, rounding, shift: mix.shift, max };
                        unpacker.run(simd, source, ys, vectors, sink);
                    }),
                    None => vectorised!(simd, {
                        let (mixer, offsets) = (Mixer::new(simd, mix, [*weight]), load_wide(simd, &offsets[y % 4]));
                        unpacker.run(simd, source, ys, vectors, MixedRow { simd, row, storage, mixer, offsets });
                    }),
                }
            }
        }
    }
}

struct ByteRow<'a>(&'a mut [u8]);

impl<S: Simd, const ROWS: usize> Consumer<S, ROWS> for ByteRow<'_> {
    #[inline(always)]
    fn take(&mut self, index: usize, rows: [S::Vector; ROWS]) {
        let bytes = if ROWS == 1 { rows[0] } else { rows[0].average8(rows[ROWS - 1]) };
        put(self.0, index, bytes.bytes());
    }
}

struct ShiftedRow<'a, V> {
    row: &'a mut [u8],
    storage: Storage,
    weight: V,
    rounding: V,
    shift: u32,
    max: V,
}

impl<S: Simd> Sink<S> for ShiftedRow<'_, S::Vector> {
    #[inline(always)]
    fn take(&mut self, index: usize, samples: S::Vector) {
        let sums = samples.mul16(self.weight).saturating_add16(self.rounding);
        self.storage.put(self.row, index, sums.shr16(self.shift).min16(self.max));
    }
}

struct MixedRow<'a, S: Simd> {
    simd: S,
    row: &'a mut [u8],
    storage: Storage,
    mixer: Mixer<S::Vector, 1>,
    offsets: Wide<S::Vector>,
}

impl<S: Simd> Sink<S> for MixedRow<'_, S> {
    #[inline(always)]
    fn take(&mut self, index: usize, samples: S::Vector) {
        self.storage.put(self.row, index, self.mixer.apply([widen(self.simd, samples)], self.offsets));
    }
}
