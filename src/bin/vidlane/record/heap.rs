//! Keeps the process's memory flat over months.

/// Hands freed memory back to the system. glibc keeps it in the heap of the thread that used it, and connections and
/// encoders come and go on new threads, so each heap would otherwise grow to the largest need of any.
#[allow(unsafe_code)]
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this has no preconditions, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
