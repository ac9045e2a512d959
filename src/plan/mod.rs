//! From what is asked for to what will be done. Planning is pure: it does no I/O, and its results print.

mod container;
mod destination;
mod encoders;
mod output;
pub mod picture;
pub mod placement;

pub use container::*;
pub use encoders::*;
pub use output::*;
