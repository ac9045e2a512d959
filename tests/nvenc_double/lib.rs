//! A strict double of the NVENC library.
