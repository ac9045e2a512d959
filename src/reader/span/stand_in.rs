//! For tests: software decoders that stand in for NVDEC.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::RangeInclusive;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI32, AtomicUsize};
use std::time::Duration;

use ffmpeg_next::codec::{Id, Parameters};
use ffmpeg_next::frame;
use ffmpeg_next::media::Type;
use tempfile::TempDir;

use super::SpanReader;
use crate::bitstream::{HwCodec, Role};
use crate::decode::hardware::{Accelerator, FallbackReason, Hardware, HwDecoder, Shown};
use crate::decode::{Software, fields_of};
use crate::error::{Error, Result};
use crate::ffmpeg;
use crate::frame::Borrowed;
use crate::media::{DamageLog, DevicePlane, Packet, Rational};

pub const VP9: &str = "-c:v libvpx-vp9 -deadline realtime -cpu-used 8";
pub const AV1: &str = "-c:v libaom-av1 -cpu-used 8";

/// Its frames have one plane. The address of that is the picture's [`digest`], and the stride is its decoder's number.
#[derive(Clone)]
pub struct StandIn {
    /// It fails at one packet, counted over all its decoders.
    pub packets_left: Arc<AtomicI32>,
    pub reason: FallbackReason,
    pub insists: bool,
    pub lanes: usize,
    pub spare_frames: usize,
    /// Says of a decoder's number and a packet's whether that fails too.
    pub fails: fn(usize, u64) -> bool,
    pub counts: Arc<Counts>,
}

#[derive(Default)]
pub struct Counts {
    pub decoders: AtomicUsize,
    /// Each frame that is alive has a clone of this.
    frames: Arc<()>,
    pub most_frames: AtomicUsize,
}

/// With one lane. It never fails if the packet is -1.
pub fn failing_at(packet: i32, reason: FallbackReason) -> StandIn {
    StandIn {
        packets_left: Arc::new(packet.into()),
        reason,
        insists: false,
        lanes: 1,
        spare_frames: 10_000,
        fails: |_, _| false,
        counts: Arc::default(),
    }
}

impl StandIn {
    pub fn attach(self, reader: &mut SpanReader) -> Result<()> {
        let insists = self.insists;
        let admit: Accelerator =
            Box::new(move |codec, probe| probe().map(|_| Some(Box::new(Stream(self.clone(), codec)) as _)));
        reader.decoder.accelerate(admit, insists).map_err(|problem| Error::input(&reader.demuxer.path, problem))
    }
}

struct Stream(StandIn, HwCodec);

impl Hardware for Stream {
    fn decoder(&mut self, _: Role, _: u64) -> Option<Box<dyn HwDecoder>> {
        // It knows only what it is sent, as NVDEC does.
        let mut bare = Parameters::new();
        bare.set_medium(Type::Video);
        bare.set_id(match self.1 {
            HwCodec::H264 => Id::H264,
            HwCodec::Hevc => Id::HEVC,
            HwCodec::Vp9 => Id::VP9,
            HwCodec::Av1 => Id::AV1,
        });
        Some(Box::new(Decoder {
            stand_in: self.0.clone(),
            number: self.0.counts.decoders.fetch_add(1, Relaxed),
            software: Software::new(&ffmpeg::packet::describe(&bare, Rational::ONE), 1).unwrap(),
            shown: VecDeque::new(),
        }))
    }

    fn lanes(&self) -> RangeInclusive<usize> {
        self.0.lanes..=self.0.lanes
    }

    fn open_decoders(&self) -> usize {
        0
    }

    fn spare_frames(&self) -> usize {
        self.0.spare_frames
    }
}

struct Decoder {
    stand_in: StandIn,
    number: usize,
    software: Software,
    shown: VecDeque<Shown>,
}

impl Decoder {
    fn decode(&mut self, packet: Option<Packet>) -> Result<(), FallbackReason> {
        let StandIn { packets_left, reason, lanes, fails, counts, .. } = &self.stand_in;
        let fails = packet.as_ref().is_some_and(|packet| fails(self.number, packet.pts() as u64));
        if packets_left.fetch_sub(1, Relaxed) == 0 || fails {
            return Err(reason.clone());
        }
        // Lanes start only where a decoder is slower than its caller.
        if *lanes > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        let damage = &mut DamageLog::default();
        self.software.send(packet, damage);
        while let Some(picture) = self.software.receive(damage) {
            let planes = [DevicePlane { top_row: digest(&picture), stride: self.number as isize }];
            let frame = Borrowed { planes: planes.into_iter().collect(), ready: None, owner: counts.frames.clone() };
            counts.most_frames.fetch_max(Arc::strong_count(&counts.frames) - 1, Relaxed);
            let packet = picture.pts().unwrap() as u64;
            self.shown.push_back(Shown { packet, last_packet: packet, fields: fields_of(&picture), frame });
        }
        Ok(())
    }
}

impl HwDecoder for Decoder {
    fn send(&mut self, units: &[u8], number: u64) -> Result<(), FallbackReason> {
        self.decode(Some(Packet { pts: Some(number as i64), ..Packet::new(units.to_vec().into(), Rational::ONE) }))
    }

    fn finish(&mut self) -> Result<(), FallbackReason> {
        self.decode(None)
    }

    fn receive(&mut self) -> Option<Shown> {
        self.shown.pop_front()
    }
}

pub fn digest(picture: &frame::Video) -> u64 {
    let mut hasher = DefaultHasher::new();
    let (luma, stride) = ffmpeg::frame::planes(picture)[0];
    luma.chunks(stride as usize).for_each(|row| row[..picture.width() as usize].hash(&mut hasher));
    hasher.finish()
}

/// Runs FFmpeg in the folder, on 20 frames unless the arguments name an input.
pub fn run_ffmpeg(folder: &TempDir, arguments: &str) {
    let input = if arguments.contains("-i ") { "" } else { "-f lavfi -i testsrc2=s=96x64:r=25:d=0.8" };
    let arguments = format!("-v error -nostdin {input} {arguments}");
    assert!(Command::new("ffmpeg").args(arguments.split_whitespace()).current_dir(folder).status().unwrap().success());
}
