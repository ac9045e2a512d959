//! A camera: its settings, the checks that they get before anything starts, and the report of how it is faring.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use derive_more::Display;
use parking_lot::Mutex;
use smart_default::SmartDefault;

use super::source::Source;
use crate::config::{Encoding, Input, InputOverrides, Output, SegmentListener, Segments, Transform, Triggers};
use crate::demux::v4l2::Coding;
use crate::demux::{Fingerprint, Protocol, Trust};
use crate::media::{MICROSECOND, Rational, Size, SoundFormat};
use crate::os;
use crate::stats::Stats;

/// For a camera that is given only one of its pre-roll and its post-roll.
const USUAL_ROLL: Duration = Duration::from_secs(10);

/// How one camera is read and recorded. It has no `Debug`, as a live target may hold a password.
#[derive(Clone, PartialEq, SmartDefault)]
pub struct CameraSettings {
    /// Their name is the camera's.
    #[default(Segments::new("", ""))]
    pub segments: Segments,
    pub frame_log: bool,
    /// Where the stream is sent as well. `{name}` stands for the camera's name.
    pub live: Vec<String>,
    pub source: SourceOptions,
    #[default(Encoding { keyframe_interval: Duration::from_secs(2), ..Encoding::default() })]
    pub encoding: Encoding,
    pub transform: Transform,
    pub overrides: InputOverrides,
    /// Whether an option for the picture or the encoder was given, be it with its default value.
    pub asks_for_encoding: bool,
    /// With either, only events are recorded.
    pub pre_roll: Option<Duration>,
    pub post_roll: Option<Duration>,
    /// Nothing is recorded. Only the library has such cameras.
    pub is_only_tapped: bool,
}

/// How a source is opened and read.
#[derive(Clone, Debug, PartialEq, SmartDefault)]
pub struct SourceOptions {
    /// For an RTSP camera.
    #[default(Protocol::RtspOverTcp)]
    pub transport: Protocol,
    /// The source is opened again once no picture has come for this long.
    #[default(Duration::from_secs(5))]
    pub timeout: Duration,
    pub no_audio: bool,
    /// For a network camera, as is the file of authorities.
    pub tls_fingerprints: Vec<Fingerprint>,
    pub tls_ca: Option<PathBuf>,
    /// For a pipe or a V4L2 device, as is the size.
    pub input_format: Option<Coding>,
    pub input_size: Option<Size>,
    pub input_rate: Option<Rational>,
    /// For a pipe.
    pub input_stride: Option<isize>,
    pub queue_depth: Option<usize>,
}

/// A recorder's channel: a camera whose settings make sense, and how it is faring.
pub struct Channel {
    pub source: Source,
    pub settings: CameraSettings,
    /// As it was given, to tell whether new settings are of the same camera.
    address: OsString,
    pub(super) trust: Trust,
    pub(super) triggers: Option<Arc<Triggers>>,
    /// It is taken away when the camera ends.
    pub(super) on_finished: Mutex<Option<SegmentListener>>,
    /// Held while a pipeline is being started for it, as it can have only one.
    pub(super) starting: Mutex<()>,
    /// The report, without the counts of the pipeline that is running.
    status: Mutex<(CameraReport, Option<Counts>)>,
}

/// Gives a pipeline's counts.
type Counts = Arc<dyn Fn() -> Stats + Send + Sync>;

/// Why a camera can't be recorded. It never quotes an address.
pub struct CameraError {
    /// The setting that is at fault: `name`, `source`, `tls-ca`, `output` or `live`.
    pub key: &'static str,
    pub text: String,
}

impl Channel {
    /// Checks a camera by itself, and against the `others` of its recorder.
    pub fn new(
        name: &str,
        address: &OsStr,
        mut settings: CameraSettings,
        others: &[Self],
    ) -> Result<Self, CameraError> {
        let is_forbidden = |letter: char| letter.is_control() || "/\\:@".contains(letter);
        if name.is_empty() || name.starts_with('.') || name.contains(is_forbidden) {
            let rule = "it can't be empty, start with a dot or hold / \\ : @";
            return Err(CameraError {
                key: "name",
                text: format!("a camera's name starts its files' names, so {rule}"),
            });
        }
        let fault = |key, text: &str| CameraError { key, text: format!("{name}: {text}") };
        // Some file systems ignore letter case.
        if others.iter().any(|other| other.name().to_lowercase() == name.to_lowercase()) {
            return Err(fault("name", "another camera has this name"));
        }
        settings.segments.name = name.into();

        let source = Source::parse(address, &settings.source).map_err(|text| fault("source", &text))?;
        if let Some(other) = others.iter().find(|other| other.source.competes_with(&source)) {
            return Err(fault("source", &format!("{} already reads this source", other.name())));
        }

        let trust = Trust::new(&settings.source.tls_fingerprints, settings.source.tls_ca.as_deref());
        let trust = trust.map_err(|text| fault("tls-ca", &text))?;

        let folder = &settings.segments.folder;
        if folder.as_os_str().is_empty() && !settings.is_only_tapped {
            return Err(fault("source", "it has no folder to record into (give -o FOLDER, or `output` in the file)"));
        }
        if os::is_standard_stream(folder) || folder.to_string_lossy().contains("://") {
            return Err(fault("output", "the output must be a folder (`live` sends to an address)"));
        }

        for target in std::mem::take(&mut settings.live) {
            // This keeps other words in braces free for later releases.
            if target.replace("{name}", "").contains(['{', '}']) {
                let text = "`live` knows only {name} in braces (in an address, write a brace as %7B or %7D)";
                return Err(fault("live", text));
            }
            let target = target.replace("{name}", name);
            if settings.live.contains(&target) || others.iter().any(|other| other.settings.live.contains(&target)) {
                return Err(fault("live", "its `live` target is already in use (put {name} in it)"));
            }
            settings.live.push(target);
        }
        let report = CameraReport {
            name: name.into(),
            timeout: settings.source.timeout,
            is_only_tapped: settings.is_only_tapped,
            ..CameraReport::default()
        };
        Ok(Self {
            source,
            address: address.into(),
            trust,
            triggers: settings
                .rolls()
                .map(|[before, after]| Triggers::new(before, after, settings.source.timeout).into()),
            on_finished: Mutex::default(),
            settings,
            starting: Mutex::default(),
            status: Mutex::new((report, None)),
        })
    }

    /// Whether it has the same name, source and settings.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.address, &self.settings) == (&other.address, &other.settings)
    }

    /// What its frames are recorded to.
    pub(super) fn output(&self) -> Output {
        Output {
            triggers: self.triggers.clone(),
            on_finished: self.on_finished.lock().clone(),
            ..self.settings.output()
        }
    }

    pub fn name(&self) -> &str {
        &self.settings.segments.name
    }

    /// Whether it is recorded as it comes, provided that it sends H.264 or HEVC.
    pub fn is_copied(&self) -> bool {
        let is_rtsp = matches!(self.source, Source::Network(_, Protocol::RtspOverTcp | Protocol::RtspOverUdp));
        is_rtsp && !self.settings.asks_for_encoding
    }

    /// Never waits for the camera's work.
    pub fn report(&self) -> CameraReport {
        let (mut report, counts) = self.status.lock().clone();
        if let Some(counts) = counts {
            report.add(&counts());
            report.has_pipeline = true;
        }
        report
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut CameraReport) -> T) -> T {
        change(&mut self.status.lock().0)
    }

    pub(super) fn lose(&self, cause: Loss, frames: u64) {
        self.update(|report| report.lost[cause as usize] += frames);
    }

    pub(super) fn remark(&self, text: String) {
        let remarks = &mut self.status.lock().0.remarks;
        if !remarks.contains(&text) {
            remarks.push(text);
        }
    }

    /// Counts with this pipeline from now on. The one before must have finished.
    pub(super) fn follow(&self, pipeline: Option<Counts>) {
        let (report, current) = &mut *self.status.lock();
        if let Some(finished) = std::mem::replace(current, pipeline) {
            report.add(&finished());
        }
    }
}

impl CameraSettings {
    /// The pre-roll and the post-roll, if it records only events.
    pub fn rolls(&self) -> Option<[Duration; 2]> {
        self.pre_roll.or(self.post_roll).map(|_| [self.pre_roll, self.post_roll].map(|roll| roll.unwrap_or(USUAL_ROLL)))
    }

    pub(super) fn output(&self) -> Output {
        let mut output =
            Output::segments(self.segments.clone()).frame_log(self.frame_log).transform(self.transform.clone());
        output.encoding = self.encoding.clone();
        for target in &self.live {
            output = output.tee_live(target);
        }
        output
    }

    /// Completes a source's description of its frames.
    pub(super) fn input(&self, input: Input, rate: Rational, sound: Option<SoundFormat>) -> Input {
        let queue_depth = self.source.queue_depth.unwrap_or(input.queue_depth);
        Input { rate, time_base: MICROSECOND, queue_depth, sound, ..self.overrides.apply(input) }
    }
}

/// Why a frame never reached the pipeline.
#[derive(Clone, Copy)]
pub enum Loss {
    /// The camera, its driver or the network.
    Source,
    Decoder,
    /// The decoder was too far behind.
    Overload,
    /// The pipeline had failed, and the next had not yet started.
    NoPipeline,
}

/// What a camera is doing. It prints as its name in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Display)]
#[display(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CameraState {
    /// No frame has come since it began to connect, or to connect again.
    #[default]
    Connecting,
    /// Frames come, and all is well. That holds between events too, and for a camera that is only tapped.
    Recording,
    /// Connected, with no frame for longer than the timeout.
    Stalled,
    /// Frames come, but can't be written.
    Failing,
    /// It has been stopped, or its source has ended for good.
    Ended,
    /// It has ended, as its settings can't work with its pictures.
    Failed,
}

/// What a camera's thread lets the rest of the recorder know.
#[derive(Clone, Default)]
pub struct CameraReport {
    pub name: String,
    pub timeout: Duration,
    pub is_only_tapped: bool,
    /// For each of [`Loss::NAMES`].
    pub lost: [u64; 4],
    /// Frames that were recorded, though they came with errors.
    pub damaged: u64,
    /// Those that gave a frame.
    pub connections: u64,
    pub is_connected: bool,
    pub has_ended: bool,
    /// Whether the `failure` has ended it.
    pub has_given_up: bool,
    pub latest_frame: Option<Instant>,
    /// Why the latest connection, or attempt at one, ended.
    pub disconnection: Option<String>,
    pub failures: u64,
    /// Why the latest pipeline to fail did so.
    pub failure: Option<String>,
    pub has_pipeline: bool,
    /// Why the pipeline can't write at the moment.
    pub outage: Option<String>,
    /// How many live targets are away.
    pub live_outages: u64,
    /// Warnings, each given once.
    pub remarks: Vec<String>,
    pub decoder: Option<String>,
    pub encoder: Option<String>,
    pub plan: Option<String>,
    pub file: Option<PathBuf>,
    /// How many bytes a pipe or a raw file must pass over when it is opened again.
    pub bookmark: u64,

    // The rest are summed over all of its pipelines.
    pub offered: u64,
    pub encoded: u64,
    pub dropped: u64,
    /// Those of the dropped that found the pipeline full.
    pub refused_full: u64,
    pub failed: u64,
    /// Those that belonged to no event.
    pub idle: u64,
    pub in_flight: u64,
    pub bytes: u64,
    pub files: u64,
    pub missed_live: u64,
    pub lost_samples: u64,
}

impl Loss {
    pub const NAMES: [&str; 4] = ["source", "decoder", "overload", "no_pipeline"];
}

impl CameraReport {
    pub fn state(&self) -> CameraState {
        match self.latest_frame {
            _ if self.has_given_up => CameraState::Failed,
            // Its last file is still being finished.
            _ if self.has_ended && self.has_pipeline && self.outage.is_some() => CameraState::Failing,
            _ if self.has_ended => CameraState::Ended,
            _ if !self.is_connected => CameraState::Connecting,
            _ if !(self.has_pipeline || self.is_only_tapped) || self.outage.is_some() => CameraState::Failing,
            Some(time) if time.elapsed() > self.timeout => CameraState::Stalled,
            _ => CameraState::Recording,
        }
    }

    /// Why it isn't recording, where that is known.
    pub fn trouble(&self) -> Option<&str> {
        match self.state() {
            CameraState::Connecting => self.disconnection.as_deref(),
            CameraState::Failing if self.has_pipeline => self.outage.as_deref(),
            CameraState::Failing | CameraState::Failed => self.failure.as_deref(),
            CameraState::Stalled => Some("its frames have stopped"),
            CameraState::Recording | CameraState::Ended => None,
        }
    }

    /// Whether a frame has been recorded, or would have been at a trigger.
    pub fn has_worked(&self) -> bool {
        self.encoded + self.idle > 0
    }

    pub fn all_lost(&self) -> u64 {
        self.lost.iter().sum()
    }

    fn add(&mut self, stats: &Stats) {
        let output = &stats.outputs[0];
        self.offered += output.offered;
        self.encoded += output.encoded;
        self.dropped += output.dropped;
        self.refused_full += stats.refused.full;
        self.failed += output.failed;
        self.idle += output.idle;
        self.in_flight += output.in_flight;
        self.bytes += output.bytes;
        self.files += output.files;
        self.missed_live += output.tees.iter().map(|tee| tee.missed).sum::<u64>();
        self.lost_samples += stats.sound_refused + output.sound_dropped;
        self.outage = output.outage.as_ref().map(ToString::to_string);
        self.live_outages = output.tees.iter().filter(|tee| tee.outage.is_some()).count() as u64;
        self.encoder = Some(output.encoder.clone());
        self.file = output.file.clone().or(self.file.take());
    }
}
