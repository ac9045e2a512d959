//! Adds vidlane's way of saying it to the error for a command line that is written for FFmpeg.

use clap::builder::StyledStr;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Command, Error};

use crate::config::{Codec, counterpart};

/// `arguments` are those after the program's name.
pub fn add(error: &mut Error, program: &Command, arguments: &[String]) {
    let subcommand = arguments.iter().find_map(|argument| program.find_subcommand(argument));
    // clap takes `-hide_banner` for `-h`, and would show the help as if all were well.
    let is_theirs = |argument: &&String| argument.starts_with("-h") && counterpart(&argument[1..]).is_some();
    if let Some(flag) = arguments.iter().find(is_theirs).filter(|_| error.kind() == ErrorKind::DisplayHelp) {
        *error = Error::new(ErrorKind::UnknownArgument).with_cmd(subcommand.unwrap_or(program));
        error.insert(ContextKind::InvalidArg, ContextValue::String(flag.clone()));
    }
    let tips = match error.kind() {
        ErrorKind::UnknownArgument | ErrorKind::InvalidSubcommand => for_options(error, subcommand, arguments),
        ErrorKind::InvalidValue => Vec::from_iter(for_value(error)),
        ErrorKind::MissingRequiredArgument => Vec::from_iter(for_output(error)),
        _ => Vec::new(),
    };
    if !tips.is_empty() {
        // For `--crf`, the nearest spelling is `--cbr`.
        error.remove(ContextKind::SuggestedArg);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(tips.into_iter().map(StyledStr::from).collect()));
    }
}

/// A tip for each of FFmpeg's options on the line, so that one try mends them all.
fn for_options(error: &mut Error, subcommand: Option<&Command>, arguments: &[String]) -> Vec<String> {
    let has = |key: &str| subcommand.is_none_or(|it| it.get_arguments().any(|arg| arg.get_long() == Some(key)));
    let unknown = text_of(error, ContextKind::InvalidArg);
    let mut tips = Vec::new();
    for argument in arguments.iter().take_while(|argument| *argument != "--") {
        let flag = argument.split_once('=').map_or(&**argument, |(flag, _)| flag);
        let name = flag.trim_start_matches('-');
        let is_ours = flag.starts_with("--") && subcommand.is_some() && has(name);
        let Some(counterpart) = counterpart(name).filter(|_| name != flag && !is_ours) else { continue };
        if !counterpart.key.is_none_or(has) {
            continue;
        }
        // clap takes `-vf` for `-v -f`, and would complain of the `-f`.
        let is_cause = unknown.strip_prefix('-').is_some_and(|letter| letter.len() == 1 && name.contains(letter));
        if tips.is_empty() && is_cause {
            error.insert(ContextKind::InvalidArg, ContextValue::String(flag.into()));
        }
        let tip = format!("for FFmpeg's {flag}, {}", counterpart.advice);
        if !tips.contains(&tip) {
            tips.push(tip);
        }
    }
    tips
}

fn for_value(error: &Error) -> Option<String> {
    let value = text_of(error, ContextKind::InvalidValue).to_lowercase();
    let preset = |ours: &str| format!("for x264's {value}, use --preset {ours}");
    let is_encoder =
        value.starts_with("lib") || Codec::ALL.iter().any(|it| value.starts_with(&format!("{}_", it.name())));
    match (text_of(error, ContextKind::InvalidArg).split(' ').next()?, &*value) {
        ("--preset", "ultrafast" | "superfast") => Some(preset("fast")),
        ("--preset", "veryfast" | "faster" | "medium") => Some(preset("balanced")),
        ("--preset", "slow" | "slower" | "veryslow" | "placebo") => Some(preset("best")),
        ("--codec", _) if is_encoder => Some("that is an encoder's name, so give it to --encoder".into()),
        _ => None,
    }
}

fn for_output(error: &Error) -> Option<String> {
    let Some(ContextValue::Strings(missing)) = error.get(ContextKind::InvalidArg) else { return None };
    let lacks_only_output = matches!(&missing[..], [only] if only.starts_with("--output"));
    lacks_only_output.then(|| "put -o before the output's name".into())
}

fn text_of(error: &Error, kind: ContextKind) -> String {
    error.get(kind).map(ToString::to_string).unwrap_or_default()
}
