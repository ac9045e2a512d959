//! From an [`Output`] to the parts that a pipeline runs.

use std::collections::HashSet;
use std::path::PathBuf;

use super::encoders::{Hardware, library};
use crate::config::{Destination, EncoderChoice, Input, Output};
use crate::error::{Error, Result};
use crate::os::{Draft, Signal};
use crate::pipeline::{OpenEncoder, OpenSink, OutputParts};
use crate::plan::{Container, OutputPlan};
use crate::raw::BareWriter;
use crate::stage::{FileSink, FileWriter, OnFailure, Sink, VideoStream};

/// An output, with what only vidlane's own jobs, tests and benchmarks can add to it.
pub struct Wiring {
    output: Output,
    encoder: Option<OpenEncoder>,
    on_failure: OnFailure,
    /// The input file's other tracks and tags. The frames then keep their times, to stay in step with them.
    #[cfg(feature = "ffmpeg")]
    extras: Option<crate::av::Extras>,
}

impl From<Output> for Wiring {
    fn from(output: Output) -> Self {
        Self {
            output,
            encoder: None,
            on_failure: OnFailure::Keep,
            #[cfg(feature = "ffmpeg")]
            extras: None,
        }
    }
}

impl Wiring {
    /// Replaces the encoder that the output would get.
    pub fn encoder(self, open: OpenEncoder) -> Self {
        Self { encoder: Some(open), ..self }
    }

    /// For a file made from another: it carries `extras`, and is deleted unless it is whole.
    #[cfg(feature = "ffmpeg")]
    pub(crate) fn transcode(self, extras: crate::av::Extras) -> Self {
        Self { on_failure: OnFailure::Discard, extras: Some(extras), ..self }
    }

    pub(super) fn into_parts(self, plan: OutputPlan, hardware: &Hardware) -> OutputParts {
        let Output { destination, tees, encoding, overwrite, buffer_bytes, .. } = self.output;
        #[cfg(feature = "ffmpeg")]
        let plan = if self.extras.is_some() { plan.keeping_times() } else { plan };
        let (hardware, candidates) = (hardware.clone(), plan.candidates.clone());
        let open_encoder =
            self.encoder.unwrap_or_else(|| Box::new(move |request| hardware.choose(&candidates, request)));
        let name = destination.to_string();
        let open_sink: OpenSink = match destination {
            Destination::Callback(callback) => Box::new(|_, _| Ok(Box::new(callback))),
            Destination::File(path) => {
                let file = FileOutput {
                    path,
                    overwrite,
                    on_failure: self.on_failure,
                    #[cfg(feature = "ffmpeg")]
                    extras: self.extras.unwrap_or_default(),
                };
                Box::new(|video, aborted| file.open(video, aborted))
            }
        };
        let transform = plan.target.transform.clone();
        OutputParts { name, plan, encoding, transform, open_encoder, open_sink, tees, buffer_bytes }
    }
}

/// Plans every output, and fails on the first that can't be.
pub(super) fn plan(input: &Input, outputs: &[Wiring]) -> Result<Vec<OutputPlan>> {
    if outputs.is_empty() {
        return Err(Error::config("outputs", "a pipeline needs at least one"));
    }
    let mut paths = HashSet::new();
    let plans = outputs.iter().map(|Wiring { output, .. }| {
        let named_codec = match &output.encoding.encoder {
            EncoderChoice::Named(name) => Some(library::codec_of_encoder(name)?),
            _ => None,
        };
        let plan = OutputPlan::new(input, output, named_codec)?;
        if let Destination::File(path) = &output.destination {
            Draft::check(path, output.overwrite)?;
            if !paths.insert(Draft::resolve(path)) {
                return Err(Error::config("outputs", format!("two would be written to {}", path.display())));
            }
        }
        Ok(plan)
    });
    plans.collect()
}

struct FileOutput {
    path: PathBuf,
    overwrite: bool,
    on_failure: OnFailure,
    #[cfg(feature = "ffmpeg")]
    extras: crate::av::Extras,
}

impl FileOutput {
    fn open(self, video: &VideoStream, aborted: &Signal) -> Result<Box<dyn Sink>> {
        let container = Container::of(&self.path)?;
        let (draft, file) = Draft::create(&self.path, self.overwrite, aborted)?;
        let writer: Box<dyn FileWriter> = match container.muxer() {
            None => Box::new(BareWriter::new(file, &self.path, container, video)?),
            #[cfg(feature = "ffmpeg")]
            Some(_) => {
                // Moving the index rewrites the file in place, which a recording's only copy should not risk.
                let fast_start = self.on_failure == OnFailure::Discard;
                Box::new(crate::av::Muxer::new(file, &draft, container, video, self.extras, fast_start)?)
            }
            #[cfg(not(feature = "ffmpeg"))]
            Some(_) => return Err(library::missing()),
        };
        Ok(Box::new(FileSink::new(writer, draft, self.on_failure, aborted)))
    }
}
