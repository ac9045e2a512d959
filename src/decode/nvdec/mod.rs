//! NVDEC, called directly, in the engine's context.
//!
//! FFmpeg's wrapper never asks whether a picture was decoded with errors, and opens a decoder for each file. Here each
//! picture's status is checked, and decoders pass from one file to the next.
//!
//! It is used for H.264, HEVC, VP9 and AV1. They define every sample, so it gives what the CPU would. It tells of damage
//! only in the first two.
//!
//! A [`Session`](session::Session) decodes flawless streams only. At anything else it stops with a [`FallbackReason`], before it has
//! given out a picture that is affected, so that a software decoder can take over.

#![allow(unsafe_code)]

mod admission;
mod decoder;
mod frames;
mod references;
mod session;
mod show_queue;

use std::ffi::{c_int, c_uint, c_void};

use libloading::Library;

pub use self::admission::{AdmissionLimits, LEAST_PIXELS, Nvdec, OPENING};
use self::sys::*;
use super::hardware::FallbackReason;
use crate::bitstream::HwCodec;

mod sys {
    pub use nvidia_video_codec_sdk::sys::cuviddec::*;
    pub use nvidia_video_codec_sdk::sys::nvcuvid::*;
}

impl From<HwCodec> for cudaVideoCodec {
    fn from(codec: HwCodec) -> Self {
        match codec {
            HwCodec::H264 => Self::cudaVideoCodec_H264,
            HwCodec::Hevc => Self::cudaVideoCodec_HEVC,
            HwCodec::Vp9 => Self::cudaVideoCodec_VP9,
            HwCodec::Av1 => Self::cudaVideoCodec_AV1,
        }
    }
}

/// Whether the driver has a status for each picture.
fn reports_damage(codec: HwCodec) -> bool {
    matches!(codec, HwCodec::H264 | HwCodec::Hevc)
}

const NEVER_SHOWN: FallbackReason = FallbackReason::Irregular("a picture was never shown");

const LIBRARY: &str = if cfg!(windows) { "nvcuvid.dll" } else { "libnvcuvid.so.1" };

/// One of the driver's handles.
type Raw = *mut c_void;

/// What a call returns: a `CUresult`, as a number that any driver's fits.
#[derive(Clone, Copy)]
#[repr(transparent)]
#[must_use]
struct Status(u32);

impl Status {
    /// `action` completes the sentence "it could not …".
    fn check(self, action: &str) -> Result<(), FallbackReason> {
        match self.0 {
            0 => Ok(()),
            code => Err(FallbackReason::Refused(format!("it could not {action} (CUDA error {code})"))),
        }
    }
}

/// `CUVIDGETDECODESTATUS`, with a number in place of the enum that the driver writes.
#[derive(Default)]
#[repr(C)]
struct DecodeStatus {
    status: u32,
    _reserved: [u32; 31],
    _reserved_pointers: [usize; 8],
}

/// The signatures are those in NVIDIA's headers.
struct Api {
    capabilities: unsafe extern "C" fn(*mut CUVIDDECODECAPS) -> Status,
    create_parser: unsafe extern "C" fn(*mut Raw, *mut CUVIDPARSERPARAMS) -> Status,
    parse: unsafe extern "C" fn(Raw, *mut CUVIDSOURCEDATAPACKET) -> Status,
    destroy_parser: unsafe extern "C" fn(Raw) -> Status,
    create_decoder: unsafe extern "C" fn(*mut Raw, *mut CUVIDDECODECREATEINFO) -> Status,
    decode: unsafe extern "C" fn(Raw, *mut CUVIDPICPARAMS) -> Status,
    decode_status: unsafe extern "C" fn(Raw, c_int, *mut DecodeStatus) -> Status,
    map: unsafe extern "C" fn(Raw, c_int, *mut u64, *mut c_uint, *mut CUVIDPROCPARAMS) -> Status,
    unmap: unsafe extern "C" fn(Raw, u64) -> Status,
    destroy_decoder: unsafe extern "C" fn(Raw) -> Status,
}

impl Api {
    fn load() -> Option<Self> {
        // SAFETY: NVIDIA's library may be loaded on any thread, it is never unloaded, and it has these signatures.
        unsafe {
            let library = Box::leak(Box::new(Library::new(LIBRARY).ok()?));
            Some(Self {
                capabilities: *library.get("cuvidGetDecoderCaps").ok()?,
                create_parser: *library.get("cuvidCreateVideoParser").ok()?,
                parse: *library.get("cuvidParseVideoData").ok()?,
                destroy_parser: *library.get("cuvidDestroyVideoParser").ok()?,
                create_decoder: *library.get("cuvidCreateDecoder").ok()?,
                decode: *library.get("cuvidDecodePicture").ok()?,
                decode_status: *library.get("cuvidGetDecodeStatus").ok()?,
                map: *library.get("cuvidMapVideoFrame64").ok()?,
                unmap: *library.get("cuvidUnmapVideoFrame64").ok()?,
                destroy_decoder: *library.get("cuvidDestroyDecoder").ok()?,
            })
        }
    }
}
