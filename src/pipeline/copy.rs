//! An output with no encoder: the sink's queue and thread alone, for packets that all come from a demuxer.

use std::time::{Duration, SystemTime};

use crossbeam_channel::{Receiver, unbounded};

use super::sink::{Item, QueuedItem, SinkQueue, TrackFeed};
use crate::config::Output;
use crate::error::{Error, Result};
use crate::mux::{self, Sink, SinkContext, Transcoded, VideoStream};
use crate::os::{self, CancelToken, Thread, contain_panic};
use crate::stats::{FrameOrigin, OutputCounters, OutputStats};

/// Enough to keep both threads busy, and little enough to stay in the processor's cache.
const QUEUE_BYTES: usize = 4 << 20;
/// Waking a thread costs more than copying a packet, so each thread lets the other get ahead. The sink waits this long.
const GATHERING: Duration = Duration::from_micros(500);

/// Dropping it before it is finished discards what can be discarded.
pub struct CopyOutput {
    /// It takes the video too, as stream 0.
    pub feed: TrackFeed,
    context: SinkContext,
    thread: Option<Thread<Result<()>>>,
}

impl CopyOutput {
    /// Opens the sink for the output's own destination.
    pub fn start(
        output: Output,
        transcoded: Option<Transcoded>,
        video: &VideoStream,
        stop: &CancelToken,
    ) -> Result<Self> {
        let context = SinkContext::new(OutputCounters::new(0, 0), None, stop.child());
        let outline = output.outline();
        let sink = mux::open(output.destination, &outline, transcoded, video, &context)?;
        let (items, queued) = unbounded();
        let own = context.clone();
        let work = move || contain_panic("an output's file writer", || write_all(sink, queued, &own));
        let thread = Some(os::spawn("vidlane-sink", work)?);
        Ok(Self { feed: TrackFeed(SinkQueue::with_low_water(items, QUEUE_BYTES, QUEUE_BYTES / 2)), context, thread })
    }

    /// Whether the sink has given up, so that only [`finish`](Self::finish) is left to tell why.
    pub fn has_failed(&self) -> bool {
        self.thread.as_ref().is_some_and(Thread::is_finished)
    }

    pub fn stats(&self) -> OutputStats {
        self.context.counters.stats().clone()
    }

    /// Waits until all that was sent is written, and the file is under its name.
    pub fn finish(&mut self) -> Result<()> {
        self.feed.0.end();
        let Some(thread) = self.thread.take() else { return Ok(()) };
        thread.join().unwrap_or(Err(Error::Aborted))
    }
}

impl Drop for CopyOutput {
    fn drop(&mut self) {
        self.context.aborted.cancel();
        let _ = self.finish();
    }
}

fn write_all(mut sink: Box<dyn Sink>, queue: Receiver<Option<QueuedItem>>, context: &SinkContext) -> Result<()> {
    let counters = &context.counters;
    let mut ids = 0..;
    let next = || {
        if queue.is_empty() {
            std::thread::sleep(GATHERING);
        }
        queue.recv()
    };
    while let Ok(Some(QueuedItem { item: Item::Copied(packet), .. })) = next() {
        context.aborted.check()?;
        if packet.stream == 0 {
            let origin = FrameOrigin { id: ids.next().unwrap_or(0), ticks: packet.pts(), seen: SystemTime::now() };
            sink.write(packet, counters.admit(0, origin))?;
        } else {
            sink.write_copied(packet)?;
        }
    }
    context.aborted.check()?;
    sink.close(true)
}
