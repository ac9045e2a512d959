//! Decides what becomes of each stream beside the video, and carries its packets.

use ffmpeg_next::format::context::Input;
use ffmpeg_next::format::stream::Disposition;
use ffmpeg_next::media::Type;
use ffmpeg_next::{self as ff, Packet, Stream};

use super::damage::Damage;
use super::extras::{Chapter, Extras, Tags, Track, text};
use super::ffi::subtitles::SubtitleConverter;
use super::sound::SoundConverter;
use super::{MICROS, explain, ffi, from_ffmpeg};
use crate::plan::Container;
use crate::stage::TrackPacket;

/// The streams of one input that go on to the output.
#[derive(Default)]
pub struct Tracks {
    /// In the order of the output's tracks, each with its index in the input.
    carried: Vec<(usize, Carriage)>,
    /// A line for each carried stream.
    pub plan: Vec<String>,
    /// A line for each stream that is left out.
    pub left_out: Vec<String>,
}

enum Carriage {
    Copy,
    Sound(Box<SoundConverter>),
    Subtitles(Box<SubtitleConverter>),
}

impl Tracks {
    /// `start` is the input's, in microseconds.
    pub fn new(input: &Input, video: usize, start: i64, container: Container) -> (Self, Extras) {
        let mut tracks = Self::default();
        let mut extras = Extras {
            tags: Tags::carried_from(&input.metadata()),
            chapters: chapters(input, start),
            ..Extras::default()
        };
        for stream in input.streams() {
            let (medium, codec) = (stream.parameters().medium(), stream.parameters().id().name());
            if stream.index() == video {
                extras.video_tags = Tags::carried_from(&stream.metadata());
                continue;
            }
            // The demuxer has made tags and chapters of these, and the muxer makes the tracks anew from them.
            if medium == Type::Data
                && (stream.metadata().get("timecode").is_some() || (codec == "bin_data" && input.nb_chapters() > 0))
            {
                continue;
            }
            let name = format!("stream {} ({} {codec})", stream.index(), format!("{medium:?}").to_lowercase());
            match carriage(&stream, container) {
                Err(why) => tracks.left_out.push(format!("{name} is left out: {why}")),
                Ok(carriage) => {
                    let (parameters, time_base) = match &carriage {
                        Carriage::Copy => (stream.parameters().clone(), stream.time_base()),
                        Carriage::Sound(sound) => (sound.parameters(), sound.time_base()),
                        Carriage::Subtitles(subtitles) => (subtitles.parameters(), stream.time_base()),
                    };
                    tracks.plan.push(match carriage {
                        Carriage::Copy => format!("{name} is copied"),
                        _ => format!("{name} becomes {}", parameters.id().name()),
                    });
                    let tags = Tags::carried_from(&stream.metadata());
                    extras.tracks.push(Track { parameters, time_base, disposition: stream.disposition(), tags });
                    tracks.carried.push((stream.index(), carriage));
                }
            }
        }
        if !extras.chapters.is_empty() && !container.holds_chapters() {
            tracks.left_out.push(format!("the chapters are left out: {container} has none"));
            extras.chapters.clear();
        }
        (tracks, extras)
    }

    /// Passes on what a packet becomes, if its stream is carried.
    pub fn carry(&mut self, packet: Packet, damage: &mut Damage, send: &mut dyn FnMut(TrackPacket)) {
        if let Some(track) = self.carried.iter().position(|(stream, _)| *stream == packet.stream()) {
            self.convert(track, Some(packet), damage, send);
        }
    }

    /// Passes on what the converters still hold.
    pub fn flush(&mut self, damage: &mut Damage, send: &mut dyn FnMut(TrackPacket)) {
        (0..self.carried.len()).for_each(|track| self.convert(track, None, damage, send));
    }

    fn convert(
        &mut self,
        track: usize,
        packet: Option<Packet>,
        damage: &mut Damage,
        send: &mut dyn FnMut(TrackPacket),
    ) {
        let mut ready = |mut packet: Packet| {
            packet.set_stream(track);
            send(TrackPacket { bytes: packet.size(), contents: Box::new(packet) });
        };
        let (stream, carriage) = &mut self.carried[track];
        let outcome = match (carriage, packet) {
            (Carriage::Sound(sound), packet) => sound.convert(packet.as_ref(), &mut ready),
            (Carriage::Subtitles(subtitles), Some(packet)) => {
                subtitles.convert(&packet).map(|cue| cue.into_iter().for_each(ready))
            }
            (Carriage::Copy, Some(packet)) if packet.size() > 0 => return ready(packet),
            _ => Ok(()),
        };
        if outcome.is_err() {
            damage.note(&format!("a packet of stream {stream} could not be converted"));
        }
    }
}

/// How a stream reaches the output, or why it can't.
fn carriage(stream: &Stream<'_>, container: Container) -> Result<Carriage, String> {
    let (parameters, time_base) = (stream.parameters(), stream.time_base());
    let codec = parameters.id();
    let encoder = |name: Option<&str>, kind| {
        let name = name.ok_or_else(|| format!("{container} holds no such {kind}"))?;
        ff::encoder::find_by_name(name).ok_or_else(|| format!("this FFmpeg lacks the encoder {name}"))
    };
    let unreadable = |error| format!("it can't be converted: {}", explain(error));
    ffi::log::take_complaint();
    match parameters.medium() {
        Type::Audio if !ffi::input::has_sound(stream) => Err("it has no sound that can be read".into()),
        Type::Audio if container.copies_audio(codec.name()) => Ok(Carriage::Copy),
        Type::Audio => {
            let sound = SoundConverter::new(parameters, time_base, encoder(container.audio_encoder(), "sound")?);
            Ok(Carriage::Sound(Box::new(sound.map_err(unreadable)?)))
        }
        Type::Subtitle if container.copies_subtitles(codec.name()) => Ok(Carriage::Copy),
        Type::Subtitle => {
            let name = container.subtitle_encoder().filter(|_| ffi::traits_of(codec).is_text);
            let subtitles = SubtitleConverter::new(parameters, time_base, encoder(name, "subtitles")?);
            Ok(Carriage::Subtitles(Box::new(subtitles.map_err(unreadable)?)))
        }
        Type::Attachment if container == Container::Matroska => Ok(Carriage::Copy),
        Type::Video if stream.disposition().contains(Disposition::ATTACHED_PIC) => Err("it is cover art".into()),
        Type::Video => Err("only the largest video is transcoded".into()),
        _ => Err(format!("{container} has no place for it")),
    }
}

fn chapters(input: &Input, start: i64) -> Vec<Chapter> {
    let chapters = input.chapters().filter_map(|chapter| {
        let time_base = from_ffmpeg(chapter.time_base())?;
        let [from, to] =
            [chapter.start(), chapter.end()].map(|time| time_base.rescale(time, MICROS).saturating_sub(start).max(0));
        Some(Chapter {
            start: from,
            end: to.max(from),
            title: chapter.metadata().get("title").map(text).unwrap_or_default(),
        })
    });
    chapters.collect()
}
