//! `vidlane transcode`.

mod args;
pub mod batch;
mod job_args;
mod single;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
pub use args::Args;
pub use job_args::JobArgs;
use serde_json::json;
use vidlane::internal::jobs::transcode::Report;
use vidlane::{Engine, Error};

use crate::terminal::{self, Terminal};

pub fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let names_a_folder = args.output.is_dir() || args.output.as_os_str().as_encoded_bytes().ends_with(b"/");
    match &args.inputs[..] {
        [input] if !input.is_dir() && !names_a_folder => single::run(input, &args, terminal),
        _ => batch::run(&args, terminal),
    }
}

/// How one input fared.
struct Ending<'a> {
    input: &'a Path,
    output: &'a Path,
    engine: Option<&'a Engine>,
    report: &'a Report,
    error: Option<&'a Error>,
    time: Duration,
}

impl Ending<'_> {
    /// Prints what standard output is due: the line of JSON, or a dry run's plan.
    fn print(&self, args: &Args) -> Result<()> {
        let report = self.report;
        let plan = report.plan.as_ref().filter(|_| args.dry_run);
        if !args.json {
            return plan.map_or(Ok(()), |plan| terminal::print(plan));
        }
        let line = json!({
            "input": self.input.to_string_lossy(),
            "output": self.output.to_string_lossy(),
            "ok": self.error.is_none(),
            "error": self.error.map(ToString::to_string),
            "skipped": report.skipped,
            "frames": report.frames,
            "dropped": report.dropped,
            "seconds": self.time.as_millis() as f64 / 1000.0,
            "backend": self.engine.map(|engine| if engine.uses_gpu() { "gpu" } else { "cpu" }),
            "decoder": report.decoder,
            "encoder": report.encoder,
            "files": report.files.iter().map(|path| path.to_string_lossy()).collect::<Vec<_>>(),
            "warnings": report.warnings,
            "plan": plan,
        });
        terminal::print(&line.to_string())
    }
}

/// The plan with `--verbose`, and otherwise a line on what does the work. `None` until that is settled.
fn announcement(report: &Report, engine: &Engine, terminal: &Terminal) -> Option<String> {
    let (encoder, reason) = report.encoder.as_ref().zip(report.reason.as_ref())?;
    let place = if engine.uses_gpu() { "GPU" } else { "CPU" };
    let line = || format!("converting on the {place}; encoder: {encoder}, because {reason}");
    Some(report.plan.clone().filter(|_| terminal.verbose).unwrap_or_else(line))
}
