//! Holds the context, and puts pipelines together. Only this module names concrete backends, encoders and writers.

mod buffers;
mod config;
mod encoders;
mod faulty;
mod outfitter;
mod outputs;
mod sinks;

use std::fmt;
use std::sync::Arc;

pub use config::{BackendChoice, Contexts, EngineConfig};
#[cfg(feature = "ffmpeg")]
pub(crate) use outputs::Transcoded;
pub use outputs::Wiring;

use self::encoders::Hardware;
use self::faulty::Faulty;
use crate::config::{Input, Output};
use crate::cpu::CpuBackend;
use crate::cuda::{Context, Driver, Gpu, GpuBackend};
use crate::error::{Error, Result};
use crate::os::Signal;
use crate::pipeline::{Feed, Pipeline, Prepared};
use crate::stage::Backend;

/// Makes pipelines. A process needs only one: it holds the GPU's context, the loaded kernels and idle buffers.
///
/// It is cheap to clone, and pipelines may outlive it. It prints as its backend, with the reason if that is the CPU.
#[derive(Clone)]
pub struct Engine {
    config: EngineConfig,
    device: Device,
    #[cfg(feature = "ffmpeg")]
    nvdec: Arc<std::sync::OnceLock<Arc<crate::nvdec::Nvdec>>>,
}

#[derive(Clone)]
enum Device {
    /// With the reason why there is no GPU, unless the CPU was asked for.
    Cpu(Arc<CpuBackend>, Option<Error>),
    Shared(Arc<GpuBackend>),
    PerPipeline(Gpu),
}

impl Engine {
    /// Finds the GPU and opens its context, which takes a few hundred milliseconds.
    pub fn new(config: EngineConfig) -> Result<Self> {
        let device = match config.backend {
            BackendChoice::Cpu => Device::Cpu(Arc::default(), None),
            BackendChoice::Gpu => open_gpu(&config)?,
            BackendChoice::Auto => open_gpu(&config).unwrap_or_else(|why| Device::Cpu(Arc::default(), Some(why))),
        };
        let engine = Self {
            config,
            device,
            #[cfg(feature = "ffmpeg")]
            nvdec: Default::default(),
        };
        tracing::debug!("converting on the {engine}");
        Ok(engine)
    }

    /// Whether frames are converted on the GPU.
    pub fn uses_gpu(&self) -> bool {
        !matches!(self.device, Device::Cpu(..))
    }

    /// Starts a pipeline from one input to one or more outputs, which share each frame's upload.
    ///
    /// When this returns, the encoders are open, the files are created and every picture is allocated.
    pub fn pipeline(&self, input: Input, outputs: impl IntoIterator<Item = Output>) -> Result<(Feed, Pipeline)> {
        self.wired_pipeline(input, outputs.into_iter().map(Wiring::from))
    }

    /// [`pipeline`](Self::pipeline), for outputs with parts of their own.
    #[doc(hidden)]
    pub fn wired_pipeline(&self, input: Input, outputs: impl IntoIterator<Item = Wiring>) -> Result<(Feed, Pipeline)> {
        let prepared = self.prepare(input, outputs.into_iter().collect())?;
        prepared.warnings().for_each(|warning| tracing::warn!("{warning}"));
        let (feed, pipeline, _) = prepared.start(Signal::default())?;
        Ok((feed, pipeline))
    }

    /// The shared context, if there is one.
    #[doc(hidden)]
    pub fn context(&self) -> Option<&Arc<Context>> {
        self.shared_backend().map(GpuBackend::context)
    }

    pub(crate) fn shared_backend(&self) -> Option<&GpuBackend> {
        match &self.device {
            Device::Shared(backend) => Some(backend),
            _ => None,
        }
    }

    /// The decoders in the shared context, if there is one.
    #[cfg(feature = "ffmpeg")]
    pub(crate) fn nvdec(&self) -> Option<&Arc<crate::nvdec::Nvdec>> {
        let Device::Shared(backend) = &self.device else { return None };
        Some(self.nvdec.get_or_init(|| crate::nvdec::Nvdec::new(backend.clone())))
    }

    /// The GPU's name, or `CPU`.
    #[cfg(feature = "cli")]
    pub(crate) fn short_name(&self) -> String {
        self.context().map_or_else(|| "CPU".into(), |context| context.gpu().to_string())
    }

    /// The shared backend, or else a new one.
    #[doc(hidden)]
    pub fn backend(&self) -> Result<Arc<dyn Backend>> {
        Ok(self.hardware()?.backend)
    }

    fn hardware(&self) -> Result<Hardware> {
        let on_gpu = |gpu: Arc<GpuBackend>| (Ok(gpu.context().clone()), gpu as Arc<dyn Backend>);
        let (context, backend) = match &self.device {
            Device::Cpu(cpu, why) => (Err(why.clone()), cpu.clone() as Arc<dyn Backend>),
            Device::Shared(gpu) => on_gpu(gpu.clone()),
            Device::PerPipeline(gpu) => on_gpu(gpu_backend(Context::private(gpu.clone())?, &self.config)),
        };
        Ok(Hardware { context, backend, nvenc_library: self.config.nvenc_library.clone() })
    }

    /// Checks everything and opens the encoders.
    pub(crate) fn prepare(&self, input: Input, outputs: Vec<Wiring>) -> Result<Prepared> {
        input.check()?;
        let plans = outputs::plan(&input, &outputs)?;
        let hardware = self.hardware()?;
        let (inner, context) = (hardware.backend.clone(), hardware.context.clone().ok());
        let backend = match self.config.fault_after {
            Some(frames_left) => Arc::new(Faulty { inner, frames_left, context }),
            None => inner,
        };
        let parts = outputs.into_iter().zip(plans).map(|(wiring, plan)| wiring.into_parts(plan, &hardware));
        Prepared::new(input, parts.collect(), backend, self.to_string(), Box::new(hardware))
    }
}

fn open_gpu(config: &EngineConfig) -> Result<Device> {
    let gpu = Driver::load()?.first_gpu()?;
    Ok(match config.contexts {
        Contexts::Shared => Device::Shared(gpu_backend(Context::primary(gpu)?, config)),
        Contexts::PerPipeline => Device::PerPipeline(gpu),
    })
}

fn gpu_backend(context: Arc<Context>, config: &EngineConfig) -> Arc<GpuBackend> {
    Arc::new(GpuBackend::new(context, config.cache_bytes, config.hazard))
}

impl fmt::Display for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.device {
            Device::Cpu(_, None) => write!(f, "CPU"),
            Device::Cpu(_, Some(why)) => write!(f, "CPU, because {why}"),
            Device::Shared(backend) => write!(f, "GPU ({})", backend.context().gpu()),
            Device::PerPipeline(gpu) => write!(f, "GPU ({gpu}, a context for each pipeline)"),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Engine({self})")
    }
}
