//! A media file as a source. Its frames go to the pipeline's feed, and its other tracks straight to each output's muxer.

use std::path::Path;
use std::thread;

use super::frames::{FrameSender, SLOTS};
use super::mosaic::Mosaic;
use super::pace::Cadence;
use super::tracks::Tracks;
use super::work::Work;
use super::{Engines, Job, Opened, Source, Targets, Video, engines, nothing_in_span, thumbnail};
use crate::bitstream::Scanner;
use crate::config::{DecoderChoice, Input, Span, TranscodeSettings};
use crate::decode::Decoded;
use crate::demux::Demuxer;
use crate::error::{Error, Result};
use crate::ffmpeg::side_data::SideData;
use crate::ffmpeg::{self, audio};
use crate::media::timestamps::SECOND;
use crate::media::{
    Container, DamageLog, ExpectedSize, Extras, Fault, MICROSECOND, PixelFormat, Rational, StreamKind, Warning,
};
use crate::os::{self, CancelToken, step};
use crate::pipeline::{Feed, TrackFeed};
use crate::reader::{Item, SpanReader};

/// After so many packets of other tracks, the decoder is no longer waited for to tell the video's format.
const MOST_EARLY_PACKETS: usize = 2000;
/// No encoder is opened for more pixels than this on a header's word alone.
const MOST_STATED_PIXELS: u64 = 4096 * 2304;
/// A little more than AAC, AC-3 and Opus have at 48 kHz.
const AUDIO_PACKET_RATE: f64 = 52.0;

pub struct MediaSource {
    reader: SpanReader,
    tracks: Tracks,
    frames: FrameSender,
    container: Container,
    /// The first frame, until it is sent.
    first: Option<Decoded>,
}

impl MediaSource {
    /// Decodes the first frame, as only that tells the video's format for certain.
    pub fn open<'a>(job: Job<'a>, targets: &Targets, engines: &Engines, stop: &CancelToken) -> Result<Opened<'a>> {
        let settings = job.settings;
        let container = targets.container;
        let mut reader = SpanReader::of(job.open_input(stop)?, settings.span, settings.encoding.threads)?;
        targets.spare_parts(reader.demuxer.piped_names())?;
        let (mut tracks, mut extras) = Tracks::new(&reader, reader.span, targets, settings)?;
        reader.keep_tracks(tracks.sources(), !settings.no_audio && container.image_format().is_none());
        if container.is_mp4_family() {
            reader.demuxer.clock.longest_pause = longest_mp4_pause(&reader, &extras);
        }
        if engines.is_starting() && settings.decoder != DecoderChoice::Cpu {
            reader.probe_early();
        }
        let engine = engines.for_job(Work::of_file(&reader, container, settings), container, settings)?;
        let (engine, awaits_nvdec) =
            engines::place(&engine, &Mosaic::decoder_settings(&reader, settings), targets, &mut reader)?;

        // Beside other jobs there is no idle time to use, and sessions and memory may be short.
        let is_alone = settings.load_hint.others == 0 && !settings.no_encoder;
        let stated = stated_video(&reader, awaits_nvdec, settings).filter(|_| is_alone);
        let outputs = stated.map(|video| (job.wirings(targets, &engine, &video, &extras), video.input));
        let (first, ahead) = thread::scope(|scope| {
            let engine = &engine;
            let ahead = outputs.and_then(|(outputs, input)| {
                os::spawn_scoped(scope, "vidlane-prepare", move || engine.prepare_ahead(input, outputs)).ok()
            });
            let first = step!("decode the first frame", first_frame(&mut reader, &mut tracks, stop));
            (first, ahead.and_then(|thread| thread.join().ok()?))
        });
        let (mut first, is_preview) = first?;
        let mut expected_frames = reader.expected_frames();
        if container.is_thumbnail() {
            first = thumbnail::pick(first, &mut reader, settings)?;
            expected_frames = Some(1);
        }
        let (frames, video) = FrameSender::new(job, &reader, (&first, reader.span.start), targets, &mut extras)?;
        if settings.target_size.is_none() {
            extras.expected = expected_size(job, &reader.demuxer, reader.span, video.input.rate, &extras);
        }
        Ok(Opened {
            engine,
            video,
            ahead,
            own_rate: frames.own_rate(),
            extras,
            expected_frames,
            plan: plan(&reader, &tracks),
            source: Box::new(Self { reader, tracks, frames, container, first: Some(first).filter(|_| !is_preview) }),
        })
    }

    /// Decodes the next frame, and passes on the other tracks' packets that come before it.
    fn read_frame(&mut self, outputs: &[TrackFeed]) -> Result<Option<Decoded>> {
        let mut next = self.first.take();
        loop {
            self.tracks.send_ready(outputs);
            if next.is_some() {
                return Ok(next);
            }
            match self.reader.next_item()? {
                Some(Item::Frame(frame)) => next = Some(frame),
                Some(Item::Packet(packet)) => self.tracks.carry(packet, &mut self.reader.damage),
                None => return Ok(None),
            }
            let damage = &mut self.reader.damage;
            self.tracks.advance(micros(damage.position), false, damage);
        }
    }

    /// Gives the last frame its length, and ends the other tracks.
    fn finish(&mut self, feed: &mut Feed, outputs: &[TrackFeed]) -> Result<()> {
        let length = self.frames.finish(self.reader.end(), self.reader.is_cut(), feed, outputs)?;
        // A file may store audio later than its video. What is wrong with it beyond the span is of no concern.
        let mut beyond = DamageLog { position: self.reader.damage.position, faults: Vec::new() };
        let may_be_late = self.reader.demuxer.may_be_out_of_order();
        while self.tracks.await_more(micros(beyond.position), may_be_late)
            && let Some(packet) = self.reader.read_packet(&mut beyond)?
        {
            self.tracks.carry(packet, &mut self.reader.damage);
            self.tracks.send_ready(outputs);
        }
        self.tracks.advance(length.saturating_add(self.reader.span.start), true, &mut self.reader.damage);
        self.tracks.send_ready(outputs);
        Ok(())
    }
}

impl Source for MediaSource {
    fn send_next(&mut self, feed: &mut Feed, outputs: &[TrackFeed]) -> Result<bool> {
        match self.read_frame(outputs)? {
            Some(frame) => self.frames.send(frame, feed, outputs).map(|()| true),
            None => self.finish(feed, outputs).map(|()| false),
        }
    }

    fn set_output_codec(&mut self, codec: &'static str) {
        self.frames.captions.codec = Some(codec);
    }

    fn decoder(&self) -> String {
        self.reader.decoder.name()
    }

    fn damage(&self) -> &[Fault] {
        &self.reader.damage.faults
    }

    fn warnings(&self) -> Vec<Warning> {
        warnings(&self.reader.demuxer, &self.tracks, &self.frames, self.container)
    }
}

/// A line on what becomes of each stream.
pub fn plan(reader: &SpanReader, tracks: &Tracks) -> Vec<String> {
    let decoding = format!("stream {} is decoded with {}", reader.demuxer.video, reader.decoder.name());
    [decoding].into_iter().chain(reader.decoder.remarks()).chain(tracks.plan.clone()).collect()
}

/// What of a file so far won't be in an output, or won't be exact.
pub fn warnings(demuxer: &Demuxer, tracks: &Tracks, frames: &FrameSender, container: Container) -> Vec<Warning> {
    let pauses = pause_warnings(demuxer, container);
    demuxer.warnings.iter().cloned().chain(tracks.warnings()).chain(frames.warnings()).chain(pauses).collect()
}

/// A line for each pause that was too long for the container.
pub fn pause_warnings(demuxer: &Demuxer, container: Container) -> impl Iterator<Item = Warning> {
    demuxer.clock.cut_pauses.iter().map(move |&(begins, length)| {
        let [begins, length, kept] = [begins, length, demuxer.clock.longest_pause].map(|micros| micros / SECOND);
        Warning::LeftOut(format!(
            "the pause of {length} s at {begins} s is cut to {kept} s, as {container} can't store more (Matroska can)"
        ))
    })
}

/// The first frame, and whether it is only a [preview](SpanReader::preview). The packets before it go to the tracks.
fn first_frame(reader: &mut SpanReader, tracks: &mut Tracks, stop: &CancelToken) -> Result<(Decoded, bool)> {
    loop {
        match reader.next_item()? {
            Some(Item::Frame(frame)) => return Ok((frame, false)),
            Some(Item::Packet(packet)) => tracks.carry(packet, &mut reader.damage),
            None => return Err(no_frame(&reader.demuxer.path, reader)),
        }
        if tracks.ready.len() >= MOST_EARLY_PACKETS
            && let Some(frame) = reader.preview(stop)?
        {
            return Ok((frame, true));
        }
    }
}

/// What the first frame will probably be, going by the header.
fn stated_video(reader: &SpanReader, awaits_nvdec: bool, settings: &TranscodeSettings) -> Option<Video> {
    let track = reader.demuxer.video_track();
    let frame = ffmpeg::frame::as_stated(&track.parameters.as_ref()?.to_ffmpeg());
    if u64::from(frame.width()) * u64::from(frame.height()) > MOST_STATED_PIXELS {
        return None;
    }
    let side_data = SideData { stream: &track.stated, frame: &frame };
    let planar = PixelFormat::from_ffmpeg(ffmpeg::name_of(frame.format()))?;
    let is_for_nvdec = matches!(planar, PixelFormat::I420 | PixelFormat::Yuv420p10) && Scanner::new(track).is_some();
    let from_nvdec = planar.for_hardware().filter(|_| awaits_nvdec && is_for_nvdec);
    let input = settings.overrides.apply(Input {
        margins: side_data.margins(),
        tags: ffmpeg::frame::colour_tags(&frame),
        aspect: track.stated.aspect.or(ffmpeg::from_ffmpeg(frame.aspect_ratio())).unwrap_or(Rational::ONE),
        fields: track.stated.fields,
        rate: reader.decoder.rate,
        time_base: track.time_base,
        queue_depth: SLOTS,
        is_on_device: from_nvdec.is_some(),
        ..Input::new(from_nvdec.unwrap_or(planar), frame.width(), frame.height())
    });
    let input = Cadence::apply(Cadence::new(&input, settings).ok()?.as_ref(), input);
    Some(Video { input, orientation: side_data.orientation(), hdr: side_data.hdr() })
}

/// About what so many frames a second and the other tracks will come to, taking the bit rate to be the input's.
pub fn expected_size(
    job: Job<'_>,
    demuxer: &Demuxer,
    span: Span,
    rate: Rational,
    extras: &Extras,
) -> Option<ExpectedSize> {
    let length = demuxer.length?;
    let wanted = span.end.unwrap_or(length).min(length).saturating_sub(span.start).max(0) as f64;
    let input_bytes: u64 = job.inputs().filter_map(|path| path.metadata().ok()).map(|file| file.len()).sum();
    let audio_tracks = extras.tracks.iter().filter(|track| track.kind == StreamKind::Audio).count();
    let packets = (wanted / 1e6 * (rate.as_f64() + AUDIO_PACKET_RATE * audio_tracks as f64)) as u64;
    let bytes = (input_bytes as f64 * wanted / length as f64) as u64;
    Some(ExpectedSize { packets: packets.saturating_add(packets / 16), bytes })
}

pub fn no_frame(path: &Path, reader: &SpanReader) -> Error {
    nothing_to_write(path, reader, "no frame of its video can be decoded")
}

/// Blames the span if there is one and nothing is damaged. Otherwise it tells this problem, and the damage.
pub fn nothing_to_write(path: &Path, reader: &SpanReader, problem: &str) -> Error {
    let causes: String = reader.damage.faults.iter().map(|fault| format!("; {fault}")).collect();
    if causes.is_empty() && !reader.span.is_whole() {
        return nothing_in_span(path);
    }
    Error::input(path, format!("{problem}{causes}"))
}

/// In microseconds. MP4 counts from one packet to the next in 31 bits, and the pause must fit in every track.
pub fn longest_mp4_pause(reader: &SpanReader, extras: &Extras) -> i64 {
    const SPARE_TICKS: i32 = 1 << 26;
    let video = reader.demuxer.video_track().time_base.den.clamp(20_000, 90_000);
    let audio = extras.tracks.iter().filter_map(audio::shape).map(|(rate, _)| rate);
    Rational::new(1, audio.fold(video, u32::max)).rescale(i32::MAX - SPARE_TICKS, MICROSECOND)
}

pub fn micros(seconds: f64) -> i64 {
    (seconds * 1e6) as i64
}
