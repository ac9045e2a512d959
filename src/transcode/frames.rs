//! Takes a file's decoded frames to one pipeline's feed, and notes what of them its outputs won't have.

use std::ops::Range;
use std::path::PathBuf;

use super::captions::Captions;
use super::mosaic::Mosaic;
use super::pace::{Cadence, Unevenness};
use super::{Job, Targets, Video, refusal, views};
use crate::config::{Input, InputOverrides, Transform};
use crate::decode::Decoded;
use crate::error::Result;
use crate::ffmpeg;
use crate::ffmpeg::side_data::{Orientation, SideData};
use crate::media::timestamps::{FrameClock, SECOND};
use crate::media::{Container, Extras, MICROSECOND, Rational, StatedVideo, Warning};
use crate::pipeline::{Feed, TrackFeed};
use crate::reader::SpanReader;

/// A file can wait, so it needs fewer than a camera, and pinning each takes milliseconds.
pub const SLOTS: usize = 4;

/// Times are in the video's ticks, from the start of the outputs.
pub struct FrameSender {
    path: PathBuf,
    overrides: InputOverrides,
    container: Container,
    stated: StatedVideo,
    pub captions: Captions,
    /// When the latest frame begins.
    latest: Option<i64>,
    /// How the file described the frames that the feed is made for, and which way up they are.
    fed: Input,
    orientation: Orientation,
    /// Whether those frames come from NVDEC.
    is_on_device: bool,
    mosaic: Mosaic,
    /// Whether the first frame was stereoscopic. Only then can a header say so.
    is_stereo: bool,
    cadence: Option<Cadence>,
    /// With a cadence, a frame waits here for the next, which tells how long it is shown.
    held: Option<Decoded>,
    /// Makes the frames' times rise, for the cadence.
    clock: FrameClock,
    /// How many seconds the file says that it goes on from the start of the outputs.
    length: Option<f64>,
    /// For an output that stores no times.
    unevenness: Option<Unevenness>,
    warnings: Vec<Warning>,
}

impl FrameSender {
    /// For outputs that begin with a frame like `first`, so many microseconds into the file. That frame is not sent.
    pub fn new(
        job: Job<'_>,
        reader: &SpanReader,
        (first, start): (&Decoded, i64),
        targets: &Targets,
        extras: &mut Extras,
    ) -> Result<(Self, Video)> {
        let settings = job.settings;
        let demuxer = &reader.demuxer;
        let container = targets.container;
        let fed = first.input.clone();
        let mosaic = Mosaic::find(reader, settings, first)?;
        let side_data = SideData { stream: &demuxer.video_track().stated, frame: &first.picture };
        let orientation = first.orientation;
        let views = side_data.views();
        let warnings = views::carry(views, (&fed.format(), orientation), settings, targets, extras);
        // Matroska's muxer would claim alpha on the word of this tag.
        extras.tags.remove("alpha_mode");
        extras.video_tags.remove("alpha_mode");
        let cadence = Cadence::new(&settings.overrides.apply(fed.clone()), settings)?;
        let mut sender = Self {
            path: job.input.to_owned(),
            overrides: settings.overrides,
            container,
            stated: side_data.stream.clone(),
            captions: Captions::new(settings.transform.deinterlace),
            latest: None,
            unevenness: (cadence.is_none() && !container.holds_times()).then(|| Unevenness::new(fed.rate)),
            cadence,
            held: None,
            clock: FrameClock::new(fed.time_base, fed.rate),
            length: demuxer.length.map(|length| length.saturating_sub(start) as f64 / 1e6),
            fed,
            orientation,
            is_on_device: first.device.is_some(),
            mosaic,
            is_stereo: views.stereo.is_some(),
            warnings,
        };
        sender.inspect(first);
        let video = Video { input: sender.input(), orientation, hdr: side_data.hdr() };
        Ok((sender, video))
    }

    /// The frames' rate, before any is dropped or repeated.
    pub fn own_rate(&self) -> Rational {
        self.fed.rate
    }

    pub fn send(&mut self, mut frame: Decoded, feed: &mut Feed, outputs: &[TrackFeed]) -> Result<()> {
        self.inspect(&frame);
        let time_base = frame.input.time_base;
        // HLS players ignore a late start, so the first frame is shown until the second is due.
        let is_late = time_base.rescale(frame.ticks, MICROSECOND) > SECOND / 10;
        if self.container == Container::Hls && self.latest.is_none() && is_late {
            frame.ticks = 0;
        }
        self.latest = Some(frame.ticks);
        if let Some(unevenness) = &mut self.unevenness {
            unevenness.add(frame.ticks as f64 * time_base.as_f64());
        }
        if self.cadence.is_none() {
            return self.push(&frame, frame.ticks..frame.ticks.saturating_add(1), feed, outputs);
        }
        self.release(|clock| clock.place(frame.ticks).ticks, feed, outputs)?;
        self.held = Some(frame);
        Ok(())
    }

    /// Gives the last frame its length, and returns when it ends, in microseconds. It is shown until `end` if that is
    /// known, except that `keeps_last_whole` gives it no less than its usual time.
    pub fn finish(
        &mut self,
        end: Option<i64>,
        keeps_last_whole: bool,
        feed: &mut Feed,
        outputs: &[TrackFeed],
    ) -> Result<i64> {
        let end = end.filter(|&end| Some(end) > self.latest);
        let held_ticks = self.latest.unwrap_or(0);
        let mut clock = self.clock.clone();
        let following = clock.place(held_ticks).ticks.saturating_add(clock.step());
        self.release(|_| end.unwrap_or(following), feed, outputs)?;
        self.captions.finish(outputs);
        let time_base = self.fed.time_base;
        let usual_end = held_ticks.saturating_add(self.fed.rate.inverse().rescale(1, time_base));
        let end = end.filter(|&end| end > usual_end || !keeps_last_whole);
        if let Some(end) = end.filter(|_| self.cadence.is_none()) {
            feed.end_at(end);
        }
        Ok(time_base.rescale(end.unwrap_or(usual_end), MICROSECOND))
    }

    pub fn warnings(&self) -> impl Iterator<Item = Warning> {
        let container = self.container;
        let mut lines = Vec::new();
        if let Some(seconds) = self.unevenness.as_ref().and_then(Unevenness::seconds) {
            lines.push(format!(
                "the frames' uneven times are left out: {container} has none, so frames move by up to {seconds:.2} s \
                 (--fps drops and repeats frames instead)"
            ));
        }
        if let Some(Range { start, end }) = self.cadence.as_ref().and_then(|cadence| cadence.unfilled.as_ref()) {
            lines.push(format!(
                "no frame is repeated from {start:.2} s to {end:.2} s, or in any such pause: the times look wrong"
            ));
        }
        self.warnings.iter().cloned().chain(self.captions.warning()).chain(lines.into_iter().map(Warning::LeftOut))
    }

    /// What the feed is told about the frames.
    fn input(&self) -> Input {
        let input = self.overrides.apply(self.mosaic.describe(self.fed.clone())).queue_depth(SLOTS);
        Cadence::apply(self.cadence.as_ref(), Input { is_on_device: self.is_on_device, ..input })
    }

    /// Notes what of a frame won't be in the output.
    fn inspect(&mut self, frame: &Decoded) {
        let side_data = SideData { stream: &self.stated, frame: &frame.picture };
        let turns_stereo = !self.is_stereo && side_data.views().stereo.is_some();
        let stereo = turns_stereo.then_some("the tag that marks stereoscopic video is left out: it comes in mid-file");
        let left_out = side_data.left_out().chain(frame.alpha).chain(stereo).map(str::to_owned);
        let left_out = left_out.chain(ffmpeg::frame::unknown_colour_tags(&frame.picture)).map(Warning::LeftOut);
        let has_changed = !frame.input.is_like(&self.fed);
        let changed = has_changed.then_some("the format changes, and later frames are fitted to the first");
        for warning in left_out.chain(frame.loss.into_iter().chain(changed).map(|why| Warning::Inexact(why.into()))) {
            if !self.warnings.contains(&warning) {
                self.warnings.push(warning);
            }
        }
        self.captions.inspect(&frame.captions);
    }

    /// Pushes the frame that is held, for each place of the cadence before the time that `until` gives.
    fn release(
        &mut self,
        until: impl FnOnce(&mut FrameClock) -> i64,
        feed: &mut Feed,
        outputs: &[TrackFeed],
    ) -> Result<()> {
        let Some((frame, cadence)) = self.held.take().zip(self.cadence.as_mut()) else { return Ok(()) };
        let seconds = |ticks: i64| ticks as f64 * frame.input.time_base.as_f64();
        let from = self.clock.place(frame.ticks).ticks;
        let places = cadence.places_within(seconds(from)..seconds(until(&mut self.clock.clone())), self.length);
        self.push(&frame, places, feed, outputs)
    }

    /// Pushes a frame for each of these times on the feed's clock.
    fn push(&mut self, frame: &Decoded, places: Range<i64>, feed: &mut Feed, outputs: &[TrackFeed]) -> Result<()> {
        if frame.input != self.fed || frame.orientation != self.orientation {
            self.fed = frame.input.clone();
            self.orientation = frame.orientation;
            self.is_on_device = frame.device.is_some();
            let Orientation { quarter_turns, mirrored } = frame.orientation;
            let upright = Some(Transform::new().upright(quarter_turns, mirrored).upright);
            *feed = feed.with_input(Input { upright, ..self.input() })?;
        }
        self.captions.add(&frame.captions, places.end - places.start, outputs);
        for ticks in places {
            let pushed = match frame.device.clone() {
                Some(picture) => feed.push_borrowed(picture, ticks, true),
                None => feed.push(self.mosaic.frame(frame, ticks)),
            };
            pushed.map_err(|refused| refusal(&self.path, refused))?;
        }
        Ok(())
    }
}
