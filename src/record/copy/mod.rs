//! Records an H.264 or HEVC camera as it comes.
//!
//! A packet goes through [`stream`], which follows the parameter sets, and through [`order`], which finds its place
//! among the pictures. The camera's clock then gives it its time, and it is offered to the recording. From there on it
//! needs nothing of its connection, and each keyframe can start a file.
//!
//! None of this waits, so it runs on the thread that reads the socket.

mod order;
mod stream;

use std::time::{Duration, Instant};

use derive_more::Display;

use self::order::{Reorderer, Shown};
use self::stream::CameraStream;
use super::Loss;
use super::early_audio::EarlyAudio;
use super::gaps::Gaps;
use super::network::{opening, pcm_decoder};
use super::recording::Recording;
use crate::audio::{PcmDecoder, PlainAac};
use crate::demux::{Connection, Received};
use crate::media::{MICROSECOND, Rational, Sound};
use crate::mux::SinkAudio;

pub(super) use self::stream::stand_in;

/// A camera that sends no keyframe for this long can't be cut into segments.
const LONGEST_GOP: Duration = Duration::from_secs(120);

/// Why a camera's stream can't be cut into files that each hold all of their pictures.
#[derive(Clone, Copy, Debug, Display)]
pub enum Uncuttable {
    #[display("its GOPs are open")]
    OpenGop,
    #[display("it uses intra refresh")]
    IntraRefresh,
    #[display("it sent no keyframe for {LONGEST_GOP:?}")]
    NoKeyframes,
}

/// Why a connection is given up.
enum Obstacle {
    Uncuttable(Uncuttable),
    Undecodable,
}

/// What is kept of a copied camera from one connection to the next.
#[derive(Default)]
pub struct CopyHistory {
    /// Once this is set, the camera is encoded.
    pub uncuttable: Option<Uncuttable>,
    /// Whether it has changed a picture parameter set, with no new sequence.
    varies_sets: bool,
    /// The time of its latest picture.
    latest: i64,
}

/// One connection's way from packets to the recording.
struct Session<'a, 'b> {
    recording: &'a mut Recording<'b>,
    stream: CameraStream,
    order: Reorderer,
    audio: Option<Audio>,
    early_audio: EarlyAudio,
    /// A picture's usual duration, in microseconds.
    step: i64,
    /// The camera's own time of the latest picture to be shown.
    own_time: i64,
    gaps: Gaps,
    /// When the latest keyframe came, or else the connection began.
    latest_keyframe: Instant,
}

enum Audio {
    /// With the camera's own time at which the next packet is due. Of several in one RTP packet, only the first has one.
    Copied(Box<PlainAac>, Option<i64>),
    Decoded(Box<PcmDecoder>),
}

/// Whether video with this name of FFmpeg's is copied.
pub fn takes(codec: &str) -> bool {
    matches!(codec, "h264" | "hevc")
}

/// Plays the connection until it ends, and says why it has.
pub fn play(mut connection: Connection, recording: &mut Recording<'_>) -> Result<(), String> {
    let video = connection.video();
    let audio = pcm_decoder(&mut connection, recording).map(|(stream, decoder)| {
        let aac = PlainAac::new(&stream, &decoder);
        aac.map_or(Audio::Decoded(decoder.into()), |aac| Audio::Copied(aac.into(), None))
    });
    recording.expect_copy(audio.as_ref().map(|audio| match audio {
        Audio::Copied(aac, _) => SinkAudio::Aac(aac.clone()),
        Audio::Decoded(decoder) => SinkAudio::Pcm(decoder.format),
    }));

    let stop = recording.stop;
    let mut ending = Ok(());
    let read = || (!stop.is_cancelled()).then(|| connection.read().map_err(|why| ending = Err(why)).ok())?;
    let mut packets = std::iter::from_fn(read).fuse();
    let (opening, measured) = opening(&mut packets);
    let settings = &recording.camera.settings;
    let rate: Rational = settings.source.input_rate.unwrap_or(measured);
    let step = rate.inverse().rescale(1, MICROSECOND);
    let mut session = Session {
        stream: CameraStream::new(video, rate, &settings.segments, recording.copied.varies_sets),
        order: Reorderer::new(step),
        recording,
        audio,
        early_audio: EarlyAudio::default(),
        step,
        own_time: 0,
        gaps: Gaps::default(),
        latest_keyframe: Instant::now(),
    };
    let outcome = opening.into_iter().chain(packets).try_for_each(|received| session.take(received));
    session.end(outcome).and(ending)
}

impl Session<'_, '_> {
    fn take(&mut self, received: Received) -> Result<(), Obstacle> {
        if !received.is_video {
            self.take_audio(received);
            return Ok(());
        }
        let picture = self.stream.take(received.packet, received.arrived)?;
        if let Some(picture) = picture {
            if picture.packet.keyframe {
                self.latest_keyframe = received.arrived;
                self.record(true, true);
            }
            self.order.push(picture)?;
            self.record(false, true);
        }
        if received.arrived.saturating_duration_since(self.latest_keyframe) > LONGEST_GOP {
            return Err(Obstacle::Uncuttable(Uncuttable::NoKeyframes));
        }
        Ok(())
    }

    /// Records the pictures whose times are known, which all are once their GOP has ended.
    fn record(&mut self, has_gop_ended: bool, counts_gaps: bool) {
        while let Some((own, arrived)) = self.order.next_to_show(has_gop_ended) {
            let shown = self.place(own, arrived, counts_gaps);
            self.order.show(shown);
        }
        while let Some(picture) = self.order.pop() {
            self.recording.offer_packet(picture.packet, &picture.stream, picture.is_damaged);
            self.early_audio.release(self.own_time).for_each(|received| self.take_audio(received));
        }
    }

    /// Gives the next picture to be shown its time and its number.
    fn place(&mut self, own: Option<i64>, arrived: Instant, counts_gaps: bool) -> Shown {
        self.own_time = own.unwrap_or(self.own_time.saturating_add(self.step));
        let recording = &mut *self.recording;
        if !counts_gaps || !recording.clock.continues(self.own_time, arrived) {
            self.gaps.skip();
        }
        recording.camera.lose(Loss::Source, self.gaps.before(self.own_time));
        // Pictures that overlap earlier ones are spread out, by the finest step that Matroska has.
        let time = recording.clock.remote_video(self.own_time, arrived);
        recording.copied.latest = time.max(recording.copied.latest + 1000);
        Shown { time: recording.copied.latest, id: recording.take_id() }
    }

    fn take_audio(&mut self, received: Received) {
        let Some(received) = self.early_audio.pass(received) else { return };
        match &mut self.audio {
            None => {}
            Some(Audio::Decoded(decoder)) => self.recording.decode_audio(decoder, &received),
            Some(Audio::Copied(aac, due)) => {
                let own = received.packet.pts.or(*due);
                *due = own.map(|own| own.saturating_add(aac.packet_duration()));
                if let Some(clock) = own.and_then(|own| self.recording.clock.audio(own, received.arrived)) {
                    self.recording.offer_sound(&Sound::Coded(aac.place(received.packet, clock)));
                }
            }
        }
    }

    fn end(mut self, outcome: Result<(), Obstacle>) -> Result<(), String> {
        // The B-frames that a closing connection still owed are no loss, unless it is we who close it.
        self.record(true, outcome.is_err());
        let history = &mut self.recording.copied;
        history.varies_sets = self.stream.varies_sets;
        outcome.map_err(|obstacle| match obstacle {
            Obstacle::Undecodable => "its pictures can't be decoded".into(),
            Obstacle::Uncuttable(why) => {
                history.uncuttable = Some(why);
                let fix = "to have it copied, set the camera to send closed GOPs with regular keyframes";
                self.recording.camera.remark(format!("{why}, so it is encoded again from now on ({fix})"));
                "its stream can't be copied".into()
            }
        })
    }
}
