//! What passes between the stages of a pipeline, and the traits that they meet at.

mod backend;
mod encoder;
mod picture;
mod pool;

pub use backend::*;
pub use encoder::*;
pub use picture::*;
pub use pool::*;
