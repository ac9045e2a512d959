//! Writes packets into a container with libavformat.

use std::io;
use std::path::{Path, PathBuf};

use ffmpeg_next::{self as ff, Dictionary};

use super::edit_list::VideoEdit;
use super::file::FileWriter;
use super::hls::{MediaPlaylist, SegmentIndex};
use super::index_room::IndexRoom;
use super::pushed::PushedAudio;
use super::queue::{MuxQueue, Track};
use super::view_boxes::ViewBoxes;
use super::{SinkAudio, Transcoded, VideoStream};
use crate::error::{Error, Result};
use crate::ffmpeg::output::OutputContext;
use crate::ffmpeg::{self, explain, from_ffmpeg, to_ffmpeg};
use crate::media::{Codec, Container, Extras, MICROSECOND, Packet, Sound, StreamInfo, StreamKind, Tags, Views};
use crate::os::{Draft, Interruptible};

/// libavformat holds an MP4's fragment in memory, so one that has grown to this is ended without a keyframe.
const MOST_FRAGMENT_BYTES: usize = 16 << 20;
/// The same for the first fragment, while the header waits for a track that only its first packet describes.
const MOST_FIRST_FRAGMENT_BYTES: usize = 256 << 20;
/// Viewers get the first two channels of pushed audio.
const LIVE_CHANNELS: u32 = 2;

/// What a muxer's output is for, which decides its layout.
#[derive(Clone, Copy)]
pub enum MuxMode<'a> {
    /// Moving an MP4's index to the front rewrites the file, which a recording's only copy should not risk.
    Plain,
    /// An MP4's index is moved to the front at the end, as its frames could be made again.
    Offline,
    /// The same, with what the file takes over from its input.
    Transcode(&'a Transcoded),
    /// Packets are written in the order given, and the file plays up to its latest flush. It gets these tags.
    CrashSafe(&'a Tags),
    /// Packets are sent in the order given.
    Live,
}

pub struct Muxer {
    pub output: OutputContext,
    /// The output's name in errors.
    pub path: PathBuf,
    is_live: bool,
    /// If not, packets are written in the order given.
    interleaves: bool,
    queue: MuxQueue,
    pushed: Option<PushedAudio>,
    /// Only a fragmented MP4 has this.
    fragments: Option<Fragments>,
    hls: Option<(MediaPlaylist, SegmentIndex)>,
    /// libaom gives its sequence header only with its first packet.
    awaits_headers: bool,
    /// What is added to a QuickTime file once it is whole.
    view_boxes: Option<ViewBoxes>,
    index_room: Option<IndexRoom>,
    /// For a copy, whose frames need not all be shown.
    video_edit: Option<VideoEdit>,
}

#[derive(Default)]
struct Fragments {
    /// The length of the header and the fragments that are complete.
    file_bytes: u64,
    /// The size of the packets that libavformat holds for the next fragment.
    held_bytes: usize,
    /// Whether the header needs some track's first packet, as it does for AC-3 or for AAC from MPEG-TS.
    header_needs_packets: bool,
    /// Whether libavformat has had a packet of every track.
    has_all_tracks: bool,
}

impl Muxer {
    /// Writes the header. If the container holds audio, it gets a track for `audio`.
    pub fn for_file(
        file: Interruptible,
        draft: &Draft,
        container: Container,
        video: &VideoStream,
        audio: Option<&SinkAudio>,
        mode: MuxMode<'_>,
    ) -> Result<Self> {
        ffmpeg::init();
        ffmpeg::log::take_complaint();
        OutputContext::for_file(file, draft.temporary_path(), container.muxer())
            .and_then(|output| Self::start(output, draft.path(), container, video, audio, mode, Dictionary::new()))
            .map_err(|error| failure(draft.path(), error))
    }

    /// The same for any output. For RTSP, this is what connects.
    pub fn start(
        mut output: OutputContext,
        path: &Path,
        container: Container,
        video: &VideoStream,
        audio: Option<&SinkAudio>,
        mode: MuxMode<'_>,
        mut options: Dictionary<'_>,
    ) -> Result<Self, ff::Error> {
        let is_live = matches!(mode, MuxMode::Live);
        let interleaves = matches!(mode, MuxMode::Plain | MuxMode::Offline | MuxMode::Transcode(_));
        let (mut extras, playlist) = match mode {
            MuxMode::Transcode(transcoded) => (transcoded.extras.clone(), transcoded.playlist.clone()),
            MuxMode::CrashSafe(tags) => (Extras { tags: tags.clone(), ..Extras::default() }, None),
            MuxMode::Plain | MuxMode::Offline | MuxMode::Live => (Extras::default(), None),
        };
        for tags in [&mut extras.tags, &mut extras.video_tags] {
            tags.set_bayer_pattern(video.info.tags.bayer_pattern());
        }
        let most_channels = if is_live { LIVE_CHANNELS } else { u32::MAX };
        let pushed =
            audio.map(|audio| PushedAudio::new(audio, most_channels, extras.tracks.len() + 1, container, video));
        let pushed = pushed.transpose()?.flatten();
        extras.tracks.extend(pushed.as_ref().map(PushedAudio::stream));

        // A pipe can't be rewound to write an index.
        let is_fragmented =
            container == Container::Hls || container.is_mp4_family() && (!interleaves || !output.is_seekable());
        let plain_mp4 = output.path.as_deref().filter(|_| container.is_mp4_family() && !is_fragmented);
        let index_room = plain_mp4.and_then(|file| IndexRoom::new(file, &video.info, &extras));
        let video_edit = plain_mp4.and(extras.copy).map(|_| VideoEdit::default());
        if container.is_mp4_family() {
            let mut flags = mp4_flags(container, is_fragmented, mode, &extras);
            if let Some(room) = &index_room {
                flags += "-faststart";
                options.set("moov_size", &room.bytes.to_string());
            }
            options.set("movflags", &flags);
        } else if container == Container::MpegTs && !interleaves {
            // Room for the times before 0 that reordering and AAC start with, and for a receiver to decode in.
            options.set("output_ts_offset", "0.5");
            options.set("max_delay", "200000");
        }
        if matches!(mode, MuxMode::Offline | MuxMode::Transcode(_)) && output.is_seekable() {
            // Nobody reads the file until it is whole, and libavformat would make a system call for each packet.
            options.set("flush_packets", "0");
        }
        // Apple's players open HEVC only under this tag.
        let is_hevc_in_mp4 = container.is_mp4_family() && video.info.codec == Codec::Hevc.name();
        let own_tag = extras.copy.map(|_| output.fitting_tag(&video.info));
        let is_dolby = own_tag == Some(u32::from_le_bytes(*b"dvh1"));
        // A camera that changes its parameter sets needs the other.
        let keeps_hev1 = matches!(mode, MuxMode::CrashSafe(_)) && video.info.codec_tag == u32::from_le_bytes(*b"hev1");
        let hevc_tag = u32::from_le_bytes(if keeps_hev1 { *b"hev1" } else { *b"hvc1" });
        let tag = if is_hevc_in_mp4 && !is_dolby { Some(hevc_tag) } else { own_tag };
        if container.is_mp4_family() && extras.copy.is_some() {
            // Dolby Vision's box is Dolby's, and not ISO's.
            options.set("strict", "unofficial");
        }
        let file = output.path.as_deref().filter(|_| container.is_mp4_family());
        let view_boxes =
            file.and_then(|file| ViewBoxes::reserve(extras.views, file, container, &mut extras.video_tags));
        output.add_stream(&StreamInfo { tags: extras.video_tags.clone(), ..video.info.clone() }, tag)?;
        if extras.views != Views::default() && view_boxes.is_none() && container != Container::Mov {
            output.tag_views(extras.views)?;
            // MP4's boxes for them are Google's, and not ISO's.
            options.set("strict", "unofficial");
        }
        // libavformat refuses MP3 below 16 kHz otherwise, and FLAC too in 5.1. A user may ask for either.
        if container.is_mp4_family() && extras.tracks.iter().any(|track| matches!(track.codec, "flac" | "mp3")) {
            options.set("strict", "experimental");
        }
        for track in &extras.tracks {
            output.add_stream(track, Some(0))?;
        }
        output.inner.set_metadata(extras.tags.0.iter().collect());
        for (id, chapter) in (1..).zip(&extras.chapters) {
            output.inner.add_chapter(id, to_ffmpeg(MICROSECOND), chapter.start, chapter.end, &chapter.title)?;
        }
        output.write_header(options)?;

        let streams = || std::iter::once(&video.info).chain(&extras.tracks);
        let tracks = streams().zip(output.inner.streams()).map(|(given, stored)| {
            Track::new(given.kind, given.time_base, from_ffmpeg(stored.time_base()).unwrap_or(given.time_base))
        });
        let has_timecode = extras.tags.get("timecode").or(extras.video_tags.get("timecode")).is_some();
        let header_needs_packets = streams().any(|it| it.headers.is_empty() && it.kind != StreamKind::Subtitle);
        Ok(Self {
            queue: MuxQueue::new(container, tracks.collect(), is_fragmented, has_timecode),
            output,
            path: path.to_owned(),
            is_live,
            interleaves,
            pushed,
            fragments: is_fragmented.then_some(Fragments { header_needs_packets, ..Fragments::default() }),
            hls: playlist.map(|playlist| (playlist, SegmentIndex::new(video, &extras.tracks))),
            view_boxes,
            index_room,
            video_edit,
            awaits_headers: video.info.codec == Codec::Av1.name() && video.info.headers.is_empty(),
        })
    }

    /// Writes out all that libavformat holds, so that the file plays up to here.
    pub fn flush(&mut self) -> Result<()> {
        self.end_fragment().and_then(|()| self.output.flush()).map_err(|error| self.failure(error))
    }

    fn failure(&self, error: ff::Error) -> Error {
        if self.is_live { live_failure(&self.path, error) } else { failure(&self.path, error) }
    }

    /// Works on the track for pushed audio, if there is one, and writes the packets that come of it.
    fn with_audio<T>(&mut self, work: impl FnOnce(&mut PushedAudio) -> Result<T, ff::Error>) -> Result<Option<T>> {
        let Some(pushed) = &mut self.pushed else { return Ok(None) };
        let outcome = work(pushed);
        for packet in pushed.take_packets() {
            self.write(packet)?;
        }
        outcome.map(Some).map_err(|error| self.failure(error))
    }

    fn write_queued(&mut self, waits: bool) -> Result<()> {
        while let Some(packet) = self.queue.pop(waits) {
            self.write_now(packet).map_err(|error| self.failure(error))?;
        }
        Ok(())
    }

    fn write_now(&mut self, mut packet: Packet) -> Result<(), ff::Error> {
        if packet.stream == 0 && std::mem::take(&mut self.awaits_headers) {
            let kind = ffmpeg::packet::side_data_kind(ff::packet::side_data::Type::NewExtraData);
            packet.side_data.push((kind, packet.buffer.slice(..packet.size)));
        }
        if let Some(fragments) = &self.fragments {
            let waits_for_track = fragments.header_needs_packets && !fragments.has_all_tracks;
            if fragments.held_bytes > if waits_for_track { MOST_FIRST_FRAGMENT_BYTES } else { MOST_FRAGMENT_BYTES } {
                self.end_fragment()?;
            } else if self.hls.is_some() && fragments.has_all_tracks && packet.stream == 0 && packet.keyframe {
                // A playlist needs the header's length, so it must not be written in one go with the first fragment.
                self.write_delayed_header()?;
            }
        }
        if let Some(room) = &mut self.index_room {
            room.add(&packet);
        }
        if let Some(edit) = self.video_edit.as_mut().filter(|_| packet.stream == 0) {
            edit.add(&packet);
        }
        ffmpeg::packet::to_ffmpeg(&packet)?.write(&mut self.output.inner)?;

        let file_bytes = self.note_fragments();
        if let Some(fragments) = &mut self.fragments {
            fragments.held_bytes += packet.size;
            fragments.has_all_tracks = self.queue.has_started_all();
        }
        if let Some((_, index)) = &mut self.hls {
            index.add(&packet, file_bytes);
        }
        Ok(())
    }

    /// A fragmented MP4's header is delayed until the tracks' first packets have said when they start.
    fn write_delayed_header(&mut self) -> Result<(), ff::Error> {
        if self.fragments.as_ref().is_some_and(|fragments| fragments.file_bytes == 0) {
            // The first flush writes nothing else.
            self.output.end_fragment()?;
            let header_bytes = self.note_fragments();
            if let Some((_, index)) = &mut self.hls {
                index.set_header_bytes(header_bytes);
            }
        }
        Ok(())
    }

    fn end_fragment(&mut self) -> Result<(), ff::Error> {
        self.write_delayed_header()?;
        self.output.end_fragment()?;
        self.note_fragments();
        Ok(())
    }

    /// Has libavformat move the media to make room for the index, if the room that was kept is too small.
    fn check_index_room(&mut self) -> Result<()> {
        let Some(room) = self.index_room.as_ref().filter(|room| !room.is_enough()) else { return Ok(()) };
        self.output.set_option(c"moov_size", c"0");
        self.output.set_option(c"movflags", c"+faststart");
        self.output.flush().map_err(|error| self.failure(error))?;
        room.give_up().map_err(|cause| Error::writing(&self.path, &cause))
    }

    /// Finds out whether libavformat has written a fragment. Returns the length of a fragmented file so far.
    fn note_fragments(&mut self) -> u64 {
        let Some(fragments) = &mut self.fragments else { return 0 };
        let file_bytes = self.output.position();
        if std::mem::replace(&mut fragments.file_bytes, file_bytes) != file_bytes {
            fragments.held_bytes = 0;
            self.queue.awaits_timecode = false;
            // Or else each track's next packet would be moved to where its last was expected to end.
            self.output.set_option(c"movflags", c"+frag_discont");
        }
        file_bytes
    }
}

impl FileWriter for Muxer {
    fn write(&mut self, packet: Packet) -> Result<()> {
        if packet.stream == 0 {
            self.with_audio(|pushed| pushed.keep_up_with(&packet))?;
        }
        self.queue.push(packet).map_err(|problem| Error::output(&self.path, problem))?;
        self.write_queued(self.interleaves)
    }

    fn write_audio(&mut self, audio: &Sound) -> Result<usize> {
        Ok(self.with_audio(|pushed| pushed.add(audio))?.unwrap_or(audio.samples()))
    }

    fn finish(&mut self) -> Result<()> {
        let audio = self.with_audio(PushedAudio::finish);
        let queued = self.write_queued(false).and(self.check_index_room());
        let header = if self.hls.is_some() { self.write_delayed_header() } else { Ok(()) };
        // The trailer is written whatever happens, as it also frees what the muxer holds.
        let trailer = self.output.inner.write_trailer().and_then(|()| self.output.flush());
        audio.and(queued).and(header.and(trailer).map_err(|error| self.failure(error)))?;
        if let Some(room) = &self.index_room {
            room.close_large_gap().map_err(|cause| Error::writing(&self.path, &cause))?;
        }
        if let Some(boxes) = &self.view_boxes {
            boxes.write().map_err(|cause| Error::writing(&self.path, &cause))?;
        }
        if let Some((edit, file)) = self.video_edit.as_ref().zip(self.output.path.as_deref()) {
            edit.apply(file).map_err(|cause| Error::writing(&self.path, &cause))?;
        }
        if let Some((playlist, index)) = self.hls.take() {
            playlist.complete(index, self.output.position());
        }
        Ok(())
    }
}

fn mp4_flags(container: Container, is_fragmented: bool, mode: MuxMode<'_>, extras: &Extras) -> String {
    let mut flags = String::from("0");
    if is_fragmented {
        flags += "+frag_keyframe+delay_moov+default_base_moof";
    } else if matches!(mode, MuxMode::Offline | MuxMode::Transcode(_)) {
        flags += "+faststart";
    }
    if container == Container::Hls {
        flags += "+skip_trailer";
    }
    // libavformat otherwise leaves all three out unless it has them all.
    if extras.copy.is_some_and(|copy| copy.has_colour_tags) {
        flags += "+write_colr";
    }
    if extras.tags.need_free_form() {
        flags += "+use_metadata_tags";
    }
    flags
}

pub const LOGIN_REFUSED: &str = "the server refused the login";

/// It leaves out what FFmpeg has logged, which may quote the URL.
pub fn live_failure(name: &Path, error: ff::Error) -> Error {
    match error {
        ff::Error::Exit => Error::output(name, "there was no answer in time"),
        ff::Error::HttpUnauthorized | ff::Error::HttpForbidden => Error::output(name, LOGIN_REFUSED),
        ff::Error::ProtocolNotFound => Error::output(name, "this FFmpeg lacks that protocol (use RTSP or HLS)"),
        // All that SRT says of a connection that failed.
        ff::Error::Other { errno: ff::error::EIO } => {
            Error::output(name, "the connection failed (check that the peer is running, and any passphrase)")
        }
        ff::Error::Other { errno } => Error::writing(name, &io::Error::from_raw_os_error(errno)),
        _ => Error::output(name, error.to_string()),
    }
}

pub fn failure(path: &Path, error: ff::Error) -> Error {
    match error {
        // A muxer's plain -1 reads as EPERM.
        ff::Error::Other { errno } if !matches!(errno, ff::error::EINVAL | ff::error::EPERM) => {
            Error::writing(path, &io::Error::from_raw_os_error(errno))
        }
        _ => Error::output(path, format!("the container refused it: {}", explain(error))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audio::AudioEncoder;
    use crate::config::Input;
    use crate::media::{PixelFormat, Rational, SampleFormat, SoundFormat, Timing, VideoInfo};
    use crate::os::CancelToken;

    #[test]
    fn no_timestamps_abort_the_process() {
        ffmpeg::init();
        ff::log::set_level(ff::log::Level::Quiet);
        let time_base = Rational::new(1, 48_000);
        let rate = Rational::new(25, 1);
        let pictures = VideoInfo {
            format: Input::new(PixelFormat::I420, 16, 16).format(),
            rate,
            reorders: 1,
            hdr: Default::default(),
        };
        let video = VideoStream {
            info: StreamInfo { video: Some(pictures), ..StreamInfo::new(StreamKind::Video, "mpeg4", time_base) },
            timing: Timing {
                source: time_base,
                time_base,
                rate,
                from_zero: false,
                longest_gap: i64::MAX,
                segment: None,
            },
        };
        let aac =
            AudioEncoder::new(SoundFormat::new(SampleFormat::S16, 48_000, 1), 1, Container::Mp4).unwrap().unwrap();
        let text = ff::codec::Context::new_with_codec(ff::decoder::find(ff::codec::Id::MOV_TEXT).unwrap());
        let text = ffmpeg::packet::describe(&ff::codec::Parameters::from(text.decoder()), Rational::new(1, 1000));
        let folder = tempfile::tempdir().unwrap();

        let most = i64::from(i32::MAX);
        let odd = [0, -5000, -most, most / 2, most - (1 << 21), most - 1, most + 1, 1 << 40, i64::MAX, i64::MIN + 1];
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..3000 {
            let container =
                [Container::Mp4, Container::Mov, Container::Hls, Container::Matroska, Container::MpegTs][round % 5];
            let mut extras = Extras { tracks: vec![aac.stream()], ..Extras::default() };
            extras.tracks.extend(container.is_mp4_family().then(|| text.clone()));
            extras.tags.0.extend(random.bool().then(|| ("timecode".into(), "01:00:00:00".into())));
            let mut times = vec![0_i64; 1 + extras.tracks.len()];
            let transcoded = Transcoded { container, modified: None, extras, held: None, playlist: None };
            let path = if random.bool() { folder.path().join("a") } else { "/dev/null".into() };
            let (draft, file) = Draft::create(&path, true, &CancelToken::default()).unwrap();
            let mut muxer =
                Muxer::for_file(file, &draft, container, &video, None, MuxMode::Transcode(&transcoded)).unwrap();
            for _ in 0..40 {
                let stream = random.usize(..times.len());
                let [step, delay, duration, decode_duration] =
                    [(); 4].map(|()| if random.u8(..8) == 0 { odd[random.usize(..odd.len())] } else { 1024 });
                let dts = times[stream].saturating_add(step);
                let packet = Packet {
                    stream,
                    dts: Some(dts),
                    pts: Some(dts.saturating_add(delay)),
                    duration,
                    decode_duration,
                    keyframe: random.u8(..4) == 0,
                    ..Packet::new(vec![0; 8].into(), time_base)
                };
                // A packet may be refused, with an error.
                if muxer.write(packet).is_ok() {
                    times[stream] = dts;
                }
                if random.u8(..16) == 0 {
                    let _ = muxer.flush();
                }
            }
            let _ = muxer.finish();
        }
    }
}
