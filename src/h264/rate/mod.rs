//! Picks each picture's base QP, to which the lookahead's offsets are added.

mod abr;
mod vbv;

pub use self::abr::Abr;
pub use self::vbv::Vbv;
use super::config::Config;
use super::gop::{GopPicture, PictureType};
use super::lookahead::MiniGop;
use crate::config::RateControl;
use crate::stage::EncodeRequest;

pub const MAX_QP: f64 = 51.0;

/// With a constant QP, every later picture gains from a keyframe's quality, so its QP is lower by this much.
const KEYFRAME_BOOST: f64 = 3.0;
/// The lookahead is told of this QP when a bit rate will decide the real one.
const USUAL_QP: f64 = 34.0;

pub enum Rate {
    /// The QP of P pictures, for all their macroblocks.
    ConstantQp(f64),
    /// The QP of a macroblock that has usual texture, and that nothing depends on.
    ConstantQuality(f64),
    Abr(Box<Abr>),
}

impl Rate {
    pub fn new(request: &EncodeRequest, config: &Config) -> Self {
        match (request.settings.rate_control, Vbv::of(request)) {
            (RateControl::Bitrate(bits) | RateControl::ConstantBitrate(bits), Some(vbv)) => {
                Self::Abr(Box::new(Abr::new(request, config, bits as f64, vbv)))
            }
            (RateControl::Quality(quality), _) => {
                Self::ConstantQuality(qp_for_quality(quality.into(), request.rate.as_f64()))
            }
            (RateControl::Qp(qp), _) => Self::ConstantQp(qp.into()),
            _ => unreachable!("lossless is refused before the encoder opens"),
        }
    }

    /// About the QP that pictures will get, or `None` if macroblocks are to have no offsets.
    pub fn usual_qp(&self) -> Option<f64> {
        match *self {
            Self::ConstantQp(_) => None,
            Self::ConstantQuality(qp) => Some(qp),
            Self::Abr(_) => Some(USUAL_QP),
        }
    }

    /// The mini-GOP's QP.
    pub fn choose(&mut self, gop: &MiniGop) -> f64 {
        match self {
            Self::ConstantQp(qp) | Self::ConstantQuality(qp) => *qp,
            Self::Abr(abr) => abr.choose(gop),
        }
    }

    /// A picture's base QP, given its mini-GOP's.
    pub fn base_qp(&self, qp: f64, picture: &GopPicture) -> f64 {
        match (self, picture.picture_type) {
            (Self::ConstantQp(_), PictureType::Idr) => qp - KEYFRAME_BOOST,
            (Self::ConstantQp(_), PictureType::P) => qp,
            (Self::ConstantQp(_), PictureType::B) => (qp + 1.0 + f64::from(picture.layer)).min(MAX_QP),
            _ => qp + type_offset(picture),
        }
    }

    /// Accounts for a mini-GOP's bits, or else gives the QP at which to code it again.
    pub fn review(&mut self, gop: &MiniGop, qp: f64, bits: &[f64]) -> Option<f64> {
        match self {
            Self::Abr(abr) => abr.review(gop, qp, bits),
            _ => None,
        }
    }
}

/// What a picture's type adds to its QP, beside what the macroblock tree does.
fn type_offset(picture: &GopPicture) -> f64 {
    match picture.picture_type {
        PictureType::Idr => -1.5,
        PictureType::B if !picture.is_reference => 0.5,
        PictureType::P | PictureType::B => 0.0,
    }
}

/// Matches x264's CRF scale by VMAF. As there, a picture that is shown for less time is coded more coarsely.
fn qp_for_quality(quality: f64, pictures_a_second: f64) -> f64 {
    32.3 + 1.17 * (quality - 20.0) + 2.4 * (pictures_a_second.clamp(1.0, 100.0) / 30.0).log2()
}
