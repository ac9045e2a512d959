//! Which decoder is used, and that NVDEC gives what the CPU does.

use serde_json::Value;

use crate::support::studio::*;

const X264: &str = "-c:v libx264 -preset veryfast -x264-params keyint=10:scenecut=0:b-adapt=0";
const X265: &str = "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=10:min-keyint=10";
const VP9: &str = "-c:v libvpx-vp9 -g 20 -auto-alt-ref 1 -lag-in-frames 8 -cpu-used 5 -row-mt 1";
/// With layers of hidden frames, a packet may only show an earlier one.
const LAYERED: &str = "-auto-alt-ref 6 -lag-in-frames 25 -cpu-used 2";

/// Transcodes losslessly on the GPU with the CPU's decoder and with another. Checks that each frame's time and samples
/// are the same, and all tags, and returns both reports.
#[track_caller]
fn compare(studio: &Studio, arguments: &str, decoder: &str) -> [Value; 2] {
    let [(cpu, expected), (other, found)] = ["cpu", decoder].map(|decoder| {
        let report =
            studio.transcode(&format!("{arguments} -o out.mkv -y --backend gpu --codec ffv1 --decoder {decoder}"));
        let frames = studio.ffmpeg("-i out.mkv -map 0:v -c copy -f framecrc -");
        (report, (String::from_utf8(frames).unwrap(), studio.ffprobe("-show_streams out.mkv")))
    });
    assert_eq!(found, expected, "{arguments}");
    [cpu, other]
}

fn is_damaged(report: &Value) -> bool {
    report["warnings"].to_string().contains("the input is damaged")
}

/// For each line of a batch's JSON.
fn decoders(run: &Run) -> Vec<String> {
    assert_eq!(run.status, Some(0), "{run:#?}");
    let decoder = |line| serde_json::from_str::<Value>(line).unwrap()["decoder"].as_str().unwrap().to_owned();
    run.stdout.lines().map(decoder).collect()
}

#[test]
fn without_the_gpu_only_auto_falls_back() {
    let studio = Studio::with_clip();
    for decoder in ["auto", "cpu"] {
        assert_eq!(
            studio.transcode(&format!("in.mp4 -o out.yuv -y --backend cpu --decoder {decoder}"))["decoder"],
            "h264"
        );
    }
    studio.vidlane("transcode in.mp4 -o no.mp4 --backend cpu --decoder nvdec").assert_fails(1, "NVDEC needs the GPU");
    let raw = "transcode out.yuv --input-format yuv420p --input-size 320x240 -o no.mp4 --decoder nvdec";
    studio.vidlane(raw).assert_fails(2, "raw frames need none");
}

#[test]
fn with_no_encoder_every_frame_is_counted_and_nothing_is_written() {
    let studio = Studio::with_clip();
    for output in ["out.mp4", "out.m3u8", "folder/"] {
        let report = studio.transcode(&format!("in.mp4 -o {output} --no-encoder"));
        assert!(report["frames"] == 25 && report["encoder"] == "none", "{report}");
    }
    assert_eq!(studio.files(), ["in.mp4"]);
}

#[test]
fn a_frame_of_vp9_is_shown_although_an_edit_list_hides_the_packet_that_holds_it() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} {VP9} {LAYERED} -pass 1 -f null -"));
    studio.ffmpeg(&format!("{PICTURE} {VP9} {LAYERED} -pass 2 whole.mp4"));
    studio.ffmpeg("-ss 0.08 -i whole.mp4 -c copy edited.mp4");
    studio.transcode("edited.mp4 -o out.yuv --strict");
    assert!(studio.read("out.yuv") == studio.frames("whole.mp4", "yuv420p")[2 * 320 * 240 * 3 / 2..]);
}

#[test]
#[ignore = "needs a GPU"]
fn nvdec_gives_the_same_frames_times_and_tags_as_the_cpu() {
    let studio = Studio::new();
    let hdr = "-pix_fmt yuv420p10le -color_trc smpte2084 -color_primaries bt2020 -colorspace bt2020nc";
    for (name, options) in [
        ("closed.mp4", format!("{X264} -color_range pc -vf setsar=4/3")),
        ("open.ts", format!("{X264}:open-gop=1")),
        ("deep.mkv", format!("{X264}:slices=4:ref=16:bframes=8 -s 322x242")),
        ("top.mp4", format!("{X264} -vf setfield=tff -flags +ildct")),
        ("bottom.mp4", format!("{X264} -vf setfield=bff -flags +ildct")),
        ("cropped.mkv", format!("{X264}:crop-rect=6,4,10,2")),
        ("bare.h264", format!("{X264} -s 480x270")),
        ("hevc.ts", format!("{X265} -bsf:v hevc_metadata=crop_left=6:crop_top=4")),
        ("hdr.mp4", format!("{X265}:max-cll=600,300 {hdr}")),
    ] {
        studio.ffmpeg(&format!("{PICTURE} {options} {name}"));
    }
    studio.ffmpeg("-ss 0.2 -i closed.mp4 -c copy edited.mp4");
    studio.ffmpeg("-i closed.mp4 -c copy closed.h264");
    studio.write("resized.h264", [studio.read("closed.h264"), studio.read("bare.h264")].concat());

    for arguments in studio.files().into_iter().chain(["hdr.mp4 --start 0.85 --depth 8".to_owned()]) {
        let [cpu, nvdec] = compare(&studio, &arguments, "nvdec");
        assert!(nvdec["decoder"] == "nvdec" && nvdec["warnings"] == cpu["warnings"], "{nvdec}");
    }
    studio.transcode("hdr.mp4 -o out.mp4 --decoder nvdec --codec hevc --preset fast");
    assert!(studio.ffprobe("-show_frames out.mp4").to_string().contains(r#""max_content":600"#));
}

#[test]
#[ignore = "needs a GPU"]
fn vp9_goes_to_nvdec_unless_the_job_is_strict_or_the_picture_is_odd() {
    let studio = Studio::new();
    for (name, options) in
        [("8.webm", "-s 322x242"), ("10.mp4", "-pix_fmt yuv420p10le -color_range pc"), ("layered.webm", LAYERED)]
    {
        // Only a second pass makes hidden frames.
        studio.ffmpeg(&format!("{PICTURE} {VP9} {options} -pass 1 -f null -"));
        studio.ffmpeg(&format!("{PICTURE} {VP9} {options} -pass 2 {name}"));
        let run = studio.vidlane(&format!("transcode {name} -o out.yuv -y --decoder nvdec -vv"));
        assert!(run.status == Some(0) && !run.stderr.contains("takes over"), "{name}: {}", run.stderr);
        let [cpu, nvdec] = compare(&studio, name, "nvdec");
        assert!(nvdec["decoder"] == "nvdec" && nvdec["warnings"] == cpu["warnings"], "{nvdec}");
    }
    assert_eq!(studio.transcode("8.webm -o out.yuv -y --strict --backend gpu")["decoder"], "vp9");
    studio.vidlane("transcode 8.webm -o no.yuv --strict --decoder nvdec -q").assert_fails(1, "overlooks damage in VP9");
    studio.ffmpeg(&format!("{PICTURE} {VP9} -s 321x241 odd.webm"));
    studio.vidlane("transcode odd.webm -o no.yuv --decoder nvdec -q").assert_fails(1, "an odd side");
}

#[test]
#[ignore = "needs a GPU"]
fn av1_is_the_same_on_nvdec_or_is_refused_by_name() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} -c:v libaom-av1 -cpu-used 8 -g 20 in.mkv"));
    let run = studio.vidlane("transcode in.mkv -o out.yuv --decoder nvdec -q");
    if run.status == Some(0) {
        assert_eq!(compare(&studio, "in.mkv", "nvdec")[1]["decoder"], "nvdec");
    } else {
        run.assert_fails(1, "this GPU doesn't decode AV1");
    }
}

#[test]
#[ignore = "needs a GPU with several NVDEC engines"]
fn one_file_on_several_engines_gives_the_frames_of_the_cpu() {
    let studio = Studio::new();
    let x264 = "-c:v libx264 -preset veryfast -x264-params keyint=40:scenecut=0:b-adapt=0";
    let x265 = "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=40:min-keyint=40";
    let vp9 = "-c:v libvpx-vp9 -deadline realtime -cpu-used 8 -g 40";
    for (name, options) in
        [("closed.mp4", x264), ("open.ts", &format!("{x264}:open-gop=1")), ("hevc.mkv", x265), ("vp9.webm", vp9)]
    {
        studio.ffmpeg(&format!("-f lavfi -i testsrc2=s=1280x720:d=5.2 {options} scene.mkv"));
        studio.ffmpeg(&format!("-stream_loop 11 -i scene.mkv -c copy {name}"));
        let [(expected, _), (found, run)] = ["cpu", "nvdec"].map(|decoder| {
            let run = studio.vidlane(&format!(
                "transcode {name} -o out.yuv -y --size 160x90 --backend gpu --decoder {decoder} --json -vv"
            ));
            assert_eq!(run.status, Some(0), "{run:#?}");
            (studio.read("out.yuv"), run)
        });
        assert_eq!(decoders(&run), ["nvdec"], "{name}: {}", run.stderr);
        assert!(run.stderr.contains("hands over") && !run.stderr.contains("fails"), "{name}: {}", run.stderr);
        assert!(found == expected, "{name}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn damage_is_reported_on_nvdec_and_costs_no_other_frame() {
    let studio = Studio::new();
    for (codec, options) in [("h264", X264), ("hevc", X265)] {
        studio.ffmpeg(&format!("{PICTURE} {options} in.mp4"));
        let mut bytes = studio.read("in.mp4");
        let packet = &studio.ffprobe("-show_packets in.mp4")["packets"][11];
        let [start, size] = ["pos", "size"].map(|field| packet[field].as_str().unwrap().parse::<usize>().unwrap());
        bytes[start + size / 4..start + size / 2].fill(0x5a);
        studio.write("spoilt.mp4", bytes);
        let report = studio.transcode("spoilt.mp4 -o out.yuv -y --decoder nvdec");
        assert!(is_damaged(&report) && report["frames"] == 25, "{report}");
        assert_eq!(report["decoder"], format!("nvdec+{codec}"));
        let strict = studio.vidlane("transcode spoilt.mp4 -o no.yuv --strict");
        assert!(strict.status == Some(1) && strict.stderr.contains("without --strict"), "{strict:#?}");

        // A picture that others refer to.
        studio.ffmpeg(r"-i in.mp4 -c copy -bsf:v noise=drop=eq(n\,1) lost.mkv");
        assert!(is_damaged(&studio.transcode("lost.mkv -o out.yuv -y --decoder nvdec")), "{codec}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn auto_falls_back_in_mid_stream_and_returns_where_nvdec_fails() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} -s 1280x720 {X264} a.h264 {X264} -pix_fmt yuv422p b.h264 c.m2v"));
    // A bare stream states no length, so it is taken to be long.
    studio.write("in.h264", ["a", "b", "a"].map(|part| studio.read(&format!("{part}.h264"))).concat());
    let [_, auto] = compare(&studio, "in.h264", "auto");
    assert!(auto["decoder"] == "nvdec+h264" && auto["frames"] == 75 && !is_damaged(&auto), "{auto}");
    studio.vidlane("transcode in.h264 -o no.yuv --decoder nvdec -q").assert_fails(1, "it is yuv422p");
    studio.vidlane("transcode c.m2v -o no.yuv --decoder nvdec -q").assert_fails(1, "it is mpeg2video");
    assert_eq!(studio.transcode("c.m2v -o out.yuv")["decoder"], "mpeg2video");
}

#[test]
#[ignore = "needs a GPU"]
fn a_decoder_that_passes_from_file_to_file_keeps_nothing_of_the_last() {
    let studio = Studio::new();
    std::fs::create_dir(studio.path("in")).unwrap();
    let files = 0..12;
    for file in files.clone() {
        let options = [X264, X265][file % 2];
        let size = ["320x240", "320x240", "640x360"][file % 3];
        studio.ffmpeg(&format!("{PICTURE} -frames:v {} -vf hue=h={file}0 -s {size} {options} in/{file}.mp4", 5 + file));
    }
    let run = studio.vidlane("transcode in -o out --format yuv --decoder nvdec --jobs 3 --json");
    assert_eq!(decoders(&run), ["nvdec"; 12]);
    for file in files {
        assert!(studio.read(&format!("out/{file}.yuv")) == studio.frames(&format!("in/{file}.mp4"), "yuv420p"));
    }
    assert_eq!(decoders(&studio.vidlane("transcode in/2.mp4 -o out.mp4 --json")), ["h264"], "a clip loses on NVDEC");
}
