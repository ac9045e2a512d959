//! That the encoder compresses. The figures for real footage come from `vidlane bench encode`.

use vidlane::internal::jobs::bench::encode::{Contender, Course, curve};
use vidlane::internal::os::Signal;
use vidlane::internal::video::Size;
use vidlane::{PixelFormat, Preset, RateControl};

use crate::rig::*;

#[test]
fn sizes_keep_their_distance_from_x264s() {
    let (clip, stop) = (landscape(320, 192, 12, 1), Signal::default());
    let curve =
        |contender, pixels| curve(contender, &Course::new(&clip, host(), pixels).unwrap(), &clip, &stop).unwrap();
    let anchor = curve(Contender::X264("superfast"), PixelFormat::I420);
    let [fast, best] =
        [Preset::Fast, Preset::Best].map(|preset| curve(Contender::Cuda(preset), PixelFormat::Nv12).over(&anchor).psnr);
    assert!(fast <= 0.1 && best <= 0.0 && best < fast, "{fast:+.3} and {best:+.3}");
}

#[test]
fn a_fast_pan_costs_little_more_than_the_picture_that_it_uncovers() {
    let clip = Clip::drawn(Size::new(960, 320), 3, 1, [101.25, -17.5]);
    let packets = packets(&clip, &request(&clip, RateControl::Qp(27), Preset::Fast));
    // A sixth of each picture is new.
    assert!(packets[1..].iter().all(|packet| 3 * packet.data.len() < packets[0].data.len()));
}

#[test]
fn a_still_picture_is_all_skipped() {
    let mut clip = landscape(320, 192, 1, 1);
    clip.frames = vec![clip.frames[0].clone(); 5];
    let packets = packets(&clip, &request(&clip, RateControl::Qp(27), Preset::Balanced));
    assert!(packets[4].data.len() <= 12, "{} bytes", packets[4].data.len());
}
