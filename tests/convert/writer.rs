//! Lays samples out as each format's specification says, without the library's descriptions.
//!
//! Bits that a reader must ignore are random.

use fastrand::Rng;
use vidlane::PixelFormat::{self, *};
use vidlane::RawPacking;

use crate::picture::Grid;

/// Makes a row's bytes from its samples and a source of junk.
type Packer<'a> = &'a dyn Fn(&[u16], &mut dyn FnMut() -> u32) -> Vec<u8>;

/// The rows of bytes of each plane. The components are Y, Cb, Cr or R, G, B.
pub fn write(format: PixelFormat, components: &[Grid<u16>], rng: &mut Rng) -> Vec<Grid<u8>> {
    let depth = u32::from(format.depth());
    let mut junk = || rng.u32(..);
    let mut plane = |order: &[usize], pack: Packer| -> Grid<u8> {
        (0..components[order[0]].len()).map(|y| pack(&interleave(components, order, y), &mut junk)).collect()
    };
    let low_end = |samples: &[u16], junk: &mut dyn FnMut() -> u32| match depth {
        8 => samples.iter().map(|&sample| sample as u8).collect(),
        _ => samples.iter().flat_map(|&sample| (sample | (junk() << depth) as u16).to_le_bytes()).collect(),
    };
    let high_end = |samples: &[u16], junk: &mut dyn FnMut() -> u32| -> Vec<u8> {
        samples
            .iter()
            .flat_map(|&sample| (sample << (16 - depth) | (junk() >> 16 >> depth) as u16).to_le_bytes())
            .collect()
    };
    let with_alpha = |at: usize| {
        move |samples: &[u16], junk: &mut dyn FnMut() -> u32| -> Vec<u8> {
            let pixels = samples.chunks(3).map(|rgb| [&rgb[..at], &[junk() as u16], &rgb[at..]].concat());
            pixels.flatten().map(|sample| sample as u8).collect()
        }
    };
    let tens = |bytes: fn(u32) -> [u8; 4]| {
        move |samples: &[u16], junk: &mut dyn FnMut() -> u32| -> Vec<u8> {
            let word = |three: &[u16]| three.iter().rev().fold(0, |word, &sample| word << 10 | u32::from(sample));
            samples.chunks(3).flat_map(|three| bytes(word(three) | junk() << 30)).collect()
        }
    };
    let five_six_five = |samples: &[u16], _: &mut dyn FnMut() -> u32| -> Vec<u8> {
        samples.chunks(3).flat_map(|rgb| (rgb[0] << 11 | rgb[1] << 5 | rgb[2]).to_le_bytes()).collect()
    };

    match format {
        Uyvy => vec![plane(&[1, 0, 2, 0], &low_end)],
        Yuyv => vec![plane(&[0, 1, 0, 2], &low_end)],
        Yvyu => vec![plane(&[0, 2, 0, 1], &low_end)],
        V210 => vec![plane(&[1, 0, 2, 0], &tens(u32::to_le_bytes))],
        Y210 => vec![plane(&[0, 1, 0, 2], &high_end)],
        I420 | Yuv420p10 | Yuv420p12 | Yuv420p16 | Yuv422p | Yuv422p10 | Yuv422p12 | Yuv422p16 | Yuv444p
        | Yuv444p10 | Yuv444p12 | Yuv444p16 | Yuv411p => [0, 1, 2].map(|c| plane(&[c], &low_end)).into(),
        Yuv444p10Msb => [0, 1, 2].map(|c| plane(&[c], &high_end)).into(),
        Yv12 => [0, 2, 1].map(|c| plane(&[c], &low_end)).into(),
        Nv12 | Nv16 => vec![plane(&[0], &low_end), plane(&[1, 2], &low_end)],
        Nv21 => vec![plane(&[0], &low_end), plane(&[2, 1], &low_end)],
        P010 | P016 | P210 | P216 => vec![plane(&[0], &high_end), plane(&[1, 2], &high_end)],
        Rgb24 | Rgb48 => vec![plane(&[0, 1, 2], &low_end)],
        Bgr24 => vec![plane(&[2, 1, 0], &low_end)],
        Rgba => vec![plane(&[0, 1, 2], &with_alpha(3))],
        Bgra => vec![plane(&[2, 1, 0], &with_alpha(3))],
        Argb => vec![plane(&[0, 1, 2], &with_alpha(0))],
        Abgr => vec![plane(&[2, 1, 0], &with_alpha(0))],
        Rgb565 => vec![plane(&[0, 1, 2], &five_six_five)],
        X2Rgb10 => vec![plane(&[2, 1, 0], &tens(u32::to_le_bytes))],
        R210 => vec![plane(&[2, 1, 0], &tens(u32::to_be_bytes))],
        Gbrp | Gbrp10 | Gbrp12 | Gbrp16 => [1, 2, 0].map(|c| plane(&[c], &low_end)).into(),
        Mono(packing) | Bayer(_, packing) => {
            vec![plane(&[0], &|samples, junk| packed(packing, samples, junk).unwrap_or_else(|| low_end(samples, junk)))]
        }
        _ => panic!("the tests have no writer for {format}"),
    }
}

/// Takes the next sample of each listed component in turn. A component that runs out is padded.
fn interleave(components: &[Grid<u16>], order: &[usize], y: usize) -> Vec<u16> {
    let rounds = order.iter().map(|&c| components[c][y].len()).min().unwrap();
    let mut rows: Vec<_> = components.iter().map(|rows| rows.get(y).into_iter().flatten()).collect();
    order.repeat(rounds).into_iter().map(|c| rows[c].next().copied().unwrap_or(0)).collect()
}

/// `None` where each sample has a byte or a word of its own.
fn packed(packing: RawPacking, samples: &[u16], junk: &mut dyn FnMut() -> u32) -> Option<Vec<u8>> {
    let bit_stream = |depth: usize| {
        let bits: Vec<_> =
            samples.iter().flat_map(|sample| (0..depth).map(move |bit| (sample >> bit & 1) as u8)).collect();
        bits.chunks(8).map(|bits| bits.iter().rev().fold(0, |byte, bit| byte << 1 | bit)).collect()
    };
    let groups = |count: usize, group: &mut dyn FnMut([u16; 4]) -> Vec<u16>| {
        let padded = samples.chunks(count).map(|some| std::array::from_fn(|i| some.get(i).copied().unwrap_or(0)));
        padded.flat_map(group).map(|byte| byte as u8).collect()
    };
    Some(match packing {
        RawPacking::GenICam10p => bit_stream(10),
        RawPacking::GenICam12p => bit_stream(12),
        RawPacking::GigE10Packed => {
            groups(2, &mut |[a, b, ..]| vec![a >> 2, a & 3 | (b & 3) << 4 | junk() as u16 & 0xCC, b >> 2])
        }
        RawPacking::GigE12Packed => groups(2, &mut |[a, b, ..]| vec![a >> 4, a & 15 | (b & 15) << 4, b >> 4]),
        RawPacking::Mipi10 => groups(4, &mut |[a, b, c, d]| {
            vec![a >> 2, b >> 2, c >> 2, d >> 2, a & 3 | (b & 3) << 2 | (c & 3) << 4 | (d & 3) << 6]
        }),
        RawPacking::Mipi12 => groups(2, &mut |[a, b, ..]| vec![a >> 4, b >> 4, a & 15 | (b & 15) << 4]),
        _ => return None,
    })
}
