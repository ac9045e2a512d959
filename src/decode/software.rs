//! Decoding on the CPU.

use std::collections::BTreeSet;

use ffmpeg_next::codec::Context;
use ffmpeg_next::{self as ff, frame};

use super::alpha;
use crate::ffmpeg::log::Watch;
use crate::ffmpeg::{self, AGAIN, explain, to_ffmpeg};
use crate::media::{Damage, DamageLog, Packet, StreamInfo};

/// One of libavcodec's video decoders, and what it says of damage.
pub struct Software {
    pub(super) decoder: ff::decoder::Video,
    watch: Watch,
    /// The stream has alpha that only a decoder which this FFmpeg lacks would read.
    pub(super) misses_alpha: bool,
    /// For VP9 and AV1, the times of the frames that are not to be shown. libavcodec would also discard the hidden frames
    /// of such a packet, which later ones show.
    discarded: Option<BTreeSet<i64>>,
}

impl Software {
    /// With 0 threads, FFmpeg chooses.
    pub fn new(stream: &StreamInfo, threads: usize) -> Result<Self, String> {
        // Without the flag, a crop on the left is rounded down to keep rows aligned.
        Self::open(stream, &[("threads", &threads.to_string()), ("flags", "+unaligned")]).map_err(|error| match stream
            .codec
        {
            "none" => format!("FFmpeg has no decoder for its video {} (convert it first)", stream.codec_name()),
            codec if error == ff::Error::DecoderNotFound => {
                format!("this FFmpeg has no decoder for its {codec} video (convert it first)")
            }
            codec => format!("its {codec} video can't be decoded: {}", explain(error)),
        })
    }

    fn open(stream: &StreamInfo, settings: &[(&str, &str)]) -> Result<Self, ff::Error> {
        ffmpeg::log::listen();
        let parameters = ffmpeg::packet::parameters(stream);
        let with_alpha = alpha::decoder_for(stream).and_then(ff::decoder::find_by_name);
        let codec = with_alpha.or_else(|| ff::decoder::find(parameters.id()));
        let mut decoder = Context::from_parameters(parameters)?.decoder();
        decoder.set_packet_time_base(to_ffmpeg(stream.time_base));
        let watch = Watch::on(&mut decoder);
        let mut options = ffmpeg::input::decoder_limits();
        for (key, value) in settings {
            options.set(key, value);
        }
        let decoder = decoder.open_as_with(codec, options)?.video()?;
        // Only complaints about pictures count.
        watch.take();
        let misses_alpha = alpha::decoder_for(stream).is_some() && with_alpha.is_none();
        Ok(Self { decoder, watch, misses_alpha, discarded: matches!(stream.codec, "vp9" | "av1").then(BTreeSet::new) })
    }

    /// Whatever a new decoder makes of one packet, even one that is marked to be discarded. It is neither cropped nor
    /// deblocked.
    pub(super) fn alone(stream: &StreamInfo, mut packet: Packet) -> Option<frame::Video> {
        let settings = [("threads", "1"), ("apply_cropping", "0"), ("skip_loop_filter", "all")];
        let mut software = Self::open(stream, &settings).ok()?;
        let damage = &mut DamageLog::default();
        packet.discard = false;
        software.send(Some(packet), damage);
        let picture = software.receive(damage).or_else(|| {
            software.send(None, damage);
            software.receive(damage)
        });
        // What it logged is not the cause of any later error.
        ffmpeg::log::take_complaint();
        picture
    }

    /// Takes a packet, or `None` at the end. Every frame must have been received first.
    pub fn send(&mut self, mut packet: Option<Packet>, damage: &mut DamageLog) {
        if let (Some(times), Some(Packet { discard: discard @ true, pts: Some(pts), .. })) =
            (&mut self.discarded, &mut packet)
        {
            times.insert(*pts);
            *discard = false;
        }
        let sent = match packet {
            // An empty packet would end the stream.
            Some(packet) if packet.data().is_empty() => Ok(()),
            Some(packet) => ffmpeg::packet::to_ffmpeg(&packet).and_then(|packet| self.decoder.send_packet(&packet)),
            None => self.decoder.send_eof(),
        };
        if sent.is_err() {
            self.note_failure(damage);
        }
    }

    /// Decodes the next frame, or returns `None` if that takes another packet.
    pub fn receive(&mut self, damage: &mut DamageLog) -> Option<frame::Video> {
        loop {
            let picture = self.receive_any(damage)?;
            if !self.discarded.as_mut().zip(picture.pts()).is_some_and(|(times, pts)| times.remove(&pts)) {
                return Some(picture);
            }
        }
    }

    fn receive_any(&mut self, damage: &mut DamageLog) -> Option<frame::Video> {
        let mut picture = frame::Video::empty();
        // A decoder fails once for each bad packet that it holds. One that fails for ever has nothing more to give.
        for _ in 0..256 {
            match self.decoder.receive_frame(&mut picture) {
                Err(ff::Error::Eof) if self.watch.take() => self.note_failure(damage),
                Err(AGAIN | ff::Error::Eof) => break,
                Err(_) => self.note_failure(damage),
                Ok(()) => {
                    // Many decoders patch a picture up, and say so only in the log.
                    if self.watch.take() || picture.is_corrupt() || picture.has_decode_errors() {
                        damage.note(Damage::FrameErrors);
                    }
                    return Some(picture);
                }
            }
        }
        None
    }

    fn note_failure(&self, damage: &mut DamageLog) {
        self.watch.take();
        damage.note(Damage::UndecodableFrame);
    }
}
