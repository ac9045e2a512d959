//! One camera's threads. One plays its source for ever, and another does what must go on while the source is away.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use super::recording::Recording;
use super::taps::Taps;
use super::{Channel, decoding, trigger};
use crate::demux::Disconnection;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::os::{self, CancelToken, Retry, Thread, Threads};

const FIRST_WAIT: Duration = Duration::from_millis(100);
/// Short enough for a camera that returns to be recording again within 5 seconds.
const LONGEST_WAIT: Duration = Duration::from_secs(2);
const SHORTEST_EXPIRY_INTERVAL: Duration = Duration::from_millis(250);
const LONGEST_EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

/// What the cameras of one recorder share.
pub struct Shared {
    pub engine: Engine,
    /// Ends every camera.
    pub cancel: CancelToken,
    /// The GPU fault that has ended them, if one has.
    pub fault: OnceLock<Error>,
}

impl Shared {
    pub fn new(engine: Engine, cancel: CancelToken) -> Arc<Self> {
        Arc::new(Self { engine, cancel, fault: OnceLock::new() })
    }
}

/// Dropping it stops the camera, and waits until its file is finished.
pub struct RunningCamera {
    pub channel: Arc<Channel>,
    pub taps: Arc<Taps>,
    pub stop: CancelToken,
    /// It returns the error, if the camera's last file could not be finished.
    thread: Option<Thread<Option<Error>>>,
    housekeeper: Threads,
}

impl RunningCamera {
    pub fn start(channel: Arc<Channel>, shared: &Arc<Shared>) -> Result<Self> {
        let stop = shared.cancel.child();
        let taps = Arc::new(Taps::new(channel.clone(), shared.engine.clone(), stop.clone()));
        let mut camera = Self { channel, taps, stop, thread: None, housekeeper: Threads::default() };
        let own = || (camera.channel.clone(), shared.clone(), camera.stop.clone());

        let (channel, shared, stop) = own();
        if channel.triggers.is_some() || channel.settings.segments.max_age.is_some() {
            camera.housekeeper.push(os::spawn("vidlane-keep", move || keep_house(&channel, &shared.engine, &stop))?);
        }
        let (channel, shared, stop) = own();
        let taps = camera.taps.clone();
        let share = decoding::share_cores();
        camera.thread = Some(os::spawn("vidlane-camera", move || {
            let _until_the_end = share;
            record(&channel, &shared, &taps, &stop.child())
        })?);
        Ok(camera)
    }

    pub fn is_finished(&self) -> bool {
        self.thread.as_ref().is_none_or(Thread::is_finished)
    }

    /// Stops it. Returns what went wrong in finishing its last file, the first time.
    pub fn finish(&mut self) -> Option<Error> {
        self.stop.cancel();
        let _ = self.housekeeper.join();
        self.thread.take()?.join().unwrap_or_else(|payload| Some(Error::panic("a camera's thread", &*payload)))
    }
}

impl Drop for RunningCamera {
    fn drop(&mut self) {
        self.finish();
    }
}

/// Returns once the source has ended for good or is stopped.
fn record(camera: &Channel, shared: &Shared, taps: &Taps, stop: &CancelToken) -> Option<Error> {
    let mut recording = Recording::new(camera, shared, taps, stop);
    let mut retry = Retry::new(FIRST_WAIT, LONGEST_WAIT);
    while recording.wait_for_turn() {
        let played = os::contain_panic("a camera's thread", || Ok(camera.source.play(&mut recording)));
        taps.end_stream();
        let Err(why) = played.unwrap_or_else(|panic| Err(panic.to_string().into())) else { break };
        if stop.is_cancelled() {
            break;
        }
        let why = match why {
            Disconnection::LoginRefused => format!("it {}", recording.logins.refused()),
            Disconnection::Other(why) => why,
        };
        recording.logins.end_turn();
        let gave_frames = camera.update(|report| {
            report.disconnection = Some(why);
            std::mem::take(&mut report.is_connected)
        });
        if gave_frames {
            retry.reset();
            os::trim_heap();
        }
        retry.failed();
        if !retry.wait(stop) {
            break;
        }
    }
    camera.update(|report| report.has_ended = true);
    let error = recording.finish();
    camera.on_finished.lock().take();
    taps.close();
    error
}

/// Takes triggers from other processes, and deletes old segments while the camera is away.
fn keep_house(camera: &Channel, engine: &Engine, stop: &CancelToken) {
    let segments = &camera.settings.segments;
    let expiry_interval = segments.max_age.map(|age| age.clamp(SHORTEST_EXPIRY_INTERVAL, LONGEST_EXPIRY_INTERVAL));
    let pause = expiry_interval.filter(|_| camera.triggers.is_none()).unwrap_or(trigger::POLL);
    let mut looked = Instant::now();
    let mut expired = Instant::now();
    while stop.sleep(pause) {
        if let Some(triggers) = camera.triggers.as_ref().filter(|_| !camera.update(|report| report.has_ended)) {
            looked = trigger::take(segments, triggers, looked);
        }
        if expiry_interval.is_some_and(|interval| expired.elapsed() >= interval) {
            // A pipeline deletes its own old segments. A camera that has none is given one for a moment.
            let _starting = camera.starting.lock();
            if !camera.report().has_pipeline {
                let _ = camera.try_out(engine, None);
            }
            expired = Instant::now();
        }
    }
}
