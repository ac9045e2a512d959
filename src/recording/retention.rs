//! Deletes a recording's oldest segments, on a thread of its own, as a large folder takes long to go through.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;
use std::time::Duration;

use crossbeam_channel::{Sender, bounded, select_biased};

use super::Series;
use super::frame_log::FrameLog;
use crate::error::Result;
use crate::os::{self, Signal};

/// The shortest and the longest time between looks at the folder, while no segment is added.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// Dropping it waits for a last look at the folder.
pub struct Retention(Option<(Sender<()>, JoinHandle<()>)>);

struct Sweeper {
    series: Series,
    aborted: Signal,
    /// The files in which the mark has been seen.
    own: HashSet<PathBuf>,
    has_warned: bool,
}

impl Retention {
    /// `None` if every segment is to be kept.
    pub fn start(series: &Series, aborted: &Signal) -> Result<Option<Self>> {
        if series.0.max_age.is_none() && series.0.max_bytes.is_none() {
            return Ok(None);
        }
        let pause = series.0.max_age.map_or(PAUSES.1, |age| (age / 10).clamp(PAUSES.0, PAUSES.1));
        let mut sweeper =
            Sweeper { series: series.clone(), aborted: aborted.clone(), own: HashSet::new(), has_warned: false };
        let (wake, woken) = bounded(1);
        let thread = os::spawn("vidlane-retain", move || {
            let mut goes_on = true;
            while goes_on {
                sweeper.sweep();
                goes_on = select_biased! {
                    recv(woken) -> woken => woken.is_ok(),
                    default(pause) => true,
                };
            }
            sweeper.sweep();
        })?;
        Ok(Some(Self(Some((wake, thread)))))
    }

    /// Says that there is a new segment.
    pub fn wake(&self) {
        let _ = self.0.as_ref().map(|(wake, _)| wake.try_send(()));
    }
}

impl Drop for Retention {
    fn drop(&mut self) {
        if let Some((wake, thread)) = self.0.take() {
            drop(wake);
            drop(thread.join());
        }
    }
}

impl Sweeper {
    fn sweep(&mut self) {
        let known = std::mem::take(&mut self.own);
        let (mut total, mut unwanted) = (0u64, Vec::new());
        let listed = self.series.list().unwrap_or_default();
        for (_, path) in listed.into_iter().rev().take_while(|_| !self.aborted.is_raised()) {
            let Some(state) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) else { continue };
            if !known.contains(&path) && !Series::is_marked(&path) {
                continue;
            }
            total += state.len() + FrameLog::path_for(&path).symlink_metadata().map_or(0, |log| log.len());
            let age = state.modified().ok().and_then(|time| time.elapsed().ok());
            let is_too_old = age.zip(self.series.0.max_age).is_some_and(|(age, most)| age > most);
            let is_newest = self.own.is_empty();
            if !is_newest && (is_too_old || self.series.0.max_bytes.is_some_and(|most| total > most)) {
                unwanted.push(path);
            } else {
                self.own.insert(path);
            }
        }
        for path in unwanted.iter().rev().take_while(|_| !self.aborted.is_raised()) {
            if let Err(error) = delete(path)
                && !std::mem::replace(&mut self.has_warned, true)
            {
                tracing::warn!("can't delete the old segment {}: {error}", path.display());
            }
        }
    }
}

fn delete(path: &Path) -> io::Result<()> {
    // Another recorder of the same name is still writing it.
    if File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
        return Ok(());
    }
    tracing::debug!("deleting {}", path.display());
    // The log goes first, as nothing would find it later without its video.
    [&FrameLog::path_for(path), path].into_iter().try_for_each(|path| match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    })
}
