//! Makes one [`Demuxer`] of several inputs, which it then reads as the parts of a list.
//!
//! A list has the tracks of its first part. A join has room for those of every part.

use std::path::{Path, PathBuf};

use super::{Demuxer, LIST_CLOCK, Route, Streams};
use crate::error::{Error, Result};
use crate::ffmpeg::audio;
use crate::media::timestamps::ProgrammeClock;
use crate::media::{Chapter, Language, Rational, StreamInfo, StreamKind};
use crate::os::{self, CancelToken};

/// A track that a later part's stream may go on with.
#[derive(Clone)]
pub(super) struct Slot {
    track: usize,
    kind: StreamKind,
    language: Option<Language>,
}

/// Whether a track suits a stream.
type Rule<'a> = &'a dyn Fn(&Slot, &Slot) -> bool;

impl Slot {
    pub(super) fn new(track: usize, stream: &StreamInfo) -> Self {
        Self { track, kind: stream.kind, language: Language::of(&stream.tags) }
    }

    /// Whether both state a language, and this holds for the two.
    fn speaks(&self, other: &Self, test: impl Fn(&Language, &Language) -> bool) -> bool {
        self.language.as_ref().zip(other.language.as_ref()).is_some_and(|(own, other)| test(own, other))
    }
}

impl Demuxer {
    /// Opens `first`, to be followed by the `rest`. Each is opened now, so that a bad one fails before any work is done.
    pub fn joining(first: &Path, rest: &[PathBuf], image_rate: Option<Rational>, cancel: &CancelToken) -> Result<Self> {
        if rest.is_empty() {
            return Self::open_at(first, image_rate, cancel);
        }
        let open = |path: &Path| {
            if os::is_stream(path) && !path.is_dir() {
                return Err(Error::input(
                    path,
                    "a join reads its inputs' headers first, so it takes no pipe (save it)",
                ));
            }
            Self::open_at(path, image_rate, cancel)
        };
        let mut joined = open(first)?;
        let audio = joined.tracks.iter().filter(|(_, track)| track.kind == StreamKind::Audio);
        joined.joined_audio = Some(audio.map(|(&number, track)| (number, track.clone())).collect());
        for path in rest {
            joined.append(open(path)?);
        }

        joined.is_list = true;
        joined.frames = None;
        joined.tracks.entry(joined.video).and_modify(|video| video.time_base = LIST_CLOCK);
        let kinds = joined.tracks.iter().map(|(&number, track)| (number, track.kind));
        let may_jump = joined.clock.may_jump;
        joined.clock = ProgrammeClock::new(kinds, joined.part.origin);
        joined.clock.may_jump = may_jump;
        Ok(joined)
    }

    /// The track for each of a part's streams that has one. In a list, it is the first free one of its kind. In a join,
    /// one of its language comes before that, and one of another language is taken only for the first audio track,
    /// which would else fall silent.
    pub(super) fn tracks_for(&self, streams: &Streams) -> Vec<(usize, Option<usize>)> {
        let first_audio = self.slots.iter().find(|slot| slot.kind == StreamKind::Audio).map(|slot| slot.track);
        let is_related = |one: &Language, other: &Language| one.includes(other) || other.includes(one);
        let rules: [Rule<'_>; 3] = [
            &|slot, own| !self.is_join() || slot.speaks(own, Language::eq),
            &|slot, own| slot.speaks(own, is_related),
            &|slot, own| slot.language.is_none() || own.language.is_none() || Some(slot.track) == first_audio,
        ];
        let mut free = self.slots.clone();
        let mut tracks: Vec<_> = streams.keys().map(|&index| (index, None)).collect();
        for suits in rules {
            for (index, track) in tracks.iter_mut().filter(|(_, track)| track.is_none()) {
                let own = Slot::new(*index, &streams[index]);
                let place = free.iter().position(|slot| slot.kind == own.kind && suits(slot, &own));
                *track = place.map(|place| free.remove(place).track);
            }
        }
        if self.is_join() {
            self.fill_first_wanted_audio(streams, &mut tracks);
        }
        tracks
    }

    /// Where the first audio track is not wanted, the first that is must not fall silent either.
    fn fill_first_wanted_audio(&self, streams: &Streams, tracks: &mut [(usize, Option<usize>)]) {
        let is_wanted = |slot: &&Slot| slot.kind == StreamKind::Audio && !self.unwanted.contains(&slot.track);
        let Some(first) = self.slots.iter().find(is_wanted).map(|slot| slot.track) else { return };
        if tracks.iter().any(|(_, track)| *track == Some(first)) {
            return;
        }
        let is_spare = |(index, track): &&mut (usize, Option<usize>)| {
            streams[index].kind == StreamKind::Audio && track.is_some_and(|track| self.unwanted.contains(&track))
        };
        if let Some((_, track)) = tracks.iter_mut().find(is_spare) {
            *track = Some(first);
        }
    }

    /// The same for the first part, whose streams got their tracks before any was chosen.
    pub(super) fn reroute_first_part(&mut self) {
        let routed = self.routes.iter().filter_map(|(&index, route)| Some((index, Some(route.as_ref()?.track))));
        let before: Vec<_> = routed.collect();
        let mut after = before.clone();
        self.fill_first_wanted_audio(&self.tracks, &mut after);
        for (index, track) in after.into_iter().filter(|pair| !before.contains(pair)) {
            self.routes.insert(index, track.map(|track| Route { track, codec: None }));
        }
    }

    fn append(&mut self, next: Self) {
        for (index, track) in self.tracks_for(&next.tracks) {
            let stream = &next.tracks[&index];
            let is_carried = matches!(stream.kind, StreamKind::Audio | StreamKind::Subtitle);
            let track = track.or_else(|| is_carried.then(|| self.add_track(stream)));
            if let Some(track) = track.filter(|_| stream.kind == StreamKind::Audio) {
                self.make_room(track, stream);
            }
            if let Some(track) = track.filter(|_| is_carried) {
                self.adopt_language(track, stream);
            }
        }

        if let Some(offset) = self.length {
            let later = |Chapter { start, end, title }| Chapter { start: start + offset, end: end + offset, title };
            self.chapters.extend(next.chapters.into_iter().map(later));
        }
        self.length = self.length.zip(next.length).map(|(own, more)| own.saturating_add(more));
        self.later_parts.push_back(next.part.entry().clone());
        self.later_parts.extend(next.later_parts);
    }

    /// A track that has had no language so far, as in an untagged intro, gets that of this stream.
    fn adopt_language(&mut self, number: usize, stream: &StreamInfo) {
        let slot = self.slots.iter_mut().find(|slot| slot.track == number && slot.language.is_none());
        let language = stream.tags.get("language").filter(|_| Language::of(&stream.tags).is_some());
        let (Some(slot), Some(language), Some(track)) = (slot, language, self.tracks.get_mut(&number)) else { return };
        slot.language = Language::of(&stream.tags);
        track.tags.remove("language");
        track.tags.0.push(("language".into(), language.into()));
    }

    /// For a stream that no earlier part has the like of. Returns the track's number.
    fn add_track(&mut self, stream: &StreamInfo) -> usize {
        let after_tracks = self.tracks.keys().max().map_or(0, |last| last + 1);
        let number = after_tracks.max(self.part.input.nb_streams() as usize);
        let is_first_of_kind = self.slots.iter().all(|slot| slot.kind != stream.kind);
        let mut track = stream.clone();
        track.set_default(stream.is_default() && is_first_of_kind);
        self.tracks.insert(number, track);
        self.slots.push(Slot::new(number, stream));
        number
    }

    /// Sees to it that an audio track has the sample rate and the channels that this stream needs.
    fn make_room(&mut self, number: usize, stream: &StreamInfo) {
        let shape = |stream: &StreamInfo| audio::shape(stream).unwrap_or_default();
        let (rate, channels) = shape(stream);
        let widest = self.joined_audio.get_or_insert_default().entry(number).or_insert_with(|| stream.clone());
        if channels > shape(widest).1 {
            *widest = stream.clone();
        }
        let Some(track) = self.tracks.get_mut(&number).filter(|track| rate > shape(track).0) else { return };
        *track = StreamInfo { tags: track.tags.clone(), disposition: track.disposition, ..stream.clone() };
        // The first part's packets must now say what they are, as the later parts' do.
        if let Some(Some(route)) = self.routes.get_mut(&number) {
            route.codec = None;
        }
    }
}
