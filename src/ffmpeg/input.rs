//! Opens input files and network streams, and reads what ffmpeg-next doesn't show of their streams.

use std::ffi::{CStr, CString};
use std::path::Path;
use std::ptr::{null, null_mut};

use ffmpeg_next::codec::Parameters;
use ffmpeg_next::ffi::*;
use ffmpeg_next::format::context::{Input, StreamIo};
use ffmpeg_next::util::interrupt;
use ffmpeg_next::{self as ff, Dictionary, Stream};

use super::{INVALID, OUT_OF_MEMORY, check, file_url, sandbox, with_options};
use crate::media::{MAX_SIDE, MICROSECOND, Size};

/// Keeps a decoder from allocating a picture beyond the largest allowed, whatever a header claims.
pub fn decoder_limits() -> Dictionary<'static> {
    // Decoders round their pictures up to whole blocks.
    Dictionary::from_iter([("max_pixels", u64::from(MAX_SIDE + 128).pow(2).to_string().as_str())])
}

/// How much of a file is read to learn about its streams.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Probing {
    Usual,
    /// Up to ten minutes or 64 MB, which are held in memory meanwhile.
    Far,
}

/// Opens and probes a file, or else `pipe`. A playlist may name other files, but no network address.
pub fn open(path: &Path, pipe: Option<StreamIo>) -> Result<Input, ff::Error> {
    open_probing(path, pipe, Probing::Usual)
}

pub fn open_probing(path: &Path, pipe: Option<StreamIo>, probing: Probing) -> Result<Input, ff::Error> {
    let mut options = Dictionary::from_iter([("protocol_whitelist", "file")]);
    if probing == Probing::Far {
        options.set("analyzeduration", "600M");
        options.set("probesize", "64M");
    }
    open_with(path, pipe, None, options)
}

/// Opens and probes bytes that may lead to no file and no address.
pub fn open_sealed(bytes: StreamIo) -> Result<Input, ff::Error> {
    open_with(Path::new(""), Some(bytes), None, Dictionary::from_iter([("protocol_whitelist", "none")]))
}

/// Opens and probes the bytes of one image. Its name tells the codec if they don't.
pub fn open_image(name: &Path, bytes: StreamIo) -> Result<Input, ff::Error> {
    open_with(name, Some(bytes), Some(c"image2pipe"), Dictionary::from_iter([("protocol_whitelist", "none")]))
}

fn open_with(
    path: &Path,
    mut pipe: Option<StreamIo>,
    demuxer: Option<&CStr>,
    mut options: Dictionary<'_>,
) -> Result<Input, ff::Error> {
    super::log::listen();
    let url = file_url(path)?;
    options.set("pattern_type", "none");
    options.set("scan_all_pmts", "1");
    super::log::demuxer_complained();
    // SAFETY: the context is checked before use. A failed open frees it; otherwise `Input` takes it over, together with
    // the pipe that it reads. The limits are handed back to their owners after the call that may change them.
    unsafe {
        let demuxer = demuxer.map_or(null(), |name| av_find_input_format(name.as_ptr()));
        let mut context = avformat_alloc_context();
        context.as_mut().ok_or(OUT_OF_MEMORY)?.pb = pipe.as_mut().map_or(null_mut(), StreamIo::as_mut_ptr);
        sandbox::enclose(&mut *context, &mut options);
        let opened = with_options(options, |options| avformat_open_input(&mut context, url.as_ptr(), demuxer, options));
        check(opened).inspect_err(|_| sandbox::explain(path, opened))?;
        let mut input = match pipe {
            Some(pipe) => Input::wrap_with_custom_io(context, pipe),
            None => Input::wrap(context),
        };

        // A complaint about a header loses no picture. A playlist, though, has already tried its first part.
        if input.format().name() != "hls" {
            super::log::demuxer_complained();
        }

        // It decodes a few frames for their format alone.
        let options = || {
            let mut options = decoder_limits();
            options.set("skip_loop_filter", "all");
            options.disown()
        };
        let mut limits: Vec<_> = input.streams().map(|_| options()).collect();
        let per_stream = if limits.is_empty() { null_mut() } else { limits.as_mut_ptr() };
        let probed = avformat_find_stream_info(input.as_mut_ptr(), per_stream);
        for limits in limits {
            drop(Dictionary::own(limits));
        }
        check(probed).map(|_| input)
    }
}

/// Connects with this demuxer, and reads no packet yet. Every wait, now and later, ends once `gives_up` says so.
///
/// It fails at a redirect, as FFmpeg would take the login along to any host. The log then has the new address.
pub fn connect(
    url: &str,
    demuxer: &CStr,
    options: Dictionary<'_>,
    mut gives_up: impl FnMut() -> bool + Send + 'static,
) -> Result<Input, ff::Error> {
    super::log::listen();
    super::log::take_redirect();
    let url = CString::new(url).map_err(|_| INVALID)?;
    let interrupt = interrupt::new(Box::new(move || super::log::is_redirected() || gives_up()));
    // SAFETY: the demuxer and the context are checked before use. A failed open frees the context; otherwise `Input`
    // takes it over, together with the closure that it calls.
    unsafe {
        let demuxer = av_find_input_format(demuxer.as_ptr()).as_ref().ok_or(ff::Error::DemuxerNotFound)?;
        let mut context = avformat_alloc_context();
        context.as_mut().ok_or(OUT_OF_MEMORY)?.interrupt_callback = interrupt.interrupt;
        let opened = with_options(options, |options| avformat_open_input(&mut context, url.as_ptr(), demuxer, options));
        check(opened).map(|_| Input::wrap_with_interrupt(context, interrupt.guard))
    }
}

/// Opens a stream of bytes with this demuxer, and reads no packet yet.
pub fn demux(mut bytes: StreamIo, demuxer: &CStr) -> Result<Input, ff::Error> {
    super::log::listen();
    // SAFETY: the demuxer and the context are checked before use. A failed open frees the context; otherwise `Input`
    // takes it over, together with the stream that it reads.
    unsafe {
        let demuxer = av_find_input_format(demuxer.as_ptr()).as_ref().ok_or(ff::Error::DemuxerNotFound)?;
        let mut context = avformat_alloc_context();
        context.as_mut().ok_or(OUT_OF_MEMORY)?.pb = bytes.as_mut_ptr();
        let opened = avformat_open_input(&mut context, c"".as_ptr(), demuxer, null_mut());
        check(opened).map(|_| Input::wrap_with_custom_io(context, bytes))
    }
}

/// Reads ahead to learn what the streams' descriptions left out. No packet is lost by it.
pub fn probe(input: &mut Input) -> Result<(), ff::Error> {
    // SAFETY: the context is open.
    check(unsafe { avformat_find_stream_info(input.as_mut_ptr(), null_mut()) }).map(drop)
}

/// When the earliest stream starts, in microseconds.
pub fn start_time(input: &Input) -> Option<i64> {
    // SAFETY: the context is alive.
    Some(unsafe { (*input.as_ptr()).start_time }).filter(|&start| start != AV_NOPTS_VALUE)
}

/// When an audio or video stream starts, in microseconds.
pub fn stream_start(stream: &Stream<'_>) -> Option<i64> {
    let is_continuous = matches!(stream.parameters().medium(), ff::media::Type::Video | ff::media::Type::Audio);
    let start = Some(stream.start_time()).filter(|&start| is_continuous && start != AV_NOPTS_VALUE)?;
    Some(super::from_ffmpeg(stream.time_base())?.rescale(start, MICROSECOND))
}

/// The duration in microseconds, unless it is unknown or only guessed from the bit rate.
pub fn stated_duration(input: &Input) -> Option<i64> {
    // SAFETY: the context is alive.
    let method = unsafe { (*input.as_ptr()).duration_estimation_method };
    let is_guess = method == AVDurationEstimationMethod::AVFMT_DURATION_FROM_BITRATE;
    // An MP4's header says "unknown" with all ones, which libavformat takes for a length.
    let is_unknown = input.streams().any(|stream| [u32::MAX.into(), i32::MAX.into()].contains(&stream.duration()));
    Some(input.duration()).filter(|&micros| micros > 0 && !is_guess && !is_unknown)
}

/// The ids of the programmes that a stream is in at present.
pub fn programmes_of(input: &Input, stream: usize) -> Vec<i32> {
    // SAFETY: the context is alive, and so are as many programmes, each with as many streams, as it states.
    unsafe {
        let context = &*input.as_ptr();
        let programmes = (0..context.nb_programs as usize).map(|number| &**context.programs.add(number));
        let has_it = |programme: &&AVProgram| {
            (0..programme.nb_stream_indexes as usize).any(|at| *programme.stream_index.add(at) as usize == stream)
        };
        programmes.filter(has_it).map(|programme| programme.id).collect()
    }
}

/// Whether timestamps in this container may jump, as where two recordings were joined.
pub fn clock_may_jump(input: &Input) -> bool {
    // SAFETY: an open context has a static format.
    unsafe { (*input.format().as_ptr()).flags & AVFMT_TS_DISCONT != 0 }
}

/// A video stream's size, as its header claims.
pub fn picture_size(stream: &Stream<'_>) -> Size {
    // SAFETY: a stream always has parameters.
    let parameters = unsafe { &*(*stream.as_ptr()).codecpar };
    Size::new(parameters.width.max(0) as u32, parameters.height.max(0) as u32)
}

/// Whether a video stream's frames are shown in another order than they are decoded in.
pub fn is_reordered(parameters: &Parameters) -> bool {
    // SAFETY: the parameters are alive.
    unsafe { (*parameters.as_ptr()).video_delay > 0 }
}

/// Whether reading the file itself has failed, rather than making sense of it.
pub fn has_io_error(input: &Input) -> bool {
    // SAFETY: the context is alive, and its `pb` is null or alive.
    unsafe { (*input.as_ptr()).pb.as_ref() }.is_some_and(|file| file.error < 0 && file.error != AVERROR_EOF)
}

/// Makes the demuxer find the file's end after what it has buffered, and so give out all that it holds. A seek undoes it.
pub fn feign_end(input: &mut Input) {
    // SAFETY: the context is alive, and its `pb` is null or alive.
    if let Some(file) = unsafe { (*input.as_mut_ptr()).pb.as_mut() } {
        file.eof_reached = 1;
    }
}

pub fn seek_to_byte(input: &mut Input, position: i64) {
    // SAFETY: the context is alive.
    unsafe { av_seek_frame(input.as_mut_ptr(), -1, position, AVSEEK_FLAG_BYTE) };
}

/// Goes to a keyframe of this stream, at or before a time in its own ticks. Returns `false` if the demuxer refuses.
pub fn seek_in_stream(input: &mut Input, stream: usize, ticks: i64) -> bool {
    assert!(stream < input.nb_streams() as usize);
    // SAFETY: the context is alive, and has this stream.
    unsafe { av_seek_frame(input.as_mut_ptr(), stream as i32, ticks, AVSEEK_FLAG_BACKWARD) >= 0 }
}

/// What libavformat's own index says of a packet.
pub struct IndexEntry {
    pub position: i64,
    /// For MP4, its DTS, but for a constant.
    pub timestamp: i64,
    pub size: usize,
    pub keyframe: bool,
    pub discard: bool,
}

/// A stream's index, which for MP4 has every packet, with the edit list applied.
pub fn index_entries(input: &mut Input, stream: usize) -> Vec<IndexEntry> {
    let Some(mut stream) = input.stream_mut(stream) else { return Vec::new() };
    // SAFETY: the stream is alive. An entry is null beyond the last, and otherwise lasts until the next call.
    unsafe {
        let stream = stream.as_mut_ptr();
        let entries = (0..).map_while(|number| avformat_index_get_entry(stream, number).as_ref());
        let entries = entries.map(|entry| IndexEntry {
            position: entry.pos,
            timestamp: entry.timestamp,
            size: entry.size().max(0) as usize,
            keyframe: entry.flags() & AVINDEX_KEYFRAME != 0,
            discard: entry.flags() & AVINDEX_DISCARD_FRAME != 0,
        });
        entries.collect()
    }
}

/// The first word of some text, without the quotes and backslashes of FFmpeg's lists.
pub fn unquote(text: &[u8]) -> Option<Vec<u8>> {
    let text = CString::new(text).ok()?;
    // SAFETY: both C strings are alive. The result is null or a C string that is ours to free.
    unsafe {
        let word = av_get_token(&mut text.as_ptr(), c" \t".as_ptr());
        let copy = (!word.is_null()).then(|| CStr::from_ptr(word).to_bytes().to_vec());
        av_free(word.cast());
        copy
    }
}

/// A length of time as FFmpeg's options write it, in microseconds.
pub fn parse_duration(text: &[u8]) -> Option<i64> {
    let text = CString::new(unquote(text)?).ok()?;
    let mut micros = 0;
    // SAFETY: the number and the C string are alive.
    check(unsafe { av_parse_time(&mut micros, text.as_ptr(), 1) }).ok().map(|_| micros)
}

/// How many bytes into the file the demuxer has read.
pub fn position(input: &mut Input) -> Option<i64> {
    // SAFETY: the context is alive. A seek by nothing only tells the position, and fails if `pb` is null.
    Some(unsafe { avio_seek((*input.as_mut_ptr()).pb, 0, SEEK_CUR) }).filter(|&position| position >= 0)
}

/// The size of an MPEG-TS file's packets, or `None` for any other container.
pub fn transport_packet_size(input: &mut Input) -> Option<i64> {
    let name = c"ts_packetsize";
    let mut size = 0;
    // SAFETY: the context and the number are alive.
    unsafe { av_opt_get_int(input.as_mut_ptr().cast(), name.as_ptr(), AV_OPT_SEARCH_CHILDREN, &mut size) };
    Some(size).filter(|&size| size > 0)
}
