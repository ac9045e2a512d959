//! Copies a file's video into another container. Nothing is decoded, so there is no pipeline and no engine.
//!
//! Each of the video's packets gets its timestamps in [`Packets`], its fate from a [`Cut`], and its framing from a
//! [`CopiedVideo`]. The other tracks go as they do in any transcode.

mod cut;
mod packets;

use std::slice;

use ffmpeg_next::frame;

pub use self::cut::{Cut, Fate, Search};
use self::packets::Packets;
use super::media::{expected_size, longest_mp4_pause, pause_warnings};
use super::pace::Unevenness;
use super::tracks::Tracks;
use super::{Job, Report, Targets, selection, views};
use crate::config::{BackendChoice, Output, Span};
use crate::error::{Error, Result};
use crate::ffmpeg;
use crate::ffmpeg::side_data::{Orientation, SideData};
use crate::media::{
    Codec, Container, CopyHints, DamageLog, ExpectedSize, Extras, Fault, MICROSECOND, Rational, Warning, counted,
};
use crate::mux::{CopiedVideo, Transcoded};
use crate::os::{CancelToken, step};
use crate::pipeline::CopyOutput;
use crate::reader::SpanReader;

const EXACT_CUTS: &str = "an MP4 or QuickTime file hides such frames, and without --codec copy there are none";

impl Job<'_> {
    /// Makes the one rendition of `targets`.
    pub(super) fn remux(
        &self,
        targets: &Targets,
        stop: &CancelToken,
        report: &mut Report,
        watch: &mut dyn FnMut(&Report),
    ) -> Result<()> {
        report.backend = Some(BackendChoice::Cpu);
        let (mut remux, extras) = Remux::open(*self, targets, stop)?;
        report.encoder = Some("copy".into());
        report.expected_frames = remux.packets.reader.expected_frames();
        report.plan = Some(remux.plan(targets));
        report.warn(remux.warnings());
        watch(report);
        if self.settings.dry_run || self.settings.no_encoder {
            return Ok(());
        }

        self.make_folder()?;
        let rendition = &targets.renditions[0];
        let playlist = rendition.playlist.clone();
        let transcoded =
            Transcoded { container: targets.container, modified: self.modified(), extras, playlist, held: None };
        let file = Output::file(&rendition.path).overwrite(self.settings.overwrite);
        let mut output = CopyOutput::start(file, Some(transcoded), &remux.video.stream, stop)?;
        let mut copy = || {
            while !output.has_failed() && remux.send_next(&output)? {
                report.count_outputs(&[output.stats()])?;
                watch(report);
            }
            step!("finish the output", output.finish())
        };
        let outcome = step!("copy the packets", copy());
        report.count_outputs(&[output.stats()])?;
        // The frames that an edit list hides are no part of the result.
        report.frames = report.frames.min(remux.cut.shown);
        report.warn(remux.warnings());
        if !self.settings.strict {
            report.warn(remux.damage().cloned().map(Warning::Damaged));
        }
        outcome
    }
}

struct Remux<'a> {
    job: Job<'a>,
    container: Container,
    packets: Packets,
    /// The span that the output has, which may begin before the one that was asked for.
    span: Span,
    tracks: Tracks,
    cut: Cut,
    video: CopiedVideo,
    /// It matters to an output that stores no times.
    unevenness: Unevenness,
    warnings: Vec<Warning>,
}

impl<'a> Remux<'a> {
    /// Reads up to the span's first frame.
    fn open(job: Job<'a>, targets: &Targets, stop: &CancelToken) -> Result<(Self, Extras)> {
        let settings = job.settings;
        let container = targets.container;
        let mut reader = SpanReader::of(job.open_input(stop)?, settings.span, Some(1))?;
        targets.spare_parts(reader.demuxer.piped_names())?;
        check_source(job, &reader)?;
        let asked = reader.span;
        let rate = reader.decoder.rate;
        let source = reader.demuxer.video_track().clone();
        let mut video = CopiedVideo::new(&source, reader.demuxer.video, rate, container)?;
        let time_base = video.stream.timing.time_base;
        let ticks = asked.ticks(time_base);
        // Players of fragmented MP4 differ over what its edit list hides.
        let hides = matches!(container, Container::Mp4 | Container::Mov) && !targets.is_pipe();
        let mut warnings = Vec::from_iter(ffmpeg::copy::left_out(&source, container).into_iter().map(Warning::LeftOut));

        let chosen: Vec<_> = selection::select(&reader.demuxer, settings)?.into_iter().map(|it| it.0).collect();
        reader.keep_tracks(chosen, !settings.no_audio);
        let mut packets = Packets::new(reader, time_base);
        let mut span = asked;
        let mut cut = Cut::new(0, ticks.end, hides, false);
        if asked.start > 0 {
            let (origin, undecodable) = packets.search(Search::new(&source, ticks.start, hides), &mut video)?;
            cut = Cut::new(origin, ticks.end, hides, true);
            cut.undecodable = undecodable;
            span.start = time_base.rescale(origin, MICROSECOND);
            warnings.extend((origin < ticks.start).then(|| early_start(span, asked, hides)));
        }
        let reader = &mut packets.reader;
        let (tracks, mut extras) = Tracks::new(reader, span, targets, settings)?;
        if asked.start == 0 {
            reader.keep_tracks(tracks.sources(), !settings.no_audio);
        }
        if container.is_mp4_family() {
            reader.demuxer.clock.longest_pause = longest_mp4_pause(reader, &extras);
        }
        let unevenness = Unevenness::new(rate);
        let mut remux = Self { job, container, packets, span, tracks, cut, video, unevenness, warnings };

        let stated = SideData { stream: &source.stated, frame: &frame::Video::empty() }.views();
        let picture = (&remux.video.stream.pictures().format, Orientation::default());
        remux.warnings.extend(views::carry(stated, picture, settings, targets, &mut extras));
        if !matches!(container, Container::Matroska | Container::WebM) {
            extras.video_tags.remove("alpha_mode");
        }
        let rate = remux.video.stream.timing.rate;
        let expected = expected_size(job, &remux.packets.reader.demuxer, remux.span, rate, &extras);
        let held = remux.packets.held.len() as u64;
        extras.expected = expected.map(|size| ExpectedSize { packets: size.packets + held, ..size });
        extras.copy = Some(CopyHints { has_colour_tags: ffmpeg::copy::has_colour_tags(&source) });
        Ok((remux, extras))
    }

    /// Sends all up to the video's next packet, and that. Returns `false` at the end.
    fn send_next(&mut self, output: &CopyOutput) -> Result<bool> {
        let mut fates = Vec::new();
        let mut goes_on = true;
        while goes_on && fates.is_empty() {
            match self.packets.read()? {
                Some(packet) if packet.stream == self.packets.reader.demuxer.video => {
                    self.cut.push(packet, &mut fates).map_err(|why| self.packets.refusal(why))?;
                }
                Some(packet) => self.tracks.carry(packet, &mut self.packets.reader.damage),
                None => {
                    self.cut.finish(&mut fates);
                    goes_on = false;
                }
            }
            let position = (self.packets.reader.damage.position * 1e6) as i64;
            // Until the held packets have gone, the other tracks would seem to lag, and be filled with silence.
            if self.packets.held.is_empty() {
                self.tracks.advance(
                    position.min(self.span.end.unwrap_or(i64::MAX)),
                    false,
                    &mut self.packets.reader.damage,
                );
            }
            self.tracks.send_ready(slice::from_ref(&output.feed));
            goes_on &= !self.cut.is_done
                || self.tracks.await_more(position, self.packets.reader.demuxer.may_be_out_of_order());
        }
        fates.into_iter().try_for_each(|fate| self.send_video(fate, output))?;
        if !goes_on {
            self.finish(output)?;
        }
        match self.damage().next().filter(|_| self.job.settings.strict) {
            Some(fault) => Err(self.job.strict_failure(fault)),
            None => Ok(goes_on),
        }
    }

    fn send_video(&mut self, fate: Fate, output: &CopyOutput) -> Result<()> {
        let packet = match fate {
            Fate::Kept(packet) => packet,
            Fate::Skipped(packet) => return self.video.skip(packet).map_err(|change| self.packets.refusal(change)),
        };
        self.unevenness.add(packet.micros(packet.dts()) as f64 / 1e6);
        let time = packet.micros(packet.pts()).saturating_add(self.span.start).max(0);
        let mut found = DamageLog { position: time as f64 / 1e6, faults: Vec::new() };
        let fitted = self.video.fit(packet, &mut found);
        let read_to = self.packets.reader.damage.position;
        self.packets.reader.damage.append(found);
        let fitted = fitted.map_err(|change| self.packets.refusal(change))?;
        self.packets.reader.damage.position = read_to;
        if let Some(packet) = fitted {
            output.feed.send(packet);
        }
        Ok(())
    }

    /// Ends the other tracks where the video does.
    fn finish(&mut self, output: &CopyOutput) -> Result<()> {
        if !self.cut.has_begun() {
            return Err(self.packets.no_frame());
        }
        let end = self.time_base().rescale(self.cut.shown_until, MICROSECOND).saturating_add(self.span.start);
        self.tracks.advance(end, true, &mut self.packets.reader.damage);
        self.tracks.send_ready(slice::from_ref(&output.feed));
        Ok(())
    }

    fn time_base(&self) -> Rational {
        self.video.stream.timing.time_base
    }

    /// What is wrong with the part of the input that is copied. Reading goes a little beyond that at both ends.
    fn damage(&self) -> impl Iterator<Item = &Fault> {
        let ends = self.span.end.map_or(f64::INFINITY, |end| end as f64 / 1e6);
        let is_within = move |fault: &&Fault| fault.last >= self.packets.begins && fault.first <= ends;
        self.packets.reader.damage.faults.iter().filter(is_within)
    }

    fn plan(&self, targets: &Targets) -> String {
        let demuxer = &self.packets.reader.demuxer;
        let video = format!("{} is copied", demuxer.video_track().name(demuxer.video));
        let steps: String = [&video].into_iter().chain(&self.tracks.plan).map(|step| format!("\n  {step}")).collect();
        format!("source   {}{steps}\noutput   {}", self.job.input.display(), targets.renditions[0].path.display())
    }

    /// What of the input so far won't be in the output, and what will be that shouldn't.
    fn warnings(&self) -> Vec<Warning> {
        let Cut { undecodable, early, late, .. } = self.cut;
        let container = self.container;
        let mut warnings = self.packets.reader.demuxer.warnings.clone();
        warnings.extend(self.tracks.warnings().chain(pause_warnings(&self.packets.reader.demuxer, container)));
        warnings.extend(self.warnings.clone());
        if undecodable > 0 && self.cut.has_begun() {
            let frames = counted(undecodable, "frame");
            warnings
                .push(Warning::LeftOut(format!("the video's start is left out: no keyframe comes before {frames}")));
        }
        for (count, place) in [(early, "before the start"), (late, "after the end")] {
            let line = format!("the copy shows {} {place}, which others need", counted(count, "frame"));
            warnings.extend((count > 0).then(|| Warning::Caveat(format!("{line} ({EXACT_CUTS})"))));
        }
        if let Some(seconds) = self.unevenness.seconds().filter(|_| !container.holds_times()) {
            warnings.push(Warning::LeftOut(format!(
                "the frames' uneven times are left out: {container} has none, so frames move by up to {seconds:.2} s"
            )));
        }
        warnings
    }
}

fn early_start(span: Span, asked: Span, hides: bool) -> Warning {
    let [begins, asked] = [span.start, asked.start].map(|micros| micros as f64 / 1e6);
    Warning::Caveat(if hides {
        format!("the copy begins at {begins:.2} s, with the frame that is on the screen at {asked:.2} s")
    } else {
        format!("the copy begins at {begins:.2} s, with the keyframe before {asked:.2} s ({EXACT_CUTS})")
    })
}

/// Refuses a video that no muxer could describe truly.
fn check_source(job: Job<'_>, reader: &SpanReader) -> Result<()> {
    let video = reader.demuxer.video_track();
    let problem = if video.stated.size.width == 0 {
        "its start doesn't tell the size of its pictures"
    } else if video.codec == Codec::Raw.name() && reader.demuxer.container() != "yuv4mpegpipe" {
        "only Y4M's raw frames are laid out as the output needs them"
    } else {
        return Ok(());
    };
    Err(Error::input(job.input, format!("its video can't be copied: {problem} (leave out --codec copy)")))
}
