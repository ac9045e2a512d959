//! Picks each picture's quantiser.
//!
//! For a bit rate, a picture's bits are taken to be its *weight* over the quantiser's step. Recent weights give the
//! step at which a whole run from keyframe to keyframe would come out right, and what has been overspent is paid back
//! within about a second. A picture that would overflow the buffer is coded again, more coarsely.

use super::job::{Effort, Extent};
use crate::config::RateControl;
use crate::stage::EncodeRequest;

const MAX_QP: u8 = 51;
/// The scale goes on past the standard's end, where levels are given up ever more readily.
const MAX_COARSENESS: f64 = 69.0;
/// Every later picture gains from a keyframe's quality, so its QP is lower by this much.
const KEYFRAME_BOOST: f64 = 3.0;
/// x264 at a CRF has the PSNR of a QP about 7 higher. It spends its bits where eyes look, which this makes up for.
const QP_OVER_QUALITY: f64 = 5.0;
/// Bits halve when the QP rises by this much.
const HALVING: f64 = 5.5;
/// In seconds: how soon a debt is paid back, and how long weights are remembered.
const PAYBACK: f64 = 0.8;
const MEMORY: f64 = 0.4;
/// A keyframe's weight for each unit of effort, in natural footage. Only a scene's first needs it.
const USUAL_YIELD: f64 = 25.0;

/// The decoder's buffer, which a stream with a bit rate never overflows unless even the coarsest QP is too fine.
#[derive(Clone, Copy)]
pub struct Buffer {
    /// The bits that drain from it in a second.
    pub peak: f64,
    size: f64,
}

impl Buffer {
    pub fn of(request: &EncodeRequest) -> Option<Self> {
        let peak = match request.settings.rate_control {
            RateControl::Bitrate(bits) => 2.0 * bits as f64,
            RateControl::ConstantBitrate(bits) => bits as f64,
            _ => return None,
        };
        let seconds: f64 = if request.settings.low_latency { 0.5 } else { 1.0 };
        Some(Self { peak, size: peak * seconds.max(2.0 / request.rate.as_f64()) })
    }
}

/// What is known of a picture before it is coded.
#[derive(Clone, Copy)]
pub struct Outlook {
    pub keyframe: bool,
    pub effort: Effort,
}

pub enum Rate {
    /// The QP of all but keyframes.
    Fixed(f64),
    Steered(Budget),
}

impl Rate {
    /// With a bit rate, no picture takes more than `most_bits`.
    pub fn new(request: &EncodeRequest, most_bits: f64) -> Self {
        match (request.settings.rate_control, Buffer::of(request)) {
            (RateControl::Bitrate(bits) | RateControl::ConstantBitrate(bits), Some(buffer)) => {
                Self::Steered(Budget::new(request, bits as f64, buffer, most_bits))
            }
            (RateControl::Quality(quality), _) => Self::Fixed(f64::from(quality) + QP_OVER_QUALITY),
            (RateControl::Qp(qp), _) => Self::Fixed(qp.into()),
            _ => unreachable!("lossless is refused before the encoder opens"),
        }
    }

    pub fn choose(&mut self, outlook: Outlook) -> u8 {
        let qp = match self {
            Self::Fixed(qp) => qp.min(MAX_QP.into()) - boost(outlook.keyframe),
            Self::Steered(budget) => budget.choose(outlook),
        };
        qp.round().clamp(0.0, MAX_COARSENESS) as u8
    }

    /// Accounts for a coded picture, or else gives the QP at which to code it again.
    pub fn review(&mut self, outlook: Outlook, qp: u8, bits: usize) -> Option<u8> {
        match self {
            Self::Fixed(_) => None,
            Self::Steered(budget) => budget.review(outlook, qp.into(), bits as f64).map(|qp| qp as u8),
        }
    }
}

/// The standard's QP for one of ours, and what to multiply the price of levels by.
pub fn split(qp: u8) -> (u8, u32) {
    (qp.min(MAX_QP), (f64::from(qp.saturating_sub(MAX_QP)) / 3.0).exp2().round() as u32)
}

fn boost(keyframe: bool) -> f64 {
    if keyframe { KEYFRAME_BOOST } else { 0.0 }
}

fn step(qp: f64) -> f64 {
    (qp / HALVING).exp2()
}

fn qp_for(weight: f64, bits: f64) -> f64 {
    HALVING * (weight / bits).log2()
}

pub struct Budget {
    bitrate: f64,
    buffer: Buffer,
    most_bits: f64,
    pictures_a_second: f64,
    keyframe_distance: f64,
    /// Even a blank picture takes bits, as if it took this much effort.
    least_effort: f64,
    /// Bits in the buffer, and bits spent beyond the rate.
    level: f64,
    debt: f64,
    /// The latest keyframe's weight for each unit of effort.
    keyframe_yield: f64,
    /// The mean weight of the recent pictures that aren't keyframes, and how many it is of.
    weight: f64,
    weighed: f64,
    /// Without any boost.
    latest_qp: Option<f64>,
    has_warned: bool,
}

impl Budget {
    fn new(request: &EncodeRequest, bitrate: f64, buffer: Buffer, most_bits: f64) -> Self {
        Self {
            bitrate,
            buffer,
            most_bits,
            pictures_a_second: request.rate.as_f64(),
            keyframe_distance: request.settings.keyframe_distance(request.rate).into(),
            least_effort: 4.0 * f64::from(Extent::of(request.format.size).macroblocks()),
            level: 0.0,
            debt: 0.0,
            keyframe_yield: USUAL_YIELD,
            weight: 0.0,
            weighed: 0.0,
            latest_qp: None,
            has_warned: false,
        }
    }

    pub fn set_bitrate(&mut self, bitrate: f64) -> Buffer {
        let scale = bitrate / self.bitrate;
        self.buffer = Buffer { peak: scale * self.buffer.peak, size: scale * self.buffer.size };
        (self.bitrate, self.level, self.debt) = (bitrate, scale * self.level, 0.0);
        self.latest_qp = self.latest_qp.map(|qp| qp + qp_for(1.0, scale));
        self.buffer
    }

    fn intra_effort(&self, outlook: Outlook) -> f64 {
        f64::from(outlook.effort.intra) + self.least_effort
    }

    /// The most bits that the next picture may take.
    fn room(&self) -> f64 {
        (self.buffer.size - self.level).min(self.most_bits)
    }

    /// The most bits that one picture should take. More would be a debt that shows in the mean of ten seconds.
    fn allowance(&self) -> f64 {
        let usual = self.bitrate * (2.0 / self.pictures_a_second).max(0.4);
        usual.min(0.7 * self.room()).max(1.0)
    }

    fn choose(&mut self, outlook: Outlook) -> f64 {
        let is_cut = outlook.keyframe && outlook.effort.inter > outlook.effort.intra / 2;
        if is_cut && self.keyframe_distance > 1.0 {
            (self.keyframe_yield, self.latest_qp) = (USUAL_YIELD, None);
        }
        let keyframe_weight = self.keyframe_yield * self.intra_effort(outlook) * step(KEYFRAME_BOOST);
        if self.latest_qp.is_none() {
            (self.weight, self.weighed) = (keyframe_weight / 6.0, 0.0);
        }
        let mean_weight = self.weight + (keyframe_weight - self.weight) / self.keyframe_distance;
        let mean_bits = self.bitrate / self.pictures_a_second * (1.0 - self.debt / self.payback()).clamp(0.2, 2.0);
        let qp = qp_for(mean_weight, mean_bits);
        // Quality that jumps about looks worse than it measures.
        let qp =
            self.latest_qp.map_or(qp, |latest| qp.clamp(latest - f64::max(1.0, (latest - qp) / 4.0), latest + 3.0));
        if outlook.keyframe { qp.max(qp_for(keyframe_weight, self.allowance())) - KEYFRAME_BOOST } else { qp }
    }

    /// The debt, in bits, that would take every bit to pay.
    fn payback(&self) -> f64 {
        self.bitrate * PAYBACK.max(3.0 / self.pictures_a_second)
    }

    fn review(&mut self, outlook: Outlook, qp: f64, bits: f64) -> Option<f64> {
        let weight = bits * step(qp);
        if bits > self.room().min(1.5 * self.allowance()) && qp < MAX_COARSENESS {
            return Some(qp_for(weight, self.allowance()).ceil().clamp(qp + 1.0, MAX_COARSENESS));
        }
        if self.level + bits > self.buffer.size && !std::mem::replace(&mut self.has_warned, true) {
            tracing::warn!(
                "the bit rate is too low for these pictures, and will be exceeded (raise it, or scale down)"
            );
        }

        if outlook.keyframe {
            self.keyframe_yield = weight / self.intra_effort(outlook);
        } else {
            self.weighed = (self.weighed + 1.0).min(1.0 + MEMORY * self.pictures_a_second);
            self.weight += (weight - self.weight) / self.weighed;
        }
        self.latest_qp = Some(qp + boost(outlook.keyframe));
        self.level = (self.level + bits - self.buffer.peak / self.pictures_a_second).clamp(0.0, self.buffer.size);
        // What a long still scene saves is not all spent later, and what noise overspends is not all paid back.
        let debt = self.debt + bits - self.bitrate / self.pictures_a_second;
        self.debt = debt.clamp(-self.payback() / 2.0, 2.0 * self.payback());
        None
    }
}
