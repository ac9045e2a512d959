//! Decodes a short file on NVDEC, to find out whether it works.

use std::path::Path;
use std::sync::Arc;

use ffmpeg_next::format::Pixel;
use ffmpeg_next::{self as ff, frame};

use super::{AGAIN, explain, ffi};
use crate::cuda::{Context, Stream};
use crate::error::{Error, Result};

/// Each frame's luma, without padding, from a file that has one stream of 8-bit video.
pub fn luma_from_nvdec(context: &Arc<Context>, path: &Path) -> Result<Vec<Vec<u8>>> {
    let stream = Arc::new(Stream::new(context)?);
    ffi::log::take_complaint();
    decode(&stream, path).map_err(|error| {
        let fix = "in a container, add `video` to NVIDIA_DRIVER_CAPABILITIES";
        Error::unsupported(format!("NVDEC didn't decode it: {}", explain(error)), fix)
    })
}

fn decode(stream: &Arc<Stream>, path: &Path) -> Result<Vec<Vec<u8>>, ff::Error> {
    let mut input = ffi::input::open(path, None)?;
    let mut decoder =
        ff::codec::Context::from_parameters(input.stream(0).ok_or(ff::Error::StreamNotFound)?.parameters())?;
    ffi::cuda::attach_to_decoder(&mut decoder, stream)?;
    let mut decoder = decoder.decoder().video()?;
    let (mut decoded, mut pictures) = (frame::Video::empty(), Vec::new());
    loop {
        match decoder.receive_frame(&mut decoded) {
            // When NVDEC refuses a stream, the decoder silently goes on in software.
            Ok(()) if decoded.format() != Pixel::CUDA => return Err(ff::Error::DecoderNotFound),
            Ok(()) => {
                let frame = ffi::cuda::download(&decoded)?;
                let rows = frame.data(0).chunks(frame.stride(0));
                pictures.push(rows.flat_map(|row| &row[..frame.width() as usize]).copied().collect());
            }
            Err(AGAIN) => {
                let mut packet = ff::Packet::empty();
                match packet.read(&mut input) {
                    Err(ff::Error::Eof) => decoder.send_eof()?,
                    read => read.and_then(|()| decoder.send_packet(&packet))?,
                }
            }
            Err(ff::Error::Eof) => return Ok(pictures),
            Err(error) => return Err(error),
        }
    }
}
