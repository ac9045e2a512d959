//! `vidlane transcode`.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use vidlane::internal::jobs::transcode::{RawFormat, Report, Transcode};
use vidlane::internal::video::{Rational, Size};
use vidlane::{BackendChoice, Codec, Engine, EngineConfig, Output, PixelFormat, Preset, RateControl};

use crate::picture_args::{PictureArgs, SourceArgs};
use crate::terminal::{self, Terminal};
use crate::values::{self, one_of};

const BACKENDS: &[(&str, BackendChoice)] =
    &[("auto", BackendChoice::Auto), ("gpu", BackendChoice::Gpu), ("cpu", BackendChoice::Cpu)];
const CODECS: &[(&str, Codec)] =
    &[("h264", Codec::H264), ("hevc", Codec::Hevc), ("h265", Codec::Hevc), ("av1", Codec::Av1), ("ffv1", Codec::Ffv1)];
const PRESETS: &[(&str, Preset)] = &[("fast", Preset::Fast), ("balanced", Preset::Balanced), ("best", Preset::Best)];

#[derive(clap::Args)]
#[command(after_help = "Examples:
  vidlane transcode holiday.mov -o holiday.mp4
  vidlane transcode cam.raw --input-format uyvy422 --input-size 1920x1080 --input-rate 60 -o cam.mp4")]
pub struct Args {
    /// A video file, raw frames, or - for standard input
    input: PathBuf,

    /// The file to write: .mp4, .mov, .mkv, .webm, .ts, .ivf, .h264, .hevc, or unencoded .y4m and .yuv
    #[arg(short, long)]
    output: PathBuf,

    /// Replace the output if it exists
    #[arg(short = 'y', long)]
    overwrite: bool,

    /// Where frames are converted; `gpu` never falls back
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = one_of(BACKENDS))]
    backend: BackendChoice,

    /// Fail on a damaged input, instead of saving what can be decoded
    #[arg(long)]
    strict: bool,

    /// Print the plan, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,

    #[command(flatten, next_help_heading = "Encoding")]
    encoding: EncodingArgs,

    #[command(flatten, next_help_heading = "Picture")]
    picture: PictureArgs,

    #[command(flatten, next_help_heading = "Raw input")]
    raw: RawArgs,

    #[command(flatten, next_help_heading = "What the input's samples mean")]
    source: SourceArgs,
}

#[derive(clap::Args)]
struct EncodingArgs {
    /// [default: h264, and av1 for .webm]
    #[arg(long, ignore_case = true, value_parser = one_of(CODECS))]
    codec: Option<Codec>,

    /// `auto`, `nvenc`, or a libavcodec encoder such as libx264; only `auto` falls back
    #[arg(long, default_value = "auto", value_name = "NAME")]
    encoder: String,

    /// Constant quality on x264's CRF scale, 1 (best) to 51 [default: 20]
    #[arg(long, group = "rate_control", value_name = "N")]
    quality: Option<f32>,

    /// Bits a second on average, such as 6M
    #[arg(long, group = "rate_control", value_name = "BITS", value_parser = values::bitrate)]
    bitrate: Option<u64>,

    /// Hold the bit rate constant
    #[arg(long, requires = "bitrate", conflicts_with_all = ["quality", "qp", "lossless"])]
    cbr: bool,

    /// A constant quantiser: 0 to 51, or to 255 for AV1
    #[arg(long, group = "rate_control", value_name = "N")]
    qp: Option<u8>,

    /// Keep every sample, or say what would be lost
    #[arg(long, group = "rate_control")]
    lossless: bool,

    /// How speed is traded for size
    #[arg(long, default_value = "balanced", ignore_case = true, value_parser = one_of(PRESETS))]
    preset: Preset,

    /// The longest time between keyframes [default: 5]
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    keyframe_interval: Option<Duration>,

    /// The most B-frames in a row [default: the preset's]
    #[arg(long, value_name = "N")]
    b_frames: Option<u32>,

    /// How many frames the encoder looks ahead [default: the preset's]
    #[arg(long, value_name = "N")]
    lookahead: Option<u32>,

    /// Finish each frame before starting the next
    #[arg(long)]
    low_latency: bool,
}

#[derive(clap::Args)]
struct RawArgs {
    /// The pixel format, by its FFmpeg, V4L2 or GenICam name, such as uyvy422
    #[arg(long, requires = "input_size", value_name = "FORMAT")]
    input_format: Option<PixelFormat>,

    /// Such as 1920x1080
    #[arg(long, requires = "input_format", value_name = "WxH", value_parser = values::size)]
    input_size: Option<Size>,

    /// Frames a second, such as 60, 29.97 or 30000/1001 [default: 30]
    #[arg(long, requires = "input_format", value_name = "FPS", value_parser = values::rate)]
    input_rate: Option<Rational>,

    /// Bytes from one row to the next; negative if the bottom row comes first [default: no padding]
    #[arg(long, requires = "input_format", value_name = "BYTES", allow_negative_numbers = true)]
    input_stride: Option<isize>,
}

pub fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let started = Instant::now();
    let engine = Engine::new(EngineConfig::default().backend(args.backend));
    let mut report = Report::default();
    let outcome = engine.clone().and_then(|engine| transcode(&args, &engine, terminal, &mut report));
    let seconds = started.elapsed().as_secs_f64();

    if args.json {
        let line = json!({
            "input": args.input.to_string_lossy(),
            "output": args.output.to_string_lossy(),
            "ok": outcome.is_ok(),
            "error": outcome.as_ref().err().map(ToString::to_string),
            "frames": report.frames,
            "dropped": report.dropped,
            "seconds": (seconds * 1000.0).round() / 1000.0,
            "backend": engine.ok().map(|engine| if engine.uses_gpu() { "gpu" } else { "cpu" }),
            "decoder": report.decoder,
            "encoder": report.encoder,
            "warnings": report.warnings,
            "plan": report.plan.as_ref().filter(|_| args.dry_run),
        });
        terminal::print(&line.to_string())?;
    }
    outcome?;
    if !args.dry_run {
        let (frames, megabytes) = (report.frames, report.bytes as f64 / 1e6);
        let speed = frames as f64 / seconds;
        terminal.say(&format!(
            "{}: {frames} frames, {megabytes:.2} MB of video, in {seconds:.2} s ({speed:.0} fps)",
            args.output.display()
        ));
    } else if let Some(plan) = report.plan.filter(|_| !args.json) {
        terminal::print(&plan)?;
    }
    Ok(())
}

fn transcode(args: &Args, engine: &Engine, terminal: &Terminal, report: &mut Report) -> vidlane::Result<()> {
    let source = args.source.clone();
    let job = Transcode {
        input: args.input.clone(),
        raw: args.raw.format(),
        overrides: Box::new(move |input| source.apply(input)),
        output: args
            .encoding
            .apply(Output::file(&args.output).overwrite(args.overwrite).transform(args.picture.transform())),
        strict: args.strict,
        dry_run: args.dry_run,
    };

    let (mut bar, mut warned) = (None, 0);
    let mut warn = |report: &Report| {
        report.warnings[warned..].iter().for_each(|warning| terminal::complain("warning", warning));
        warned = report.warnings.len();
    };
    let outcome = job.run(engine, &terminal.stop, report, &mut |report| {
        let bar = bar.get_or_insert_with(|| {
            if !args.dry_run {
                announce(report, engine, terminal);
            }
            warn(report);
            terminal.progress(report.expected_frames)
        });
        bar.set_position(report.frames);
    });
    bar.inspect(|bar| bar.finish_and_clear());
    warn(report);
    outcome
}

fn announce(report: &Report, engine: &Engine, terminal: &Terminal) {
    match report {
        Report { plan: Some(plan), .. } if terminal.verbose => terminal.say(plan),
        Report { encoder: Some(encoder), reason: Some(reason), .. } => {
            let place = if engine.uses_gpu() { "GPU" } else { "CPU" };
            terminal.say(&format!("converting on the {place}; encoder: {encoder}, because {reason}"));
        }
        _ => {}
    }
}

impl EncodingArgs {
    fn apply(&self, output: Output) -> Output {
        let bitrate = self.bitrate.map(if self.cbr { RateControl::ConstantBitrate } else { RateControl::Bitrate });
        let rate_control = (self.quality.map(RateControl::Quality))
            .or(bitrate)
            .or(self.qp.map(RateControl::Qp))
            .or(self.lossless.then_some(RateControl::Lossless));
        let output = output.encoder(&*self.encoder).preset(self.preset).low_latency(self.low_latency);
        let output = output.rate_control(rate_control.unwrap_or_default());
        let output = self.codec.into_iter().fold(output, Output::codec);
        let output = self.keyframe_interval.into_iter().fold(output, Output::keyframe_interval);
        let output = self.b_frames.into_iter().fold(output, Output::b_frames);
        self.lookahead.into_iter().fold(output, Output::lookahead)
    }
}

impl RawArgs {
    fn format(&self) -> Option<RawFormat> {
        let rate = self.input_rate.unwrap_or(Rational::new(30, 1));
        Some(RawFormat { pixels: self.input_format?, size: self.input_size?, rate, stride: self.input_stride })
    }
}
