//! What to say to someone who gives one of FFmpeg's options.

/// One of vidlane's options, as the answer to some of FFmpeg's.
#[derive(Clone, Copy)]
pub struct Counterpart {
    /// FFmpeg's names, with spaces between them.
    theirs: &'static str,
    /// The option that the advice is about, if it is about one.
    pub key: Option<&'static str>,
    pub advice: &'static str,
}

const fn option(theirs: &'static str, key: &'static str, advice: &'static str) -> Counterpart {
    Counterpart { theirs, key: Some(key), advice }
}

const fn remark(theirs: &'static str, advice: &'static str) -> Counterpart {
    Counterpart { theirs, key: None, advice }
}

const COUNTERPARTS: &[Counterpart] = &[
    remark("i", "an input needs no flag, and --output (-o) names the output: vidlane transcode in.mov -o out.mp4"),
    option("crf cq q:v qscale:v", "quality", "use --quality, which is on x264's CRF scale"),
    option("ss", "start", "use --start, as in --start 1:30"),
    option("t", "duration", "use --duration"),
    option("to", "end", "use --end"),
    option("r framerate", "fps", "use --fps, or --input-rate for images and raw frames"),
    option("s s:v video_size", "size", "use --size, or --input-size for raw frames"),
    option(
        "vf filter:v filter_complex lavfi",
        "size",
        "there is no filter graph: use --size, --fit, --crop, --rotate, --flip, --fps, --deinterlace or --tone-map",
    ),
    option("c codec c:v codec:v vcodec", "codec", "use --codec, as in --codec hevc or --codec copy, or --encoder"),
    option("b b:v vb maxrate minrate bufsize", "bitrate", "use --bitrate, with --cbr to hold it constant"),
    option("fs pass", "target-size", "use --target-size for a file of a certain size"),
    option("g", "keyframe-interval", "use --keyframe-interval, in seconds"),
    option("bf", "b-frames", "use --b-frames"),
    option("rc-lookahead", "lookahead", "use --lookahead"),
    option("preset preset:v", "preset", "use --preset, with fast, balanced or best"),
    option("profile profile:v", "profile", "use --profile"),
    option("qp", "qp", "use --qp"),
    option("tune x264-params x265-params", "encoder-option", "use --encoder-option, as in --encoder-option tune=film"),
    option("pix_fmt pixel_format", "depth", "use --depth and --chroma, or --input-format for raw frames"),
    option("an", "no-audio", "use --no-audio"),
    option("c:a codec:a acodec", "audio-codec", "use --audio-codec"),
    option("b:a ab", "audio-bitrate", "use --audio-bitrate"),
    option("ac", "audio-channels", "use --audio-channels"),
    option("map", "audio", "use --audio and --subtitles to pick tracks"),
    option("sn", "subtitles", "use --subtitles none"),
    option("map_metadata", "strip-metadata", "tags are kept, unless you use --strip-metadata"),
    option("f", "format", "use --format for the output; an input's format is found by itself"),
    option("vframes frames:v", "duration", "use --duration, or -o thumb.jpg for one picture"),
    option("segment_time", "split", "use --split, as in --split 10s"),
    option("hwaccel", "decoder", "the GPU is used wherever it is faster; --decoder and --backend overrule that"),
    option("xerror", "strict", "use --strict"),
    option("n", "skip-existing", "an output is replaced only with -y, and --skip-existing passes over it"),
    remark("loglevel hide_banner nostats", "use -q for less, or -v for more"),
    option("vsync fps_mode", "fps", "frames keep their own times, unless you use --fps"),
    remark("vn", "there is no counterpart, as every output has video"),
    remark("movflags", "leave it out, as an MP4 always has its index at the front"),
];

/// For one of FFmpeg's options, named without its dash. `-` and `_` are alike, and a stream's number may follow.
pub fn counterpart(name: &str) -> Option<Counterpart> {
    let name = name.rsplit_once(':').filter(|(_, number)| number.parse::<u32>().is_ok()).map_or(name, |it| it.0);
    let is_it = |theirs: &str| theirs.replace('-', "_") == name.replace('-', "_");
    COUNTERPARTS.iter().find(|counterpart| counterpart.theirs.split(' ').any(is_it)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Options, TranscodeSettings};

    #[test]
    fn advice_names_only_options_that_exist() {
        let table = TranscodeSettings::table();
        for Counterpart { key, advice, .. } in COUNTERPARTS {
            let words = advice.split([' ', ',', ';']).filter_map(|word| word.strip_prefix("--"));
            let named: Vec<_> = words.filter(|&word| word != "output").collect();
            assert!(key.is_none_or(|key| named.contains(&key)), "{advice}");
            assert!(named.iter().all(|key| table.find(key).is_some()), "{advice}");
        }
    }
}
