//! The lowest level that a stream fits (Annex A).

use super::job::Extent;
use super::rate::Buffer;
use crate::stage::EncodeRequest;
use crate::video::Size;

/// With no bit rate to go by, natural footage at a good quality stays under this.
const USUAL_BITS_PER_PIXEL: f64 = 0.25;

/// From table A-1: ten times the level, macroblocks a second and in a picture, and kilobits a second. Each level's
/// buffer holds at least a second.
const LIMITS: [(u8, u32, u32, u32); 19] = [
    (10, 1_485, 99, 64),
    (11, 3_000, 396, 192),
    (12, 6_000, 396, 384),
    (13, 11_880, 396, 768),
    (20, 11_880, 396, 2_000),
    (21, 19_800, 792, 4_000),
    (22, 20_250, 1_620, 4_000),
    (30, 40_500, 1_620, 10_000),
    (31, 108_000, 3_600, 14_000),
    (32, 216_000, 5_120, 20_000),
    (40, 245_760, 8_192, 20_000),
    (41, 245_760, 8_192, 50_000),
    (42, 522_240, 8_704, 50_000),
    (50, 589_824, 22_080, 135_000),
    (51, 983_040, 36_864, 240_000),
    (52, 2_073_600, 36_864, 240_000),
    (60, 4_177_920, 139_264, 240_000),
    (61, 8_355_840, 139_264, 480_000),
    (62, 16_711_680, 139_264, 800_000),
];

/// `level_idc`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Level(pub u8);

impl Level {
    /// The highest, if the stream is beyond them all.
    pub fn of(request: &EncodeRequest) -> Self {
        let extent = Extent::of(request.format.size);
        let speed = f64::from(extent.macroblocks()) * request.rate.as_f64();
        let bits = Buffer::of(request).map_or(256.0 * speed * USUAL_BITS_PER_PIXEL, |buffer| buffer.peak);
        let fitting = LIMITS.into_iter().find(|&(_, most_speed, most_area, most_kilobits)| {
            speed <= most_speed.into()
                && extent.macroblocks() <= most_area
                && extent.columns.max(extent.rows).pow(2) <= 8 * most_area
                && bits <= 1000.0 * f64::from(most_kilobits)
        });
        Self(fitting.map_or(62, |(level, ..)| level))
    }

    fn limits(self) -> (u8, u32, u32, u32) {
        LIMITS.into_iter().find(|&(level, ..)| level == self.0).expect("every level is from the table")
    }

    pub fn carries(self, bits_a_second: f64) -> bool {
        bits_a_second <= 1000.0 * f64::from(self.limits().3)
    }

    /// What `MinCR` leaves the first picture (A.3.1), which is never more than it leaves a later one.
    pub fn most_picture_bits(self, size: Size) -> f64 {
        let macroblocks = Extent::of(size).macroblocks().max(self.limits().1 / 172);
        8.0 * 384.0 * f64::from(macroblocks) / if (31..=40).contains(&self.0) { 4.0 } else { 2.0 }
    }

    /// How far up or down a vector may reach, in quarter samples.
    pub fn reach(self) -> u32 {
        4 * match self.0 {
            ..=10 => 64,
            11..=20 => 128,
            21..=30 => 256,
            _ => 512,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn level_4_has_the_standards_limits() {
        assert!(Level(40).carries(20e6) && !Level(40).carries(20.1e6));
        assert_eq!(Level(40).most_picture_bits(Size::new(1920, 1080)), 8.0 * 783_360.0);
    }
}
