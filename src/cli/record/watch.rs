//! What the main thread does while cameras are recorded: it tells how they fare, and reloads the settings on SIGHUP.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Args;
use super::report::{self, Journal, Table};
use super::settings::{RecordSettings, RecorderOptions};
use crate::cli::terminal::{self, Terminal};
use crate::engine::Engine;
use crate::media::counted;
use crate::record::Recorder;

/// How often the cameras are looked at.
const TICK: Duration = Duration::from_millis(250);
/// After a GPU fault, files that take longer than this to finish are left as a crash would leave them.
const TIME_TO_FINISH: Duration = Duration::from_secs(10);

pub struct Watch<'a> {
    args: &'a Args,
    engine: &'a Engine,
    /// Those that the process started with.
    options: RecorderOptions,
    terminal: &'a Terminal,
    /// By the cameras' names.
    journals: HashMap<String, Journal>,
    table: Table,
    /// Whether a camera that has since been stopped had recorded anything.
    pub has_recorded: bool,
}

impl<'a> Watch<'a> {
    pub fn new(args: &'a Args, engine: &'a Engine, options: RecorderOptions, terminal: &'a Terminal) -> Self {
        Self { args, engine, options, terminal, journals: HashMap::new(), table: Table::default(), has_recorded: false }
    }

    /// Returns once every camera has ended, or has had its time to after a GPU fault.
    pub fn run(&mut self, recorder: &mut Recorder) {
        let draw = self.terminal.panel();
        let mut faulted = None;
        loop {
            if self.terminal.wants_reload.swap(false, Relaxed) && !recorder.is_stopping() {
                match self.load(recorder) {
                    Ok(settings) => self.apply(settings, recorder),
                    Err(error) => terminal::complain("warning", &format!("{error:#}; the settings stay as they were")),
                }
            }
            let is_finished = recorder.is_finished();
            let mut reports = Vec::new();
            for camera in recorder.roster().channels() {
                let report = camera.report();
                self.journals.entry(report.name.clone()).or_default().follow(&camera, &report, self.terminal);
                reports.push(report);
            }
            draw(&self.table.update(&reports));
            let is_stuck =
                recorder.fault().is_some() && faulted.get_or_insert_with(Instant::now).elapsed() > TIME_TO_FINISH;
            if is_finished || is_stuck {
                return;
            }
            thread::sleep(TICK);
        }
    }

    /// Reads and tries the settings, and touches no camera and no folder.
    fn load(&self, recorder: &Recorder) -> Result<RecordSettings> {
        let settings = RecordSettings::load(self.args)?;
        settings.try_out(self.engine, self.args, false, |camera| !recorder.has(camera))?;
        Ok(settings)
    }

    fn apply(&mut self, settings: RecordSettings, recorder: &mut Recorder) {
        let total_size = settings.recorder.total_size;
        if settings.recorder != (RecorderOptions { total_size, ..self.options.clone() }) {
            terminal::complain("warning", "`backend`, `gpu`, `metrics` and `duration` change only at the next start");
        }
        let stopped = recorder.keep_only(&settings.cameras);
        for (camera, error) in &stopped {
            let report = camera.report();
            self.journals.remove(&report.name).unwrap_or_default().follow(camera, &report, self.terminal);
            self.terminal.say(&report::totals(&report));
            self.has_recorded |= report.encoded > 0;
            if let Some(error) = error {
                terminal::complain("warning", &format!("{}: {error}", report.name));
            }
        }
        let started = counted(settings.cameras.iter().filter(|camera| !recorder.has(camera)).count(), "camera");
        match recorder.add(settings.cameras, total_size) {
            Ok(()) => {
                self.terminal.say(&format!("reloaded the settings: {started} started, {} stopped", stopped.len()))
            }
            Err(error) => terminal::complain("warning", &format!("some cameras could not be started: {error}")),
        }
        self.table = Table::default();
    }
}
