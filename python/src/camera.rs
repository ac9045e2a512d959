//! The library's camera, and its taps. The package waits in short steps, so that Ctrl-C is prompt.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use pyo3::prelude::*;
use pyo3::types::PyDict;
use vidlane::{CameraOptions, TapOptions};

use crate::error::OrRaise;
use crate::process::{Owned, detached};
use crate::read::{Batch, ReadOptions};
use crate::{Engine, Options, dict, log};

#[pyclass(frozen)]
pub struct Camera(Owned<vidlane::Camera>);

#[pyclass(frozen)]
pub struct Tap(Owned<vidlane::Tap>);

#[pymethods]
impl Camera {
    #[new]
    fn new(
        py: Python<'_>,
        engine: &Engine,
        name: &str,
        source: OsString,
        output: Option<PathBuf>,
        options: Options,
    ) -> PyResult<Self> {
        let engine = engine.0.get()?;
        let settings = output.into_iter().fold(CameraOptions::new(), CameraOptions::output);
        let settings = options.iter().try_fold(settings, |it, (name, value)| it.option(name, value)).or_raise()?;
        Ok(Self(Owned::new(detached(py, || vidlane::Camera::open(engine, name, source, &settings))?)))
    }

    fn tap(&self, options: &ReadOptions, rate: Option<f64>, queue_depth: usize) -> PyResult<Tap> {
        let options = rate.into_iter().fold(TapOptions::new(options.0.clone()), TapOptions::rate);
        Ok(Tap(Owned::new(self.0.get()?.tap(&options.queue_depth(queue_depth)).or_raise()?)))
    }

    fn trigger(&self) -> PyResult<()> {
        self.0.get()?.trigger().or_raise()
    }

    fn next_segment<'py>(&self, py: Python<'py>, timeout: Duration) -> PyResult<Option<Bound<'py, PyDict>>> {
        let camera = self.0.get()?;
        let Some(segment) = detached(py, || camera.next_segment(timeout))? else { return Ok(None) };
        Ok(Some(dict!(py, {
            path: segment.path,
            start: segment.start.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            duration: segment.duration.as_secs_f64(),
            frames: segment.frames,
        })))
    }

    fn finish(&self, py: Python<'_>) -> PyResult<()> {
        let camera = self.0.get()?;
        detached(py, || camera.finish().map(drop))
    }

    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let stats = self.0.get()?.stats();
        log::deliver(py)?;
        Ok(dict!(py, {
            state: stats.state.to_string(),
            trouble: stats.trouble,
            offered: stats.offered,
            encoded: stats.encoded,
            dropped: stats.dropped,
            failed: stats.failed,
            idle: stats.idle,
            in_flight: stats.in_flight,
            lost: stats.lost,
            damaged: stats.damaged,
            connections: stats.connections,
            segments: stats.segments,
            file: stats.file,
            decoder: stats.decoder,
            encoder: stats.encoder,
            warnings: stats.warnings,
        }))
    }
}

#[pymethods]
impl Tap {
    fn next(&self, py: Python<'_>, timeout: Duration) -> PyResult<Option<Batch>> {
        let tap = self.0.get()?;
        Ok(detached(py, || tap.next(timeout))?.map(Batch::new))
    }

    #[getter]
    fn dropped(&self) -> PyResult<u64> {
        Ok(self.0.get()?.dropped())
    }
}
