//! What a file holds.

use super::video::Video;
use crate::config::{Rotation, Transform};
use crate::convert::plan::Geometry;
use crate::demux::Source;
use crate::error::Result;
use crate::ffmpeg;
use crate::media::{
    FieldOrder, Matrix, PixelFormat, Primaries, Range, Rational, Size, StreamInfo, StreamKind, Transfer, Warning, words,
};
use crate::os::CancelToken;

/// The facts of a file and of its video. What the video's frames say is taken from the first.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MediaInfo {
    /// FFmpeg's name for the container, such as `mov` (which MP4 is too), `matroska` or `mpegts`.
    pub container: String,
    /// The picture's width as it is shown: cropped, upright, and with square pixels.
    pub width: u32,
    /// Its height as it is shown.
    pub height: u32,
    /// Its width and height as it is decoded.
    pub stored_size: (u32, u32),
    /// A stored pixel's width and height, in any unit.
    pub pixel_aspect: (u32, u32),
    /// The turn that sets the stored picture upright.
    pub rotation: Rotation,
    /// Whether it is mirrored left to right before that turn.
    pub mirrored: bool,
    /// How many frames the video has.
    pub frames: u64,
    /// If not, `frames` is what the packets suggest, as only decoding can tell.
    /// [`Reader::frame_count`](crate::Reader::frame_count) does that.
    pub frames_are_exact: bool,
    /// When the first frame is shown, in seconds. It is later than 0 if another track starts before the video.
    pub start: f64,
    /// The seconds from then until the last frame stops being shown.
    pub duration: f64,
    /// The frames that usually come in a second, as a numerator and a denominator.
    pub rate: (u32, u32),
    /// FFmpeg's name for the video's codec.
    pub codec: String,
    /// The format that it is decoded to on the CPU.
    pub pixel_format: PixelFormat,
    /// The bits in a sample.
    pub bit_depth: u8,
    /// Whether it is interlaced.
    pub field_order: FieldOrder,
    /// Its matrix. Colour that isn't stated is guessed as players do.
    pub matrix: Matrix,
    /// Its range.
    pub range: Range,
    /// Its primaries.
    pub primaries: Primaries,
    /// Its transfer curve.
    pub transfer: Transfer,
    /// The programme's tracks, with the video among them.
    pub tracks: Vec<TrackInfo>,
    /// What is left out, and any damage that has been seen.
    pub warnings: Vec<Warning>,
}

/// One of a file's tracks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TrackInfo {
    /// Its stream's number in the file.
    pub stream: usize,
    /// What it carries.
    pub kind: TrackKind,
    /// FFmpeg's name for its codec.
    pub codec: String,
    /// Its language, as the file writes it.
    pub language: Option<String>,
    /// Its title.
    pub title: Option<String>,
    /// Whether a player picks it when its user has not chosen.
    pub is_default: bool,
    /// For audio, its samples a second.
    pub sample_rate: Option<u32>,
    /// For audio, its channels.
    pub channels: Option<u32>,
}

/// What a track carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TrackKind {
    /// Moving pictures.
    Video,
    /// Sound.
    Audio,
    /// Subtitles, as text or as pictures.
    Subtitle,
    /// A file, such as a font.
    Attachment,
    /// Anything else.
    Data,
}

words!(TrackKind, "track kind", {
    "video" => Video, "audio" => Audio, "subtitle" => Subtitle, "attachment" => Attachment, "data" => Data
});

impl MediaInfo {
    /// Decodes a file's first frame, and counts the others from its packets. It needs no engine and no GPU.
    ///
    /// An MP4's header lists its packets. Any other file is read to its end.
    pub fn of(source: impl Into<Source>) -> Result<Self> {
        Self::read(source.into(), &CancelToken::default())
    }

    pub(crate) fn read(source: Source, cancel: &CancelToken) -> Result<Self> {
        Self::of_video(&mut Video::open(source, cancel)?)
    }

    /// The usual rate, in frames a second.
    pub fn fps(&self) -> f64 {
        f64::from(self.rate.0) / f64::from(self.rate.1)
    }

    pub(super) fn of_video(video: &mut Video) -> Result<Self> {
        let frames = video.index.estimate()?;
        let frames_are_exact = video.index.count().is_some();
        let format = video.first.format();
        let mut rate = video.first.rate;
        // An AVI's rate counts the empty chunks between its frames too.
        if let Some(step) = video.index.mean_step().filter(|_| video.container == "avi") {
            let chunks = (step * video.stream.time_base.as_f64() * rate.as_f64()).round().clamp(1.0, 1e6);
            rate = Rational::reduced(rate.num.into(), u64::from(rate.den) * chunks as u64);
        }
        let upright = Transform::new().upright(video.orientation.quarter_turns, video.orientation.mirrored);
        let Size { width, height } = Geometry::natural(&format, &upright).shown_size(&format);
        let start = video.seconds(video.first_time);
        let end = match video.index.end {
            _ if frames_are_exact => video.end(),
            Some(end) if end > video.first_time => video.seconds(end),
            _ => start + frames as f64 / rate.as_f64(),
        };
        Ok(Self {
            container: video.container.clone(),
            width,
            height,
            stored_size: (format.size.width, format.size.height),
            pixel_aspect: (format.aspect.num, format.aspect.den),
            rotation: upright.upright.1,
            mirrored: upright.upright.0,
            frames: frames as u64,
            frames_are_exact,
            start,
            duration: end - start,
            rate: (rate.num, rate.den),
            codec: video.stream.codec.to_owned(),
            pixel_format: format.pixels,
            bit_depth: format.pixels.depth(),
            field_order: format.fields,
            matrix: format.colour.matrix,
            range: format.colour.range,
            primaries: format.colour.primaries,
            transfer: format.colour.transfer,
            tracks: video.tracks.iter().map(|(number, stream)| TrackInfo::of(*number, stream)).collect(),
            warnings: video.warnings(),
        })
    }
}

impl TrackInfo {
    fn of(number: usize, stream: &StreamInfo) -> Self {
        let (sample_rate, channels) = ffmpeg::audio::shape(stream).unzip();
        Self {
            stream: number,
            kind: match stream.kind {
                StreamKind::Video => TrackKind::Video,
                StreamKind::Audio => TrackKind::Audio,
                StreamKind::Subtitle => TrackKind::Subtitle,
                StreamKind::Attachment => TrackKind::Attachment,
                StreamKind::Data => TrackKind::Data,
            },
            codec: stream.codec.to_owned(),
            language: stream.tags.get("language").filter(|&code| code != "und").map(str::to_owned),
            title: stream.tags.get("title").map(str::to_owned),
            is_default: stream.is_default(),
            sample_rate,
            channels,
        }
    }
}
