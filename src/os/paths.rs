//! Paths, and what they lead to.

use std::fs::{self, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// A path to whatever standard output writes to.
pub const STANDARD_OUTPUT: &str = "/dev/stdout";

/// Whether the path is `-`.
pub fn is_standard_stream(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Whether the path is `-`, a pipe or a device, which can be neither rewound nor renamed.
pub fn is_stream(path: &Path) -> bool {
    is_standard_stream(path) || fs::metadata(path).is_ok_and(|entry| !entry.is_file())
}

/// Whether two paths lead to one file, through whatever links. `-` is whatever standard input reads.
pub fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| {
        let path = if is_standard_stream(path) { Path::new("/dev/stdin") } else { path };
        fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
    };
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

/// Whether an open file has lost its last name.
pub(super) fn is_deleted(file: &fs::Metadata) -> bool {
    file.nlink() == 0
}

/// The device that holds a file or folder, if that exists.
pub fn device_of(path: &Path) -> Option<u64> {
    fs::metadata(path).ok().map(|entry| entry.dev())
}

/// A path as C libraries take it, but for the final NUL.
pub fn path_bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The other way round.
pub fn path_from_bytes(bytes: &[u8]) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(bytes))
}

/// What a new file gets before the umask applies.
pub(super) fn ordinary_permissions() -> Permissions {
    Permissions::from_mode(0o666)
}
