//! A multi-threaded video pipeline: a capture callback copies a frame into pinned memory and returns, CUDA kernels
//! convert it, and NVENC or a software encoder compresses it. No frame is lost without being counted.
//!
//! ```
//! use vidlane::{Engine, EngineConfig, Frame, Input, Output, PixelFormat};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join(if cfg!(feature = "ffmpeg") { "cam0.mp4" } else { "cam0.y4m" });
//! let engine = Engine::new(EngineConfig::default())?;
//! let input = Input::new(PixelFormat::Uyvy, 640, 480).rate(60, 1);
//! let (feed, pipeline) = engine.pipeline(input, [Output::file(path)])?;
//!
//! // Called by the camera, on any thread. A refused frame is counted, so the result may be ignored.
//! let on_frame = move |bytes: &[u8], micros: i64| {
//!     let _ = feed.try_push(Frame::packed(bytes, 640 * 2, micros));
//! };
//! # (0..30).for_each(|frame| on_frame(&[128; 640 * 480 * 2], frame * 16_667));
//!
//! let stats = pipeline.finish()?;
//! let output = &stats.outputs[0];
//! assert_eq!(stats.offered, output.encoded + output.dropped);
//! # Ok(())
//! # }
//! ```
//!
//! Start at [`Engine`]. An [`Input`] describes the frames, each [`Output`] one encoding of them, a [`Feed`] takes them
//! in, and the [`Pipeline`] counts and ends them. To make one file of another, use `Transcode`, and to read a
//! file's frames, `Reader`. `Camera` records a network camera, and feeds a detector. The library logs through `tracing`.

// The hidden modules are documented for those who read the source.
#![allow(rustdoc::private_intra_doc_links)]
// A smaller build leaves out the users of some shared code. The full build, which CI lints, finds what is really
// unused.
#![cfg_attr(not(feature = "queue"), allow(dead_code, unused_imports))]

#[cfg(feature = "ffmpeg")]
mod audio;
mod bitstream;
#[cfg(feature = "cli")]
mod cli;
mod config;
mod convert;
mod cuda;
#[cfg(feature = "ffmpeg")]
mod decode;
#[cfg(feature = "ffmpeg")]
mod demux;
mod encode;
mod engine;
mod error;
#[cfg(feature = "cli")]
mod export;
#[cfg(feature = "ffmpeg")]
mod ffmpeg;
mod frame;
mod media;
mod mux;
mod os;
mod pipeline;
#[cfg(feature = "queue")]
mod queue;
#[cfg(feature = "ffmpeg")]
mod reader;
#[cfg(feature = "camera")]
mod record;
mod stats;
#[cfg(feature = "ffmpeg")]
mod transcode;

pub use config::{
    BackendChoice, Chroma, Codec, Deinterlace, EncoderChoice, Filter, Fit, Input, Output, Preset, Profile, RateControl,
    Rotation, SegmentFormat, Segments, ToneMapping, Transform, WhenFull, redact_url,
};
#[cfg(feature = "ffmpeg")]
pub use demux::Source;
pub use engine::{Contexts, Engine, EngineConfig};
pub use error::{Error, Result, Unavailable};
pub use media::{
    BadFrame, Curve, Fault, FieldOrder, Frame, Matrix, Packet, Pattern, PixelFormat, Primaries, Range, RawPacking,
    RgbFormat, RgbLayout, RgbSample, SampleFormat, Sensor, Siting, SoundFormat, Tensor, TensorLayout, TensorSample,
    Transfer, Warning,
};
pub use os::CancelToken;
pub use pipeline::{Buffer, BufferFrame, ConvertedFrame, Feed, Lease, Pipeline, Pushed, Refused};
#[cfg(feature = "ffmpeg")]
pub use reader::{Frames, MediaInfo, ReadOptions, Reader, Sound, SoundOptions, TrackInfo, TrackKind};
pub use stats::{OutputStats, Refusals, Stats, TeeStats};
#[cfg(feature = "ffmpeg")]
pub use transcode::{Report, Transcode};
#[cfg(feature = "camera")]
pub use {
    config::FinishedSegment,
    record::{Camera, CameraOptions, CameraState, CameraStats, Tap, TapOptions},
};

/// What the command, the tests and the benchmarks need. It may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::config::{Encoding, Resize};
    pub use crate::convert::cases::{Case, Operation, Selection, cases};
    pub use crate::convert::cpu::Converter as CpuConverter;
    pub use crate::convert::cpu::simd::{Level, Threads, step as simd_step};
    pub use crate::convert::cuda::{Converter as CudaConverter, Gather, Module, Program};
    pub use crate::convert::plan::{Carrier, Conversion, Work, target};
    pub use crate::convert::{RgbConverter, Source as RgbSource, gather};
    pub use crate::cuda::{
        Backend, Context, DeviceBuffer, Driver, Event, GpuBackend, Grid, Handover, Hazard, PinnedBuffer, Stream,
    };
    pub use crate::encode::h264::{H264, open as open_cuda_encoder, open_with_reconstructions};
    pub use crate::encode::nvenc::open as open_nvenc;
    pub use crate::encode::{Chosen, EncodeRequest, Encoder, EncoderInfo, RawEncoder, Submission, numbered_packet};
    pub use crate::engine::placement::{Demand, Offer, place};
    pub use crate::frame::{Borrowed, Memory, MemoryKind, Picture, Pool, surface_layout};
    pub use crate::media::{
        Colour, Damage, DevicePlane, DevicePlanes, HdrMetadata, Layout, LightLevel, MasteringDisplay, Model, Names,
        Plane, PlaneMut, Planes, PlanesMut, Rational, Rows, Size, VideoFormat, Window,
    };
    pub use crate::os::Interruptible;
    pub use crate::pipeline::Wiring;
    #[cfg(feature = "cli")]
    pub use crate::{
        cli::bench::contexts::context_bytes,
        cli::bench::encode::{ANCHOR, ClipSurfaces, TestedEncoder},
        cli::bench::load::{CameraSet, DRIVER_BUFFERS, Delivery, Outcome, Round, Workload},
        cli::bench::{Latencies, Limits, Spread, quality::Clip},
        cli::{main, main_after},
    };
    #[cfg(feature = "ffmpeg")]
    pub use crate::{
        config::{Rung, TranscodeSettings},
        encode::libavcodec::open_encoder,
        ffmpeg::take_over_logging,
        transcode::Engines,
        transcode::batch::{Batch, BatchEvent},
    };
    #[cfg(all(feature = "test-hooks", feature = "cli"))]
    pub mod fuzz {
        pub use crate::{audio::fuzz::*, bitstream::fuzz::*, demux::fuzz::*, mux::fuzz::*};
    }
}
