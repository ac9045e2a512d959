//! Parameter sets and slice headers (7.3), for the Constrained Baseline profile: one slice, and one reference.

use super::bits::{Bits, Nal};
use super::job::Extent;
use super::level::Level;
use crate::stage::EncodeRequest;
use crate::video::{HdrMetadata, Range, Rational};

const FRAME_NUMBER_BITS: u32 = 8;
const FIRST_QP: i32 = 26;

/// The sequence's and the pictures'.
pub fn parameter_sets(request: &EncodeRequest, level: Level) -> Vec<u8> {
    let (size, extent) = (request.format.size, Extent::of(request.format.size));
    let mut stream = Vec::new();

    let mut bits = Bits::default();
    bits.fixed(8, 66).fixed(8, 0b1100_0000).fixed(8, level.0.into()).unsigned(0); // profile, constraints, level, id
    bits.unsigned(FRAME_NUMBER_BITS - 4).unsigned(2); // pictures are shown in the order in which they are decoded
    bits.unsigned(1).flag(false); // one reference, and no gaps
    bits.unsigned(extent.columns - 1).unsigned(extent.rows - 1).flag(true).flag(true); // frames only
    let (right, bottom) = (16 * extent.columns - size.width, 16 * extent.rows - size.height);
    bits.flag(right + bottom > 0);
    if right + bottom > 0 {
        bits.unsigned(0).unsigned(right / 2).unsigned(0).unsigned(bottom / 2);
    }
    write_usability(bits.flag(true), request);
    bits.finish(Nal::Sequence, &mut stream);

    let mut bits = Bits::default();
    bits.unsigned(0).unsigned(0).flag(false).flag(false); // its id and the sequence's, CAVLC, no field order
    bits.unsigned(0).unsigned(0).unsigned(0).fixed(3, 0); // one slice group, one reference, no weights
    bits.signed(FIRST_QP - 26).signed(0).signed(0); // no offset for chroma
    bits.flag(false).flag(false).flag(false); // the usual deblocking, any neighbour predicts, no redundant slices
    bits.finish(Nal::Picture, &mut stream);
    stream
}

/// `vui_parameters` (E.1.1)
fn write_usability(bits: &mut Bits, request: &EncodeRequest) {
    let (colour, rate) = (request.format.colour, request.rate);
    let aspect = within(request.format.aspect, u16::MAX.into());
    if aspect == Rational::ONE {
        bits.flag(true).fixed(8, 1);
    } else {
        bits.flag(true).fixed(8, 255).fixed(16, aspect.num).fixed(16, aspect.den);
    }
    bits.flag(false); // nothing on overscan
    bits.flag(true).fixed(3, 5).flag(colour.range == Range::Full);
    bits.flag(true).fixed(8, colour.primaries as u32).fixed(8, colour.transfer as u32).fixed(8, colour.matrix as u32);
    bits.flag(true).unsigned(colour.siting as u32).unsigned(colour.siting as u32);
    // A tick is half a picture. The rate is not promised to be steady.
    let rate = within(rate, u32::MAX / 2);
    bits.flag(true).fixed(32, rate.den).fixed(32, 2 * rate.num).flag(false);
    bits.flag(false).flag(false).flag(false); // no model of the buffer, and no picture structure
    // Without these restrictions, decoders would hold pictures back in case they were reordered.
    bits.flag(true).flag(true).unsigned(0).unsigned(0).unsigned(13).unsigned(12).unsigned(0).unsigned(1);
}

/// Nearly the same ratio, with neither term above `most`.
fn within(ratio: Rational, most: u32) -> Rational {
    let excess = f64::from(ratio.num.max(ratio.den)) / f64::from(most);
    let [num, den] = [ratio.num, ratio.den].map(|term| (f64::from(term) / excess.max(1.0)).round().max(1.0) as u64);
    Rational::reduced(num, den)
}

/// What each keyframe says of an HDR video, if anything.
pub fn hdr_messages(hdr: &HdrMetadata) -> Vec<u8> {
    let mut stream = Vec::new();
    for (kind, payload) in hdr.sei_payloads() {
        let mut bits = Bits::default();
        bits.fixed(8, kind.into()).fixed(8, payload.len() as u32);
        payload.into_iter().fold(&mut bits, |bits, byte| bits.fixed(8, byte.into())).finish(Nal::Sei, &mut stream);
    }
    stream
}

/// `since_keyframe` is 0 for a keyframe. `index` tells two keyframes in a row apart.
pub fn slice_header(index: i64, since_keyframe: u32, qp: u8) -> Bits {
    let keyframe = since_keyframe == 0;
    let mut bits = Bits::default();
    bits.unsigned(0).unsigned(if keyframe { 7 } else { 5 }).unsigned(0); // first macroblock, type, parameter set
    bits.fixed(FRAME_NUMBER_BITS, since_keyframe);
    if keyframe {
        bits.unsigned((index & 1) as u32).flag(false).flag(false); // earlier pictures are shown, and it is short-term
    } else {
        bits.flag(false).flag(false).flag(false); // the usual list of references, and the usual way to drop one
    }
    bits.signed(i32::from(qp) - FIRST_QP);
    bits
}
