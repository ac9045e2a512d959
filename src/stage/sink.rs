//! Where packets end up.

use std::any::Any;

use super::EncoderInfo;
use crate::config::Callback;
use crate::error::{Error, Result};
use crate::os::{Draft, Signal};
use crate::plan::Timing;
use crate::video::{Packet, VideoFormat};

/// The video that a sink will be given.
#[derive(Clone, Debug)]
pub struct VideoStream {
    pub format: VideoFormat,
    pub timing: Timing,
    pub encoder: EncoderInfo,
}

/// A packet of sound or subtitles, in a form that only its source and the muxer know.
pub struct TrackPacket {
    pub bytes: usize,
    pub contents: Box<dyn Any + Send>,
}

/// Takes packets, on a thread of its own. Dropping it without closing it discards what can be discarded.
pub trait Sink: Send {
    fn write(&mut self, packet: &Packet) -> Result<()>;

    /// Only a sink that was opened with further tracks is given their packets.
    fn write_track(&mut self, _packet: TrackPacket) -> Result<()> {
        Ok(())
    }

    /// No more packets will come. They were all that there should have been if `whole` is set.
    fn close(self: Box<Self>, _whole: bool) -> Result<()> {
        Ok(())
    }
}

impl Sink for Callback {
    fn write(&mut self, packet: &Packet) -> Result<()> {
        self(packet);
        Ok(())
    }
}

/// Lays packets out in one kind of file.
pub trait FileWriter: Send {
    fn write(&mut self, packet: &Packet) -> Result<()>;

    fn write_track(&mut self, _packet: TrackPacket) -> Result<()> {
        Ok(())
    }

    /// Writes whatever ends the file, and flushes.
    fn finish(&mut self) -> Result<()>;
}

/// What to do with a file whose output failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// For a recording, which can't be made again.
    Keep,
    /// For a transcode, which can.
    Discard,
}

/// Decides the fate of a file: published, salvaged or deleted.
pub struct FileSink {
    writer: Box<dyn FileWriter>,
    draft: Draft,
    on_failure: OnFailure,
    aborted: Signal,
    has_video: bool,
}

impl FileSink {
    pub fn new(writer: Box<dyn FileWriter>, draft: Draft, on_failure: OnFailure, aborted: &Signal) -> Self {
        Self { writer, draft, on_failure, aborted: aborted.clone(), has_video: false }
    }
}

impl Sink for FileSink {
    fn write(&mut self, packet: &Packet) -> Result<()> {
        self.writer.write(packet)?;
        self.has_video = true;
        Ok(())
    }

    fn write_track(&mut self, packet: TrackPacket) -> Result<()> {
        self.writer.write_track(packet)
    }

    fn close(self: Box<Self>, whole: bool) -> Result<()> {
        let Self { mut writer, mut draft, on_failure, aborted, has_video } = *self;
        if !has_video || (!whole && on_failure == OnFailure::Discard) {
            if whole {
                tracing::warn!("no frame came, so {} was not made", draft.path().display());
            }
            return Ok(());
        }
        let finished = writer.finish();
        drop(writer);
        aborted.check()?;

        let plays = finished.is_ok();
        let outcome = finished.and_then(|()| if whole { draft.publish() } else { Ok(()) });
        if whole && outcome.is_ok() {
            return Ok(());
        }
        let Some(kept) = (on_failure == OnFailure::Keep).then(|| draft.salvage(plays)).flatten() else {
            return outcome;
        };
        let state = if plays { "" } else { " has no ending, so it may need repair, and" };
        let note = format!("what was recorded{state} is in {}", kept.display());
        tracing::warn!("{note}");
        outcome.map_err(|error| match error {
            Error::Output { path, problem, kind } => {
                Error::Output { path, problem: format!("{problem}; {note}"), kind }
            }
            other => other,
        })
    }
}
