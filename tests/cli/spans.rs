//! `--start`, `--duration` and `--fps` are exact to the frame.

use std::process::Stdio;

use crate::support::studio::*;

/// Four seconds in which each frame is as bright as its number.
const NUMBERED: &str = "-f lavfi -i color=s=64x64:r=25:d=4,geq=2*N+16:128:128";

fn numbers(studio: &Studio, arguments: &str) -> Vec<u8> {
    studio.transcode(&format!("{arguments} -o out.yuv -y --no-audio --strict"));
    studio.read("out.yuv").chunks(64 * 64 * 3 / 2).map(|frame| (frame[2080] - 15) / 2).collect()
}

#[test]
fn a_span_has_the_frames_that_begin_in_it_whatever_the_container() {
    let studio = Studio::new();
    let h264 = "-c:v libx264 -qp 4 -x264-params keyint=12:open-gop=1:b-adapt=0";
    for (name, options) in [
        ("in.mp4", h264),
        ("in.mkv", h264),
        ("in.ts", h264),
        ("in.h264", h264),
        ("in.avi", "-c:v ffv1"),
        ("in.y4m", ""),
        ("in.raw", "-f rawvideo"),
    ] {
        studio.ffmpeg(&format!("{NUMBERED} {options} {name}"));
        let raw = if name == "in.raw" { "--input-format yuv420p --input-size 64x64 --input-rate 25" } else { "" };
        for (span, wanted) in [
            ("--start 1.4 --duration 0.8", 35..55),
            ("--start 0.05 --duration 0.1", 2..4),
            ("--start 0:03.96", 99..100),
            ("--duration 0.52", 0..13),
            ("--start 3.5 --duration 60", 88..100),
        ] {
            assert_eq!(numbers(&studio, &format!("{name} {raw} {span}")), Vec::from_iter(wanted), "{name} {span}");
        }
        studio.vidlane(&format!("transcode {name} {raw} -o no.mp4 --start 4")).assert_fails(1, "check --start");
    }
}

#[test]
fn sound_subtitles_chapters_and_timecode_are_cut_with_the_picture() {
    let studio = Studio::new();
    studio.write("words.srt", "1\n0:00:01,000 --> 0:00:02,000\nGone\n\n2\n0:01:10,000 --> 0:01:21,000\nStill\n\n3\n0:01:21,500 --> 0:01:29,000\nLast\n");
    let chapter = |start, end| format!("[CHAPTER]\nTIMEBASE=1/1\nSTART={start}\nEND={end}\ntitle=From {start}\n");
    studio.write("tags.txt", [";FFMETADATA1\n".to_owned(), chapter(0, 5), chapter(5, 81), chapter(81, 90)].concat());
    studio.ffmpeg(
        "-f lavfi -i testsrc2=s=64x64:r=25:d=90 -f lavfi -i anoisesrc=d=90:r=8000:c=brown:a=0.5:seed=1 -i words.srt \
         -i tags.txt -map 0 -map 1 -map 1 -map 1 -map 2 -map_chapters 3 -c:v libx264 -preset ultrafast -c:a:0 pcm_s16le \
         -c:a:1 alac -c:a:2 aac -c:s mov_text -timecode 01:00:00:00 in.mov",
    );
    let sound = |name: &str, track| studio.ffmpeg(&format!("-i {name} -map 0:a:{track} -f s16le -"));
    let wanted = [0, 1].map(|track| sound("in.mov", track)[2 * 641_600..][..2 * 16_000].to_vec());
    for name in ["out.mov", "out.mkv"] {
        assert_eq!(studio.transcode(&format!("in.mov -o {name} --start 80.2 --duration 2 --strict"))["frames"], 50);
        assert!([sound(name, 0), sound(name, 1)] == wanted, "{name}");
        let probed = studio.probe(name);
        let chapters = probed["chapters"].as_array().unwrap().iter();
        let chapters: Vec<_> = chapters.map(|it| format!("{} {}", it["tags"]["title"], it["start_time"])).collect();
        assert!(chapters.len() == 2 && chapters[0].starts_with("\"From 5\""), "{chapters:?}");
        assert!(probed.to_string().contains("01:01:20:05"), "{probed}");
    }
    let words = String::from_utf8(studio.ffmpeg("-i out.mov -map 0:s -f srt -")).unwrap();
    let times: Vec<_> = words.lines().filter(|line| line.contains("-->")).collect();
    assert_eq!(times, ["00:00:00,000 --> 00:00:00,800", "00:00:01,300 --> 00:00:02,000"]);
    assert_eq!(studio.of_streams("out.mov", "duration")[..4], ["2.000000"; 4]);

    // Lossy sound can't be the same, but one sample out of place would make it far less alike.
    let samples = |bytes: &[u8]| bytes.chunks(2).map(|it| f64::from(i16::from_le_bytes([it[0], it[1]]))).collect();
    let (got, wanted): (Vec<_>, Vec<_>) = (samples(&sound("out.mov", 2)), samples(&wanted[0]));
    let error = |shift: usize| wanted[1..].iter().zip(&got[shift..]).map(|(a, b)| (a - b).abs()).sum::<f64>();
    assert!(error(1) < error(0).min(error(2)));
}

#[test]
fn a_duration_ends_an_endless_pipe() {
    let studio = Studio::new();
    let mut camera = studio.command("ffmpeg", "-v quiet -f lavfi -i testsrc2=s=64x64 -f lavfi -i sine -f mpegts -");
    let mut camera = camera.stdout(Stdio::piped()).spawn().unwrap();
    let mut command = studio.command(program(), "transcode - -o out.mp4 --start 2 --duration 1");
    let run = Run::of(command.stdin(camera.stdout.take().unwrap()));
    camera.kill().and_then(|()| camera.wait()).unwrap();
    assert_eq!((run.status, &*studio.of_streams("out.mp4", "nb_read_frames")[0]), (Some(0), "25"), "{run:#?}");
}

#[test]
fn a_steady_rate_drops_and_repeats_frames() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{NUMBERED} -c:v ffv1 in.mkv -f rawvideo in.raw"));
    for input in ["in.mkv", "in.raw --input-format yuv420p --input-size 64x64 --input-rate 25"] {
        assert_eq!(numbers(&studio, &format!("{input} --fps 5")), Vec::from_iter((0..100).step_by(5)));
        assert_eq!(numbers(&studio, &format!("{input} --fps 50 --start 1 --duration 0.12")), [25, 25, 26, 26, 27, 27]);
        assert_eq!(studio.transcode(&format!("{input} -o out.mp4 -y --fps 29.97"))["frames"], 120);
        assert_eq!(studio.of_streams("out.mp4", "avg_frame_rate"), ["30000/1001"]);
    }

    let interlaced = "in.mkv --input-field-order tff --fps 60";
    studio.vidlane(&format!("transcode {interlaced} -o no.mp4")).assert_fails(2, "--deinterlace field");
    assert_eq!(studio.transcode(&format!("{interlaced} --deinterlace field -o out.mp4 -y"))["frames"], 240);
    for lossless in ["--lossless", "--codec ffv1"] {
        assert_eq!(studio.transcode(&format!("{interlaced} {lossless} -o woven.mkv -y"))["frames"], 240);
    }
}

#[test]
fn uneven_times_are_not_dropped_in_silence() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{NUMBERED},trim=end_frame=6,setpts=N+4*gt(N\\,2) -fps_mode passthrough -c:v ffv1 in.mkv"));
    let warnings = |arguments| studio.transcode(&format!("in.mkv {arguments}"))["warnings"].to_string();
    assert!(warnings("-o out.y4m").contains("frames move by up to 0.16 s"));
    assert_eq!([warnings("-o out.mp4"), warnings("-o out.h264 --fps 25")], ["[]", "[]"]);
    assert_eq!(numbers(&studio, "in.mkv --fps 25"), [0, 1, 2, 2, 2, 2, 2, 3, 4, 5]);
}
