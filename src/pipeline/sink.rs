//! Sink threads, and their queues, which are bounded in bytes.

use std::sync::Arc;
use std::thread::JoinHandle;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, unbounded};
use parking_lot::{Condvar, Mutex};

use super::Control;
use crate::config::Callback;
use crate::error::Result;
use crate::os::{self, contain_panic};
use crate::stage::{Sink, Tally, Ticket, TrackPacket, Viewing};
use crate::video::Packet;

/// What a queued packet costs beyond its data, so that tiny ones are bounded too.
const OVERHEAD: usize = 256;

/// The bytes that a queue may hold.
struct Budget {
    limit: usize,
    used: Mutex<usize>,
    freed: Condvar,
}

/// A queued item's share of the budget.
struct Share(Arc<Budget>, usize);

impl Budget {
    fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: Mutex::new(0), freed: Condvar::new() })
    }

    /// An empty queue takes an item of any size.
    fn take(self: &Arc<Self>, bytes: usize, wait: bool) -> Option<Share> {
        let cost = bytes + OVERHEAD;
        let mut used = self.used.lock();
        while *used > 0 && *used + cost > self.limit {
            if !wait {
                return None;
            }
            self.freed.wait(&mut used);
        }
        *used += cost;
        Some(Share(self.clone(), cost))
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *self.0.used.lock() -= self.1;
        self.0.freed.notify_all();
    }
}

enum Item {
    Video(Packet, Ticket),
    Track(TrackPacket),
    /// The encoder has stopped.
    End,
}

/// The sending end of a sink's queue.
#[derive(Clone)]
struct Queue {
    items: Sender<(Item, Option<Share>)>,
    budget: Arc<Budget>,
}

impl Queue {
    /// Waits for room. Once the sink thread has gone, its queue is dropped with all that is in it.
    fn send(&self, item: Item, bytes: usize) {
        let share = self.budget.take(bytes, true);
        drop(self.items.send((item, share)));
    }
}

/// Takes sound and subtitles to an output's sink, until its pipeline is told to finish.
pub struct TrackFeed(Queue);

impl TrackFeed {
    /// Waits for room.
    pub fn send(&self, packet: TrackPacket) {
        let bytes = packet.bytes;
        self.0.send(Item::Track(packet), bytes);
    }
}

/// The encoder thread's end of an output's sink and tees.
pub struct Sinks {
    main: Queue,
    tees: Vec<Tee>,
    tally: Arc<Tally>,
}

struct Tee {
    packets: Sender<(Packet, Share, Viewing)>,
    budget: Arc<Budget>,
    /// It has missed a packet, so the following ones are of no use to it.
    awaits_keyframe: bool,
}

impl Sinks {
    /// Starts the output's own sink.
    pub fn start(
        sink: Box<dyn Sink>,
        output: usize,
        buffer_bytes: usize,
        control: &Arc<Control>,
    ) -> Result<(Self, JoinHandle<()>)> {
        let (items, queue) = unbounded();
        let stage = SinkStage { output, control: control.clone() };
        let thread = os::spawn("vidlane-sink", move || stage.run(sink, queue))?;
        let main = Queue { items, budget: Budget::new(buffer_bytes) };
        Ok((Self { main, tees: Vec::new(), tally: control.tallies[output].clone() }, thread))
    }

    /// Starts a tee. `headers` go before each keyframe, for an encoder that left them to the container.
    pub fn start_tee(
        &mut self,
        mut receive: Callback,
        headers: Bytes,
        control: &Arc<Control>,
    ) -> Result<JoinHandle<()>> {
        let (packets, queue) = unbounded::<(Packet, Share, Viewing)>();
        let control = control.clone();
        let thread = os::spawn("vidlane-tee", move || {
            let outcome = contain_panic("a tee", || {
                while let Some((mut packet, _share, viewing)) = control.aborted.receive(&queue) {
                    if packet.keyframe && !headers.is_empty() {
                        packet.data = [&headers[..], &packet.data].concat().into();
                    }
                    receive(&packet);
                    viewing.seen();
                }
                Ok(())
            });
            outcome.unwrap_or_else(|error| control.report(error));
        })?;
        self.tees.push(Tee { packets, budget: Budget::new(self.main.budget.limit), awaits_keyframe: false });
        Ok(thread)
    }

    pub fn track_feed(&self) -> TrackFeed {
        TrackFeed(self.main.clone())
    }

    /// Waits for room in the output's own sink, but never for a tee.
    pub fn send(&mut self, packet: Packet, ticket: Ticket) {
        let bytes = packet.data.len();
        for (number, tee) in self.tees.iter_mut().enumerate() {
            let share = (packet.keyframe || !tee.awaits_keyframe).then(|| tee.budget.take(bytes, false)).flatten();
            let viewing = self.tally.offer_to_tee(number);
            tee.awaits_keyframe = share.is_none_or(|share| tee.packets.send((packet.clone(), share, viewing)).is_err());
        }
        self.main.send(Item::Video(packet, ticket), bytes);
    }

    pub fn end(self) {
        drop(self.main.items.send((Item::End, None)));
    }
}

struct SinkStage {
    output: usize,
    control: Arc<Control>,
}

impl SinkStage {
    const PLACE: &str = "an output's callback or file writer";

    fn run(self, mut sink: Box<dyn Sink>, queue: Receiver<(Item, Option<Share>)>) {
        let written = contain_panic(Self::PLACE, || self.write_all(&mut *sink, &queue));
        drop(queue);

        let whole = written.is_ok() && !self.control.tallies[self.output].has_failed();
        let closed = contain_panic(Self::PLACE, || self.control.aborted.check().and_then(|()| sink.close(whole)));
        // Closing a broken file meets the same cause again, and adds where the recording was saved.
        if let Err(error) = closed.and(written) {
            self.control.fail_output(self.output, error);
        }
    }

    fn write_all(&self, sink: &mut dyn Sink, queue: &Receiver<(Item, Option<Share>)>) -> Result<()> {
        while let Some((item, _share)) = self.control.aborted.receive(queue) {
            match item {
                Item::Video(packet, ticket) => {
                    tracing::trace_span!("write", frame = packet.id, output = self.output)
                        .in_scope(|| sink.write(&packet))?;
                    ticket.encoded(packet.data.len());
                }
                Item::Track(packet) => sink.write_track(packet)?,
                Item::End => return Ok(()),
            }
        }
        Err(crate::Error::Aborted)
    }
}
