//! What the user asks for. All of it is checked before anything starts.

#[cfg(feature = "ffmpeg")]
mod cutting;
mod encoding;
mod events;
#[cfg(feature = "ffmpeg")]
mod ffmpeg_options;
#[cfg(feature = "ffmpeg")]
mod images;
mod input;
#[cfg(feature = "ffmpeg")]
mod named;
#[cfg(feature = "ffmpeg")]
mod options;
mod output;
#[cfg(feature = "ffmpeg")]
mod remux;
mod srt;
#[cfg(feature = "ffmpeg")]
mod tracks;
#[cfg(feature = "ffmpeg")]
mod transcode;
mod transform;
mod url;
#[cfg(feature = "ffmpeg")]
pub mod values;

#[cfg(feature = "ffmpeg")]
pub use cutting::Split;
pub use encoding::*;
pub use events::*;
#[cfg(feature = "ffmpeg")]
pub use ffmpeg_options::*;
pub use input::*;
#[cfg(feature = "ffmpeg")]
pub use options::*;
pub use output::*;
#[cfg(feature = "ffmpeg")]
pub use tracks::*;
#[cfg(feature = "ffmpeg")]
pub use transcode::*;
pub use transform::*;
pub use url::*;

pub use crate::media::Codec;
