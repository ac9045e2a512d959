//! The encoding options that `transcode` and `record` share.

use vidlane::{Codec, Preset, RateControl};

use crate::values;

pub const CODECS: &[(&str, Codec)] =
    &[("h264", Codec::H264), ("hevc", Codec::Hevc), ("h265", Codec::Hevc), ("av1", Codec::Av1), ("ffv1", Codec::Ffv1)];
pub const PRESETS: &[(&str, Preset)] =
    &[("fast", Preset::Fast), ("balanced", Preset::Balanced), ("best", Preset::Best)];

#[derive(clap::Args)]
pub struct RateArgs {
    /// Constant quality on x264's CRF scale, 1 (best) to 51 [default: 20]
    #[arg(long, group = "rate_control", value_name = "N")]
    quality: Option<f32>,

    /// Bits a second on average, such as 6M
    #[arg(long, group = "rate_control", value_name = "BITS", value_parser = values::bitrate)]
    bitrate: Option<u64>,

    /// Hold the bit rate constant
    #[arg(long, requires = "bitrate", conflicts_with_all = ["quality", "qp", "lossless"])]
    cbr: bool,

    /// A constant quantiser: 0 to 51, or to 255 for AV1
    #[arg(long, group = "rate_control", value_name = "N")]
    qp: Option<u8>,

    /// Keep every sample, or say what would be lost
    #[arg(long, group = "rate_control")]
    lossless: bool,
}

impl RateArgs {
    pub fn control(&self) -> RateControl {
        let bitrate = self.bitrate.map(if self.cbr { RateControl::ConstantBitrate } else { RateControl::Bitrate });
        (self.quality.map(RateControl::Quality))
            .or(bitrate)
            .or(self.qp.map(RateControl::Qp))
            .or(self.lossless.then_some(RateControl::Lossless))
            .unwrap_or_default()
    }
}
