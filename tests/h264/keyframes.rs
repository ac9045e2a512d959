//! Where keyframes fall.

use std::time::Duration;

use fastrand::Rng;
use vidlane::internal::h264;
use vidlane::internal::stage::{Coded, Encoder, Submission};
use vidlane::internal::video::Size;
use vidlane::{PixelFormat, Preset, RateControl};

use crate::decoders::decode;
use crate::rig::*;
use crate::support::studio::Studio;

fn keyframes(packets: &[Coded]) -> Vec<i64> {
    packets.iter().filter(|packet| packet.keyframe).map(|packet| packet.index).collect()
}

#[test]
fn a_cut_gets_a_keyframe_unless_they_must_be_steady() {
    let clip = joined([landscape(320, 192, 9, 1), landscape(320, 192, 14, 20)]);
    let mut request = request(&clip, RateControl::Qp(30), Preset::Fast);
    request.settings.keyframe_interval = Duration::from_millis(480);
    assert_eq!(keyframes(&packets(&clip, &request)), [0, 9, 21]);
    request.settings.steady_keyframes = true;
    assert_eq!(keyframes(&packets(&clip, &request)), [0, 12]);
}

#[test]
fn pans_noise_and_blank_pictures_are_no_cuts() {
    let mut random = Rng::with_seed(1);
    let pan = Clip::drawn(Size::new(480, 192), 9, 1, [61.0, -13.0]);
    let mut turning = Clip::drawn(Size::new(640, 320), 8, 1, [-90.0, 41.0]);
    turning.frames.push(turning.frames[6].clone());
    let noise = mapped(landscape(96, 64, 20, 0), |_, _| random.u8(..));
    let dark = mapped(landscape(96, 64, 20, 0), |_, _| 16 + random.u8(..3));
    for clip in [pan, turning, noise, dark] {
        assert_eq!(keyframes(&packets(&clip, &request(&clip, RateControl::Qp(36), Preset::Fast))), [0]);
    }
}

#[test]
fn a_keyframe_comes_on_request_and_a_decoder_can_start_there() {
    let (clip, backend) = (landscape(64, 48, 6, 1), host());
    let request = request(&clip, RateControl::Qp(30), Preset::Fast);
    let mut encoder = h264::open(&backend, &request).unwrap();
    let mut coded = Vec::new();
    for (index, picture) in (0..).zip(clip.surfaces(&*backend, PixelFormat::Nv12).unwrap()) {
        let submission = Submission { keyframe: index == 2 || index == 3, ..Submission::steady(index, request.rate) };
        encoder.encode(picture, submission, &mut coded).unwrap();
    }
    encoder.flush(&mut coded).unwrap();
    assert_eq!(keyframes(&coded), [0, 2, 3]);

    let studio = Studio::new();
    studio.write("out.h264", stream(&coded[2..]));
    let decoded = decode(&studio, "");
    assert!(decoded.len() == 4 * clip.frames[0].len() && decoded.ends_with(&encoder.reconstruction().unwrap()));
}
