//! Which encoders to try, and in what order.

use crate::config::{Codec, EncoderChoice};

/// An encoder that may or may not open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Candidate {
    Nvenc,
    /// One of libavcodec's, by name.
    Library(String),
    /// Frames pass unencoded.
    Raw,
}

impl Candidate {
    pub fn name(&self) -> &str {
        match self {
            Self::Nvenc => "nvenc",
            Self::Library(name) => name,
            Self::Raw => "none",
        }
    }
}

/// The encoders to try, the best first. Only `auto` gives more than one.
pub fn candidates(choice: &EncoderChoice, codec: Option<Codec>) -> Vec<Candidate> {
    let library = |name: &str| Candidate::Library(name.to_owned());
    match (choice, codec) {
        (_, Some(Codec::Raw)) => vec![Candidate::Raw],
        (EncoderChoice::Nvenc, _) => vec![Candidate::Nvenc],
        (EncoderChoice::Named(name), _) => vec![library(name)],
        (EncoderChoice::Auto, Some(Codec::H264) | None) => {
            vec![Candidate::Nvenc, library("libx264"), library("libopenh264")]
        }
        (EncoderChoice::Auto, Some(Codec::Hevc)) => vec![Candidate::Nvenc, library("libx265")],
        (EncoderChoice::Auto, Some(Codec::Av1)) => vec![Candidate::Nvenc, library("libsvtav1"), library("libaom-av1")],
        (EncoderChoice::Auto, Some(Codec::Ffv1)) => vec![library("ffv1")],
    }
}
