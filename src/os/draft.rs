//! An output file that gets its name only when it is whole.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, PersistError};

use super::{Interruptible, Signal, ordinary_permissions};
use crate::error::{Error, Result};

/// The most characters of the output's name that go into the temporary one, which must stay within 255 bytes.
const NAME_HINT: usize = 48;

/// An output being written under a temporary name. Dropping it deletes what was written.
pub struct Draft {
    /// As the user gave it, for messages.
    path: PathBuf,
    /// `None` for a pipe or a device, which is written directly.
    pending: Option<Pending>,
}

struct Pending {
    file: NamedTempFile,
    /// Where the user's path leads.
    target: PathBuf,
    overwrite: bool,
}

impl Draft {
    /// Fails as [`create`](Self::create) would for a taken name or a missing folder, and touches nothing.
    pub fn check(path: &Path, overwrite: bool) -> Result<()> {
        let refuse = |kind: io::ErrorKind| Err(Error::writing(path, &kind.into()));
        match fs::metadata(path) {
            Ok(entry) if entry.is_dir() => Err(Error::output(path, "it is a folder (name a file)")),
            Ok(entry) if !entry.is_file() => Ok(()),
            _ if !overwrite && path.symlink_metadata().is_ok() => refuse(io::ErrorKind::AlreadyExists),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::writing(path, &cause)),
            _ if !folder_of(path).is_dir() => refuse(io::ErrorKind::NotFound),
            _ => Ok(()),
        }
    }

    /// Where a path leads, so that a link is written through and a change of the working folder changes nothing.
    pub fn resolve(path: &Path) -> PathBuf {
        let in_folder = || Some(fs::canonicalize(folder_of(path)).ok()?.join(path.file_name()?));
        fs::canonicalize(path).ok().or_else(in_folder).unwrap_or_else(|| path.to_owned())
    }

    /// Starts the file. Writes to it give up once `stop` is raised.
    pub fn create(path: &Path, overwrite: bool, stop: &Signal) -> Result<(Self, Interruptible)> {
        Self::check(path, overwrite)?;
        let open = || -> io::Result<_> {
            let existing = fs::metadata(path).ok();
            if existing.as_ref().is_some_and(|entry| !entry.is_file()) {
                return Ok((None, Interruptible::writer(path, stop)?));
            }
            let target = Self::resolve(path);
            let hint: String =
                target.file_name().unwrap_or_default().to_string_lossy().chars().take(NAME_HINT).collect();
            let file = tempfile::Builder::new()
                .prefix(&format!(".{hint}."))
                .suffix(".part")
                .permissions(existing.map_or_else(ordinary_permissions, |entry| entry.permissions()))
                .tempfile_in(folder_of(&target))?;
            let writer = Interruptible::new(file.as_file().try_clone()?, stop);
            Ok((Some(Pending { file, target, overwrite }), writer))
        };
        let (pending, writer) = open().map_err(|cause| Error::writing(path, &cause))?;
        Ok((Self { path: path.to_owned(), pending }, writer))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Where the bytes are until they are published, unless they go straight to a pipe or a device.
    pub fn temporary_path(&self) -> Option<&Path> {
        self.pending.as_ref().map(|pending| pending.file.path())
    }

    /// Syncs the file and gives it its name. If that fails, it is still a draft.
    pub fn publish(&mut self) -> Result<()> {
        let Some(Pending { file, target, overwrite }) = self.pending.take() else { return Ok(()) };
        // Some file systems report a full disk only now, and a rename may reach the disk before the data does.
        let renamed = match file.as_file().sync_all() {
            Err(error) => Err(PersistError { error, file }),
            Ok(()) if overwrite => file.persist(&target),
            Ok(()) => file.persist_noclobber(&target),
        };
        if let Err(PersistError { error, file }) = renamed {
            self.pending = Some(Pending { file, target, overwrite });
            return Err(Error::writing(&self.path, &error));
        }
        // The file is whole either way; this only hurries its name to the disk.
        let _ = File::open(folder_of(&target)).and_then(|folder| folder.sync_all());
        Ok(())
    }

    /// Saves a file that ended early: under its own name if it `plays` and that replaces nothing, else under the
    /// temporary one. Returns where it is.
    pub fn salvage(mut self, plays: bool) -> Option<PathBuf> {
        self.pending.as_mut()?.overwrite = false;
        if plays && self.publish().is_ok() {
            return Some(self.path);
        }
        self.pending?.file.keep().ok().map(|(_, path)| path)
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
