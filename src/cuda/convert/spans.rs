//! Wires a format to the span kernels of kernels/spans.cuh: which register holds which sample.

use std::array::from_fn;

use bytemuck::Zeroable;

use super::abi::{Picture, mirror};
use crate::plan::picture::{ChromaFilter, Pass};
use crate::video::Component;

pub const MAX_SPAN: usize = 16;
/// Where a kernel keeps the columns to the left and right of its span.
const LEFT: i32 = 16;
const RIGHT: i32 = 17;
/// In a `prmt` selector, the first byte of the second word.
const NEXT_WORD: usize = 4;

mirror! {
    pub struct Wire {
        word: u32,
        next_word: u32,
        selector: u32,
        shift: u32,
        low_word: u32,
        low_shift: u32,
    }

    pub struct Blend {
        columns: [i32; 3],
        weights: [i32; 3],
    }
}

/// How a pass's rows are cut into spans, one for each thread.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub pixels: usize,
    /// What each component loads: nothing where it shares the plane of the one before.
    pub bytes: [u32; 3],
}

impl Span {
    /// The first of these lengths at which every plane's span is words that the kernels can load.
    pub fn choose(pass: &Pass, lengths: &[usize]) -> Option<Self> {
        let description = pass.source.pixels.describe();
        let components = description.components();
        lengths.iter().find_map(|&pixels| {
            let mut bytes = [0; 3];
            for (c, component) in components.iter().enumerate() {
                let samples = pixels >> component.subsampling[0];
                let (slots, packing) = (samples * component.step, component.packing);
                let bits = slots / packing.per_group * packing.group_bits;
                let loadable = matches!(bits, 32 | 64 | 96 | 128 | 160 | 192 | 256 | 384 | 512);
                if !loadable || !slots.is_multiple_of(packing.per_group) {
                    return None;
                }
                bytes[c] = if c > 0 && components[c - 1].plane == component.plane { 0 } else { bits as u32 / 8 };
            }
            Some(Self { pixels, bytes })
        })
    }

    /// Whether the source's rows start where the kernels' loads need them to.
    pub fn can_load(&self, source: &Picture) -> bool {
        let widest_load = |bytes: u32| 1 << bytes.trailing_zeros().min(4);
        self.bytes.iter().enumerate().all(|(c, &bytes)| bytes == 0 || source.is_aligned(c, widest_load(bytes)))
    }

    pub fn wires(&self, component: Option<&Component>) -> [Wire; MAX_SPAN] {
        let wire = |x| component.filter(|c| x < self.pixels >> c.subsampling[0]).map(|c| Wire::new(c, x));
        from_fn(|x| wire(x).unwrap_or(Wire::zeroed()))
    }

    /// The taps of each chroma sample that the filter makes of a span whose chroma is halved this often.
    pub fn blends(&self, filter: ChromaFilter, halvings: u32) -> [Blend; MAX_SPAN] {
        let count = (self.pixels >> halvings) as isize;
        from_fn(|x| {
            let (first, weights) = filter.taps(x);
            let columns = from_fn(|tap| match first + tap as isize {
                ..0 => LEFT,
                column if column < count => column as i32,
                _ => RIGHT,
            });
            Blend { columns, weights }
        })
    }
}

impl Wire {
    fn new(component: &Component, x: usize) -> Self {
        let (packing, slot) = (component.packing, component.first + x * component.step);
        let (high, low) = (packing.bit(packing.high, slot), packing.bit(packing.low, slot));
        // Unless samples straddle words, the kernel's second word is zero, and so clears the bytes that aren't wanted.
        let (byte, has_two) = (high / 8 % 4, high % 8 + packing.high.bits > 8);
        let second = if has_two { (byte + 1) ^ packing.byte_swap() } else { NEXT_WORD };
        let selector = [byte ^ packing.byte_swap(), second, NEXT_WORD, NEXT_WORD]
            .iter()
            .rev()
            .fold(0, |all, byte| all << 4 | byte);
        let [word, next_word, selector, shift, low_word, low_shift] =
            [high / 32, high / 32 + 1, selector, high % 8, low / 32, low % 32].map(|number| number as u32);
        Self { word, next_word, selector, shift, low_word, low_shift }
    }
}
