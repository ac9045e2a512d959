//! What passes between the stages of a pipeline, and the traits that they meet at.

mod backend;
mod clock;
mod encoder;
mod fate;
mod file;
mod foreign;
mod interleave;
mod link;
mod live;
mod picture;
mod pool;
mod readers;
mod sink;
mod spare;
mod stats;
mod tally;
mod timeline;

pub use backend::*;
pub use clock::*;
pub use encoder::*;
pub use fate::*;
pub use file::*;
pub use foreign::*;
pub use interleave::*;
pub use link::*;
pub use live::*;
pub use picture::*;
pub use pool::*;
pub use sink::*;
pub use spare::*;
pub use stats::*;
pub use tally::*;
pub use timeline::*;

/// What [`readers`] is made of. Its model check puts loom's in their place.
mod sync {
    pub use std::sync::Arc;

    pub use parking_lot::Mutex;
}
