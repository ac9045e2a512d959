//! Decodes one video stream on the CPU, into frames that a pipeline takes.

use ffmpeg_next::codec::Context;
use ffmpeg_next::format::Pixel;
use ffmpeg_next::{self as ff, Packet, Stream, frame};

use super::damage::Damage;
use super::ffi::scale::{Repacker, kind_of};
use super::{AGAIN, colour, explain, ffi, from_ffmpeg, name_of, pixel_format};
use crate::config::Input;
use crate::video::{FieldOrder, Frame, Matrix, PixelFormat, Range, Rational, Size};

/// The rate of a stream that states none, as players assume.
const UNKNOWN_RATE: Rational = Rational::new(25, 1);

pub struct VideoDecoder {
    decoder: ff::decoder::Video,
    time_base: Rational,
    rate: Rational,
    container_aspect: Option<Rational>,
    frame: frame::Video,
    /// The latest frame's time.
    ticks: Option<i64>,
    /// For frames in a format that vidlane doesn't read, with what it was made for.
    repacker: Option<((Pixel, Size), Repacker)>,
}

impl VideoDecoder {
    pub fn new(stream: &Stream<'_>) -> Result<Self, String> {
        let codec = stream.parameters().id();
        let open = || {
            let mut decoder = Context::from_parameters(stream.parameters())?.decoder();
            decoder.set_packet_time_base(stream.time_base());
            let mut options = ffi::input::decoder_limits();
            options.set("threads", "auto");
            decoder.open_as_with(codec, options)?.video()
        };
        let decoder =
            open().map_err(|error| format!("its {} video can't be decoded: {}", codec.name(), explain(error)))?;
        Ok(Self {
            decoder,
            time_base: from_ffmpeg(stream.time_base()).ok_or("its video has no clock")?,
            rate: usual_rate(stream),
            container_aspect: from_ffmpeg(ffi::input::pixel_aspect(stream)),
            frame: frame::Video::empty(),
            ticks: None,
            repacker: None,
        })
    }

    pub fn name(&self) -> String {
        ffi::input::decoder_name(&self.decoder)
    }

    pub fn rate(&self) -> Rational {
        self.rate
    }

    /// Says so if the latest frame went through libswscale.
    pub fn remark(&self) -> Option<String> {
        let ((from, _), _) = self.repacker.as_ref()?;
        Some(format!("libswscale repacks {} as {}", name_of(*from), name_of(self.frame.format())))
    }

    /// A line for each of the latest frame's colour tags that is replaced with a guess.
    pub fn unknown_tags(&self) -> impl Iterator<Item = String> {
        colour::unknown_tags(&self.frame)
    }

    /// Takes a packet, or `None` at the end. Every frame must have been received first.
    pub fn send(&mut self, packet: Option<&Packet>, damage: &mut Damage) {
        let sent = match packet {
            // An empty packet would end the stream.
            Some(packet) if packet.size() == 0 => Ok(()),
            Some(packet) => self.decoder.send_packet(packet),
            None => self.decoder.send_eof(),
        };
        if sent.is_err() {
            damage.note("a frame could not be decoded");
        }
    }

    /// Decodes the next frame and describes it, or returns `None` if that takes another packet.
    pub fn receive(&mut self, damage: &mut Damage) -> Result<Option<Input>, String> {
        // A decoder fails once for each bad packet that it holds. One that fails for ever has nothing more to give.
        for _ in 0..256 {
            match self.decoder.receive_frame(&mut self.frame) {
                Err(AGAIN | ff::Error::Eof) => break,
                Err(_) => damage.note("a frame could not be decoded"),
                Ok(()) => {
                    if self.frame.is_corrupt() || self.frame.has_decode_errors() {
                        damage.note("a frame was decoded with errors");
                    }
                    let step = self.rate.inverse().rescale(1, self.time_base);
                    let following = self.ticks.map_or(0, |ticks| ticks.saturating_add(step));
                    self.ticks = Some(self.frame.timestamp().unwrap_or(following));
                    return self.describe().map(Some);
                }
            }
        }
        Ok(None)
    }

    /// The frame that `receive` described.
    pub fn frame(&self) -> Frame<'_> {
        Frame::planar(&ffi::frame::planes(&self.frame), self.ticks.unwrap_or(0))
    }

    /// The latest frame's display matrix, which some bitstreams carry.
    pub fn display_matrix(&self) -> Option<Vec<u8>> {
        Some(self.frame.side_data(frame::side_data::Type::DisplayMatrix)?.data().to_vec())
    }

    fn describe(&mut self) -> Result<Input, String> {
        let frame = &self.frame;
        let size = Size::new(frame.width(), frame.height());
        let tags = colour::tags(frame);
        let aspect = self.container_aspect.or(from_ffmpeg(frame.aspect_ratio())).unwrap_or(Rational::ONE);
        let fields = match (frame.is_interlaced(), frame.is_top_first()) {
            (false, _) => FieldOrder::Progressive,
            (true, true) => FieldOrder::TopFirst,
            (true, false) => FieldOrder::BottomFirst,
        };
        let pixels = match PixelFormat::from_ffmpeg(name_of(frame.format())) {
            Some(pixels) => pixels,
            None => self.repack(size)?,
        };
        Ok(Input {
            tags,
            aspect,
            fields,
            rate: self.rate,
            time_base: self.time_base,
            ..Input::new(pixels, size.width, size.height)
        })
    }

    /// Replaces the frame with one in a format that holds all of its samples.
    fn repack(&mut self, size: Size) -> Result<PixelFormat, String> {
        let from = self.frame.format();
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
            Some((made_for, repacker)) if made_for == (from, size) => repacker,
            // With the same range on both sides, values stay as they are, and so the frame's tags stay true.
            _ => Repacker::new(size, (from, Range::Limited), (to, Range::Limited), Matrix::Bt709)
                .map_err(|_| refusal())?,
        };
        self.frame = self.repacker.insert(((from, size), repacker)).1.run(&self.frame).map_err(explain)?;
        Ok(pixels)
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
