//! Times every conversion.
