//! An output's end of its sinks. Each sink has a queue, and a thread that gives it the packets and the audio in order.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, at, bounded, never, select_biased, unbounded};
use parking_lot::{Condvar, Mutex};

use super::{Control, OutputPlan, Refused};
use crate::config::{Destination, Output};
use crate::error::{Error, Result};
use crate::media::timestamps::AudioClock;
use crate::media::{KeyframeGate, MICROSECOND, Packet, Pcm, Rational, Sound, SoundFormat};
use crate::mux::{self, EncodeTimes, Interleaved, Interleaver, Sink, SinkAudio, SinkContext, VideoStream};
use crate::os::{self, Thread, Threads, contain_panic};
use crate::stats::{OutputCounters, Ticket};

/// However small the buffer for packets, this much audio may wait.
const LEAST_AUDIO_BYTES: usize = 32 << 20;
/// What a queued item costs beyond its data, so that tiny ones are bounded too.
const ITEM_OVERHEAD: usize = 256;
/// How often a sink that takes audio looks for more, while no packet comes.
const AUDIO_POLL: Duration = Duration::from_millis(20);
/// A live sink that falls further behind than this skips ahead.
const MOST_LAG: Duration = Duration::from_secs(5);
/// The blocks in the ring for pushed audio.
const BLOCKS: usize = 512;
const BLOCKS_A_SECOND: u32 = 200;

pub(super) enum Item {
    /// With the stream that it is of, which is another after each change of encoder.
    Encoded(Packet, Ticket, Arc<VideoStream>, EncodeTimes),
    Copied(Packet),
    Audio(Sound),
}

pub(super) struct QueuedItem {
    pub item: Item,
    reservation: Reservation,
    queued: Instant,
}

/// The sending end of a sink's queue. Once the sink's thread has gone, the queue is dropped with all that is in it.
#[derive(Clone)]
pub(super) struct SinkQueue {
    /// `None` follows the last.
    items: Sender<Option<QueuedItem>>,
    budget: Arc<ByteBudget>,
}

/// The bytes that a queue may hold.
#[derive(Default)]
struct ByteBudget {
    limit: usize,
    /// A sender that waits is woken once no more than this is used.
    low_water: usize,
    used: Mutex<usize>,
    freed: Condvar,
}

/// An item's share of the budget, until the item has been written.
struct Reservation(Arc<ByteBudget>, usize);

impl SinkQueue {
    pub fn new(items: Sender<Option<QueuedItem>>, limit: usize) -> Self {
        Self::with_low_water(items, limit, limit)
    }

    pub fn with_low_water(items: Sender<Option<QueuedItem>>, limit: usize, low_water: usize) -> Self {
        Self { items, budget: Arc::new(ByteBudget { limit, low_water, ..ByteBudget::default() }) }
    }

    /// An empty queue takes an item of any size.
    fn reserve(&self, bytes: usize, blocking: bool) -> Option<Reservation> {
        let cost = bytes + ITEM_OVERHEAD;
        let mut used = self.budget.used.lock();
        while *used > 0 && *used + cost > self.budget.limit {
            if !blocking {
                return None;
            }
            self.budget.freed.wait(&mut used);
        }
        *used += cost;
        Some(Reservation(self.budget.clone(), cost))
    }

    fn put(&self, item: Item, reservation: Reservation) {
        let _ = self.items.send(Some(QueuedItem { item, reservation, queued: Instant::now() }));
    }

    /// Says that no more items will come.
    pub fn end(&self) {
        let _ = self.items.send(None);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut used = self.0.used.lock();
        *used -= self.1;
        if *used <= self.0.low_water {
            self.0.freed.notify_all();
        }
    }
}

/// Takes packets that bypass the encoder to an output's file, until its pipeline is told to finish.
pub struct TrackFeed(pub(super) SinkQueue);

impl TrackFeed {
    /// Waits for room. The packet's stream is the output's, of which 0 is the video.
    pub fn send(&self, packet: Packet) {
        if let Some(reservation) = self.0.reserve(packet.data().len(), true) {
            self.0.put(Item::Copied(packet), reservation);
        }
    }
}

/// Takes pushed audio to a sink. It has a budget of its own, so that a queue full of pictures loses no audio.
pub(super) struct AudioSender {
    queue: SinkQueue,
    context: SinkContext,
    is_live: bool,
}

impl AudioSender {
    pub fn new(items: Sender<Option<QueuedItem>>, output: &Output, context: &SinkContext, is_live: bool) -> Self {
        let queue = SinkQueue::new(items, output.buffer_bytes.max(LEAST_AUDIO_BYTES));
        Self { queue, context: context.clone(), is_live }
    }

    pub fn send(&self, audio: &Sound, blocking: bool) {
        match self.queue.reserve(audio.bytes(), blocking && !self.is_live) {
            None => self.context.count_dropped_audio(audio.samples()),
            Some(reservation) => self.queue.put(Item::Audio(audio.clone()), reservation),
        }
    }
}

/// An output's own sink, followed by its tees. They end when this is dropped.
pub struct Sinks {
    senders: Vec<PacketSender>,
    context: SinkContext,
    control: Arc<Control>,
    pub latest_dts: Option<i64>,
}

pub(super) struct PacketSender {
    pub queue: SinkQueue,
    /// Whether the encoder waits for room. If not, packets are missed up to the next keyframe.
    blocking: bool,
    gate: KeyframeGate,
    _audio: Option<Arc<AudioSender>>,
}

impl Sinks {
    /// Opens an output's sinks for this video, and adds their threads to `threads`.
    pub fn open(
        plan: &mut OutputPlan,
        video: &Arc<VideoStream>,
        counters: &Arc<OutputCounters>,
        control: &Arc<Control>,
        threads: &mut Threads,
    ) -> Result<Self> {
        let outline = plan.output.outline();
        let output = std::mem::replace(&mut plan.output, outline);
        let has_audio_track = plan.container.is_some_and(|container| container.audio_encoder().is_some());
        let audio = control.first_input.sound.map(SinkAudio::Pcm);
        let context = SinkContext::new(counters.clone(), audio, control.aborted.clone());
        let mut senders = Vec::new();
        for (number, destination) in std::iter::once(output.destination).chain(output.tees).enumerate() {
            let mut context = context.clone();
            context.tee = number.checked_sub(1);
            let is_tee = context.tee.is_some();
            let is_live = matches!(destination, Destination::Live(_));
            let takes_audio = context.audio.is_some() && (is_live || has_audio_track && !is_tee);
            let sink = mux::open(destination, &plan.output, plan.transcoded.take(), video, &context)?;
            let (items, queued) = unbounded();
            let audio = control.audio.as_ref().filter(|_| takes_audio);
            let audio = audio.map(|it| it.subscribe(AudioSender::new(items.clone(), &plan.output, &context, is_live)));
            let queue = SinkQueue::new(items, output.buffer_bytes);
            senders.push(PacketSender::new(queue, !is_tee && !is_live, audio));

            let audio_poll = takes_audio.then_some(AUDIO_POLL);
            let stage =
                SinkStage { sink, context, supervisor: control.clone(), video: video.clone(), is_live, audio_poll };
            threads.push(stage.spawn(queued)?);
        }
        if plan.output.frame_log {
            control.drops.subscribe(counters);
        }
        Ok(Self { senders, context, control: control.clone(), latest_dts: None })
    }

    pub fn track_feed(&self) -> TrackFeed {
        TrackFeed(self.senders[0].queue.clone())
    }

    /// Waits for room in a file or callback of the output's own, but never for a tee or a live output.
    pub fn send(&mut self, packet: Packet, ticket: Ticket, video: &Arc<VideoStream>, times: EncodeTimes) {
        self.latest_dts = packet.dts;
        if let Some(audio) = &self.control.audio {
            audio.picture.store(packet.clock, Relaxed);
        }
        self.control.forward_to_sinks();
        for (number, tee) in self.senders[1..].iter_mut().enumerate() {
            tee.send(packet.clone(), ticket.for_tee(number), video, times);
        }
        self.senders[0].send(packet, ticket, video, times);
    }
}

impl Drop for Sinks {
    fn drop(&mut self) {
        self.control.forward_to_sinks();
        self.context.end();
        for sender in &self.senders {
            sender.queue.end();
        }
    }
}

impl PacketSender {
    pub fn new(queue: SinkQueue, blocking: bool, audio: Option<Arc<AudioSender>>) -> Self {
        Self { queue, blocking, gate: KeyframeGate::default(), _audio: audio }
    }

    /// Returns whether the packet was queued.
    pub fn send(&mut self, packet: Packet, ticket: Ticket, video: &Arc<VideoStream>, times: EncodeTimes) -> bool {
        if self.gate.admits(&packet)
            && let Some(reservation) = self.queue.reserve(packet.data().len(), self.blocking)
        {
            self.queue.put(Item::Encoded(packet, ticket, video.clone(), times), reservation);
            true
        } else {
            self.gate.close();
            ticket.skipped();
            false
        }
    }
}

/// What a sink's thread reports to. A pipeline's [`Control`] tells what each method means.
pub(super) trait Supervisor: Send + Sync {
    fn adopt_thread(&self) {}
    fn forward_to_sinks(&self) {}
    fn report(&self, error: Error);
    fn fail_output(&self, counters: &Arc<OutputCounters>, error: Error);
}

impl Supervisor for Control {
    fn adopt_thread(&self) {
        Control::adopt_thread(self);
    }

    fn forward_to_sinks(&self) {
        Control::forward_to_sinks(self);
    }

    fn report(&self, error: Error) {
        Control::report(self, error);
    }

    fn fail_output(&self, counters: &Arc<OutputCounters>, error: Error) {
        Control::fail_output(self, counters, error);
    }
}

/// A sink's thread.
pub(super) struct SinkStage {
    pub sink: Box<dyn Sink>,
    pub context: SinkContext,
    pub supervisor: Arc<dyn Supervisor>,
    /// The stream that the sink is writing. Audio belongs with it until the next one's first packet is written.
    pub video: Arc<VideoStream>,
    pub is_live: bool,
    /// If it takes audio, how often it wakes while no packet comes.
    pub audio_poll: Option<Duration>,
}

impl SinkStage {
    pub fn spawn(self, queue: Receiver<Option<QueuedItem>>) -> Result<Thread> {
        os::spawn(if self.context.tee.is_some() { "vidlane-tee" } else { "vidlane-sink" }, move || self.run(queue))
    }

    fn run(mut self, queue: Receiver<Option<QueuedItem>>) {
        self.supervisor.adopt_thread();
        let stage = if self.context.tee.is_some() { "a tee" } else { "an output's callback or file writer" };
        let written = contain_panic(stage, || self.write_all(queue));
        let Self { sink, context, supervisor, .. } = self;

        supervisor.forward_to_sinks();
        let whole = written.is_ok() && !context.counters.has_failed();
        let closed = contain_panic(stage, || context.aborted.check().and_then(|()| sink.close(whole)));
        // Closing a broken file meets the same cause again, and adds where the recording was saved.
        match closed.and(written) {
            Ok(()) => {}
            Err(error) if context.tee.is_some() => supervisor.report(error),
            Err(error) => supervisor.fail_output(&context.counters, error),
        }
    }

    fn write_all(&mut self, queue: Receiver<Option<QueuedItem>>) -> Result<()> {
        let mut interleaver = Interleaver::new();
        // It is closed while a live sink skips ahead, to the next fresh keyframe.
        let mut gate = KeyframeGate::default();
        loop {
            let poll = self.audio_poll.map(|wait| Instant::now() + wait);
            let timer = self.sink.next_timer().into_iter().chain(poll).min().map_or_else(never, at);
            let item = select_biased! {
                recv(self.context.aborted.channel()) -> _ => return Err(Error::Aborted),
                recv(queue) -> item => match item.map_err(|_| Error::Aborted)? {
                    None => break,
                    item => item,
                },
                recv(timer) -> _ => None,
            };
            // After a stall, the queue is worked off as if there had been none.
            let now = item.as_ref().map_or_else(Instant::now, |item| item.queued);
            let is_stale = self.is_live && now.elapsed() > MOST_LAG;
            match item.map(|queued| (queued.item, queued.reservation)) {
                Some((Item::Encoded(packet, ticket, video, times), reservation)) => {
                    if !is_stale && gate.admits(&packet) {
                        interleaver.add_picture(packet, (ticket, video, reservation), times);
                    } else {
                        gate.close();
                        ticket.skipped();
                    }
                }
                Some((Item::Copied(packet), _reservation)) => self.sink.write_copied(packet)?,
                Some((Item::Audio(audio), _)) if is_stale => self.context.count_dropped_audio(audio.samples()),
                Some((Item::Audio(audio), _)) => self.context.count_dropped_audio(interleaver.add_audio(audio, now)),
                None => self.supervisor.forward_to_sinks(),
            }
            while let Some(next) = interleaver.next(now) {
                self.write(next)?;
            }
            if self.sink.next_timer().is_some_and(|due| due <= Instant::now()) {
                self.sink.on_timer()?;
            }
        }
        while let Some(next) = interleaver.take() {
            self.write(next)?;
        }
        Ok(())
    }

    fn write(&mut self, next: Interleaved<(Ticket, Arc<VideoStream>, Reservation)>) -> Result<()> {
        match next {
            Interleaved::Video(packet, (ticket, video, _reservation)) => {
                if !Arc::ptr_eq(&video, &self.video) {
                    self.sink.restart(&video)?;
                    self.video = video;
                }
                tracing::trace_span!("write", frame = packet.id).in_scope(|| self.sink.write(packet, ticket))
            }
            Interleaved::Audio(audio) => self.sink.write_audio(&audio),
        }
    }
}

/// Carries pushed audio from the caller straight to the sinks, past the pipeline thread. `try_push` leaves it in a
/// ring, which the encoder and sink threads empty. Times are in microseconds.
pub struct AudioQueue {
    pub format: SoundFormat,
    time_base: Rational,
    /// By how many ticks the frames' clock is rebased.
    pub frames_shift: AtomicI64,
    /// The time of the latest encoded picture.
    pub picture: AtomicI64,
    free: (Sender<Vec<u8>>, Receiver<Vec<u8>>),
    filled: (Sender<Block>, Receiver<Block>),
    subscribers: Mutex<Subscribers>,
}

struct Block {
    bytes: Vec<u8>,
    start: i64,
}

#[derive(Default)]
struct Subscribers {
    senders: Vec<Weak<AudioSender>>,
    clock: AudioClock,
}

impl AudioQueue {
    pub fn new(format: SoundFormat, time_base: Rational) -> Self {
        let free = bounded(BLOCKS);
        while free.0.try_send(Vec::with_capacity(block_bytes(format))).is_ok() {}
        let (frames_shift, picture, subscribers) = Default::default();
        Self { format, time_base, frames_shift, picture, free, filled: bounded(BLOCKS), subscribers }
    }

    /// Gives a sink all later audio, for as long as its sender lives.
    fn subscribe(&self, sender: AudioSender) -> Arc<AudioSender> {
        let sender = Arc::new(sender);
        self.forward();
        let senders = &mut self.subscribers.lock().senders;
        senders.retain(|sender| sender.strong_count() > 0);
        senders.push(Arc::downgrade(&sender));
        sender
    }

    /// Hands what callers have left to the sinks.
    pub fn forward(&self) {
        let mut subscribers = self.subscribers.lock();
        for Block { bytes, start } in self.filled.1.try_iter().take(BLOCKS) {
            let audio = self.place(&mut subscribers, &bytes, start);
            let _ = self.free.0.try_send(bytes);
            for sender in subscribers.senders.iter().filter_map(Weak::upgrade) {
                sender.send(&audio, false);
            }
        }
    }

    pub fn try_push(&self, samples: &[u8], ticks: i64) -> Result<(), Refused> {
        let start = self.time_base.rescale(ticks, MICROSECOND);
        let size = block_bytes(self.format);
        if samples.len().div_ceil(size) > self.free.1.len() {
            return Err(Refused::Full);
        }
        for (number, part) in samples.chunks(size).enumerate() {
            let mut bytes = self.free.1.try_recv().map_err(|_| Refused::Full)?;
            bytes.clear();
            bytes.extend_from_slice(part);
            let start = start.saturating_add(self.format.duration(number * size));
            self.filled.0.try_send(Block { bytes, start }).map_err(|_| Refused::Full)?;
        }
        Ok(())
    }

    pub fn push(&self, samples: &[u8], ticks: i64) {
        self.forward();
        let mut subscribers = self.subscribers.lock();
        let audio = self.place(&mut subscribers, samples, self.time_base.rescale(ticks, MICROSECOND));
        let senders: Vec<_> = subscribers.senders.iter().filter_map(Weak::upgrade).collect();
        // The sinks' own threads need the lock to get on.
        drop(subscribers);
        for sender in senders {
            sender.send(&audio, true);
        }
    }

    fn place(&self, subscribers: &mut Subscribers, samples: &[u8], own: i64) -> Sound {
        let frames = self.time_base.rescale(self.frames_shift.load(Relaxed), MICROSECOND);
        let start =
            subscribers.clock.place(own, self.format.duration(samples.len()), frames, self.picture.load(Relaxed));
        Sound::Pcm(Pcm { data: Bytes::copy_from_slice(samples), format: self.format, start })
    }
}

fn block_bytes(format: SoundFormat) -> usize {
    (format.rate / BLOCKS_A_SECOND) as usize * format.step()
}
