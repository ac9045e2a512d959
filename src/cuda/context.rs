//! A CUDA context, made current without disturbing the thread's own, and the kernels that are loaded into it.

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::Arc;

use cudarc::driver::{CudaContext, result, sys};
use parking_lot::Mutex;

use super::{Check, Gpu, Stream};
use crate::error::Result;
use crate::os::step;

/// A context on one GPU, with the kernels that have been loaded into it.
pub struct Context {
    raw: sys::CUcontext,
    gpu: Gpu,
    /// Owns a context made for us alone. Without it, `raw` is the GPU's primary context.
    private: Option<Arc<CudaContext>>,
    modules: Mutex<HashMap<String, Arc<Mutex<Option<Module>>>>>,
    /// Making or destroying an event holds up every other thread's launches, so those that have passed are reused.
    pub(super) idle_events: Mutex<Vec<sys::CUevent>>,
}

// SAFETY: the driver lets any number of threads use a context, its modules and its events at once.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    /// The GPU's primary context, which is shared with everything else in the process that uses CUDA.
    pub fn primary(gpu: Gpu) -> Result<Arc<Self>> {
        let _step = step!("open the context");
        // SAFETY: the handle comes from the driver, and `drop` releases the context.
        let raw = unsafe { result::primary_ctx::retain(gpu.device) }.check("open the GPU")?;
        Ok(Arc::new(Self { raw, gpu, private: None, modules: Mutex::default(), idle_events: Mutex::default() }))
    }

    /// A new context that nothing else uses.
    pub fn private(gpu: Gpu) -> Result<Arc<Self>> {
        // Creating a context makes it current, so the creating thread must be one that nobody will miss.
        let ordinal = gpu.device as usize;
        let context = on_spare_thread(move || CudaContext::new_non_primary(ordinal, 0))?.check("create a context")?;
        Ok(Arc::new(Self {
            raw: context.cu_ctx(),
            gpu,
            private: Some(context),
            modules: Mutex::default(),
            idle_events: Mutex::default(),
        }))
    }

    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub fn raw(&self) -> sys::CUcontext {
        self.raw
    }

    /// Makes this context current on this thread until the guard is dropped.
    pub fn enter(&self) -> Result<impl Sized + '_> {
        if result::ctx::get_current().check("read the current context")? == Some(self.raw) {
            return Ok(None);
        }
        // SAFETY: the context lives as long as `self`, which the guard borrows.
        unsafe { sys::cuCtxPushCurrent_v2(self.raw) }.check("make its context current")?;
        // SAFETY: this thread pushed the context, and the raw pointer in the guard keeps it on this thread. The call
        // takes a null pointer for "don't tell me which".
        Ok(Some(scopeguard::guard(self.raw, |_| _ = unsafe { sys::cuCtxPopCurrent_v2(ptr::null_mut()) })))
    }

    /// Runs driver calls with this context current.
    pub fn run<T, Outcome: Check<T>>(&self, action: &'static str, calls: impl FnOnce() -> Outcome) -> Result<T> {
        let _entered = self.enter()?;
        calls().check(action)
    }

    /// Like [`run`](Self::run), for a destructor, which can only log a failure.
    pub fn clean_up<Outcome: Check<()>>(&self, action: &'static str, calls: impl FnOnce() -> Outcome) {
        if let Err(error) = self.run(action, calls) {
            tracing::debug!("{error}");
        }
    }

    /// The bytes of GPU memory that no process is using.
    pub fn free_memory(&self) -> Result<usize> {
        Ok(self.run("measure free memory", result::mem_get_info)?.0)
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        for module in std::mem::take(self.modules.get_mut()).into_values().filter_map(|slot| slot.lock().take()) {
            // SAFETY: every kernel holds the context, so none is left to launch from the module.
            self.clean_up("unload kernels", || unsafe { result::module::unload(module.raw) });
        }
        for idle in std::mem::take(self.idle_events.get_mut()) {
            // SAFETY: the handle is alive, and nothing else has it.
            self.clean_up("destroy an event", || unsafe { result::event::destroy(idle) });
        }
        let released = match self.private.take() {
            // cudarc makes the context current to destroy it.
            Some(context) => on_spare_thread(move || drop(context)),
            // SAFETY: this balances the one retain in `primary`.
            None => unsafe { result::primary_ctx::release(self.gpu.device) }.check("close the GPU"),
        };
        if let Err(error) = released {
            tracing::debug!("{error}");
        }
    }
}

fn on_spare_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let thread = crate::os::spawn("vidlane-context", work)?;
    thread.join().map_err(|payload| crate::error::Error::panic("the CUDA driver's wrapper", &*payload))
}

/// A module's code.
pub enum Code {
    Ptx(String),
    /// For the context's GPU, which saves compiling it.
    Cubin(&'static [u8]),
}

/// A loaded module. Its context unloads it.
struct Module {
    raw: sys::CUmodule,
    /// The kernels that have been found in it. Asking the driver again would hold up every other thread's launches.
    functions: HashMap<String, sys::CUfunction>,
}

// SAFETY: the handles of a module and its functions may be used from any thread.
unsafe impl Send for Module {}

impl Module {
    fn load(context: &Context, code: Code) -> Result<Self> {
        let _step = step!("load a module of kernels");
        let raw = match code {
            Code::Ptx(text) => Self::compile(context, &c_text(text)),
            Code::Cubin(cubin) => Self::load_cubin(context, cubin),
        };
        Ok(Self { raw: raw?, functions: HashMap::new() })
    }

    fn function(&mut self, context: &Context, name: &str) -> Result<sys::CUfunction> {
        if let Some(&known) = self.functions.get(name) {
            return Ok(known);
        }
        let text = c_text(name.to_owned());
        // SAFETY: the module stays loaded for as long as the context lives.
        let raw = context.run("find a kernel", || unsafe { result::module::get_function(self.raw, text) })?;
        self.functions.insert(name.to_owned(), raw);
        Ok(raw)
    }

    fn load_cubin(context: &Context, cubin: &[u8]) -> Result<sys::CUmodule> {
        // The driver reads an ELF file's fields in place.
        let aligned: Vec<u64> = bytemuck::pod_collect_to_vec(cubin);
        // SAFETY: the image is a whole cubin, which the driver copies.
        context.run("load its kernels", || unsafe { result::module::load_data(aligned.as_ptr().cast()) })
    }

    /// Compiles PTX with the linker, and loads the result. Loading the PTX itself would compile it under the context's
    /// lock, and stall every running pipeline for a tenth of a second.
    fn compile(context: &Context, ptx: &CStr) -> Result<sys::CUmodule> {
        let text = ptx.as_ptr().cast_mut().cast();
        let bytes = ptx.count_bytes() + 1;
        let kind = sys::CUjitInputType::CU_JIT_INPUT_PTX;
        let name = c"vidlane".as_ptr();
        let mut linker = ptr::null_mut();
        let mut image = ptr::null_mut();
        let mut image_bytes = 0;
        // SAFETY: the driver only reads the text, which ends in a NUL, and no options are passed. The linker owns the
        // image, and is destroyed once that is loaded.
        context.run("load its kernels", || unsafe {
            sys::cuLinkCreate_v2(0, ptr::null_mut(), ptr::null_mut(), &mut linker).result()?;
            let loaded = sys::cuLinkAddData_v2(linker, kind, text, bytes, name, 0, ptr::null_mut(), ptr::null_mut())
                .result()
                .and_then(|()| sys::cuLinkComplete(linker, &mut image, &mut image_bytes).result())
                .and_then(|()| result::module::load_data(image));
            sys::cuLinkDestroy(linker).result().and(loaded)
        })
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
    /// Finds a module's kernel, first loading the module if this context hasn't yet. Equal keys stand for equal code.
    pub fn load(context: &Arc<Context>, key: String, name: &str, code: impl FnOnce() -> Code) -> Result<Self> {
        // Each module has its own lock: pipelines that open together compile it once, and others don't wait for it.
        let slot = context.modules.lock().entry(key).or_default().clone();
        let raw = match &mut *slot.lock() {
            Some(loaded) => loaded.function(context, name)?,
            empty => empty.insert(Module::load(context, code())?).function(context, name)?,
        };
        Ok(Self { raw, context: context.clone() })
    }

    /// Queues the kernel, which takes one parameter by value.
    ///
    /// # Safety
    ///
    /// The bytes must have the layout of that parameter. With them and this grid the kernel must touch only memory
    /// that stays allocated, and free of conflicting access, until it has run.
    pub unsafe fn launch(&self, stream: &Stream, grid: Grid, parameter: &[u8]) -> Result<()> {
        let mut arguments = [parameter.as_ptr().cast_mut().cast::<c_void>()];
        let Grid { blocks, threads, shared_bytes } = grid;
        // SAFETY: the driver only reads the argument, and has copied it on return. The caller vouches for the rest.
        self.context.run("launch a kernel", || unsafe {
            result::launch_kernel(self.raw, blocks.into(), threads.into(), shared_bytes, stream.raw(), &mut arguments)
        })
    }
}
