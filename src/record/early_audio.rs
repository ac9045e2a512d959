//! Holds a connection's audio until its first picture has been reordered or decoded, and gives the clock its start.

use std::collections::VecDeque;

use crate::demux::Received;

/// That is far longer than any stream reorders.
const MOST_PACKETS: usize = 256;

#[derive(Default)]
pub struct EarlyAudio {
    held: VecDeque<Received>,
    is_released: bool,
}

impl EarlyAudio {
    /// Gives the packet back if the first picture has come.
    pub fn pass(&mut self, received: Received) -> Option<Received> {
        if self.is_released {
            return Some(received);
        }
        if self.held.len() == MOST_PACKETS {
            self.held.pop_front();
        }
        self.held.push_back(received);
        None
    }

    /// What it holds from the camera's own time of the first picture on.
    pub fn release(&mut self, first: i64) -> impl Iterator<Item = Received> + use<> {
        self.is_released = true;
        let is_before = move |received: &Received| received.packet.pts.is_none_or(|pts| pts < first);
        std::mem::take(&mut self.held).into_iter().skip_while(is_before)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;
    use crate::media::{MICROSECOND, Packet};

    #[test]
    fn sound_waits_for_the_first_picture_and_begins_with_it() {
        let at = |time| Received {
            packet: Packet { pts: Some(time), ..Packet::new(Default::default(), MICROSECOND) },
            is_video: false,
            arrived: Instant::now(),
        };
        let mut early = EarlyAudio::default();
        assert!((0..1000).all(|time| early.pass(at(time)).is_none()) && early.held.len() == MOST_PACKETS);
        assert!(early.release(997).map(|received| received.packet.pts()).eq(997..1000));
        assert!(early.pass(at(1000)).is_some() && early.release(0).next().is_none());
    }
}
