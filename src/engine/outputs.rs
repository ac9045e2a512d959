//! From an [`Output`] to the parts that a pipeline runs.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::SystemTime;

use super::encoders::{Hardware, library};
use crate::config::{Callback, Destination, EncoderChoice, Input, Output};
use crate::error::{Error, Result};
use crate::os::Draft;
use crate::pipeline::{OpenEncoder, OpenSink, OutputParts, SinkPlan};
use crate::plan::{Container, OutputPlan};
use crate::raw::BareWriter;
use crate::stage::{CallbackSink, FileSink, FileWriter, Link, OnFailure, Sink, VideoStream};

/// An output, with what only vidlane's own jobs, tests and benchmarks can add to it.
pub struct Wiring {
    output: Output,
    encoder: Option<OpenEncoder>,
    transcoded: Option<Transcoded>,
}

/// What a file that is made from another takes over from it. Its frames keep their times, to stay in step with the
/// other tracks, and it is deleted unless it is whole.
pub(crate) struct Transcoded {
    /// Overrules the file's extension.
    pub container: Container,
    pub modified: Option<SystemTime>,
    #[cfg(feature = "ffmpeg")]
    pub extras: crate::av::Extras,
}

impl From<Output> for Wiring {
    fn from(output: Output) -> Self {
        Self { output, encoder: None, transcoded: None }
    }
}

impl Wiring {
    /// Replaces the encoder that the output would get.
    pub fn encoder(self, open: OpenEncoder) -> Self {
        Self { encoder: Some(open), ..self }
    }

    #[cfg(feature = "ffmpeg")]
    pub(crate) fn transcoded(self, transcoded: Transcoded) -> Self {
        Self { transcoded: Some(transcoded), ..self }
    }

    fn container(&self) -> Result<Option<Container>> {
        match (&self.output.destination, &self.transcoded) {
            (Destination::Callback(_), _) => Ok(None),
            (Destination::File(_), Some(transcoded)) => Ok(Some(transcoded.container)),
            (Destination::File(path), None) => Container::of(path).map(Some),
        }
    }

    pub(super) fn into_parts(self, plan: OutputPlan, hardware: &Hardware) -> OutputParts {
        let Output { destination, tees, mut encoding, overwrite, buffer_bytes, .. } = self.output;
        let plan = if self.transcoded.is_some() { plan.keeping_times() } else { plan };
        if !plan.target.format.colour.transfer.is_hdr() {
            encoding.hdr = Default::default();
        }
        let (hardware, candidates) = (hardware.clone(), plan.candidates.clone());
        let open_encoder =
            self.encoder.unwrap_or_else(|| Box::new(move |request| hardware.choose(&candidates, request)));
        let name = destination.to_string();
        let open_sink: OpenSink = match destination {
            Destination::Callback(callback) => callback_sink(callback),
            Destination::File(path) => {
                let container = plan.container.expect("a file is planned with a container");
                let file = FileOutput { path, container, overwrite, transcoded: self.transcoded };
                Box::new(|video, link| file.open(video, link))
            }
        };
        let transform = plan.target.transform.clone();
        let sinks = SinkPlan { main: open_sink, tees: tees.into_iter().map(callback_sink).collect(), buffer_bytes };
        OutputParts { name, plan, encoding, transform, open_encoder, sinks }
    }
}

/// Plans every output, and fails on the first that can't be.
pub(super) fn plan(input: &Input, outputs: &[Wiring]) -> Result<Vec<OutputPlan>> {
    if outputs.is_empty() {
        return Err(Error::config("outputs", "a pipeline needs at least one"));
    }
    let mut paths = HashSet::new();
    let plans = outputs.iter().map(|wiring| {
        let output = &wiring.output;
        let named_codec = match &output.encoding.encoder {
            EncoderChoice::Named(name) => Some(library::codec_of_encoder(name)?),
            _ => None,
        };
        let plan = OutputPlan::new(input, output, wiring.container()?, named_codec)?;
        // A transcode has checked its own files, whose folder it may not have made yet.
        if let (Destination::File(path), None) = (&output.destination, &wiring.transcoded) {
            Draft::check(path, output.overwrite)?;
            if !paths.insert(Draft::resolve(path)) {
                return Err(Error::config("outputs", format!("two would be written to {}", path.display())));
            }
        }
        Ok(plan)
    });
    plans.collect()
}

fn callback_sink(receive: Callback) -> OpenSink {
    Box::new(|video, _| Ok(Box::new(CallbackSink::new(receive, video))))
}

struct FileOutput {
    path: PathBuf,
    container: Container,
    overwrite: bool,
    transcoded: Option<Transcoded>,
}

impl FileOutput {
    fn open(self, video: &VideoStream, link: &Link) -> Result<Box<dyn Sink>> {
        let Self { path, container, overwrite, transcoded } = self;
        let on_failure = if transcoded.is_some() { OnFailure::Discard } else { OnFailure::Keep };
        let open_writer = move |file, draft: &mut Draft, video: &VideoStream| -> Result<Box<dyn FileWriter>> {
            draft.modified = transcoded.as_ref().and_then(|transcoded| transcoded.modified);
            match container.muxer() {
                None => Ok(Box::new(BareWriter::new(file, draft.path(), container, video)?)),
                #[cfg(feature = "ffmpeg")]
                Some(_) => {
                    // Moving the index rewrites the file in place, which a recording's only copy should not risk.
                    let fast_start = transcoded.is_some();
                    let extras = transcoded.as_ref().map(|transcoded| transcoded.extras.clone()).unwrap_or_default();
                    Ok(Box::new(crate::av::Muxer::new(file, draft, container, video, extras, fast_start)?))
                }
                #[cfg(not(feature = "ffmpeg"))]
                Some(_) => Err(library::missing()),
            }
        };
        Ok(Box::new(FileSink::new(path, overwrite, Box::new(open_writer), on_failure, video, link)?))
    }
}
