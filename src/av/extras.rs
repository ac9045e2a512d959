//! What a file holds beside its video, on its way to the output.

use ffmpeg_next::codec::Parameters;
use ffmpeg_next::format::stream::Disposition;
use ffmpeg_next::{self as ff, Dictionary, DictionaryRef};

/// Tags that describe the old file's encoding, and would be false in the new one.
const STALE: [&str; 10] = [
    "encoder",
    "major_brand",
    "minor_version",
    "compatible_brands",
    "vendor_id",
    "rotate",
    "duration",
    "bps",
    "number_of_",
    "_statistics_",
];

/// The tracks, tags and chapters that a muxer writes beside the video.
#[derive(Default)]
pub struct Extras {
    pub(super) tracks: Vec<Track>,
    pub(super) tags: Tags,
    pub(super) video_tags: Tags,
    pub(super) chapters: Vec<Chapter>,
}

/// A track of sound or subtitles, or an attachment. Its packets carry its position among the tracks.
pub(super) struct Track {
    pub parameters: Parameters,
    pub time_base: ff::Rational,
    pub disposition: Disposition,
    pub tags: Tags,
}

/// In microseconds from the file's start.
pub(super) struct Chapter {
    pub start: i64,
    pub end: i64,
    pub title: String,
}

#[derive(Default)]
pub(super) struct Tags(Vec<(String, String)>);

impl Tags {
    pub fn carried_from(source: &DictionaryRef<'_>) -> Self {
        let pairs = source.iter().map(|(key, value)| (text(key), text(value)));
        Self(pairs.filter(|(key, _)| !STALE.iter().any(|stale| key.to_lowercase().starts_with(stale))).collect())
    }

    pub fn to_dictionary(&self) -> Dictionary<'static> {
        self.0.iter().collect()
    }
}

/// ffmpeg-next hands out a file's bytes as `str` without checking them.
pub(super) fn text(unchecked: &str) -> String {
    String::from_utf8_lossy(unchecked.as_bytes()).into_owned()
}
