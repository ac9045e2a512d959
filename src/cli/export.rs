//! `vidlane export`: a stretch of a camera's recording as one file, or a list of what is recorded.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::WrongUsage;
use super::terminal::{self, Terminal};
use crate::export::{Archive, Clock, Footage, Target, Written};
use crate::media::{AudioCodec, Warning, counted};

/// A warning names so many gaps, and counts the rest.
const MOST_GAPS_NAMED: usize = 10;
const INEXACT: &str = "some segments have no frame log and tell their time only to the second, so their frames may \
                       have been captured up to a second later than they are taken to be";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vidlane export recordings --camera door --from 14:03 --to 14:04 -o clip.mp4
  vidlane export recordings --camera door --from \"2027-01-01 23:50\" --to 00:10 -o night.mp4
  vidlane export recordings --list --from yesterday")]
pub struct Args {
    /// The folder that `vidlane record` writes to
    folder: PathBuf,

    /// The camera's name, which a folder with only one camera doesn't need
    #[arg(long, value_name = "NAME")]
    camera: Option<String>,

    /// When the clip begins, such as 14:03, "2027-01-01 14:03:30" or 2027-01-01T13:03:30Z. It is local time unless it
    /// states a zone [default: the first frame]
    #[arg(long, value_name = "TIME")]
    from: Option<String>,

    /// When it ends, or `now`. Without a date, it has that of --from [default: after the last frame]
    #[arg(long, value_name = "TIME")]
    to: Option<String>,

    /// The clip: a .mp4 or .mov file, which is exact to the frame, or a .mkv or .ts file
    #[arg(short, long, value_name = "FILE", required_unless_present = "list")]
    output: Option<PathBuf>,

    /// Replace a clip that exists. A segment is never replaced
    #[arg(short = 'y', long)]
    overwrite: bool,

    /// Leave the sound out
    #[arg(long)]
    no_audio: bool,

    /// `copy` keeps the sound's packets, which may then be half a packet out of step [default: the segments' PCM where
    /// the file holds it, and otherwise aac]
    #[arg(long, value_name = "CODEC", conflicts_with = "no_audio")]
    audio_codec: Option<AudioCodec>,

    /// Show what is recorded and every gap, for one camera or for all, and write nothing
    #[arg(long, conflicts_with_all = ["output", "overwrite", "no_audio", "audio_codec"])]
    list: bool,

    /// Print a line of JSON for the clip, or for each camera of a list
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args, terminal: &Terminal) -> Result<()> {
    let clock = Clock::local()?;
    let stretch = clock.stretch(args.from.as_deref(), args.to.as_deref())?;
    let Some(output) = &args.output else { return list(args, stretch, &clock, terminal) };
    let mut line = json!({ "camera": args.camera, "output": name(output), "ok": false, "error": null });
    let outcome = export(args, output, stretch, &clock, terminal, &mut line);
    if args.json {
        line["ok"] = outcome.is_ok().into();
        line["error"] = outcome.as_ref().err().map(|error| format!("{error:#}")).into();
        terminal::print_json(&line)?;
    }
    outcome
}

fn list(args: &Args, stretch: Range<i64>, clock: &Clock, terminal: &Terminal) -> Result<()> {
    for archive in Archive::find(&args.folder, args.camera.as_deref())? {
        let footage = archive.survey(stretch.clone(), &terminal.stop)?;
        let warnings = warnings_of(&footage, true);
        if args.json {
            let mut line = json!({ "camera": archive.camera });
            describe(&footage, clock, &mut line);
            line["warnings"] = lines(&warnings);
            terminal::print_json(&line)?;
        } else {
            terminal::print(&as_text(&archive.camera, &footage, clock))?;
        }
        warnings.iter().for_each(|warning| terminal::complain("warning", &format!("{}: {warning}", archive.camera)));
    }
    Ok(())
}

/// Adds to the `line` of JSON what it learns, so that a failure still tells of the files that were written.
fn export(
    args: &Args,
    output: &Path,
    stretch: Range<i64>,
    clock: &Clock,
    terminal: &Terminal,
    line: &mut Value,
) -> Result<()> {
    let target = Target {
        path: output.to_owned(),
        container: Target::container_of(output)?,
        overwrite: args.overwrite,
        no_audio: args.no_audio,
        audio_codec: args.audio_codec,
    };
    let archives = Archive::find(&args.folder, args.camera.as_deref())?;
    let [archive] = &archives[..] else {
        let names = Vec::from_iter(archives.iter().map(|archive| &*archive.camera)).join(", ");
        return Err(WrongUsage(format!("the folder has several cameras (choose one with --camera: {names})")).into());
    };
    line["camera"] = archive.camera.clone().into();
    target.check(archive)?;
    let footage = archive.survey_when_written(stretch.clone(), &terminal.stop)?;
    describe(&footage, clock, line);

    let mut warnings = warnings_of(&footage, args.from.is_some() || args.to.is_some());
    let mut written = Vec::new();
    let outcome = if footage.pieces.is_empty() {
        Err(archive.nothing_recorded(&stretch, clock))
    } else {
        warnings.extend(gap_warnings(&footage, clock));
        let bar = terminal.frame_bar(Some(footage.covered.iter().map(|run| run.frames).sum()));
        let outcome = target.write(&footage, clock, &terminal.stop, &|| bar.inc(1), &mut written);
        bar.finish_and_clear();
        outcome
    };
    warnings.extend(written.iter().flat_map(|file| file.warnings.clone()));
    warnings.iter().for_each(|warning| terminal::complain("warning", &warning.to_string()));
    for Written { path, times, frames, .. } in &written {
        terminal.say(&format!("{}: {}, {}", path.display(), counted(*frames, "frame"), between(times, clock)));
    }
    let file = |file: &Written| {
        let mut fields = times_as_json(&file.times, clock);
        fields["frames"] = file.frames.into();
        fields["output"] = name(&file.path).into();
        fields
    };
    line["frames"] = written.iter().map(|file| file.frames).sum::<u64>().into();
    line["files"] = written.iter().map(file).collect();
    line["warnings"] = lines(&warnings);
    Ok(outcome?)
}

fn warnings_of(footage: &Footage, times_matter: bool) -> Vec<Warning> {
    let inexact = (times_matter && !footage.is_exact()).then(|| Warning::Caveat(INEXACT.into()));
    footage.warnings.iter().cloned().chain(inexact).collect()
}

fn gap_warnings(footage: &Footage, clock: &Clock) -> Vec<Warning> {
    let gaps = footage.gaps();
    let describe = |gap: &Range<i64>| {
        if footage.is_yet_to_come(gap) {
            format!("the stretch has not ended yet, so the clip ends at {}", clock.show(gap.start))
        } else {
            format!("the recording has a gap {}", between(gap, clock))
        }
    };
    let named = gaps.iter().take(MOST_GAPS_NAMED).map(describe);
    let rest = gaps.len().saturating_sub(MOST_GAPS_NAMED);
    let counted = (rest > 0).then(|| format!("it has {} (--list shows them all)", counted(rest, "more gap")));
    named.chain(counted).map(Warning::Caveat).collect()
}

/// Such as `from 2027-01-01 14:03:00.000+01:00 to 2027-01-01 14:04:30.000+01:00 (1m 30s)`.
fn between(times: &Range<i64>, clock: &Clock) -> String {
    let length = Duration::from_millis(times.end.abs_diff(times.start) / 1000);
    format!("from {} to {} ({})", clock.show(times.start), clock.show(times.end), humantime::format_duration(length))
}

fn as_text(camera: &str, footage: &Footage, clock: &Clock) -> String {
    let covered = footage.covered.iter().map(|run| {
        (run.times.start, format!("\n  covered {}, {}", between(&run.times, clock), counted(run.frames, "frame")))
    });
    let gaps = footage.gaps().into_iter().map(|gap| (gap.start, format!("\n  gap     {}", between(&gap, clock))));
    let mut rows: Vec<_> = covered.chain(gaps).collect();
    rows.sort();
    let heading = format!("{camera}: {}", counted(footage.pieces.len(), "segment"));
    rows.into_iter().fold(heading, |text, (_, row)| text + &row)
}

/// `docs/export.md` explains each field. Scripts read them, so they may only be added to.
fn describe(footage: &Footage, clock: &Clock, line: &mut Value) {
    let covered = footage.covered.iter().map(|run| {
        let mut fields = times_as_json(&run.times, clock);
        fields["frames"] = run.frames.into();
        fields
    });
    line["segments"] = footage.pieces.len().into();
    line["exact"] = footage.is_exact().into();
    line["covered"] = covered.collect();
    line["gaps"] = footage.gaps().iter().map(|gap| times_as_json(gap, clock)).collect();
}

fn times_as_json(times: &Range<i64>, clock: &Clock) -> Value {
    let seconds = times.end.abs_diff(times.start) as f64 / 1e6;
    json!({ "from": clock.rfc3339(times.start), "to": clock.rfc3339(times.end), "seconds": seconds })
}

fn name(path: &Path) -> String {
    path.display().to_string()
}

fn lines(warnings: &[Warning]) -> Value {
    warnings.iter().map(Warning::to_string).collect()
}
