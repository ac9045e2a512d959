//! `--profile`.

use crate::support::studio::*;

#[test]
fn each_software_encoder_writes_the_profile_that_is_asked_for() {
    let studio = Studio::with_clip();
    // Debian's FFmpeg lacks OpenH264, and conda-forge's has it.
    let has_openh264 = !studio
        .vidlane("transcode in.mp4 -o out.mp4 --encoder libopenh264 --dry-run")
        .stderr
        .contains("no video encoder named");
    for encoder in ["libx264", "libx264 --qp 0"].into_iter().chain(has_openh264.then_some("libopenh264")) {
        studio.transcode(&format!("in.mp4 -o out.mp4 -y --encoder {encoder} --profile baseline"));
        let fields = ["profile", "has_b_frames"].map(|field| studio.of_streams("out.mp4", field).remove(0));
        assert_eq!(fields, ["Constrained Baseline", "0"], "{encoder}");
        studio.transcode(&format!("in.mp4 -o out.mp4 -y --encoder {encoder} --profile High"));
        assert_eq!(studio.of_streams("out.mp4", "profile")[0], "High", "{encoder}");
    }
}

#[test]
fn a_deeper_source_is_converted_to_what_the_profile_takes() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} -frames:v 5 -pix_fmt yuv422p10le -c:v ffv1 in.mkv"));
    studio.transcode("in.mkv -o out.mkv --profile baseline");
    let fields = ["profile", "pix_fmt"].map(|field| studio.of_streams("out.mkv", field).remove(0));
    assert_eq!(fields, ["Constrained Baseline", "yuv420p"]);
}

#[test]
fn what_a_profile_lacks_is_refused_with_the_fix() {
    let studio = Studio::with_clip();
    for (options, words) in [
        ("out.mp4 --profile baseline --b-frames 2", "has no B-frames (leave them out"),
        ("out.mp4 --profile high --lossless", "has no lossless mode (choose a quality"),
        ("out.mp4 --profile baseline --codec hevc", "a profile of H.264 (choose that codec"),
        ("out.webm --profile baseline", "a profile of H.264"),
        ("out.mkv --profile high --encoder libvpx-vp9", "a profile of H.264"),
        ("out.mp4 --profile baseline --depth 10", "only 8-bit 4:2:0, not yuv420p10"),
        ("out.mp4 --profile high --chroma 422", "only 8-bit 4:2:0, not yuv422p"),
    ] {
        studio.vidlane(&format!("transcode in.mp4 -o {options}")).assert_fails(2, words);
    }
    assert_eq!(studio.files(), ["in.mp4"]);
}

#[test]
fn the_recorder_takes_a_profile_from_its_settings() {
    let studio = Studio::new();
    studio.write("cameras.toml", "profile = 'baseline'\n[[camera]]\nsource = 'test:'\nsize = '160x90'\n");
    let run = studio.vidlane("record --config cameras.toml -o kept --duration 1 --backend cpu");
    assert_eq!(run.status, Some(0), "{run:#?}");
    let segment = format!("kept/{}", studio.names_in("kept")[0]);
    assert_eq!(studio.of_streams(&segment, "profile")[0], "Constrained Baseline");
}
