//! From the settings file and the command line to a list of cameras, with every fault found before anything starts.
//!
//! Each option is both a flag and a key of the file, so its name is a stored format. No error quotes a line or a value,
//! as either may hold a password.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow};
use tempfile::TempDir;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::Args;
use crate::cli::WrongUsage;
use crate::cli::flags::GPUS_HELP;
use crate::config::values::{self, whole};
use crate::config::{self, BackendChoice, Entry, OptionError, OptionSpec, OptionTable, Options, Syntax};
use crate::engine::Engine;
use crate::error::Error;
use crate::os;
use crate::record::{CameraSettings, Channel};

/// Later releases may add keys. One that changes the meaning of a key must raise this, and still read the old files.
const VERSION: &str = "1";
/// Far more than any list of cameras needs.
const LARGEST_FILE: u64 = 4 << 20;
const CAMERA_HEADING: &str = "start each camera with [[camera]], in double brackets";

pub struct RecordSettings {
    pub recorder: RecorderOptions,
    pub cameras: Vec<Channel>,
    /// What each camera's settings were read from.
    entries: Vec<Vec<Entry>>,
}

#[derive(Default)]
struct SettingsFile {
    recorder: Vec<Entry>,
    /// What holds for each camera that doesn't say otherwise.
    defaults: Vec<Entry>,
    /// Each has a `source`, and may have a `name`, beside its options.
    cameras: Vec<Vec<Entry>>,
}

impl RecordSettings {
    pub fn load(args: &Args) -> Result<Self, WrongUsage> {
        let text = args.config.as_deref().map(read_text).transpose()?.unwrap_or_default();
        let parser = Parser { text: &text, recorder: RecorderOptions::table(), camera: CameraSettings::table() };
        parser.file().and_then(|file| Self::merge(file, args)).map_err(|error| locate(error, args))
    }

    /// The command line overrules a camera's own options, and those overrule the file's defaults.
    fn merge(mut file: SettingsFile, args: &Args) -> Result<Self, OptionError> {
        let table = RecorderOptions::table();
        let recorder = table.read(&table.merge(&[&file.recorder, &args.recorder.entries]))?;
        let mut settings = Self { recorder, cameras: Vec::new(), entries: Vec::new() };

        let table = CameraSettings::table();
        file.cameras.extend(args.sources.iter().map(|source| camera_argument(source)));
        for own in &file.cameras {
            let mut entries = table.merge(&[&file.defaults, own, &args.camera.entries]);
            for entry in &mut entries {
                let is_path = table.find(entry.key).is_some_and(|option| option.syntax == Syntax::Path);
                if is_path || matches!(entry.key, "source" | "live") {
                    expand_home(entry)?;
                }
            }
            let find = |key| entries.iter().find(|entry| entry.key == key);
            let source = find("source").expect("every camera has one");
            let unnamed = format!("cam{}", settings.cameras.len() + 1);
            let name = find("name").map_or(unnamed.into(), |name| name.values[0].to_string_lossy());
            let camera = Channel::new(&name, &source.values[0], CameraSettings::read(&entries)?, &settings.cameras);
            let line_of = |key| find(key).unwrap_or(source).line;
            let camera = camera.map_err(|error| OptionError { line: line_of(error.key), text: error.text })?;
            settings.cameras.push(camera);
            settings.entries.push(entries);
        }
        if settings.cameras.is_empty() {
            return Err(at(1, "it lists no camera (start each with [[camera]], and give it a `source`)"));
        }
        Ok(settings)
    }

    /// Tries the conversion, the encoder and the folder of each camera that `is_new`, and names the line of a setting that
    /// is refused. Unless it `may_write`, a folder is only looked at.
    pub fn try_out(
        &self,
        engine: &Engine,
        args: &Args,
        may_write: bool,
        is_new: impl Fn(&Channel) -> bool,
    ) -> anyhow::Result<()> {
        for (camera, entries) in self.cameras.iter().zip(&self.entries).filter(|(camera, _)| is_new(camera)) {
            let scratch = (!may_write).then(TempDir::new).transpose().context("can't make a temporary folder")?;
            let try_out = |()| camera.try_out(engine, scratch.as_ref().map(TempDir::path));
            let Err(error) = camera.check_playlist_folders().and_then(try_out) else { continue };
            let blame = |keys: &str| {
                let entry = keys.split(' ').find_map(|key| entries.iter().find(|entry| entry.key.starts_with(key)));
                let text = format!("{}: {error}", camera.name());
                locate(OptionError { line: entry.and_then(|entry| entry.line), text }, args)
            };
            return Err(match error {
                Error::Config { field, .. } => blame(field).into(),
                _ if camera.is_wrong_for_its_encoder(&error, engine) => blame("encoder codec").into(),
                // The machine is at fault here, so the exit status is not that of wrong usage.
                Error::Unavailable(_) | Error::Encoder { .. } => anyhow!("{}", blame("encoder codec")),
                _ => anyhow!(error).context(camera.name().to_owned()),
            });
        }
        Ok(())
    }
}

fn locate(error: OptionError, args: &Args) -> WrongUsage {
    match (&args.config, error.line) {
        (Some(path), Some(line)) => WrongUsage(format!("{}, line {line}: {}", path.display(), error.text)),
        _ => WrongUsage(error.text),
    }
}

/// No shell has seen a file's values, or expands the `~` in `--output=~/video`.
fn expand_home(entry: &mut Entry) -> Result<(), OptionError> {
    for value in &mut entry.values {
        let device = value.to_str().and_then(|text| text.split_once(':'));
        let device = device.filter(|(scheme, _)| entry.key == "source" && scheme.eq_ignore_ascii_case("v4l2"));
        let path = os::expand_home(device.map_or(Path::new(value), |(_, path)| Path::new(path)))
            .map_err(|cause| OptionError { line: entry.line, text: format!("invalid `{}`: {cause}", entry.key) })?;
        *value = OsString::from(if device.is_some() { "v4l2:" } else { "" });
        value.push(path);
    }
    Ok(())
}

/// Reads `SOURCE` or `NAME=SOURCE`.
fn camera_argument(argument: &OsStr) -> Vec<Entry> {
    let entry = |key, value: &OsStr| Entry { key, values: vec![value.into()], line: None };
    let named = argument.to_str().and_then(|text| text.split_once('='));
    match named.filter(|(name, _)| !name.contains([':', '/', '?', '@'])) {
        Some((name, source)) => vec![entry("name", name.as_ref()), entry("source", source.as_ref())],
        None => vec![entry("source", argument)],
    }
}

/// Takes UTF-8, or UTF-16 with its byte-order mark, and any line ends. Other bytes become U+FFFD, which does no harm in
/// a comment.
fn read_text(path: &Path) -> Result<String, WrongUsage> {
    let refusal = |cause: &str| WrongUsage(format!("can't read {}: {cause}", path.display()));
    let mut bytes = Vec::new();
    let length = File::open(path).and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes));
    if length.map_err(|cause| refusal(&cause.to_string()))? as u64 >= LARGEST_FILE {
        return Err(refusal("it is too large to be a list of cameras"));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.trim_end_matches(['\0', '\u{1a}']);
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n"))
}

struct Parser<'a> {
    text: &'a str,
    recorder: OptionTable<RecorderOptions>,
    camera: OptionTable<CameraSettings>,
}

/// A key, in the spelling of the flags, with its value and line.
struct Field<'a> {
    key: String,
    value: &'a DeValue<'a>,
    line: usize,
}

impl Parser<'_> {
    fn file(&self) -> Result<SettingsFile, OptionError> {
        let (table, errors) = DeTable::parse_recoverable(self.text);
        // The manual allows words in any letter case. The parser objects to `True`, but reads it.
        let is_boolean = |word: &str| word.eq_ignore_ascii_case("true") || word.eq_ignore_ascii_case("false");
        let is_harmless = |error: &toml::de::Error| {
            error.message().contains("boolean") && error.span().and_then(|it| self.text.get(it)).is_some_and(is_boolean)
        };
        let errors = errors.iter().filter(|error| !is_harmless(error));
        if let Some(error) = errors.min_by_key(|error| self.line_of(error.span().unwrap_or_default())) {
            return Err(self.syntax_error(error));
        }

        let mut file = SettingsFile::default();
        let fields = self.fields(table.get_ref())?;
        // First, as a later version's keys would only cause misleading errors.
        if let Some(version) = fields.iter().find(|field| field.key == "version")
            && version.text(version.value)? != VERSION
        {
            let cause = format!("this release reads version {VERSION} (is the file for a newer one?)");
            return Err(version.invalid(&cause));
        }
        for field in fields {
            match (&*field.key, field.value) {
                ("version", _) => {}
                ("camera", DeValue::Array(cameras)) => {
                    file.cameras = cameras.iter().map(|camera| self.camera(camera)).collect::<Result<_, _>>()?;
                }
                ("camera", _) => return Err(at(field.line, CAMERA_HEADING)),
                ("name" | "source", _) => return Err(field.invalid("it belongs under a [[camera]] heading")),
                (key, _) if self.recorder.find(key).is_some() => field.add_to(&mut file.recorder, &self.recorder)?,
                (key, _) if self.camera.find(key).is_some() => field.add_to(&mut file.defaults, &self.camera)?,
                _ => return Err(self.unknown(&field)),
            }
        }
        Ok(file)
    }

    fn syntax_error(&self, error: &toml::de::Error) -> OptionError {
        let line = self.line_of(error.span().unwrap_or_default());
        let whole_line = self.text.lines().nth(line - 1).unwrap_or_default();
        let advice = match error.message() {
            _ if self.text.contains('\0') => " (save the file as UTF-8, or as UTF-16 with a byte-order mark)",
            _ if whole_line.contains('\u{a0}') => " (replace the line's no-break spaces with plain ones)",
            _ if whole_line.contains(['“', '”', '‘', '’', '„']) => " (use straight quotes)",
            words if words.contains("escape") => " (put text with backslashes in single quotes)",
            words if words.contains("number") || words.contains("float") => " (put text such as \"30d\" in quotes)",
            _ => "",
        };
        at(line, format!("this is not TOML: {}{advice}", error.message()))
    }

    fn camera(&self, table: &Spanned<DeValue<'_>>) -> Result<Vec<Entry>, OptionError> {
        let line = self.line_of(table.span());
        let table = table.get_ref().as_table().ok_or(at(line, CAMERA_HEADING))?;
        let mut entries = Vec::new();
        for field in self.fields(table)? {
            match &*field.key {
                "name" => entries.push(field.entry("name", vec![field.text(field.value)?])),
                "source" => entries.push(field.entry("source", vec![field.text(field.value)?])),
                key if self.camera.find(key).is_some() => field.add_to(&mut entries, &self.camera)?,
                key if key == "version" || self.recorder.find(key).is_some() => {
                    return Err(field.invalid("it is for the whole recorder (move it above the first [[camera]])"));
                }
                _ => return Err(self.unknown(&field)),
            }
        }
        let has_source = entries.iter().any(|entry| entry.key == "source");
        if has_source { Ok(entries) } else { Err(at(line, "this camera has no `source`")) }
    }

    fn line_of(&self, span: Range<usize>) -> usize {
        1 + self.text.bytes().take(span.start).filter(|&byte| byte == b'\n').count()
    }

    /// In the file's order.
    fn fields<'a>(&self, table: &'a DeTable<'a>) -> Result<Vec<Field<'a>>, OptionError> {
        let mut fields: Vec<Field<'a>> = Vec::new();
        for (key, value) in table {
            let line = self.line_of(key.span());
            fields.push(Field { key: key.get_ref().to_lowercase().replace('_', "-"), value: value.get_ref(), line });
        }
        fields.sort_by_key(|field| field.line);
        for (number, field) in fields.iter().enumerate() {
            if let Some(twin) = fields[..number].iter().find(|earlier| earlier.key == field.key) {
                return Err(field.invalid(&format!("line {} has it in another spelling", twin.line)));
            }
        }
        Ok(fields)
    }

    fn unknown(&self, field: &Field<'_>) -> OptionError {
        let key = match &*field.key {
            "url" | "uri" | "address" | "device" | "input" => "source",
            "folder" | "directory" | "path" => "output",
            key => key,
        };
        let mut known = vec!["version", "camera", "name", "source"];
        known.extend(self.recorder.0.iter().map(|option| option.key));
        known.extend(self.camera.0.iter().map(|option| option.key));
        let likeness =
            |known: &&str| strsim::jaro_winkler(known, key) + strsim::normalized_damerau_levenshtein(known, key);
        let nearest = known.into_iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        at(field.line, format!("`{}` is unknown; did you mean `{}`?", field.key, nearest.unwrap_or_default()))
    }
}

impl Field<'_> {
    fn add_to<T: Options>(&self, entries: &mut Vec<Entry>, table: &OptionTable<T>) -> Result<(), OptionError> {
        let option = table.find(&self.key).expect("the key is known");
        let mut texts = match self.value {
            _ if option.value_name.is_none() => Vec::from_iter(self.switch()?.then(String::new)),
            DeValue::Array(items) => items.iter().map(|item| self.text(item.get_ref())).collect::<Result<_, _>>()?,
            value => vec![self.text(value)?],
        };
        // A value such as R,G,B may be written as a list.
        if option.value_name.is_some_and(|name| name.contains(',')) && !texts.is_empty() {
            texts = vec![texts.join(",")];
        }
        let entry = self.entry(option.key, texts);
        table.check(&entry, entries)?;
        entries.push(entry);
        Ok(())
    }

    fn entry(&self, key: &'static str, texts: Vec<String>) -> Entry {
        Entry { key, values: texts.into_iter().map(OsString::from).collect(), line: Some(self.line) }
    }

    fn switch(&self) -> Result<bool, OptionError> {
        match &*self.text(self.value)?.to_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            _ => Err(self.invalid("write true or false")),
        }
    }

    /// Of its value, or of an item in that.
    fn text(&self, value: &DeValue<'_>) -> Result<String, OptionError> {
        match value {
            DeValue::String(text) if text.contains('\u{fffd}') => Err(self.invalid("save the file as UTF-8")),
            DeValue::String(text) => Ok(text.trim().to_owned()),
            // 0x10 is a number to TOML, and a size to whoever forgot the quotes.
            DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str().to_owned()),
            DeValue::Float(number) => Ok(number.as_str().to_owned()),
            DeValue::Boolean(is_on) => Ok(is_on.to_string()),
            DeValue::Array(_) | DeValue::Table(_) => Err(self.invalid("it takes one value, not a list or a table")),
            _ => Err(self.invalid("put it in quotes")),
        }
    }

    fn invalid(&self, cause: &str) -> OptionError {
        at(self.line, format!("invalid `{}`: {cause}", self.key))
    }
}

fn at(line: usize, text: impl Into<String>) -> OptionError {
    OptionError { line: Some(line), text: text.into() }
}

#[derive(Clone, Default, PartialEq)]
pub struct RecorderOptions {
    pub backend: BackendChoice,
    pub gpus: Vec<u32>,
    pub metrics: Option<SocketAddr>,
    pub duration: Option<Duration>,
    pub total_size: Option<u64>,
}

impl Options for RecorderOptions {
    fn table() -> OptionTable<Self> {
        type Spec = OptionSpec<RecorderOptions>;
        let options = vec![
            config::backend_option(|it: &mut Self, backend| it.backend = backend),
            Spec::value("gpu", "N,...", whole, |it, gpu| it.gpus.push(gpu)).syntax(Syntax::List).help(GPUS_HELP),
            Spec::value("metrics", "PORT", listening_address, |it, address| it.metrics = Some(address)).help(
                "Serve /metrics and /health over HTTP: on loopback for a bare port, such as 9464, or else at \
                 ADDRESS:PORT",
            ),
            Spec::value("duration", "TIME", values::length, |it, time| it.duration = Some(time))
                .help("Stop after this long, such as 90 or 8h [default: never]"),
            Spec::value("total-size", "BYTES", values::bytes, |it, bytes| it.total_size = Some(bytes)).help(
                "Delete the oldest segments of all the cameras to keep them under this size together, such as 4TB",
            ),
        ];
        OptionTable(Vec::new()).section("The whole recorder", |it| it, options)
    }
}

/// Only an address that is spelled out reaches beyond this machine.
fn listening_address(text: &str) -> Result<SocketAddr, String> {
    let lower = text.to_lowercase();
    let port = lower.strip_prefix("localhost:").or(lower.strip_prefix(':')).unwrap_or(&lower).parse::<u16>();
    port.map(|port| (Ipv4Addr::LOCALHOST, port).into())
        .or_else(|_| text.parse())
        .map_err(|_| "write a port like 9464, or an address like 192.168.1.5:9464".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::TranscodeSettings;

    #[test]
    fn the_defaults_in_the_help_are_the_real_ones() {
        fn check<T: Options + PartialEq>() {
            for option in T::table().0 {
                let mut settings = T::default();
                option.apply(&mut settings, &Vec::from_iter(option.default.map(Into::into))).unwrap();
                assert!(settings == T::default(), "{}", option.key);
            }
        }
        check::<RecorderOptions>();
        check::<CameraSettings>();
        check::<TranscodeSettings>();
    }

    #[test]
    fn metrics_stay_on_loopback_unless_an_address_is_given() {
        for text in ["9464", ":9464", "LocalHost:9464", "127.0.0.1:9464"] {
            assert_eq!(listening_address(text).unwrap().to_string(), "127.0.0.1:9464");
        }
        assert_eq!(listening_address("[::1]:9464").unwrap().to_string(), "[::1]:9464");
        assert!(["", "70000", "127.0.0.1", "yes"].iter().all(|text| listening_address(text).is_err()));
    }
}
