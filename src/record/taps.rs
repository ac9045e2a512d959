//! Gives a camera's frames to the application as RGB, beside the recording.
//!
//! One thread for each camera converts them, and decodes them first if the camera is copied. The camera's own thread only
//! queues its packets or frames, and never waits. So a slow tap costs that tap frames, and the recording none.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TrySendError, bounded, unbounded};
use derive_setters::Setters;
use parking_lot::Mutex;

use super::{Channel, decoding};
use crate::config::Input;
use crate::convert::Source;
use crate::decode::{Decoded, VideoDecoder};
use crate::engine::Engine;
use crate::error::{Error, Result, require};
use crate::frame::{MemoryKind, copy_picture};
use crate::media::{DamageLog, Frame, KeyframeGate, Layout, MICROSECOND, Packet, StreamInfo, Warning, Window};
use crate::mux::VideoStream;
use crate::os::{self, CancelToken, Threads};
use crate::reader::{Converter, Frames, ReadOptions};

/// How many packets or frames may wait for the thread.
const MOST_PACKETS: usize = 4096;
const MOST_FRAMES: usize = 32;
/// A decoder that is this far behind skips to a keyframe.
const LONGEST_DELAY: Duration = Duration::from_secs(10);
/// In microseconds, a frame may be this early for its turn, as cameras' times jitter.
const TIME_SLACK: i64 = 2000;
const MOST_QUEUE_DEPTH: usize = 1024;

/// Which of a camera's frames a [`Tap`] gives, and how.
#[derive(Clone, Debug, Setters)]
#[setters(strip_option)]
#[must_use]
pub struct TapOptions {
    #[setters(skip)]
    frames: ReadOptions,
    /// The most frames a second. By default it gives them all.
    rate: Option<f64>,
    /// How many frames may wait to be taken, before the oldest is dropped. The default is 2, which keeps them fresh.
    queue_depth: usize,
}

impl TapOptions {
    /// The frames have the size, the RGB format and the place that a reader's would have with these options.
    pub fn new(frames: ReadOptions) -> Self {
        Self { frames, rate: None, queue_depth: 2 }
    }
}

/// A [`Camera`](crate::Camera)'s frames as RGB. Any thread may take them. Dropping it stops their conversion.
#[derive(derive_more::Debug)]
#[debug("Tap")]
pub struct Tap {
    frames: Receiver<Frames>,
    state: Arc<TapState>,
}

#[derive(Default)]
struct TapState {
    dropped: AtomicU64,
    error: OnceLock<Error>,
}

impl Tap {
    /// The next frame, as a batch of one, or `None` if none has come within this time.
    ///
    /// Its [time](Frames::times) is in seconds since 1970, and its [index](Frames::indices) is its id. Both are as in the
    /// frame log. Once the camera has ended and all its frames have been taken, this fails with [`Error::Closed`].
    pub fn next(&self, timeout: Duration) -> Result<Option<Frames>> {
        match self.frames.recv_timeout(timeout) {
            Ok(frames) => Ok(Some(frames)),
            Err(RecvTimeoutError::Timeout) => Ok(None),
            Err(RecvTimeoutError::Disconnected) => Err(self.state.error.get().cloned().unwrap_or(Error::Closed)),
        }
    }

    /// How many frames it has missed, as they were not taken in time or could not be decoded.
    pub fn dropped(&self) -> u64 {
        self.state.dropped.load(Relaxed)
    }
}

/// The camera's end of its taps.
pub struct Taps {
    channel: Arc<Channel>,
    engine: Engine,
    stop: CancelToken,
    link: Mutex<Link>,
}

#[derive(Default)]
struct Link {
    /// It is there from the first tap until the camera ends.
    items: Option<Sender<Item>>,
    thread: Threads,
    has_ended: bool,
    taps: Vec<Weak<TapState>>,
    /// Whether the thread has had a keyframe, and every packet since.
    is_decoding: bool,
}

#[allow(clippy::large_enum_variant, reason = "nearly every item is a packet")]
enum Item {
    Tap(Box<Outlet>),
    Packet {
        packet: Packet,
        stream: Arc<VideoStream>,
        queued: Instant,
    },
    /// No packet will follow the last one directly.
    EndOfStream,
    Picture(Box<Picture>),
}

struct Picture {
    pixels: Pixels,
    id: u64,
    /// In microseconds since 1970.
    time: i64,
    warnings: Vec<Warning>,
}

#[allow(clippy::large_enum_variant, reason = "a picture is boxed as a whole")]
enum Pixels {
    Decoded(Decoded),
    Raw(Input, Layout, Vec<u8>),
}

impl Taps {
    pub fn new(channel: Arc<Channel>, engine: Engine, stop: CancelToken) -> Self {
        Self { channel, engine, stop, link: Mutex::default() }
    }

    pub fn add(&self, options: &TapOptions) -> Result<Tap> {
        let TapOptions { frames: read, rate, queue_depth } = options.clone();
        require!(
            rate.is_none_or(|rate| (0.001..=1e6).contains(&rate)),
            "rate",
            "it must be 0.001 frames a second or more"
        );
        require!((1..=MOST_QUEUE_DEPTH).contains(&queue_depth), "queue depth", "it must be 1 to {MOST_QUEUE_DEPTH}");
        read.gpu(&self.engine)?;
        let (sender, frames) = bounded(queue_depth);
        let state = Arc::new(TapState::default());
        let outlet = Outlet {
            options: read,
            converter: None,
            period: rate.map_or(0, |rate| (1e6 / rate) as i64),
            due: i64::MIN,
            sender,
            queue: frames.clone(),
            state: Arc::downgrade(&state),
        };

        let mut link = self.link.lock();
        if link.items.is_none() && !link.has_ended {
            let (items, queue) = unbounded();
            let stage = TapStage::new(self.channel.clone(), self.engine.clone(), self.stop.clone());
            link.thread.push(os::spawn("vidlane-tap", move || stage.run(&queue))?);
            link.items = Some(items);
        }
        link.taps.push(Arc::downgrade(&state));
        link.send(Item::Tap(outlet.into()));
        Ok(Tap { frames, state })
    }

    /// Takes a copied camera's next packet in decoding order, with its id and its time.
    pub fn send_packet(&self, packet: &Packet, stream: &Arc<VideoStream>) {
        let mut link = self.link.lock();
        if !link.has_room(MOST_PACKETS) {
            link.end_stream();
        } else if link.is_decoding || packet.keyframe {
            link.is_decoding = true;
            link.send(Item::Packet { packet: packet.clone(), stream: stream.clone(), queued: Instant::now() });
        }
    }

    /// Says that a copied camera's connection has ended.
    pub fn end_stream(&self) {
        self.link.lock().end_stream();
    }

    pub fn send_decoded(&self, picture: &Decoded, id: u64, time: i64) {
        let mut link = self.link.lock();
        if link.has_room(MOST_FRAMES) {
            let pixels = Pixels::Decoded(picture.clone());
            link.send(Item::Picture(Picture { pixels, id, time, warnings: Vec::new() }.into()));
        }
    }

    /// The frame is copied, as it is its source's again after the call.
    pub fn send_raw(&self, input: &Input, frame: Frame<'_>, id: u64) {
        let has_room = self.link.lock().has_room(MOST_FRAMES);
        let Some(planes) = has_room.then(|| frame.view(input.pixels, input.size).ok()).flatten() else { return };
        let layout = Layout::aligned(input.pixels, input.size, 64);
        let mut bytes = vec![0; layout.bytes()];
        copy_picture(planes, layout.view_mut(&mut bytes), MemoryKind::Host);
        let pixels = Pixels::Raw(input.clone(), layout, bytes);
        self.link.lock().send(Item::Picture(Picture { pixels, id, time: frame.ticks, warnings: Vec::new() }.into()));
    }

    /// Waits until the taps have been given what is queued.
    pub fn close(&self) {
        let ended = Link { has_ended: true, ..Link::default() };
        let Link { items, thread, .. } = std::mem::replace(&mut *self.link.lock(), ended);
        drop((items, thread));
    }
}

impl Link {
    /// Whether there is a tap, and room for another frame. If there is no room, each tap counts that frame.
    fn has_room(&mut self, most: usize) -> bool {
        self.taps.retain(|tap| tap.upgrade().is_some_and(|tap| tap.error.get().is_none()));
        let is_full = self.items.as_ref().is_none_or(|items| items.len() >= most);
        if is_full {
            self.taps.iter().for_each(|tap| count_dropped(tap, 1));
        }
        !is_full && !self.taps.is_empty()
    }

    fn send(&self, item: Item) {
        if let Some(items) = &self.items {
            let _ = items.send(item);
        }
    }

    fn end_stream(&mut self) {
        if std::mem::take(&mut self.is_decoding) {
            self.send(Item::EndOfStream);
        }
    }
}

fn count_dropped(tap: &Weak<TapState>, frames: u64) {
    if let Some(tap) = tap.upgrade() {
        tap.dropped.fetch_add(frames, Relaxed);
    }
}

/// The taps' thread.
struct TapStage {
    channel: Arc<Channel>,
    engine: Engine,
    stop: CancelToken,
    outlets: Vec<Outlet>,
    decoder: Option<(Arc<VideoStream>, VideoDecoder)>,
    gate: KeyframeGate,
    /// The id of each picture that the decoder holds, by its time.
    held: BTreeMap<i64, u64>,
    damage: DamageLog,
}

impl TapStage {
    fn new(channel: Arc<Channel>, engine: Engine, stop: CancelToken) -> Self {
        let (outlets, decoder, gate, held, damage) = Default::default();
        Self { channel, engine, stop, outlets, decoder, gate, held, damage }
    }

    fn run(mut self, queue: &Receiver<Item>) {
        while let Some(item) = self.stop.receive(queue) {
            if let Err(error) = os::contain_panic("a camera's tap", || self.take(item)) {
                self.decoder = None;
                self.gate.close();
                self.outlets.drain(..).for_each(|outlet| outlet.fail(error.clone()));
            }
        }
    }

    fn take(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Tap(outlet) => self.outlets.push(*outlet),
            Item::Picture(picture) => self.deliver(&picture),
            Item::EndOfStream => self.end_stream(),
            Item::Packet { packet, stream, queued } => {
                if queued.elapsed() > LONGEST_DELAY {
                    self.gate.close();
                } else if self.gate.admits(&packet) {
                    return self.decode(packet, stream);
                }
                self.miss(1);
            }
        }
        Ok(())
    }

    fn decode(&mut self, packet: Packet, stream: Arc<VideoStream>) -> Result<()> {
        if self.decoder.as_ref().is_none_or(|(own, _)| !Arc::ptr_eq(own, &stream)) {
            self.end_stream();
            let info = StreamInfo { time_base: MICROSECOND, ..stream.info.clone() };
            let decoder = decoding::open(&info, self.engine.first_nvdec());
            let decoder = decoder.map_err(|problem| Error::input(self.channel.name().as_ref(), problem))?;
            self.decoder = Some((stream, decoder));
        }
        self.held.insert(packet.pts(), packet.id);
        self.send(Some(packet));
        Ok(())
    }

    fn end_stream(&mut self) {
        self.send(None);
        self.decoder = None;
        let left = std::mem::take(&mut self.held).len();
        self.miss(left);
    }

    /// Gives the decoder a packet, and delivers the pictures that come of it.
    fn send(&mut self, packet: Option<Packet>) {
        let Some((stream, mut decoder)) = self.decoder.take() else { return };
        let is_keyframe = packet.as_ref().is_some_and(|packet| packet.keyframe);
        decoder.send(packet, &mut self.damage);
        loop {
            match decoder.receive(&mut self.damage) {
                Ok(Some(decoded)) => self.take_decoded(decoded),
                Ok(None) => break,
                Err(problem) => {
                    self.channel.remark(format!("some of its frames can't be decoded for its taps: {problem}"));
                    return self.gate.close();
                }
            }
        }
        if is_keyframe {
            self.channel.update(|report| report.decoder = Some(decoder.name()));
        }
        self.decoder = Some((stream, decoder));
    }

    fn take_decoded(&mut self, decoded: Decoded) {
        let time = decoded.ticks;
        decoded.second_field.map(|later| self.held.remove(&later));
        let Some(id) = self.held.remove(&time) else { return };
        let passed_over = decoding::forget_before(&mut self.held, time);
        self.miss(passed_over);
        let warnings = self.damage.faults.drain(..).map(Warning::Damaged).collect();
        self.deliver(&Picture { pixels: Pixels::Decoded(decoded), id, time, warnings });
    }

    fn miss(&self, frames: usize) {
        self.outlets.iter().for_each(|outlet| count_dropped(&outlet.state, frames as u64));
    }

    fn deliver(&mut self, picture: &Picture) {
        let Self { outlets, channel, engine, .. } = self;
        outlets.retain_mut(|outlet| {
            outlet.state.strong_count() > 0
                && outlet.give(picture, channel, engine).map_err(|it| outlet.fail(it)).is_ok()
        });
    }
}

/// The thread's end of one tap.
struct Outlet {
    options: ReadOptions,
    /// It is made for the first frame, to whose shape later ones are fitted.
    converter: Option<Converter>,
    /// The least time from one frame to the next, and when the next is due, in microseconds.
    period: i64,
    due: i64,
    sender: Sender<Frames>,
    /// To take the oldest frame out again.
    queue: Receiver<Frames>,
    state: Weak<TapState>,
}

impl Outlet {
    fn give(&mut self, picture: &Picture, channel: &Channel, engine: &Engine) -> Result<()> {
        if !self.is_due(picture.time) {
            return Ok(());
        }
        let (input, source) = match &picture.pixels {
            Pixels::Decoded(decoded) => (&decoded.input, Converter::source_of(Window::alone(decoded))),
            Pixels::Raw(input, layout, bytes) => (input, Source::Host(Window::alone(layout.view(bytes)))),
        };
        let format = channel.settings.overrides.apply(input.clone()).format();
        let converter = match &mut self.converter {
            Some(converter) => converter,
            none => none.insert(self.options.converter(engine, &format)?),
        };
        let mut frames = converter.allocate(1)?;
        converter.write(&format, source, &mut frames, 0)?;
        frames.label(picture.id as usize, picture.time as f64 / 1e6, picture.warnings.clone());
        while let Err(TrySendError::Full(refused)) = self.sender.try_send(frames) {
            count_dropped(&self.state, self.queue.try_recv().is_ok().into());
            frames = refused;
        }
        Ok(())
    }

    fn is_due(&mut self, time: i64) -> bool {
        // A clock that has been set back begins anew, as does one after a pause.
        let early_by = self.due.saturating_sub(time);
        if (TIME_SLACK..=self.period + TIME_SLACK).contains(&early_by) && self.period > 0 {
            return false;
        }
        let is_on_pace = early_by.unsigned_abs() < self.period.unsigned_abs();
        self.due = if is_on_pace { self.due } else { time }.saturating_add(self.period);
        true
    }

    fn fail(&self, error: Error) {
        if let Some(state) = self.state.upgrade() {
            let _ = state.error.set(error);
        }
    }
}
