//! The public face of a camera: what `vidlane record` does for one source, with taps and triggers for the application.

use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;

use super::running::{RunningCamera, Shared};
use super::taps::{Tap, TapOptions, Taps};
use super::{CameraReport, CameraSettings, CameraState, Channel};
use crate::config::{Entry, FinishedSegment, Options};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::os::CancelToken;

/// So many finished segments wait to be asked for. Beyond that, the oldest is forgotten.
const MOST_FINISHED: usize = 4096;

/// A [`Camera`]'s settings, which are the options of `vidlane record`.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("CameraOptions")]
#[must_use]
pub struct CameraOptions(Vec<Entry>);

impl CameraOptions {
    /// With no folder to record into, so that the camera only feeds its taps.
    pub fn new() -> Self {
        Self::default()
    }

    /// Records into this folder, which is made if need be.
    pub fn output(mut self, folder: impl Into<PathBuf>) -> Self {
        self.0.retain(|entry| entry.key != "output");
        self.0.push(Entry { key: "output", values: vec![folder.into().into()], line: None });
        self
    }

    /// Sets one of a camera's options by its name, such as `option("pre-roll", "10s")`, as
    /// [`Transcode::option`](crate::Transcode::option) does.
    pub fn option(mut self, name: &str, value: impl Display) -> Result<Self> {
        CameraSettings::table().add(&mut self.0, name, &value.to_string())?;
        Ok(self)
    }
}

/// A camera that is recorded, and that gives its frames to the application, over one connection.
///
/// It has threads of its own, and connects again for ever. Any thread may call it. Dropping it finishes it.
///
/// ```
/// use std::time::Duration;
/// use vidlane::{Camera, CameraOptions, Engine, EngineConfig, ReadOptions, TapOptions, Transform};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let engine = Engine::new(EngineConfig::default())?;
/// let options = CameraOptions::new().output(folder.path()).option("pre-roll", "10s")?;
/// let camera = Camera::open(&engine, "door", "test:320x180", &options)?;
/// let small = ReadOptions::new().transform(Transform::new().size(160, 90));
/// let tap = camera.tap(&TapOptions::new(small).rate(10.0))?;
///
/// if let Some(frame) = tap.next(Duration::from_secs(60))? {
///     assert_eq!(frame.shape(), [1, 90, 160, 3]);
///     camera.trigger()?;
/// }
/// assert!(camera.finish()?.encoded > 0);
/// # Ok(())
/// # }
/// ```
#[derive(derive_more::Debug)]
#[debug("Camera({:?})", channel.name())]
pub struct Camera {
    channel: Arc<Channel>,
    shared: Arc<Shared>,
    taps: Arc<Taps>,
    /// With how it has ended, once it has been finished.
    running: Mutex<(RunningCamera, Option<Error>)>,
    finished: Receiver<FinishedSegment>,
}

impl Camera {
    /// Checks the settings and the folder, and starts to connect. The `source` is any that `vidlane record` takes.
    ///
    /// It doesn't wait for the camera, so a wrong address or login shows in [`stats`](Self::stats).
    pub fn open(engine: &Engine, name: &str, source: impl AsRef<OsStr>, options: &CameraOptions) -> Result<Self> {
        let mut settings = CameraSettings::read(&options.0)?;
        settings.is_only_tapped = !CameraSettings::are_for_recording(&options.0);
        settings.source.no_audio |= settings.is_only_tapped;
        let channel = Channel::new(name, source.as_ref(), settings, &[]);
        let mut channel = channel.map_err(|error| Error::config(error.key, error.text))?;
        if !channel.settings.is_only_tapped {
            channel.check_playlist_folders()?;
            channel.try_out(engine, None)?;
        }
        let (sender, finished) = bounded(MOST_FINISHED);
        let oldest = finished.clone();
        *channel.on_finished.get_mut() = Some(Arc::new(move |segment| announce(segment, &sender, &oldest)));

        let channel = Arc::new(channel);
        let shared = Shared::new(engine.clone(), CancelToken::new());
        let running = RunningCamera::start(channel.clone(), &shared)?;
        Ok(Self { channel, shared, taps: running.taps.clone(), running: Mutex::new((running, None)), finished })
    }

    /// Gives the camera's frames as RGB from now on or, if it is copied, from its next keyframe.
    ///
    /// A camera's taps share one decoder. Their frames are on the engine's first GPU, if they are on one.
    pub fn tap(&self, options: &TapOptions) -> Result<Tap> {
        self.taps.add(options)
    }

    /// Has the time from `pre-roll` before now to `post-roll` after it recorded. It doesn't wait.
    ///
    /// It fails if the camera has neither option, and with [`Error::Closed`] once the camera has ended.
    pub fn trigger(&self) -> Result<()> {
        let problem = "the camera records all the time (give it `pre-roll` or `post-roll`)";
        let triggers = self.channel.triggers.as_ref().ok_or_else(|| Error::config("trigger", problem))?;
        if self.channel.update(|report| report.has_ended) {
            return Err(Error::Closed);
        }
        let now = Instant::now();
        triggers.add(now..=now);
        Ok(())
    }

    /// The next segment to have been finished, or `None` if there is none within this time. The latest 4,096 wait here.
    ///
    /// Once the camera has ended and they have all been taken, this fails with [`Error::Closed`].
    pub fn next_segment(&self, timeout: Duration) -> Result<Option<FinishedSegment>> {
        match self.finished.recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) => Err(Error::Closed),
            outcome => Ok(outcome.ok()),
        }
    }

    /// Its state and its counts. This never waits for its work.
    pub fn stats(&self) -> CameraStats {
        CameraStats::of(&self.channel.report())
    }

    /// Disconnects, and returns once the last segment is whole. Calling it again gives the same result.
    ///
    /// It fails if that segment could not be finished, if the settings did not suit the camera's pictures, or if the GPU
    /// has faulted.
    pub fn finish(&self) -> Result<CameraStats> {
        let (running, error) = &mut *self.running.lock();
        *error = error.take().or(running.finish());
        let report = self.channel.report();
        let refusal = report.failure.as_ref().filter(|_| report.has_given_up);
        let refusal = refusal.map(|why| Error::config("camera", format!("{}: {why}", report.name)));
        self.shared.fault.get().cloned().or(error.clone()).or(refusal).map_or(Ok(CameraStats::of(&report)), Err)
    }
}

fn announce(segment: FinishedSegment, sender: &Sender<FinishedSegment>, oldest: &Receiver<FinishedSegment>) {
    if sender.is_full() {
        let _ = oldest.try_recv();
    }
    let _ = sender.try_send(segment);
}

/// How a camera is faring. At every moment, `offered = encoded + dropped + failed + idle + in_flight`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CameraStats {
    /// What it is doing.
    pub state: CameraState,
    /// Why it is not recording, where that is known. It quotes no password.
    pub trouble: Option<String>,
    /// The frames that reached the recording.
    pub offered: u64,
    /// Those that are safe on the disk, whether they were copied or encoded again.
    pub encoded: u64,
    /// Those that found no room, as the encoder or the disk was too slow.
    pub dropped: u64,
    /// Those that an error or a full disk kept from the file.
    pub failed: u64,
    /// Those that belonged to no event.
    pub idle: u64,
    /// Those that are on their way to the disk, or are held as the pre-roll.
    pub in_flight: u64,
    /// The frames that never reached the recording.
    pub lost: u64,
    /// The frames that came with errors.
    pub damaged: u64,
    /// How many connections have given a frame.
    pub connections: u64,
    /// How many segments have been begun.
    pub segments: u64,
    /// The latest of them.
    pub file: Option<PathBuf>,
    /// `nvdec`, or libavcodec's name for the decoder, if there is one.
    pub decoder: Option<String>,
    /// The encoder's name, or `copy`.
    pub encoder: Option<String>,
    /// What it has had to leave out or do otherwise. Each line is there once.
    pub warnings: Vec<String>,
}

impl CameraStats {
    fn of(report: &CameraReport) -> Self {
        Self {
            state: report.state(),
            trouble: report.trouble().map(str::to_owned),
            offered: report.offered,
            encoded: report.encoded,
            dropped: report.dropped,
            failed: report.failed,
            idle: report.idle,
            in_flight: report.in_flight,
            lost: report.all_lost(),
            damaged: report.damaged,
            connections: report.connections,
            segments: report.files,
            file: report.file.clone(),
            decoder: report.decoder.clone(),
            encoder: report.encoder.clone(),
            warnings: report.remarks.clone(),
        }
    }
}
