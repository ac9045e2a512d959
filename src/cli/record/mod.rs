//! `vidlane record`. The library's [`Recorder`] does the work. The main thread only watches it, and starts the process
//! anew after a GPU fault.

mod metrics;
mod report;
mod settings;
mod watch;

use std::ffi::OsString;
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, process};

use anyhow::{Context, Result};
use scopeguard::ScopeGuard;

use self::report::RecordSummary;
use self::settings::{RecordSettings, RecorderOptions};
use self::watch::Watch;
use super::flags::{Given, with_test_fault};
use super::terminal::{self, Terminal};
use crate::engine::{Engine, EngineConfig};
use crate::os;
use crate::record::{CameraSettings, Recorder};

/// Restarts are at least this far apart.
const RESTART_INTERVAL: Duration = Duration::from_secs(2);
/// What a process hands to the next: the restarts, the milliseconds run, and each camera's bookmark.
const RESTART_VARIABLE: &str = "VIDLANE_RESTARTED";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vidlane record test: -o recordings
  vidlane record door=rtsp://192.168.1.20/stream1 desk=/dev/video0 -o recordings --max-age 30d
  vidlane record --config cameras.toml

Ctrl-C or SIGTERM finishes every file, and is the usual way to stop.")]
pub struct Args {
    /// An rtsp:// or MJPEG http:// address, /dev/videoN, a pipe of raw frames (- for standard input), or test:. Write
    /// NAME=SOURCE to name it [default: cam1, cam2, ...]
    #[arg(value_name = "SOURCE", required_unless_present = "config")]
    sources: Vec<OsString>,

    /// A TOML file of cameras and options, which the command line overrules; SIGHUP reloads it
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Check the settings and list the cameras, without connecting or writing
    #[arg(long)]
    dry_run: bool,

    /// At the end, print a line of JSON for each camera
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    recorder: Given<RecorderOptions>,

    #[command(flatten)]
    camera: Given<CameraSettings>,
}

pub fn run(args: &Args, terminal: &Terminal) -> Result<()> {
    if !args.dry_run {
        terminal::stop_waiting_for_readers()?;
        terminal::keep_a_log();
    }
    let restarts = inherited(0);
    let refusal = scopeguard::guard((), |()| {
        if restarts == 0 {
            terminal::end_the_log();
        }
    });
    let settings = RecordSettings::load(args)?;
    let RecorderOptions { backend, ref gpus, metrics, duration, total_size } = settings.recorder;
    let time_before = Duration::from_millis(inherited(1));
    let mut config = EngineConfig::default().gpus(gpus.clone()).backend(backend);
    if restarts == 0 {
        config = with_test_fault(config);
    }
    let engine = Engine::new(config)?;
    // After a restart, no camera's trouble may end the others.
    if restarts == 0 {
        settings.try_out(&engine, args, !args.dry_run, |_| true)?;
    }
    let summary =
        RecordSummary { engine: &engine, json: args.json, restarts, has_recorded: restarts > 0, time: Duration::ZERO };
    if args.dry_run {
        for camera in &settings.cameras {
            summary.print_plan(camera)?;
        }
        return Ok(());
    }
    let listen = |address| TcpListener::bind(address).with_context(|| format!("can't serve metrics on {address}"));
    let listener = metrics.map(listen).transpose()?;
    ScopeGuard::into_inner(refusal);

    terminal.say(&format!("converting on the {engine}"));
    let started = Instant::now();
    let time_run = || time_before + started.elapsed();
    for (number, camera) in settings.cameras.iter().enumerate() {
        camera.update(|report| report.bookmark = inherited(2 + number));
    }
    let time_left = duration.map(|duration| duration.saturating_sub(time_before));
    let mut recorder = Recorder::start(engine.clone(), time_left, &terminal.stop)?;
    recorder.add(settings.cameras, total_size)?;
    if let Some(listener) = listener {
        terminal.say(&format!("metrics at http://{}/metrics", listener.local_addr()?));
        metrics::serve(listener, recorder.roster().clone(), restarts)?;
    }
    let mut watch = Watch::new(args, &engine, settings.recorder, terminal);
    watch.run(&mut recorder);

    if let Some(fault) = recorder.fault() {
        let is_wanted = terminal.stop.sleep_until(started + RESTART_INTERVAL);
        let goes_on = is_wanted && duration.is_none_or(|duration| time_run() < duration);
        if goes_on || !recorder.is_finished() {
            // The threads are not waited for, as one may be stuck in the driver.
            for camera in recorder.roster().channels() {
                terminal.say(&report::totals(&camera.report()));
            }
            let error = if goes_on { restart(&recorder, restarts + 1, time_run()) } else { fault.to_string() };
            terminal::complain("error", &error);
            terminal::drain();
            process::exit(1);
        }
    }
    let has_recorded = summary.has_recorded || watch.has_recorded;
    RecordSummary { time: time_run(), has_recorded, ..summary }
        .print_ending(recorder, terminal)
        .and(terminal::drain_results())
}

/// A GPU fault poisons CUDA for the whole process. `exec` keeps the process's id, so a service manager notices nothing.
/// This returns only if it fails, with the message.
fn restart(recorder: &Recorder, restarts: u64, time_run: Duration) -> String {
    terminal::complain("warning", "restarting, as only a new process can use the GPU again");
    let cameras = recorder.roster().channels();
    let bookmarks: String = cameras.iter().map(|camera| format!(" {}", camera.report().bookmark)).collect();
    let numbers = format!("{restarts} {}{bookmarks}", time_run.as_millis());
    terminal::drain();
    format!("can't restart: {}", os::restart(&[(RESTART_VARIABLE, &numbers)]))
}

/// One of the numbers that the process before has handed on, or 0.
fn inherited(index: usize) -> u64 {
    env::var(RESTART_VARIABLE).ok().and_then(|numbers| numbers.split(' ').nth(index)?.parse().ok()).unwrap_or(0)
}
