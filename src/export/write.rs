//! Writes one clip, by the steps that `--codec copy` takes: a [`Search`], a [`Cut`], a [`CopiedVideo`] and a
//! [`CopyOutput`].

use std::collections::VecDeque;
use std::ops::Range;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::Target;
use super::clip::Clip;
use super::packets::{Packets, VIDEO_CLOCK};
use super::sound::Sound;
use crate::config::Output;
use crate::error::{Error, Result};
use crate::ffmpeg;
use crate::media::timestamps::SECOND;
use crate::media::{CopyHints, Extras, MICROSECOND, Packet, Rational, StreamInfo, Tags, Warning, counted};
use crate::mux::stored::DATE_TAG;
use crate::mux::{CopiedVideo, Transcoded};
use crate::os::{self, CancelToken};
use crate::pipeline::CopyOutput;
use crate::transcode::{Cut, Fate, Search};

/// How much audio is read before and after the frames, so that its decoder can settle and none that is stored late is
/// missed.
const AUDIO_MARGIN: i64 = 2 * SECOND;

/// A file that has been written.
pub struct Written {
    pub path: PathBuf,
    /// From its first frame to the end of its last, in microseconds since 1970.
    pub times: Range<i64>,
    /// How many frames it shows.
    pub frames: u64,
    pub warnings: Vec<Warning>,
}

/// `progress` is told of each frame.
pub fn write(
    clip: &Clip<'_>,
    path: &Path,
    target: &Target,
    stop: &CancelToken,
    progress: &dyn Fn(),
) -> Result<Written> {
    let container = target.container;
    let refusal = |why: &str| Error::input(&clip.first().path, format!("its video can't be copied: {why}"));
    let ticks = |time: i64| MICROSECOND.rescale(clip.clock_at(time), VIDEO_CLOCK);
    let hides = container.is_mp4_family() && !os::is_stream(path);
    let source = video_of(clip);
    let rate = Rational::reduced(SECOND as u64, clip.first().step as u64);
    let mut video = CopiedVideo::new(&source, 0, rate, container)?;
    let audio_clock = Sound::source(clip).map_or(MICROSECOND, |audio| audio.time_base);
    let mut packets = Packets::open(clip, rate, audio_clock, stop)?;

    let mut search = Search::new(&source, ticks(clip.first().first), hides);
    while !search.is_done()
        && let Some(packet) = packets.next_frame()?
    {
        search.push(packet).into_iter().try_for_each(|needless| video.skip(needless)).map_err(refusal)?;
        let entry = search.held.front().map_or(i64::MIN, |first| first.micros(first.pts()) - AUDIO_MARGIN);
        forget_before(entry, &mut packets.audio);
    }
    if !search.has_found_frame() {
        return Err(refusal("no keyframe comes before the frames"));
    }
    let origin = search.origin();
    let mut cut = Cut::new(origin, ticks(clip.last().last) + 1, hides, true);
    let mut times = clip.times();
    let span = VIDEO_CLOCK.rescale(origin, MICROSECOND)..clip.clock_at(times.end);
    times.start -= VIDEO_CLOCK.rescale(ticks(times.start) - origin, MICROSECOND);
    let mut sound =
        if target.no_audio { Sound::default() } else { Sound::new(clip, span.clone(), container, target.audio_codec)? };

    let hints = CopyHints { has_colour_tags: ffmpeg::copy::has_colour_tags(&source) };
    let extras = Extras { tracks: sound.streams(), tags: tags(times.start), copy: Some(hints), ..Extras::default() };
    let transcoded = Transcoded { container, modified: None, extras, playlist: None, held: None };
    let file = Output::file(path).overwrite(target.overwrite && path == target.path);
    let mut output = CopyOutput::start(file, Some(transcoded), &video.stream, stop)?;
    let mut fates = Vec::new();
    let first = ticks(clip.first().first) - origin;
    let mut early = 0;
    while !output.has_failed()
        && let Some(packet) = search.held.pop_front().map_or_else(|| packets.next_frame(), |held| Ok(Some(held)))?
    {
        let time = packet.micros(packet.dts());
        sound.send_until(time.min(span.end), &mut packets.audio, &mut packets.damage, &output.feed);
        cut.push(packet, &mut fates).map_err(refusal)?;
        for fate in fates.drain(..) {
            match fate {
                Fate::Skipped(packet) => video.skip(packet).map_err(refusal)?,
                Fate::Kept(packet) => {
                    early += u64::from(!packet.discard && packet.pts() < first);
                    if let Some(packet) = video.fit(packet, &mut packets.damage).map_err(refusal)? {
                        output.feed.send(packet);
                    }
                    progress();
                }
            }
        }
        if cut.is_done && time > span.end + AUDIO_MARGIN {
            break;
        }
    }
    // The packet after the end completes the last samples before it.
    sound.send_until(span.end + AUDIO_MARGIN, &mut packets.audio, &mut packets.damage, &output.feed);
    sound.finish(&output.feed);
    output.finish()?;

    let mut warnings = Vec::from_iter(ffmpeg::copy::left_out(&source, container).into_iter().map(Warning::LeftOut));
    warnings.extend(sound.warnings().chain(inexactness(clip, &cut, early)));
    warnings.extend(packets.damage.faults.into_iter().map(Warning::Damaged));
    Ok(Written { path: path.to_owned(), times, frames: cut.shown, warnings })
}

/// Describes the clip's video by its first segment's.
fn video_of(clip: &Clip<'_>) -> StreamInfo {
    let first = &clip.first().video;
    // In an MP4, `avc1` would promise that the header has every parameter set.
    let is_in_band = first.codec == "h264" && clip.changes_parameters();
    let codec_tag = if is_in_band { u32::from_le_bytes(*b"avc3") } else { first.codec_tag };
    StreamInfo { time_base: VIDEO_CLOCK, codec_tag, ..first.clone() }
}

/// A change of stream among the forgotten packets moves on to the first that is left.
fn forget_before(time: i64, audio: &mut VecDeque<Packet>) {
    while audio.get(1).is_some_and(|second| second.micros(second.pts()) < time)
        && let Some(forgotten) = audio.pop_front()
    {
        audio[0].new_stream = audio[0].new_stream.take().or(forgotten.new_stream);
    }
}

/// They tell when the clip begins. It does not get the mark of a segment, so retention never takes it for one.
fn tags(begins: i64) -> Tags {
    let time = format!("{:.6}", Timestamp::from_microsecond(begins).unwrap_or_default());
    Tags(vec![("creation_time".into(), time.clone()), (DATE_TAG.into(), time)])
}

/// How the frames that the file shows differ from those of the stretch. `early` of them come before it.
fn inexactness(clip: &Clip<'_>, cut: &Cut, early: u64) -> Vec<Warning> {
    let wanted: u64 = clip.pieces.iter().map(|piece| piece.frames()).sum();
    let missing = wanted.saturating_sub(cut.shown - early - cut.late);
    let mut warnings = Vec::new();
    if missing > 0 {
        let frames = counted(missing, "frame");
        warnings
            .push(Warning::LeftOut(format!("the clip lacks {frames}, as what is needed to decode them is missing")));
    }
    for (count, place) in [(early, "before --from"), (cut.late, "after --to")] {
        let frames = counted(count, "frame");
        let line = format!("the clip shows {frames} {place}, which others need (an MP4 file hides such frames)");
        warnings.extend((count > 0).then_some(Warning::Caveat(line)));
    }
    warnings
}
