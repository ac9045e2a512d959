//! The library's reader, and its batches of frames.

use std::path::PathBuf;
use std::ptr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyDict};
use vidlane::{CancelToken, Error, Frames, RgbFormat, SoundOptions, Transform};

use crate::dlpack::Export;
use crate::error::{OrRaise, exception};
use crate::process::{Owned, wait_for};
use crate::{Engine, Options, by_name, described, dict};

#[derive(FromPyObject)]
pub enum Source {
    Bytes(PyBackedBytes),
    Path(PathBuf),
}

impl From<Source> for vidlane::Source {
    fn from(source: Source) -> Self {
        match source {
            Source::Bytes(bytes) => Self::bytes(bytes),
            Source::Path(path) => path.into(),
        }
    }
}

#[pyclass(frozen)]
pub struct ReadOptions(pub vidlane::ReadOptions);

#[pymethods]
impl ReadOptions {
    #[new]
    fn new(
        on_gpu: bool,
        layout: &str,
        dtype: &str,
        mean: [f32; 3],
        deviation: [f32; 3],
        threads: Option<usize>,
        picture: Options,
    ) -> PyResult<Self> {
        let rgb = RgbFormat::new().layout(layout.parse().or_raise()?).sample(dtype.parse().or_raise()?);
        let transform = Transform::new().rgb(rgb.mean(mean).deviation(deviation)).options(&by_name(&picture));
        let options = vidlane::ReadOptions::new().transform(transform.or_raise()?).on_gpu(on_gpu);
        Ok(Self(threads.into_iter().fold(options, vidlane::ReadOptions::threads)))
    }
}

/// Ctrl-C cancels it for good.
#[pyclass(frozen)]
pub struct Reader {
    reader: Owned<Mutex<vidlane::Reader>>,
    cancel: CancelToken,
}

impl Reader {
    fn call<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut vidlane::Reader) -> vidlane::Result<T> + Send,
    ) -> PyResult<T> {
        let reader = self.reader.get()?;
        let work = || work(&mut *reader.lock().map_err(|_| Error::Aborted)?);
        wait_for(py, work, |_| self.cancel.cancel())?.or_raise()
    }
}

#[pymethods]
impl Reader {
    #[new]
    fn new(py: Python<'_>, engine: &Engine, source: Source, options: &ReadOptions) -> PyResult<Self> {
        let engine = engine.0.get()?;
        let cancel = CancelToken::new();
        let options = options.0.clone().cancel_token(&cancel);
        let reader = wait_for(py, || vidlane::Reader::open(engine, source, &options), |_| cancel.cancel())?;
        Ok(Self { reader: Owned::new(Mutex::new(reader.or_raise()?)), cancel })
    }

    /// Whether it has been neither cancelled, nor inherited in a fork.
    #[getter]
    fn is_usable(&self) -> bool {
        !self.cancel.is_cancelled() && self.reader.get().is_ok_and(|reader| !reader.is_poisoned())
    }

    fn frame_count(&self, py: Python<'_>) -> PyResult<usize> {
        self.call(py, vidlane::Reader::frame_count)
    }

    fn frames(&self, py: Python<'_>, indices: Vec<usize>) -> PyResult<Batch> {
        self.call(py, |reader| reader.frames(indices)).map(Batch::new)
    }

    fn frames_at(&self, py: Python<'_>, seconds: Vec<f64>) -> PyResult<Batch> {
        self.call(py, |reader| reader.frames_at(seconds)).map(Batch::new)
    }

    fn frames_from(&self, py: Python<'_>, index: usize, count: usize) -> PyResult<Option<Batch>> {
        let frames = self.call(py, |reader| {
            reader.seek(index);
            reader.next_frames(count)
        });
        Ok(frames?.map(Batch::new))
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let info = self.call(py, vidlane::Reader::info)?;
        let tracks = info.tracks.iter().map(|track| {
            Ok(dict!(py, {
                stream: track.stream,
                kind: track.kind.to_string(),
                codec: &track.codec,
                language: &track.language,
                title: &track.title,
                is_default: track.is_default,
                sample_rate: track.sample_rate,
                channels: track.channels,
            }))
        });
        Ok(dict!(py, {
            width: info.width,
            height: info.height,
            frames: info.frames,
            frames_are_exact: info.frames_are_exact,
            fps: info.fps(),
            rate: info.rate,
            start: info.start,
            duration: info.duration,
            container: &info.container,
            codec: &info.codec,
            pixel_format: info.pixel_format.to_string(),
            bit_depth: info.bit_depth,
            stored_size: info.stored_size,
            pixel_aspect: info.pixel_aspect,
            rotation: 90 * info.rotation as u32,
            mirrored: info.mirrored,
            field_order: info.field_order.to_string(),
            matrix: info.matrix.to_string(),
            range: info.range.to_string(),
            primaries: info.primaries.to_string(),
            transfer: info.transfer.to_string(),
            tracks: tracks.collect::<PyResult<Vec<_>>>()?,
            warnings: described(&info.warnings),
        }))
    }

    fn sound<'py>(
        &self,
        py: Python<'py>,
        start: Duration,
        duration: Option<Duration>,
        rate: Option<u32>,
        channels: Option<u32>,
        stream: Option<usize>,
    ) -> PyResult<Bound<'py, PyDict>> {
        let mut options = SoundOptions::new().start(start);
        options = duration.into_iter().fold(options, SoundOptions::duration);
        options = rate.into_iter().fold(options, SoundOptions::rate);
        options = channels.into_iter().fold(options, SoundOptions::channels);
        options = stream.into_iter().fold(options, SoundOptions::stream);
        let (sound, warnings) = self.call(py, |reader| Ok((reader.sound(&options)?, reader.warnings())))?;
        Ok(dict!(py, {
            samples: PyByteArray::new(py, bytemuck::cast_slice(&sound.samples)),
            rate: sound.rate,
            channels: sound.channels,
            start: sound.start,
            warnings: described(&warnings),
        }))
    }
}

/// Gives a batch or an exception for each clip.
#[pyfunction]
pub fn read_clips(
    py: Python<'_>,
    engine: &Engine,
    clips: Vec<(Source, Vec<usize>)>,
    options: &ReadOptions,
) -> PyResult<Vec<Py<PyAny>>> {
    let engine = engine.0.get()?;
    let cancel = CancelToken::new();
    let options = options.0.clone().cancel_token(&cancel);
    let results = wait_for(py, || vidlane::Reader::read_clips(engine, clips, &options), |_| cancel.cancel())?;
    let objects = results.into_iter().map(|result| match result {
        Ok(frames) => Ok(Py::new(py, Batch::new(frames))?.into_any()),
        Err(error) => Ok(exception(&error).into_value(py).into_any()),
    });
    objects.collect()
}

#[pyclass(frozen)]
pub struct Batch {
    shared: Arc<Shared>,
    #[pyo3(get)]
    address: u64,
    #[pyo3(get)]
    shape: [usize; 4],
    #[pyo3(get)]
    sample_bytes: usize,
    #[pyo3(get)]
    gpu: Option<u32>,
    #[pyo3(get)]
    indices: Vec<usize>,
    #[pyo3(get)]
    times: Vec<f64>,
    #[pyo3(get)]
    warnings: Vec<(&'static str, String)>,
}

/// What a batch and the tensors that were made of it keep alive.
struct Shared {
    /// They come first, as dropping them uses the streams.
    frames: Owned<Frames>,
    stream_owners: Mutex<Vec<Py<PyAny>>>,
}

impl Batch {
    pub fn new(mut frames: Frames) -> Self {
        let on_host = frames.host_mut().map(|bytes| bytes.as_mut_ptr().expose_provenance() as u64);
        Self {
            address: on_host.or(frames.device()).expect("frames are on the host or on a GPU"),
            shape: frames.shape(),
            sample_bytes: frames.sample().bytes(),
            gpu: frames.gpu(),
            indices: frames.indices().to_vec(),
            times: frames.times().to_vec(),
            warnings: described(frames.warnings()),
            shared: Arc::new(Shared { frames: Owned::new(frames), stream_owners: Mutex::default() }),
        }
    }
}

#[pymethods]
impl Batch {
    /// Keeps the memory from later frames until this CUDA stream is done with it. `owner` keeps the stream alive.
    fn use_on_stream(&self, stream: usize, owner: Option<Py<PyAny>>) -> PyResult<()> {
        self.shared.stream_owners.lock().expect("nothing panics with it").extend(owner);
        // SAFETY: a DLPack consumer names a stream on the frames' GPU. PyTorch and JAX never destroy theirs.
        unsafe { self.shared.frames.get()?.use_on_stream(ptr::with_exposed_provenance_mut(stream)) };
        Ok(())
    }

    /// A DLPack capsule of all the frames, or of one.
    fn export<'py>(&self, py: Python<'py>, frame: Option<usize>, is_versioned: bool) -> PyResult<Bound<'py, PyAny>> {
        assert!(frame.is_none_or(|frame| frame < self.shape[0]), "the caller has checked the index");
        let frame_bytes = self.shape[1..].iter().product::<usize>() * self.sample_bytes;
        let export = Export {
            address: self.address + (frame.unwrap_or(0) * frame_bytes) as u64,
            shape: self.shape[usize::from(frame.is_some())..].to_vec(),
            sample_bytes: self.sample_bytes,
            gpu: self.gpu,
            owner: Box::new(self.shared.clone()),
        };
        export.into_capsule(py, is_versioned)
    }
}
