//! What a container says about its streams and about itself, and which of its tags go on to the output.

use bytes::Bytes;

use super::{FieldOrder, HdrMetadata, Rational, Size, VideoFormat, Views};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    Video,
    Audio,
    Subtitle,
    Attachment,
    Data,
}

// Some of FFmpeg's `AV_DISPOSITION_` flags.
const DEFAULT: i32 = 1;
const COMMENT: i32 = 1 << 3;
const FORCED: i32 = 1 << 6;
const HEARING_IMPAIRED: i32 = 1 << 7;
const VISUAL_IMPAIRED: i32 = 1 << 8;
const DESCRIPTIONS: i32 = 1 << 17;

/// Describes a stream of packets: what a demuxer found, or what an encoder makes. A decoder or a muxer opens with it.
#[derive(Clone, Debug, smart_default::SmartDefault)]
pub struct StreamInfo {
    #[default(StreamKind::Data)]
    pub kind: StreamKind,
    /// FFmpeg's name for the codec.
    pub codec: &'static str,
    /// The container's name for the codec, such as a FourCC, or 0.
    pub codec_tag: u32,
    #[default(Rational::ONE)]
    pub time_base: Rational,
    /// The parameter sets, where they are stored once and not in the packets.
    pub headers: Bytes,
    /// Known for an encoder's stream. A demuxer's pictures are known for certain only once they are decoded.
    pub video: Option<VideoInfo>,
    pub stated: StatedVideo,
    /// FFmpeg's `AV_DISPOSITION_` flags, such as default and forced.
    #[default(DEFAULT)]
    pub disposition: i32,
    pub tags: Tags,
    /// All that libavcodec knows of a stream that came from FFmpeg, which it needs again to decode or copy it.
    #[cfg(feature = "ffmpeg")]
    pub parameters: Option<CodecParameters>,
}

#[derive(Clone, Debug)]
pub struct VideoInfo {
    pub format: VideoFormat,
    /// Pictures a second.
    pub rate: Rational,
    /// The most pictures by which a packet is decoded ahead of its place in the showing order.
    pub reorders: u32,
    pub hdr: HdrMetadata,
}

/// What an input's container says about a video stream, which its frames may contradict.
#[derive(Clone, Debug, Default)]
pub struct StatedVideo {
    pub size: Size,
    /// The rate that frames usually come at.
    pub rate: Option<Rational>,
    /// A pixel's width over its height, which overrules the bitstream's.
    pub aspect: Option<Rational>,
    /// It is progressive too where the container has no say.
    pub fields: FieldOrder,
    /// Such as its rotation, by FFmpeg's `AVPacketSideDataType`.
    pub side_data: Vec<(u32, Bytes)>,
}

impl StreamInfo {
    /// Whether a player picks it when its user has not chosen.
    pub fn is_default(&self) -> bool {
        self.disposition & DEFAULT != 0
    }

    /// Whether it is a commentary, or is meant for those who see or hear badly.
    pub fn is_supplement(&self) -> bool {
        self.disposition & (COMMENT | HEARING_IMPAIRED | VISUAL_IMPAIRED | DESCRIPTIONS) != 0
    }

    /// Whether its subtitles are shown even to a user who has chosen none.
    pub fn is_forced(&self) -> bool {
        self.disposition & FORCED != 0
    }

    /// Whether it is meant for those who see badly.
    pub fn describes_video(&self) -> bool {
        self.disposition & (VISUAL_IMPAIRED | DESCRIPTIONS) != 0
    }

    /// Whether it is meant for those who hear badly.
    pub fn describes_sound(&self) -> bool {
        self.disposition & HEARING_IMPAIRED != 0
    }

    pub fn set_default(&mut self, is_default: bool) {
        self.disposition = if is_default { self.disposition | DEFAULT } else { self.disposition & !DEFAULT };
    }

    /// Such as `stream 1 (audio aac)`.
    pub fn name(&self, number: usize) -> String {
        format!("stream {number} ({} {})", format!("{:?}", self.kind).to_lowercase(), self.codec_name())
    }

    /// FFmpeg's name for the codec, or else the container's.
    pub fn codec_name(&self) -> String {
        let letters = self.codec_tag.to_le_bytes();
        match self.codec_tag {
            _ if self.codec != "none" => self.codec.into(),
            0 => "of an unknown codec".into(),
            _ if letters.iter().all(|it| matches!(it, b' '..=b'~')) => format!("tagged `{}`", letters.escape_ascii()),
            number => format!("tagged {number:#04x}"),
        }
    }

    /// A default stream with no headers or tags.
    pub fn new(kind: StreamKind, codec: &'static str, time_base: Rational) -> Self {
        Self { kind, codec, time_base, ..Self::default() }
    }
}

/// An `AVCodecParameters` that never changes, and that threads may share.
#[cfg(feature = "ffmpeg")]
#[derive(Clone, derive_more::Debug)]
pub struct CodecParameters(#[debug(skip)] std::sync::Arc<parking_lot::Mutex<ffmpeg_next::codec::Parameters>>);

#[cfg(feature = "ffmpeg")]
impl CodecParameters {
    pub fn new(parameters: &ffmpeg_next::codec::Parameters) -> Self {
        Self(std::sync::Arc::new(parameters.clone().into()))
    }

    pub fn to_ffmpeg(&self) -> ffmpeg_next::codec::Parameters {
        self.0.lock().clone()
    }
}

/// What a muxer writes beside the video.
#[derive(Clone, Default)]
pub struct Extras {
    /// Audio, subtitles and attachments. They are the output's streams from number 1 on.
    pub tracks: Vec<StreamInfo>,
    pub tags: Tags,
    pub video_tags: Tags,
    pub views: Views,
    pub chapters: Vec<Chapter>,
    /// The cover art that libavformat can't write, and that is put into the file's header at the end.
    pub covers: Vec<StreamInfo>,
    /// It is there if the video is copied.
    pub copy: Option<CopyHints>,
    pub expected: Option<ExpectedSize>,
}

/// What a muxer needs to know of a video that it gets from a demuxer.
#[derive(Clone, Copy)]
pub struct CopyHints {
    pub has_colour_tags: bool,
}

/// About what all the tracks of a file will come to.
#[derive(Clone, Copy)]
pub struct ExpectedSize {
    pub packets: u64,
    pub bytes: u64,
}

/// Its times are in microseconds from the file's start.
#[derive(Clone)]
pub struct Chapter {
    pub start: i64,
    pub end: i64,
    pub title: String,
}

/// The starts of tags that describe the old file's encoding, and would be false in the new one.
#[rustfmt::skip]
const STALE: [&str; 11] = [
    "encoder", "major_brand", "minor_version", "compatible_brands", "vendor_id", "rotate", "duration", "bps",
    "number_of_", "_statistics_", "variant_bitrate",
];

/// All that stripping keeps. Every maker has names of its own for time, place and camera, so those can't be listed.
#[rustfmt::skip]
const ABOUT_THE_CONTENT: [&str; 17] = [
    "title", "language", "timecode", "filename", "mimetype", "artist", "album", "album_artist", "composer", "genre",
    "copyright", "description", "synopsis", "comment", "show", "episode_id", "track",
];

/// How a tag's name ends, and what it then tells.
const CAPTURE_DETAILS: [(&str, &str); 5] = [
    ("creation_time", "capture date"),
    ("location", "place"),
    ("make", "camera model"),
    ("model", "camera model"),
    ("timecode", "timecode"),
];

/// Where an iPhone puts the place. MP4's own box for it is written from `location`.
const APPLE_LOCATION: &str = "com.apple.quicktime.location.ISO6709";

/// A file's or a track's metadata, as keys and values.
#[derive(Clone, Debug, Default)]
pub struct Tags(pub Vec<(String, String)>);

impl Tags {
    /// Those that an output keeps. `strip` leaves out when, where and with what it was shot.
    pub fn carried(&self, strip: bool) -> Self {
        let is_kept = |key: &str| {
            if strip { ABOUT_THE_CONTENT.contains(&key) } else { !STALE.iter().any(|stale| key.starts_with(stale)) }
        };
        let pairs = self.0.iter().map(|(key, value)| (key.clone(), said_once(key, value).to_owned()));
        let mut tags = Self(pairs.filter(|(key, _)| is_kept(&key.to_lowercase())).collect());
        if let (None, Some(place)) = (tags.get("location"), tags.get(APPLE_LOCATION)) {
            tags.0.push(("location".into(), place.into()));
        }
        tags
    }

    pub fn comment(text: &str) -> Self {
        Self(vec![("comment".into(), text.into())])
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }

    /// Returns whether it was there.
    pub fn remove(&mut self, key: &str) -> bool {
        self.0.extract_if(.., |(own, _)| own.eq_ignore_ascii_case(key)).count() > 0
    }

    /// What they tell of how the video was shot.
    pub fn capture_details(&self) -> impl Iterator<Item = &'static str> {
        let is_told = |(ending, _): &(&str, &str)| self.0.iter().any(|(key, _)| key.to_lowercase().ends_with(ending));
        CAPTURE_DETAILS.into_iter().filter(is_told).map(|(_, what)| what)
    }

    /// Whether any has no box of its own in MP4, and is worth the free-form list that QuickTime's cameras use.
    pub fn need_free_form(&self) -> bool {
        self.capture_details().any(|what| what == "camera model")
            || self.0.iter().any(|(key, _)| key.to_lowercase().starts_with("com."))
    }
}

/// Where an MP4 has a tag twice, FFmpeg 9 joins the values with `;`, which no muxer can read as a date or a place.
fn said_once<'a>(key: &str, value: &'a str) -> &'a str {
    let last = value.rsplit(';').next().unwrap_or(value);
    let is_single = matches!(key, "creation_time" | "location") && !last.is_empty();
    if is_single || value.split(';').all(|part| part == last) { last } else { value }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_that_was_stored_twice_is_carried_once() {
        let source =
            [("creation_time", "2021-06-01T12:00:00.0Z;2021-06-01T12:00:00Z"), ("title", "A;A"), ("artist", "A;B")];
        let tags = Tags(source.map(|(key, value)| (key.into(), value.into())).into()).carried(false);
        assert_eq!(source.map(|(key, _)| tags.get(key).unwrap()), ["2021-06-01T12:00:00Z", "A", "A;B"]);
    }
}
