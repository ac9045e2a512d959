//! Which encoders to try, and in what order.

use crate::config::{Codec, EncoderChoice, Encoding, Preset};

/// An encoder that may or may not open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Candidate {
    Nvenc,
    /// Our own, in CUDA kernels.
    Cuda,
    /// One of libavcodec's, by name.
    Library(String),
    /// Frames pass unencoded.
    Raw,
}

impl Candidate {
    pub fn name(&self) -> &str {
        match self {
            Self::Nvenc => "nvenc",
            Self::Cuda => "cuda",
            Self::Library(name) => name,
            Self::Raw => "none",
        }
    }
}

/// The encoders to try, the best first. Only `auto` gives more than one.
pub fn candidates(settings: &Encoding, codec: Option<Codec>) -> Vec<Candidate> {
    let library = |name: &str| Candidate::Library(name.to_owned());
    let software: &[&str] = match (&settings.encoder, codec) {
        (_, Some(Codec::Raw)) => return vec![Candidate::Raw],
        (EncoderChoice::Nvenc, _) => return vec![Candidate::Nvenc],
        (EncoderChoice::Cuda, _) => return vec![Candidate::Cuda],
        (EncoderChoice::Named(name), _) => return vec![library(name)],
        (EncoderChoice::Auto, Some(Codec::Ffv1)) => return vec![library("ffv1")],
        (EncoderChoice::Auto, Some(Codec::H264) | None) => &["libx264", "libopenh264"],
        (EncoderChoice::Auto, Some(Codec::Hevc)) => &["libx265"],
        (EncoderChoice::Auto, Some(Codec::Av1)) => &["libsvtav1", "libaom-av1"],
    };
    let mut candidates: Vec<_> = [Candidate::Nvenc].into_iter().chain(software.iter().copied().map(library)).collect();
    // The CUDA encoder is far faster than software, whose slower presets make smaller files. It is listed for codecs
    // that it lacks too, so that the user learns why it wasn't taken.
    let wants_speed = settings.preset == Preset::Fast || settings.live && settings.preset != Preset::Best;
    candidates.insert(if wants_speed { 1 } else { 2 }, Candidate::Cuda);
    candidates
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn auto_puts_the_cuda_encoder_before_x264_only_where_speed_matters() {
        let order = |live, preset| {
            let candidates = candidates(&Encoding { live, preset, ..Encoding::default() }, Some(Codec::H264));
            candidates.iter().map(Candidate::name).collect::<Vec<_>>().join(" ")
        };
        for (live, preset) in [(true, Preset::Fast), (true, Preset::Balanced), (false, Preset::Fast)] {
            assert_eq!(order(live, preset), "nvenc cuda libx264 libopenh264");
        }
        for (live, preset) in [(true, Preset::Best), (false, Preset::Balanced), (false, Preset::Best)] {
            assert_eq!(order(live, preset), "nvenc libx264 cuda libopenh264");
        }
    }
}
