//! Triggers from another process. Each is an empty file in the camera's folder, which the recorder deletes as its answer.
//!
//! So the folder's permissions decide who may trigger, no port is open, and it works on a shared drive too.

use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use crate::config::{Segments, Triggers};
use crate::error::{Error, Result};

/// How often a recorder looks for the file, and how long a sender waits for that.
pub const POLL: Duration = Duration::from_millis(100);
const TIMEOUT: Duration = Duration::from_secs(5);

fn path_for(segments: &Segments) -> PathBuf {
    segments.folder.join(format!(".{}.trigger", segments.name))
}

/// Returns once the recorder of these segments has taken the trigger.
pub fn send_trigger(segments: &Segments) -> Result<()> {
    segments.check()?;
    let path = path_for(segments);
    match fs::File::create_new(&path) {
        // Another sender's trigger serves this one too.
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(Error::writing(&segments.folder, &cause)),
        _ => Ok(()),
    }?;
    let sent = Instant::now();
    while path.symlink_metadata().is_ok() {
        if sent.elapsed() > TIMEOUT
            && fs::remove_file(&path).err().is_none_or(|it| it.kind() != io::ErrorKind::NotFound)
        {
            let name = &segments.name;
            let fix = "check the name, and that `vidlane record` is running with --pre-roll or --post-roll";
            return Err(Error::output(
                &segments.folder,
                format!("no recorder has taken the trigger for {name} ({fix})"),
            ));
        }
        thread::sleep(POLL / 10);
    }
    Ok(())
}

/// Takes the trigger that has been sent since the look before, if one has. Returns the time of this look.
pub fn take(segments: &Segments, triggers: &Triggers, looked: Instant) -> Instant {
    let now = Instant::now();
    if fs::remove_file(path_for(segments)).is_ok() {
        triggers.add(looked..=Instant::now());
    }
    now
}
