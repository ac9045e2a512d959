//! Picture conversion: every format and operation, on both backends, against independent references.

mod colour;
mod picture;
mod reference;
mod writer;
