//! Decodes one stream on several hardware decoders, and gives for each packet just what one decoder would have.
//!
//! The caller queues packets well before it needs their pictures. A *lane* is a thread with a decoder, which starts at a
//! random access point in that queue and works through it. It notes for each packet what came out, as a [`Step`].
//!
//! ```text
//! queue    K . . . . . . . K . . . . . . . K . . . . . . . K . .
//! lane 0   ━━━━━━━━━━━━━━━━━━━━━━┓
//! lane 1                   ┄┄┄┄┄┄┗━━━━━━━━━━━━━━━┓
//! lane 2                                   ┄┄┄┄┄┄┗━━━━━━━━━━━━━━
//! ```
//!
//! A lane runs on past the next one's keyframe, and so decodes the leading pictures of an open GOP too. It hands over
//! at the first packet after which both have shown the same picture. If it overtakes the next lane, or that has failed,
//! it drops that lane and goes on itself. So no lane ever waits for another, and only the stream's own faults count.
//!
//! Lanes decode only what is queued, so the [`Window`] bounds the pictures that are held.

mod lane;
mod window;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use self::lane::{Lane, Step};
use self::window::Window;
use super::hardware::{FallbackReason, Hardware, Shown};
use crate::bitstream::Role;
use crate::os::{self, Threads};

/// The fewest packets between two lanes' keyframes. Both decode the half dozen or so up to the handover.
const SHORTEST_STRETCH: u64 = 24;

/// A packet with a picture.
pub struct AccessUnit {
    pub packet: u64,
    pub role: Role,
    pub units: Vec<u8>,
    /// At a random access point, what a decoder needs before the units to start there.
    pub headers: Option<Vec<u8>>,
}

pub struct ParallelDecoder {
    shared: Arc<Shared>,
    threads: Threads,
    hardware: Box<dyn Hardware>,
    window: Window,
    /// The positions in the queue where lanes have started or may start, from the next step on.
    keyframes: VecDeque<u64>,
    latest_keyframe: u64,
    queued_bytes: usize,
    has_end: bool,
    shown: VecDeque<Shown>,
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Wakes the lanes.
    queued: Condvar,
    /// Wakes the caller.
    decoded: Condvar,
}

#[derive(Default)]
struct State {
    /// What the caller has not yet taken the step for. `None` ends the stream.
    queue: VecDeque<Option<Arc<AccessUnit>>>,
    /// The position of the first of them. Positions count all that has been queued.
    first: u64,
    /// In the order of their keyframes. A lane that is taken out of here stops.
    lanes: VecDeque<Lane>,
    /// How many lanes have yet to get their first packet through, which may take opening a decoder.
    opening: usize,
    /// How many were dropped that had failed, or had never agreed with the lane before.
    wasted: usize,
}

impl State {
    fn end(&self) -> u64 {
        self.first + self.queue.len() as u64
    }

    fn unit(&self, position: u64) -> Option<&Option<Arc<AccessUnit>>> {
        self.queue.get(position.checked_sub(self.first)? as usize)
    }
}

impl ParallelDecoder {
    /// Queues the stream's first keyframe, which must have its headers.
    pub fn new(hardware: Box<dyn Hardware>, keyframe: AccessUnit) -> Result<Self, FallbackReason> {
        let mut decoder = Self {
            shared: Arc::default(),
            threads: Threads::default(),
            window: Window::new(&*hardware),
            hardware,
            keyframes: VecDeque::new(),
            latest_keyframe: 0,
            queued_bytes: 0,
            has_end: false,
            shown: VecDeque::new(),
        };
        decoder.queue(keyframe);
        decoder.start_lane(0)?;
        Ok(decoder)
    }

    /// Whether queueing more now would get the pictures decoded sooner.
    pub fn wants_more(&self) -> bool {
        let packets = self.shared.state.lock().queue.len();
        !self.has_end && self.window.has_room(packets, self.queued_bytes, self.keyframes.len())
    }

    pub fn queue(&mut self, unit: AccessUnit) {
        let is_keyframe = unit.headers.is_some();
        self.queued_bytes += unit.units.len();
        let position = self.push(Some(Arc::new(unit)));
        if is_keyframe && position >= self.latest_keyframe + SHORTEST_STRETCH {
            self.keyframes.push_back(position);
            self.latest_keyframe = position;
        }
    }

    /// Ends the stream after what is queued. The step for that brings the pictures that were held back.
    pub fn queue_end(&mut self) {
        if !std::mem::replace(&mut self.has_end, true) {
            self.push(None);
        }
    }

    /// Waits until the earliest packet in the queue has been decoded. After a failure, it must not be called again.
    pub fn step(&mut self) -> Result<(), FallbackReason> {
        self.add_lane();
        let began = Instant::now();
        let mut state = self.shared.state.lock();
        assert!(!state.queue.is_empty(), "each step has its packet queued first");
        let Step { shown, outcome, .. } = loop {
            let lane = state.lanes.front_mut().expect("the last lane never hands over");
            match lane.steps.pop_front() {
                Some(step) => break step,
                None if lane.has_handed_over => drop(state.lanes.pop_front()),
                None => self.shared.decoded.wait(&mut state),
            }
        };
        self.queued_bytes -= state.queue.pop_front().flatten().map_or(0, |unit| unit.units.len());
        self.keyframes.retain(|&keyframe| keyframe > state.first);
        state.first += 1;
        let is_opening = state.opening > 0;
        let wasted = std::mem::take(&mut state.wasted);
        drop(state);
        self.window.give_up_lanes(wasted);
        self.window.note_wait(began..Instant::now(), is_opening, self.keyframes.len(), &*self.hardware);
        self.shown.extend(shown);
        outcome
    }

    /// The next picture that the steps so far have brought.
    pub fn receive(&mut self) -> Option<Shown> {
        self.shown.pop_front()
    }

    /// Returns its position.
    fn push(&self, unit: Option<Arc<AccessUnit>>) -> u64 {
        let mut state = self.shared.state.lock();
        state.queue.push_back(unit);
        self.shared.queued.notify_all();
        state.end() - 1
    }

    /// Starts a lane at the first keyframe that the last lane has yet to reach, if enough follows that.
    fn add_lane(&mut self) {
        let state = self.shared.state.lock();
        let last = state.lanes.back().expect("there is always a lane");
        let keyframe = self.keyframes.iter().copied().find(|&keyframe| keyframe > last.position);
        let keyframe = keyframe.filter(|keyframe| keyframe + SHORTEST_STRETCH <= state.end() && !last.has_failed);
        drop(state);
        if let Some(Err(reason)) = keyframe.map(|keyframe| self.start_lane(keyframe)) {
            tracing::debug!("a lane could not start: {reason:?}");
            self.window.give_up_lanes(1);
        }
    }

    /// Does nothing if the engines are busy.
    fn start_lane(&mut self, keyframe: u64) -> Result<(), FallbackReason> {
        let unit = self.shared.state.lock().unit(keyframe).cloned().flatten().expect("the keyframe is queued");
        let Some(decoder) = self.hardware.decoder(unit.role, keyframe) else { return Ok(()) };
        let shared = self.shared.clone();
        // The thread looks for its lane as soon as it has the lock.
        let mut state = self.shared.state.lock();
        let thread = os::spawn("vidlane-decode", move || lane::run(&shared, decoder, keyframe))?;
        state.lanes.push_back(Lane::new(keyframe));
        state.opening += 1;
        drop(state);
        self.threads.running();
        self.threads.push(thread);
        Ok(())
    }
}

impl Drop for ParallelDecoder {
    fn drop(&mut self) {
        self.shared.state.lock().lanes.clear();
        self.shared.queued.notify_all();
    }
}
