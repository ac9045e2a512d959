//! Turns errors and panics into a status, and keeps their words for the thread that met them.

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;

use vidlane::{Error, Refused};

/// How a call went. Later versions may add errors.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum vidlane_status {
    #[default]
    VIDLANE_OK = 0,
    /// A frame was refused and counted, as the outputs are behind.
    VIDLANE_FULL = 1,
    /// A frame was refused and counted, as it doesn't fit the input's format and size.
    VIDLANE_BAD_FRAME = 2,
    /// The pipeline has ended, and vidlane_finish() tells why. A frame that was offered is refused and counted.
    VIDLANE_CLOSED = 3,
    /// An argument or a setting is wrong.
    VIDLANE_ERROR_CONFIG = 4,
    /// This machine lacks the GPU, the encoder or the ability that was asked for.
    VIDLANE_ERROR_UNAVAILABLE = 5,
    /// A call to the CUDA driver failed.
    VIDLANE_ERROR_CUDA = 6,
    /// A kernel crashed or the GPU failed. CUDA won't work again in this process: finish the pipelines, and exec().
    VIDLANE_ERROR_GPU_FAULT = 7,
    VIDLANE_ERROR_ENCODER = 8,
    /// A file or a live address can't be written, or a packet callback has failed.
    VIDLANE_ERROR_OUTPUT = 9,
    /// The system refused a thread or memory.
    VIDLANE_ERROR_SYSTEM = 10,
    /// A bug in vidlane was caught.
    VIDLANE_ERROR_PANIC = 11,
    VIDLANE_ERROR_ABORTED = 12,
    VIDLANE_ERROR_OTHER = 13,
    /// No GPU has room, or NVENC has no session left. What was refused, or has ended, may work once a pipeline is freed.
    VIDLANE_ERROR_BUSY = 14,
    /// An input can't be read as video, or a strict job found it damaged.
    VIDLANE_ERROR_INPUT = 15,
    /// A reader was asked for a frame or a time that its video doesn't have.
    VIDLANE_ERROR_OUT_OF_RANGE = 16,
    /// Never returned. It keeps this type 32 bits wide, and later errors within its range in C++.
    #[allow(dead_code, reason = "it is for C")]
    VIDLANE_STATUS_MAX = 0x7fffffff,
}

use vidlane_status::*;

pub enum Failure {
    /// It is put into words only on demand, as a capture callback must not allocate.
    Refused(Refused),
    Error(vidlane_status, String),
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub fn invalid(field: &str, problem: impl std::fmt::Display) -> Self {
        Self::Error(VIDLANE_ERROR_CONFIG, format!("invalid {field}: {problem}"))
    }
}

impl From<Refused> for Failure {
    fn from(refusal: Refused) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Error(status_of(&error), error.to_string())
    }
}

pub fn status_of(error: &Error) -> vidlane_status {
    match error {
        _ if error.shortage().is_some() => VIDLANE_ERROR_BUSY,
        Error::Config { .. } => VIDLANE_ERROR_CONFIG,
        Error::Unavailable(_) => VIDLANE_ERROR_UNAVAILABLE,
        Error::Cuda { .. } => VIDLANE_ERROR_CUDA,
        Error::GpuFault { .. } => VIDLANE_ERROR_GPU_FAULT,
        Error::Encoder { .. } => VIDLANE_ERROR_ENCODER,
        Error::Input { .. } => VIDLANE_ERROR_INPUT,
        Error::OutOfRange { .. } => VIDLANE_ERROR_OUT_OF_RANGE,
        Error::Output { .. } | Error::Callback { .. } => VIDLANE_ERROR_OUTPUT,
        Error::System { .. } => VIDLANE_ERROR_SYSTEM,
        Error::Panic { .. } => VIDLANE_ERROR_PANIC,
        Error::Closed => VIDLANE_CLOSED,
        Error::Aborted => VIDLANE_ERROR_ABORTED,
        _ => VIDLANE_ERROR_OTHER,
    }
}

thread_local! {
    /// Set if the latest failure was a refusal. It has no destructor, so even a thread's first use allocates nothing.
    static REFUSAL: Cell<Option<Refused>> = const { Cell::new(None) };
    static MESSAGE: RefCell<CString> = RefCell::default();
}

pub fn c_text(text: impl ToString) -> CString {
    CString::new(text.to_string().replace('\0', " ")).unwrap_or_default()
}

pub fn c_path(path: &Path) -> CString {
    CString::new(path.as_os_str().as_bytes()).unwrap_or_default()
}

/// Every exported function that does anything runs within this.
pub fn guard(call: impl FnOnce() -> Outcome) -> vidlane_status {
    let outcome = panic::catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|payload| {
        let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
        Err(Failure::Error(VIDLANE_ERROR_PANIC, format!("vidlane panicked: {}", text.unwrap_or("no message"))))
    });
    match outcome {
        Ok(()) => VIDLANE_OK,
        Err(Failure::Refused(refusal)) => {
            REFUSAL.set(Some(refusal));
            match refusal {
                Refused::Full => VIDLANE_FULL,
                Refused::Closed => VIDLANE_CLOSED,
                _ => VIDLANE_BAD_FRAME,
            }
        }
        Err(Failure::Error(status, message)) => {
            REFUSAL.set(None);
            // A thread that is ending may have lost its message already.
            let _ = MESSAGE.try_with(|kept| kept.replace(c_text(message)));
            status
        }
    }
}

/// Frees a handle.
pub fn free<T>(handle: Option<Box<T>>) {
    guard(|| {
        drop(handle);
        Ok(())
    });
}

/// [capture] The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// [capture] Why this thread's latest call that failed did so, with the fix where there is one.
///
/// It is never NULL, and lasts until the thread's next call to vidlane.
#[unsafe(no_mangle)]
pub extern "C" fn vidlane_last_error() -> *const c_char {
    let latest = |kept: &RefCell<CString>| {
        if let Some(refusal) = REFUSAL.take() {
            kept.replace(c_text(refusal));
        }
        kept.borrow().as_ptr()
    };
    MESSAGE.try_with(latest).unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use vidlane::internal::{Demand, Offer, place};

    use super::*;

    fn last_error() -> String {
        // SAFETY: it is a C string until this thread's next call.
        unsafe { CStr::from_ptr(vidlane_last_error()) }.to_str().unwrap().to_owned()
    }

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("bug\0{}", 7)), VIDLANE_ERROR_PANIC);
        assert_eq!(last_error(), "vidlane panicked: bug 7");
    }

    #[test]
    fn a_lack_that_may_pass_is_busy() {
        let full = Offer { free_bytes: Some(0), ..Offer::default() };
        let no_room = place(&[full], &Demand { bytes: 1 << 30, ..Demand::default() }).unwrap_err();
        assert_eq!(
            [no_room, vidlane::Unavailable::session_cap()].map(|it| status_of(&it.into())),
            [VIDLANE_ERROR_BUSY; 2]
        );
    }

    #[test]
    fn each_thread_keeps_its_latest_failure() {
        assert_eq!(guard(|| Err(Refused::Full.into())), VIDLANE_FULL);
        assert_eq!(guard(|| Err(Error::Aborted.into())), VIDLANE_ERROR_ABORTED);
        assert_eq!((guard(|| Ok(())), last_error()), (VIDLANE_OK, "stopped before the end".into()));
        assert_eq!(guard(|| Err(Refused::Closed.into())), VIDLANE_CLOSED);
        assert_eq!([last_error(), last_error()], ["the pipeline has ended"; 2]);
        assert_eq!(std::thread::spawn(last_error).join().unwrap(), "");
    }
}
