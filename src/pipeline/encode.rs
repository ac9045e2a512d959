//! An encoder thread. It opens its encoder, drives it and drops it, as NVENC requires.

use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::{Receiver, Sender, bounded};

use super::Control;
use super::sink::Sinks;
use crate::error::{Error, Result};
use crate::os::{self, contain_panic};
use crate::stage::{Backend, Coded, EncodeRequest, Encoder, EncoderInfo, Moment, Picture, Pool, Ticket, Timeline};

const PLACE: &str = "an encoder";

/// An open encoder, and why it is the one.
pub struct Chosen {
    pub encoder: Box<dyn Encoder>,
    /// Completes the sentence "NAME, because …".
    pub reason: String,
}

/// Opens an encoder, on the thread that will drive it.
pub type OpenEncoder = Box<dyn FnOnce(&EncodeRequest) -> Result<Chosen> + Send>;

/// A picture for the encoder.
pub struct Job {
    pub picture: Picture,
    pub moment: Moment,
    pub ticket: Ticket,
}

/// What an encoder thread is given when its pipeline starts.
pub struct EncodeStage {
    pub output: usize,
    pub control: Arc<Control>,
    pub jobs: Receiver<Job>,
    /// Each picture's ticket, and whether it was to be a keyframe.
    pub timeline: Timeline<(Ticket, bool)>,
    pub sinks: Sinks,
    /// Keeps the surfaces allocated until the encoder has unregistered them.
    pub _surfaces: Pool,
}

/// A thread with an open encoder, waiting for its pipeline to start. Dropping it closes the encoder.
pub struct ReadyEncoder {
    pub info: EncoderInfo,
    pub reason: String,
    thread: Option<(Sender<EncodeStage>, JoinHandle<()>)>,
}

impl ReadyEncoder {
    pub fn open(open: OpenEncoder, request: EncodeRequest, backend: Arc<dyn Backend>) -> Result<Self> {
        let (report, reported) = bounded(1);
        let (start, started) = bounded::<EncodeStage>(1);
        let thread = os::spawn("vidlane-encode", move || {
            match contain_panic(PLACE, || backend.adopt_thread().and_then(|()| open(&request))) {
                Err(error) => drop(report.send(Err(error))),
                Ok(Chosen { encoder, reason }) => {
                    drop(report.send(Ok((encoder.info().clone(), reason))));
                    if let Ok(stage) = started.recv() {
                        stage.run(encoder);
                    }
                }
            }
        })?;
        match reported.recv().unwrap_or(Err(Error::Aborted)) {
            Ok((info, reason)) => Ok(Self { info, reason, thread: Some((start, thread)) }),
            Err(error) => {
                drop(thread.join());
                Err(error)
            }
        }
    }

    pub fn start(mut self, stage: EncodeStage) -> JoinHandle<()> {
        let (start, thread) = self.thread.take().expect("only this and `drop` take the thread");
        drop(start.send(stage));
        thread
    }
}

impl Drop for ReadyEncoder {
    fn drop(&mut self) {
        if let Some((start, thread)) = self.thread.take() {
            drop(start);
            drop(thread.join());
        }
    }
}

impl EncodeStage {
    fn run(mut self, mut encoder: Box<dyn Encoder>) {
        let outcome = contain_panic(PLACE, || self.encode_all(&mut *encoder));
        if let Err(error) = &outcome {
            self.control.fail_output(self.output, error.clone());
        }
        // The sinks can end their files while the encoder closes.
        drop(self.timeline);
        self.sinks.end();
        let closed = contain_panic(PLACE, || {
            drop(encoder);
            Ok(())
        });
        closed.unwrap_or_else(|error| self.control.report(error));
        self.jobs.iter().for_each(drop);
    }

    fn encode_all(&mut self, encoder: &mut dyn Encoder) -> Result<()> {
        let name = encoder.info().name.clone();
        let tally = self.control.tallies[self.output].clone();
        let mut coded = Vec::new();
        while let Some(Job { picture, moment, ticket }) = self.control.aborted.receive(&self.jobs) {
            if tally.has_failed() {
                break;
            }
            let stamp = picture.stamp;
            let _span = tracing::trace_span!("encode", frame = stamp.id, output = self.output).entered();
            let entered = self
                .timeline
                .enter(moment, stamp.id, (ticket, stamp.keyframe))
                .map_err(|lost| Error::encoder(&name, lost))?;
            if entered.shortened {
                tracing::warn!("the pause before frame {} is longer than the file can store, and was cut", stamp.id);
                tally.count_shortened_pause();
            }
            let keyframe = self.sinks.wants_keyframe() || stamp.keyframe || entered.resumes;
            let mut outcome = encoder.encode(picture, entered.index, keyframe, &mut coded);
            if outcome.is_ok() && self.jobs.is_empty() {
                outcome = encoder.idle(&mut coded);
            }
            self.deliver(&mut coded, &name).and(outcome)?;
        }

        self.control.aborted.check()?;
        // Also after a failure upstream, as a recording keeps what the encoder still holds.
        let outcome = encoder.flush(&mut coded);
        self.deliver(&mut coded, &name).and(outcome)?;
        match self.timeline.outstanding() {
            0 => Ok(()),
            lost => Err(Error::encoder(&name, format!("it gave no packet for {lost} of its pictures"))),
        }
    }

    fn deliver(&mut self, coded: &mut Vec<Coded>, name: &str) -> Result<()> {
        for coded in coded.drain(..) {
            let (packet, (ticket, keyframe_wanted)) =
                self.timeline.leave(coded).map_err(|stray| Error::encoder(name, stray))?;
            if keyframe_wanted && !packet.keyframe {
                tracing::warn!("{name} ignored the request to make frame {} a keyframe", packet.id);
            }
            self.sinks.send(packet, ticket);
        }
        Ok(())
    }
}
