//! The CUDA encoder beside x264: size at equal quality, speed and latency.
//!
//! The encoders run alone, on surfaces that are ready where each wants them.

mod cameras;
mod clip;
mod contender;
mod curve;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;

pub use self::clip::Clip;
pub use self::contender::{Contender, Course};
use self::contender::{RATE, Speed};
use self::curve::Curve;
use super::chart::{Chart, Drawing, Point};
use super::report::{Cell, Table};
use super::{Latencies, Report, Session};
use crate::config::Preset;
use crate::cpu::CpuBackend;
use crate::engine::{Contexts, Engine};
use crate::error::{Error, Result};
use crate::jobs::counted;
use crate::os::Signal;
use crate::stage::Backend;
use crate::video::{PixelFormat, Size};

/// What sizes are compared with.
pub const ANCHOR: Contender = Contender::X264 { preset: "superfast", b_frames: false };
const PRESETS: [Preset; 3] = [Preset::Fast, Preset::Balanced, Preset::Best];
const X264_PRESETS: [&str; 4] = ["ultrafast", "superfast", "veryfast", "medium"];
/// Sizes are compared over these, and speeds at one.
const QPS: [u8; 4] = [37, 32, 27, 22];
const TIMED_QP: u8 = 27;

pub struct Settings {
    /// Speed is measured on the first. With none, a clip of `size` is drawn.
    pub clips: Vec<PathBuf>,
    pub size: Size,
    /// Of each clip.
    pub frames: usize,
    pub streams: usize,
    pub window: Duration,
    /// Records so many cameras for the window, in place of the comparison.
    pub cameras: Option<usize>,
}

struct Row {
    contender: Contender,
    /// Over the anchor's, for each clip.
    sizes: Vec<f64>,
    /// For one stream, and for many.
    speeds: Vec<Speed>,
}

impl Row {
    fn size(&self) -> f64 {
        self.sizes.iter().sum::<f64>() / self.sizes.len() as f64
    }
}

pub fn curve(contender: Contender, course: &Course, clip: &Clip, stop: &Signal) -> Result<Curve> {
    QPS.into_par_iter().map(|qp| contender.size_and_psnr(course, clip, qp, stop)).collect::<Result<_>>().map(Curve)
}

pub fn run(settings: &Settings, session: &Session<'_>) -> Result<Report> {
    let (engine, frames, stop) = (session.engine(Contexts::Shared)?, settings.frames, session.stop);
    let mut report = Report::new("encode", &engine);
    let mut clips = settings.clips.iter().map(|path| Clip::read(path, frames, stop)).collect::<Result<Vec<_>>>()?;
    if clips.is_empty() {
        if !(settings.size.width | settings.size.height).is_multiple_of(2) {
            return Err(Error::config("size", format!("{}: both sides must be even", settings.size)));
        }
        clips.push(Clip::drawn(settings.size, frames, 1, [2.6, -0.4]));
        report.notes.push("drawn pictures say little about size: name clips of your own.".into());
    }
    let described = clips.iter().map(|clip| format!("{} ({}, {} frames)", clip.name, clip.size, clip.frames.len()));
    report.setting.push(("clips", described.collect::<Vec<_>>().join(", ")));

    match settings.cameras {
        Some(cameras) => cameras::run(&engine, &clips[0], cameras, settings.window, session, &mut report)?,
        None => compare(&engine, &clips, settings, session, &mut report)?,
    }
    Ok(report)
}

fn compare(
    engine: &Engine,
    clips: &[Clip],
    settings: &Settings,
    session: &Session<'_>,
    report: &mut Report,
) -> Result<()> {
    let (streams, window, stop) = (settings.streams, settings.window, session.stop);
    let has_cuda = engine.uses_gpu() || cfg!(feature = "host-kernels");
    if !engine.uses_gpu() {
        let instead = if has_cuda { "its kernels run on one core for each stream" } else { "only x264 runs" };
        report.notes.push(format!("the CUDA encoder is made for a GPU, and with none {instead}."));
    }
    let contenders = ([ANCHOR].into_iter())
        .chain(X264_PRESETS.map(|preset| Contender::X264 { preset, b_frames: true }))
        .chain(PRESETS.map(Contender::Cuda).into_iter().filter(|_| has_cuda));
    let mut rows: Vec<_> = contenders.map(|contender| Row { contender, sizes: vec![], speeds: vec![] }).collect();

    let mut paced = Table::new(
        "paced",
        format!("One stream at {RATE} fps, with a keyframe every 2 s: ms from surface to packet"),
        &[("encoder", "encoder"), ("p50_ms", "p50"), ("p99_ms", "p99"), ("max_ms", "max")],
    );
    let (mut done, steps) = (0.0, (2 * rows.len() + clips.len()) as f64);
    let mut step = |what: String| {
        done += 1.0;
        session.step((done - 1.0) / steps, &what)
    };
    for (number, clip) in clips.iter().enumerate() {
        let on_cpu = Course::new(clip, Arc::new(CpuBackend::default()) as Arc<dyn Backend>, PixelFormat::I420)?;
        let on_engine = Course::new(clip, engine.backend()?, PixelFormat::Nv12)?;
        let course = |contender| if matches!(contender, Contender::Cuda(_)) { &on_engine } else { &on_cpu };
        step(format!("sizes of {}", clip.name))?;
        let curves = rows.par_iter().map(|row| curve(row.contender, course(row.contender), clip, stop));
        let curves = curves.collect::<Result<Vec<_>>>()?;
        for (Row { contender, sizes, speeds }, curve) in rows.iter_mut().zip(&curves) {
            let (name, course) = (contender.name(), course(*contender));
            sizes.push(curve.over(&curves[0]));
            if number > 0 {
                continue;
            }
            for streams in [1, streams] {
                step(format!("{name}: speed of {streams}"))?;
                speeds.push(contender.speed(course, TIMED_QP, streams, window, stop)?);
            }
            if *contender == Contender::Cuda(Preset::Fast) {
                let latencies = contender.latencies(course, TIMED_QP, 10 * window, stop)?;
                let [p50, p99, max] = [50, 99, 100].map(|percent| Cell::Number(latencies.percentile(percent), 2));
                paced.add([name.as_str().into(), p50, p99, max]);
            }
        }
    }

    report.tables = vec![summary(&rows, streams), sizes(&rows, clips)];
    report.tables.extend(has_cuda.then_some(paced));
    report.charts.push(chart(&rows, streams, &format!("H.264 at {}, on {}", clips[0].size, engine.short_name())));
    report.verdict = verdict(&rows, streams);
    Ok(())
}

fn summary(rows: &[Row], streams: usize) -> Table {
    let mut table = Table::new(
        "encoders",
        format!(
            "Size at equal luma PSNR over the first row's, and speed at QP {TIMED_QP} for 1 stream and for {streams}"
        ),
        &[
            ("encoder", "encoder"),
            ("size_percent", "size, %"),
            ("fps_one", "fps, one"),
            ("cores_one", "cores"),
            ("fps_many", "fps, many"),
            ("cores_many", "cores"),
        ],
    );
    for row in rows {
        let [[one, one_cores], [many, many_cores]] =
            [0, 1].map(|which| [Cell::Number(row.speeds[which].fps, 0), Cell::Number(row.speeds[which].cores, 1)]);
        table.add([
            Cell::Text(row.contender.name()),
            Cell::Number(100.0 * row.size(), 1),
            one,
            one_cores,
            many,
            many_cores,
        ]);
    }
    table
}

fn sizes(rows: &[Row], clips: &[Clip]) -> Table {
    let columns = &[("clip", "clip"), ("encoder", "encoder"), ("size_percent", "size, %")];
    let mut table = Table::new("sizes", "Size for each clip", columns);
    for (number, clip) in clips.iter().enumerate() {
        for row in &rows[1..] {
            let size = Cell::Number(100.0 * row.sizes[number], 1);
            table.add([clip.name.as_str().into(), Cell::Text(row.contender.name()), size]);
        }
    }
    table
}

fn chart(rows: &[Row], streams: usize, title: &str) -> Chart {
    let point = |row: &Row| Point {
        label: row.contender.name(),
        group: usize::from(!matches!(row.contender, Contender::Cuda(_))),
        at: (row.speeds[1].fps, 100.0 + 100.0 * row.size()),
    };
    let drawing = Drawing::Points {
        across: format!("frames a second, over {}", counted(streams, "stream")),
        up: "size at equal PSNR, %",
        points: rows.iter().map(point).collect(),
    };
    Chart { name: "presets", title: title.into(), drawing }
}

fn verdict(rows: &[Row], streams: usize) -> String {
    let (anchor, fps, streams) = (ANCHOR.name(), rows[0].speeds[1].fps, counted(streams, "stream"));
    match rows.iter().find(|row| row.contender == Contender::Cuda(Preset::Fast)) {
        Some(fast) => format!(
            "Over {streams}, the CUDA encoder's fast preset runs at {:.1} times the speed of {anchor}, at {:.0}% \
             of its size.",
            fast.speeds[1].fps / fps,
            100.0 + 100.0 * fast.size()
        ),
        None => format!("With no GPU there is no CUDA encoder; {anchor} makes {fps:.0} fps over {streams}."),
    }
}
