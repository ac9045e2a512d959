//! What the recorder tells its user: the plan of a dry run, a journal of changes, a live table, and the totals.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use humantime::format_duration;
use indicatif::HumanBytes;
use serde_json::json;

use crate::cli::WrongUsage;
use crate::cli::terminal::{self, Terminal};
use crate::config::{Encoding, RateControl, redact_url};
use crate::engine::Engine;
use crate::media::{Container, counted};
use crate::record::{CameraReport, CameraState, Channel, Recorder};

/// Losses are told no more often than this.
const LOSS_INTERVAL: Duration = Duration::from_secs(10);
/// How many updates of the table the frame rate is taken over.
const WINDOW: usize = 8;

const COPIED: &str = "copied as it comes, if it sends H.264 or HEVC";

/// Says what has changed about a camera. Trouble that lasts is told once, and losses are summed up.
#[derive(Default)]
pub struct Journal {
    seen: CameraReport,
    state: CameraState,
    /// What was last complained of, since the camera last recorded.
    trouble: Option<String>,
    losses: [u64; 7],
    losses_told: Option<Instant>,
}

impl Journal {
    pub fn follow(&mut self, camera: &Channel, now: &CameraReport, terminal: &Terminal) {
        let name = &now.name;
        let state = now.state();
        let warn = |text: &str| terminal::complain("warning", &format!("{name}: {text}"));
        let before = std::mem::replace(&mut self.seen, now.clone());

        // The first two may be over already. The library itself tells of outages.
        let reconnected = now.connections > before.connections && self.state != CameraState::Connecting;
        let troubles = [
            now.failure.as_deref().filter(|_| now.failures > before.failures),
            now.disconnection.as_deref().filter(|_| reconnected),
            now.trouble().filter(|_| now.outage.is_none()),
        ];
        for trouble in troubles.into_iter().flatten() {
            if self.trouble.replace(trouble.into()).as_deref() != Some(trouble) {
                let outlook = match state {
                    CameraState::Ended => "",
                    CameraState::Failed => "; its settings can't work with its pictures, so it has ended",
                    _ => "; it keeps trying",
                };
                warn(&format!("{trouble}{outlook}"));
            }
        }
        if let Some(plan) = now.plan.as_ref().filter(|_| terminal.verbose && now.plan != before.plan) {
            terminal.say(&format!("{name}: {plan}"));
        }
        if state == CameraState::Recording && (self.trouble.take().is_some() || self.state != state) {
            let encoder = now.encoder.as_deref().unwrap_or("");
            let how = if encoder == "copy" { "as it comes".into() } else { format!("with {encoder}") };
            terminal.say(&format!("{name}: recording {} {how}", camera.source));
        }
        self.state = state;

        for remark in &now.remarks[before.remarks.len()..] {
            warn(remark);
        }
        if let Some(losses) = self.new_losses(now) {
            warn(&losses);
        }
    }

    fn new_losses(&mut self, now: &CameraReport) -> Option<String> {
        let [source, decoder, overload, no_pipeline] = now.lost;
        let CameraReport { dropped, refused_full, failed, .. } = *now;
        let kinds = [
            (refused_full, "dropped, as the encoder or disk is too slow (try --preset fast, or a smaller --size)"),
            (dropped.saturating_sub(refused_full) + failed, "not written"),
            (source, "lost at the camera or on the way"),
            (decoder, "could not be decoded"),
            (overload, "skipped, as the decoder is too slow"),
            (no_pipeline, "lost while nothing could be recorded"),
            (now.damaged, "recorded with errors"),
        ];
        let totals = kinds.map(|(total, _)| total);
        let is_too_soon = !now.has_ended && self.losses_told.is_some_and(|then| then.elapsed() < LOSS_INTERVAL);
        if totals == self.losses || is_too_soon {
            return None;
        }
        self.losses_told = Some(Instant::now());
        let told = std::mem::replace(&mut self.losses, totals);
        let new = kinds.into_iter().zip(told).filter(|((total, _), told)| total > told);
        let new: Vec<_> = new.map(|((total, what), told)| format!("{} {what}", total - told)).collect();
        Some(format!("frames: {}", new.join("; ")))
    }
}

/// A line on each camera, at the foot of a terminal.
#[derive(Default)]
pub struct Table {
    /// Each camera's offered frames, at the latest updates.
    history: VecDeque<(Instant, Vec<u64>)>,
}

impl Table {
    pub fn update(&mut self, reports: &[CameraReport]) -> String {
        self.history.truncate(WINDOW);
        self.history.push_front((Instant::now(), reports.iter().map(|report| report.offered).collect()));
        let (then, offered_then) = self.history.back().expect("one was just added");
        let seconds = then.elapsed().as_secs_f64().max(0.1);

        let width = reports.iter().map(|report| report.name.chars().count()).fold(6, usize::max);
        let row = |name: &str, state: &str, [fps, recorded, dropped, lost, size]: [&str; 5], last: &str| {
            format!("{name:width$}  {state:10} {fps:>5} {recorded:>10} {dropped:>7} {lost:>6} {size:>11}  {last}")
        };
        let mut rows = vec![row("camera", "state", ["fps", "recorded", "dropped", "lost", "size"], "")];
        for (report, offered_then) in reports.iter().zip(offered_then) {
            let cells = [
                format!("{:.0}", (report.offered - offered_then) as f64 / seconds),
                report.encoded.to_string(),
                (report.dropped + report.failed).to_string(),
                report.all_lost().to_string(),
                HumanBytes(report.bytes).to_string(),
            ];
            let file = report.file.as_ref().and_then(|path| path.file_name()).unwrap_or_default().to_string_lossy();
            let last = report.trouble().unwrap_or(&file);
            rows.push(row(&report.name, &report.state().to_string(), cells.each_ref().map(String::as_str), last));
        }
        rows.join("\n")
    }
}

/// What all the cameras' lines have in common.
pub struct RecordSummary<'a> {
    pub engine: &'a Engine,
    pub json: bool,
    pub restarts: u64,
    /// Whether anything may have been recorded that the cameras' counts don't show.
    pub has_recorded: bool,
    pub time: Duration,
}

impl RecordSummary<'_> {
    pub fn print_plan(&self, camera: &Channel) -> Result<()> {
        if self.json {
            return self.print_json(camera, None);
        }
        let segments = &camera.settings.segments;
        let extension = Container::from(segments.format).extension();
        let length = format_duration(segments.length);
        let mut lines = vec![
            format!("{}: {}", camera.name(), camera.source),
            format!("into {}, as .{extension} in segments of {length}", segments.folder.display()),
            if camera.is_copied() { COPIED.into() } else { describe(&camera.settings.encoding) },
        ];
        let rolls = camera.settings.rolls().map(|rolls| rolls.map(format_duration));
        lines.extend(rolls.map(|[before, after]| format!("only from {before} before a trigger to {after} after it")));
        lines.extend(segments.max_age.map(|age| format!("kept for {}", format_duration(age))));
        lines.extend(segments.max_bytes.map(|bytes| format!("kept under {}", indicatif::DecimalBytes(bytes))));
        lines.extend(camera.settings.live.iter().map(|target| format!("live to {}", redact_url(target))));
        terminal::print(&lines.join("\n  "))
    }

    /// Fails if a file could not be finished, or if no camera recorded anything.
    pub fn print_ending(&self, mut recorder: Recorder, terminal: &Terminal) -> Result<()> {
        let errors = recorder.finish();
        let cameras = recorder.roster().channels();
        let mut reasons = Vec::new();
        for (camera, error) in cameras.iter().zip(&errors) {
            let report = camera.report();
            terminal.say(&totals(&report));
            reasons.extend(why_empty(&report));
            if self.json {
                self.print_json(camera, error.as_ref().map(ToString::to_string).or_else(|| why_empty(&report)))?;
            }
        }
        if let Some(error) = errors.iter().flatten().next() {
            bail!("{error}");
        }
        if !self.has_recorded && cameras.iter().all(|camera| camera.report().has_given_up) {
            bail!(WrongUsage(format!("nothing was recorded: {}", reasons[0])));
        }
        ensure!(reasons.len() < errors.len() || self.has_recorded, "nothing was recorded: {}", reasons[0]);
        Ok(())
    }

    fn print_json(&self, camera: &Channel, error: Option<String>) -> Result<()> {
        let report = camera.report();
        terminal::print_json(&json!({
            "name": camera.name(),
            "input": camera.source.to_string(),
            "output": camera.settings.segments.folder.to_string_lossy(),
            "ok": error.is_none(),
            "error": error,
            "offered": report.offered,
            "frames": report.encoded,
            "dropped": report.dropped,
            "failed": report.failed,
            "idle": report.idle,
            "lost": report.all_lost(),
            "damaged": report.damaged,
            "segments": report.files,
            "connections": report.connections,
            "restarts": self.restarts,
            "seconds": self.time.as_millis() as f64 / 1000.0,
            "backend": self.engine.backend_name(),
            "decoder": report.decoder,
            "encoder": report.encoder,
        }))
    }
}

fn describe(encoding: &Encoding) -> String {
    let profile = encoding.profile.map(|profile| format!("{profile} profile, ")).unwrap_or_default();
    let rate_control = match encoding.rate_control {
        RateControl::Quality(quality) => format!("quality {quality}"),
        RateControl::Bitrate(bits) => format!("{} Mb/s", bits as f64 / 1e6),
        RateControl::ConstantBitrate(bits) => format!("a constant {} Mb/s", bits as f64 / 1e6),
        RateControl::Qp(qp) => format!("QP {qp}"),
        RateControl::Lossless => "lossless".into(),
    };
    format!("encoder {}, {}, {profile}{rate_control}", encoding.encoder, encoding.preset)
}

pub fn totals(report: &CameraReport) -> String {
    let CameraReport { encoded, dropped, failed, files, .. } = *report;
    let frames = counted(encoded, "frame");
    let files = counted(files, "file");
    format!("{}: {frames} in {files}; {dropped} dropped, {failed} failed, {} lost", report.name, report.all_lost())
}

/// `None` if the camera recorded something, or would have at a trigger.
fn why_empty(report: &CameraReport) -> Option<String> {
    let reason = [&report.failure, &report.outage, &report.disconnection].into_iter().flatten().next();
    (!report.has_worked()).then(|| reason.map_or("no frame came".into(), Clone::clone))
}
