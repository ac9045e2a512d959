//! What the process shares with its user: messages, the progress bar, and Ctrl-C.
//!
//! Results go to standard output, and everything else to standard error.

use std::io::{self, Write};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle, WeakProgressBar};
use vidlane::internal::av;
use vidlane::internal::os::{self, Signal};

use crate::secrets;

/// Messages go above it.
static PANEL: OnceLock<WeakProgressBar> = OnceLock::new();

pub struct Terminal {
    pub verbose: bool,
    pub quiet: bool,
    /// Raised by Ctrl-C, and by a request to terminate.
    pub stop: Signal,
}

/// Lines at the foot of a terminal that are drawn over again, until this is dropped.
pub struct Panel(ProgressBar);

/// Takes whole lines from `tracing`.
pub struct Log;

impl Terminal {
    /// Must come before any thread starts.
    pub fn take_over(verbose: u8, quiet: bool) -> Result<Self> {
        av::take_over_logging();

        let stop = Signal::default();
        os::raise_on_termination(&stop).context("can't listen for Ctrl-C")?;
        Ok(Self { verbose: verbose > 0, quiet, stop })
    }

    /// Says something that `--quiet` leaves out.
    pub fn say(&self, message: &str) {
        if !self.quiet {
            tell(message);
        }
    }

    /// A panel that only a terminal shows. A process has at most one.
    pub fn panel(&self) -> Panel {
        let bar = if self.quiet { ProgressBar::hidden() } else { ProgressBar::no_length() };
        let bar = bar.with_style(ProgressStyle::with_template("{msg}").expect("the template is well-formed"));
        let _ = PANEL.set(bar.downgrade());
        Panel(bar)
    }

    /// A bar that counts to 100 and says what is under way, and that only a terminal shows.
    pub fn percent_bar(&self) -> ProgressBar {
        let bar = if self.quiet { ProgressBar::hidden() } else { ProgressBar::new(100) };
        bar.with_style(ProgressStyle::with_template("{bar:30} {pos:>3}% {msg}").expect("the template is well-formed"))
    }

    /// A bar that counts frames, and that only a terminal shows.
    pub fn progress(&self, expected: Option<u64>) -> ProgressBar {
        if self.quiet {
            return ProgressBar::hidden();
        }
        let (bar, template) = match expected {
            Some(frames) => (ProgressBar::new(frames), "{wide_bar} {pos}/{len} frames, {fps} fps, {eta} left"),
            None => (ProgressBar::no_length(), "{spinner} {pos} frames, {fps} fps, {elapsed}"),
        };
        let style = ProgressStyle::with_template(template).expect("the templates are well-formed");
        bar.with_style(style.with_key("fps", |state: &indicatif::ProgressState, text: &mut dyn std::fmt::Write| {
            let _ = write!(text, "{:.0}", state.per_sec());
        }))
    }
}

impl Panel {
    pub fn show(&self, lines: &[String]) {
        self.0.set_message(printable(&secrets::scrub(&lines.join("\n"))));
    }
}

impl Write for Log {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        tell(String::from_utf8_lossy(line).trim_end());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Prints a warning or an error.
pub fn complain(kind: &str, message: &str) {
    tell(&format!("{kind}: {message}"));
}

/// Every message passes through here.
fn tell(message: &str) {
    let line = printable(&secrets::scrub(message)) + "\n";
    let write = || drop(io::stderr().write_all(line.as_bytes()));
    match PANEL.get().and_then(WeakProgressBar::upgrade) {
        Some(panel) => panel.suspend(write),
        None => write(),
    }
}

/// Prints a result. A reader that has gone away is no error.
pub fn print(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", printable(text)) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("can't write to standard output"),
        _ => Ok(()),
    }
}

/// File names and tags may hold escape sequences, which must not reach a terminal as commands.
fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}
