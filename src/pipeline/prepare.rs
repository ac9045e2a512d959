//! Builds a pipeline in two steps. The encoders open first, as the rest is sized from what they need.

use std::fmt;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::bounded;
use parking_lot::RwLock;

use super::convert::{ConvertStage, Outlet};
use super::encode::{EncodeStage, ReadyEncoder};
use super::route::{NEIGHBOURS, Route, Targets};
use super::side::Side;
use super::sink::{SinkPlan, Sinks};
use super::{Control, Feed, OpenEncoder, Pipeline, TrackFeed};
use crate::config::{Encoding, Input, Transform};
use crate::error::Result;
use crate::os::{self, Signal};
use crate::plan::OutputPlan;
use crate::stage::{Backend, Clock, EncodeRequest, Place, Pool, Tally, Timeline, VideoStream};
use crate::video::VideoFormat;

/// Surfaces beyond those that the encoder holds: two being converted, and one being encoded.
const WORKING_SURFACES: usize = 3;

/// One output, planned, with the means to open its encoder and its sink.
pub struct OutputParts {
    pub name: String,
    pub plan: OutputPlan,
    pub encoding: Encoding,
    pub transform: Transform,
    pub open_encoder: OpenEncoder,
    pub sinks: SinkPlan,
}

/// A pipeline whose encoders are open, but which has no pictures and has touched no file. It prints as its plan.
pub struct Prepared {
    input: Input,
    backend_name: String,
    route: Arc<Route>,
    outputs: Vec<PreparedOutput>,
}

struct PreparedOutput {
    name: String,
    video: VideoStream,
    encoder: ReadyEncoder,
    surfaces: usize,
    warnings: Vec<String>,
    sinks: SinkPlan,
}

impl Prepared {
    pub fn new(
        input: Input,
        outputs: Vec<OutputParts>,
        backend: Arc<dyn Backend>,
        backend_name: String,
    ) -> Result<Self> {
        // Outputs that share the slots each need slack of their own, or one's hiccup would skip its frames.
        let slack = if outputs.len() > 1 { input.queue_depth } else { 0 };
        let mut targets =
            Targets { backend, time_base: input.time_base, queue_depth: input.queue_depth, outputs: Vec::new() };
        let mut prepare = |parts: OutputParts| {
            let OutputParts { name, plan, encoding, transform, open_encoder, sinks } = parts;
            let request = EncodeRequest {
                format: plan.target.format,
                rate: plan.timing.rate,
                codec: plan.target.codec,
                settings: encoding,
                global_headers: plan.container.is_some_and(|container| container.has_global_headers()),
            };
            let encoder = ReadyEncoder::open(open_encoder, request, targets.backend.clone())?;
            let info = encoder.info.clone();
            targets.outputs.push((VideoFormat { pixels: info.pixels, ..plan.target.format }, info.place, transform));
            let surfaces = info.holds + WORKING_SURFACES + slack;
            let video = VideoStream { format: plan.target.format, timing: plan.timing, encoder: info };
            Ok(PreparedOutput { name, video, encoder, surfaces, warnings: plan.target.warnings, sinks })
        };
        let outputs = outputs.into_iter().map(&mut prepare).collect::<Result<_>>()?;
        Ok(Self { route: Route::new(&input, Arc::new(targets))?, input, backend_name, outputs })
    }

    /// An output's encoder, and why it is the one.
    pub fn encoder(&self, output: usize) -> (&str, &str) {
        let encoder = &self.outputs[output].encoder;
        (&encoder.info.name, &encoder.reason)
    }

    /// What the user should know before it starts.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().flat_map(|output| &output.warnings)
    }

    /// Allocates the pictures, creates the files and starts the threads. Raising `aborted` aborts the pipeline.
    pub fn start(self, aborted: Signal) -> Result<(Feed, Pipeline, Vec<TrackFeed>)> {
        let plan = self.to_string();
        let Self { input, route, outputs, .. } = self;
        let (sender, arrivals) = bounded(2 * (input.queue_depth + NEIGHBOURS));
        let gate = Arc::new(RwLock::new(Some(sender)));
        let control = Control::new(
            &gate,
            outputs.iter().map(|output| Tally::new(output.sinks.tees.len())).collect(),
            aborted,
            Side::new(&input),
        );
        let feed = Feed::new(control.clone(), gate, route.clone())?;
        let lane = route.take_lane()?;

        let mut threads = Vec::new();
        let start_threads = || {
            let started = outputs
                .into_iter()
                .enumerate()
                .map(|(number, output)| output.start(number, &route, &control, &mut threads));
            let (outlets, tracks) = started.collect::<Result<(Vec<_>, Vec<_>)>>()?;
            let stage =
                ConvertStage::new(lane, route, outlets, Clock::new(input.time_base, input.rate), control.clone());
            threads.push(os::spawn("vidlane-convert", move || stage.run(arrivals))?);
            Ok(tracks)
        };
        let tracks: Result<_> = start_threads();
        let pipeline = Pipeline::new(control, threads, plan);
        let tracks = tracks.inspect_err(|_| drop(pipeline.abort()))?;
        Ok((feed, pipeline, tracks))
    }
}

impl PreparedOutput {
    fn start(
        self,
        output: usize,
        route: &Route,
        control: &Arc<Control>,
        threads: &mut Vec<JoinHandle<()>>,
    ) -> Result<(Outlet, TrackFeed)> {
        let (format, place, _) = route.targets.outputs[output];
        let surfaces = Pool::surfaces(&*route.targets.backend, format, place, self.surfaces)?;
        let failing = control.clone();
        let on_failure = move |error| failing.fail_output(output, error);
        let sinks = Sinks::start(self.sinks, &self.video, &control.tallies[output], control, on_failure, threads)?;

        let tracks = sinks.track_feed();
        let (sender, jobs) = bounded(self.surfaces);
        let timeline = Timeline::new(self.video.timing);
        let stage =
            EncodeStage { output, control: control.clone(), jobs, timeline, sinks, _surfaces: surfaces.clone() };
        threads.push(self.encoder.start(stage));
        Ok((Outlet { surfaces, jobs: sender, tally: control.tallies[output].clone(), owes_keyframe: false }, tracks))
    }
}

impl fmt::Display for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = (self.input.rate.as_f64() * 1000.0).round() / 1000.0;
        writeln!(f, "input    {} at {rate} fps, in {} slots", self.route.format, self.route.slot_count())?;
        write!(f, "backend  {}", self.backend_name)?;
        for (output, (conversion, place)) in self.outputs.iter().zip(&self.route.conversions) {
            let ReadyEncoder { info, reason, .. } = &output.encoder;
            let place = if *place == Place::Device { "device" } else { "host" };
            write!(f, "\noutput   {}", output.name)?;
            write!(f, "\n  convert  {conversion}, into {} {place} surfaces", output.surfaces)?;
            write!(f, "\n  encode   {} with {}, because {reason}", info.codec, info.name)?;
            info.remark.iter().chain(&output.warnings).try_for_each(|note| write!(f, "\n  note     {note}"))?;
        }
        Ok(())
    }
}
