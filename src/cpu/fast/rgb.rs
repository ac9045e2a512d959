//! Packed 8-bit RGB to 8-bit 4:2:0, in one sweep over each two rows.

use std::array::from_fn;

use bytemuck::cast;

use super::bands::{Band, Worker};
use super::gather::Spare;
use super::line::{Block, Line};
use super::outlet::{Outlet, Storage, put};
use super::simd::{NOTHING, Simd, Vector, vectorised};
use crate::plan::picture::{ChromaKind, Front, Mix, Pass, Recolour};
use crate::video::{Model, Packing, Planes, Window};

/// The pixels across that one round makes: 16 in each half, in four quarters.
const ROUND: usize = 32;

#[derive(Clone)]
pub struct RgbConverter<S> {
    simd: S,
    /// The bytes of a pixel.
    step: usize,
    /// From four pixels' bytes to [`Pixels`].
    shuffles: [Block; 2],
    mixes: [Mix; 3],
    outlets: Vec<Outlet>,
    spares: [Spare; 2],
    chroma: [Line<u16>; 2],
}

impl<S: Simd> RgbConverter<S> {
    /// `None` if the pass is any other.
    pub fn new(simd: S, pass: &Pass, plan: &Recolour) -> Option<Self> {
        let (description, outlets) = (pass.source.pixels.describe(), Outlet::all(&pass.target));
        let (from, to, components) = (pass.source.size, pass.target.size, description.components());
        let step = components[0].step;
        let is_short = |mix: &Mix| mix.narrow == 0 && mix.weights.iter().all(|&weight| i16::try_from(weight).is_ok());
        let fits = description.model == Model::Rgb
            && matches!(step, 3 | 4)
            && components.iter().all(|c| (c.plane, c.step, c.packing) == (0, step, Packing::BYTE))
            && matches!(plan.front, Front::Samples)
            && plan.chroma.map(|filter| filter.kind) == [ChromaKind::Smooth, ChromaKind::Average]
            && pass.mixes.iter().all(|mix| is_short(mix) && !mix.dither)
            && outlets[0].storage == Storage::Byte
            && [(to.width, from.width), (to.height, from.height)].iter().all(|(to, from)| to % 2 == 0 && to <= from);
        fits.then_some(())?;

        let byte = |c: usize, pixel: usize| (components[c].first + pixel % 4 * step) as u8;
        let red_green: [_; 8] = from_fn(|pixel| [byte(0, pixel), NOTHING, byte(1, pixel), NOTHING]);
        let blue: [_; 8] = from_fn(|pixel| [byte(2, pixel), NOTHING, NOTHING, NOTHING]);
        let width = to.width as usize;
        Some(Self {
            simd,
            step,
            shuffles: [cast(red_green), cast(blue)],
            mixes: pass.mixes,
            outlets,
            spares: from_fn(|_| Spare::new(width.next_multiple_of(ROUND) * step + 4)),
            chroma: from_fn(|_| Line::new(width / 2)),
        })
    }

    /// Writes two rows of luma, and leaves their chroma in `chroma`.
    fn sweep<const STEP: usize>(&mut self, source: &Planes<'_>, y: usize, [upper, lower]: [&mut [u8]; 2]) {
        let simd = self.simd;
        vectorised!(simd, {
            let [upper_spare, lower_spare] = &mut self.spares;
            let rows = [upper_spare.row(&source[0], y), lower_spare.row(&source[0], y + 1)];
            let ahead = 2 * source[0].rows.stride;
            let shuffles = [simd.load(&self.shuffles[0]), simd.load(&self.shuffles[1])];
            let [luma, cb, cr] = &self.mixes;
            let (luma, cb, cr) = (Weights::new(simd, luma), Weights::new(simd, cb), Weights::new(simd, cr));
            let [cb_row, cr_row] = &mut self.chroma;
            let chroma = cb_row.blocks_mut().iter_mut().zip(cr_row.blocks_mut());

            // The first column stands in for the one before it.
            let first_column = |c: usize| i32::from(rows[0][c]) + i32::from(rows[1][c]);
            let [red, green, blue] = [(0, 0), (0, 2), (1, 0)].map(|(k, at)| first_column(self.shuffles[k][at].into()));
            let mut before = Pixels { red_green: simd.splat32(red | green << 16), blue: simd.splat32(blue) };

            for (round, (cb_block, cr_block)) in chroma.take(upper.len().div_ceil(ROUND)).enumerate() {
                let window = round * ROUND * STEP..round * ROUND * STEP + (ROUND - 4) * STEP + 16;
                let bytes = [&rows[0][window.clone()], &rows[1][window]];
                for bytes in bytes {
                    simd.prefetch(bytes, ahead);
                    simd.prefetch(bytes, ahead + 64);
                }
                let left = Eight::read::<S, STEP>(simd, bytes, 0, shuffles, &luma);
                let right = Eight::read::<S, STEP>(simd, bytes, 8, shuffles, &luma);
                put(upper, round, left.luma[0].pack_u8(right.luma[0]).bytes());
                put(lower, round, left.luma[1].pack_u8(right.luma[1]).bytes());

                let sums = [left.smooth(right.odd.slide_halves(before)), right.smooth(left.odd)];
                before = right.odd;
                *cb_block = cb.apply(sums).min16(simd.splat16(255)).bytes();
                *cr_block = cr.apply(sums).min16(simd.splat16(255)).bytes();
            }
        });
    }
}

impl<S: Simd> Worker for RgbConverter<S> {
    const PIXELS_PER_THREAD: usize = 1_000_000;

    fn run(&mut self, source: &Window<Planes<'_>>, band: &mut Band<'_>) {
        for y in band.rows.clone().step_by(2) {
            match self.step {
                3 => self.sweep::<3>(&source.current, y, band.two_rows(y)),
                _ => self.sweep::<4>(&source.current, y, band.two_rows(y)),
            }
            let samples = [&[], self.chroma[0].blocks(), self.chroma[1].blocks()];
            for outlet in &self.outlets[1..] {
                outlet.write(self.simd, band.row(outlet.plane, y / 2), samples);
            }
        }
    }
}

/// Four pixels in each half, or sums of pixels, at 16 bits a component and ready for [`Vector::dot16`].
#[derive(Clone, Copy)]
struct Pixels<V> {
    red_green: V,
    blue: V,
}

impl<V: Vector> Pixels<V> {
    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { red_green: self.red_green.add16(other.red_green), blue: self.blue.add16(other.blue) }
    }

    #[inline(always)]
    fn slide(self, before: Self) -> Self {
        Self { red_green: self.red_green.slide32(before.red_green), blue: self.blue.slide32(before.blue) }
    }

    #[inline(always)]
    fn slide_halves(self, before: Self) -> Self {
        Self { red_green: self.red_green.slide_halves(before.red_green), blue: self.blue.slide_halves(before.blue) }
    }
}

/// Eight columns of two rows, in each half.
struct Eight<V> {
    /// Of each row.
    luma: [V; 2],
    /// The sums down the even and the odd columns.
    even: Pixels<V>,
    odd: Pixels<V>,
}

impl<V: Vector> Eight<V> {
    /// From column `x` of each half of a round.
    #[inline(always)]
    fn read<S: Simd<Vector = V>, const STEP: usize>(
        simd: S,
        rows: [&[u8]; 2],
        x: usize,
        shuffles: [V; 2],
        luma: &Weights<V>,
    ) -> Self {
        let mut pixels = [[Pixels { red_green: shuffles[0], blue: shuffles[1] }; 2]; 2];
        for (pixels, row) in pixels.iter_mut().zip(rows) {
            for (four, x) in pixels.iter_mut().zip([x, x + 4]) {
                let bytes = simd.load_halves(&row[x * STEP..], &row[(x + ROUND / 2) * STEP..]);
                *four = Pixels { red_green: bytes.shuffle8(shuffles[0]), blue: bytes.shuffle8(shuffles[1]) };
            }
        }
        let [upper, lower] = pixels;
        let (left, right) = (upper[0].add(lower[0]), upper[1].add(lower[1]));
        let (red_green, blue) = (left.red_green.unzip32(right.red_green), left.blue.unzip32(right.blue));
        Self {
            luma: [luma.apply(upper), luma.apply(lower)],
            even: Pixels { red_green: red_green[0], blue: blue[0] },
            odd: Pixels { red_green: red_green[1], blue: blue[1] },
        }
    }

    /// `[1, 2, 1]` around each even column, given the odd columns before these.
    #[inline(always)]
    fn smooth(&self, before: Pixels<V>) -> Pixels<V> {
        self.even.add(self.even).add(self.odd.add(self.odd.slide(before)))
    }
}

struct Weights<V> {
    of: Pixels<V>,
    offset: V,
    shift: u32,
}

impl<V: Vector> Weights<V> {
    #[inline(always)]
    fn new<S: Simd<Vector = V>>(simd: S, mix: &Mix) -> Self {
        let [red, green, blue] = mix.weights;
        let of = Pixels { red_green: simd.splat32(red & 0xFFFF | green << 16), blue: simd.splat32(blue & 0xFFFF) };
        Self { of, offset: simd.splat32(mix.bias + mix.rounding(0, 0)), shift: mix.shift }
    }

    #[inline(always)]
    fn apply(&self, [left, right]: [Pixels<V>; 2]) -> V {
        self.weigh(left).pack_u16(self.weigh(right))
    }

    #[inline(always)]
    fn weigh(&self, Pixels { red_green, blue }: Pixels<V>) -> V {
        red_green.dot16(self.of.red_green).add32(blue.dot16(self.of.blue)).add32(self.offset).shr32(self.shift)
    }
}
