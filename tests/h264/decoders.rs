//! Other decoders must show exactly what the encoder thinks that they will, or errors would grow with every picture.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use fastrand::Rng;
use vidlane::internal::video::Size;
use vidlane::{Preset, RateControl};

use crate::rig::*;
use crate::support::studio::Studio;

static OPENH264: LazyLock<std::path::PathBuf> = LazyLock::new(|| {
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("openh264");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/h264/openh264.cpp");
    let status = Command::new("c++").args([source, "-lopenh264", "-o"]).arg(&program).status();
    assert!(status.is_ok_and(|status| status.success()), "these tests need a C++ compiler and libopenh264-dev");
    program
});

/// What FFmpeg makes of a stream, with these options. It must have nothing to warn of.
#[track_caller]
pub fn decode(studio: &Studio, options: &str) -> Vec<u8> {
    let input = "-v warning -err_detect +explode+bitstream+buffer+careful+compliant+aggressive -f h264 -i out.h264";
    studio.ffmpeg(&format!("{options} {input} -fps_mode passthrough -f rawvideo -pix_fmt yuv420p -"))
}

#[track_caller]
fn assert_exact(encoded: &Encoded, what: &str) {
    let studio = Studio::new();
    studio.write("out.h264", stream(&encoded.packets));
    assert!(decode(&studio, "-threads 1") == encoded.reconstruction, "FFmpeg differs: {what}");
    let output = Command::new(&*OPENH264).stdin(File::open(studio.path("out.h264")).unwrap()).output().unwrap();
    assert!(output.status.success() && output.stdout == encoded.reconstruction, "OpenH264 differs: {what}");
}

#[test]
fn any_size_qp_and_content_decodes_exactly() {
    for seed in seeds(60) {
        let (clip, request) = hard_case(seed);
        assert_exact(&Encoded::of(&host(), &clip, &request), &format!("seed {seed}, {request:?}"));
    }
}

#[test]
fn a_thousand_pictures_with_no_keyframe_do_not_drift() {
    let clip = landscape(62, 46, 1001, 1);
    let mut request = request(&clip, RateControl::Qp(30), Preset::Balanced);
    request.settings.steady_keyframes = true;
    let encoded = Encoded::of(&host(), &clip, &request);
    assert_eq!(encoded.packets.iter().filter(|packet| packet.keyframe).count(), 1);
    assert_exact(&encoded, "the long run");
}

#[test]
fn the_smallest_and_the_longest_sides_decode_exactly() {
    for (width, height) in [(2, 2), (4096, 18), (18, 4096)] {
        let clip = Clip::drawn(Size::new(width, height), 3, 2, [37.3, -21.6]);
        assert_exact(
            &Encoded::of(&host(), &clip, &request(&clip, RateControl::Qp(33), Preset::Best)),
            &clip.size.to_string(),
        );
    }
}

#[test]
fn noise_at_qp_0_is_stored_as_it_is_within_the_standards_limit() {
    let mut random = Rng::with_seed(3);
    let clip = mapped(landscape(160, 112, 3, 0), |_, _| random.u8(..));
    let encoded = Encoded::of(&host(), &clip, &request(&clip, RateControl::Qp(0), Preset::Fast));
    assert_exact(&encoded, "noise");
    assert!(encoded.reconstruction == clip.frames.concat());
    assert!(encoded.packets.iter().all(|packet| packet.data.len() <= 70 * 3200 / 8));
}

#[test]
fn the_bytes_do_not_depend_on_when_packets_are_collected() {
    for seed in (7..80).step_by(8).chain(0..4) {
        let (clip, request) = hard_case(seed);
        assert!(stream(&packets(&clip, &request)) == stream(&Encoded::of(&host(), &clip, &request).packets), "{seed}");
    }
}
