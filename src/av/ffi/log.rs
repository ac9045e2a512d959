//! Sends FFmpeg's log to `tracing`, and keeps its latest complaint for error messages.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int, c_void};

use ffmpeg_next::ffi::*;

thread_local! {
    static COMPLAINT: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// How a `va_list` is passed.
#[cfg(target_arch = "x86_64")]
type Arguments = *mut __va_list_tag;
#[cfg(not(target_arch = "x86_64"))]
type Arguments = va_list;

/// Routes the whole process's FFmpeg log, so only a program's `main` should call it, before it starts any thread.
pub fn take_over_logging() {
    // SAFETY: the callback has the declared signature, and may run on any thread.
    unsafe { av_log_set_callback(Some(log)) };
    // SVT-AV1 prints a banner of its own unless this says "errors only".
    if crate::os::is_only_thread() && std::env::var_os("SVT_LOG").is_none() {
        // SAFETY: no other thread exists to read the environment.
        unsafe { std::env::set_var("SVT_LOG", "0") };
    }
}

/// The first error that FFmpeg has logged on this thread since the last call.
pub fn take_complaint() -> Option<String> {
    COMPLAINT.take()
}

unsafe extern "C" fn log(source: *mut c_void, level: c_int, format: *const c_char, arguments: Arguments) {
    if level >= AV_LOG_INFO {
        return;
    }
    let mut line: [c_char; 512] = [0; 512];
    // SAFETY: the arguments are FFmpeg's own, and it ends the line with a NUL within the length given.
    let line = unsafe {
        av_log_format_line2(source, level, format, arguments, line.as_mut_ptr(), line.len() as c_int, &mut 0);
        CStr::from_ptr(line.as_ptr()).to_string_lossy()
    };
    // The text may quote the input file, which must not reach a terminal as commands.
    let line = line.trim().replace(char::is_control, " ");
    tracing::debug!("FFmpeg: {line}");
    if level < AV_LOG_WARNING {
        let _ = COMPLAINT.try_with(|complaint| complaint.replace_with(|first| first.take().or(Some(line))));
    }
}
