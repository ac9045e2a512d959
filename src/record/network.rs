//! RTSP and MJPEG cameras. For one that is not [copied](copy), a thread does nothing but read, so that the socket is
//! drained while frames are decoded.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;

use super::early_audio::EarlyAudio;
use super::gaps::Gaps;
use super::recording::{Recording, Wait};
use super::{Loss, SourceOptions, copy, decoding};
use crate::audio::PcmDecoder;
use crate::decode::VideoDecoder;
use crate::demux::{Address, Connection, Disconnection, Protocol, Received};
use crate::media::{DamageLog, KeyframeGate, Rational, StreamInfo};
use crate::os::{self, CancelToken};

/// How many packets may wait for the decoder before the socket has to.
const BACKLOG: usize = 1024;
/// A decoder that is this far behind skips to a keyframe.
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// A stream that marks no keyframes is decoded all the same after this long.
const LONGEST_SKIP: Duration = Duration::from_secs(20);
/// The rate is measured over this many pictures, or else over this long.
const OPENING: (usize, Duration) = (16, Duration::from_millis(500));
/// No decoder holds more pictures than this.
const MOST_HELD: usize = 64;

/// One connection's way from packets to the recording.
struct Session<'a, 'b> {
    recording: &'a mut Recording<'b>,
    video: VideoDecoder,
    damage: DamageLog,
    audio: Option<PcmDecoder>,
    early_audio: EarlyAudio,
    rate: Rational,
    /// Only a camera with a clock of its own shows by its times what is missing.
    gaps: Option<Gaps>,
    /// When each picture that the decoder holds arrived, by its time.
    held: BTreeMap<i64, Instant>,
    gate: KeyframeGate,
    /// When the gate was last closed.
    gate_closed: Instant,
    /// Pictures that are counted as lost, and that will yet show as a gap.
    explained: u64,
    /// How many more pictures may be shown before that gap, if it shows at all.
    explained_for: usize,
    /// How many packets the decoder has taken since it last gave a picture, and when that was.
    packets_since_picture: usize,
    latest_picture: Instant,
    has_recorded: bool,
    /// Whether the latest picture came from NVDEC.
    is_on_device: Option<bool>,
}

pub fn play(address: &Address, protocol: Protocol, recording: &mut Recording<'_>) -> Result<(), Disconnection> {
    let SourceOptions { timeout, input_rate, .. } = recording.camera.settings.source;
    let stop = recording.stop;
    let mut connection = Connection::open(address, protocol, &recording.camera.trust, timeout, stop)?;
    recording.logins.accepted();
    if recording.camera.is_copied() && copy::takes(connection.video().codec) && recording.copied.uncuttable.is_none() {
        return Ok(copy::play(connection, recording)?);
    }
    let video = recording.decoder(&connection.video())?;
    let audio = pcm_decoder(&mut connection, recording).map(|(_, decoder)| decoder);
    recording.expect(&video.name(), audio.as_ref().map(|audio| audio.format));
    thread::scope(|scope| {
        let (sender, packets) = crossbeam_channel::bounded(BACKLOG);
        let reader = os::spawn_scoped(scope, "vidlane-read", move || read(connection, &sender, stop));
        let reader = reader.map_err(|error| error.to_string())?;

        let (opening, measured) = opening(packets.iter());
        let session = Session {
            recording,
            video,
            damage: DamageLog::default(),
            audio,
            early_audio: EarlyAudio::default(),
            rate: input_rate.unwrap_or(measured),
            gaps: (protocol != Protocol::MjpegOverHttp).then(Gaps::default),
            held: BTreeMap::new(),
            gate: KeyframeGate::closed(),
            gate_closed: Instant::now(),
            explained: 0,
            explained_for: 0,
            packets_since_picture: 0,
            latest_picture: Instant::now(),
            has_recorded: false,
            is_on_device: None,
        };
        session.run(opening.into_iter().chain(packets))?;
        Ok(reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
    })
}

/// The camera's audio and its decoder, if it has any that is wanted.
pub fn pcm_decoder(connection: &mut Connection, recording: &Recording<'_>) -> Option<(StreamInfo, PcmDecoder)> {
    let stream = (!recording.camera.settings.source.no_audio).then(|| connection.audio())??;
    let remark = |error| format!("its {} sound can't be decoded ({error}), so it is left out", stream.codec);
    let decoder = PcmDecoder::new(&stream).map_err(|error| recording.camera.remark(remark(error))).ok()?;
    Some((stream, decoder))
}

fn read(mut connection: Connection, packets: &Sender<Received>, stop: &CancelToken) -> Result<(), String> {
    while !stop.is_cancelled() && packets.send(connection.read()?).is_ok() {}
    Ok(())
}

/// The first packets, and the rate that they show. Cameras state none, or a wrong one.
pub fn opening(packets: impl Iterator<Item = Received>) -> (Vec<Received>, Rational) {
    let mut opening = Vec::new();
    let mut times = Vec::new();
    let mut start = None;
    for received in packets.take(BACKLOG) {
        let is_late = received.is_video && received.arrived - *start.get_or_insert(received.arrived) >= OPENING.1;
        times.extend(received.packet.pts.filter(|_| received.is_video));
        opening.push(received);
        if times.len() >= OPENING.0 || is_late && times.len() >= 3 {
            break;
        }
    }
    let step = usual_step(&mut times);
    // FFmpeg gives an RTSP stream's first picture no time.
    if let Some(first) = opening.iter_mut().find(|received| received.is_video) {
        first.packet.pts = first.packet.pts.or(times.first().map(|second| second - step));
    }
    let rate = 1e6 / step as f64;
    let rate = if rate < 1.0 { (1, rate.recip().round() as u32) } else { (rate.round().min(240.0) as u32, 1) };
    (opening, Rational::new(rate.0, rate.1))
}

/// The mean of the middle half of the steps, which neither a burst, a gap nor B-frames disturb.
fn usual_step(times: &mut [i64]) -> i64 {
    times.sort_unstable();
    let mut steps: Vec<_> = times.windows(2).map(|pair| pair[1].saturating_sub(pair[0]).min(600_000_000)).collect();
    steps.sort_unstable();
    let middle = &steps[steps.len() / 4..steps.len() - steps.len() / 4];
    middle.iter().sum::<i64>().checked_div(middle.len() as i64).filter(|&step| step > 0).unwrap_or(33_333)
}

impl Session<'_, '_> {
    fn run(mut self, packets: impl Iterator<Item = Received>) -> Result<(), String> {
        for received in packets {
            if received.is_video { self.take_video(received)? } else { self.take_audio(received) }
        }
        // The B-frames that a closing connection still owed are no loss.
        self.gaps = None;
        self.video.send(None, &mut self.damage);
        self.record_decoded()?;
        self.lose(Loss::Decoder, self.held.len());
        Ok(())
    }

    fn take_video(&mut self, received: Received) -> Result<(), String> {
        // Once stopped, only what has just come is worth waiting for.
        let longest_delay = if self.recording.stop.is_cancelled() { LONGEST_DELAY / 4 } else { LONGEST_DELAY };
        let is_late = received.arrived.elapsed() > longest_delay;
        if is_late {
            self.gate.close();
            self.gate_closed = Instant::now();
        }
        let is_admitted = !is_late && (self.gate.admits(&received.packet) || self.gate_closed.elapsed() > LONGEST_SKIP);
        if !is_admitted || received.packet.corrupt {
            self.lose(if received.packet.corrupt { Loss::Source } else { Loss::Overload }, 1);
            return Ok(());
        }
        self.held.extend(received.packet.pts.map(|micros| (micros, received.arrived)));
        self.video.send(Some(received.packet), &mut self.damage);
        self.packets_since_picture += 1;
        self.record_decoded()?;
        // A new connection brings a new description of the stream.
        let timeout = self.recording.camera.settings.source.timeout;
        if self.packets_since_picture > MOST_HELD && self.latest_picture.elapsed() > timeout {
            self.lose(Loss::Decoder, self.held.len());
            return Err("its pictures can't be decoded".into());
        }
        if self.held.len() > MOST_HELD {
            self.held.pop_first();
            self.lose(Loss::Decoder, 1);
        }
        Ok(())
    }

    fn record_decoded(&mut self) -> Result<(), String> {
        while let Some(picture) = self.video.receive(&mut self.damage)? {
            let is_damaged = !std::mem::take(&mut self.damage.faults).is_empty();
            let own = picture.ticks;
            let arrived = self.held.remove(&own).unwrap_or_else(Instant::now);
            if let Some(second_field) = picture.second_field {
                self.held.remove(&second_field);
            }
            let passed_over = decoding::forget_before(&mut self.held, own);
            if self.recording.clock.continues(own, arrived) {
                self.lose(Loss::Decoder, passed_over);
            } else if let Some(gaps) = &mut self.gaps {
                gaps.skip();
            }
            let gap = self.gaps.as_mut().map_or(0, |gaps| gaps.before(own));
            let explained = gap.min(self.explained);
            self.explained_for = self.explained_for.saturating_sub(1);
            self.explained = if self.explained_for == 0 { 0 } else { self.explained - explained };

            self.recording.camera.lose(Loss::Source, gap - explained);
            if is_damaged && self.has_recorded {
                self.recording.camera.update(|report| report.damaged += 1);
            }
            if self.is_on_device.replace(picture.device.is_some()) != self.is_on_device {
                self.recording.camera.update(|report| report.decoder = Some(self.video.name()));
            }
            let ticks = self.recording.clock.remote_video(own, arrived);
            self.recording.offer_decoded(&picture, ticks, self.frame_rate(), Wait::UnlessOverloaded(arrived));
            self.early_audio.release(own).for_each(|received| self.take_audio(received));
            self.has_recorded = true;
            self.packets_since_picture = 0;
            self.latest_picture = Instant::now();
        }
        Ok(())
    }

    /// What was measured is the rate of packets, and HEVC may give each field its own.
    fn frame_rate(&self) -> Rational {
        let measured =
            || Rational::reduced(self.rate.num.into(), u64::from(self.rate.den) * self.video.packets_per_frame);
        self.recording.camera.settings.source.input_rate.unwrap_or_else(measured)
    }

    fn take_audio(&mut self, received: Received) {
        if let Some((decoder, received)) = self.audio.as_mut().zip(self.early_audio.pass(received)) {
            self.recording.decode_audio(decoder, &received);
        }
    }

    /// What comes before the first picture that can be shown is no loss: the connection began in its midst.
    fn lose(&mut self, cause: Loss, pictures: usize) {
        if self.has_recorded && pictures > 0 {
            self.explained += pictures as u64;
            self.explained_for = self.held.len() + 1;
            self.recording.camera.lose(cause, pictures as u64);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rate_is_found_despite_reordering_gaps_and_bursts() {
        assert_eq!(usual_step(&mut [0, 160, 80, 40, 120, 320, 240, 200, 280, 480]), 40);
        assert_eq!(usual_step(&mut [0, 1, 2, 100, 200, 300, 400, 500, 600, 700]), 99);
        assert_eq!([usual_step(&mut []), usual_step(&mut [5]), usual_step(&mut [5, 5])], [33_333; 3]);
    }
}
