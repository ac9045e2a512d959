//! Decides picture types and the coding order, holding frames back for as long as B-frames and lookahead would.

use std::collections::VecDeque;

use crate::caps::Codec;
use crate::config::Config;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Idr,
    P,
    B { reference: bool },
}

/// One frame's place in the stream.
#[derive(Clone, Copy)]
pub struct Decision {
    /// Which input it is, counted from 0.
    pub index: u64,
    pub kind: Kind,
    /// How many frames are shown between the last IDR frame and this one.
    pub since_idr: u32,
}

pub struct Gop {
    idr_period: u32,
    interval: usize,
    lookahead: usize,
    middle_reference: bool,
    /// NVENC packs AV1's hidden frames in with the shown ones, so its packets come in display order.
    reorders: bool,
    waiting: VecDeque<Decision>,
    last_since_idr: Option<u32>,
}

impl Gop {
    pub fn new(config: &Config) -> Self {
        Self {
            idr_period: if config.coding.idr_period == 0 { config.gop_length } else { config.coding.idr_period },
            interval: config.b_frames as usize + 1,
            lookahead: config.lookahead as usize,
            middle_reference: config.coding.b_reference_mode != 0,
            reorders: config.codec != Codec::Av1,
            waiting: VecDeque::new(),
            last_since_idr: None,
        }
    }

    /// The most frames that are coded before some frame but shown after it.
    pub fn reorder_depth(&self) -> u32 {
        match self.interval {
            _ if !self.reorders => 0,
            1 => 0,
            2 => 1,
            _ => 1 + u32::from(self.middle_reference),
        }
    }

    /// Takes the next input, and returns the frames that can now be coded, in coding order.
    pub fn push(&mut self, index: u64, force_idr: bool) -> Vec<Decision> {
        let next = self.last_since_idr.map(|last| last + 1);
        let since_idr = next.filter(|&next| next < self.idr_period && !force_idr).unwrap_or(0);
        self.last_since_idr = Some(since_idr);
        self.waiting.push_back(Decision { index, kind: if since_idr == 0 { Kind::Idr } else { Kind::P }, since_idr });
        self.decide(false)
    }

    pub fn flush(&mut self) -> Vec<Decision> {
        self.decide(true)
    }

    fn decide(&mut self, ending: bool) -> Vec<Decision> {
        let mut coded = Vec::new();
        while let Some(length) = self.next_group(ending) {
            let mut group: Vec<_> = self.waiting.drain(..length).collect();
            if self.reorders {
                self.reorder(&mut group);
            }
            coded.append(&mut group);
        }
        coded
    }

    /// The length of the next run of B-frames with the frame that ends it, once lookahead has let all of them through.
    fn next_group(&self, ending: bool) -> Option<usize> {
        let visible = self.waiting.len().saturating_sub(if ending { 0 } else { self.lookahead });
        match self.waiting.iter().take(visible.min(self.interval)).position(|frame| frame.kind == Kind::Idr) {
            Some(idr) => Some(idr.max(1)),
            None if visible >= self.interval => Some(self.interval),
            None => (ending && visible > 0).then_some(visible),
        }
    }

    fn reorder(&self, group: &mut [Decision]) {
        group.rotate_right(1);
        let b_frames = &mut group[1..];
        for frame in b_frames.iter_mut() {
            frame.kind = Kind::B { reference: false };
        }
        if self.middle_reference && b_frames.len() > 1 {
            let middle = b_frames.len() / 2;
            b_frames[middle].kind = Kind::B { reference: true };
            b_frames[..=middle].rotate_right(1);
        }
    }
}
