//! The `vidlane` command: each subcommand reads its options, runs one of the library's jobs, and tells how it went.

pub mod bench;
mod completions;
mod doctor;
mod export;
mod flags;
mod hints;
mod logging;
mod probe;
mod progress;
#[cfg(feature = "queue")]
mod queue;
mod record;
mod spool;
mod summary;
mod terminal;
mod transcode;
mod trigger;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing::Level;

use self::terminal::Terminal;
use crate::error::Error;
use crate::os;

/// Transcodes video fast, with colour converted on the GPU.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 100,
    after_long_help = "Exit status: 0 done, 1 failed, 2 wrong usage, 130 interrupted."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Say more: once for the plan, twice for FFmpeg's messages
    #[arg(short, long, action = ArgAction::Count, global = true, display_order = 900)]
    verbose: u8,

    /// Print only warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose", display_order = 900)]
    quiet: bool,

    /// Write a timeline of the stages, for ui.perfetto.dev
    #[arg(long, value_name = "FILE", global = true, display_order = 900)]
    trace: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Transcode a video file, or raw frames
    Transcode(Box<transcode::Args>),
    /// Tell what video files hold, and what a transcode would do
    Probe(probe::Args),
    /// Record cameras into files that survive a crash
    Record(Box<record::Args>),
    /// Have a camera that is being recorded write an event
    Trigger(trigger::Args),
    /// Get a stretch of time out of a camera's recording
    Export(export::Args),
    /// Queue transcodes for the workers on other machines
    #[cfg(feature = "queue")]
    Submit(Box<queue::SubmitArgs>),
    /// Take transcodes from a queue, until stopped
    #[cfg(feature = "queue")]
    Worker(Box<queue::WorkerArgs>),
    #[cfg(not(feature = "queue"))]
    #[command(hide = true, alias = "submit", disable_help_flag = true)]
    Worker {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<std::ffi::OsString>,
    },
    /// Measure this machine: contexts, cameras, encoders and more
    Bench(Box<bench::Args>),
    /// Try the GPU and each encoder, and say how to fix what fails
    Doctor(doctor::Args),
    /// Print a shell's script that completes vidlane's options
    #[command(after_help = "Example:\n  vidlane completions bash > ~/.local/share/bash-completion/completions/vidlane")]
    Completions {
        /// The shell to write them for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write the manual pages
    #[command(after_help = "Example:\n  vidlane man -o ~/.local/share/man/man1")]
    Man {
        /// Write vidlane.1 and a page for each command into this folder [default: print vidlane.1]
        #[arg(short, long, value_name = "FOLDER")]
        output: Option<PathBuf>,
    },
}

/// A fault in the command line or a settings file that only the command can see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUsage(String);

pub fn main() -> ExitCode {
    main_after(1).into()
}

/// For a command that an interpreter runs. The process's first `launcher` arguments name the program, as in
/// `python -m vidlane`. Returns the exit status.
pub fn main_after(launcher: usize) -> u8 {
    os::set_launcher(launcher);
    let matches = parse();
    let outcome = run(&matches);
    if let Err(error) = &outcome {
        terminal::complain("error", &format!("{error:#}"));
    }
    terminal::drain();
    let status = outcome.err().map_or(0, |error| match error.downcast_ref() {
        Some(Error::Config { .. }) => 2,
        Some(Error::Aborted) => 130,
        _ if error.is::<WrongUsage>() => 2,
        _ => 1,
    });
    // A profiler writes what it has seen in a destructor.
    if matches!(matches.subcommand_name(), Some("transcode" | "probe")) && !logging::is_profiled() {
        os::exit_at_once(status);
    }
    status
}

/// As `get_matches`, but with a short `-h`, and with errors that have hints and quote no password.
fn parse() -> ArgMatches {
    let arguments: Vec<_> = os::command_line().skip(1).map(|it| it.to_string_lossy().into_owned()).collect();
    let mut program = flags::expanding_home(Cli::command());
    if arguments.iter().any(|argument| argument == "-h") {
        program = summary::abridged(program);
    }
    program.try_get_matches_from_mut(os::command_line()).unwrap_or_else(|mut error| {
        hints::add(&mut error, &program, &arguments);
        let message = error.to_string();
        let scrubbed = terminal::scrub_arguments(&message);
        if !error.use_stderr() || scrubbed == message {
            error.exit();
        }
        eprint!("{scrubbed}");
        std::process::exit(error.exit_code())
    })
}

fn run(matches: &ArgMatches) -> Result<()> {
    if let Some(flag) = flag_before_benchmark(matches) {
        return Err(WrongUsage(format!("put --{flag} after the benchmark's name")).into());
    }
    let cli = Cli::from_arg_matches(matches)?;
    let reloads = matches!(&cli.command, Command::Record(args) if args.config.is_some());
    let terminal = Terminal::take_over(cli.verbose, cli.quiet, reloads)?;
    let trace = logging::start(if cli.verbose > 1 { Level::DEBUG } else { Level::WARN }, cli.trace.as_deref())?;
    let outcome = match cli.command {
        Command::Transcode(args) => os::step!("run the command", transcode::run(*args, &terminal)),
        Command::Probe(args) => probe::run(&args, &terminal),
        Command::Trigger(args) => trigger::run(&args),
        Command::Export(args) => export::run(&args, &terminal),
        Command::Record(args) => record::run(&args, &terminal),
        #[cfg(feature = "queue")]
        Command::Submit(args) => queue::submit(&args, &terminal),
        #[cfg(feature = "queue")]
        Command::Worker(args) => queue::work(&args, &terminal),
        #[cfg(not(feature = "queue"))]
        Command::Worker { .. } => Err(anyhow::anyhow!("this build has no queue (build it with `--features queue`)")),
        Command::Bench(args) => bench::run(*args, &terminal),
        Command::Doctor(args) => doctor::run(&args, &terminal),
        Command::Completions { shell } => print_with_spaces(completions::script(shell, Cli::command())),
        Command::Man { output } => man(output),
    };
    outcome.and(trace.map_or(Ok(()), logging::Trace::finish))
}

/// clap's own check for flags before a subcommand would refuse the global ones too.
fn flag_before_benchmark(matches: &ArgMatches) -> Option<String> {
    let bench = matches.subcommand_matches("bench").filter(|bench| bench.subcommand().is_some())?;
    let is_given = |flag: &&Arg| bench.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
    Cli::command().find_subcommand("bench")?.get_arguments().find(is_given)?.get_long().map(str::to_owned)
}

fn man(folder: Option<PathBuf>) -> Result<()> {
    let command = Cli::command().disable_help_subcommand(true);
    let Some(folder) = folder else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        return print_with_spaces(page);
    };
    let written = fs::create_dir_all(&folder).and_then(|()| clap_mangen::generate_to(command, &folder));
    written.with_context(|| format!("can't write to {}", folder.display()))
}

/// [`terminal::print`] would take a tab for an escape.
fn print_with_spaces(text: Vec<u8>) -> Result<()> {
    terminal::print(String::from_utf8(text)?.replace('\t', "    ").trim_end())
}
