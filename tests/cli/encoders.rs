//! libavcodec's encoders, and the options that steer them.

use crate::support::studio::*;

#[test]
fn any_encoder_can_be_named() {
    let studio = Studio::with_clip();
    for (encoder, name, codec, layout) in [
        ("libx265", "out.mp4", "hevc", "yuv420p"),
        ("libsvtav1", "out.mp4", "av1", "yuv420p"),
        ("libaom-av1", "out.mp4", "av1", "yuv420p"),
        ("libvpx-vp9", "out.webm", "vp9", "yuv420p"),
        ("libvpx", "out.ivf", "vp8", "yuv420p"),
        ("mpeg4 --b-frames 2", "out.mp4", "mpeg4", "yuv420p"),
        ("mpeg2video", "out.ts", "mpeg2video", "yuv420p"),
        ("libx264", "out.h264", "h264", "yuv420p"),
        ("prores_ks", "out.mov", "prores", "yuv422p10le"),
        ("mjpeg", "out.mkv", "mjpeg", "yuvj420p"),
        ("png", "out.mkv", "png", "rgb24"),
    ] {
        studio.transcode(&format!("in.mp4 -o {name} -y --preset fast --encoder {encoder}"));
        assert_eq!(["codec_name", "pix_fmt"].map(|field| studio.of_streams(name, field).remove(0)), [codec, layout]);
        // Players set their decoders up from the container's copy of the headers.
        if name == "out.mp4" {
            assert!(studio.of_streams(name, "extradata_size")[0].parse::<u32>().unwrap() > 8, "{encoder}");
        }
        let psnr = studio.psnr("in.mp4", name);
        assert!(psnr > 33.0, "{encoder}: {psnr} dB");
    }
}

#[test]
fn auto_says_what_it_chose_and_why_and_nothing_else_falls_back() {
    let studio = Studio::with_clip();
    let run = studio.vidlane("transcode in.mp4 -o out.mp4 --codec hevc --depth 10 --backend cpu");
    assert!(
        run.stderr.starts_with("converting on the CPU; encoder: libx265, because NVENC takes frames only from the GPU"),
        "{run:#?}"
    );
    assert_eq!(
        ["codec_tag_string", "pix_fmt"].map(|field| studio.of_streams("out.mp4", field).remove(0)),
        ["hvc1", "yuv420p10le"]
    );

    // Whether or not this machine has a driver, it now has no GPU.
    let without_gpu = |arguments| {
        Run::of(
            studio
                .command(program(), &format!("transcode in.mp4 -o no.mp4 {arguments}"))
                .env("CUDA_VISIBLE_DEVICES", ""),
        )
    };
    for arguments in ["--backend gpu", "--encoder nvenc", "--encoder h264_nvenc"] {
        without_gpu(arguments).assert_fails(1, "NVIDIA driver");
    }
    let fallen_back = without_gpu("");
    assert!(fallen_back.status == Some(0) && fallen_back.stderr.lines().next().unwrap().contains("NVIDIA driver"));
    studio.vidlane("transcode in.mp4 -o x.mp4 --encoder libx26").assert_fails(1, "no video encoder named `libx26`");
    studio.vidlane("transcode in.mp4 -o x.mp4 --encoder libsvtav1 --lossless").assert_fails(1, "no lossless mode");
}

#[test]
fn lossless_is_bit_for_bit_in_every_codec() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} -frames:v 5 in.y4m"));
    for codec in ["h264", "hevc", "av1", "ffv1"] {
        studio.transcode(&format!("in.y4m -o out.mkv -y --lossless --preset fast --codec {codec}"));
        assert!(studio.frames("out.mkv", "yuv420p") == studio.frames("in.y4m", "yuv420p"), "{codec}");
    }
}

#[test]
fn each_rate_control_steers_each_encoder() {
    let studio = Studio::new();
    studio.ffmpeg("-f lavfi -i testsrc2=s=320x240:r=25:d=4,noise=alls=12:allf=t in.y4m");
    for (encoder, fine, coarse) in [("libx264", 20, 40), ("libx265", 20, 40), ("libsvtav1", 60, 200)] {
        let bits_a_second = |options: &str| {
            studio.transcode(&format!("in.y4m -o out.mkv -y --preset fast --encoder {encoder} {options}"));
            studio.read("out.mkv").len() * 8 / 4
        };
        assert!(bits_a_second("--quality 15") > 2 * bits_a_second("--quality 35"), "{encoder}");
        assert!(bits_a_second(&format!("--qp {fine}")) > 2 * bits_a_second(&format!("--qp {coarse}")), "{encoder}");
        for mode in ["", "--cbr"] {
            let got = bits_a_second(&format!("--bitrate 500k {mode}"));
            assert!((300_000..700_000).contains(&got), "{encoder} {mode}: {got}");
        }
    }
}

#[test]
fn encoder_options_reach_the_encoder_and_an_unknown_one_is_an_error() {
    let studio = Studio::with_clip();
    studio.transcode("in.mp4 -o out.h264 --encoder-option qp=31 --encoder-option x264-params=ref=5:deblock=2,2");
    // x264 writes its settings into the stream.
    let stream = String::from_utf8_lossy(&studio.read("out.h264")).into_owned();
    assert!([" qp=31 ", " ref=5 ", " deblock=1:2:2 "].iter().all(|setting| stream.contains(setting)));

    for (options, status, words) in [
        ("tuen=film", 2, "libx264 has no `tuen`"),
        ("x264-params=rfe=5", 2, "rfe"),
        ("x265-params=rfe=5 --codec hevc", 2, "rfe"),
        ("video_size=8000x8000", 2, "is vidlane's to set"),
        ("crf=much --encoder libx264", 1, "much"),
        ("tune=film --encoder nvenc", 1, "for libavcodec's encoders"),
    ] {
        studio.vidlane(&format!("transcode in.mp4 -o no.mp4 --encoder-option {options}")).assert_fails(status, words);
    }
}
