//! The second stage: turns packets into frames. A [`VideoDecoder`] has libavcodec's decoder, and may have [`nvdec`] too.

mod alpha;
mod fallback;
mod fields;
pub mod hardware;
pub mod nvdec;
mod parallel;
mod repack;
mod software;

use std::sync::Arc;

use ffmpeg_next::frame;

use self::alpha::Compositor;
pub use self::fallback::EarlyProbe;
#[cfg(test)]
pub use self::fallback::MOST_PACKETS;
use self::fallback::{DecoderOutput, FallbackDecoder, refusal};
pub use self::fields::PROGRESSIVE_RUN;
#[cfg(test)]
pub use self::fields::fields_of;
use self::fields::{Interlacing, Weaver, Woven};
use self::hardware::Accelerator;
use self::nvdec::{AdmissionLimits, Nvdec};
use self::repack::{Repacking, loss_from};
pub use self::software::Software;
use crate::bitstream::{PictureScanner, Scanner, Standard};
use crate::config::Input;
use crate::ffmpeg::side_data::{Orientation, SideData};
use crate::ffmpeg::{self, explain, from_ffmpeg, name_of};
use crate::frame::Borrowed;
use crate::media::{Damage, DamageLog, Frame, Packet, PixelFormat, Rational, StreamInfo};

/// The rate of a stream that states none, as players assume.
const UNKNOWN_RATE: Rational = Rational::new(25, 1);

/// A field's pixels are twice as tall as its frame's, and no interlaced format has pixels that are this narrow.
const NARROWEST_INTERLACED_PIXEL: f64 = 0.8;

/// A frame, which stays valid while the decoder goes on.
#[derive(Clone)]
pub struct Decoded {
    /// Its format and meaning.
    pub input: Input,
    /// How to set it upright. All the frames of a stream follow its first.
    pub orientation: Orientation,
    pub ticks: i64,
    /// The time of its later field, if that was a picture of its own.
    pub second_field: Option<i64>,
    /// The `cc_data` of its closed captions.
    pub captions: Vec<u8>,
    /// How its samples differ from the decoder's, if they do.
    pub loss: Option<&'static str>,
    /// What has become of its alpha channel, if that made any pixel transparent.
    pub alpha: Option<&'static str>,
    /// For a frame on the device, this is another frame with the same tags.
    pub(crate) picture: Arc<frame::Video>,
    /// The picture, if NVDEC decoded it.
    pub device: Option<Borrowed>,
}

impl Decoded {
    /// The picture, to be shown at this time. Panics if it is on the device.
    pub fn frame(&self, ticks: i64) -> Frame<'_> {
        assert!(self.device.is_none(), "the picture is on the device");
        Frame::planar(&ffmpeg::frame::planes(&self.picture), ticks)
    }
}

pub struct VideoDecoder {
    stream: StreamInfo,
    threads: usize,
    software: Software,
    /// Puts NVDEC in front of the software decoder.
    fallback: Option<FallbackDecoder>,
    /// It must be set before NVDEC is asked for.
    pub early_probe: Option<EarlyProbe>,
    truncation: Option<TruncationCheck>,
    sequence_header: Option<Vec<u8>>,
    /// It begins another stream or sequence, once the decoder has given the last frames of this one.
    waiting: Option<Packet>,
    /// The first keyframe, until a frame has come out.
    first_keyframe: Option<Packet>,
    has_used_nvdec: bool,
    has_used_software: bool,
    /// The first stream's frames a second. It halves with the first frame, if the stream turns out to count fields.
    pub rate: Rational,
    /// How many of the first stream's packets make a frame.
    pub packets_per_frame: u64,
    /// The decoder has been told that no more packets will come.
    is_draining: bool,
    /// The latest frame's time.
    ticks: Option<i64>,
    has_given_frame: bool,
    /// That of the stream's first frame.
    orientation: Option<Orientation>,
    weaver: Weaver,
    interlacing: Interlacing,
    compositor: Compositor,
    repacking: Repacking,
}

impl VideoDecoder {
    /// With 0 threads, FFmpeg chooses.
    pub fn new(stream: &StreamInfo, threads: usize) -> Result<Self, String> {
        Ok(Self {
            stream: stream.clone(),
            threads,
            software: Software::new(stream, threads)?,
            fallback: None,
            early_probe: None,
            truncation: TruncationCheck::new(stream),
            sequence_header: None,
            waiting: None,
            first_keyframe: None,
            has_used_nvdec: false,
            has_used_software: false,
            rate: stream.stated.rate.unwrap_or(UNKNOWN_RATE),
            packets_per_frame: 1,
            is_draining: false,
            ticks: None,
            has_given_frame: false,
            orientation: None,
            weaver: Weaver::default(),
            interlacing: Interlacing::new(stream),
            compositor: Compositor::new(stream),
            repacking: Repacking::default(),
        })
    }

    /// Does the CPU's part of starting NVDEC, which is to decode the first packet for its tags. It is for a caller that
    /// still waits for the GPU.
    pub fn probe_early(&mut self, first: &Packet) {
        self.early_probe = EarlyProbe::new(first, &self.stream);
    }

    /// The same probe, for other decoders of the stream, and the keyframe's frame. That has its format and side data,
    /// but not its true samples. `None` for a format that NVDEC never takes.
    pub fn probe(&mut self, keyframe: &Packet) -> Option<(Decoded, EarlyProbe)> {
        let probe = EarlyProbe::new(keyframe, &self.stream)?;
        let (_, host) = probe.probed.clone().ok()?;
        self.interlacing.inspect(keyframe, &self.stream);
        let picture = DecoderOutput { host, device: None, ticks: keyframe.pts, captions: Vec::new() };
        Some((self.finish(picture, None).ok()?, probe))
    }

    /// Lets this GPU's NVDEC decode, whenever the limits allow. With `insists`, a stream that NVDEC refuses is an error.
    /// It must come before the first packet.
    pub fn use_nvdec(&mut self, nvdec: Arc<Nvdec>, limits: AdmissionLimits, insists: bool) -> Result<(), String> {
        let size = self.stream.stated.size;
        self.accelerate(Box::new(move |codec, probe| nvdec.admit(codec, size, limits, probe)), insists)
    }

    /// The same, for any hardware.
    pub fn accelerate(&mut self, accelerator: Accelerator, insists: bool) -> Result<(), String> {
        let scanner = match PictureScanner::new(&self.stream) {
            None => Err(format!("it is {}, and not H.264, HEVC, VP9 or AV1", self.stream.codec)),
            Some(_) if alpha::decoder_for(&self.stream).is_some() => Err("it has an alpha channel".into()),
            Some(scanner) => Ok(scanner),
        };
        match scanner {
            Ok(scanner) => {
                let fallback = self.fallback.insert(FallbackDecoder::new(&self.stream, scanner, accelerator, insists));
                fallback.early_probe = self.early_probe.take();
            }
            Err(why) if insists => return Err(refusal(&why)),
            Err(_) => {}
        }
        Ok(())
    }

    /// NVDEC decodes on several engines if it sees packets before they are sent. If it would like to see another, this
    /// is how many packets that one comes after the next to be sent. Every frame must have been received first.
    pub fn wants_look_ahead(&self) -> Option<usize> {
        self.fallback.as_ref()?.wants_look_ahead()
    }

    /// Takes the packet that it asked for. That one and all before it must then be sent, in order.
    pub fn look_ahead(&mut self, packet: &Packet) {
        if let Some(fallback) = &mut self.fallback {
            fallback.look_ahead(packet);
        }
    }

    /// What has decoded the frames so far: `nvdec`, libavcodec's name for its decoder, or both with a `+`.
    pub fn name(&self) -> String {
        let software = self.software.decoder.codec().map(|codec| codec.name().to_owned()).unwrap_or_default();
        match (self.has_used_nvdec, self.has_used_software) {
            (true, true) => format!("nvdec+{software}"),
            (true, false) => "nvdec".to_owned(),
            (false, _) => software,
        }
    }

    /// Says so if frames go through libswscale, or can't go through NVDEC.
    pub fn remarks(&self) -> impl Iterator<Item = String> {
        let repacking = self.compositor.unpacking.remark().into_iter().chain(self.repacking.remark());
        let obstacle = self.fallback.iter().flat_map(|fallback| &fallback.obstacle);
        repacking.chain(obstacle.map(|why| format!("NVDEC isn't used, as {why}")))
    }

    /// Takes a packet, or `None` at the end. Every frame must have been received first.
    pub fn send(&mut self, mut packet: Option<Packet>, damage: &mut DamageLog) {
        // The older MPEG decoders throw away the frame that they are holding back when the format changes.
        let header = packet.as_ref().and_then(|packet| sequence_header(self.stream.codec, packet.data()));
        let is_new_sequence = header.is_some() && self.sequence_header.is_some() && header != self.sequence_header;
        self.sequence_header = header.or(self.sequence_header.take());
        self.waiting = packet.take_if(|packet| packet.new_stream.is_some() || is_new_sequence);
        self.is_draining = packet.is_none();
        if let Some(packet) = &packet {
            self.interlacing.inspect(packet, &self.stream);
        }
        match (&packet, &mut self.truncation) {
            (Some(packet), Some(check)) => check.latest_picture = check.scanner.scan(packet).units,
            (None, Some(check)) if check.is_cut(&self.stream) => damage.note(Damage::IncompleteLastFrame),
            _ => {}
        }
        if self.ticks.is_none() && self.first_keyframe.is_none() {
            self.first_keyframe = packet.as_ref().filter(|packet| packet.keyframe).cloned();
        }
        match &mut self.fallback {
            Some(fallback) => fallback.send(packet),
            None => self.software.send(packet, damage),
        }
    }

    /// Forgets the packets and frames that it holds, so that it can go on from a keyframe further on.
    pub fn restart(&mut self) -> Result<(), String> {
        self.reopen(self.stream.clone())
    }

    /// The stream that it is decoding by now.
    pub fn stream(&self) -> &StreamInfo {
        &self.stream
    }

    /// The first keyframe, from a decoder of its own, for a caller that can't wait for this one to give it.
    pub fn preview(&mut self) -> Option<Decoded> {
        let keyframe = Packet { discard: false, ..self.first_keyframe.take()? };
        let mut decoder = Self::new(&self.stream, 1).ok()?;
        let damage = &mut DamageLog::default();
        [Some(keyframe), None].into_iter().find_map(|packet| {
            decoder.send(packet, damage);
            decoder.receive(damage).ok()?
        })
    }

    /// Decodes the next frame, or returns `None` if that takes another packet.
    pub fn receive(&mut self, damage: &mut DamageLog) -> Result<Option<Decoded>, String> {
        loop {
            if let Some((picture, woven)) = self.weaver.pop(false).map_err(explain)? {
                return self.finish(picture, woven).map(Some);
            }
            let picture = match &mut self.fallback {
                Some(fallback) => fallback.receive(&mut self.software, damage)?,
                None => self.software.receive(damage).map(DecoderOutput::from),
            };
            if let Some(mut picture) = picture {
                picture.ticks = Some(self.time(picture.ticks));
                if !self.weaver.takes(self.stream.codec, &picture.host, || self.pixel_aspect(&picture.host, true)) {
                    return self.finish(picture, None).map(Some);
                }
                self.weaver.push(picture);
            } else if let Some((picture, woven)) = self.weaver.pop(self.is_draining).map_err(explain)? {
                return self.finish(picture, woven).map(Some);
            } else if let Some(mut packet) = self.waiting.take() {
                match packet.new_stream.take() {
                    Some(stream) => {
                        self.orientation = None;
                        self.reopen(Arc::unwrap_or_clone(stream))?;
                    }
                    None => self.software.decoder.flush(),
                }
                self.send(Some(packet), damage);
            } else {
                return Ok(None);
            }
        }
    }

    /// Makes a whole picture into a frame that a pipeline takes.
    fn finish(&mut self, picture: DecoderOutput, woven: Option<Woven>) -> Result<Decoded, String> {
        let DecoderOutput { mut host, device, ticks, captions } = picture;
        let side_data = SideData { stream: &self.stream.stated, frame: &host };
        let orientation = *self.orientation.get_or_insert_with(|| side_data.orientation());
        if let Some(profile) = side_data.dolby_only_profile() {
            return Err(format!(
                "it is Dolby Vision profile {profile}, which has no HDR10, HLG or SDR base layer, so its colours would \
                 be wrong (use another version of the video, or convert it first with FFmpeg's libplacebo filter)"
            ));
        }
        let ticks = ticks.unwrap_or_default();
        let second_field = woven.and_then(|woven| woven.second_field);
        if !std::mem::replace(&mut self.has_given_frame, true) && woven.is_some() {
            self.count_frames(second_field.map(|later| later.saturating_sub(ticks)));
        }
        let (device, device_pixels) = device.unzip();
        self.has_used_nvdec |= device.is_some();
        self.has_used_software |= device.is_none();

        let loss = loss_from(host.format());
        // Only NVDEC's frames share their host frame, and they have no alpha.
        let is_transparent = Arc::get_mut(&mut host).map_or(Ok(false), |host| self.compositor.flatten(host))?;
        let alpha = if self.software.misses_alpha {
            Some("the alpha channel is ignored, so what it hides will show: this FFmpeg lacks libvpx to decode it")
        } else {
            is_transparent.then_some("the alpha channel is left out: what is transparent is laid over black")
        };
        let known = device_pixels.or_else(|| PixelFormat::from_ffmpeg(name_of(host.format())));
        let mut input = self.describe(&host, known.unwrap_or(PixelFormat::I420), woven);
        if known.is_none() {
            let (repacked, pixels) = self.repacking.nearest(&host)?;
            host = Arc::new(repacked);
            input.pixels = pixels;
        }
        Ok(Decoded { input, orientation, ticks, second_field, captions, loss, alpha, picture: host, device })
    }

    /// Makes the rate that of frames, for a stream of fields that are so many ticks apart. Most state that of fields.
    fn count_frames(&mut self, field_ticks: Option<i64>) {
        let periods = field_ticks.map(|ticks| ticks as f64 * self.stream.time_base.as_f64() * self.rate.as_f64());
        self.packets_per_frame = 2;
        if !periods.is_some_and(|periods| (0.25..0.75).contains(&periods)) {
            let of_fields = *self.stream.stated.rate.get_or_insert(self.rate);
            self.rate = Rational::reduced(of_fields.num.into(), 2 * u64::from(of_fields.den));
        }
    }

    fn reopen(&mut self, stream: StreamInfo) -> Result<(), String> {
        self.software = Software::new(&stream, self.threads)?;
        self.truncation = TruncationCheck::new(&stream);
        self.sequence_header = None;
        self.weaver = Weaver::default();
        self.interlacing = Interlacing::new(&stream);
        self.compositor = Compositor::new(&stream);
        self.stream = stream;
        self.fallback.take().map_or(Ok(()), |fallback| self.accelerate(fallback.accelerator, fallback.insists))
    }

    /// A frame with no time of its own follows the one before.
    fn time(&mut self, own: Option<i64>) -> i64 {
        let step = self.stream.stated.rate.unwrap_or(self.rate).inverse().rescale(1, self.stream.time_base);
        let following = self.ticks.map_or(0, |ticks| ticks.saturating_add(step));
        self.first_keyframe = None;
        *self.ticks.insert(own.unwrap_or(following))
    }

    fn pixel_aspect(&self, picture: &frame::Video, is_woven: bool) -> Rational {
        let aspect = self.stream.stated.aspect.or(from_ffmpeg(picture.aspect_ratio())).unwrap_or(Rational::ONE);
        // HEVC states the shape of the frame's pixels, but a muxer may have worked out that of a field's.
        if is_woven && aspect.as_f64() < NARROWEST_INTERLACED_PIXEL {
            return Rational::reduced(2 * u64::from(aspect.num), aspect.den.into());
        }
        aspect
    }

    fn describe(&mut self, picture: &frame::Video, pixels: PixelFormat, woven: Option<Woven>) -> Input {
        Input {
            margins: SideData { stream: &self.stream.stated, frame: picture }.margins(),
            tags: ffmpeg::frame::colour_tags(picture),
            aspect: self.pixel_aspect(picture, woven.is_some()),
            fields: self.interlacing.next(woven.map_or_else(|| fields::fields_of(picture), |woven| woven.order)),
            rate: self.rate,
            time_base: self.stream.time_base,
            ..Input::new(pixels, picture.width(), picture.height())
        }
    }
}

/// Notices an HEVC stream that ends within its last picture, where nothing states that picture's length.
///
/// FFmpeg's decoder reads zeros beyond the end, and makes a picture of them without a word. But a whole picture never
/// reads beyond its end, so it comes out the same whatever follows it. Reading HEVC needs no earlier picture.
struct TruncationCheck {
    scanner: Scanner,
    latest_picture: Vec<u8>,
}

impl TruncationCheck {
    /// `None` for a stream that would show a cut in other ways.
    fn new(stream: &StreamInfo) -> Option<Self> {
        let scanner = Scanner::new(stream).filter(|it| it.standard == Standard::Hevc && !it.has_lengths())?;
        Some(Self { scanner, latest_picture: Vec::new() })
    }

    fn is_cut(&self, stream: &StreamInfo) -> bool {
        let followed_by = |filler: u8| {
            let bytes = [&self.scanner.headers()[..], &self.latest_picture, &[filler; 256]].concat();
            let picture = Software::alone(stream, Packet::new(bytes.into(), stream.time_base))?;
            Some(ffmpeg::frame::planes(&picture).iter().map(|(bytes, _)| bytes.to_vec()).collect::<Vec<_>>())
        };
        followed_by(0x35) != followed_by(0xca)
    }
}

/// The bytes that state the picture's format, if an MPEG-1, 2 or 4 packet starts with headers.
fn sequence_header(codec: &str, packet: &[u8]) -> Option<Vec<u8>> {
    let head = &packet[..packet.len().min(256)];
    let after = |codes: std::ops::RangeInclusive<u8>| {
        head.get(head.windows(4).position(|bytes| bytes[..3] == [0, 0, 1] && codes.contains(&bytes[3]))? + 4..)
    };
    match codec {
        "mpeg1video" | "mpeg2video" => {
            let size_and_shape = after(0xb3..=0xb3)?.get(..4)?;
            let scan_and_chroma = after(0xb5..=0xb5).and_then(|extension| extension.get(1..2));
            Some([size_and_shape, scan_and_chroma.unwrap_or_default()].concat())
        }
        "mpeg4" => {
            let layer = after(0x20..=0x2f)?;
            Some(layer[..layer.windows(3).position(|bytes| bytes == [0, 0, 1])?].to_vec())
        }
        _ => None,
    }
}
