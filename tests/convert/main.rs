//! Picture conversion: every format and operation, on both backends, against independent references.

mod backends;
mod colour;
mod fast;
mod gpu;
mod host;
mod picture;
mod reference;
mod writer;
