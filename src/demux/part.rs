//! One file as libavformat reads it, and the signs that it is broken or cut short.
//!
//! An input may have several such parts: those of an ffconcat list, or files that were joined byte for byte. libavformat
//! would read a list with its first part's time base and codecs, and only the first of joined MP4s.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use ffmpeg_next::format::context::{Input, StreamIo};
use ffmpeg_next::media::Type;
use ffmpeg_next::{self as ff, Stream};
use parking_lot::Mutex;

use super::entry::{
    ByteRange, Entry, ffconcat, film_of_photo, is_photo, joined_flvs, joined_matroskas, joined_mp4s,
    joined_mp4s_of_pipe, nests_deeper,
};
use super::images::ImageSequence;
use super::losses::Losses;
use super::pipe::Piped;
use super::survey::Survey;
use super::{choice, encryption, lists, open_input, read_packet};
use crate::error::{Error, Result};
use crate::ffmpeg::input::{Probing, feign_end, picture_size, programmes_of, seek_to_byte};
use crate::ffmpeg::{self, AGAIN, explain, from_ffmpeg};
use crate::media::timestamps::SECOND;
use crate::media::{Damage, MICROSECOND, Packet};
use crate::os::{self, CancelToken, Interruptible, NumberedName};

pub const RAW_HINT: &str = "for raw frames, give --input-format and --input-size";

/// How much shorter than its header says a whole file may be.
const LENGTH_SLACK: i64 = SECOND / 4;
/// How far beyond an outpoint a part is read, for a track that is stored late.
const LONGEST_LAG: i64 = 10 * SECOND;
/// How many lists may lie within each other.
const DEEPEST_LIST: u32 = 8;
/// How many packets of MPEG-TS are read at most, to find the first of its video.
const FIRST_PACKETS: usize = 1000;
/// How far back reading starts again at most. A stream that has been silent for longer has nothing under way.
const LONGEST_REWIND: i64 = 16 << 20;

/// Times are in microseconds, on the file's own clock.
pub struct Part {
    pub input: Input,
    pub is_pipe: bool,
    /// The time at which it begins to be shown.
    pub origin: i64,
    /// Whether the audio before that is left out, as it would lie over the part before.
    pub drops_priming: bool,
    /// In MPEG-TS, the stream of the first video packet.
    pub first_video: Option<usize>,
    /// The streams that are encrypted, and how.
    pub ciphers: BTreeMap<usize, &'static str>,
    /// These give the packets in place of `input`, which only describes one of them.
    pub images: Option<ImageSequence>,
    entry: Entry,
    survey: Arc<Mutex<Survey>>,
    losses: Losses,
    /// Packets that have been read from libavformat, and not yet given on.
    backlog: VecDeque<ff::Packet>,
    pids: PidLog,
    /// Each stream's highest and latest DTS.
    dts: HashMap<usize, (i64, i64)>,
    has_restarted: bool,
    /// Where the latest-ending packet ends, since the clock last stepped back.
    reached: i64,
    /// Where in the file the latest packet that has a known place begins, and its size.
    latest_bytes: Option<(i64, i64)>,
    complained: bool,
}

impl Part {
    pub fn open(entry: Entry, cancel: &CancelToken) -> Result<Self> {
        let path = &entry.path;
        let mut is_pipe = false;
        let images = NumberedName::of_input(path).map(|name| ImageSequence::new(name, entry.image_rate)).transpose()?;
        let opened = if let Some(images) = &images {
            Ok((Ok(images.probe(cancel)?), Arc::default()))
        } else if let Some(contents) = &entry.memory {
            open_memory(&entry, contents)
        } else {
            let file = match &entry.saved {
                Some(saved) => saved.try_clone().map_err(|cause| Error::input(path, cause.to_string()))?,
                None => open_input(path, cancel)?,
            };
            is_pipe = entry.saved.is_some() || file.length().is_none() || os::is_standard_stream(path);
            if nests_deeper(path, DEEPEST_LIST) {
                let problem = "it is a list that names itself, or lists within lists (name video files)";
                return Err(Error::input(path, problem));
            }
            open_surveyed(&entry, file, is_pipe, cancel)
        };
        cancel.check()?;
        let (input, survey) = opened.map_err(|cause| Error::input(path, cause.to_string()))?;
        let findings = survey.lock();
        let explained = input.as_ref().err().and_then(|_| encryption::of_anything(&findings));
        if let Some(scheme) = encryption::of_file(path, &findings.head).or(explained.map(str::to_owned)) {
            return Err(Error::input(path, encryption::refusal("it", &scheme)));
        }
        let input = input.map_err(|error| {
            let cause = explain(error);
            Error::input(path, format!("it is not a video file, or it is unfinished or damaged ({cause}; {RAW_HINT})"))
        })?;
        let ciphers = encryption::of_streams(&input, &findings);
        let losses = Losses::new(&input, &findings);
        drop(findings);
        let mut part = Self {
            input,
            is_pipe,
            origin: 0,
            drops_priming: false,
            first_video: None,
            ciphers,
            images,
            entry,
            survey,
            losses,
            backlog: VecDeque::new(),
            pids: PidLog::default(),
            dts: HashMap::new(),
            has_restarted: false,
            reached: i64::MIN,
            latest_bytes: None,
            complained: false,
        };
        // Probing leaves each programme with every stream that it ever has. Reading brings back its first PMT.
        while part.is("mpegts")
            && part.first_video.is_none()
            && part.backlog.len() < FIRST_PACKETS
            && let Ok(packet) = read_packet(&mut part.input)
        {
            part.first_video = Some(packet.stream()).filter(|&it| part.stream(it).parameters().medium() == Type::Video);
            part.backlog.push_back(packet);
        }
        // Another part may be opened on this thread before this one is read.
        part.complained = ffmpeg::log::demuxer_complained();
        if let Some(inpoint) = part.entry.inpoint.filter(|_| part.is("mov") || part.is("matroska")) {
            part.seek(inpoint);
        }
        Ok(part)
    }

    /// The parts that it consists of. There are none if it is a plain file.
    pub fn entries(&self) -> Result<VecDeque<Entry>> {
        let path = &self.entry.path;
        let survey = self.survey.lock();
        let is_mp4 = self.is("mov") && !is_photo(&survey.head);
        let Some(file) = &survey.file else { return Ok(VecDeque::new()) };
        let entries = match self.is_pipe {
            false if self.is("concat") => fs::read(path).map(|text| ffconcat(path, &text, false).unwrap_or_default()),
            false if is_mp4 => joined_mp4s(&self.entry, file),
            true if is_mp4 => joined_mp4s_of_pipe(&self.entry, file),
            false if self.is("matroska") => joined_matroskas(&self.entry, file),
            false if self.is("flv") => joined_flvs(&self.entry, file),
            _ => Ok(Vec::new()),
        };
        entries.map(VecDeque::from).map_err(|cause| Error::input(path, cause.to_string()))
    }

    pub fn entry(&self) -> &Entry {
        &self.entry
    }

    pub fn path(&self) -> &Path {
        &self.entry.path
    }

    pub fn is_in_memory(&self) -> bool {
        self.entry.memory.is_some()
    }

    /// A reader of its bytes, if it is an MP4 whose header lists all its samples.
    pub fn plain_mp4(&self) -> Option<ByteRange> {
        let survey = self.survey.lock();
        let is_plain = self.is("mov") && !survey.mp4.is_fragmented && !is_photo(&survey.head);
        survey.file.as_ref().filter(|_| is_plain)?.try_clone().ok()
    }

    /// Where in the file the latest packet begins.
    pub fn position(&self) -> u64 {
        self.latest_bytes.map_or(0, |(position, _)| position as u64)
    }

    /// Where each fragment of an MP4 file begins.
    pub fn fragment_starts(&self) -> Vec<u64> {
        self.survey.lock().mp4.fragment_starts.clone()
    }

    /// The files that it names, if it is a list that came through a pipe.
    pub fn piped_names(&self) -> BTreeSet<PathBuf> {
        if self.is_pipe { lists::contents(&self.entry.path, &self.survey.lock().head).files } else { BTreeSet::new() }
    }

    /// The stream to transcode. It fails if that is encrypted.
    pub fn main_video(&self) -> Result<Option<usize>> {
        let video = choice::main_video(&self.input, self.first_video);
        let cipher = match video {
            Some(video) => self.ciphers.get(&video).copied(),
            None => encryption::of_anything(&self.survey.lock()),
        };
        cipher.map_or(Ok(video), |scheme| Err(Error::input(&self.entry.path, encryption::refusal("it", scheme))))
    }

    /// Whether any packet of this stream of MPEG-TS has been found to be scrambled.
    pub fn is_ever_scrambled(&self, stream: usize) -> bool {
        self.survey.lock().pids.get(&self.stream(stream).id()).is_some_and(|[_, scrambled]| *scrambled > 0)
    }

    /// Whether libavformat's demuxer for it has this name.
    pub fn is(&self, name: &str) -> bool {
        self.input.format().name().split(',').any(|own| own == name)
    }

    pub fn stream(&self, index: usize) -> Stream<'_> {
        self.input.stream(index).expect("streams are never removed")
    }

    /// Sets the origin to where a programme of these streams begins. Another programme may have another clock.
    pub fn find_origin<'a>(&mut self, streams: impl Iterator<Item = &'a usize>) {
        let start_of = |&index: &usize| ffmpeg::input::stream_start(&self.stream(index));
        let own = streams.filter(|_| self.is("mpegts")).filter_map(start_of).min();
        self.origin = self.entry.inpoint.or(own).or(ffmpeg::input::start_time(&self.input)).unwrap_or(0);
    }

    /// How long it says that it is.
    pub fn stated_length(&self) -> Option<i64> {
        self.images.as_ref().map(ImageSequence::length).or_else(|| ffmpeg::input::stated_duration(&self.input))
    }

    /// Whether no packet so far has had a timestamp, as in an elementary stream.
    pub fn is_untimed(&self) -> bool {
        self.dts.is_empty() && self.images.is_none()
    }

    /// How long it has lasted, once it is read.
    pub fn length(&self) -> i64 {
        let end = self.entry.outpoint.map_or(self.reached, |outpoint| outpoint.min(self.reached));
        self.entry.duration.unwrap_or(end.saturating_sub(self.origin)).max(0)
    }

    /// Skips to a keyframe at or before this time. If that fails, it returns `false`, and reading goes on from where it
    /// was.
    pub fn seek(&mut self, time: i64) -> bool {
        !self.is_pipe && self.input.seek(time, ..time).is_ok()
    }

    /// Which of the `current` streams a new PID of MPEG-TS replaces: one of its kind that is in no programme any more,
    /// and of its language if there are several.
    pub fn predecessor(&self, new: usize, current: &[usize]) -> Option<usize> {
        let input = &self.input;
        let new = input.stream(new).filter(|_| self.is("mpegts"))?;
        let current = || current.iter().filter_map(|&index| input.stream(index));
        let video = current().find(|stream| stream.parameters().medium() == Type::Video)?;
        let own_programmes = programmes_of(input, video.index());
        let new_programmes = programmes_of(input, new.index());
        let joins_ours = new_programmes.iter().any(|id| own_programmes.is_empty() || own_programmes.contains(id));
        let has_left = |stream: &Stream<'_>| {
            stream.parameters().medium() == new.parameters().medium() && programmes_of(input, stream.index()).is_empty()
        };
        let differs = |stream: &Stream<'_>| stream.metadata().get("language") != new.metadata().get("language");
        current().filter(has_left).min_by_key(differs).filter(|_| joins_ours).map(|stream| stream.index())
    }

    /// Gets the last packets of a stream that MPEG-TS has dropped, and goes back to read the latest packet again after
    /// them. Returns `false` if that has been done, or can't be.
    pub fn finish_pid(&mut self, stream: usize) -> bool {
        let Self { is_pipe: false, input, pids, backlog, .. } = self else { return false };
        let Some(here) = pids.streams.get(&pids.latest.0).and_then(|latest| latest.position) else { return false };
        if pids.finished.replace((stream, here)) == Some((stream, here)) {
            return false;
        }
        feign_end(input);
        let rest = std::iter::from_fn(|| read_packet(input).ok());
        backlog.extend(rest.filter(|it| it.stream() == stream).take_while(|it| (it.position() as i64) < here));
        let earliest = pids.streams.values().filter_map(|progress| progress.position).min().unwrap_or(here);
        pids.streams.insert(pids.latest.0, pids.latest.1);
        for progress in pids.streams.values_mut() {
            progress.is_repeating = true;
        }
        seek_to_byte(input, earliest.max(here - LONGEST_REWIND));
        true
    }

    /// The next packet, or `None` at the end. It fails only if the disk does, as another try may then get all of it.
    pub fn read(&mut self, found: &mut Vec<Damage>) -> Result<Option<Packet>, ff::Error> {
        if let Some(images) = &mut self.images {
            self.reached = images.length();
            return Ok(images.read(found));
        }
        loop {
            let outcome = self.backlog.pop_front().map_or_else(|| read_packet(&mut self.input), Ok);
            self.complained |= ffmpeg::log::demuxer_complained();
            let complained = outcome.as_ref().err() != Some(&AGAIN) && std::mem::take(&mut self.complained);
            match outcome {
                Err(AGAIN) => continue,
                Ok(packet) if self.is("mpegts") && !self.pids.is_new(&packet) => continue,
                Ok(packet) => {
                    found.extend(complained.then_some(Damage::SkippedPart));
                    found.extend(packet.is_corrupt().then_some(Damage::IncompletePacket { stream: packet.stream() }));
                    match self.take(packet, found) {
                        Some(packet) => return Ok(Some(packet)),
                        None if self
                            .entry
                            .outpoint
                            .is_some_and(|end| self.reached > end.saturating_add(LONGEST_LAG)) => {}
                        None => continue,
                    }
                }
                Err(error) if ffmpeg::input::has_io_error(&self.input) => return Err(error),
                Err(ff::Error::Eof) => match self.missing_seconds() {
                    Some(seconds) => found.push(Damage::MissingSeconds(seconds)),
                    None if complained || self.ends_inside_a_packet() => found.push(Damage::CutShort),
                    None if self.has_unread_mp4() => {
                        found.push(Damage::UnreadableRest(
                            "it is a second MP4, which needs a file and not a pipe".into(),
                        ));
                    }
                    None => found.extend(self.losses.at_the_end(&self.input, &mut self.survey.lock())),
                },
                Err(error) => found.push(Damage::UnreadableRest(error.to_string())),
            }
            return Ok(None);
        }
    }

    /// `None` if it lies outside what a list takes of this part.
    fn take(&mut self, read: ff::Packet, found: &mut Vec<Damage>) -> Option<Packet> {
        if read.position() >= 0 {
            self.latest_bytes = Some((read.position() as i64, read.size() as i64));
        }
        let stream = self.stream(read.stream());
        let is_video = stream.parameters().medium() == Type::Video;
        let is_continuous = is_video || stream.parameters().medium() == Type::Audio;
        let is_fragmented = self.is("mov") && stream.frames() == 0;
        let mut packet = ffmpeg::packet::from_ffmpeg(read, from_ffmpeg(stream.time_base()).unwrap_or(MICROSECOND));
        if packet.pts.or(packet.dts).is_none() {
            if is_video && self.is_untimed() {
                self.reached = self.reached.max(self.origin).saturating_add(packet.micros(packet.duration));
            }
            return Some(packet);
        }
        let dts = packet.micros(packet.dts());
        if is_continuous {
            found.extend(self.losses.before(packet.stream, dts, self.position(), &self.survey));
        }
        let (highest, latest) = self.dts.entry(packet.stream).or_insert((i64::MIN, i64::MIN));
        // libavformat hides the fragments that follow a restart of an MP4's clock.
        packet.discard &= !(is_fragmented && dts <= *highest);
        let steps_back = !packet.discard && dts < latest.saturating_sub(SECOND / 2);
        self.has_restarted |= steps_back;
        *highest = dts.max(*highest);
        *latest = dts;
        let start = packet.micros(packet.pts());
        let end = packet.micros(packet.pts().saturating_add(packet.duration));
        self.reached = if steps_back { end } else { self.reached.max(end) };
        let is_cut = self.entry.inpoint.is_some() || (self.drops_priming && !is_video);
        let is_early = is_cut && if is_video { start < self.origin } else { end <= self.origin };
        let is_late = self.entry.outpoint.is_some_and(|outpoint| start >= outpoint);
        // Frames that are shown may refer to those that aren't.
        let is_needed = is_video && self.entry.outpoint.is_none_or(|outpoint| dts < outpoint);
        packet.discard |= is_early || is_late;
        Some(packet).filter(|_| !(is_early || is_late) || is_needed)
    }

    /// For a file that ends well before its header says that it does.
    fn missing_seconds(&self) -> Option<f64> {
        let is_steady = !self.has_restarted && !ffmpeg::input::clock_may_jump(&self.input);
        let stated = ffmpeg::input::stated_duration(&self.input).filter(|_| is_steady)?;
        let start = ffmpeg::input::start_time(&self.input).unwrap_or(0);
        let missing = stated.saturating_add(start.min(0)).saturating_sub(self.reached.max(0));
        let rates = self.input.streams().filter_map(|stream| from_ffmpeg(stream.avg_frame_rate()));
        let two_frames = rates.map(|rate| rate.inverse().rescale(2, MICROSECOND)).max().unwrap_or(0);
        (missing > LENGTH_SLACK.max(two_frames)).then_some(missing as f64 / 1e6)
    }

    /// libavformat reads on into a joined MP4 only if that is fragmented.
    fn has_unread_mp4(&self) -> bool {
        let mp4 = &self.survey.lock().mp4;
        self.is_pipe && mp4.is_joined && !mp4.is_fragmented
    }

    /// For the containers that state no length, and whose demuxers drop a partial packet without a word.
    fn ends_inside_a_packet(&mut self) -> bool {
        let Some(((start, size), end)) = self.latest_bytes.zip(ffmpeg::input::position(&mut self.input)) else {
            return false;
        };
        match ffmpeg::input::transport_packet_size(&mut self.input) {
            Some(unit) => (end - start) % unit != 0,
            None => self.is("yuv4mpegpipe") && end > start + size,
        }
    }
}

/// What libavformat made of an input, and the survey that may explain a failure.
type Attempt = (Result<Input, ff::Error>, Arc<Mutex<Survey>>);

/// Fails only if the input can't be read at all.
fn open_surveyed(entry: &Entry, file: Interruptible, is_pipe: bool, cancel: &CancelToken) -> io::Result<Attempt> {
    let through = |io| ffmpeg::input::open(&entry.path, Some(io));
    let length = file.length().unwrap_or(0);
    let mut bytes = match is_pipe && entry.saved.is_none() {
        false => ByteRange::new(file, entry.bytes.clone().unwrap_or(0..length)),
        true => match Piped::open(file, cancel)? {
            Piped::Saved(bytes) => bytes,
            Piped::Stream(stream) => {
                let survey = stream.survey.clone();
                return Ok((StreamIo::from_read(stream).and_then(through), survey));
            }
        },
    };
    let survey = Survey::of_file(bytes.try_clone()?);
    let input = match film_of_photo(&mut bytes, &survey.head) {
        Some(film) => StreamIo::from_read_seek(bytes.narrowed(film)).and_then(through),
        None if is_pipe || entry.bytes.is_some() => StreamIo::from_read_seek(bytes).and_then(through),
        // FFmpeg opens a regular file itself, so that a playlist finds its parts.
        None => open_file(&entry.path),
    };
    Ok((input, Arc::new(Mutex::new(survey))))
}

/// The same for bytes that a caller has given, which may not name any file.
fn open_memory(entry: &Entry, contents: &Bytes) -> io::Result<Attempt> {
    let mut bytes = ByteRange::in_memory(contents.clone(), entry.bytes.clone().unwrap_or(0..contents.len() as u64));
    let survey = Survey::of_file(bytes.try_clone()?);
    if survey.head.is_empty() {
        return Err(io::Error::other("it is empty"));
    }
    if lists::is_list(&survey.head) {
        return Err(io::Error::other("it is a list of other files, which bytes may not name (give the list's path)"));
    }
    if let Some(film) = film_of_photo(&mut bytes, &survey.head) {
        bytes = bytes.narrowed(film);
    }
    Ok((StreamIo::from_read_seek(bytes).and_then(ffmpeg::input::open_sealed), Arc::new(Mutex::new(survey))))
}

/// Looks further into a file if one of its audio tracks hasn't been heard yet, or if MPEG-TS has had no keyframe.
fn open_file(path: &Path) -> Result<Input, ff::Error> {
    let input = ffmpeg::input::open(path, None)?;
    let is_unheard = |stream: Stream<'_>| {
        stream.parameters().medium() == Type::Audio
            && ffmpeg::audio::shape(&ffmpeg::packet::describe_stream(&stream)).is_none()
    };
    let videos = input.streams().filter(|stream| stream.parameters().medium() == Type::Video);
    let is_unseen = input.format().name() == "mpegts" && videos.map(|it| picture_size(&it).width).max() == Some(0);
    if is_unseen || input.streams().any(is_unheard) {
        ffmpeg::input::open_probing(path, None, Probing::Far)
    } else {
        Ok(input)
    }
}

/// How far each stream of MPEG-TS has been read.
///
/// libavformat holds a PID's last two frames until the next one starts, or the file ends. For a PID that has gone, that
/// may be hours later. So it is told that the file has ended, and reading then goes back a little. This finds what is
/// then read twice.
#[derive(Default)]
struct PidLog {
    streams: HashMap<usize, Progress>,
    /// The stream of the latest packet, and its progress before that.
    latest: (usize, Progress),
    /// The latest stream to be finished, and where the packet that caused that begins.
    finished: Option<(usize, i64)>,
}

#[derive(Clone, Copy, Default)]
struct Progress {
    /// Where the latest PES packet began. Only its first frame says so.
    position: Option<i64>,
    dts: Option<i64>,
    /// Whether reading has gone back, and has not yet passed that PES packet.
    is_repeating: bool,
}

impl PidLog {
    /// Whether the packet is read for the first time.
    fn is_new(&mut self, packet: &ff::Packet) -> bool {
        let progress = self.streams.entry(packet.stream()).or_default();
        let position = Some(packet.position() as i64).filter(|&position| position >= 0);
        let is_later = if position.is_some() { position > progress.position } else { packet.dts() > progress.dts };
        progress.is_repeating |= position.is_some() && position <= progress.position && self.finished.is_some();
        if progress.is_repeating && !is_later {
            return false;
        }
        self.latest = (packet.stream(), *progress);
        progress.position = position.or(progress.position);
        progress.dts = packet.dts();
        progress.is_repeating &= position.is_none();
        true
    }
}
