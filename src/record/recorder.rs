//! The cameras of `vidlane record`, which may change while it runs, and their one budget for the disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Channel;
use super::running::{RunningCamera, Shared};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::mux::SharedBudget;
use crate::os::{self, CancelToken, Threads};

/// The budget is looked at this often, or less if that takes more than a fifth of the time.
const BUDGET_INTERVAL: Duration = Duration::from_secs(1);

/// Cameras that are being recorded. Dropping it stops them, and waits until their files are finished.
pub struct Recorder {
    shared: Arc<Shared>,
    cameras: Vec<RunningCamera>,
    roster: Roster,
    timer_threads: Threads,
}

/// Tells other threads which cameras a recorder has now.
#[derive(Clone, Default)]
pub struct Roster(Arc<Mutex<Lineup>>);

#[derive(Clone, Default)]
struct Lineup {
    channels: Vec<Arc<Channel>>,
    total_size: Option<u64>,
}

impl Roster {
    pub fn channels(&self) -> Vec<Arc<Channel>> {
        self.0.lock().channels.clone()
    }
}

impl Recorder {
    /// It has no camera yet. It records until `cancel` is cancelled, the `duration` is over, or the GPU faults.
    pub fn start(engine: Engine, duration: Option<Duration>, cancel: &CancelToken) -> Result<Self> {
        let shared = Shared::new(engine, cancel.child());
        let mut recorder =
            Self { shared, cameras: Vec::new(), roster: Roster::default(), timer_threads: Threads::default() };
        if let Some(duration) = duration {
            let cancel = recorder.shared.cancel.clone();
            recorder.timer_threads.push(os::spawn("vidlane-stop", move || {
                cancel.sleep(duration);
                cancel.cancel();
            })?);
        }
        let roster = recorder.roster.clone();
        let cancel = recorder.shared.cancel.clone();
        recorder.timer_threads.push(os::spawn("vidlane-budget", move || keep_budget(&roster, &cancel))?);
        Ok(recorder)
    }

    /// Whether it has a camera with just these settings.
    pub fn has(&self, channel: &Channel) -> bool {
        self.cameras.iter().any(|camera| camera.channel.is_like(channel))
    }

    /// Stops the cameras that are not among these. Returns each with what went wrong in finishing its last file.
    ///
    /// An event that is under way passes to the wanted camera of the same name.
    pub fn keep_only(&mut self, wanted: &[Channel]) -> Vec<(Arc<Channel>, Option<Error>)> {
        let is_unwanted = |camera: &mut RunningCamera| !wanted.iter().any(|it| it.is_like(&camera.channel));
        let mut leaving: Vec<_> = self.cameras.extract_if(.., is_unwanted).collect();
        leaving.iter().for_each(|camera| camera.stop.cancel());
        let stopped: Vec<_> = leaving.iter_mut().map(|camera| (camera.channel.clone(), camera.finish())).collect();
        for (former, _) in &stopped {
            let successor = wanted.iter().find(|it| it.name() == former.name()).and_then(|it| it.triggers.as_ref());
            if let Some((triggers, former)) = successor.zip(former.triggers.as_ref()) {
                triggers.inherit(former);
            }
        }
        stopped
    }

    /// Starts those of the cameras that it lacks. All of them together are kept within `total_size`.
    pub fn add(&mut self, wanted: Vec<Channel>, total_size: Option<u64>) -> Result<()> {
        let outcome = wanted.into_iter().try_for_each(|channel| {
            if !self.has(&channel) {
                self.cameras.push(RunningCamera::start(channel.into(), &self.shared)?);
            }
            Ok(())
        });
        let channels = self.cameras.iter().map(|camera| camera.channel.clone()).collect();
        *self.roster.0.lock() = Lineup { channels, total_size };
        outcome
    }

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    /// Whether every camera has ended.
    pub fn is_finished(&self) -> bool {
        self.cameras.iter().all(RunningCamera::is_finished)
    }

    pub fn is_stopping(&self) -> bool {
        self.shared.cancel.is_cancelled()
    }

    /// After a GPU fault only a new process can record again, and a camera's thread may be stuck in the driver.
    pub fn fault(&self) -> Option<&Error> {
        self.shared.fault.get()
    }

    /// Stops the cameras. Returns what went wrong in finishing each one's last file.
    pub fn finish(&mut self) -> Vec<Option<Error>> {
        self.shared.cancel.cancel();
        let errors = self.cameras.iter_mut().map(RunningCamera::finish).collect();
        let _ = self.timer_threads.join();
        sweep(&self.roster, &mut SharedBudget::default());
        errors
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.shared.cancel.cancel();
    }
}

fn keep_budget(roster: &Roster, cancel: &CancelToken) {
    let mut budget = SharedBudget::default();
    let mut pause = BUDGET_INTERVAL;
    while cancel.sleep(pause) {
        let began = Instant::now();
        sweep(roster, &mut budget);
        pause = BUDGET_INTERVAL.max(4 * began.elapsed());
    }
}

fn sweep(roster: &Roster, budget: &mut SharedBudget) {
    let Lineup { channels, total_size: Some(bytes) } = roster.0.lock().clone() else { return };
    let series: Vec<_> = channels.iter().map(|channel| &channel.settings.segments).collect();
    budget.sweep(&series, |camera| channels[camera].report().file, bytes);
}
