//! Ctrl-C, and other requests to stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use super::CancelToken;

/// A signal this soon after the first is the same request: `timeout` sends one to the process and one to its group.
const ECHO: Duration = Duration::from_secs(1);

/// Takes over the whole process's signals, so it is only for a program of our own. SIGHUP sets `reload` if that is given,
/// and else is one more request to stop.
pub fn cancel_on_termination(stop: &CancelToken, reload: Option<Arc<AtomicBool>>) -> io::Result<()> {
    let mut stopping = vec![SIGINT, SIGTERM];
    if let Some(reload) = reload {
        flag::register(SIGHUP, reload)?;
    } else if !is_ignored(SIGHUP) {
        stopping.push(SIGHUP);
    }
    // A second Ctrl-C is for when stopping itself is stuck.
    let may_quit = Arc::new(AtomicBool::new(false));
    flag::register_conditional_shutdown(SIGINT, 130, may_quit.clone())?;
    // Ctrl-C also kills whatever feeds our input. The flag is set in the handler itself, so that the end of that input
    // can't get ahead of it and pass for the end of the video.
    for &signal in &stopping {
        flag::register(signal, stop.flag())?;
    }
    // Once this is caught, a file that outgrows its limit is an error like any other.
    flag::register(SIGXFSZ, Default::default())?;

    let mut signals = Signals::new(stopping)?;
    let stop = stop.clone();
    let listen = move || {
        for _ in &mut signals {
            stop.cancel();
            thread::sleep(ECHO);
            may_quit.store(true, SeqCst);
        }
    };
    thread::Builder::new().spawn(listen)?;
    Ok(())
}

/// Whether the process ignores a signal, as `nohup` makes it ignore SIGHUP.
#[allow(unsafe_code)]
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only fills that struct in.
    unsafe {
        let mut current: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current) == 0 && current.sa_sigaction == libc::SIG_IGN
    }
}
