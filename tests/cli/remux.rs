//! `--codec copy` keeps each packet's bytes and times, and says what it can't keep.

use std::fs::File;

use serde_json::Value;

use crate::boxes::top_boxes;
use crate::boxes::{add_boxes, plain_box};
use crate::numbered::NUMBERED;
use crate::support::studio::*;

/// A keyframe each second, and three B-frames in a row.
const X264: &str = "-c:v libx264 -qp 4 -x264-params keyint=25:b-adapt=0:scenecut=0";
const X265: &str = "-c:v libx265 -preset ultrafast -x265-params log-level=none:qp=4:keyint=25:scenecut=0";

/// With `in.mp4`, whose frames are numbered. It is silent but for a beep that begins with frame 50.
fn numbered() -> Studio {
    let studio = Studio::new();
    studio.ffmpeg(&format!(
        "{NUMBERED} -f lavfi -i sine=d=0.2:r=16000,adelay=2000,apad=whole_dur=4 {X264} -movflags +faststart in.mp4"
    ));
    studio
}

fn numbers(studio: &Studio, name: &str) -> Vec<u8> {
    studio.frames(name, "yuv420p").chunks(64 * 64 * 3 / 2).map(|frame| (frame[2080] - 15) / 2).collect()
}

/// One field of each of a stream's packets.
fn packets(studio: &Studio, name: &str, stream: &str, field: &str) -> Vec<String> {
    let probed = studio.ffprobe(&format!("-select_streams {stream} -show_packets -show_data_hash md5 {name}"));
    probed["packets"].as_array().unwrap().iter().map(|packet| packet[field].as_str().unwrap().to_owned()).collect()
}

/// When each of the video's packets is shown, in milliseconds after the first.
fn times(studio: &Studio, name: &str) -> Vec<i64> {
    let seconds: Vec<f64> = packets(studio, name, "v:0", "pts_time").iter().map(|it| it.parse().unwrap()).collect();
    seconds.iter().map(|time| ((time - seconds[0]) * 1e3).round() as i64).collect()
}

/// How many milliseconds after the first frame the beep begins.
fn beep(studio: &Studio, name: &str) -> i64 {
    let sound = studio.ffmpeg(&format!("-i {name} -af aresample=async=1:first_pts=0 -f s16le -"));
    let samples = sound.chunks(2).position(|it| i16::from_le_bytes([it[0], it[1]]).abs() > 2000).unwrap();
    let probed = studio.probe(name);
    let start = |of: &Value| of["start_time"].as_str().unwrap().parse::<f64>().unwrap();
    samples as i64 / 16 - ((start(&probed["streams"][0]) - start(&probed["format"])) * 1e3) as i64
}

/// Returns the warnings.
#[track_caller]
fn copy(studio: &Studio, arguments: &str) -> String {
    let report = studio.transcode(&format!("{arguments} --codec copy -y"));
    assert_eq!([&report["encoder"], &report["decoder"]], [&"copy".into(), &Value::Null]);
    report["warnings"].to_string()
}

#[test]
fn every_packet_keeps_its_bytes_and_times_from_container_to_container() {
    let studio = numbered();
    let of = |name: &str, stream, field| packets(&studio, name, stream, field);
    for (from, to) in [("in.mp4", "a.mov"), ("a.mov", "b.mkv"), ("b.mkv", "c.mp4"), ("c.mp4", "d.m3u8")] {
        assert_eq!(copy(&studio, &format!("{from} -o {to} --strict")), "[]");
        assert_eq!(of(to, "v", "data_hash"), of("in.mp4", "v", "data_hash"), "{to}");
        assert_eq!(times(&studio, to), times(&studio, "in.mp4"), "{to}");
    }
    for field in ["data_hash", "pts_time", "dts_time"] {
        assert_eq!(["v", "a"].map(|it| of("a.mov", it, field)), ["v", "a"].map(|it| of("in.mp4", it, field)));
    }
    assert_eq!(of("c.mp4", "a", "data_hash"), of("in.mp4", "a", "data_hash"));
    assert!(String::from_utf8(studio.read("d.m3u8")).unwrap().contains("CODECS=\"avc1.6400"));

    // These frame their units with start codes, and the last has no timestamps.
    for (from, to) in [("in.mp4", "e.ts"), ("e.ts", "f.mp4"), ("e.ts", "g.mkv"), ("h.h264", "i.mp4")] {
        assert_eq!(copy(&studio, &format!("{from} -o {to} --strict")), "[]");
        assert_eq!(studio.frames(to, "yuv420p"), studio.frames("in.mp4", "yuv420p"), "{to}");
        assert_eq!(times(&studio, to), times(&studio, "in.mp4"), "{to}");
        if to == "g.mkv" {
            assert!([to, "f.mp4", "c.mp4"].iter().all(|name| beep(&studio, name).abs_diff(2000) <= 2));
            copy(&studio, "in.mp4 -o h.h264 --no-audio");
        }
    }
}

#[test]
fn other_codecs_go_wherever_they_fit() {
    let studio = Studio::new();
    for (options, names) in [
        (X265, "in.mkv a.ts b.mov c.hevc d.mp4"),
        ("-c:v libvpx-vp9 -deadline realtime", "in.webm a.ivf b.mp4 c.mkv"),
        ("-c:v libaom-av1 -cpu-used 8", "in.ivf a.mp4 b.m3u8 c.webm d.ivf"),
        ("-c:v mpeg4 -bf 2", "in.avi a.mp4 b.ts c.mkv"),
        ("-c:v mpeg2video -bf 2", "in.m2v a.mkv b.ts"),
        (X264, "in.avi a.mkv"),
        ("-c:v prores_ks -profile:v 1", "in.mov a.mkv b.mov"),
        ("", "in.y4m a.y4m"),
    ] {
        let names: Vec<_> = names.split(' ').collect();
        studio.ffmpeg(&format!("{NUMBERED} -frames:v 30 {options} {}", names[0]));
        for pair in names.windows(2) {
            assert_eq!(copy(&studio, &format!("{} -o {} --strict", pair[0], pair[1])), "[]", "{options} {pair:?}");
        }
        let last = names[names.len() - 1];
        assert!(studio.frames(last, "yuv420p") == studio.frames(names[0], "yuv420p"), "{options}");
        let shown = studio.frame_times(last);
        assert!(shown.windows(2).all(|it| (it[1] - it[0] - 0.04).abs() < 1e-3), "{options}: {shown:?}");
    }
    assert_eq!(studio.of_streams("b.mov", "codec_tag_string"), ["apcs"]);
    studio.vidlane("transcode in.webm -o no.ts --codec copy").assert_fails(2, "MPEG-TS can't hold vp9");
    studio.vidlane("transcode in.mkv -o no.h264 --codec copy").assert_fails(2, "can't hold hevc");
    assert!(!studio.files().iter().any(|name| name.contains("no.")));
}

#[test]
fn an_edit_list_makes_a_cut_exact_and_other_containers_say_where_it_is() {
    let studio = numbered();
    studio.ffmpeg("-i in.mp4 -c copy in.ts");
    for (arguments, wanted, warned) in [
        ("in.mp4 -o out.mp4 --start 1.4 --duration 0.88", 35..57, ""),
        ("in.mp4 -o out.mov --start 1.41 --end 3", 36..75, ""),
        ("in.mp4 -o out.mkv --start 1 --end 3", 25..75, ""),
        ("in.mp4 -o out.mkv --start 1.4", 25..100, "begins at 1.00 s, with the keyframe before 1.40 s"),
        ("in.ts -o out.ts --start 1.4", 25..100, "with the keyframe before 1.40 s"),
        ("in.mp4 -o out.mkv --duration 2.08", 0..55, "shows 3 frames after the end"),
    ] {
        let report = studio.transcode(&format!("{arguments} --codec copy --strict -y"));
        let name = arguments.split(' ').nth(2).unwrap();
        assert_eq!(numbers(&studio, name), Vec::from_iter(wanted.clone()), "{arguments}");
        assert_eq!(report["frames"], wanted.len(), "{arguments}");
        assert!(beep(&studio, name).abs_diff(40 * (50 - i64::from(wanted.start))) <= 2, "{arguments}");
        let seconds = report["duration"].as_f64().unwrap();
        assert!((seconds - 0.04 * wanted.len() as f64).abs() < 0.1 && report["bytes"] == studio.read(name).len());
        let warnings = report["warnings"].as_array().unwrap();
        assert!(warnings.len() == usize::from(!warned.is_empty()) && report.to_string().contains(warned), "{report}");
    }
    studio.vidlane("transcode in.mp4 -o no.mp4 --codec copy --start 4").assert_fails(1, "check --start");

    // What one edit list hides, the next does too.
    assert_eq!(copy(&studio, "out.mp4 -o again.mov"), "[]");
    assert_eq!(numbers(&studio, "again.mov"), Vec::from_iter(35..57));
    assert!(copy(&studio, "out.mp4 -o again.mkv").contains("shows 10 frames before the start"));
    assert!(beep(&studio, "again.mkv").abs_diff(1000) <= 2);
}

#[test]
fn an_open_gop_is_cut_without_its_orphans() {
    let studio = Studio::new();
    for options in [format!("{X264}:keyint=12:open-gop=1"), format!("{X265}:keyint=12")] {
        studio.ffmpeg(&format!("{NUMBERED} {options} in.mp4"));
        assert_eq!(copy(&studio, "in.mp4 -o out.mp4 --start 1.88 --duration 1 --strict"), "[]");
        // The decoder misses what the hidden frames would have it forget.
        assert_eq!(numbers(&studio, "out.mp4 -v fatal"), Vec::from_iter(47..72), "{options}");
        assert_eq!(copy(&studio, "in.mp4 -o out.ts --start 1.92 --strict"), "[]");
        assert_eq!(times(&studio, "out.ts").len(), 52, "{options}");
        assert_eq!(studio.of_streams("out.ts", "nb_read_frames"), ["52"], "{options}");
    }
}

#[test]
fn rotation_colour_hdr_and_other_tags_are_kept_or_named() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{NUMBERED} -frames:v 3 -bf 0 untagged.h264"));
    studio.ffmpeg("-i untagged.h264 -c copy -aspect 2 flat.mp4");
    let words = |numbers: &[u16]| numbers.iter().flat_map(|it| it.to_be_bytes()).collect::<Vec<_>>();
    let boxes = [
        plain_box("colr", &[&b"nclx"[..], &words(&[9, 16, 9]), &[0]].concat()),
        plain_box("mdcv", &words(&[13250, 34500, 7500, 3000, 34000, 16000, 15635, 16450, 610, 23040, 0, 1])),
        plain_box("clli", &words(&[900, 300])),
        plain_box("st3d", &[0, 0, 0, 0, 1]),
        plain_box("dvcC", &[&[1, 0, 9 << 1, 5, 2 << 4][..], &[0; 19]].concat()),
    ];
    add_boxes(&studio, "flat.mp4", "in.mp4", &boxes.concat());
    let mut file = studio.read("in.mp4");
    let matrix = file.windows(4).position(|bytes| bytes == b"tkhd").unwrap() + 44;
    let turned = [0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes).concat();
    file[matrix..matrix + 20].copy_from_slice(&turned);
    studio.write("turned.mp4", file);

    let described = |name: &str| {
        let stream = &studio.probe(name)["streams"][0];
        let side_data = stream["side_data_list"].as_array().unwrap().iter();
        let fields = ["side_data_type", "rotation", "max_content", "dv_profile", "type"];
        let mut lines: Vec<_> = side_data.map(|data| fields.map(|field| data[field].to_string()).join(" ")).collect();
        lines.sort();
        lines.extend(["color_transfer", "color_primaries", "sample_aspect_ratio"].map(|it| stream[it].to_string()));
        lines
    };
    assert_eq!(described("turned.mp4").len(), 8, "{:?}", described("turned.mp4"));
    for (from, to) in [("turned.mp4", "out.mp4"), ("in.mp4", "out.mkv"), ("out.mkv", "back.mp4")] {
        assert_eq!(copy(&studio, &format!("{from} -o {to}")), "[]");
        assert_eq!(described(to), described(from), "{to}");
    }
    let is_named = copy(&studio, "turned.mp4 -o out.mkv").contains("the rotation is left out");
    assert_eq!(is_named, described("out.mkv") != described("turned.mp4"));
    let warnings = copy(&studio, "turned.mp4 -o out.ts");
    for lost in ["rotation", "HDR metadata", "Dolby Vision", "pixel aspect", "stereoscopic"] {
        assert!(warnings.contains(lost), "{lost}: {warnings}");
    }
}

#[test]
fn damage_is_told_and_fails_a_strict_copy() {
    let studio = numbered();
    let whole = studio.read("in.mp4");
    let positions = packets(&studio, "in.mp4", "v", "pos");
    let place = |packet: usize| positions[packet].parse::<usize>().unwrap();
    studio.write("short.mp4", &whole[..place(60)]);
    studio.write("holed.mp4", [&whole[..place(30)], &[0; 8], &whole[place(30) + 8..]].concat());
    for (name, words) in [("short.mp4", "cut short"), ("holed.mp4", "stream 0 was incomplete at 1.")] {
        let warnings = copy(&studio, &format!("{name} -o out.mkv"));
        assert!(warnings.contains(words), "{warnings}");
        studio
            .vidlane(&format!("transcode {name} -o no.mkv --codec copy --strict"))
            .assert_fails(1, "without --strict");
    }
    assert_eq!(copy(&studio, "holed.mp4 -o out.mkv --start 2 --strict"), "[]");
    assert_eq!(copy(&studio, "short.mp4 -o out.mkv --duration 1 --strict"), "[]");

    studio.ffmpeg("-i in.mp4 -an -c copy -bsf:v noise=drop=lt(n\\,9) -copyinkf late.ts");
    assert!(copy(&studio, "late.ts -o out.mp4").contains("no keyframe comes before 16 frames"));
    assert_eq!(numbers(&studio, "out.mp4"), Vec::from_iter(25..100));
    assert!(!studio.files().iter().any(|name| name.contains("no.")));
}

#[test]
fn parts_that_are_alike_are_joined_and_others_refused() {
    let studio = numbered();
    assert_eq!(copy(&studio, "--join in.mp4 in.mp4 -o out.mp4 --no-audio --strict"), "[]");
    assert_eq!(numbers(&studio, "out.mp4"), Vec::from_iter((0..100).chain(0..100)));
    studio.ffmpeg("-i in.mp4 -frames:v 5 -s 32x32 small.mp4");
    studio.vidlane("transcode --join in.mp4 small.mp4 -o no.mp4 --codec copy").assert_fails(1, "its size or its");
    studio.write("list.txt", "ffconcat version 1.0\nfile in.mp4\nfile in.mp4\ninpoint 1.4\n");
    studio.vidlane("transcode list.txt -o no.mp4 --codec copy").assert_fails(1, "hides frames in mid-file");
}

#[test]
fn a_large_mp4_has_its_index_at_the_front_whether_or_not_it_was_foreseen() {
    let studio = Studio::new();
    let noise = "-f lavfi -i nullsrc=s=320x240:r=25:d=1,geq=255*random(1):128:128 -preset ultrafast -qp 0";
    let tiny_packets = "-f lavfi -i sine=d=1:r=8000:samples_per_frame=4 -c:a pcm_s16le";
    studio.ffmpeg(&format!("{noise} foreseen.mkv"));
    studio.ffmpeg(&format!("-i foreseen.mkv {tiny_packets} -c:v copy unforeseen.nut"));
    for name in ["foreseen.mkv", "unforeseen.nut"] {
        assert_eq!(copy(&studio, &format!("{name} -o out.mov")), "[]");
        assert_eq!(top_boxes(&studio.read("out.mov")), "ftyp moov free wide mdat", "{name}");
        assert_eq!(packets(&studio, "out.mov", "v", "data_hash"), packets(&studio, name, "v", "data_hash"));
    }
}

#[test]
fn it_works_in_pipes_batches_and_the_library_and_starts_no_gpu() {
    let studio = numbered();
    studio.write("words.srt", "1\n0:00:01,000 --> 0:00:02,000\nHello\n");
    studio.ffmpeg("-i in.mp4 -i words.srt -c copy words.mkv");
    let mut piping = studio.command(program(), "transcode - -o - --format mp4 --codec copy");
    studio.write("piped.mp4", piping.stdin(File::open(studio.path("words.mkv")).unwrap()).output().unwrap().stdout);
    assert_eq!(studio.of_streams("piped.mp4", "codec_name"), ["h264", "aac", "mov_text"]);

    let run = studio.vidlane("transcode in.mp4 words.mkv -o all --codec COPY --backend gpu --strict -vv");
    assert!(run.status == Some(0) && !run.stderr.contains("start the driver"), "{run:#?}");
    studio.ffmpeg("-i words.mkv -map 0 -c copy -metadata:s:a language=deu german.mkv");
    assert!(copy(&studio, "german.mkv -o de.m3u8 --start 0.5 --audio deu").contains("with the keyframe before 0.50 s"));
    assert_eq!(numbers(&studio, "de.m3u8"), Vec::from_iter(0..100));
    assert!(studio.files().contains(&"de-audio1.mp4".into()));

    studio.write("clips.csv", "in.mp4,0.4,1,a.mp4\nin.mp4,2,3,b.mkv\n");
    assert_eq!(studio.vidlane("transcode --clips clips.csv -o clips --codec copy").status, Some(0));
    assert_eq!(["clips/a.mp4", "clips/b.mkv"].map(|it| numbers(&studio, it)), [10..25, 50..75].map(Vec::from_iter));

    let job = vidlane::Transcode::new(studio.path("in.mp4"), studio.path("own.mkv")).option("codec", "copy").unwrap();
    assert!(job.plan().unwrap().plan.unwrap().contains("stream 0 (video h264) is copied"));
    assert_eq!(job.run().unwrap().frames, 100);
    for name in ["piped.mp4", "all/words.mp4", "own.mkv"] {
        assert_eq!(packets(&studio, name, "v", "data_hash"), packets(&studio, "in.mp4", "v", "data_hash"), "{name}");
    }
    assert!(job.preset(vidlane::Preset::Fast).run().unwrap_err().to_string().contains("a copy takes no settings"));
}

#[test]
fn an_option_for_the_picture_or_the_encoder_is_wrong_usage() {
    let studio = Studio::new();
    for option in [
        "--size 720p",
        "--filter bicubic",
        "--fps 30",
        "--split 1s",
        "--ladder 360p",
        "--quality 20",
        "--b-frames 0",
        "--input-range full",
        "--target-size 1MB",
    ] {
        let key = option[2..].split(' ').next().unwrap();
        let run = studio.vidlane(&format!("transcode in.mp4 -o out.mp4 --codec copy {option}"));
        run.assert_fails(2, &format!("`{key}`: it can't be combined with `codec copy`"));
    }
    studio.vidlane("transcode in.mp4 -o out.jpg --codec copy").assert_fails(2, "leave it out");
    assert_eq!(studio.vidlane("record pattern -o out --codec copy").status, Some(2));
}

#[test]
fn pictures_that_lead_the_first_keyframe_of_a_closed_gop_are_shown() {
    let studio = Studio::new();
    let radl = "log-level=none:qp=4:keyint=25:min-keyint=25:scenecut=0:open-gop=0:radl=2:bframes=3";
    studio.ffmpeg(&format!("{NUMBERED} -c:v libx265 -x265-params {radl} whole.mkv"));
    // The sound begins with the first of them, or well before.
    for (start, options, end) in [(0.92, "", 100), (0.92, "--duration 1", 48), (0.0, "", 100)] {
        let sound = format!("-itsoffset {start} -f lavfi -i sine=d=3 -c:a alac");
        studio.ffmpeg(&format!(r"-i whole.mkv {sound} -c:v copy -bsf:v noise=drop=lt(n\,23) in.mkv"));
        copy(&studio, &format!("in.mkv -o out.mp4 {options}"));
        assert_eq!(numbers(&studio, "out.mp4"), Vec::from_iter(23..end), "{start} {options}");
        assert!((studio.frame_times("out.mp4")[0] + start - 0.92).abs() < 0.002);
    }
}
