//! `vidlane submit`.

use std::path::{self, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use vidlane::internal::jobs::batch::Item;
use vidlane::internal::jobs::queue::{Job, Outcome, Queue, Submission, check_encoder_options};

use super::options::Typed;
use super::{AccessArgs, failure, show};
use crate::terminal::{self, Terminal};
use crate::transcode::batch;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vidlane submit /nas/raw -o /nas/small --size 720p --queue nats://hub:4222 --wait
  vidlane submit --failed --queue nats://hub:4222")]
pub struct Args {
    /// Video files or folders, on storage that the workers see under the same path
    #[arg(required_unless_present = "failed", value_name = "INPUT")]
    inputs: Vec<PathBuf>,

    /// The folder to write to, on that storage too
    #[arg(short, long, required_unless_present = "failed", value_name = "FOLDER")]
    output: Option<PathBuf>,

    /// Show progress and the results, until every job has ended
    #[arg(long)]
    wait: bool,

    /// List the jobs that were set aside after three failures, and submit nothing
    #[arg(long, conflicts_with_all = ["inputs", "output", "wait", "dry_run"])]
    failed: bool,

    /// Also take them off that list
    #[arg(long, requires = "failed", conflicts_with = "inputs")]
    forget: bool,

    /// Print the jobs, and submit nothing
    #[arg(long)]
    dry_run: bool,

    /// Print a line of JSON for each input
    #[arg(long)]
    json: bool,

    // Taken so that a transcode's command line can be submitted as it is.
    #[arg(short, long, hide = true)]
    jobs: Option<String>,
    #[arg(long, hide = true)]
    gpu: Option<String>,

    #[command(flatten)]
    job: Typed,

    #[command(flatten, next_help_heading = "Queue")]
    access: AccessArgs,
}

pub fn run(args: &Args, terminal: &Terminal) -> Result<()> {
    let Some(folder) = &args.output else { return list_failed(args, terminal) };
    if args.jobs.is_some() || args.gpu.is_some() {
        terminal::complain("warning", "--jobs and --gpu are for each worker to set, and are ignored here");
    }
    let (started, settings) = (Instant::now(), args.job.args.settings());
    check_encoder_options(&settings.encoding.options)?;
    let (batch, passed_over) = batch::gather(&args.inputs, folder, settings)?;
    let files = batch.items.len();

    let (mut jobs, mut summary) = (Vec::new(), Summary::default());
    for Item { input, output, refusal, .. } in batch.items {
        let job = Job::new(path::absolute(input)?, path::absolute(output)?, args.job.words.clone());
        match refusal {
            Some(error) => summary.add(&Outcome::of(&job).failed(error), args.json)?,
            None => jobs.push(job),
        }
    }

    if args.dry_run {
        jobs.iter().try_for_each(|job| announce(job, None, args))?;
    } else {
        let access = args.access.access();
        let queue = Queue::open(&access, &terminal.stop)?;
        let mut submission = Submission::new(&queue, &jobs);
        submission
            .send()
            .with_context(|| format!("only {} of {files} jobs are known to be queued", submission.sent))?;
        terminal.say(&format!("{} of {files} files queued on {}", jobs.len(), access.shown()));
        if !queue.has_had_workers() {
            terminal.say("no worker has joined this queue yet (start one with `vidlane worker`)");
        }
        if args.wait {
            wait(&mut submission, &mut summary, args, terminal)?;
            terminal.say(&summary.totals(files, started.elapsed().as_secs_f64()));
        } else if args.json {
            jobs.iter()
                .enumerate()
                .try_for_each(|(number, job)| announce(job, Some(submission.name_of(number)), args))?;
        }
    }
    let failures = summary.failures.iter().map(|line| format!("failed: {line}"));
    passed_over.into_iter().chain(failures).for_each(|line| terminal.say(&line));
    ensure!(summary.failures.is_empty(), "{} of {files} files failed", summary.failures.len());
    Ok(())
}

/// Prints a job that hasn't run.
fn announce(job: &Job, name: Option<String>, args: &Args) -> Result<()> {
    let outcome = Outcome { ok: true, job: name, ..Outcome::of(job) };
    if args.json { show(&outcome, true) } else { terminal::print(&format!("{} -> {}", outcome.input, outcome.output)) }
}

fn wait(submission: &mut Submission<'_>, summary: &mut Summary, args: &Args, terminal: &Terminal) -> Result<()> {
    let (sent, mut ended, mut printed) = (submission.sent, 0, Ok(()));
    let bar = batch::bar(sent as u64, terminal).with_message(format!("0 of {sent} files"));
    bar.tick();
    let outcome = submission.wait(&mut |outcome| {
        if let Err(error) = bar.suspend(|| summary.add(&outcome, args.json)) {
            printed = Err(error);
        }
        ended += 1;
        bar.set_message(format!("{ended} of {sent} files"));
        bar.inc(1);
    });
    bar.finish_and_clear();
    outcome.with_context(|| format!("{} jobs have not ended", sent - ended))?;
    printed
}

fn list_failed(args: &Args, terminal: &Terminal) -> Result<()> {
    let mut count = 0;
    Queue::open(&args.access.access(), &terminal.stop)?.list_set_aside(args.forget, |outcome| {
        count += 1;
        terminal::print(&if args.json { serde_json::to_string(&outcome)? } else { failure(&outcome) })
    })?;
    terminal.say(&format!("jobs set aside{}: {count}", if args.forget { ", and now forgotten" } else { "" }));
    Ok(())
}

#[derive(Default)]
struct Summary {
    done: usize,
    skipped: usize,
    frames: u64,
    failures: Vec<String>,
}

impl Summary {
    /// Prints how a job fared, and counts it.
    fn add(&mut self, outcome: &Outcome, json: bool) -> Result<()> {
        match outcome {
            Outcome { ok: false, .. } => self.failures.push(failure(outcome)),
            Outcome { skipped: true, .. } => self.skipped += 1,
            Outcome { frames, .. } => (self.done, self.frames) = (self.done + 1, self.frames + frames),
        }
        show(outcome, json)
    }

    fn totals(&self, files: usize, seconds: f64) -> String {
        let others = [(self.skipped, "there already"), (self.failures.len(), "failed")];
        let (headline, frames) = (batch::headline(self.done, files, &others), self.frames);
        format!("{headline}: {frames} frames, in {seconds:.2} s ({:.0} fps)", frames as f64 / seconds)
    }
}
