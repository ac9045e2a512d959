//! `vidlane._native`, the compiled half of the Python package. The half in `vidlane/` is what users call: it checks
//! and arranges the arguments, and this half passes them to the library with the GIL released.

mod camera;
mod dlpack;
mod error;
mod log;
mod process;
mod read;
mod transcode;
mod write;

use pyo3::prelude::*;
use vidlane::EngineConfig;

use crate::error::OrRaise;
use crate::process::Owned;

/// The command's options, by name.
type Options = Vec<(String, String)>;

fn by_name(options: &Options) -> Vec<(&str, &str)> {
    options.iter().map(|(name, value)| (name.as_str(), value.as_str())).collect()
}

/// Each warning's kind and text.
fn described(warnings: &[vidlane::Warning]) -> Vec<(&'static str, String)> {
    warnings.iter().map(|warning| (warning.kind(), warning.to_string())).collect()
}

/// A dictionary with these keys and values.
macro_rules! dict {
    ($py:expr, { $($key:ident: $value:expr),* $(,)? }) => {{
        let dict = pyo3::types::PyDict::new($py);
        $(dict.set_item(stringify!($key), $value)?;)*
        dict
    }};
}
use dict;

#[pyclass(frozen)]
struct Engine(Owned<vidlane::Engine>);

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, backend: &str, gpu: u32) -> PyResult<Self> {
        log::listen();
        let config = EngineConfig::default().backend(backend.parse().or_raise()?).gpus([gpu]);
        Ok(Self(Owned::new(py.detach(|| vidlane::Engine::new(config)).or_raise()?)))
    }

    #[getter]
    fn uses_gpu(&self) -> PyResult<bool> {
        Ok(self.0.get()?.uses_gpu())
    }
}

/// Runs the `vidlane` command on the process's own arguments, and returns its exit status. The first `launcher` of
/// them are the interpreter, its options and the script.
#[pyfunction]
fn main(py: Python<'_>, launcher: usize) -> u8 {
    py.detach(|| vidlane::internal::main_after(launcher))
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Engine>()?;
    module.add_class::<camera::Camera>()?;
    module.add_class::<camera::Tap>()?;
    module.add_class::<dlpack::Array>()?;
    module.add_class::<read::Batch>()?;
    module.add_class::<read::ReadOptions>()?;
    module.add_class::<read::Reader>()?;
    module.add_class::<write::Pipeline>()?;
    module.add_function(wrap_pyfunction!(read::read_clips, module)?)?;
    module.add_function(wrap_pyfunction!(transcode::transcode, module)?)?;
    module.add_function(wrap_pyfunction!(main, module)?)
}
