//! Decodes one video stream on the CPU, into frames that a pipeline takes.

use ffmpeg_next::codec::{Context, Id};
use ffmpeg_next::format::Pixel;
use ffmpeg_next::{self as ff, Packet, Stream, frame};

use super::damage::Damage;
use super::ffi::log::Watch;
use super::ffi::scale::{Kind, Repacker, kind_of};
use super::{AGAIN, colour, explain, ffi, from_ffmpeg, name_of, pixel_format};
use crate::config::Input;
use crate::video::{FieldOrder, Frame, Matrix, PixelFormat, Range, Rational, Size};

/// The rate of a stream that states none, as players assume.
const UNKNOWN_RATE: Rational = Rational::new(25, 1);

/// How many progressive frames in a row it takes to end an interlaced stretch. Some encoders decide anew for each frame,
/// and each change would start the conversion afresh, with no neighbours to deinterlace from.
const PROGRESSIVE_RUN: u32 = 30;

/// A frame, which stays valid while the decoder goes on.
pub struct Decoded {
    /// Its format and meaning.
    pub input: Input,
    pub ticks: i64,
    /// What the decoder gave that a pipeline won't get, if anything.
    pub loss: Option<&'static str>,
    pub(super) picture: frame::Video,
}

impl Decoded {
    /// The picture, to be shown at this time.
    pub fn frame(&self, ticks: i64) -> Frame<'_> {
        Frame::planar(&ffi::frame::planes(&self.picture), ticks)
    }
}

pub struct VideoDecoder {
    decoder: ff::decoder::Video,
    watch: Watch,
    time_base: Rational,
    rate: Rational,
    container_aspect: Option<Rational>,
    /// The latest frame's time.
    ticks: Option<i64>,
    /// The latest interlaced frame's field order, and for how many more progressive frames it holds.
    interlacing: (FieldOrder, u32),
    sequence_header: Option<Vec<u8>>,
    /// Starts a new sequence, once the old one is drained.
    waiting: Option<Packet>,
    /// For frames in a format that vidlane doesn't read, with what it takes and makes.
    repacker: Option<((Pixel, Size, Pixel), Repacker)>,
}

impl VideoDecoder {
    pub fn new(stream: &Stream<'_>, threads: Option<usize>) -> Result<Self, String> {
        let codec = stream.parameters().id();
        let open = || {
            let mut decoder = Context::from_parameters(stream.parameters())?.decoder();
            decoder.set_packet_time_base(stream.time_base());
            let watch = Watch::on(&mut decoder);
            let mut options = ffi::input::decoder_limits();
            options.set("threads", &threads.unwrap_or(0).to_string());
            Ok((decoder.open_as_with(codec, options)?.video()?, watch))
        };
        let (decoder, watch) =
            open().map_err(|error| format!("its {} video can't be decoded: {}", codec.name(), explain(error)))?;
        // Only complaints about pictures count.
        watch.take();
        Ok(Self {
            decoder,
            watch,
            time_base: from_ffmpeg(stream.time_base()).ok_or("its video has no clock")?,
            rate: usual_rate(stream),
            container_aspect: from_ffmpeg(ffi::input::pixel_aspect(stream)),
            ticks: None,
            interlacing: (FieldOrder::Progressive, 0),
            sequence_header: None,
            waiting: None,
            repacker: None,
        })
    }

    pub fn name(&self) -> String {
        ffi::input::decoder_name(&self.decoder)
    }

    pub fn rate(&self) -> Rational {
        self.rate
    }

    pub fn time_base(&self) -> Rational {
        self.time_base
    }

    /// Says so if frames go through libswscale.
    pub fn remark(&self) -> Option<String> {
        let ((from, _, to), _) = self.repacker.as_ref()?;
        Some(format!("libswscale repacks {} as {}", name_of(*from), name_of(*to)))
    }

    /// Takes a packet, or `None` at the end. Every frame must have been received first.
    pub fn send(&mut self, packet: Option<Packet>, damage: &mut Damage) {
        let sent = match packet {
            // An empty packet would end the stream.
            Some(packet) if packet.size() == 0 => Ok(()),
            // The older MPEG decoders throw away the frame that they are holding back when the format changes.
            Some(packet) if self.starts_another_sequence(&packet) => {
                self.waiting = Some(packet);
                self.decoder.send_eof()
            }
            Some(packet) => self.decoder.send_packet(&packet),
            None => self.decoder.send_eof(),
        };
        if sent.is_err() {
            self.note_failure(damage);
        }
    }

    /// Decodes the next frame, or returns `None` if that takes another packet.
    pub fn receive(&mut self, damage: &mut Damage) -> Result<Option<Decoded>, String> {
        let mut picture = frame::Video::empty();
        // A decoder fails once for each bad packet that it holds. One that fails for ever has nothing more to give.
        for _ in 0..256 {
            match self.decoder.receive_frame(&mut picture) {
                Err(ff::Error::Eof) if self.waiting.is_some() => {
                    self.decoder.flush();
                    let packet = self.waiting.take();
                    self.send(packet, damage);
                }
                Err(ff::Error::Eof) if self.watch.take() => self.note_failure(damage),
                Err(AGAIN | ff::Error::Eof) => break,
                Err(_) => self.note_failure(damage),
                Ok(()) => {
                    // Many decoders patch a picture up, and say so only in the log.
                    if self.watch.take() || picture.is_corrupt() || picture.has_decode_errors() {
                        damage.note("a frame was decoded with errors");
                    }
                    return self.describe(picture).map(Some);
                }
            }
        }
        Ok(None)
    }

    fn note_failure(&self, damage: &mut Damage) {
        self.watch.take();
        damage.note("a frame could not be decoded");
    }

    fn starts_another_sequence(&mut self, packet: &Packet) -> bool {
        let Some(header) = sequence_header(self.decoder.id(), packet.data().unwrap_or_default()) else { return false };
        self.sequence_header.replace(header.clone()).is_some_and(|before| before != header)
    }

    fn describe(&mut self, mut picture: frame::Video) -> Result<Decoded, String> {
        let step = self.rate.inverse().rescale(1, self.time_base);
        let following = self.ticks.map_or(0, |ticks| ticks.saturating_add(step));
        let ticks = *self.ticks.insert(picture.timestamp().unwrap_or(following));

        let size = Size::new(picture.width(), picture.height());
        let tags = colour::tags(&picture);
        let aspect = self.container_aspect.or(from_ffmpeg(picture.aspect_ratio())).unwrap_or(Rational::ONE);
        self.interlacing = match (picture.is_interlaced(), picture.is_top_first(), self.interlacing) {
            (true, true, _) => (FieldOrder::TopFirst, PROGRESSIVE_RUN),
            (true, false, _) => (FieldOrder::BottomFirst, PROGRESSIVE_RUN),
            (false, _, (order, left @ 1..)) => (order, left - 1),
            (false, ..) => (FieldOrder::Progressive, 0),
        };
        let loss = loss_from(picture.format());
        let pixels = match PixelFormat::from_ffmpeg(name_of(picture.format())) {
            Some(pixels) => pixels,
            None => self.repack(&mut picture, size)?,
        };
        let (fields, rate, time_base) = (self.interlacing.0, self.rate, self.time_base);
        let input = Input { tags, aspect, fields, rate, time_base, ..Input::new(pixels, size.width, size.height) };
        Ok(Decoded { input, ticks, loss, picture })
    }

    /// Replaces the picture with one in the nearest format that vidlane reads.
    fn repack(&mut self, picture: &mut frame::Video, size: Size) -> Result<PixelFormat, String> {
        let from = picture.format();
        let refusal = || format!("its pixel format {} is not supported", name_of(from));
        let kind = kind_of(from).ok_or_else(refusal)?;
        let [narrow, wide] = match kind.subsampling {
            _ if kind.is_rgb => ["rgb24", "rgb48le"],
            _ if kind.is_grey => ["gray", "gray16le"],
            (1.., 1..) => ["yuv420p", "yuv420p16le"],
            (1.., 0) => ["yuv422p", "yuv422p16le"],
            (0, _) => ["yuv444p", "yuv444p16le"],
        };
        let pixels = PixelFormat::from_ffmpeg(if kind.depth > 8 { wide } else { narrow }).ok_or_else(refusal)?;
        let to = pixel_format(pixels).ok_or_else(refusal)?;
        let repacker = match self.repacker.take() {
            Some((made_for, repacker)) if made_for == (from, size, to) => repacker,
            // With the same range on both sides, values stay as they are, and so the frame's tags stay true.
            _ => Repacker::new(size, (from, Range::Limited), (to, Range::Limited), Matrix::Bt709)
                .map_err(|_| refusal())?,
        };
        *picture = self.repacker.insert(((from, size, to), repacker)).1.run(picture).map_err(explain)?;
        Ok(pixels)
    }
}

fn loss_from(format: Pixel) -> Option<&'static str> {
    match kind_of(format)? {
        Kind { has_alpha: true, .. } => Some("the alpha channel is dropped"),
        Kind { depth: 17.., .. } => Some("samples are rounded to 16 bits"),
        Kind { subsampling: (0 | 2.., 1..), .. } => Some("chroma is resampled"),
        _ => None,
    }
}

/// The bytes that state the picture's format, if an MPEG-1, 2 or 4 packet starts with headers.
fn sequence_header(codec: Id, packet: &[u8]) -> Option<Vec<u8>> {
    let head = &packet[..packet.len().min(256)];
    let after = |codes: std::ops::RangeInclusive<u8>| {
        head.get(head.windows(4).position(|bytes| bytes[..3] == [0, 0, 1] && codes.contains(&bytes[3]))? + 4..)
    };
    match codec {
        Id::MPEG1VIDEO | Id::MPEG2VIDEO => {
            let size_and_shape = after(0xb3..=0xb3)?.get(..4)?;
            let scan_and_chroma = after(0xb5..=0xb5).and_then(|extension| extension.get(1..2));
            Some([size_and_shape, scan_and_chroma.unwrap_or_default()].concat())
        }
        Id::MPEG4 => {
            let layer = after(0x20..=0x2f)?;
            Some(layer[..layer.windows(3).position(|bytes| bytes == [0, 0, 1])?].to_vec())
        }
        _ => None,
    }
}

/// The rate that a stream's frames come at, in small terms, as MPEG's encoders need.
fn usual_rate(stream: &Stream<'_>) -> Rational {
    // With no average, the base rate may only be the container's clock.
    let base = from_ffmpeg(stream.rate()).filter(|rate| rate.as_f64() <= 240.0);
    let average = from_ffmpeg(stream.avg_frame_rate());
    let agree = |base: &Rational| average.is_none_or(|average| (average.as_f64() / base.as_f64() - 1.0).abs() < 0.01);
    let rate = base.filter(agree).or(average).unwrap_or(UNKNOWN_RATE);
    let (Ok(small) | Err(small)) = super::to_ffmpeg(rate).reduce_with_limit(i32::from(u16::MAX));
    from_ffmpeg(small).unwrap_or(rate)
}
