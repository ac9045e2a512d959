//! How far ahead of the caller a stream is queued, which sets both how many lanes work and how many frames are held.
//!
//! It starts with a few packets, and grows by a lane's stretch whenever the caller spends much of its time waiting. So a
//! slow encoder costs no second decoder and no memory.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::SHORTEST_STRETCH;
use crate::decode::hardware::Hardware;

/// These keep one lane at work while the caller does its own.
const FEWEST_PACKETS: usize = 4;
const MOST_PACKETS: usize = 4096;
const MOST_BYTES: usize = 256 << 20;
/// About how many frames' worth of memory a decoder takes for itself.
const FRAMES_PER_DECODER: usize = 24;
/// The caller's waiting is summed over so many packets.
const INTERVAL: u32 = 16;

pub struct Window {
    lanes: usize,
    /// What the memory and the stream allow. The hardware has a limit too, which changes with its other work.
    most_lanes: usize,
    /// How many frames the memory has room for. It is asked when a second lane is first wanted.
    spare_frames: Option<usize>,
    interval: Option<Interval>,
}

struct Interval {
    began: Instant,
    waited: Duration,
    packets: u32,
}

impl Window {
    pub fn new(hardware: &dyn Hardware) -> Self {
        let mut window = Self { lanes: 1, most_lanes: usize::MAX, spare_frames: None, interval: None };
        (1..*hardware.lanes().start()).for_each(|_| window.grow(hardware));
        window
    }

    /// For a queue of so many packets and bytes, with so many keyframes for lanes. Each lane's stretch is to be there
    /// whole, up to the next keyframe.
    pub fn has_room(&self, packets: usize, bytes: usize, keyframes: usize) -> bool {
        let frames = self.spare_frames.unwrap_or(0).saturating_sub(self.lanes * FRAMES_PER_DECODER);
        let is_short = self.lanes > 1 && keyframes < self.lanes && packets < frames.min(MOST_PACKETS);
        bytes < MOST_BYTES && (packets < FEWEST_PACKETS || is_short)
    }

    /// Takes the time that the caller waited for a packet. While a decoder is being opened, that says nothing.
    pub fn note_wait(&mut self, wait: Range<Instant>, is_opening: bool, keyframes: usize, hardware: &dyn Hardware) {
        let Some(interval) = self.interval.as_mut().filter(|_| !is_opening) else {
            self.interval = Some(Interval { began: wait.end, waited: Duration::ZERO, packets: 0 });
            return;
        };
        interval.waited += wait.end - wait.start;
        interval.packets += 1;
        if interval.packets == INTERVAL {
            let is_starved = interval.waited > (wait.end - interval.began) / 4;
            let has_keyframe_for_each_lane = keyframes + 1 >= self.lanes;
            self.interval = None;
            if is_starved && has_keyframe_for_each_lane {
                self.grow(hardware);
            }
        }
    }

    /// Lanes have come to nothing, and others like them would too.
    pub fn give_up_lanes(&mut self, count: usize) {
        if count > 0 {
            self.lanes = self.lanes.saturating_sub(count).max(1);
            self.most_lanes = self.lanes;
        }
    }

    fn grow(&mut self, hardware: &dyn Hardware) {
        let useful = *hardware.lanes().end();
        if self.lanes < self.most_lanes.min(useful) {
            let spare_frames = *self.spare_frames.get_or_insert_with(|| hardware.spare_frames());
            let affordable = spare_frames / (FRAMES_PER_DECODER + SHORTEST_STRETCH as usize);
            self.most_lanes = self.most_lanes.min(affordable).max(1);
            // Decoders that earlier streams have left cost no time, so there is no need to try them one by one.
            self.lanes = (self.lanes + 1).max(hardware.open_decoders()).min(self.most_lanes).min(useful);
            tracing::debug!("the stream may be decoded in {} lanes", self.lanes);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::RangeInclusive;

    use super::*;
    use crate::bitstream::Role;
    use crate::decode::hardware::HwDecoder;

    struct Gpu {
        engines: usize,
        frames: usize,
        open: usize,
    }

    impl Hardware for Gpu {
        fn decoder(&mut self, _: Role, _: u64) -> Option<Box<dyn HwDecoder>> {
            None
        }

        fn lanes(&self) -> RangeInclusive<usize> {
            1..=self.engines
        }

        fn open_decoders(&self) -> usize {
            self.open
        }

        fn spare_frames(&self) -> usize {
            self.frames
        }
    }

    /// After a thousand packets of a millisecond each, of which so many microseconds were spent waiting.
    fn window_after(gpu: &Gpu, waiting: u64, is_opening: bool, keyframes: usize) -> Window {
        let mut window = Window::new(gpu);
        let start = Instant::now();
        for packet in 0..1000 {
            let began = start + Duration::from_millis(packet);
            window.note_wait(began..began + Duration::from_micros(waiting), is_opening, keyframes, gpu);
        }
        window
    }

    #[test]
    fn lanes_are_added_only_while_they_would_help_and_fit() {
        let large = Gpu { engines: 7, frames: 5000, open: 0 };
        assert_eq!(window_after(&large, 700, false, 9).lanes, 7);
        assert_eq!(window_after(&large, 100, false, 9).lanes, 1, "the encoder is the limit");
        assert_eq!(window_after(&large, 700, true, 9).lanes, 1, "the wait is for a decoder to open");
        assert_eq!(window_after(&large, 700, false, 0).lanes, 2, "the stream has no keyframes");
        assert_eq!(window_after(&Gpu { open: 5, ..large }, 700, false, 0).lanes, 5, "open decoders are taken at once");
        assert_eq!(window_after(&Gpu { engines: 1, frames: 5000, open: 0 }, 700, false, 9).lanes, 1);
        assert_eq!(window_after(&Gpu { engines: 7, frames: 150, open: 0 }, 700, false, 9).lanes, 3);
        assert_eq!(window_after(&Gpu { engines: 7, frames: 10, open: 0 }, 700, false, 9).lanes, 1);
    }

    #[test]
    fn the_queue_is_bounded_by_keyframes_memory_and_bytes() {
        let mut window = window_after(&Gpu { engines: 3, frames: 172, open: 0 }, 700, false, 9);
        assert!(window.has_room(99, 0, 2));
        assert!(!window.has_room(99, 0, 3) && !window.has_room(100, 0, 2) && !window.has_room(1, MOST_BYTES, 0));
        window.give_up_lanes(5);
        assert!(window.has_room(3, 0, 0) && !window.has_room(4, 0, 0));
    }
}
