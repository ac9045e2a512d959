//! Ties the frames that are shown to the packets of VP9 and AV1, each of which shows just one.
//!
//! The parser's timestamps prove nothing, as it hands them out in turn, to hidden frames too. So this goes by surfaces.
//! The parser also passes over VP9's `show_existing_frame`, so this keeps track of what is in VP9's slots.

use std::collections::VecDeque;

use super::NEVER_SHOWN;
use crate::bitstream::vp9::{SLOTS, SlotUse};
use crate::decode::hardware::FallbackReason;

/// Gives back each packet's number with its frame, in the packets' order.
pub struct ShowQueue<Frame> {
    packets: VecDeque<Unshown<Frame>>,
    /// The frames of VP9's latest packet that have yet to be decoded or shown.
    uses: VecDeque<SlotUse>,
    /// The surface in each of VP9's slots.
    slots: [Option<usize>; SLOTS],
}

struct Unshown<Frame> {
    packet: u64,
    /// That of the last frame that it has decoded.
    surface: Option<usize>,
    frame: Option<Frame>,
}

impl<Frame> ShowQueue<Frame> {
    pub fn new() -> Self {
        Self { packets: VecDeque::new(), uses: VecDeque::new(), slots: [None; SLOTS] }
    }

    /// The parser is about to get a packet. Only VP9 has `uses`.
    pub fn begin_packet(&mut self, packet: u64, uses: Vec<SlotUse>) {
        self.packets.push_back(Unshown { packet, surface: None, frame: None });
        self.uses = uses.into();
    }

    /// The parser decodes the packet's next frame to this surface.
    pub fn decode(&mut self, surface: usize) -> Result<(), FallbackReason> {
        self.packets.back_mut().ok_or(NEVER_SHOWN)?.surface = Some(surface);
        match self.uses.pop_front() {
            Some(SlotUse::Refreshes(mask)) => {
                (0..SLOTS).filter(|slot| mask >> slot & 1 == 1).for_each(|slot| self.slots[slot] = Some(surface));
                Ok(())
            }
            Some(SlotUse::Shows(_)) => Err(NEVER_SHOWN),
            None => Ok(()),
        }
    }

    /// The parser has had the packet. A frame that it only shows is fetched now, as the next packet may overwrite that.
    pub fn end_packet(
        &mut self,
        fetch: impl FnOnce(usize) -> Result<Frame, FallbackReason>,
    ) -> Result<(), FallbackReason> {
        match *self.uses.make_contiguous() {
            [] => Ok(()),
            [SlotUse::Shows(slot)] => {
                let frame = fetch(self.slots[slot].ok_or(NEVER_SHOWN)?)?;
                self.packets.back_mut().ok_or(NEVER_SHOWN)?.frame = Some(frame);
                Ok(())
            }
            _ => Err(NEVER_SHOWN),
        }
    }

    /// The parser shows this surface, which must be that of the earliest packet with no frame yet.
    pub fn show(&mut self, surface: usize, frame: Frame) -> Result<(), FallbackReason> {
        let mut waiting = self.packets.iter_mut().filter(|unshown| unshown.frame.is_none());
        let earliest = waiting.next().ok_or(NEVER_SHOWN)?;
        let is_its_own = match earliest.surface {
            Some(own) => own == surface,
            // It shows an earlier frame, unless the parser has passed it over.
            None => waiting.all(|later| later.surface != Some(surface)),
        };
        if !is_its_own {
            return Err(NEVER_SHOWN);
        }
        earliest.frame = Some(frame);
        Ok(())
    }

    pub fn pop(&mut self) -> Option<(u64, Frame)> {
        let frame = self.packets.front_mut()?.frame.take()?;
        Some((self.packets.pop_front()?.packet, frame))
    }

    /// Whether every packet so far has its frame.
    pub fn is_complete(&self) -> bool {
        self.packets.iter().all(|unshown| unshown.frame.is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Sends packets, each with its uses and the surfaces that it decodes to. A frame is its surface's number.
    fn queue_of(packets: &[(&[SlotUse], &[usize])]) -> ShowQueue<usize> {
        let mut queue = ShowQueue::new();
        for (packet, (uses, surfaces)) in (0..).zip(packets) {
            queue.begin_packet(packet, uses.to_vec());
            surfaces.iter().for_each(|&surface| queue.decode(surface).unwrap());
            queue.end_packet(Ok).unwrap();
        }
        queue
    }

    #[test]
    fn a_hidden_frame_of_vp9_is_shown_in_its_turn() {
        use SlotUse::*;
        let mut queue = queue_of(&[
            (&[Refreshes(0xff)], &[0]),
            (&[Refreshes(4), Refreshes(1)], &[1, 2]),
            (&[Shows(2)], &[]),
            (&[Refreshes(4)], &[3]),
        ]);
        assert_eq!(queue.pop(), None);
        [0, 2, 3].into_iter().for_each(|surface| queue.show(surface, surface).unwrap());
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| queue.pop())), [(0, 0), (1, 2), (2, 1), (3, 3)]);
    }

    #[test]
    fn a_frame_that_the_parser_passes_over_is_not_taken_for_the_next() {
        let mut queue = queue_of(&[(&[], &[0, 1]), (&[], &[]), (&[], &[2])]);
        assert!(queue.show(0, 0).is_err() && queue.show(1, 1).is_ok());
        assert!(queue.show(2, 2).is_err() && queue.show(0, 0).is_ok() && !queue.is_complete());
    }
}
