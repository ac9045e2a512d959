//! What the user asks for. All of it is checked before anything starts.

mod encoding;
mod input;
mod output;
mod transform;
mod url;

pub use encoding::*;
pub use input::*;
pub use output::*;
pub use transform::*;
pub use url::*;
