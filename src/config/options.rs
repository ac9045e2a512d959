//! Options by name, as FFmpeg has `AVOption`s: a table says how each option's text changes a struct of settings. The
//! tables here are those of a transcode, some of which the recorder shares.
//!
//! The command's flags, the recorder's settings file, queued jobs and the library's options by name are all read through
//! these tables. So an option keeps its name and meaning for good.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use derive_setters::Setters;
use smart_default::SmartDefault;

use super::values::{self, number, parsed, whole};
use super::{BackendChoice, Encoding, InputOverrides, RateControl, RawFormat, TranscodeSettings, Transform};
use crate::error::{Error, require};
use crate::media::{NamedFormat, Rational, Sensor, Size, Words};

/// Settings that can be given as named options.
pub trait Options: Default + 'static {
    fn table() -> OptionTable<Self>;
}

/// Options are applied in the table's order, so one may build on another before it.
pub struct OptionTable<T>(pub Vec<OptionSpec<T>>);

/// One option of the settings `T`: how it is written and described, and what it sets.
#[derive(Setters, SmartDefault)]
#[setters(strip_option, generate_private = false)]
pub struct OptionSpec<T> {
    pub key: &'static str,
    pub alias: Option<&'static str>,
    pub short: Option<char>,
    /// What stands for the value in the help. A flag has none.
    pub value_name: Option<&'static str>,
    /// If there are any, the value must be one of these.
    pub words: Vec<&'static str>,
    pub syntax: Syntax,
    /// For the help only. The settings' own `Default` is what holds.
    pub default: Option<&'static str>,
    pub needs: Option<&'static str>,
    pub excludes: &'static [&'static str],
    /// With this word as its value, it can't be combined with an option whose key passes the test.
    pub word_excludes: Option<(&'static str, KeyTest)>,
    pub heading: Option<&'static str>,
    pub help: &'static str,
    #[default(Box::new(|_, _| Ok(())))]
    set: Box<Setter<T>>,
}

type KeyTest = fn(&str) -> bool;
type Setter<T> = dyn Fn(&mut T, &OsStr) -> Result<(), String> + Send + Sync;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Syntax {
    #[default]
    Single,
    Path,
    /// A number that may be negative.
    Signed,
    /// Numbers that may be negative, with commas between them.
    SignedNumbers,
    Repeated,
    /// It may be repeated, and commas separate its values too.
    List,
}

/// An option as it was given.
#[derive(Clone)]
pub struct Entry {
    pub key: &'static str,
    /// A flag has one empty value if it is on, and none if it is off.
    pub values: Vec<OsString>,
    /// Its line, if it comes from a file.
    pub line: Option<usize>,
}

/// A fault in the options.
#[derive(Debug)]
pub struct OptionError {
    pub line: Option<usize>,
    pub text: String,
}

impl<T: 'static> OptionSpec<T> {
    fn new(key: &'static str, set: impl Fn(&mut T, &OsStr) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self { key, set: Box::new(set), ..Default::default() }
    }

    pub fn flag(key: &'static str, store: fn(&mut T)) -> Self {
        Self::new(key, move |settings, _| {
            store(settings);
            Ok(())
        })
    }

    pub fn value<V>(
        key: &'static str,
        value_name: &'static str,
        parse: impl Fn(&str) -> Result<V, String> + Send + Sync + 'static,
        store: impl Fn(&mut T, V) + Send + Sync + 'static,
    ) -> Self {
        let option = Self::new(key, move |settings, text| {
            parse(text.to_str().ok_or("it is not UTF-8")?).map(|value| store(settings, value))
        });
        option.value_name(value_name)
    }

    pub fn path(key: &'static str, value_name: &'static str, store: fn(&mut T, PathBuf)) -> Self {
        let option = Self::new(key, move |settings, path| {
            store(settings, path.into());
            if path.is_empty() { Err("it can't be empty".into()) } else { Ok(()) }
        });
        option.value_name(value_name).syntax(Syntax::Path)
    }

    pub fn word<V: Words>(key: &'static str, value_name: &'static str, store: fn(&mut T, V)) -> Self {
        Self::one_of(key, value_name, V::WORDS, store)
    }

    pub fn one_of<V: Copy + Sync>(
        key: &'static str,
        value_name: &'static str,
        choices: &'static [(&'static str, V)],
        store: fn(&mut T, V),
    ) -> Self {
        let parse = |given: &str| {
            let choice = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(given));
            Ok(choice.expect("`apply` has checked the word").1)
        };
        Self::value(key, value_name, parse, store).words(choices.iter().map(|(word, _)| *word).collect())
    }

    /// Leaves out words that only the library takes.
    pub fn without(mut self, words: &[&str]) -> Self {
        self.words.retain(|word| !words.contains(word));
        self
    }

    /// The same option, for settings that have a `T` as a part.
    fn within<Whole: 'static>(self, part: fn(&mut Whole) -> &mut T) -> OptionSpec<Whole> {
        let Self { key, alias, short, value_name, words, syntax, default, heading, help, set, .. } = self;
        let Self { needs, excludes, word_excludes, .. } = self;
        let set: Box<Setter<Whole>> = Box::new(move |settings, value| set(part(settings), value));
        OptionSpec {
            key,
            alias,
            short,
            value_name,
            words,
            syntax,
            default,
            needs,
            excludes,
            word_excludes,
            heading,
            help,
            set,
        }
    }

    /// An error says what to write instead.
    pub fn apply(&self, settings: &mut T, values: &[OsString]) -> Result<(), String> {
        let Self { syntax, words, .. } = self;
        if values.len() > 1 && !matches!(syntax, Syntax::Repeated | Syntax::List) {
            return Err("it takes one value, not a list".into());
        }
        for value in values {
            if !words.is_empty() && !words.iter().any(|word| value.eq_ignore_ascii_case(word)) {
                return Err(format!("write one of {}", words.join(", ")));
            }
            if *syntax != Syntax::List {
                (self.set)(settings, value)?;
                continue;
            }
            for item in value.to_string_lossy().split(',') {
                (self.set)(settings, item.as_ref())?;
            }
        }
        Ok(())
    }
}

impl<T: Default + 'static> OptionTable<T> {
    /// Adds the options of one part of the settings, under a heading of the help.
    pub fn section<Part: 'static>(
        mut self,
        heading: &'static str,
        part: fn(&mut T) -> &mut Part,
        options: Vec<OptionSpec<Part>>,
    ) -> Self {
        self.0.extend(options.into_iter().map(|option| option.heading(heading).within(part)));
        self
    }

    pub fn find(&self, key: &str) -> Option<&OptionSpec<T>> {
        self.0.iter().find(|option| option.key == key || option.alias == Some(key))
    }

    /// The entries that hold, where each layer overrules those before it.
    pub fn merge(&self, layers: &[&[Entry]]) -> Vec<Entry> {
        let mut merged: Vec<Entry> = Vec::new();
        for entry in layers.iter().copied().flatten() {
            merged.retain(|earlier| !self.clash(earlier, entry));
            merged.push(entry.clone());
        }
        merged
    }

    /// Checks an entry's values, and that it goes with the others of its layer.
    pub fn check(&self, entry: &Entry, others: &[Entry]) -> Result<(), OptionError> {
        if let Some(option) = self.find(entry.key) {
            option.apply(&mut T::default(), &entry.values).map_err(|cause| entry.invalid(&cause))?;
        }
        match others.iter().find(|other| self.clash(other, entry)) {
            Some(other) => Err(entry.invalid(&format!("it can't be combined with `{}` (remove one)", other.key))),
            None => Ok(()),
        }
    }

    /// The default settings, as these entries change them.
    pub fn read(&self, entries: &[Entry]) -> Result<T, OptionError> {
        self.apply(T::default(), entries)
    }

    /// The same, from other settings.
    pub fn apply(&self, mut settings: T, entries: &[Entry]) -> Result<T, OptionError> {
        let given = |key| entries.iter().find(|entry| entry.key == key && !entry.values.is_empty());
        for option in &self.0 {
            let Some(entry) = given(option.key) else { continue };
            if let Some(needed) = option.needs.filter(|&key| given(key).is_none()) {
                return Err(entry.invalid(&format!("it needs `{needed}` as well")));
            }
            if let Some((word, excludes)) = option.word_excludes
                && entry.values.iter().any(|value| value.eq_ignore_ascii_case(word))
                && let Some(other) = entries.iter().find(|other| !other.values.is_empty() && excludes(other.key))
            {
                return Err(other.invalid(&format!("it can't be combined with `{} {word}` (remove one)", option.key)));
            }
            option.apply(&mut settings, &entry.values).map_err(|cause| entry.invalid(&cause))?;
        }
        Ok(settings)
    }

    /// Says which options there are.
    fn listing(&self) -> String {
        const MOST_LISTED: usize = 40;
        let keys: Vec<_> = self.0.iter().map(|option| option.key).collect();
        match keys.len() {
            ..=MOST_LISTED => format!("here there are {}", keys.join(", ")),
            _ if keys.contains(&"segment") => "`vidlane record --help` lists them".into(),
            _ => "`vidlane transcode --help` lists them".into(),
        }
    }

    /// Adds an option that a program has named, in place of an earlier value unless it takes several.
    pub fn add(&self, entries: &mut Vec<Entry>, name: &str, value: &str) -> Result<(), Error> {
        let key = name.replace('_', "-");
        let option = self.find(&key).ok_or_else(|| {
            let nearest = self.0.iter().map(|option| (strsim::osa_distance(option.key, &key), option.key)).min();
            let fix = match (super::counterpart(name), nearest) {
                (Some(counterpart), _) => counterpart.advice.into(),
                (_, Some((..=2, known))) => format!("did you mean `{known}`?"),
                _ => self.listing(),
            };
            Error::config("option", format!("there is no `{name}` ({fix})"))
        })?;
        require!(!value.contains('\0'), "option", "`{key}`: its value has a NUL in it");

        let earlier = entries.extract_if(.., |entry| entry.key == option.key).flat_map(|entry| entry.values);
        let mut entry = Entry { key: option.key, values: earlier.collect(), line: None };
        if !matches!(option.syntax, Syntax::Repeated | Syntax::List) {
            entry.values.clear();
        }
        match (option.value_name, &*value.to_lowercase()) {
            (Some(_), _) => entry.values.push(value.into()),
            (None, "true") => entry.values.push(OsString::new()),
            (None, "false") => {}
            (None, _) => return Err(entry.invalid("write true or false").into()),
        }
        self.check(&entry, entries)?;
        entries.push(entry);
        Ok(())
    }

    fn clash(&self, one: &Entry, other: &Entry) -> bool {
        let excludes = |a: &Entry, b: &Entry| self.find(a.key).is_some_and(|it| it.excludes.contains(&b.key));
        let are_on = !one.values.is_empty() && !other.values.is_empty();
        one.key == other.key || are_on && (excludes(one, other) || excludes(other, one))
    }
}

impl Entry {
    fn invalid(&self, cause: &str) -> OptionError {
        OptionError { line: self.line, text: format!("invalid `{}`: {cause}", self.key) }
    }
}

impl From<OptionError> for Error {
    fn from(error: OptionError) -> Self {
        Self::config("option", error.text.trim_start_matches("invalid "))
    }
}

impl Options for TranscodeSettings {
    /// A queued job carries these, so none may name a file.
    fn table() -> OptionTable<Self> {
        OptionTable(general_options())
            .section("What is kept", |it| it, selection_options())
            .section("What is kept", |it| it, super::tracks::track_options())
            .section("What is kept", |it| it, super::cutting::cutting_options())
            .section("Encoding", |it| it, super::remux::codec_options())
            .section("Encoding", |it| &mut it.encoding, super::remux::other_encoder_options())
            .section("Encoding", |it| &mut it.encoding, tuning_options())
            .section("Picture", |it| &mut it.transform, picture_options())
            .section("Raw input", |it| &mut it.raw, raw_input_options())
            .section("Raw input", |it| it, vec![input_rate_option()])
            .section("What the input's samples mean", |it| &mut it.overrides, colour_options())
            .section("Bayer input", |it| &mut it.overrides.sensor, sensor_options())
    }
}

pub fn backend_option<T: 'static>(store: fn(&mut T, BackendChoice)) -> OptionSpec<T> {
    OptionSpec::word("backend", "BACKEND", store)
        .default("auto")
        .help("Where frames are converted; `gpu` never falls back")
}

fn general_options() -> Vec<OptionSpec<TranscodeSettings>> {
    type Spec = OptionSpec<TranscodeSettings>;
    vec![
        Spec::value("format", "EXTENSION", values::container, |it, container| it.container = Some(container)).help(
            "The container, by its extension or as `hls` [default: the output's extension, mp4 in a folder, and mkv \
             for -]",
        ),
        Spec::value("ladder", "SIZES", values::rung, |it, rung| it.ladder.push(rung))
            .syntax(Syntax::List)
            .excludes(&["size"])
            .help(
                "Make several sizes from one decoding, such as 1080p,720p,360p or, with bit rates, \
                 720p:3M,640x360:800k",
            ),
        Spec::flag("overwrite", |it| it.overwrite = true).short('y').help("Replace an output that exists"),
        Spec::flag("skip-existing", |it| it.skip_existing = true)
            .help("Leave an input alone if its output exists, which resumes a batch"),
        backend_option(|it, backend| it.backend = backend),
        Spec::word("decoder", "DECODER", |it, decoder| it.decoder = decoder)
            .default("auto")
            .help("What decodes the video; `auto` picks the faster, and `nvdec` fails on a video that NVDEC refuses"),
        Spec::flag("strict", |it| it.strict = true)
            .help("Fail on a damaged input, instead of saving what can be decoded"),
    ]
}

fn selection_options() -> Vec<OptionSpec<TranscodeSettings>> {
    type Spec = OptionSpec<TranscodeSettings>;
    let reduced = |rate: Rational| Rational::reduced(rate.num.into(), rate.den.into());
    vec![
        Spec::value("start", "TIME", values::seconds, TranscodeSettings::start_at)
            .help("Begin with the first frame at or after this time, such as 12.5 or 1:02:03"),
        Spec::value("duration", "TIME", values::length, |it, length| it.span = it.span.lasting(length))
            .help("Stop this long after the start"),
        Spec::value("fps", "FPS", values::rate, move |it, rate| it.rate = Some(reduced(rate))).help(
            "Drop and repeat frames for a steady rate, such as 30 or 29.97 [default: every frame, at its own time]",
        ),
        Spec::flag("no-audio", |it| it.no_audio = true).help("Leave the sound out"),
        Spec::word("audio-codec", "CODEC", |it, codec| it.audio_codec = Some(codec))
            .excludes(&["no-audio"])
            .help("[default: a copy where the container's players take it, else aac, or opus in WebM]"),
        Spec::flag("strip-metadata", |it| it.strip_metadata = true)
            .help("Leave out when, where and with what camera it was shot"),
    ]
}

pub fn encoder_options() -> Vec<OptionSpec<Encoding>> {
    type Spec = OptionSpec<Encoding>;
    let hold_constant = |encoding: &mut Encoding| {
        if let RateControl::Bitrate(bits) = encoding.rate_control {
            encoding.rate_control = RateControl::ConstantBitrate(bits);
        }
    };
    vec![
        Spec::word("codec", "CODEC", |it, codec| it.codec = Some(codec))
            .without(&["raw", "rawvideo"])
            .help("[default: h264, or av1 where the container needs it]"),
        Spec::value("encoder", "NAME", |name| Ok(name.into()), |it, encoder| it.encoder = encoder)
            .default("auto")
            .help("`auto`, `nvenc`, `cuda`, or a libavcodec encoder such as libx264; only `auto` falls back"),
        Spec::value("quality", "N", number, |it, quality| it.rate_control = RateControl::Quality(quality))
            .excludes(&["bitrate", "cbr", "qp", "lossless"])
            .help("Constant quality on x264's CRF scale, 1 (best) to 51 [default: 20]"),
        Spec::value("bitrate", "BITS", values::bitrate, |it, bits| it.rate_control = RateControl::Bitrate(bits))
            .excludes(&["qp", "lossless"])
            .help("Bits a second on average, such as 6M"),
        Spec::flag("cbr", hold_constant)
            .needs("bitrate")
            .excludes(&["qp", "lossless"])
            .help("Hold the bit rate constant"),
        Spec::value("qp", "N", whole, |it, qp| it.rate_control = RateControl::Qp(qp))
            .excludes(&["lossless"])
            .help("A constant quantiser: 0 to 51, or to 255 for AV1"),
        Spec::flag("lossless", |it| it.rate_control = RateControl::Lossless)
            .help("Keep every sample, or say what would be lost"),
        Spec::word("preset", "PRESET", |it, preset| it.preset = preset)
            .default("balanced")
            .help("How speed is traded for size"),
        Spec::word("profile", "PROFILE", |it, profile| it.profile = Some(profile))
            .help("The H.264 profile; `baseline` is Constrained Baseline, which WebRTC needs [default: the encoder's]"),
    ]
}

pub fn tuning_options() -> Vec<OptionSpec<Encoding>> {
    type Spec = OptionSpec<Encoding>;
    vec![
        Spec::value("keyframe-interval", "SECONDS", values::seconds, |it, time| it.keyframe_interval = time)
            .help("The longest time between keyframes [default: 5]"),
        Spec::value("b-frames", "N", whole, |it, frames| it.b_frames = Some(frames))
            .help("The most B-frames in a row [default: the preset's]"),
        Spec::value("lookahead", "N", whole, |it, frames| it.lookahead = Some(frames))
            .help("How many frames the encoder looks ahead [default: the preset's]"),
        Spec::flag("low-latency", |it| it.low_latency = true).help("Finish each frame before starting the next"),
        Spec::value("encoder-option", "KEY=VALUE", values::key_and_value, |it, option| it.options.push(option))
            .syntax(Syntax::Repeated)
            .help("An option of a libavcodec encoder, such as tune=film; may be repeated"),
    ]
}

pub fn picture_options() -> Vec<OptionSpec<Transform>> {
    type Spec = OptionSpec<Transform>;
    let flips = &[("horizontal", [true, false]), ("vertical", [false, true]), ("both", [true, true])];
    vec![
        Spec::value("size", "WxH|Np", values::resize, |it, resize| it.resize = Some(resize))
            .help("An exact size such as 1280x720, or a short side such as 720p, which keeps the shape"),
        Spec::word("fit", "HOW", |it, fit| it.fit = Some(fit)).help(
            "Keep the shape in a size of WxH: `inside` it, or filling it by a `crop`, or with black bars to `pad` it",
        ),
        Spec::flag("no-enlarge", |it| it.no_enlarge = true).help("Never scale the picture up"),
        Spec::word("filter", "FILTER", |it, filter| it.filter = filter)
            .default("bicubic")
            .help("How the picture is scaled"),
        Spec::value("crop", "WxH+X+Y", values::rect, |it, crop| it.crop = Some(crop))
            .help("Keep only this size, from column X and row Y, before rotating and scaling"),
        Spec::word("rotate", "DEGREES", |it, rotation| it.rotation = rotation).help("Turn clockwise"),
        Spec::one_of("flip", "AXIS", flips, |it, flips| it.flips = flips).help("Mirror, after rotating"),
        Spec::word("deinterlace", "MODE", |it, mode| it.deinterlace = mode).default("auto").help(
            "`auto` makes a picture of each frame that is tagged as interlaced, `frame` of every frame, and `field` of \
             each field, which doubles the rate",
        ),
        Spec::word("output-matrix", "MATRIX", |it, matrix| it.matrix = Some(matrix))
            .help("[default: the source's, and bt709 for RGB and Bayer]"),
        Spec::word("output-range", "RANGE", |it, range| it.range = Some(range))
            .help("[default: limited, and the source's with --lossless]"),
        Spec::one_of("depth", "BITS", &[("8", 8), ("10", 10)], |it, bits| it.depth = Some(bits)).help(
            "Bits per sample [default: 8, but HEVC and AV1 keep 10 of a deeper source, and --lossless keeps all]",
        ),
        Spec::word("chroma", "CHROMA", |it, chroma| it.chroma = Some(chroma))
            .help("[default: 420, and the source's with --lossless]"),
        Spec::word("tone-map", "WHEN", |it, when| it.tone_mapping = when)
            .default("auto")
            .help("When HDR becomes SDR; `auto` keeps it in 10-bit HEVC and AV1, and with --lossless"),
        Spec::value("hdr-peak", "NITS", number, |it, nits| it.hdr_peak = Some(nits)).help(
            "The brightness of a PQ source that tone mapping takes to white [default: the file's brightest pixel, else \
             its mastering display's peak, else 1000]",
        ),
        Spec::flag("no-dither", |it| it.no_dither = true).help("Round to the nearest code when the depth drops"),
        Spec::flag("no-demosaic", |it| it.demosaic = Some(false))
            .help("Keep a Bayer mosaic as a grey picture, as --lossless does"),
        Spec::flag("demosaic", |it| it.demosaic = Some(true))
            .excludes(&["no-demosaic"])
            .help("Make colour of a Bayer mosaic even with --lossless"),
    ]
}

/// The pixel format comes first, and the others fill in the rest.
fn raw_input_options() -> Vec<OptionSpec<Option<RawFormat>>> {
    type Spec = OptionSpec<Option<RawFormat>>;
    let no_size = Size::new(0, 0);
    let unsized_format = move |NamedFormat { pixels, tags }| RawFormat {
        pixels,
        tags,
        size: no_size,
        rate: Rational::new(30, 1),
        stride: None,
    };
    vec![
        Spec::value("input-format", "FORMAT", parsed, move |it, named| *it = Some(unsized_format(named)))
            .needs("input-size")
            .help("The pixel format, by its FFmpeg, V4L2 or GenICam name, such as uyvy422"),
        Spec::value("input-size", "WxH", parsed, |it, size| *it = it.map(|raw| RawFormat { size, ..raw }))
            .needs("input-format")
            .help("Such as 1920x1080"),
        Spec::value("input-stride", "BYTES", whole, |it, bytes| {
            *it = it.map(|raw| RawFormat { stride: Some(bytes), ..raw })
        })
        .syntax(Syntax::Signed)
        .needs("input-format")
        .help("Bytes from one row to the next; negative if the bottom row comes first [default: no padding]"),
    ]
}

fn input_rate_option() -> OptionSpec<TranscodeSettings> {
    let store = |settings: &mut TranscodeSettings, rate| {
        settings.input_rate = Some(rate);
        settings.raw = settings.raw.map(|raw| RawFormat { rate, ..raw });
    };
    OptionSpec::value("input-rate", "FPS", values::rate, store)
        .help("Frames a second of raw frames or numbered images, such as 60, 29.97 or 30000/1001 [default: 30]")
}

pub fn colour_options() -> Vec<OptionSpec<InputOverrides>> {
    type Spec = OptionSpec<InputOverrides>;
    vec![
        Spec::word("input-matrix", "MATRIX", |it, matrix| it.tags.matrix = Some(matrix))
            .help("[default: the file's tag, else bt601 below 720 lines and bt709 from there]"),
        Spec::word("input-range", "RANGE", |it, range| it.tags.range = Some(range))
            .help("[default: the file's tag, else limited for YUV and full for the rest]"),
        Spec::word("input-primaries", "PRIMARIES", |it, primaries| it.tags.primaries = Some(primaries))
            .help("[default: the file's tag, else those that go with the matrix]"),
        Spec::word("input-transfer", "CURVE", |it, transfer| it.tags.transfer = Some(transfer))
            .help("`pq` and `hlg` are HDR [default: the file's tag, else bt709]"),
        Spec::word("input-siting", "SITING", |it, siting| it.tags.siting = Some(siting))
            .help("Where subsampled chroma sits [default: the file's tag, else left]"),
        Spec::word("input-bayer-pattern", "PATTERN", |it, pattern| it.pattern = Some(pattern))
            .help("Take a grey video for a Bayer mosaic with these top left four pixels [default: the file's tag]"),
        Spec::word("input-field-order", "ORDER", |it, order| it.fields = Some(order))
            .without(&["top-first", "bottom-first"])
            .help(
                "Whether it is interlaced, with the top or the bottom field first [default: the file's tag, else \
                 progressive]",
            ),
    ]
}

pub fn sensor_options() -> Vec<OptionSpec<Sensor>> {
    type Spec = OptionSpec<Sensor>;
    vec![
        Spec::value("black-level", "CODE", whole, |it, code| it.black_level = code)
            .help("The code value that the sensor gives in the dark [default: 0]"),
        Spec::value("white-balance", "R,G,B", values::numbers, |it, gains| it.gains = gains)
            .help("Gains for red, green and blue, such as 1.9,1,1.6"),
        Spec::value("colour-matrix", "N,N,...", values::numbers::<9>, |it, rows| it.matrix = bytemuck::cast(rows))
            .alias("color-matrix")
            .syntax(Syntax::SignedNumbers)
            .help("Nine numbers, row by row, from the sensor's colours to the picture's"),
        Spec::value("curve", "CURVE", values::curve, |it, curve| it.curve = curve)
            .help("What encodes the sensor's linear light: none, srgb, bt709, or a gamma such as 2.2 [default: none]"),
    ]
}
