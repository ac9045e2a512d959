//! Deletes a recording's oldest segments, to keep it within its limits of age and size.

use std::collections::HashSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crossbeam_channel::{RecvTimeoutError, Sender, bounded};
use parking_lot::Mutex;

use super::files::{FileNames, Listed, list_segments, mark};
use super::history::{History, Segment};
use crate::config::Segments;
use crate::error::Result;
use crate::mux::file::frame_log_path;
use crate::os::{self, CancelToken};

/// How far into a segment its mark lies at most.
const HEAD_BYTES: u64 = 16 << 10;
/// The shortest and the longest time between looks at the folder, while no segment is added.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// It works on a thread of its own, as a large folder takes long to go through. Dropping it waits for a last look at
/// the folder.
pub struct Retention {
    /// Says that there is a new segment. The thread ends once this is dropped, so it comes first.
    pub wake: Sender<()>,
    _thread: os::Threads,
}

struct Sweeper {
    series: Segments,
    /// The segment that the recording began last.
    latest: Arc<Mutex<Option<PathBuf>>>,
    aborted: CancelToken,
    ledger: Ledger,
}

impl Retention {
    /// `None` if every segment is to be kept.
    pub fn start(names: &FileNames, aborted: &CancelToken) -> Result<Option<Self>> {
        let FileNames::Segments { series, latest, .. } = names else { return Ok(None) };
        if series.max_age.is_none() && series.max_bytes.is_none() {
            return Ok(None);
        }
        let pause = series.max_age.map_or(PAUSES.1, |age| (age / 10).clamp(PAUSES.0, PAUSES.1));
        let mut sweeper = Sweeper {
            series: series.clone(),
            latest: latest.clone(),
            aborted: aborted.clone(),
            ledger: Ledger::default(),
        };
        let (wake, woken) = bounded(1);
        let mut thread = os::Threads::default();
        thread.push(os::spawn("vidlane-retain", move || {
            sweeper.sweep();
            while woken.recv_timeout(pause) != Err(RecvTimeoutError::Disconnected) {
                sweeper.sweep();
            }
            sweeper.sweep();
        })?);
        Ok(Some(Self { wake, _thread: thread }))
    }
}

impl Sweeper {
    fn sweep(&mut self) {
        let listed = list_segments(&self.series).into_iter().flatten().take_while(|_| !self.aborted.is_cancelled());
        let history = self.ledger.history(listed, || self.latest.lock().clone());
        let excess = history.excess(self.series.max_age, self.series.max_bytes);
        self.ledger.delete(excess.take_while(|_| !self.aborted.is_cancelled()));
    }
}

/// What is kept in mind of one recording's segments, from one look at its folder to the next.
#[derive(Default)]
pub struct Ledger {
    /// The files in which the mark has been seen.
    own: HashSet<PathBuf>,
    has_warned: bool,
}

impl Ledger {
    /// Of those files that vidlane has written. `latest` tells the segment that the recording began last.
    pub fn history(
        &mut self,
        listed: impl Iterator<Item = Listed>,
        latest: impl FnOnce() -> Option<PathBuf>,
    ) -> History {
        let known = std::mem::take(&mut self.own);
        let segments = listed.filter_map(|(path, number, started)| {
            let state = path.symlink_metadata().ok().filter(fs::Metadata::is_file)?;
            let bytes = state.len() + frame_log_path(&path).symlink_metadata().map_or(0, |log| log.len());
            let is_own = known.contains(&path) || is_marked(&path);
            is_own.then_some(Segment {
                path,
                bytes,
                number,
                started,
                modified: state.modified().ok(),
                is_latest: false,
            })
        });
        let mut segments: Vec<_> = segments.collect();
        // This is read after the listing, so none that the recording wrote can be newer.
        let latest = latest();
        for segment in &mut segments {
            segment.is_latest = Some(&segment.path) == latest.as_ref();
            self.own.insert(segment.path.clone());
        }
        History::new(segments, SystemTime::now())
    }

    pub fn delete<'a>(&mut self, segments: impl Iterator<Item = &'a Segment>) {
        for Segment { path, .. } in segments {
            if let Err(error) = delete(path)
                && !std::mem::replace(&mut self.has_warned, true)
            {
                tracing::warn!("can't delete the old segment {}: {error}", path.display());
            }
        }
    }
}

pub fn is_marked(path: &Path) -> bool {
    let mark = mark(&path.extension().unwrap_or_default().to_string_lossy());
    let mut head = Vec::new();
    File::open(path).and_then(|file| file.take(HEAD_BYTES).read_to_end(&mut head)).is_ok()
        && head.windows(mark.len()).any(|bytes| bytes == mark.as_bytes())
}

fn delete(path: &Path) -> io::Result<()> {
    // Another recorder of the same name is still writing it.
    if File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock))) {
        return Ok(());
    }
    tracing::debug!("deleting {}", path.display());
    // The log goes first, as nothing would find it later without its video.
    [&frame_log_path(path), path].into_iter().try_for_each(|path| match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    })
}
