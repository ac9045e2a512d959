//! The pipeline's speed targets, at 1080p UYVY with no encoder, beside the machine's limits and FFmpeg in the same run.
//!
//! `cargo bench --bench pipeline [-- GROUP…]` runs the groups named, or all of them, and fails if a target is missed.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, hint, thread};

use anyhow::{Context, Result, ensure};
use vidlane::internal::{
    CameraSet, DRIVER_BUFFERS, Delivery, Latencies, Limits, Outcome, Round, Spread, Workload, context_bytes,
};
use vidlane::{BackendChoice, CancelToken, Codec, Engine, EngineConfig, Frame, Output, Transform};

type Group = fn(&mut Bench) -> Result<()>;

const GROUPS: [(&str, Group); 6] = [
    ("throughput", Bench::throughput),
    ("ffmpeg", Bench::ffmpeg),
    ("latency", Bench::latency),
    ("cost", Bench::cost),
    ("churn", Bench::churn),
    ("endurance", Bench::endurance),
];

struct Bench {
    engine: Engine,
    workload: Workload,
    camera_set: CameraSet,
    missed: usize,
}

enum Target {
    AtLeast(f64),
    AtMost(f64),
    None,
}

fn main() -> Result<ExitCode> {
    let wanted: Vec<_> = env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let names = GROUPS.map(|(name, _)| name);
    ensure!(wanted.iter().all(|name| names.contains(&&**name)), "the groups are {}", names.join(", "));
    let engine = match Engine::new(EngineConfig::default().backend(BackendChoice::Gpu)) {
        Ok(engine) => engine,
        Err(why) => {
            println!("skipped: {why}");
            return Ok(ExitCode::SUCCESS);
        }
    };
    println!("{engine}");
    let workload = Workload::default();
    let camera_set = CameraSet::new(engine.clone(), &workload, engine.context(), true);
    let mut bench = Bench { engine, workload, camera_set, missed: 0 };
    for (_, group) in GROUPS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|it| it == name)) {
        group(&mut bench)?;
    }
    Ok(if bench.missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Bench {
    fn throughput(&mut self) -> Result<()> {
        let limits = Limits::measure(self.engine.context())?;
        let (upload, _) = limits.ceiling(&self.workload, Delivery::Lent, 16);
        self.show("pinned upload rate, frames a second", upload, Target::None);
        for (delivery, least_fps, least_percent) in [
            (Delivery::Lent, 10_500.0, Some(92.0)),
            (Delivery::Copied, 8000.0, Some(75.0)),
            (Delivery::Device, 150_000.0, None),
        ] {
            let Spread { median, spread } = self.unpaced(delivery)?;
            let name = format!("16 pipelines, {delivery} frames");
            self.show(&format!("{name}: fps (spread {:.0}%)", spread * 100.0), median, Target::AtLeast(least_fps));
            if let Some(percent) = least_percent {
                self.show(&format!("{name}: % of the upload rate"), 100.0 * median / upload, Target::AtLeast(percent));
            }
        }
        Ok(())
    }

    fn ffmpeg(&mut self) -> Result<()> {
        let ours = self.unpaced(Delivery::Copied)?.median;
        let theirs = ffmpeg_fps(&self.workload, 16)?;
        let (upload, _) = Limits::measure(self.engine.context())?.ceiling(&self.workload, Delivery::Lent, 16);
        self.show("16 FFmpeg processes, converting and uploading: fps", theirs, Target::None);
        self.show("16 pipelines, copied frames: times FFmpeg", ours / theirs, Target::None);
        // FFmpeg converts on the CPU, so the ratio depends on the host. The link is what limits us.
        self.show("16 pipelines, copied frames: % of the upload rate", 100.0 * ours / upload, Target::AtLeast(75.0));
        Ok(())
    }

    fn latency(&mut self) -> Result<()> {
        for (cameras, most) in [(1, 2.0), (16, 3.5)] {
            let mut outcomes = Vec::new();
            let mut bare = Vec::new();
            for _ in 0..2 {
                outcomes.push(self.paced(cameras, Delivery::Copied, 2)?);
                bare.push(bare_copies(&self.workload, cameras, 120));
            }
            let latency = Latencies::merged(outcomes.iter().map(|outcome| &outcome.latency));
            let calls = Latencies::merged(outcomes.iter().map(|outcome| &outcome.calls)).percentile(99);
            let bare = Latencies::merged(&bare).percentile(99);
            let name = format!("{cameras} at 60 fps");
            self.show(&format!("{name}: callback to converted frame, p50 ms"), latency.percentile(50), Target::None);
            self.show(
                &format!("{name}: callback to converted frame, p99 ms"),
                latency.percentile(99),
                Target::AtMost(most),
            );
            self.show(
                &format!("{name}: p99 of try_push ({calls:.2} ms) over a bare copy's"),
                calls / bare,
                Target::AtMost(1.2),
            );
        }
        Ok(())
    }

    fn cost(&mut self) -> Result<()> {
        for (delivery, most) in [(Delivery::Copied, 12.0), (Delivery::Lent, 3.0)] {
            let percent = 100.0 * self.paced(64, delivery, 2)?.cores / 64.0;
            self.show(&format!("one of 64 cameras, {delivery} frames: % of a core"), percent, Target::AtMost(most));
        }
        let bytes = self.camera_set.gpu_bytes(64) + context_bytes(self.engine.context().context("no context")?)?;
        self.show(
            "one of 64 cameras, with its share of the context: MiB",
            (bytes >> 20) as f64 / 64.0,
            Target::AtMost(32.0),
        );
        Ok(())
    }

    fn churn(&mut self) -> Result<()> {
        self.grow_to(16)?;
        let opened = AtomicUsize::new(0);
        let never = CancelToken::default();
        let outcomes = thread::scope(|scope| {
            let churner = scope.spawn(|| {
                // Lets the cameras start first.
                thread::sleep(Duration::from_millis(100));
                let picture = self.workload.picture(0);
                (0..500).try_for_each(|number| {
                    // Every other one scales, which takes tables and scratch memory.
                    let transform = Transform::new().short_side([1080, 720][number % 2]);
                    let output = Output::callback(|_| {}).codec(Codec::Raw).transform(transform);
                    let (feed, pipeline) = self.engine.pipeline(self.workload.input(), [output])?;
                    feed.push(Frame::packed(&picture, self.workload.layout().planes()[0].stride, 0))?;
                    opened.fetch_add(pipeline.finish()?.outputs[0].encoded as usize, Relaxed);
                    anyhow::Ok(())
                })
            });
            let round = Round {
                cameras: 16,
                delivery: Delivery::Copied,
                paced: true,
                warm_up: Duration::ZERO,
                window: Duration::from_secs(4),
            };
            let mut outcomes = Vec::new();
            while !churner.is_finished() {
                outcomes.push(self.camera_set.run(round, &never)?);
            }
            churner.join().expect("opening pipelines doesn't panic").map(|()| outcomes)
        })?;
        let name = format!("16 cameras while {} pipelines open and close", opened.into_inner());
        self.show(&format!("{name}: drops"), outcomes.iter().map(|it| it.dropped as f64).sum(), Target::AtMost(0.0));
        self.show(
            &format!("{name}: p99 ms"),
            Latencies::merged(outcomes.iter().map(|it| &it.latency)).percentile(99),
            Target::None,
        );
        Ok(())
    }

    fn endurance(&mut self) -> Result<()> {
        for (cameras, seconds, target) in [(96, 60, Target::AtMost(0.0)), (128, 20, Target::None)] {
            let outcome = self.paced(cameras, Delivery::Copied, seconds)?;
            let name = format!("{cameras} cameras for {seconds} s");
            self.show(&format!("{name}: drops"), outcome.dropped as f64, target);
            self.show(&format!("{name}: p99 ms"), outcome.latency.percentile(99), Target::None);
        }
        Ok(())
    }

    fn unpaced(&mut self, delivery: Delivery) -> Result<Spread> {
        self.grow_to(16)?;
        let warm_up = Duration::from_millis(50);
        let window = Duration::from_millis(300);
        let rounds = (0..5).map(|_| {
            self.camera_set.run(Round { cameras: 16, delivery, paced: false, warm_up, window }, &CancelToken::default())
        });
        Ok(Spread::of(rounds.map(|outcome| Ok(outcome?.fps)).collect::<Result<Vec<_>>>()?))
    }

    fn paced(&mut self, cameras: usize, delivery: Delivery, seconds: u64) -> Result<Outcome> {
        self.grow_to(cameras)?;
        let warm_up = Duration::from_millis(200);
        let window = Duration::from_secs(seconds);
        Ok(self.camera_set.run(Round { cameras, delivery, paced: true, warm_up, window }, &CancelToken::default())?)
    }

    fn grow_to(&mut self, cameras: usize) -> Result<()> {
        let shortage = self.camera_set.grow_to(cameras, &CancelToken::default())?;
        shortage.map_or(Ok(()), |resource| anyhow::bail!("{cameras} cameras need more {resource}"))
    }

    fn show(&mut self, name: &str, figure: f64, target: Target) {
        let (bound, met) = match target {
            Target::AtLeast(least) => (format!("at least {least}"), figure >= least),
            Target::AtMost(most) => (format!("at most {most}"), figure <= most),
            Target::None => (String::new(), true),
        };
        self.missed += usize::from(!met);
        let decimals = if figure < 100.0 && figure.fract() != 0.0 { 2 } else { 0 };
        println!("{name:<62} {figure:>8.decimals$}  {bound}{}", if met { "" } else { "  MISSED" });
    }
}

/// The time of a plain copy into a ring of buffers, paced and side by side as the cameras' are.
fn bare_copies(workload: &Workload, cameras: usize, frames: u32) -> Latencies {
    let buffers: Vec<_> =
        (0..cameras).map(|_| (vec![workload.picture(0); DRIVER_BUFFERS], vec![workload.picture(1); 8])).collect();
    let start = Instant::now() + Duration::from_millis(20);
    let period = Duration::from_secs(1) / 60;
    thread::scope(|scope| {
        let copiers = buffers.into_iter().map(|(sources, mut ring)| {
            scope.spawn(move || {
                let copy = |frame: u32| {
                    thread::sleep((start + period * frame).saturating_duration_since(Instant::now()));
                    let called = Instant::now();
                    hint::black_box(&mut ring[frame as usize % 8])
                        .copy_from_slice(&sources[frame as usize % DRIVER_BUFFERS]);
                    called.elapsed()
                };
                (0..frames).map(copy).collect::<Vec<_>>()
            })
        });
        copiers
            .collect::<Vec<_>>()
            .into_iter()
            .flat_map(|copier| copier.join().expect("copying doesn't panic"))
            .collect()
    })
}

/// A process that is killed when this is dropped.
struct Peer(Child);

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// How fast FFmpeg processes convert to NV12 and upload, from a frame in memory, once all of them are running.
fn ffmpeg_fps(workload: &Workload, processes: usize) -> Result<f64> {
    let mut frame = tempfile::NamedTempFile::new()?;
    frame.write_all(&workload.picture(0))?;
    let input =
        format!("-v error -nostdin -f rawvideo -pixel_format {} -video_size {} -i", workload.pixels, workload.size);
    let output = "-vf loop=-1:1,format=nv12,hwupload_cuda -f null - -progress pipe:1 -stats_period 0.05";
    let counts: Vec<_> = (0..processes).map(|_| AtomicU64::new(0)).collect();
    thread::scope(|scope| {
        let mut peers = Vec::new();
        for count in &counts {
            let mut command = Command::new("ffmpeg");
            command.args(input.split(' ')).arg(frame.path()).args(output.split(' ')).stdout(Stdio::piped());
            let mut peer = Peer(command.spawn().context("can't start ffmpeg")?);
            let lines = BufReader::new(peer.0.stdout.take().context("no pipe")?).lines().map_while(Result::ok);
            scope.spawn(|| {
                lines
                    .filter_map(|line| line.strip_prefix("frame=")?.trim().parse().ok())
                    .for_each(|frames| count.store(frames, Relaxed))
            });
            peers.push(peer);
        }
        while counts.iter().any(|count| count.load(Relaxed) < 10) {
            ensure!(peers.iter_mut().all(|peer| matches!(peer.0.try_wait(), Ok(None))), "FFmpeg failed");
            thread::sleep(Duration::from_millis(20));
        }
        let total = || counts.iter().map(|count| count.load(Relaxed)).sum::<u64>();
        let before = total();
        let start = Instant::now();
        thread::sleep(Duration::from_secs(3));
        Ok((total() - before) as f64 / start.elapsed().as_secs_f64())
    })
}
