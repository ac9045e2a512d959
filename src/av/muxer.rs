//! Writes packets into a container with libavformat.

use std::io;
use std::path::PathBuf;

use ffmpeg_next::codec::Parameters;
use ffmpeg_next::format::context::{Output, StreamIo};
use ffmpeg_next::format::stream::Disposition;
use ffmpeg_next::{self as ff, Dictionary};
use parking_lot::Mutex;

use super::extras::{Extras, Track};
use super::tags::Tags;
use super::tuning::Options;
use super::{MICROS, explain, ffi, pixel_format, side_data, to_ffmpeg};
use crate::config::Codec;
use crate::error::{Error, Result};
use crate::os::{Draft, Interruptible};
use crate::plan::Container;
use crate::stage::{FileWriter, TrackPacket, VideoStream};
use crate::video::Packet;

const BUFFER_BYTES: usize = 256 << 10;

pub struct Muxer {
    output: Output,
    path: PathBuf,
    /// The video's, then each track's.
    clocks: Vec<StreamClock>,
    /// The least by which a stream's decoding times must rise.
    least_step: i64,
    /// libaom gives its sequence header only with its first packet.
    awaits_headers: bool,
}

struct StreamClock {
    given: ff::Rational,
    stored: ff::Rational,
    latest_dts: Option<i64>,
}

impl Muxer {
    /// Writes the header. With `fast_start`, an MP4's index is moved to the front at the end.
    pub fn new(
        file: Interruptible,
        draft: &Draft,
        container: Container,
        video: &VideoStream,
        extras: Extras,
        fast_start: bool,
    ) -> Result<Self> {
        ffi::init();
        ffi::log::take_complaint();
        let path = draft.path().to_owned();
        let open = || {
            let mut output = match draft.temporary_path() {
                Some(temporary) => {
                    let file = StreamIo::from_write_seek_with_capacity(file, BUFFER_BYTES)?;
                    let mut output = ff::format::output_to_stream(file, None, container.muxer())?;
                    ffi::output::set_path(&mut output, temporary).map(|()| output)?
                }
                None => ff::format::output_to_stream(StreamIo::from_write(file)?, None, container.muxer())?,
            };
            let flags = mp4_flags(container, draft.temporary_path().is_some(), fast_start, &extras);
            let given = add_streams(&mut output, container, video, &extras)?;
            output.set_metadata(extras.tags.to_dictionary());
            for (id, chapter) in (1..).zip(&extras.chapters) {
                output.add_chapter(id, to_ffmpeg(MICROS), chapter.start, chapter.end, &chapter.title)?;
            }
            output.write_header_with(Dictionary::from_iter([("movflags", &*flags)]))?;
            ffi::output::allow_repacking(&mut output);
            let clocks = given.into_iter().zip(output.streams());
            let clocks =
                clocks.map(|(given, stream)| StreamClock { given, stored: stream.time_base(), latest_dts: None });
            Ok((clocks.collect(), output))
        };
        let (clocks, output) = open().map_err(|error| failure(&path, error))?;
        // Matroska counts in milliseconds, so it lets fast cameras' frames share one.
        let least_step = i64::from(!matches!(container, Container::Matroska | Container::WebM));
        let awaits_headers = video.encoder.codec == Codec::Av1.name() && video.encoder.headers.is_empty();
        Ok(Self { output, path, clocks, least_step, awaits_headers })
    }

    fn put(&mut self, stream: usize, mut packet: ff::Packet) -> Result<()> {
        let clock = &mut self.clocks[stream];
        packet.set_stream(stream);
        packet.set_position(-1);
        packet.rescale_ts(clock.given, clock.stored);
        // Where a source's packets overlap in time, they are kept and nudged, as a muxer would refuse them.
        let earliest = clock.latest_dts.map(|latest| latest.saturating_add(self.least_step));
        if packet.dts() < earliest {
            packet.set_dts(earliest);
            packet.set_pts(packet.pts().max(earliest));
        }
        clock.latest_dts = packet.dts();
        packet.write_interleaved(&mut self.output).map_err(|error| failure(&self.path, error))
    }
}

impl FileWriter for Muxer {
    fn write(&mut self, video: &Packet) -> Result<()> {
        let mut packet = ff::Packet::copy(video.data());
        packet.set_pts(Some(video.pts));
        packet.set_dts(Some(video.dts));
        packet.set_duration(video.duration);
        if video.keyframe {
            packet.set_flags(ff::packet::Flags::KEY);
        }
        if std::mem::take(&mut self.awaits_headers) {
            ffi::output::attach_headers(&mut packet, video.data()).map_err(|error| failure(&self.path, error))?;
        }
        self.put(0, packet)
    }

    fn write_track(&mut self, packet: TrackPacket) -> Result<()> {
        let packet = *packet.contents.downcast::<ff::Packet>().expect("tracks come from this module's reader");
        self.put(1 + packet.stream(), packet)
    }

    fn finish(&mut self) -> Result<()> {
        self.output
            .write_trailer()
            .and_then(|()| ffi::output::flush(&mut self.output))
            .map_err(|error| failure(&self.path, error))
    }
}

/// Other muxers pass these over.
fn mp4_flags(container: Container, rewinds: bool, fast_start: bool, extras: &Extras) -> String {
    let is_hls = container == Container::Hls;
    // A pipe can't be rewound to write an index.
    let in_fragments = is_hls || !rewinds;
    let flags = [
        (in_fragments, "+frag_keyframe+delay_moov+default_base_moof"),
        (is_hls, "+skip_trailer"),
        (fast_start && !in_fragments, "+faststart"),
        (extras.tags.need_free_form(), "+use_metadata_tags"),
    ];
    flags.into_iter().filter_map(|(wanted, flag)| wanted.then_some(flag)).fold("0".to_owned(), |all, flag| all + flag)
}

/// Returns each stream's time base.
fn add_streams(
    output: &mut Output,
    container: Container,
    video: &VideoStream,
    extras: &Extras,
) -> Result<Vec<ff::Rational>, ff::Error> {
    let mut add = |parameters: &Parameters, tag, time_base, disposition, tags: &Tags| {
        let mut stream = output.add_stream(None::<ff::Codec>)?;
        ffi::output::describe_stream(&mut stream, parameters, tag, disposition)?;
        stream.set_time_base(time_base);
        stream.set_metadata(tags.to_dictionary());
        if stream.index() == 0 {
            stream.set_avg_frame_rate(to_ffmpeg(video.timing.rate));
            side_data::of_hdr(&video.encoder.hdr)
                .try_for_each(|(kind, bytes)| ffi::output::add_side_data(&mut stream, kind, &bytes))?;
        }
        Ok(time_base)
    };
    // Apple's players open HEVC only under this tag.
    let tag = (container.is_mp4_family() && video.encoder.codec == Codec::Hevc.name())
        .then_some(u32::from_le_bytes(*b"hvc1"));
    let time_base = to_ffmpeg(video.timing.time_base);
    let first = add(&video_parameters(video)?, tag, time_base, Disposition::DEFAULT, &extras.video_tags);
    let rest = extras.tracks.iter().map(|Track { parameters, time_base, disposition, tags }| {
        add(parameters, Some(0), *time_base, *disposition, tags)
    });
    std::iter::once(first).chain(rest).collect()
}

/// How libavformat and libavcodec describe the video.
fn video_parameters(video: &VideoStream) -> Result<Parameters, ff::Error> {
    let encoder = &video.encoder;
    if let Some(native) = encoder.native.as_ref().and_then(|native| native.downcast_ref::<Mutex<Parameters>>()) {
        return Ok(native.lock().clone());
    }
    let mut options = Options::describing(&video.format);
    if let Some(format) = pixel_format(video.format.pixels).and_then(|format| format.descriptor()) {
        options.set("pixel_format", format.name());
    }
    ffi::output::video_parameters(
        encoder.codec,
        options.into_dictionary(),
        to_ffmpeg(video.format.aspect),
        &encoder.headers,
        encoder.reorders,
    )
}

fn failure(path: &std::path::Path, error: ff::Error) -> Error {
    match error {
        // A muxer's plain -1 reads as EPERM.
        ff::Error::Other { errno } if !matches!(errno, ff::error::EINVAL | ff::error::EPERM) => {
            Error::writing(path, &io::Error::from_raw_os_error(errno))
        }
        _ => Error::output(path, format!("the container refused it: {}", explain(error))),
    }
}
