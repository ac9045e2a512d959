//! One camera's pipeline: it starts with the first frame, follows changes of format, and is replaced if it fails. A
//! camera that is copied has a [`Passthrough`] in its place.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::copy::CopyHistory;
use super::running::Shared;
use super::taps::Taps;
use super::{Channel, Loss, decoding, trial};
use crate::audio::PcmDecoder;
use crate::config::Input;
use crate::decode::{Decoded, VideoDecoder};
use crate::demux::Received;
use crate::error::{Error, Result};
use crate::media::timestamps::CameraClock;
use crate::media::{Frame, Packet, Pcm, Rational, Sound, SoundFormat, StreamInfo};
use crate::mux::{SinkAudio, VideoStream};
use crate::os::{CancelToken, LoginPace, Retry};
use crate::pipeline::{Feed, Passthrough, Pipeline, Refused};

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A frame that has waited this long is late.
const LATE: Duration = Duration::from_millis(500);
/// Being late for this long on end is an overload, which is over once nothing has been refused for as long.
const GRACE: Duration = Duration::from_secs(5);
/// How often a camera looks whether it may log in.
const TURN_POLL: Duration = Duration::from_millis(50);
/// An encoder that won't open may only be short of memory or threads, so it gets this many tries.
const ENCODER_TRIES: u32 = 6;

/// Whether a frame waits for room in the pipeline.
#[derive(Clone, Copy)]
pub enum Wait {
    Never,
    Always,
    /// With the time at which the frame came.
    UnlessOverloaded(Instant),
}

/// What a source plays into. It keeps its pipeline from one connection to the next.
pub struct Recording<'a> {
    pub camera: &'a Channel,
    /// Ends this camera.
    pub stop: &'a CancelToken,
    pub clock: CameraClock,
    pub logins: LoginPace,
    pub copied: CopyHistory,
    recorder: &'a Shared,
    taps: &'a Taps,
    /// At most one of these two is there.
    running: Option<Running>,
    copying: Option<Copying>,
    audio: Option<SoundFormat>,
    audio_of_copy: Option<SinkAudio>,
    next_id: u64,
    overload: OverloadDetector,
    retry: Retry,
    /// How many failures in a row have looked as if they would last.
    lasting_failures: u32,
}

struct Running {
    feed: Feed,
    /// For the same pictures from the other of NVDEC and the CPU, which take turns where the stream is damaged.
    other_feed: Option<Feed>,
    pipeline: Arc<Pipeline>,
    /// As the source gave them.
    input: Input,
    rate: Rational,
    started: Instant,
}

struct Copying {
    passthrough: Passthrough,
    started: Instant,
}

impl<'a> Recording<'a> {
    pub(super) fn new(camera: &'a Channel, recorder: &'a Shared, taps: &'a Taps, stop: &'a CancelToken) -> Self {
        let clock = CameraClock::default();
        let overload = OverloadDetector::default();
        let retry = Retry::new(FIRST_WAIT, LONGEST_WAIT);
        let logins = LoginPace::of(camera.source.account());
        Self {
            camera,
            stop,
            clock,
            logins,
            recorder,
            taps,
            copied: CopyHistory::default(),
            running: None,
            copying: None,
            audio_of_copy: None,
            audio: None,
            next_id: 0,
            overload,
            retry,
            lasting_failures: 0,
        }
    }

    /// Waits until the camera may try its login. Returns `false` if it is stopped first.
    pub fn wait_for_turn(&mut self) -> bool {
        while !self.logins.take_turn() {
            if self.logins.is_held_up() {
                let why = "it waits, as its host has refused another login of this user";
                self.camera.update(|report| report.disconnection = Some(why.into()));
            }
            if !self.stop.sleep(TURN_POLL) {
                return false;
            }
        }
        true
    }

    /// With several GPUs, the pipeline's is not known yet, so the CPU decodes.
    pub fn decoder(&self, stream: &StreamInfo) -> Result<VideoDecoder, String> {
        decoding::open(stream, self.recorder.engine.nvdec())
    }

    /// Says what a new connection brings.
    pub fn expect(&mut self, decoder: &str, audio: Option<SoundFormat>) {
        self.camera.update(|report| report.decoder = Some(decoder.into()));
        if std::mem::replace(&mut self.audio, audio) != audio || self.copying.is_some() {
            self.finish();
        }
    }

    /// Says that a new connection brings packets to copy.
    pub fn expect_copy(&mut self, audio: Option<SinkAudio>) {
        self.camera.update(|report| report.decoder = None);
        if self.audio_of_copy != audio || self.running.is_some() {
            self.finish();
        }
        self.audio_of_copy = audio;
    }

    /// The number of the next frame to be shown.
    pub fn take_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    /// Takes a picture as a [`Passthrough`] does, and never waits for the disk's backlog. Whatever becomes of it, it is
    /// counted.
    pub fn offer_packet(&mut self, packet: Packet, stream: &Arc<VideoStream>, is_damaged: bool) {
        self.taps.send_packet(&packet, stream);
        if self.camera.settings.is_only_tapped {
            return self.note_frame();
        }
        if self.copying.as_ref().is_some_and(|copying| copying.passthrough.has_failed()) {
            self.finish();
        }
        if packet.keyframe {
            self.make_ready_to_copy(stream);
        }
        self.note_frame();
        let Some(Copying { passthrough, .. }) = &mut self.copying else { return self.camera.lose(Loss::NoPipeline, 1) };
        passthrough.send(packet);
        if is_damaged {
            self.camera.update(|report| report.damaged += 1);
        }
    }

    /// The frame's time is in microseconds. Whatever becomes of it, it is counted.
    pub fn offer(&mut self, input: Input, rate: Rational, frame: Frame<'_>, wait: Wait) {
        let id = self.take_id();
        self.taps.send_raw(&input, frame, id);
        self.push(input, rate, wait, |feed, waits| push_frame(feed, frame.id(id), waits));
    }

    /// The same for a decoder's picture, with its time.
    pub fn offer_decoded(&mut self, picture: &Decoded, ticks: i64, rate: Rational, wait: Wait) {
        let id = self.take_id();
        self.taps.send_decoded(picture, id, ticks);
        let input = Input { is_on_device: picture.device.is_some(), ..picture.input.clone() };
        self.push(input, rate, wait, |feed, waits| match &picture.device {
            Some(on_device) => feed.push_borrowed_as(Some(id), on_device.clone(), ticks, waits),
            None => push_frame(feed, picture.frame(ticks).id(id), waits),
        });
    }

    fn push(
        &mut self,
        input: Input,
        rate: Rational,
        wait: Wait,
        push: impl FnOnce(&Feed, bool) -> Result<(), Refused>,
    ) {
        if self.camera.settings.is_only_tapped {
            return self.note_frame();
        }
        self.make_ready(&input, rate);
        self.note_frame();
        while self.running.is_none() && matches!(wait, Wait::Always) && !self.stop.is_cancelled() {
            self.retry.wait(self.stop);
            self.make_ready(&input, rate);
        }
        let Some(running) = &self.running else { return self.camera.lose(Loss::NoPipeline, 1) };
        let feed = running.other_feed.as_ref().filter(|_| input != running.input).unwrap_or(&running.feed);
        let waits = match wait {
            Wait::Never => false,
            Wait::Always => true,
            Wait::UnlessOverloaded(came) => self.overload.allows(came, Instant::now()),
        };
        match push(feed, waits) {
            Ok(()) => {}
            Err(Refused::Full) => self.overload.note_refusal(Instant::now()),
            Err(Refused::Closed) => {
                self.finish();
            }
            Err(_) => self.camera.remark("some of its frames are incomplete, and are dropped".into()),
        }
    }

    pub fn offer_audio(&self, samples: &[u8], ticks: i64) {
        if let Some(Running { feed, .. }) = &self.running {
            // A refusal is counted.
            let _ = feed.push_sound(samples, ticks);
        }
    }

    /// For a camera that is copied.
    pub fn offer_sound(&self, sound: &Sound) {
        if let Some(Copying { passthrough, .. }) = &self.copying {
            passthrough.send_audio(sound);
        }
    }

    /// Decodes a network camera's audio packet, and offers its samples.
    pub fn decode_audio(&mut self, decoder: &mut PcmDecoder, received: &Received) {
        let Ok(runs) = decoder.decode(&received.packet) else {
            return self.camera.remark("some of its sound can't be decoded, and is left out".into());
        };
        for pcm in runs {
            if let Some(start) = self.clock.audio(pcm.start, received.arrived) {
                self.offer_audio(&pcm.data, start);
                self.offer_sound(&Sound::Pcm(Pcm { start, ..pcm }));
            }
        }
    }

    pub fn is_restarting(&self) -> bool {
        self.recorder.fault.get().is_some()
    }

    /// Ends the current file. Returns why the pipeline failed, if it did.
    pub fn finish(&mut self) -> Option<Error> {
        let (error, started) = match self.copying.take() {
            Some(Copying { mut passthrough, started, .. }) => (passthrough.finish().err(), started),
            None => {
                let Running { pipeline, started, .. } = self.running.take()?;
                (pipeline.finish().err(), started)
            }
        };
        self.camera.follow(None);
        if started.elapsed() > Duration::from_secs(60) {
            self.retry.reset();
        }
        error.inspect(|error| self.fail(error))
    }

    fn note_frame(&self) {
        self.camera.update(|report| {
            report.connections += u64::from(!report.is_connected);
            report.is_connected = true;
            report.latest_frame = Some(Instant::now());
        });
    }

    fn make_ready_to_copy(&mut self, stream: &VideoStream) {
        if let Some(Copying { passthrough, .. }) = &mut self.copying {
            let former = passthrough.video();
            // A connection that brings the same stream again goes on in the same file.
            if (&former.info.headers, former.info.codec_tag) != (&stream.info.headers, stream.info.codec_tag) {
                passthrough.change_to(stream.clone());
            }
        } else if self.retry.is_due()
            && !self.camera.update(|report| report.has_given_up)
            && let Err(error) = self.start_copying(stream)
        {
            self.fail(&error);
        }
    }

    fn start_copying(&mut self, stream: &VideoStream) -> Result<()> {
        let _starting = self.camera.starting.lock();
        let output = self.camera.output();
        let passthrough = Passthrough::start(output, stream.clone(), self.audio_of_copy.clone())?;
        let plan = format!("{} of {} is copied", stream.info.codec, stream.pictures().format.size);
        self.camera.update(|report| report.plan = Some(plan));
        self.camera.follow(Some(Arc::new(passthrough.counts())));
        self.copying = Some(Copying { passthrough, started: Instant::now() });
        Ok(())
    }

    fn make_ready(&mut self, input: &Input, rate: Rational) {
        if let Some(running) = &mut self.running {
            // A measured rate varies a little, and is only a hint.
            let keeps_rate = (0.75..1.34).contains(&(rate.as_f64() / running.rate.as_f64()));
            if keeps_rate && running.input == *input {
                return;
            }
            let described = self.camera.settings.input(input.clone(), rate, self.audio);
            let other_feed = running.other_feed.take();
            if keeps_rate && input.is_on_device != running.input.is_on_device && input.is_like(&running.input) {
                running.other_feed = other_feed.or_else(|| running.feed.with_input(described.clone()).ok());
            }
            if running.other_feed.is_some() {
                return;
            }
            if running.feed.reconfigure(described).is_ok() {
                running.input = input.clone();
                running.rate = rate;
                return;
            }
            // A new pipeline either works or says what is wrong.
            self.finish();
        }
        if self.retry.is_due()
            && !self.camera.update(|report| report.has_given_up)
            && let Err(error) = self.start(input.clone(), rate)
        {
            self.fail(&error);
        }
    }

    fn start(&mut self, input: Input, rate: Rational) -> Result<()> {
        let _starting = self.camera.starting.lock();
        let output = self.camera.output();
        let described = self.camera.settings.input(input.clone(), rate, self.audio);
        let (feed, pipeline) = self.recorder.engine.pipeline(described, [output])?;
        let pipeline = Arc::new(pipeline);
        self.camera.update(|report| report.plan = Some(pipeline.plan().into()));
        let counted = pipeline.clone();
        self.camera.follow(Some(Arc::new(move || counted.stats())));
        self.running = Some(Running { feed, other_feed: None, pipeline, input, rate, started: Instant::now() });
        Ok(())
    }

    fn fail(&mut self, error: &Error) {
        let is_lasting = trial::is_lasting(error, &self.recorder.engine);
        self.lasting_failures = if is_lasting { self.lasting_failures.saturating_add(1) } else { 0 };
        let tries = if matches!(error, Error::Encoder { .. }) { ENCODER_TRIES } else { 1 };
        let gives_up = self.camera.update(|report| {
            report.failures += 1;
            report.failure = Some(error.to_string());
            // A camera that has been recorded may yet go back to the pictures that it had then.
            report.has_given_up = self.lasting_failures >= tries && !report.has_worked();
            report.has_given_up
        });
        if gives_up {
            self.stop.cancel();
        }
        self.retry.failed();
        // No pipeline in this process will work again.
        if matches!(error, Error::GpuFault { .. }) {
            let _ = self.recorder.fault.set(error.clone());
            self.recorder.cancel.cancel();
        }
    }
}

fn push_frame(feed: &Feed, frame: Frame<'_>, waits: bool) -> Result<(), Refused> {
    if waits { feed.push(frame) } else { feed.try_push(frame) }
}

/// Tells a burst of frames, which is worth waiting out, from an overload, under which waiting only adds delay.
#[derive(Default)]
struct OverloadDetector {
    late_since: Option<Instant>,
    overloaded_until: Option<Instant>,
}

impl OverloadDetector {
    /// Whether a frame that came then may wait for room.
    fn allows(&mut self, came: Instant, now: Instant) -> bool {
        if now - came < LATE {
            self.late_since = None;
        } else if now - *self.late_since.get_or_insert(now) > GRACE {
            self.note_refusal(now);
        }
        self.overloaded_until.is_none_or(|end| now >= end)
    }

    fn note_refusal(&mut self, now: Instant) {
        self.overloaded_until = Some(now + GRACE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_waits_and_an_overload_does_not() {
        let mut overload = OverloadDetector::default();
        let start = Instant::now();
        let at = |second| start + Duration::from_secs(second);
        // Three seconds of frames at once are worked off.
        assert!([(0, 3), (2, 4), (5, 5), (20, 21)].iter().all(|&(came, now)| overload.allows(at(came), at(now))));
        assert!(!overload.allows(at(25), at(27)));
        overload.note_refusal(at(30));
        assert_eq!([34, 35].map(|now| overload.allows(at(now), at(now))), [false, true]);
    }
}
