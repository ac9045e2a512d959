//! Loads embedded PTX, once for each context, and launches its kernels.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::ptr;
use std::sync::Arc;
use std::thread;

use cudarc::driver::{result, sys};

use super::{Context, Stream};
use crate::error::{Error, Result};

/// A module with one kernel, whose text is made only if the driver must compile it.
pub trait Ptx: Sync {
    /// Equal keys stand for equal text.
    fn key(&self) -> String;
    /// The kernel's.
    fn name(&self) -> &'static str;
    fn text(&self) -> String;
}

/// A loaded module. Its context unloads it.
pub(super) struct Module(pub(super) sys::CUmodule);

// SAFETY: the driver lets any thread use and unload a module.
unsafe impl Send for Module {}

impl Module {
    fn compile(context: &Context, ptx: &impl Ptx) -> Result<Self> {
        let text = c_text(ptx.text());
        // SAFETY: the image is NUL-terminated PTX, which the driver copies.
        context.run("load its kernels", || unsafe { result::module::load_data(text.as_ptr().cast()) }).map(Self)
    }
}

fn c_text(text: String) -> CString {
    CString::new(text).expect("PTX and kernel names hold no NUL")
}

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub shared_bytes: u32,
}

/// A kernel that is ready to launch.
pub struct Kernel {
    raw: sys::CUfunction,
    context: Arc<Context>,
}

// SAFETY: a function handle is immutable, and may be launched from any thread.
unsafe impl Send for Kernel {}
// SAFETY: as above.
unsafe impl Sync for Kernel {}

impl Kernel {
    /// Finds each module's kernel. Modules that this context lacks are compiled first, side by side.
    pub fn load_all(context: &Arc<Context>, wanted: &[impl Ptx]) -> Result<Vec<Self>> {
        // The lock is held while the driver compiles, so that pipelines which open together compile only once.
        let mut modules = context.modules.lock();
        let missing: HashMap<_, _> =
            wanted.iter().map(|ptx| (ptx.key(), ptx)).filter(|(key, _)| !modules.contains_key(key)).collect();
        thread::scope(|scope| {
            let start = |ptx| thread::Builder::new().spawn_scoped(scope, move || Module::compile(context, ptx));
            let threads: Vec<_> = missing.into_iter().map(|(key, ptx)| (key, start(ptx))).collect();
            // Every module that was compiled goes to the context, also after a failure, or it would never be unloaded.
            let outcomes = threads.into_iter().map(|(key, thread)| {
                let thread = thread.map_err(|cause| Error::system("start a thread", cause))?;
                modules.insert(key, thread.join().map_err(|payload| Error::panic("a kernel's loader", &*payload))??);
                Ok(())
            });
            outcomes.reduce(Result::<()>::and).unwrap_or(Ok(()))
        })?;

        let kernels = wanted.iter().map(|ptx| {
            let (module, name) = (modules[&ptx.key()].0, c_text(ptx.name().to_owned()));
            // SAFETY: the module stays loaded for as long as the context lives.
            let raw = context.run("find a kernel", || unsafe { result::module::get_function(module, name) })?;
            Ok(Self { raw, context: context.clone() })
        });
        kernels.collect()
    }

    pub fn raw(&self) -> sys::CUfunction {
        self.raw
    }

    /// Queues the kernel, which takes one parameter by value.
    ///
    /// # Safety
    ///
    /// `Parameters` must have the layout of that parameter. With it and this grid the kernel must touch only memory
    /// that stays allocated, and free of conflicting access, until it has run.
    pub unsafe fn launch<Parameters: Copy>(&self, stream: &Stream, grid: Grid, parameters: &Parameters) -> Result<()> {
        let mut arguments = [ptr::from_ref(parameters).cast_mut().cast::<c_void>()];
        let Grid { blocks, threads, shared_bytes } = grid;
        // SAFETY: the driver only reads the argument, and has copied it on return. The caller vouches for the rest.
        self.context.run("launch a kernel", || unsafe {
            result::launch_kernel(self.raw, blocks.into(), threads.into(), shared_bytes, stream.raw(), &mut arguments)
        })
    }
}
