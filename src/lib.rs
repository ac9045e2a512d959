//! vidlane.

#![allow(dead_code, rustdoc::broken_intra_doc_links)]

mod config;
mod cpu;
mod cuda;
mod error;
mod nvenc;
mod os;
mod plan;
mod stage;
mod video;

pub use config::{
    Chroma, Codec, Deinterlace, EncoderChoice, Filter, Input, Preset, RateControl, Rotation, ToneMapping, Transform,
};
pub use error::{Error, Result, Unavailable};
pub use video::{
    BadFrame, Curve, FieldOrder, Frame, Matrix, Pattern, PixelFormat, Primaries, Range, RawPacking, Sensor, Siting,
    Transfer,
};

/// What the command, the tests and the benchmarks need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    macro_rules! expose {
        ($($module:ident),*) => { $(pub mod $module { pub use crate::$module::*; })* };
    }

    expose!(config, cpu, cuda, nvenc, plan, stage, video);
}
