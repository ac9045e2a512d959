//! The ways to see what the cameras are doing. All work from [`Report`](super::status::Report)s, on threads of their own,
//! so that no terminal, log or client can hold a camera up.

mod journal;
mod metrics;
mod server;
mod table;

pub use journal::Journal;
pub use server::Server;
pub use table::Table;
