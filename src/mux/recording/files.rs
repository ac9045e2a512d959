//! What a recording's files are called.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use crate::config::Segments;
use crate::error::{Error, Result};
use crate::media::Container;
use crate::mux::file::{frame_log_path, siblings};
use crate::os::{self, Draft};

/// Gives each of a recording's files a name that is not taken.
pub enum FileNames {
    /// One file, and numbered siblings when it can't go on.
    Single { path: PathBuf, overwrite: bool, is_used: bool },
    /// The segments of one name in one folder. `latest` is locked while a newer one gets its name.
    Segments { series: Segments, next: u64, latest: Arc<Mutex<Option<PathBuf>>> },
}

impl FileNames {
    /// Makes the folder, and clears away the unnamed segment that a crash may have left.
    pub fn segments(segments: Segments) -> Result<Self> {
        let failed = |cause| Error::writing(&segments.folder, &cause);
        let folder = absolute_folder(&segments).map_err(failed)?;
        match os::create_folder(&folder) {
            Err(cause) if os::is_full(cause.kind()) => {}
            created => created.map_err(failed)?,
        }
        let names = Self::Segments { series: Segments { folder, ..segments }, next: 1, latest: Arc::default() };
        Draft::sweep(std::iter::once(names.nominal()), |_| false);
        Ok(names)
    }

    /// What a file goes by until it has a name.
    pub fn nominal(&self) -> PathBuf {
        match self {
            Self::Single { path, .. } => path.clone(),
            Self::Segments { series, .. } => segment_path(series, "segment"),
        }
    }

    /// Makes the folder of segments again, if it has gone.
    pub fn restore_folder(&self) -> Result<()> {
        let Self::Segments { series: Segments { folder, .. }, .. } = self else { return Ok(()) };
        os::create_folder(folder).map_err(|cause| Error::writing(folder, &cause))
    }

    /// Syncs a file whose first frame was captured at `start`, and gives it the next free name.
    pub fn publish(&mut self, draft: &mut Draft, start: SystemTime) -> Result<PathBuf> {
        let mut publish = |path: PathBuf, overwrite: bool| {
            if !overwrite && frame_log_path(&path).symlink_metadata().is_ok() {
                return None;
            }
            match draft.publish_as(&path, overwrite) {
                Err(Error::Output { kind: Some(io::ErrorKind::AlreadyExists), .. }) => None,
                published => Some(published.map(|()| path)),
            }
        };
        let published = match self {
            Self::Single { path, overwrite, is_used } => {
                let own = (!*is_used).then(|| publish(path.clone(), *overwrite)).flatten();
                let published = own.or_else(|| siblings(path).find_map(|sibling| publish(sibling, false)));
                *is_used |= matches!(published, Some(Ok(_)));
                published
            }
            Self::Segments { series, next, latest } => {
                let mut latest = latest.lock();
                // Without the latest segment it may be another folder, such as a share that has just been mounted.
                if latest.as_ref().is_none_or(|latest| !latest.exists()) {
                    let listed = list_segments(series).map_err(|cause| Error::writing(&series.folder, &cause))?;
                    *next = listed.map(|(_, number, _)| number + 1).fold(*next, u64::max);
                }
                let time = humantime::format_rfc3339_seconds(start.max(UNIX_EPOCH)).to_string().replace(['-', ':'], "");
                (*next..).find_map(|number| {
                    let published = publish(segment_path(series, &format!("{time}_{number:06}")), false)?;
                    if let Ok(path) = &published {
                        *next = number + 1;
                        *latest = Some(path.clone());
                    }
                    Some(published)
                })
            }
        };
        published.expect("the numbers never end")
    }
}

/// The comment that tells a segment from anyone else's file of a like name. Converters carry comments over, so it
/// names the extension, in which a converted copy beside the segment must differ. Stored segments have these very
/// words, so they can never change.
pub fn mark(extension: &str) -> String {
    format!("A segment recorded by vidlane as {extension}")
}

fn segment_path(series: &Segments, ending: &str) -> PathBuf {
    series.folder.join(format!("{}_{ending}.{}", series.name, Container::from(series.format).extension()))
}

/// A file that is named like a segment, with the number and the time in its name.
pub type Listed = (PathBuf, u64, Option<SystemTime>);

/// The folder as a recording's paths have it.
pub fn absolute_folder(series: &Segments) -> io::Result<PathBuf> {
    std::path::absolute(Path::new(".").join(&series.folder))
}

pub fn list_segments(series: &Segments) -> io::Result<impl Iterator<Item = Listed>> {
    Ok(series.folder.read_dir()?.flatten().filter_map(|entry| {
        let (number, started) = parse_name(series, entry.file_name().to_str()?)?;
        Some((entry.path(), number, started))
    }))
}

/// The number and the time in a segment's name.
pub fn parse_name(series: &Segments, name: &str) -> Option<(u64, Option<SystemTime>)> {
    let stem = name.strip_suffix(".mp4").or(name.strip_suffix(".mkv"))?;
    let (day, rest) = stem.strip_prefix(&series.name)?.strip_prefix('_')?.split_once('T')?;
    let (time, number) = rest.split_once("Z_")?;
    let fits = [(day, 8..=8), (time, 6..=6), (number, 6..=18)]
        .iter()
        .all(|(digits, length)| length.contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_digit()));
    let number = number.parse().ok().filter(|_| fits)?;
    let date = [&day[..4], &day[4..6], &day[6..]].join("-");
    let time = [&time[..2], &time[2..4], &time[4..]].join(":");
    Some((number, humantime::parse_rfc3339(&format!("{date}T{time}Z")).ok()))
}
