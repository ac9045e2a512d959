//! Sets what ffmpeg-next can't of an output file and its streams.

use std::ffi::CString;
use std::path::Path;

use ffmpeg_next::codec::{Context, Parameters};
use ffmpeg_next::ffi::*;
use ffmpeg_next::format::context::Output;
use ffmpeg_next::format::stream::Disposition;
use ffmpeg_next::packet::{Mut, side_data};
use ffmpeg_next::{self as ff, StreamMut};

use super::{INVALID, OUT_OF_MEMORY, bytes, check, file_url, padded_copy};

/// Tells the muxer where it can read back what it has written, which it must to move an MP4's index to the front.
pub fn set_path(output: &mut Output, path: &Path) -> Result<(), ff::Error> {
    let url = file_url(path)?;
    // SAFETY: the context owns its `url`, which is null or from FFmpeg's allocator.
    unsafe {
        let context = &mut *output.as_mut_ptr();
        av_free(context.url.cast());
        context.url = av_strdup(url.as_ptr());
        context.url.as_ref().map(drop).ok_or(OUT_OF_MEMORY)
    }
}

/// Describes video from an encoder that isn't libavcodec's. `options` are a codec context's, such as its colour tags.
pub fn video_parameters(
    codec: &str,
    options: ff::Dictionary<'_>,
    aspect: ff::Rational,
    headers: &[u8],
    reorders: u32,
) -> Result<Parameters, ff::Error> {
    let name = CString::new(codec).map_err(|_| INVALID)?;
    let mut context = Context::new();
    // SAFETY: the context is new, so it has no extradata to leak, and it frees the copy. The descriptor is null or
    // static. The dictionary goes back to its owner.
    unsafe {
        let raw = &mut *context.as_mut_ptr();
        raw.codec_type = AVMediaType::AVMEDIA_TYPE_VIDEO;
        raw.codec_id = avcodec_descriptor_get_by_name(name.as_ptr()).as_ref().ok_or(INVALID)?.id;
        (raw.has_b_frames, raw.sample_aspect_ratio) = (reorders as i32, aspect.into());
        if !headers.is_empty() {
            (raw.extradata, raw.extradata_size) = (padded_copy(headers)?, headers.len() as i32);
        }
        let mut options = options.disown();
        let status = av_opt_set_dict(context.as_mut_ptr().cast(), &mut options);
        drop(ff::Dictionary::own(options));
        check(status)?;
    }
    Ok(Parameters::from(context.encoder()))
}

/// An open encoder's global headers.
pub fn extradata(context: &Context) -> &[u8] {
    // SAFETY: the context owns the bytes, and can't change while it is borrowed.
    unsafe { bytes((*context.as_ptr()).extradata, (*context.as_ptr()).extradata_size) }
}

/// Gives a stream its codec. `tag` replaces the source container's; 0 lets the muxer choose.
pub fn describe_stream(
    stream: &mut StreamMut<'_>,
    parameters: &Parameters,
    tag: Option<u32>,
    disposition: Disposition,
) -> Result<(), ff::Error> {
    // SAFETY: both sides are alive, and a stream always has parameters.
    unsafe {
        let stream = &mut *stream.as_mut_ptr();
        check(avcodec_parameters_copy(stream.codecpar, parameters.as_ptr()))?;
        let own = &mut *stream.codecpar;
        own.codec_tag = tag.unwrap_or(own.codec_tag);
        (stream.disposition, stream.sample_aspect_ratio) = (disposition.bits(), own.sample_aspect_ratio);
    }
    Ok(())
}

/// Adds to what a stream's header says. This must come after [`describe_stream`].
pub fn add_side_data(stream: &mut StreamMut<'_>, kind: side_data::Type, bytes: &[u8]) -> Result<(), ff::Error> {
    // SAFETY: the stream is alive, and the new side data is checked and as long as what is copied into it.
    unsafe {
        #[cfg(not(ffmpeg_6_1))]
        let data = av_stream_new_side_data(stream.as_mut_ptr(), kind.into(), bytes.len());
        #[cfg(ffmpeg_6_1)]
        let data = {
            let own = &mut *(*stream.as_mut_ptr()).codecpar;
            let (list, count) = (&mut own.coded_side_data, &mut own.nb_coded_side_data);
            av_packet_side_data_new(list, count, kind.into(), bytes.len(), 0).as_ref().ok_or(OUT_OF_MEMORY)?.data
        };
        data.as_mut().ok_or(OUT_OF_MEMORY)?;
        data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
    }
    Ok(())
}

/// Lets the muxer repack what needs it, such as AAC from MPEG-TS. A fragmented MP4 turns that off as it writes its
/// header, though a header that is delayed until the first fragment can still take in the result.
pub fn allow_repacking(output: &mut Output) {
    // SAFETY: the context is alive.
    unsafe { (*output.as_mut_ptr()).flags |= AVFMT_FLAG_AUTO_BSF };
}

/// Writes what is still buffered. The trailer's own call leaves that to a later close, which reports no error.
pub fn flush(output: &mut Output) -> Result<(), ff::Error> {
    // SAFETY: the context is alive, and its `pb` is null or alive.
    let Some(file) = (unsafe { (*output.as_mut_ptr()).pb.as_mut() }) else { return Ok(()) };
    // SAFETY: as above.
    unsafe { avio_flush(file) };
    check(file.error).map(drop)
}

/// Tells the muxer to take the stream's global headers from these bytes.
pub fn attach_headers(packet: &mut ff::Packet, headers: &[u8]) -> Result<(), ff::Error> {
    // SAFETY: the packet is alive, and the new side data is checked and as long as what is copied into it.
    unsafe {
        let kind = AVPacketSideDataType::AV_PKT_DATA_NEW_EXTRADATA;
        let data = av_packet_new_side_data(packet.as_mut_ptr(), kind, headers.len());
        data.as_mut().ok_or(OUT_OF_MEMORY)?;
        data.copy_from_nonoverlapping(headers.as_ptr(), headers.len());
    }
    Ok(())
}
