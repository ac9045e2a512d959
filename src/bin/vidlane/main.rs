//! The `vidlane` command: a thin layer over the library, with one file for each subcommand.

mod bench;
mod doctor;
mod picture_args;
mod terminal;
mod transcode;
mod values;

use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};
use vidlane::Error;

use crate::terminal::Terminal;

/// Transcodes video fast, with colour converted on the GPU.
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = "Exit status: 0 done, 1 failed, 2 wrong usage, 130 interrupted.")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// Say more: once for the plan, twice for the libraries' own messages
    #[arg(short, long, action = ArgAction::Count, global = true, display_order = 900)]
    verbose: u8,

    /// Print only warnings and errors
    #[arg(short, long, global = true, conflicts_with = "verbose", display_order = 900)]
    quiet: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Transcode a video file, or raw frames
    Transcode(Box<transcode::Args>),
    /// Measure this machine
    Bench(bench::Args),
    /// Try the GPU and each encoder, and say how to fix what doesn't work
    Doctor,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = Terminal::take_over(cli.verbose, cli.quiet).and_then(|terminal| match cli.command {
        Command::Transcode(args) => transcode::run(*args, &terminal),
        Command::Bench(args) => bench::run(args, &terminal),
        Command::Doctor => doctor::run(&terminal),
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    terminal::complain("error", &format!("{error:#}"));
    ExitCode::from(match error.downcast_ref() {
        Some(Error::Config { .. }) => 2,
        Some(Error::Aborted) => 130,
        _ => 1,
    })
}
