//! Transcodes one file. A file is just one more source for a pipeline: one that waits when the pipeline is full.

mod media;
mod raw;

use std::io;
use std::path::{Path, PathBuf};

pub use raw::RawFormat;

use self::media::MediaSource;
use self::raw::RawSource;
use crate::av::{Extras, Orientation};
use crate::config::{Destination, Input, Output};
use crate::engine::{Engine, Wiring};
use crate::error::{Error, Result};
use crate::os::{self, Draft, Interruptible, Signal};
use crate::pipeline::{Feed, Pipeline, Refused, TrackFeed};
use crate::plan::Container;

/// What the user says about the input's frames, which overrules what the file says.
pub type Overrides = Box<dyn Fn(Input) -> Input + Send>;

/// One input, and the file to make of it.
pub struct Transcode {
    /// `-` is standard input.
    pub input: PathBuf,
    /// For an input that is nothing but frames.
    pub raw: Option<RawFormat>,
    pub overrides: Overrides,
    pub output: Output,
    /// Fails on a damaged input, where it would otherwise warn.
    pub strict: bool,
    /// Stops once the plan is known, and writes nothing.
    pub dry_run: bool,
}

/// What a transcode did, or had done when it failed.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub decoder: Option<String>,
    pub encoder: Option<String>,
    /// Why that encoder.
    pub reason: Option<String>,
    pub plan: Option<String>,
    /// About how many frames the input has, if that is known.
    pub expected_frames: Option<u64>,
    pub frames: u64,
    pub dropped: u64,
    pub bytes: u64,
    /// What was left out, and what was damaged.
    pub warnings: Vec<String>,
}

/// Where a transcode's frames come from.
trait Source {
    /// Sends the next frame, and whatever comes with it. Returns `false` at the end.
    fn send_next(&mut self, feed: &mut Feed, tracks: &TrackFeed) -> Result<bool>;

    /// What has been wrong with the input so far, a line each.
    fn damage(&self) -> Vec<String>;
}

/// A source, and what is known once it is open.
struct Opened {
    source: Box<dyn Source>,
    input: Input,
    orientation: Orientation,
    extras: Extras,
    decoder: String,
    expected_frames: Option<u64>,
    plan: Vec<String>,
    left_out: Vec<String>,
}

impl Transcode {
    /// Runs until done or until `stop` is raised. `watch` sees the report once it has a plan, and after each frame.
    pub fn run(
        self,
        engine: &Engine,
        stop: &Signal,
        report: &mut Report,
        watch: &mut dyn FnMut(&Report),
    ) -> Result<()> {
        let Self { input: path, raw, overrides, output, strict, dry_run } = self;
        let container = check_output(&path, &output)?;
        let file = open_input(&path, stop)?;
        let opened = match raw {
            Some(format) => RawSource::open(&path, file, format, &overrides)?,
            None => MediaSource::open(&path, file, container, overrides, stop)?,
        };
        let Opened { mut source, input, orientation, extras, decoder, expected_frames, plan, left_out } = opened;
        (report.decoder, report.expected_frames) = (Some(decoder), expected_frames);

        let transform = output.transform.clone().upright(orientation.quarter_turns, orientation.mirrored);
        let output = output.transform(transform);
        let prepared = engine.prepare(input, vec![Wiring::from(output).transcode(extras)])?;
        let (encoder, reason) = prepared.encoder(0);
        (report.encoder, report.reason) = (Some(encoder.to_owned()), Some(reason.to_owned()));
        let steps: String = plan.iter().map(|step| format!("\n  {step}")).collect();
        report.plan = Some(format!("source   {}{steps}\n{prepared}", path.display()));
        report.warnings = left_out.into_iter().chain(prepared.warnings().cloned()).collect();
        watch(report);
        if dry_run {
            return Ok(());
        }

        let (mut feed, pipeline, tracks) = prepared.start(stop.clone())?;
        let running = DiscardUnlessFinished(pipeline);
        let mut outcome = Ok(true);
        while matches!(outcome, Ok(true)) {
            outcome = source.send_next(&mut feed, &tracks[0]);
            if strict && let Some(fault) = source.damage().first() {
                outcome = Err(Error::input(&path, format!("{fault} (without --strict, the rest is saved)")));
            }
            report.count(&running.0);
            watch(report);
        }
        let outcome = match outcome {
            // The feed closes when the output fails, and then the pipeline has the cause.
            Ok(_) | Err(Error::Aborted) => running.0.finish().map(drop),
            Err(error) => Err(error),
        };
        running.0.abort();
        report.count(&running.0);
        if !strict {
            report.warnings.extend(source.damage().iter().map(|fault| format!("the input is damaged: {fault}")));
        }
        outcome
    }
}

impl Report {
    fn count(&mut self, pipeline: &Pipeline) {
        let output = &pipeline.stats().outputs[0];
        (self.frames, self.dropped, self.bytes) = (output.encoded, output.dropped + output.failed, output.bytes);
    }
}

/// Keeps even a panic from publishing half a transcode, as dropping a pipeline would.
struct DiscardUnlessFinished(Pipeline);

impl Drop for DiscardUnlessFinished {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Refuses an output before any time is spent on its input.
fn check_output(input: &Path, output: &Output) -> Result<Container> {
    let Destination::File(path) = &output.destination else {
        return Err(Error::config("output", "a transcode writes a file"));
    };
    if os::is_same_file(input, path) {
        return Err(Error::output(path, "it is the input, which is never overwritten (choose another name)"));
    }
    Draft::check(path, output.overwrite)?;
    Container::of(path)
}

fn open_input(path: &Path, stop: &Signal) -> Result<Interruptible> {
    if path.is_dir() {
        return Err(Error::input(path, "it is a folder (name a file)"));
    }
    let file = Interruptible::reader(path, stop).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound => Error::input(path, "there is no such file (check the name)"),
        _ => Error::input(path, cause.to_string()),
    })?;
    if file.length() == Some(0) {
        return Err(Error::input(path, "it is empty"));
    }
    Ok(file)
}

/// A waiting source is refused only for a bad frame, or when the pipeline has ended.
fn refusal(path: &Path, refused: Refused) -> Error {
    match refused {
        Refused::BadFrame(bad) => Error::input(path, bad.to_string()),
        Refused::Full | Refused::Closed => Error::Aborted,
    }
}
