//! Keeps several recordings within one size, by deleting the oldest segments of them all.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use super::files::{Listed, absolute_folder, parse_name};
use super::history::History;
use super::retention::Ledger;
use crate::config::Segments;

/// It keeps a ledger for each recording, by its name.
#[derive(Default)]
pub struct SharedBudget(HashMap<String, Ledger>);

impl SharedBudget {
    /// `latest` tells the segment that the recording with this number began last.
    pub fn sweep(&mut self, recordings: &[&Segments], latest: impl Fn(usize) -> Option<PathBuf>, max_bytes: u64) {
        self.0.retain(|name, _| recordings.iter().any(|series| series.name == *name));
        let histories = list_all(recordings).into_iter().enumerate().map(|(number, listed)| {
            let ledger = self.0.entry(recordings[number].name.clone()).or_default();
            ledger.history(listed.into_iter(), || latest(number))
        });
        let histories: Vec<_> = histories.collect();
        for ((series, history), share) in recordings.iter().zip(&histories).zip(shares(&histories, max_bytes)) {
            self.0.entry(series.name.clone()).or_default().delete(history.excess(None, Some(share)));
        }
    }
}

/// Each recording's files. A folder is read once, however many recordings share it.
fn list_all(recordings: &[&Segments]) -> Vec<Vec<Listed>> {
    let mut folders: BTreeMap<PathBuf, HashMap<&str, usize>> = BTreeMap::new();
    for (number, series) in recordings.iter().enumerate() {
        if let Ok(folder) = absolute_folder(series) {
            folders.entry(folder).or_default().insert(&series.name, number);
        }
    }
    let mut lists = vec![Vec::new(); recordings.len()];
    for (folder, numbers) in folders {
        let identify = |path: &Path| {
            let name = path.file_name()?.to_str()?;
            let recording = *numbers.get(name.rsplitn(3, '_').nth(2)?)?;
            Some((recording, parse_name(recordings[recording], name)?))
        };
        for path in folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            if let Some((recording, (number, started))) = identify(&path) {
                lists[recording].push((path, number, started));
            }
        }
    }
    lists
}

/// How many bytes each recording keeps, once the oldest segments of them all have gone.
fn shares(histories: &[History], max_bytes: u64) -> Vec<u64> {
    let mut shares: Vec<u64> = histories.iter().map(|history| history.sizes().map(|(_, bytes)| bytes).sum()).collect();
    let mut total: u64 = shares.iter().sum();
    let mut segments = Vec::new();
    for (recording, history) in histories.iter().enumerate() {
        segments.extend(history.sizes().filter_map(|(time, bytes)| Some((time?, recording, bytes))));
    }
    segments.sort_by_key(|&(time, ..)| time);
    for (_, recording, bytes) in segments {
        if total > max_bytes {
            shares[recording] -= bytes;
            total -= bytes;
        }
    }
    shares
}
