//! Decides which pictures are keyframes.

use super::job::{Effort, Extent};
use crate::stage::EncodeRequest;

/// At a cut, motion leaves at least this share of the effort of coding the picture alone.
const CUT: f64 = 0.7;
/// The share must also leap by this much, or noise and turmoil would be all cuts.
const LEAP: f64 = 0.2;
/// A picture that takes less effort for each macroblock is nearly blank, and its share means little.
const BLANK: f64 = 4.0;
/// Flashing lights get no more keyframes than one in this many seconds.
const SHORTEST_SCENE: f64 = 0.25;

pub struct Keyframes {
    distance: u32,
    /// `None` if cuts are not looked for.
    shortest_scene: Option<u32>,
    blank: f64,
    /// How many pictures there have been from the latest keyframe on.
    count: u32,
    latest_share: f64,
}

impl Keyframes {
    pub fn new(request: &EncodeRequest) -> Self {
        let distance = request.settings.keyframe_distance(request.rate);
        let shortest_scene = (SHORTEST_SCENE * request.rate.as_f64()) as u32;
        Self {
            distance,
            shortest_scene: (!request.settings.steady_keyframes).then_some(shortest_scene),
            blank: BLANK * f64::from(Extent::of(request.format.size).macroblocks()),
            count: distance,
            latest_share: 0.0,
        }
    }

    /// How many pictures the next one comes after a keyframe: 0 if it is one.
    pub fn next(&mut self, effort: Effort, asked: bool) -> u32 {
        let share = f64::from(effort.inter) / (f64::from(effort.intra) + self.blank);
        let is_cut = share > CUT.max(self.latest_share + LEAP);
        if asked
            || self.count >= self.distance
            || is_cut && self.shortest_scene.is_some_and(|least| self.count >= least)
        {
            self.count = 0;
        }
        self.latest_share = share;
        self.count += 1;
        self.count - 1
    }
}
