//! Runs the kernels' own source on the CPU, slowly, for tests where there is no GPU. `build.rs` compiles it.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use super::device::Device;
use super::failure;
use super::job::{Job, Span, Step, with_kernels};
use crate::error::Result;
use crate::stage::Picture;

/// Returns null, or says what went wrong.
type HostKernel = unsafe extern "C" fn(job: &Job, job_bytes: usize) -> *const c_char;

macro_rules! declare {
    ($($step:ident $name:ident),*) => {
        unsafe extern "C" {
            $(
                #[link_name = concat!("vidlane_h264_", stringify!($name))]
                fn $name(job: &Job, job_bytes: usize) -> *const c_char;
            )*
        }
        const KERNELS: &[HostKernel] = &[$($name),*];
    };
}
with_kernels!(declare);

pub struct Host;

impl Device for Host {
    fn await_picture(&self, picture: &Picture) -> Result<[(u64, isize); 2]> {
        match (&*picture.read()?, picture.layout.planes()) {
            ([luma, chroma], [luma_rows, chroma_rows]) => Ok([(luma, luma_rows), (chroma, chroma_rows)]
                .map(|(plane, rows)| (plane.bytes.as_ptr().expose_provenance() as u64, rows.stride))),
            _ => Err(failure("it was given a picture that is not two planes")),
        }
    }

    unsafe fn launch(&self, step: Step, job: &Job) -> Result<()> {
        // SAFETY: the kernel checks each access against the job's spans, for which the caller vouches. It returns null
        // or a string literal.
        match unsafe { KERNELS[step as usize](job, size_of::<Job>()).as_ref().map(|text| CStr::from_ptr(text)) } {
            Some(fault) => Err(failure(format!("its kernel {step:?} met {}", fault.to_string_lossy()))),
            None => Ok(()),
        }
    }

    unsafe fn clear(&self, span: Span) -> Result<()> {
        // SAFETY: the caller vouches for the span.
        unsafe { start_of(span).write_bytes(0, span.bytes as usize) };
        Ok(())
    }

    unsafe fn read(&self, span: Span) -> Result<Vec<u8>> {
        // SAFETY: the caller vouches for the span.
        Ok(unsafe { slice::from_raw_parts(start_of(span), span.bytes as usize) }.to_vec())
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

fn start_of(span: Span) -> *mut u8 {
    ptr::with_exposed_provenance_mut(span.address as usize)
}
