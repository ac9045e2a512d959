//! A pipeline with one output, and its feed.

use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use vidlane::{Error, Feed, Frame, Input, Output, Refused, SampleFormat, Segments, SoundFormat, Transform};

use crate::dlpack::Array;
use crate::error::{OrRaise, exception, raise};
use crate::process::{Owned, detached, wait_for};
use crate::{Engine, Options, by_name, dict, log};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct InputSettings {
    pixel_format: String,
    size: (u32, u32),
    stride: Option<isize>,
    rate: (u32, u32),
    ticks_per_second: u32,
    /// The sample rate and the channels.
    sound: Option<(u32, u32)>,
    queue_depth: usize,
    on_gpu: bool,
    options: Options,
}

impl InputSettings {
    fn input(&self) -> vidlane::Result<Input> {
        let mut input = Input::named(&self.pixel_format, self.size.0, self.size.1)?;
        input = input.rate(self.rate.0, self.rate.1).time_base(1, self.ticks_per_second);
        input = self.stride.into_iter().fold(input, Input::lease_stride);
        if let Some((rate, channels)) = self.sound {
            input = input.sound(SoundFormat::new(SampleFormat::S32, rate, channels));
        }
        input.queue_depth(self.queue_depth).on_gpu(self.on_gpu).options(&by_name(&self.options))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct OutputSettings {
    /// The file, or the segments' folder.
    path: PathBuf,
    segments: Option<SegmentSettings>,
    overwrite: bool,
    crash_safe: bool,
    frame_log: bool,
    real_time: bool,
    options: Options,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct SegmentSettings {
    name: String,
    format: String,
    length: Duration,
    max_age: Option<Duration>,
    max_bytes: Option<u64>,
}

impl OutputSettings {
    fn output(self) -> vidlane::Result<Output> {
        let output = match self.segments {
            None => Output::file(self.path),
            Some(given) => {
                let mut segments = Segments::new(self.path, given.name).format(given.format.parse()?);
                segments = given.max_age.into_iter().fold(segments, Segments::max_age);
                segments = given.max_bytes.into_iter().fold(segments, Segments::max_bytes);
                Output::segments(segments.length(given.length))
            }
        };
        let output = output.overwrite(self.overwrite).crash_safe(self.crash_safe).frame_log(self.frame_log);
        let output = output.real_time(self.real_time).transform(Transform::new().pad_to_even(true));
        output.options(&by_name(&self.options))
    }
}

#[pyclass(frozen)]
pub struct Pipeline {
    parts: Owned<(Feed, vidlane::Pipeline)>,
    stride: isize,
    /// A recording is aborted only by a second Ctrl-C. What can be made again is by the first.
    interrupts_to_abort: u32,
    #[pyo3(get)]
    frame_bytes: usize,
    #[pyo3(get)]
    warnings: Vec<String>,
}

impl Pipeline {
    /// Runs a push. If the pipeline has ended, the error is the one that ended it.
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        blocking: bool,
        work: impl FnOnce(&Feed, &vidlane::Pipeline) -> vidlane::Result<T> + Send,
    ) -> PyResult<T> {
        let (feed, pipeline) = self.parts.get()?;
        let work = || match work(feed, pipeline) {
            Err(Error::Closed) => pipeline.finish().and(Err(Error::Closed)),
            outcome => outcome,
        };
        if !blocking {
            return detached(py, work);
        }
        let stop = |interrupts| {
            if interrupts >= self.interrupts_to_abort {
                pipeline.abort();
            }
        };
        wait_for(py, work, stop)?.or_raise()
    }
}

/// Whether it was accepted. The callers have checked its length, so it is never a bad frame.
fn is_accepted(outcome: Result<(), Refused>) -> vidlane::Result<bool> {
    if outcome == Err(Refused::Closed) { Err(Error::Closed) } else { Ok(outcome.is_ok()) }
}

#[pymethods]
impl Pipeline {
    #[new]
    fn new(
        py: Python<'_>,
        engine: &Engine,
        input: InputSettings,
        output: OutputSettings,
        is_recording: bool,
    ) -> PyResult<Self> {
        let engine = engine.0.get()?;
        let stride = input.stride.unwrap_or(0);
        let input = input.input().or_raise()?;
        let frame_bytes = input.frame_bytes().or_raise()?;
        let output = output.output().or_raise()?;
        let (parts, warnings) = py.detach(|| log::catch_warnings(|| engine.pipeline(input, [output])));
        log::deliver(py)?;
        let interrupts_to_abort = if is_recording { 2 } else { 1 };
        Ok(Self { parts: Owned::new(parts.or_raise()?), stride, interrupts_to_abort, frame_bytes, warnings })
    }

    /// Pushes a frame for each time, from the array's frame `first` on. Returns how many were accepted, and whether a
    /// float was out of range.
    #[allow(clippy::too_many_arguments)]
    fn push_rgb(
        &self,
        py: Python<'_>,
        array: &Array,
        is_planar: bool,
        first: usize,
        ticks: Vec<i64>,
        ids: Vec<u64>,
        blocking: bool,
    ) -> PyResult<(usize, bool)> {
        let tensor = array.frames(first..first + ticks.len(), is_planar)?;
        let push = if blocking { Feed::push_tensor } else { Feed::try_push_tensor };
        let pushed = self.call(py, blocking, |feed, _| push(feed, &tensor, &ticks, &ids))?;
        Ok((pushed.accepted, pushed.is_out_of_range))
    }

    /// The same for whole frames in the input's own pixel format. Returns how many were accepted.
    fn push_raw(
        &self,
        py: Python<'_>,
        array: &Array,
        first: usize,
        ticks: Vec<i64>,
        ids: Vec<u64>,
        blocking: bool,
    ) -> PyResult<usize> {
        let frames = array.bytes().chunks_exact(self.frame_bytes).skip(first);
        let push = if blocking { Feed::push } else { Feed::try_push };
        self.call(py, blocking, |feed, _| {
            let pushes = frames.zip(ticks).enumerate().map(|(index, (bytes, ticks))| {
                let frame = Frame::packed(bytes, self.stride, ticks).with_default_strides();
                is_accepted(push(feed, ids.get(index).map_or(frame, |&id| frame.id(id)))).map(usize::from)
            });
            pushes.sum()
        })
    }

    /// Takes the bytes of interleaved `i32` samples.
    fn push_sound(&self, py: Python<'_>, samples: &[u8], ticks: i64, blocking: bool) -> PyResult<bool> {
        let push = if blocking { Feed::push_sound } else { Feed::try_push_sound };
        match self.call(py, blocking, |feed, _| {
            let outcome = push(feed, samples, ticks);
            is_accepted(outcome).map(|_| outcome)
        })? {
            Err(Refused::BadFrame(fault)) => Err(raise("FrameError", fault)),
            outcome => Ok(outcome.is_ok()),
        }
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, true, |_, pipeline| pipeline.finish().map(drop))
    }

    fn abort(&self, py: Python<'_>) -> PyResult<()> {
        self.call(py, false, |_, pipeline| Ok(_ = pipeline.abort()))
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.parts.get()?.1.stats();
        let output = &stats.outputs[0];
        Ok(dict!(py, {
            offered: output.offered,
            encoded: output.encoded,
            dropped: output.dropped,
            failed: output.failed,
            in_flight: output.in_flight,
            retimed: stats.rebased,
            audio_dropped: stats.sound_refused + output.sound_dropped,
            video_bytes: output.bytes,
            encoder: &output.encoder,
            file: &output.file,
            outage: output.outage.as_ref().map(|outage| exception(outage).into_value(py)),
        }))
    }
}
