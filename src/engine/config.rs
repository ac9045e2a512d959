//! An engine's settings.

use std::path::PathBuf;

use crate::cuda::Hazard;

/// Where frames are converted. Both backends give the same bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackendChoice {
    /// The GPU if there is one that works, else the CPU.
    #[default]
    Auto,
    /// The GPU, or an error.
    Gpu,
    /// The CPU. The driver is never loaded.
    Cpu,
}

/// How pipelines share CUDA contexts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Contexts {
    /// All use the GPU's primary context, as does a host that uses the CUDA runtime.
    #[default]
    Shared,
    /// Each has its own. That is slower and costs hundreds of MiB each; it is there to be measured.
    PerPipeline,
}

/// An [`Engine`](crate::Engine)'s settings.
#[derive(Clone, Debug)]
#[must_use]
pub struct EngineConfig {
    pub(super) backend: BackendChoice,
    pub(super) contexts: Contexts,
    pub(super) cache_bytes: usize,
    pub(super) nvenc_library: Option<PathBuf>,
    pub(super) hazard: Option<Hazard>,
    pub(super) fault_after: Option<u64>,
}

impl Default for EngineConfig {
    fn default() -> Self {
        Self {
            backend: BackendChoice::Auto,
            contexts: Contexts::Shared,
            cache_bytes: 1 << 30,
            nvenc_library: None,
            hazard: None,
            fault_after: None,
        }
    }
}

impl EngineConfig {
    /// Where frames are converted.
    pub fn backend(self, backend: BackendChoice) -> Self {
        Self { backend, ..self }
    }

    /// How pipelines share CUDA contexts.
    pub fn contexts(self, contexts: Contexts) -> Self {
        Self { contexts, ..self }
    }

    /// How much of closed pipelines' GPU memory is kept for new ones, and as much again of their pinned memory.
    ///
    /// Freeing either stalls every running pipeline. The default is 1 GiB.
    pub fn cache_bytes(self, bytes: usize) -> Self {
        Self { cache_bytes: bytes, ..self }
    }

    /// For tests: loads a stand-in for NVENC's library, to which the CPU backend hands host surfaces.
    #[doc(hidden)]
    pub fn nvenc_library(self, path: impl Into<PathBuf>) -> Self {
        Self { nvenc_library: Some(path.into()), ..self }
    }

    /// For tests: crashes a kernel once a pipeline has had so many frames. The CPU backend only gives the error.
    #[doc(hidden)]
    pub fn fault_after(self, frames: u64) -> Self {
        Self { fault_after: Some(frames), ..self }
    }

    /// For tests: provokes a race on the GPU.
    #[doc(hidden)]
    pub fn hazard(self, hazard: Hazard) -> Self {
        Self { hazard: Some(hazard), ..self }
    }
}
