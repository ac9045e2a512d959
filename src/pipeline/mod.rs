//! The threads and queues that carry one pipeline's frames from stage to stage.
//!
//! ```text
//! caller           pipeline thread             encoder thread, per output       sink thread, per sink
//! Feed ─ slot ─► [queue] ─► convert ─ surface ─► [queue] ─► encode ─ packet ─► [queue] ─► file or callback
//!   ▲                         │          ▲                    │                   ▲
//!   └──── free once read ─────┘          └── free once done ──┘        copied tracks
//! ```
//!
//! **Starting.** Each output gets an [`OutputPlan`], then an open encoder, and only then its surfaces and its sinks. An
//! output owns the queues to its sinks. Its encoder sends packets into them, and so may a demuxer, by a [`TrackFeed`].
//!
//! **Back-pressure.** The first two queues are bounded by their pools, and the last by its bytes. When a stage stalls,
//! the ones before it fill up in turn, until the feed has no slot: `push` then waits, and `try_push` refuses. The one
//! exception keeps outputs apart: a frame from `try_push` skips an output that has no surface if another has one.
//!
//! **Changing.** A new input, output or bit rate goes to the pipeline thread as a command, which says after which frame
//! it is due. For a new input, each output gets a new encoder thread, to which the old one hands the sinks.
//!
//! **Ending.** Closing the feed disconnects the first queue. Each thread drains its queue, flushes, and disconnects
//! the next.
//!
//! **Failing.** A thread that fails says so to the shared [`Control`], and then keeps emptying its queue, so that
//! nothing before it is left waiting. Every picture carries a ticket, which counts as failed wherever it is dropped.
//! When the last output has failed, the feed closes.
//!
//! **Aborting** cancels one token, which every wait and every file write watches.

mod control;
mod convert;
#[cfg(feature = "ffmpeg")]
mod copy;
mod feed;
mod output;
#[cfg(feature = "camera")]
mod passthrough;
mod plan;
mod sink;
mod tensor;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::{bounded, unbounded};
use parking_lot::Mutex;

use self::control::{Control, OutputHandle};
use self::convert::{Change, ConvertStage};
#[cfg(feature = "ffmpeg")]
pub use self::copy::CopyOutput;
pub use self::feed::{Buffer, BufferFrame, Feed, Lease, Refused};
use self::feed::{FeedInput, InputQueue, MOST_SPARES};
pub use self::output::ConvertedFrame;
use self::output::{PreparedOutput, Tap};
#[cfg(feature = "camera")]
pub use self::passthrough::Passthrough;
pub use self::plan::{OutputPlan, Wiring};
pub use self::sink::TrackFeed;
pub use self::tensor::Pushed;
use crate::config::{Codec, Encoding, Input, Output, RateControl, Transform};
use crate::convert::ConvertQueue;
use crate::encode::Hardware;
use crate::error::{Error, Result};
use crate::frame::MemoryKind;
use crate::os::{self, CancelToken, Threads};
use crate::stats::{OutputStats, Stats};

/// A pipeline whose encoders are open, as the rest is sized from what they need, but which has no pictures and has
/// touched no file. It prints as its plan.
pub struct Prepared {
    source: FeedInput,
    outputs: Vec<PreparedOutput>,
    hardware: Hardware,
    backend_name: String,
    /// Its share of a GPU, which is kept until the pipeline's work has ended, however long its handles live.
    booking: Box<dyn Send>,
}

impl Prepared {
    pub(crate) fn new(
        input: Input,
        plans: Vec<OutputPlan>,
        hardware: Hardware,
        backend_name: String,
        booking: Box<dyn Send>,
    ) -> Result<Self> {
        let outputs = plans.into_iter().map(|plan| PreparedOutput::open(plan, &hardware)).collect::<Result<_>>()?;
        Ok(Self { source: FeedInput::new(input)?, outputs, hardware, backend_name, booking })
    }

    /// Whether its encoders are those that these plans would open.
    pub(crate) fn serves(&self, plans: &[OutputPlan]) -> bool {
        self.outputs.len() == plans.len() && self.outputs.iter().zip(plans).all(|(output, plan)| output.serves(plan))
    }

    /// Keeps the encoders for other plans, which they must [serve](Self::serves).
    pub(crate) fn with_plans(self, input: Input, plans: Vec<OutputPlan>) -> Result<Self> {
        let outputs = self.outputs.into_iter().zip(plans).map(|(output, plan)| output.with_plan(plan));
        Ok(Self { source: FeedInput::new(input)?, outputs: outputs.collect::<Result<_>>()?, ..self })
    }

    /// Pins the slots now. Even after [`with_plans`](Self::with_plans), the start then finds them in the GPU's cache.
    pub(crate) fn pin_slots(&self) -> Result<()> {
        self.source.allocate_slots(false, &self.hardware.backend)
    }

    /// An output's encoder, and why it is the one.
    pub fn encoder(&self, output: usize) -> (&str, &str) {
        (&self.outputs[output].encoder.name, &self.outputs[output].reason)
    }

    /// FFmpeg's name for an output's codec.
    pub fn codec(&self, output: usize) -> &'static str {
        self.outputs[output].encoder.codec
    }

    /// What the user should know before it starts.
    pub fn warnings(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().flat_map(|output| &output.plan.target.warnings)
    }

    /// Allocates the pictures, creates the files and starts the threads. Cancelling `aborted` aborts the pipeline.
    pub fn start(self, aborted: CancelToken) -> Result<(Feed, Pipeline, Vec<TrackFeed>)> {
        let _step = os::step!("start the pipeline");
        let plan = self.to_string();
        let Self { source, outputs, hardware, booking, .. } = self;
        let source = Arc::new(source);
        // The queue has room for every slot of two sources, so it fills only while many formats overlap.
        let (newest, frames) = bounded(2 * (source.slot_count(true) + MOST_SPARES));
        let input_queue = Arc::new(InputQueue { newest, oldest: frames.clone() });
        let (commander, commands) = unbounded();
        let control = Control::new(&source.input, hardware, &input_queue, commander, aborted);
        let feed = Feed::new(&control, source.clone());
        let pipeline = Pipeline { control: control.clone(), thread: Mutex::default(), adding: Mutex::default(), plan };

        // These outlive a failure below, so that the sinks see the abort before they are told to end.
        let mut states = Vec::new();
        let mut tracks = Vec::new();
        let start_threads = || {
            for (number, output) in outputs.into_iter().enumerate() {
                let (state, handle, track) = output.start(number, &control)?;
                state.counters.join(0, 0);
                control.outputs.write().push(Arc::new(handle));
                states.push(state);
                tracks.push(track);
            }
            if states.len() > 1 {
                for state in &states {
                    state.add_slack(&control)?;
                }
            }
            let stage = ConvertStage::new(source, std::mem::take(&mut states), commands, control.clone())?;
            os::spawn("vidlane-convert", move || {
                stage.run(frames);
                drop(booking);
            })
        };
        let thread = start_threads().inspect_err(|_| drop(pipeline.abort()))?;
        pipeline.thread.lock().push(thread);
        Ok((feed, pipeline, tracks))
    }
}

impl fmt::Display for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FeedInput { input, format, .. } = &self.source;
        let rate = (input.rate.as_f64() * 1000.0).round() / 1000.0;
        let slots = self.source.slot_count(self.outputs.iter().any(|output| output.conversion.needs_neighbours()));
        writeln!(f, "input    {format} at {rate} fps, in {slots} slots")?;
        write!(f, "backend  {}", self.backend_name)?;
        let slack = if self.outputs.len() > 1 { input.queue_depth } else { 0 };
        for output @ PreparedOutput { plan, encoder: info, reason, conversion, .. } in &self.outputs {
            let memory = if info.memory == MemoryKind::Device { "device" } else { "host" };
            write!(f, "\noutput   {}", plan.output.destination)?;
            write!(f, "\n  convert  {conversion}, into {} {memory} surfaces", output.surfaces() + slack)?;
            write!(f, "\n  encode   {} with {}, because {reason}", info.codec, info.name)?;
            for note in info.remark.iter().chain(&plan.target.warnings) {
                write!(f, "\n  note     {note}")?;
            }
        }
        Ok(())
    }
}

/// A running pipeline. Any thread may call its methods, so one may abort while another waits to finish.
///
/// Dropping it [finishes](Self::finish) it, and can only log an error.
#[must_use = "dropping a pipeline finishes it"]
pub struct Pipeline {
    control: Arc<Control>,
    /// The pipeline thread, which ends after the encoders' threads.
    thread: Mutex<Threads>,
    adding: Mutex<()>,
    plan: String,
}

impl Pipeline {
    /// What the pipeline started with, in a few lines for people: its backend, conversions and encoders, and why those.
    pub fn plan(&self) -> &str {
        &self.plan
    }

    /// The number of the GPU that it was placed on, or `None` on the CPU.
    pub fn gpu(&self) -> Option<u32> {
        self.control.hardware.backend.gpu_number()
    }

    /// The counts so far. They stay readable after the end, and after an error.
    pub fn stats(&self) -> Stats {
        let outputs = self.control.outputs.read().iter().map(|output| output.counters.snapshot()).collect();
        self.control.feed.stats(outputs)
    }

    /// Makes the next accepted frame a keyframe in every output.
    pub fn request_keyframe(&self) {
        self.control.keyframe_wanted.store(true, Relaxed);
    }

    /// Starts another output with the next accepted frame. Returns its number, which is its index in
    /// [`Stats::outputs`](crate::Stats::outputs).
    ///
    /// The encoder is opened and the kernels are compiled on this thread, so the other outputs lose nothing, and an
    /// error changes nothing. That can take a tenth of a second or more: too long for a capture callback.
    pub fn add_output(&self, output: Output) -> Result<usize> {
        self.add(output.into())
    }

    /// Gives converted frames to `take`, on a thread of its own: for inference or a preview beside the recording.
    ///
    /// They are YUV, unless the transform asks for [RGB](Transform::rgb).
    ///
    /// On the GPU backend they are on the GPU, and never come back to the host. A tap is an output like any other, and
    /// is added as [one](Self::add_output), but nothing ever waits for it: while it holds three frames, it skips.
    pub fn add_tap(&self, transform: Transform, take: impl FnMut(ConvertedFrame) + Send + 'static) -> Result<usize> {
        let output = Output::callback(|_| {}).codec(Codec::Raw).transform(transform);
        self.add(Wiring::from(output).tap(Tap::new(take)))
    }

    fn add(&self, wiring: Wiring) -> Result<usize> {
        let control = &self.control;
        let _one_at_a_time = self.adding.lock();
        let held = control.hold_open()?;
        let input = control.latest_input.lock().clone();
        let handles = self.control.outputs.read().clone();
        let running = handles.iter().filter(|handle| !handle.counters.has_failed() && !handle.counters.stats().stopped);
        let taken: Vec<_> = running.flat_map(|handle| handle.paths.clone()).collect();
        let prepared = PreparedOutput::open(wiring.plan(&input, &taken)?, &control.hardware)?;
        prepared.log_warnings();
        // The pipeline thread then finds the kernels loaded, and their memory in the cache.
        ConvertQueue::new(&control.hardware.backend, 0, &[prepared.target.conversion(&input)?])?;

        let (state, handle, _) = prepared.start(handles.len(), control)?;
        handle.counters.count_from(control.feed.refused().total());
        // In this order, so that no command to stop it can come first.
        control.command(&held, Change::Add(Box::new(state)));
        control.outputs.write().push(Arc::new(handle));
        Ok(handles.len())
    }

    /// Ends one output after the frames accepted so far, and waits until its file is whole. The others go on.
    ///
    /// Returns its final counts, or the error that it failed with. A pipeline whose outputs have all been stopped still
    /// takes frames, and can be given new ones.
    pub fn stop_output(&self, output: usize) -> Result<OutputStats> {
        self.control.check_may_wait()?;
        let handle = self.handle(output)?;
        let mut threads = handle.threads.lock();
        if let Ok(held) = self.control.hold_open()
            && !handle.counters.stats().stopped
        {
            let (reply, encoders) = bounded(1);
            let refused = self.control.feed.refused().total();
            self.control.command(&held, Change::Stop(handle.counters.clone(), reply));
            handle.counters.stop(refused);
            drop(held);
            encoders.recv().unwrap_or_default().join()?;
        }
        threads.join()?;
        let stats = self.stats().outputs.swap_remove(output);
        stats.error.clone().map_or(Ok(stats), Err)
    }

    /// Has an output aim at so many bits a second, from the next accepted frame on. It doesn't wait.
    ///
    /// The output must have been given a [bit rate](RateControl::Bitrate), or a
    /// [constant one](RateControl::ConstantBitrate), and keeps that mode. An encoder that can't change its rate is an
    /// error here. [`OutputStats::bitrate`] shows when the change has been made.
    pub fn set_bitrate(&self, output: usize, bits: u64) -> Result<()> {
        Encoding { rate_control: RateControl::Bitrate(bits), ..Encoding::default() }.check(None)?;
        let held = self.control.hold_open()?;
        let counters = self.handle(output)?.counters.clone();
        counters.check_bitrate_can_change()?;
        self.control.command(&held, Change::Bitrate(counters, bits));
        Ok(())
    }

    fn handle(&self, output: usize) -> Result<Arc<OutputHandle>> {
        let handles = self.control.outputs.read();
        let missing = || Error::config("output", format!("{output}: they are numbered 0 to {}", handles.len() - 1));
        handles.get(output).cloned().ok_or_else(missing)
    }

    /// Closes the feed, encodes every accepted frame and ends the files.
    ///
    /// Blocked pushers wake with [`Refused::Closed`](crate::Refused::Closed). It waits for copies under way, but not
    /// for leases. If any output failed, it returns the first error; the other outputs are whole all the same. It
    /// also fails if frames were offered, and every one was refused as a [bad frame](crate::Refused::BadFrame).
    pub fn finish(&self) -> Result<Stats> {
        self.control.close_feed();
        self.wait()
    }

    /// Waits for the pipeline to end, and returns as [`finish`](Self::finish) does.
    ///
    /// It ends when every feed and lease has been dropped, every output has failed, or another thread ends it.
    pub fn wait(&self) -> Result<Stats> {
        self.control.check_may_wait()?;
        let converted = self.thread.lock().join();
        let handles = self.control.outputs.read().clone();
        for outcome in [converted].into_iter().chain(handles.iter().map(|handle| handle.threads.lock().join())) {
            if let Err(error) = outcome {
                self.control.report(error);
            }
        }
        let first_error = self.control.first_error.lock().clone();
        first_error.map_or_else(|| self.control.check_any_frame_fitted(), Err).map(|()| self.stats())
    }

    /// Stops at once, breaks off stalled writes and deletes the unfinished files. Frames under way count as failed.
    ///
    /// It waits for a callback that is running, and calls none after it returns.
    pub fn abort(&self) -> Stats {
        self.control.aborted.cancel();
        self.control.close_feed();
        self.wait().unwrap_or_else(|_| self.stats())
    }
}

impl Drop for Pipeline {
    fn drop(&mut self) {
        if !self.thread.get_mut().is_empty()
            && let Err(error) = self.finish()
            && !matches!(error, Error::Aborted)
        {
            tracing::error!("{error}");
        }
        // Any that are left are those of a callback that dropped its own pipeline. They end by themselves.
        self.thread.get_mut().clear();
        for handle in self.control.outputs.read().iter() {
            handle.threads.lock().clear();
        }
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("stats", &self.stats()).finish_non_exhaustive()
    }
}
