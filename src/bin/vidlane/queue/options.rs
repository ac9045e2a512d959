//! Carries `transcode`'s options in a job, as the words that were typed.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use vidlane::BackendChoice;
use vidlane::internal::jobs::queue::malformed_options;
use vidlane::internal::jobs::transcode::Settings;

use crate::transcode::JobArgs;

/// A job's options among a command's, both understood and as words.
pub struct Typed {
    pub args: JobArgs,
    pub words: Vec<String>,
}

impl Args for Typed {
    fn augment_args(command: Command) -> Command {
        JobArgs::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        JobArgs::augment_args_for_update(command)
    }
}

impl FromArgMatches for Typed {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self { args: JobArgs::from_arg_matches(matches)?, words: write(matches) })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|typed| *self = typed)
    }
}

/// Knows no option that names an input, an output or any other file.
fn grammar() -> Command {
    JobArgs::augment_args(Command::new("job").no_binary_name(true).disable_help_flag(true))
}

/// Those of a command's options that belong to its jobs, each as `--name` or `--name=value`.
fn write(matches: &ArgMatches) -> Vec<String> {
    let mut words = Vec::new();
    for option in grammar().get_arguments() {
        let (id, name) = (option.get_id().as_str(), option.get_long().expect("every option has a long name"));
        if matches.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        if option.get_action().takes_values() {
            let values = matches.get_raw(id).into_iter().flatten();
            words.extend(values.map(|value| format!("--{name}={}", value.to_string_lossy())));
        } else {
            words.push(format!("--{name}"));
        }
    }
    words
}

pub fn read(words: &[String]) -> vidlane::Result<(Settings, BackendChoice)> {
    let args = grammar().try_get_matches_from(words).and_then(|matches| JobArgs::from_arg_matches(&matches));
    let args = args.map_err(|error| {
        let message = error.to_string();
        malformed_options(message.lines().next().unwrap_or_default().trim_start_matches("error: "))
    })?;
    Ok((args.settings(), args.backend))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_was_typed_is_written_and_can_be_read() {
        let typed = "-y --ladder 720p:3M,360p --input-format gray --input-size 8x8 --input-stride -8 \
                     --encoder-option tune=film --encoder-option refs=2";
        let words = write(&grammar().get_matches_from(typed.split_whitespace()));
        let written = "--ladder=720p:3M --ladder=360p --overwrite --encoder-option=tune=film --encoder-option=refs=2 \
                       --input-format=gray --input-size=8x8 --input-stride=-8";
        assert_eq!(words.join(" "), written);
        let (settings, _) = read(&words).unwrap();
        assert_eq!((settings.ladder.len(), settings.encoding.options.len(), settings.overwrite), (2, 2, true));
    }

    /// A new option that takes a path has to be checked against the roots first.
    #[test]
    fn no_option_of_a_job_takes_a_path() {
        let path = clap::value_parser!(std::path::PathBuf).type_id();
        assert!(grammar().get_arguments().all(|option| option.get_value_parser().type_id() != path));
        for word in ["--trace=out.json", "--output=out.mp4", "in.mp4", "--help"] {
            assert!(read(&[word.into()]).is_err_and(|error| error.to_string().contains("unexpected argument")));
        }
    }
}
