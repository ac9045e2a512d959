//! The pipeline thread: places each frame in time, and converts it once for each output that has room.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::{Receiver, Select, Sender};

use super::Control;
use super::encode::Job;
use super::route::{Arrival, Route};
use crate::error::Result;
use crate::os::contain_panic;
use crate::stage::{Clock, Lane, Moment, Origin, Picture, Pool, Tally};
use crate::video::Window;

/// The pipeline thread's end of one output.
pub struct Outlet {
    pub surfaces: Pool,
    pub jobs: Sender<Job>,
    pub tally: Arc<Tally>,
    /// A keyframe was asked for with a frame that this output skipped.
    pub owes_keyframe: bool,
}

pub struct ConvertStage {
    // The lane comes first: dropping it waits for the work that writes the outlets' surfaces.
    lane: Box<dyn Lane>,
    route: Arc<Route>,
    outlets: Vec<Outlet>,
    clock: Clock,
    control: Arc<Control>,
    received: u64,
    /// A frame that waits for the one after it.
    waiting: Option<Waiting>,
}

struct Waiting {
    previous: Picture,
    current: Picture,
    patient: bool,
}

impl ConvertStage {
    pub fn new(
        lane: Box<dyn Lane>,
        route: Arc<Route>,
        outlets: Vec<Outlet>,
        clock: Clock,
        control: Arc<Control>,
    ) -> Self {
        Self { lane, route, outlets, clock, control, received: 0, waiting: None }
    }

    pub fn run(mut self, queue: Receiver<Arrival>) {
        if let Err(error) = contain_panic("the pipeline thread", || self.convert_all(&queue)) {
            (0..self.outlets.len()).for_each(|output| self.control.fail_output(output, error.clone()));
            self.control.close_feed();
            let accepted = self.received + queue.iter().count() as u64;
            self.outlets.iter().for_each(|outlet| outlet.tally.write_off(accepted));
        }
    }

    fn convert_all(&mut self, queue: &Receiver<Arrival>) -> Result<()> {
        self.route.targets.backend.adopt_thread()?;
        loop {
            // With nothing new to start, give finished frames' slots back.
            while queue.is_empty() && self.lane.retire()? {}
            let Some(arrival) = self.control.aborted.receive(queue) else { break };
            self.take(arrival)?;
        }
        self.control.aborted.check()?;
        self.flush()
    }

    fn take(&mut self, arrival: Arrival) -> Result<()> {
        let Arrival { mut frame, route, id, patient } = arrival;
        frame.stamp.id = id.unwrap_or(self.received);
        self.received += 1;
        let placed = self.clock.place(frame.stamp.ticks);
        frame.stamp.ticks = placed.ticks;
        if placed.rebased {
            self.control.rebased.fetch_add(1, Relaxed);
        }

        if !Arc::ptr_eq(&route, &self.route) {
            tracing::debug!("the input is now {}", route.format);
            self.flush()?;
            self.route.park(std::mem::replace(&mut self.lane, route.take_lane()?));
            self.route = route;
        }

        let frame = tracing::trace_span!("load", frame = frame.stamp.id, ticks = placed.ticks)
            .in_scope(|| self.lane.load(frame.share()))?;
        if self.route.needs_neighbours() {
            let previous = self.release_waiting(Some(&frame))?.unwrap_or_else(|| frame.clone());
            self.waiting = Some(Waiting { previous, current: frame, patient });
        } else {
            self.convert(Window::alone(&frame), patient)?;
        }
        self.lane.end_frame()
    }

    /// Converts the frame that was waiting for `next`, and returns it.
    fn release_waiting(&mut self, next: Option<&Picture>) -> Result<Option<Picture>> {
        let Some(Waiting { previous, current, patient }) = self.waiting.take() else { return Ok(None) };
        self.convert(
            Window { previous: &previous, current: &current, next: next.unwrap_or(&current), field: 0 },
            patient,
        )?;
        Ok(Some(current))
    }

    /// Finishes all work on the current route.
    fn flush(&mut self) -> Result<()> {
        if self.release_waiting(None)?.is_some() {
            self.lane.end_frame()?;
        }
        while self.lane.retire()? {}
        Ok(())
    }

    fn convert(&mut self, window: Window<&Picture>, patient: bool) -> Result<()> {
        let stamp = window.current.stamp;
        let until_next = window.next.stamp.ticks.saturating_sub(stamp.ticks);
        // The later field lies halfway to the next frame, unless there is none or a pause comes first.
        let half_frame = if (1..=self.clock.step().saturating_mul(2)).contains(&until_next) {
            until_next
        } else {
            self.clock.step()
        };
        let fields = (0..self.outlets.len()).map(|output| self.pictures_per_frame(output)).max().unwrap_or(1);

        for field in 0..fields {
            self.wait_for_room(patient)?;
            for output in 0..self.outlets.len() {
                if field >= self.pictures_per_frame(output) {
                    continue;
                }
                let outlet = &mut self.outlets[output];
                let ticket = outlet.tally.admit(field, Origin { id: stamp.id, ticks: stamp.ticks });
                outlet.owes_keyframe |= stamp.keyframe && field == 0;
                if outlet.tally.has_failed() {
                    continue;
                }
                let Some(mut surface) = outlet.surfaces.try_take() else {
                    ticket.skipped();
                    continue;
                };
                surface.stamp = stamp;
                surface.stamp.keyframe = std::mem::take(&mut outlet.owes_keyframe);
                let _span = tracing::trace_span!("convert", frame = stamp.id, output).entered();
                let picture = self.lane.convert(output, Window { field, ..window }, surface)?;
                let moment = Moment { ticks: stamp.ticks, later: i64::from(field) * half_frame };
                // The queue has room for every surface, and the encoder thread empties it to the end.
                let _ = outlet.jobs.send(Job { picture, moment, ticket });
            }
        }
        Ok(())
    }

    fn pictures_per_frame(&self, output: usize) -> u8 {
        self.route.conversions[output].0.pictures_per_frame()
    }

    /// Waits until every working output has a free surface or, for a source that can't wait, until any has.
    fn wait_for_room(&mut self, patient: bool) -> Result<()> {
        loop {
            let working = || self.outlets.iter().filter(|outlet| !outlet.tally.has_failed());
            let is_full = |outlet: &&Outlet| outlet.surfaces.free() == 0;
            let full = working().filter(is_full).count();
            if full == 0 || (!patient && full < working().count()) {
                return Ok(());
            }
            if self.lane.retire()? {
                continue;
            }

            let _span = tracing::trace_span!("wait for an encoder").entered();
            let mut selection = Select::new();
            selection.recv(self.control.aborted.channel());
            // An output that got room since it was counted must end the wait too, unless all must have room.
            let watched = working().filter(|outlet| !patient || is_full(outlet));
            if watched.map(|outlet| outlet.surfaces.watch(&mut selection)).count() >= full {
                selection.ready();
            }
            self.control.aborted.check()?;
        }
    }
}
