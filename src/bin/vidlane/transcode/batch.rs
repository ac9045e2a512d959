//! Many inputs into a folder, with a bar for all of them and a summary.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use vidlane::internal::jobs::batch::{Batch, Event, Finished, default_jobs};
use vidlane::internal::jobs::transcode::Settings;
use vidlane::{Engine, Error};

use super::{Args, Ending, announcement};
use crate::terminal::{self, Terminal};

pub fn run(args: &Args, terminal: &Terminal) -> Result<()> {
    let started = Instant::now();
    let (batch, passed_over) = gather(&args.inputs, &args.output, args.settings())?;
    let engines = args.engines()?;
    let (files, bytes) = (batch.items.len(), batch.items.iter().map(|item| item.bytes).sum());
    let bar = bar(bytes, terminal);
    let (mut summary, mut printed) = (Summary::default(), Ok(()));
    let jobs = args.jobs.map_or_else(default_jobs, usize::from);
    let outcome = batch.run(&engines, jobs, &terminal.stop, &mut |event| match event {
        Event::Progress { bytes } => {
            bar.set_message(format!("{} of {files} files", summary.ended()));
            bar.set_position(bytes);
        }
        Event::Waiting => bar.suspend(|| terminal.say("every NVENC session is in use, so jobs wait for a free one")),
        Event::Finished(finished) => {
            if let Err(error) = bar.suspend(|| summary.add(&finished, args, terminal)) {
                printed = Err(error);
            }
            // What took no time says nothing of the time that is left.
            if finished.report.skipped {
                bar.reset_eta();
            }
        }
    });
    bar.finish_and_clear();

    if !args.dry_run {
        terminal.say(&summary.totals(files, started.elapsed().as_secs_f64()));
    }
    let lists = [("larger than its source", &summary.larger), ("failed", &summary.failures)];
    let listed = lists.iter().flat_map(|(kind, lines)| lines.iter().map(move |line| format!("{kind}: {line}")));
    passed_over.into_iter().chain(listed).for_each(|line| terminal.say(&line));
    outcome?;
    ensure!(summary.failures.is_empty(), "{} of {files} files failed", summary.failures.len());
    printed
}

/// Finds at least one video, and says in a line what was passed over.
pub fn gather(inputs: &[PathBuf], folder: &Path, settings: Settings) -> Result<(Batch, Option<String>)> {
    let batch = Batch::gather(inputs, folder, settings)?;
    let passed_over: Vec<_> = batch.passed_over.iter().map(|(kind, &count)| kind.counted(count)).collect();
    let passed_over =
        Some(passed_over.join(", ")).filter(|list| !list.is_empty()).map(|list| format!("passed over: {list}"));
    if batch.items.is_empty() {
        bail!("no video was found{}", passed_over.map(|line| format!(" ({line})")).unwrap_or_default());
    }
    Ok((batch, passed_over))
}

/// A bar with a message and the time that is left, which only a terminal shows.
pub fn bar(length: u64, terminal: &Terminal) -> ProgressBar {
    let bar = if terminal.quiet { ProgressBar::hidden() } else { ProgressBar::new(length) };
    bar.with_style(ProgressStyle::with_template("{wide_bar} {msg}, {eta} left").expect("the template is well-formed"))
}

/// Such as `3 of 5 files transcoded, 2 failed`. Of the others, only those that there are any of are named.
pub fn headline(done: usize, files: usize, others: &[(usize, &str)]) -> String {
    let others = others.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!(", {count} {what}"));
    format!("{done} of {files} files transcoded{}", others.collect::<String>())
}

#[derive(Default)]
struct Summary {
    done: usize,
    skipped: usize,
    frames: u64,
    bytes_in: u64,
    bytes_out: u64,
    failures: Vec<String>,
    larger: Vec<String>,
    /// What has been said so far: whether the GPU converts, and which encoder is used.
    announced: Vec<(bool, Option<String>)>,
}

impl Summary {
    /// Prints how an item fared, and counts it.
    fn add(&mut self, finished: &Finished<'_>, args: &Args, terminal: &Terminal) -> Result<()> {
        let Finished { item, engine, report, outcome, time } = finished;
        let means = (engine.as_ref().is_some_and(Engine::uses_gpu), report.encoder.clone());
        let is_news = terminal.verbose || !self.announced.contains(&means);
        let line = engine.as_ref().and_then(|engine| announcement(report, engine, terminal));
        if let Some(line) = line.filter(|_| is_news && !args.dry_run) {
            terminal.say(&line);
            self.announced.push(means);
        }
        let input = item.input.display();
        report.warnings.iter().for_each(|warning| terminal::complain("warning", &format!("{input}: {warning}")));
        match outcome {
            Err(Error::Aborted) => {}
            Err(error) => {
                let names_input = matches!(error, Error::Input { .. });
                let line = if names_input { error.to_string() } else { format!("{input}: {error}") };
                terminal::complain("error", &line);
                self.failures.push(line);
            }
            Ok(()) if report.skipped => self.skipped += 1,
            Ok(()) => self.count(finished, args),
        }
        let (input, output, error) = (&*item.input, &*item.output, outcome.as_ref().err());
        Ending { input, output, engine: engine.as_ref(), report, error, time: *time }.print(args)
    }

    fn count(&mut self, Finished { item, report, .. }: &Finished<'_>, args: &Args) {
        self.done += 1;
        self.frames += report.frames;
        self.bytes_in += item.bytes;
        for path in report.files.iter().filter(|_| !args.dry_run) {
            let bytes = path.metadata().map_or(0, |file| file.len());
            self.bytes_out += bytes;
            if bytes > item.bytes {
                self.larger.push(format!("{} ({} from {})", path.display(), megabytes(bytes), megabytes(item.bytes)));
            }
        }
    }

    fn ended(&self) -> usize {
        self.done + self.skipped + self.failures.len()
    }

    fn totals(&self, files: usize, seconds: f64) -> String {
        let others =
            [(self.skipped, "there already"), (self.failures.len(), "failed"), (files - self.ended(), "not done")];
        format!(
            "{}: {} frames, {} from {}, in {seconds:.2} s ({:.0} fps)",
            headline(self.done, files, &others),
            self.frames,
            megabytes(self.bytes_out),
            megabytes(self.bytes_in),
            self.frames as f64 / seconds,
        )
    }
}

fn megabytes(bytes: u64) -> String {
    format!("{:.2} MB", bytes as f64 / 1e6)
}
