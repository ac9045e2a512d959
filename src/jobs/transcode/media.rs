//! A media file as a source.

use std::path::{Path, PathBuf};

use super::{Opened, Overrides, Source, refusal};
use crate::av::Reader;
use crate::config::Input;
use crate::error::{Error, Result};
use crate::os::{Interruptible, Signal};
use crate::pipeline::{Feed, TrackFeed};
use crate::plan::Container;
use crate::stage::TrackPacket;

pub struct MediaSource {
    path: PathBuf,
    reader: Reader,
    overrides: Overrides,
    /// How the file describes the frame that is to be sent next, and the one before it.
    next: Input,
    previous: Input,
    /// The packets that came before the first frame, when there was no pipeline yet.
    early: Vec<TrackPacket>,
}

impl MediaSource {
    /// Decodes the first frame, as only that tells the video's format for certain.
    pub fn open(
        path: &Path,
        file: Interruptible,
        container: Container,
        overrides: Overrides,
        stop: &Signal,
    ) -> Result<Opened> {
        let (mut reader, extras) = Reader::open(path, file, container, stop)?;
        let mut early = Vec::new();
        let Some(first) = reader.advance(&mut |packet| early.push(packet))? else {
            let causes: String = reader.damage().iter().map(|fault| format!("; {fault}")).collect();
            return Err(Error::input(path, format!("no frame of its video can be decoded{causes}")));
        };
        Ok(Opened {
            input: overrides(first.clone()),
            orientation: reader.orientation(),
            extras,
            decoder: reader.decoder_name(),
            expected_frames: reader.expected_frames(),
            plan: reader.plan().collect(),
            left_out: reader.left_out().collect(),
            source: Box::new(Self {
                path: path.to_owned(),
                reader,
                overrides,
                previous: first.clone(),
                next: first,
                early,
            }),
        })
    }
}

impl Source for MediaSource {
    fn send_next(&mut self, feed: &mut Feed, tracks: &TrackFeed) -> Result<bool> {
        self.early.drain(..).for_each(|packet| tracks.send(packet));
        if self.next != self.previous {
            *feed = feed.with_input((self.overrides)(self.next.clone()))?;
        }
        feed.push(self.reader.frame()).map_err(|refused| refusal(&self.path, refused))?;

        let Some(next) = self.reader.advance(&mut |packet| tracks.send(packet))? else { return Ok(false) };
        self.previous = std::mem::replace(&mut self.next, next);
        Ok(true)
    }

    fn damage(&self) -> Vec<String> {
        self.reader.damage()
    }
}
