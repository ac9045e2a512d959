//! Reads the programme in a file, or in a list of files, as one set of tracks on one clock.

mod join;
mod seek;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ffmpeg_next::Stream;
use ffmpeg_next::codec::Id;
use ffmpeg_next::format::context::Input;

use self::join::Slot;
pub use self::seek::Sample;
use super::choice::{is_cover, is_cover_art, is_stills};
use super::encryption;
use super::entry::Entry;
use super::part::{Part, RAW_HINT};
use super::stamps::StoredTimes;
use crate::error::{Error, Result};
use crate::ffmpeg::input::programmes_of;
use crate::ffmpeg::packet::{describe_attached_picture, describe_stream};
use crate::ffmpeg::{self, from_ffmpeg};
use crate::media::timestamps::{ProgrammeClock, SECOND};
use crate::media::{
    Chapter, Damage, DamageLog, MAX_SIDE, MICROSECOND, Packet, Rational, StreamInfo, StreamKind, Tags, Warning,
};
use crate::os::CancelToken;

/// How long before a wanted time a seek lands, as audio may be stored earlier than its video.
const SEEK_MARGIN: i64 = 60 * SECOND;
/// How much video waits for its audio where the demuxer sorts packets by time itself, or the input may be live.
const SHORT_WINDOW: i64 = 10 * SECOND;
/// A last frame that claims to last longer than this, and longer than its file, is not believed.
const LONGEST_UNSTATED_FRAME: i64 = 60 * SECOND;
/// The time base of a list's video, which must count the frames of every part.
const LIST_CLOCK: Rational = Rational::new(1, 90_000);

/// A track has the number of the stream that it begins in. It goes on in other streams where a list moves on to its next
/// part, or MPEG-TS to other PIDs. The first packet after such a move has a `new_stream`.
pub struct Demuxer {
    /// The programme's tracks, by number.
    pub tracks: Streams,
    /// The number of the video track.
    pub video: usize,
    /// The cover art, by stream number. Each picture is its stream's `headers`.
    pub covers: Streams,
    pub tags: Tags,
    pub chapters: Vec<Chapter>,
    /// The length in microseconds and the number of frames, if the file states them.
    pub length: Option<i64>,
    pub frames: Option<u64>,
    pub is_list: bool,
    pub clock: ProgrammeClock,
    /// A line for each stream that is no track.
    pub warnings: Vec<Warning>,
    pub path: PathBuf,
    part: Part,
    later_parts: VecDeque<Entry>,
    routes: Routes,
    /// One for each track.
    slots: Vec<Slot>,
    /// The tracks whose packets are not given.
    unwanted: BTreeSet<usize>,
    /// In a join, the stream with the most channels for each audio track.
    joined_audio: Option<Streams>,
    /// Each of an input's clips asks for it, and to find it takes opening every part.
    later_audio: OnceLock<Vec<Vec<StreamInfo>>>,
    /// Where the current part begins on the first one's clock.
    part_position: i64,
    /// If not, audio that appears in mid-file needs no warning.
    pub wants_audio: bool,
    /// The PTS of the video's last frame so far, and for how many ticks that is shown.
    last_frame: Option<(i64, i64)>,
    /// How many of the video's packets have been read from the start, and whether the video has moved to another
    /// stream.
    video_packets: u64,
    has_moved: bool,
    /// The packet that a seek has led to, which is to be read next.
    sought: Option<Packet>,
    /// After a [seek](Self::seek), how far the first GOP has been read.
    landing: Option<Landing>,
    /// After a [jump](Self::jump_to), the ticks that are added to the file's own timestamps.
    jump_shift: Option<i64>,
    cancel: CancelToken,
}

type Streams = BTreeMap<usize, StreamInfo>;
/// Which track each of a part's streams goes to, if any. A stream is missing until that is decided.
type Routes = BTreeMap<usize, Option<Route>>;

struct Route {
    track: usize,
    /// `None` until the track has been told of this stream.
    codec: Option<Id>,
}

#[derive(Clone, Copy)]
enum Landing {
    BeforeKeyframe,
    /// With its PTS.
    AfterKeyframe(Option<i64>),
}

impl Demuxer {
    pub fn open(path: &Path, cancel: &CancelToken) -> Result<Self> {
        Self::of(Entry::whole(path), cancel)
    }

    /// The same, with the frame rate for an input of numbered images.
    pub fn open_at(path: &Path, image_rate: Option<Rational>, cancel: &CancelToken) -> Result<Self> {
        Self::of(Entry { image_rate, ..Entry::whole(path) }, cancel)
    }

    pub(super) fn of(whole: Entry, cancel: &CancelToken) -> Result<Self> {
        let path = &whole.path.clone();
        let mut part = Part::open(whole, cancel)?;
        let mut later_parts = part.entries()?;
        let is_list = !later_parts.is_empty();
        if let Some(first) = later_parts.pop_front() {
            part = Part::open(first, cancel)?;
        }
        let video = part.main_video()?.ok_or_else(|| Error::input(path, "it has no video"))?;
        let mut warnings = Vec::new();
        let (mut tracks, mut routes) = select_streams(&part.input, Some(video), &mut warnings);
        for &track in tracks.keys() {
            routes.insert(track, Some(Route { track, codec: Some(part.stream(track).parameters().id()) }));
        }
        let info = tracks.get_mut(&video).expect("the video is a track");
        info.stated.fields = ffmpeg::field_order::stated(&part.input, video);
        if let Some(images) = &part.images {
            images.time(info);
        }
        let size = info.stated.size;
        if size.width == 0 && info.codec == "rawvideo" {
            return Err(Error::input(path, format!("nothing in it tells its size and format ({RAW_HINT})")));
        }
        if size.width.max(size.height) > MAX_SIDE {
            return Err(Error::input(path, format!("its picture is {size}, and a side may be {MAX_SIDE} at most")));
        }
        if is_list {
            info.time_base = LIST_CLOCK;
        }
        part.find_origin(tracks.keys());
        let mut clock = ProgrammeClock::new(tracks.iter().map(|(&number, info)| (number, info.kind)), part.origin);
        clock.may_jump = ffmpeg::input::clock_may_jump(&part.input);
        if part.is("mov") || part.is_pipe {
            clock.window = SHORT_WINDOW;
        }
        Ok(Self {
            video,
            covers: part
                .input
                .streams()
                .filter(is_cover)
                .map(|it| (it.index(), describe_attached_picture(&it)))
                .collect(),
            slots: tracks.iter().map(|(&number, track)| Slot::new(number, track)).collect(),
            unwanted: BTreeSet::new(),
            joined_audio: None,
            later_audio: OnceLock::new(),
            tags: ffmpeg::packet::tags(&part.input.metadata()),
            chapters: chapters(&part.input, part.origin),
            length: part.stated_length().filter(|_| !is_list),
            frames: u64::try_from(part.stream(video).frames()).ok().filter(|&frames| frames > 0 && !is_list),
            tracks,
            is_list,
            clock,
            warnings,
            path: path.to_owned(),
            part_position: part.origin,
            part,
            later_parts,
            routes,
            wants_audio: true,
            last_frame: None,
            video_packets: 0,
            has_moved: false,
            sought: None,
            landing: None,
            jump_shift: None,
            cancel: cancel.clone(),
        })
    }

    pub fn video_track(&self) -> &StreamInfo {
        &self.tracks[&self.video]
    }

    /// The files that the input names, if it is a list that came through a pipe and so could not be read beforehand.
    pub fn piped_names(&self) -> BTreeSet<PathBuf> {
        self.part.piped_names()
    }

    /// libavformat's name for the container.
    pub fn container(&self) -> String {
        self.part.input.format().name().split(',').next().unwrap_or_default().to_owned()
    }

    /// Which timestamps its packets can be trusted to have.
    pub fn stored_times(&self) -> StoredTimes {
        match &*self.container() {
            _ if self.is_list => StoredTimes::Pts,
            "matroska" | "nut" => StoredTimes::Pts,
            "mov" | "flv" => StoredTimes::Both,
            _ => StoredTimes::Some,
        }
    }

    pub fn is_pipe(&self) -> bool {
        self.part.is_pipe
    }

    /// Whether the input can be opened a second time, by its path.
    pub fn can_be_read_again(&self) -> bool {
        !self.part.is_pipe && !self.part.is_in_memory()
    }

    /// Whether it reads several inputs that were [joined](Self::joining).
    pub fn is_join(&self) -> bool {
        self.joined_audio.is_some()
    }

    /// The audio streams of each of a list's later parts. A part that is no readable file has none. A join tells only
    /// of each track's widest stream.
    pub fn audio_of_later_parts(&self) -> Vec<Vec<StreamInfo>> {
        self.later_audio.get_or_init(|| self.find_later_audio()).clone()
    }

    fn find_later_audio(&self) -> Vec<Vec<StreamInfo>> {
        if let Some(widest) = &self.joined_audio {
            return vec![widest.values().cloned().collect()];
        }
        let audio = |part: Part| {
            let video = part.main_video().ok().flatten();
            let (streams, _) = select_streams(&part.input, video, &mut Vec::new());
            streams.into_values().filter(|stream| stream.kind == StreamKind::Audio).collect()
        };
        let files = self.later_parts.iter().filter(|entry| entry.saved.is_some() || entry.path.is_file());
        files.filter_map(|entry| Part::open(entry.clone(), &self.cancel).ok()).map(audio).collect()
    }

    /// Gives the packets of only these tracks. It must come before the first is read.
    pub fn keep_only(&mut self, numbers: &[usize]) {
        self.unwanted.extend(self.tracks.keys().filter(|number| !numbers.contains(number)));
        self.clock.keep_only(numbers);
        if self.is_join() {
            self.reroute_first_part();
        }
    }

    /// The tracks whose packets it gives, with their numbers.
    pub fn kept(&self) -> impl Iterator<Item = (usize, &StreamInfo)> {
        self.tracks.iter().filter(|(number, _)| !self.unwanted.contains(number)).map(|(&number, track)| (number, track))
    }

    /// Says that nothing before this time is wanted, and skips to some time before it if nothing is lost by that.
    pub fn seek(&mut self, micros: i64) {
        self.clock.start = micros;
        if self.seek_saves(micros) {
            self.part.seek((micros - SEEK_MARGIN).saturating_add(self.part.origin));
            self.landing = Some(Landing::BeforeKeyframe);
        }
    }

    /// Whether a [seek](Self::seek) would skip any of a stretch of so many microseconds.
    pub fn seek_saves(&self, micros: i64) -> bool {
        // Matroska's index doesn't say which subtitles are still showing.
        let has_subtitles = self.kept().any(|(_, track)| track.kind == StreamKind::Subtitle);
        let is_exact = self.part.is("mov") || (self.part.is("matroska") && !has_subtitles);
        is_exact && micros > SEEK_MARGIN && self.later_parts.is_empty()
    }

    /// Whether packets may still come that are over a minute earlier than the latest, and are worth reading on for.
    pub fn may_be_out_of_order(&self) -> bool {
        !self.part.is("mov") && !self.part.is_pipe
    }

    /// The next packet of any track, or `None` at the end.
    pub fn read(&mut self, damage: &mut DamageLog) -> Result<Option<Packet>> {
        if let Some(packet) = self.sought.take() {
            return Ok(Some(packet));
        }
        if let Some(shift) = self.jump_shift {
            return self.read_after_jump(shift, damage);
        }
        let mut packet = self.clock.pop();
        while packet.is_none() && !self.clock.has_ended {
            self.read_ahead()?;
            packet = self.clock.pop();
        }
        // Damage is told only once the packets before it have been given.
        let time = packet.as_ref().filter(|it| it.pts.or(it.dts).is_some()).map(|it| it.micros(it.pts()));
        let until = if packet.is_some() { time.unwrap_or(self.clock.position()) } else { i64::MAX };
        let seconds = |micros: i64| micros.max(0) as f64 / 1e6;
        while self.clock.damage.front().is_some_and(|(at, _)| *at <= until)
            && let Some((at, found)) = self.clock.damage.pop_front()
        {
            damage.position = seconds(at);
            damage.note(found);
        }
        damage.position = time.map_or(damage.position, seconds);
        self.video_packets += u64::from(packet.as_ref().is_some_and(|packet| packet.stream == self.video));
        if let Some(Packet { stream, pts: Some(pts), duration, discard: false, .. }) = packet
            && stream == self.video
        {
            self.last_frame = match self.last_frame {
                // An MP4's durations run from one decoding time to the next, so its last packet has the last frame's.
                Some((latest, _)) if latest > pts && self.part.is("mov") => Some((latest, duration)),
                Some((latest, _)) if latest > pts => self.last_frame,
                _ => Some((pts, duration)),
            };
        }
        Ok(packet)
    }

    /// When the video's last frame so far stops being shown, in its ticks.
    pub fn video_end(&self) -> Option<i64> {
        let (pts, duration) = self.last_frame?;
        let longest = self.length.unwrap_or(0).max(LONGEST_UNSTATED_FRAME);
        let longest = MICROSECOND.rescale(longest, self.video_track().time_base);
        (1..=longest).contains(&duration).then(|| pts.saturating_add(duration))
    }

    /// Gives the clock one more of the file's packets.
    fn read_ahead(&mut self) -> Result<()> {
        let mut found = Vec::new();
        let packet = self.part.read(&mut found).map_err(|error| Error::input(&self.path, error.to_string()));
        self.cancel.check()?;
        match packet? {
            Some(packet) => {
                self.refuse_if_encrypted(&packet)?;
                self.route(packet);
            }
            None => {
                let scrambled = self.routes.keys().filter(|&&it| self.is_wanted(it) && self.part.is_ever_scrambled(it));
                found.extend(scrambled.map(|&stream| Damage::Scrambled { stream }));
                self.open_next_part(&mut found)?;
            }
        }
        let position = self.clock.position();
        self.clock.damage.extend(found.into_iter().map(|damage| (position, damage)));
        Ok(())
    }

    /// Whether one of the part's streams goes to a track.
    fn is_wanted(&self, stream: usize) -> bool {
        matches!(self.routes.get(&stream), Some(Some(route)) if !self.unwanted.contains(&route.track))
    }

    /// A stream that is left out may be encrypted, and so may one that only a later packet shows to be.
    fn refuse_if_encrypted(&self, packet: &Packet) -> Result<()> {
        let cipher = self.part.ciphers.get(&packet.stream).copied().or_else(|| encryption::of_packet(packet));
        let Some(scheme) = cipher.filter(|_| self.is_wanted(packet.stream)) else { return Ok(()) };
        let name = describe_stream(&self.part.stream(packet.stream)).name(packet.stream);
        Err(Error::input(&self.path, encryption::refusal(&format!("its {name}"), scheme)))
    }

    fn route(&mut self, mut packet: Packet) {
        let index = packet.stream;
        if !self.routes.contains_key(&index) {
            let current: Vec<_> = self.routes.iter().filter(|(_, route)| route.is_some()).map(|(&at, _)| at).collect();
            match self.part.predecessor(index, &current) {
                // The part reads the packet again, after the last ones of the stream that it replaces.
                Some(former) if self.part.finish_pid(former) => return,
                Some(former) => {
                    let route = self.routes.remove(&former).flatten();
                    self.routes.insert(index, route.map(|route| Route { codec: None, ..route }));
                }
                None => self.leave_out_from_here(index),
            }
        }
        let Some(Some(Route { track: number, codec })) = self.routes.get_mut(&index) else { return };
        let Some(track) = self.tracks.get(number).filter(|_| !self.unwanted.contains(number)) else { return };
        let stream = self.part.stream(index);
        if codec.replace(stream.parameters().id()) != *codec {
            let mut info = describe_stream(&stream);
            info.stated.fields = ffmpeg::field_order::stated(&self.part.input, index);
            if info.kind != track.kind {
                return self.leave_out_from_here(index);
            }
            self.has_moved |= *number == self.video;
            packet.new_stream = Some(Arc::new(StreamInfo { time_base: track.time_base, ..info }));
        }
        packet.stream = *number;
        packet.rescale(track.time_base);
        packet.shift(self.part_position.saturating_sub(self.part.origin));
        if self.is_list && self.part.is_untimed() {
            // The clock would otherwise take the part for a pause.
            let end = MICROSECOND.rescale(self.part_position.saturating_add(self.part.length()), packet.time_base);
            self.clock.push_at(Some(end.saturating_sub(packet.duration)), packet);
        } else if !self.leads_the_landing(&packet) {
            self.clock.push(packet);
        }
    }

    /// Whether it is shown before the keyframe that a seek has led to, in an open GOP. It can't be decoded, and if the
    /// video pauses there, the clock would take it for a step back.
    fn leads_the_landing(&mut self, packet: &Packet) -> bool {
        match self.landing.filter(|_| packet.stream == self.video) {
            Some(Landing::AfterKeyframe(pts)) if packet.pts < pts && !packet.keyframe => return true,
            Some(Landing::AfterKeyframe(_)) => self.landing = None,
            Some(Landing::BeforeKeyframe) => self.landing = Some(Landing::AfterKeyframe(packet.pts)),
            None => {}
        }
        false
    }

    fn leave_out_from_here(&mut self, index: usize) {
        let info = describe_stream(&self.part.stream(index));
        self.routes.insert(index, None);
        if info.kind == StreamKind::Audio && !self.wants_audio {
            return;
        }
        let name = info.name(index);
        let seconds = self.clock.position() as f64 / 1e6;
        let line = format!("{name} is left out from {seconds:.2} s, as it appears only in mid-file");
        self.warnings.push(Warning::LeftOut(line));
    }

    fn open_next_part(&mut self, found: &mut Vec<Damage>) -> Result<()> {
        self.part_position = self.part_position.saturating_add(self.part.length());
        while let Some(entry) = self.later_parts.pop_front() {
            let opened = Part::open(entry, &self.cancel);
            self.cancel.check()?;
            self.part = match opened {
                Ok(part) => part,
                Err(error) => {
                    found.push(Damage::UnreadablePart(error.to_string()));
                    continue;
                }
            };
            let video = self.part.main_video()?;
            let (streams, routes) = select_streams(&self.part.input, video, &mut self.warnings);
            self.routes = routes;
            for (index, track) in self.tracks_for(&streams) {
                if track.is_some() || streams[&index].kind == StreamKind::Data {
                    self.routes.insert(index, track.map(|track| Route { track, codec: None }));
                }
            }
            if self.is_join() {
                self.clock.may_jump = ffmpeg::input::clock_may_jump(&self.part.input);
            }
            self.part.find_origin(streams.keys());
            // A join's audio is decoded, and its first samples need the priming.
            self.part.drops_priming = !self.is_join();
            return Ok(());
        }
        self.clock.end();
        Ok(())
    }
}

/// The streams that go with this video, and routes that lead nowhere for those that don't.
fn select_streams(input: &Input, video: Option<usize>, warnings: &mut Vec<Warning>) -> (Streams, Routes) {
    let programme = video.and_then(|video| programmes_of(input, video).first().copied());
    let mut selected = Streams::new();
    let mut routes = Routes::new();
    for stream in input.streams() {
        let index = stream.index();
        let info = describe_stream(&stream);
        let own_programmes = programmes_of(input, index);
        let is_alike = |other: &Stream<'_>| other.parameters().medium() == stream.parameters().medium();
        let is_alone = || input.streams().filter(is_alike).count() == 1;
        let is_video = Some(index) == video;
        let why = match info.kind {
            // MPEG-TS announces it only later, so it may go on with a track.
            _ if !is_video && programme.is_some() && own_programmes.is_empty() && !is_alone() => continue,
            _ if programme.is_some_and(|id| !own_programmes.is_empty() && !own_programmes.contains(&id)) => {
                Some("it belongs to another programme")
            }
            StreamKind::Video if is_cover(&stream) => None,
            StreamKind::Video if is_cover_art(&stream) => Some("it holds the chapters' thumbnails"),
            StreamKind::Video if !is_video && is_stills(input, &stream) => Some("it has only stills"),
            StreamKind::Video if !is_video => Some("only the largest video is transcoded"),
            // libavformat has made tags or chapters of these.
            StreamKind::Data if info.tags.get("timecode").is_some() => None,
            StreamKind::Data if info.codec == "bin_data" && input.nb_chapters() > 0 => None,
            _ => {
                selected.insert(index, info);
                continue;
            }
        };
        routes.insert(index, None);
        warnings.extend(why.map(|why| Warning::LeftOut(format!("{} is left out: {why}", info.name(index)))));
    }
    (selected, routes)
}

fn chapters(input: &Input, origin: i64) -> Vec<Chapter> {
    let chapters = input.chapters().filter_map(|chapter| {
        let time_base = from_ffmpeg(chapter.time_base())?;
        let place = |time: i64| time_base.rescale(time, MICROSECOND).saturating_sub(origin).max(0);
        let title = ffmpeg::packet::tags(&chapter.metadata()).get("title").unwrap_or_default().to_owned();
        Some(Chapter { start: place(chapter.start()), end: place(chapter.end()), title })
    });
    chapters.collect()
}
