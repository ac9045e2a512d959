//! Starts this program afresh, in this same process.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

/// Keeps the arguments, and sets one more variable. Returns only if it fails.
pub fn restart(variable: &str, value: &str) -> io::Error {
    let mut arguments = env::args_os();
    let called = arguments.next().unwrap_or_default();
    // After an upgrade, the file that is running has no name any more.
    let program = env::current_exe().ok().filter(|path| path.exists()).map_or(called.clone(), Into::into);
    Command::new(program).arg0(called).args(arguments).env(variable, value).exec()
}
