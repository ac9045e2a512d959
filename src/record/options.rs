//! A camera's options. Each is a flag, a key of the settings file and a name in the library, so it is a stored format.

use std::time::Duration;

use super::{CameraSettings, SourceOptions};
use crate::config::values::{self, parsed, whole};
use crate::config::{self, Encoding, Entry, LONGEST_PRE_ROLL, OptionError, OptionSpec, OptionTable, Options, Syntax};
use crate::demux::Protocol;

const FILES: &str = "Files";
const SOURCES: &str = "Sources";
const COLOUR: &str = "What the source's samples mean";
const SENSOR: &str = "Bayer input";

impl CameraSettings {
    pub fn read(entries: &[Entry]) -> Result<Self, OptionError> {
        Ok(Self { asks_for_encoding: !are_all_under(entries, &[FILES, SOURCES]), ..Self::table().read(entries)? })
    }

    /// Whether any of the options has a meaning only for a recording.
    pub(super) fn are_for_recording(entries: &[Entry]) -> bool {
        !are_all_under(entries, &[SOURCES, COLOUR, SENSOR])
    }
}

/// Whether every option that is given stands under one of these headings.
fn are_all_under(entries: &[Entry], headings: &[&str]) -> bool {
    let table = CameraSettings::table();
    let given = entries.iter().filter(|entry| !entry.values.is_empty());
    given.filter_map(|entry| table.find(entry.key)?.heading).all(|heading| headings.contains(&heading))
}

impl Options for CameraSettings {
    fn table() -> OptionTable<Self> {
        let set_interval = |it: &mut Encoding, time| it.keyframe_interval = time;
        let keyframe_interval = OptionSpec::value("keyframe-interval", "SECONDS", values::length, set_interval)
            .default("2")
            .help("The longest time between keyframes");
        let mut encoder_options = config::encoder_options();
        for option in encoder_options.iter_mut().filter(|option| option.key == "codec") {
            option.help =
                "[default: an H.264 or HEVC camera is copied, unless it has any option from here on; else h264]";
        }
        OptionTable::<Self>(Vec::new())
            .section(FILES, |it| it, file_options())
            .section(SOURCES, |it| &mut it.source, source_options())
            .section("Encoding", |it| &mut it.encoding, encoder_options)
            .section("Encoding", |it| &mut it.encoding, vec![keyframe_interval])
            .section("Picture", |it| &mut it.transform, config::picture_options())
            .section(COLOUR, |it| &mut it.overrides, config::colour_options())
            .section(SENSOR, |it| &mut it.overrides.sensor, config::sensor_options())
    }
}

fn file_options() -> Vec<OptionSpec<CameraSettings>> {
    type Spec = OptionSpec<CameraSettings>;
    vec![
        Spec::path("output", "FOLDER", |it, folder| it.segments.folder = folder)
            .short('o')
            .help("The folder to record into, which is made if need be"),
        Spec::word("format", "FORMAT", |it, format| it.segments.format = format)
            .default("mp4")
            .help("The segments' container; both survive a crash"),
        Spec::value("segment", "TIME", values::length, |it, length| it.segments.length = length)
            .default("60")
            .help("The length of a segment, such as 30 or 10m"),
        Spec::value("max-age", "TIME", age, |it, age| it.segments.max_age = Some(age))
            .help("Delete a camera's segments once they are this old, such as 12h or 30d [default: keep them]"),
        Spec::value("max-size", "BYTES", values::bytes, |it, bytes| it.segments.max_bytes = Some(bytes))
            .help("Delete a camera's oldest segments to keep it under this size, such as 500GB [default: keep them]"),
        Spec::value("pre-roll", "TIME", pre_roll, |it, time| it.pre_roll = Some(time)).help(
            "Record only events, each from this long before its trigger (see `vidlane trigger`) [default: 10 with \
             --post-roll]",
        ),
        Spec::value("post-roll", "TIME", values::seconds, |it, time| it.post_roll = Some(time))
            .help("Record only events, each until this long after its last trigger [default: 10 with --pre-roll]"),
        Spec::flag("frame-log", |it| it.frame_log = true)
            .help("Write each frame's time and fate to a file beside its segment"),
        Spec::value("live", "TARGET", parsed, |it, target| it.live.push(target)).syntax(Syntax::Repeated).help(
            "Also send the stream to an rtsp:// or srt:// address, or to an .m3u8 file; {name} is the camera's; may be \
             repeated",
        ),
    ]
}

fn source_options() -> Vec<OptionSpec<SourceOptions>> {
    type Spec = OptionSpec<SourceOptions>;
    let transports = &[("tcp", Protocol::RtspOverTcp), ("udp", Protocol::RtspOverUdp)];
    vec![
        Spec::one_of("transport", "TRANSPORT", transports, |it, transport| it.transport = transport)
            .default("tcp")
            .help("What carries an RTSP camera's packets"),
        Spec::value("timeout", "TIME", values::length, |it, time| it.timeout = time)
            .default("5")
            .help("Reconnect once no picture has come for this long"),
        Spec::value("tls-fingerprint", "SHA256", parsed, |it, fingerprint| it.tls_fingerprints.push(fingerprint))
            .syntax(Syntax::Repeated)
            .help("Trust an rtsps:// or https:// camera whose certificate has this fingerprint; may be repeated"),
        Spec::path("tls-ca", "FILE", |it, file| it.tls_ca = Some(file)).help(
            "Trust the certificates in this PEM or DER file, and those that they have signed [default: the system's \
             authorities]",
        ),
        Spec::flag("no-audio", |it| it.no_audio = true).help("Leave the sound out"),
        Spec::value("input-format", "FORMAT", parsed, |it, coding| it.input_format = Some(coding))
            .help("A pipe's or a V4L2 device's pixel format, such as uyvy422; a device may also have mjpeg"),
        Spec::value("input-size", "WxH", parsed, |it, size| it.input_size = Some(size))
            .help("A pipe's or a V4L2 device's size, such as 1920x1080"),
        Spec::value("input-rate", "FPS", values::rate, |it, rate| it.input_rate = Some(rate))
            .help("Frames a second [default: 30 for a pipe, a device's own, and as measured for a network camera]"),
        Spec::value("input-stride", "BYTES", whole, |it, bytes| it.input_stride = Some(bytes))
            .syntax(Syntax::Signed)
            .help(
                "A pipe's bytes from one row to the next; negative if the bottom row comes first [default: no padding]",
            ),
        Spec::value("queue-depth", "FRAMES", whole, |it, frames| it.queue_depth = Some(frames))
            .help("How many frames may wait for conversion [default: 8]"),
    ]
}

/// 30 may be meant as days and 6M as months; taken for seconds and minutes, they would delete everything.
fn age(text: &str) -> Result<Duration, String> {
    let mut units = text.split(|it: char| !it.is_alphabetic());
    let is_clear = text.ends_with(char::is_alphabetic) && !units.any(|unit| unit.eq_ignore_ascii_case("m"));
    let age = values::length(text).ok().filter(|_| is_clear);
    age.ok_or_else(|| "write an age with its unit, like 90min, 12h, 30d or 6months".into())
}

fn pre_roll(text: &str) -> Result<Duration, String> {
    let time = Some(values::seconds(text)?).filter(|&time| time <= LONGEST_PRE_ROLL);
    time.ok_or_else(|| "it may be 10 minutes at most, as it is held in memory".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_that_could_be_misread_is_refused() {
        assert_eq!(["90min", "30D", "1month"].map(|text| age(text).unwrap().as_secs()), [5400, 2_592_000, 2_630_016]);
        assert!(["30", "6M", "6m", "1y 6m", "0d"].iter().all(|text| age(text).is_err()));
    }
}
