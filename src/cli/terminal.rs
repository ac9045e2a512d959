//! What the process shares with its user: messages, the progress bar, and Ctrl-C.
//!
//! Results go to standard output, and everything else to standard error, with any password hidden.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{env, panic, thread};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle, WeakProgressBar};
use rustix::fs::{Mode, OFlags};

use super::spool::{Spool, Spooled};
use crate::config::{redact_address, redact_url};
use crate::ffmpeg;
use crate::media::counted;
use crate::os::{self, CancelToken, Interruptible, Threads};

/// Messages go above the [panel](Terminal::panel).
static PANEL: OnceLock<WeakProgressBar> = OnceLock::new();
/// Standard error and standard output, once they are [no longer waited for](stop_waiting_for_readers).
static MESSAGES: OnceLock<Spool> = OnceLock::new();
static RESULTS: OnceLock<Spool> = OnceLock::new();
/// Whether each line of a message [starts with the time](keep_a_log).
static HAS_TIMES: AtomicBool = AtomicBool::new(false);

/// How long the terminal has to clear the panel away.
const PANEL_WAIT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Terminal {
    pub verbose: bool,
    pub quiet: bool,
    pub has_bars: bool,
    /// Cancelled by Ctrl-C, and by a request to terminate.
    pub stop: CancelToken,
    /// Set by SIGHUP, for a command that reloads its settings.
    pub wants_reload: Arc<AtomicBool>,
}

/// Takes whole lines from `tracing`.
pub struct Log;

impl Terminal {
    /// Must come before any thread starts.
    pub fn take_over(verbose: u8, quiet: bool, reloads: bool) -> Result<Self> {
        ffmpeg::take_over_logging();

        let stop = CancelToken::default();
        let wants_reload = Arc::<AtomicBool>::default();
        os::cancel_on_termination(&stop, reloads.then(|| wants_reload.clone())).context("can't listen for Ctrl-C")?;
        Ok(Self { verbose: verbose > 0, quiet, has_bars: !quiet, stop, wants_reload })
    }

    /// Says something that `--quiet` leaves out.
    pub fn say(&self, message: &str) {
        if !self.quiet {
            tell(message);
        }
    }

    /// Returns what draws lines at the foot of a terminal, over those before, until it is dropped. A process has at
    /// most one. A terminal that is paused misses updates.
    pub fn panel(&self) -> impl Fn(&str) {
        let bar = self.bar(None, "{msg}");
        let _ = PANEL.set(bar.downgrade());
        let (texts, to_draw) = crossbeam_channel::bounded::<String>(1);
        let mut painter = Threads::default();
        if !bar.is_hidden() {
            painter.extend(os::spawn("vidlane-panel", move || to_draw.iter().for_each(|text| bar.set_message(text))));
        }
        let panel = scopeguard::guard((texts, painter), |(texts, mut painter)| {
            drop(texts);
            painter.wait_for(0, PANEL_WAIT);
            painter.clear();
        });
        move |text| drop(panel.0.try_send(printable(&scrub(text))))
    }

    /// Counts to 100, and says what is under way.
    pub fn percent_bar(&self) -> ProgressBar {
        self.bar(Some(100), "{bar:30} {pos:>3}% {msg}")
    }

    /// Has a message, and the time that is left.
    pub fn batch_bar(&self, length: u64) -> ProgressBar {
        self.bar(Some(length), "{wide_bar} {msg}, {eta} left")
    }

    pub fn frame_bar(&self, expected: Option<u64>) -> ProgressBar {
        match expected {
            Some(_) => self.bar(expected, "{wide_bar} {pos}/{len} frames, {fps} fps, {eta} left"),
            None => self.bar(None, "{spinner} {pos} frames, {fps} fps, {elapsed}"),
        }
    }

    /// Only a terminal shows it.
    fn bar(&self, length: Option<u64>, template: &str) -> ProgressBar {
        if !self.has_bars {
            return ProgressBar::hidden();
        }
        let style = ProgressStyle::with_template(template).expect("the templates are well-formed");
        let style = style.with_key("fps", |state: &indicatif::ProgressState, text: &mut dyn std::fmt::Write| {
            let _ = write!(text, "{:.0}", state.per_sec());
        });
        length.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style)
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

/// Prints a line of JSON among the messages.
pub fn tell_json(line: &impl serde::Serialize) {
    tell(&serde_json::to_string(line).expect("its keys are names"));
}

/// Every message passes through here.
fn tell(message: &str) {
    let line = with_time(printable(&scrub(message)) + "\n");
    match MESSAGES.get() {
        Some(spool) => spool.push(line),
        None => drop(write_above_panel(&mut io::stderr(), &line)),
    }
}

/// From now on, each line of a message starts with the time, unless it goes to a terminal.
pub fn keep_a_log() {
    HAS_TIMES.store(!io::stderr().is_terminal(), Relaxed);
}

/// The time is in UTC, as are those in the segments' names and the frame log.
fn with_time(lines: String) -> String {
    if !HAS_TIMES.load(Relaxed) {
        return lines;
    }
    let time = humantime::format_rfc3339_millis(SystemTime::now().max(UNIX_EPOCH));
    lines.lines().map(|line| format!("{time} {line}\n")).collect()
}

/// For the error that refuses a command, which is an answer to its caller and no line of a log.
pub fn end_the_log() {
    HAS_TIMES.store(false, Relaxed);
}

fn write_above_panel(stream: &mut impl Write, text: &str) -> io::Result<()> {
    let mut write = || stream.write_all(text.as_bytes());
    match PANEL.get().and_then(WeakProgressBar::upgrade) {
        Some(panel) => panel.suspend(write),
        None => write(),
    }
}

/// Prints a result. A reader that has gone away is no error.
pub fn print(text: &str) -> Result<()> {
    let line = printable(text) + "\n";
    let Some(spool) = RESULTS.get() else { return check_result(io::stdout().write_all(line.as_bytes())) };
    spool.push(line);
    Ok(())
}

fn check_result(written: io::Result<()>) -> Result<()> {
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("can't write to standard output"),
        _ => Ok(()),
    }
}

pub fn print_json(line: &impl serde::Serialize) -> Result<()> {
    // JSON lets DEL and the C1 controls stand unescaped, but `print` would replace them.
    let escape = |it: char| if it.is_control() { format!("\\u{:04x}", u32::from(it)) } else { it.to_string() };
    print(&serde_json::to_string(line)?.chars().map(escape).collect::<String>())
}

/// For a service, which must go on and be able to stop whether or not anybody reads what it says.
pub fn stop_waiting_for_readers() -> Result<()> {
    let handle = |stream: &dyn AsFd| {
        let file = stream.as_fd().try_clone_to_owned().context("can't use the standard streams")?;
        anyhow::Ok(Interruptible::new(file.into(), &CancelToken::default()))
    };
    let lost = |lines, stream| format!("{} lost, as nobody was reading standard {stream}", counted(lines, "line"));
    let mut errors = handle(&io::stderr())?;
    let mut output = handle(&io::stdout())?;
    let messages = Spool::start(move |next| match next {
        Spooled::Text(text) => write_above_panel(&mut errors, &text),
        Spooled::Lost(lines) => {
            write_above_panel(&mut errors, &with_time(format!("warning: {}\n", lost(lines, "error"))))
        }
    })?;
    let results = Spool::start(move |next| match next {
        Spooled::Text(text) => output.write_all(text.as_bytes()),
        Spooled::Lost(lines) => {
            complain("warning", &lost(lines, "output"));
            Ok(())
        }
    })?;
    MESSAGES.get_or_init(|| messages);
    RESULTS.get_or_init(|| results);
    panic::set_hook(Box::new(|panic| {
        tell(&format!("thread '{}' {panic}", thread::current().name().unwrap_or("")));
        let backtrace = Backtrace::capture();
        if backtrace.status() == BacktraceStatus::Captured {
            tell(&backtrace.to_string());
        }
    }));

    // Some libraries, such as SRT's, print by themselves. A pipe that is opened anew refuses their lines when it is
    // full, with no effect on others who write to it.
    let path = "/proc/self/fd/2";
    if std::fs::metadata(path).is_ok_and(|stream| stream.file_type().is_fifo())
        && let Ok(pipe) = rustix::fs::open(path, OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())
    {
        let _ = rustix::stdio::dup2_stderr(pipe);
    }
    Ok(())
}

/// Waits until the results so far have been written, unless nobody reads them.
pub fn drain_results() -> Result<()> {
    match RESULTS.get().map_or(Ok(0), Spool::drain) {
        Ok(_) => Ok(()),
        Err(error) => check_result(Err(error)),
    }
}

/// The same for results and messages. It must come before the process ends.
pub fn drain() {
    if let Some(Ok(lines @ 1..)) = RESULTS.get().map(Spool::drain) {
        complain("warning", &format!("{} lost, as nobody is reading standard output", counted(lines, "line")));
    }
    let _ = MESSAGES.get().map(Spool::drain);
}

/// File names and tags may hold escape sequences, which must not reach a terminal as commands.
fn printable(text: &str) -> String {
    text.replace(|character: char| character.is_control() && character != '\n', "\u{fffd}")
}

/// Hides the secrets of any URL in a message.
fn scrub(text: &str) -> String {
    // FFmpeg repeats what a camera answers, which may repeat the path that was asked for.
    let quotes_camera = text.contains("FFmpeg: ");
    let scrub_word = |word: &str| {
        let rest = word.trim_start_matches(['(', '\'', '`', '"']);
        let url = rest.trim_end_matches(|it: char| it.is_whitespace() || ":,;)'`\"".contains(it));
        let is_path = quotes_camera && url.contains('/') && !url.contains("://");
        let shown = if is_path { redact_address(url) } else { redact_url(url) };
        [&word[..word.len() - rest.len()], &shown, &rest[url.len()..]].concat()
    };
    text.split_inclusive(char::is_whitespace).map(scrub_word).collect()
}

/// For a message that quotes an argument which wasn't understood, and so may be an address without its `rtsp://`.
pub fn scrub_arguments(text: &str) -> String {
    let mut text = text.to_owned();
    for argument in env::args_os() {
        let argument = argument.to_string_lossy();
        let value = argument.split_once('=').filter(|(key, _)| key.starts_with("--")).map_or(&*argument, |(_, it)| it);
        let login = value.rsplit_once('@').map_or("", |(login, _)| login);
        if value.contains("://") {
            text = text.replace(value, &redact_url(value));
        } else if login.contains(':') && !login.starts_with("test:") {
            text = text.replace(login, "***");
        }
    }
    scrub(&text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_secrets_of_a_message_change() {
        let message = "can't reach 'rtsp://me:pw@cam/a': see srt://cam:9?passphrase=pw, or\na@b=c";
        assert_eq!(scrub(message), "can't reach 'rtsp://***@cam/a': see srt://cam:9?***, or\na@b=c");
        assert_eq!(scrub("FFmpeg: 404 GET /a?pwd=pw HTTP/1.1"), "FFmpeg: 404 GET /a?*** HTTP/1.1");
        assert_eq!(scrub(&scrub(message)), scrub(message));
    }
}
