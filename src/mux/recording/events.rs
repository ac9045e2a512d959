//! Keeps a recording's latest GOPs in memory, and writes only those that belong to an event.
//!
//! A GOP is written or forgotten as a whole, so an event begins at a keyframe and ends before one. No frame is written
//! twice: where a pre-roll reaches back into the event before, the new file begins where that one ended.
//!
//! A GOP lasts from the capture of its keyframe to the arrival of the next. So neither a backlog nor a camera's slow clock
//! can move it out of its event.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::capture_time;
use crate::config::Triggers;
use crate::error::Result;
use crate::media::{Packet, Sound};
use crate::mux::{Sink, VideoStream};
use crate::stats::Ticket;

/// The most that is held, whatever the pre-roll.
const MOST_BYTES: usize = 256 << 20;
/// What a held item costs beyond its data.
const ITEM_OVERHEAD: usize = 512;
/// A trigger may be dated this far back.
const LATEST_TRIGGER: Duration = Duration::from_secs(1);
/// Without a keyframe to end it, an event is ended once no picture has come for this long beyond the timeout.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

pub struct EventSink {
    sink: Box<dyn Sink>,
    triggers: Arc<Triggers>,
    /// The stream that `sink` is writing, and that of the packets that come now.
    written: Arc<VideoStream>,
    video: Arc<VideoStream>,
    /// The oldest first. While there is none and an event is under way, packets go straight through.
    held: VecDeque<Gop>,
    held_bytes: usize,
    is_in_event: bool,
    /// When the latest picture arrived.
    latest: Instant,
    has_warned: bool,
}

struct Gop {
    /// When its keyframe was captured, and when that arrived.
    start: Instant,
    arrived: Instant,
    video: Arc<VideoStream>,
    items: Vec<Item>,
    bytes: usize,
}

enum Item {
    Picture(Packet, Ticket),
    Audio(Sound),
}

impl EventSink {
    pub fn new(sink: Box<dyn Sink>, triggers: Arc<Triggers>, video: &VideoStream) -> Self {
        let video = Arc::new(video.clone());
        Self {
            sink,
            triggers,
            written: video.clone(),
            video,
            held: VecDeque::new(),
            held_bytes: 0,
            is_in_event: false,
            latest: Instant::now(),
            has_warned: false,
        }
    }

    fn take(&mut self, item: Item, bytes: usize) -> Result<()> {
        match self.held.back_mut() {
            Some(gop) => {
                gop.items.push(item);
                gop.bytes += bytes + ITEM_OVERHEAD;
                self.held_bytes += bytes + ITEM_OVERHEAD;
                self.settle()
            }
            None if self.is_in_event => self.pass_on(item),
            None => {
                item.forget();
                Ok(())
            }
        }
    }

    /// Writes or forgets each GOP whose fate is known by now.
    fn settle(&mut self) -> Result<()> {
        while let Some(oldest) = self.held.front() {
            let end = self.held.get(1).map(|next| next.arrived);
            if self.triggers.cover(oldest.start, end.unwrap_or(self.latest)) {
                self.write_oldest()?;
                continue;
            }
            self.end_event()?;
            let kept_for = self.triggers.pre_roll + LATEST_TRIGGER;
            let is_passed = |end| self.latest.duration_since(end) > kept_for || self.triggers.cover(end, self.latest);
            if !end.is_some_and(is_passed) {
                if self.held_bytes <= MOST_BYTES {
                    break;
                }
                if !std::mem::replace(&mut self.has_warned, true) {
                    let limit = MOST_BYTES >> 20;
                    tracing::warn!("a camera's pre-roll is cut to {limit} MiB (shorten it, or lower the bit rate)");
                }
            }
            self.pop().items.into_iter().for_each(Item::forget);
        }
        Ok(())
    }

    fn pop(&mut self) -> Gop {
        let gop = self.held.pop_front().expect("the caller has seen it");
        self.held_bytes -= gop.bytes;
        gop
    }

    fn write_oldest(&mut self) -> Result<()> {
        let gop = self.pop();
        if !Arc::ptr_eq(&gop.video, &self.written) {
            self.sink.restart(&gop.video)?;
            self.written = gop.video;
        }
        self.is_in_event = true;
        gop.items.into_iter().try_for_each(|item| self.pass_on(item))
    }

    fn pass_on(&mut self, item: Item) -> Result<()> {
        match item {
            Item::Picture(packet, ticket) => self.sink.write(packet, ticket),
            Item::Audio(audio) => self.sink.write_audio(&audio),
        }
    }

    /// Finishes the event's last file.
    fn end_event(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_in_event) { self.sink.restart(&self.written) } else { Ok(()) }
    }
}

impl Item {
    fn forget(self) {
        if let Self::Picture(_, ticket) = self {
            ticket.idle();
        }
    }
}

impl Sink for EventSink {
    fn write(&mut self, packet: Packet, ticket: Ticket) -> Result<()> {
        let instant = |time: SystemTime| Instant::now().checked_sub(time.elapsed().unwrap_or_default());
        let arrived = instant(ticket.entry.seen).unwrap_or(self.latest);
        if packet.keyframe {
            let start = instant(capture_time(&ticket, self.video.timing.source)).unwrap_or(arrived);
            self.held.push_back(Gop { start, arrived, video: self.video.clone(), items: Vec::new(), bytes: 0 });
        }
        self.latest = self.latest.max(arrived);
        let bytes = packet.data().len();
        self.take(Item::Picture(packet, ticket), bytes)
    }

    fn restart(&mut self, video: &VideoStream) -> Result<()> {
        self.video = Arc::new(video.clone());
        Ok(())
    }

    fn write_audio(&mut self, audio: &Sound) -> Result<()> {
        self.take(Item::Audio(audio.clone()), audio.bytes())
    }

    fn next_timer(&self) -> Option<Instant> {
        self.sink.next_timer()
    }

    fn on_timer(&mut self) -> Result<()> {
        self.settle()?;
        let now = Instant::now();
        let silence = self.triggers.timeout.saturating_add(LONGEST_SILENCE);
        if now.duration_since(self.latest) > silence && !self.triggers.cover(now - LONGEST_SILENCE, now) {
            self.end_event()?;
        }
        self.sink.on_timer()
    }

    fn close(mut self: Box<Self>, whole: bool) -> Result<()> {
        let settled = self.settle();
        self.held.drain(..).flat_map(|gop| gop.items).for_each(Item::forget);
        self.sink.close(whole).and(settled)
    }
}
