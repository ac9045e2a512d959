//! `--end`, `--split` and `--clips` are exact to the frame and to the sample, and replace no input.

use std::fs::{self, File};
use std::os::unix::fs::symlink;

use vidlane::Transcode;

use crate::numbered::*;
use crate::support::studio::*;

/// Makes a frame's luma come out exactly.
const EXACT: &str = "--qp 1 --preset fast";

#[test]
fn an_end_is_a_time_in_the_input() {
    let studio = studio();
    studio.transcode(&format!("in.mov -o out.mov --start 1 --end 1.4 {EXACT}"));
    assert_clip(&studio, "out.mov", 25..35, &samples(&studio, "in.mov"));
    studio.vidlane("transcode in.mov -o no.mov --start 2 --end 2").assert_fails(2, "after the start");
    assert_eq!(studio.vidlane("transcode in.mov -o no.mov --end 2 --duration 1").status, Some(2));
}

#[test]
fn a_split_has_each_frame_and_each_sample_once() {
    let studio = studio();
    let sound = samples(&studio, "in.mov");
    let line = studio.transcode(&format!("in.mov -o clips --split 1.5s --format mov --strict {EXACT}"));
    assert_eq!(line["files"].to_string(), r#"["clips/in-0001.mov","clips/in-0002.mov","clips/in-0003.mov"]"#);
    assert_eq!((line["frames"].as_u64(), line["warnings"].to_string()), (Some(100), "[]".into()));
    let bytes: usize = studio.names_in("clips").iter().map(|name| studio.read(&format!("clips/{name}")).len()).sum();
    assert!(line["bytes"] == bytes && line["duration"] == 4.0 && line["width"] == 64, "{line}");
    for (number, frames) in [(1, 0..38), (2, 38..75), (3, 75..100)] {
        let name = format!("clips/in-000{number}.mov");
        assert_clip(&studio, &name, frames.clone(), &sound);
        assert_eq!(studio.of_streams(&name, "start_time"), ["0.000000"; 2]);
        assert_eq!(studio.of_streams(&name, "duration")[0], format!("{:.6}", frames.len() as f64 / 25.0));
    }

    studio.transcode(&format!("in.mov -o part/take.mkv --split 1 --start 2 --end 3.6 {EXACT}"));
    assert_eq!(studio.names_in("part"), ["take-0001.mkv", "take-0002.mkv"]);
    assert_clip(&studio, "part/take-0001.mkv", 50..75, &sound);
    assert_clip(&studio, "part/take-0002.mkv", 75..90, &sound);
}

#[test]
fn a_split_of_a_pipe_keeps_lossy_sound_in_step() {
    let studio = studio();
    studio.ffmpeg("-i in.mov -c:v copy -c:a flac in.mkv");
    let mut command = studio.command(program(), &format!("transcode - -o clips --split 2 {EXACT}"));
    let run = Run::of(command.stdin(File::open(studio.path("in.mkv")).unwrap()));
    assert_eq!(studio.names_in("clips"), ["clip-0001.mp4", "clip-0002.mp4"], "{run:#?}");
    assert_eq!(numbers(&studio, "clips/clip-0002.mp4"), Vec::from_iter(50..100));
    let [sound, own] = ["in.mov", "clips/clip-0002.mp4"].map(|name| samples(&studio, name));
    let error = |at: usize| sound[at..].iter().zip(&own[..15_000]).map(|(a, b)| u64::from(a.abs_diff(*b))).sum::<u64>();
    assert!(error(16_000) < error(15_999).min(error(16_001)));
}

#[test]
fn a_subtitle_and_a_chapter_are_in_each_clip_that_they_reach() {
    let studio = studio();
    studio.write("words.srt", "1\n0:00:00,500 --> 0:00:03,200\nLong\n\n2\n0:00:03,500 --> 0:00:03,800\nLast\n");
    studio.write("tags.txt", ";FFMETADATA1\n[CHAPTER]\nTIMEBASE=1/1\nSTART=2\nEND=4\ntitle=Late\n");
    studio.ffmpeg("-i in.mov -i words.srt -i tags.txt -map 0 -map 1 -map_chapters 2 -c copy in.mkv");
    studio.transcode("in.mkv -o clips --split 1.4 --format mkv");
    let cues = [&["00,500 01,400"][..], &["00,000 01,400"], &["00,000 00,400", "00,700 01,000"]];
    for (number, (cues, chapters)) in (1..).zip(cues.into_iter().zip([0, 1, 1])) {
        let name = format!("clips/in-000{number}.mkv");
        let words = String::from_utf8(studio.ffmpeg(&format!("-i {name} -map 0:s -f srt -"))).unwrap();
        let times = words.lines().filter(|line| line.contains("-->"));
        assert_eq!(Vec::from_iter(times.map(|line| line.replace("00:00:", "").replace(" -->", ""))), cues);
        assert_eq!(studio.probe(&name)["chapters"].as_array().unwrap().len(), chapters);
    }
}

#[test]
fn each_clip_may_be_hls_with_chosen_tracks() {
    let studio = studio();
    let languages = "-metadata:s:a:0 language=eng -metadata:s:a:1 language=fra -metadata:s:a:2 language=deu";
    studio.ffmpeg(&format!("-i in.mov -map 0:v -map 0:a -map 0:a -map 0:a -c copy {languages} in.mkv"));
    studio.transcode(&format!("in.mkv -o clips --split 2 --format hls --audio deu,eng --audio-channels 2 {EXACT}"));
    assert_eq!(numbers(&studio, "clips/in-0002.m3u8"), Vec::from_iter(50..100));
    let master = String::from_utf8(studio.read("clips/in-0002.m3u8")).unwrap();
    assert_eq!(["de", "en", "fr"].map(|it| master.contains(&format!("LANGUAGE=\"{it}"))), [true, true, false]);
    assert!(samples(&studio, "clips/in-0002.m3u8").len().abs_diff(16_000) <= 2048);
}

#[test]
fn scenes_end_at_cuts_and_not_at_a_flash_a_fade_or_fast_motion() {
    let studio = Studio::new();
    let shots = [
        "testsrc2=s=160x120:d=0.8,eq=brightness=0.6:enable=eq(n\\,10)",
        "smptebars=s=160x120:d=0.8,scroll=h=0.1",
        "testsrc=s=160x120:d=0.4",
        "color=red:s=160x120:d=1,fade=out:8:12",
    ];
    let inputs: String = shots.iter().map(|shot| format!("-f lavfi -i {shot} ")).collect();
    studio.ffmpeg(&format!("{inputs} -filter_complex concat=n=4 -pix_fmt yuv420p -preset ultrafast in.mp4"));
    studio.transcode("in.mp4 -o scenes --split scenes --preset fast");
    let lengths = studio.names_in("scenes").into_iter().map(|name| lumas(&studio, &format!("scenes/{name}")).len());
    assert_eq!(Vec::from_iter(lengths), [20, 20, 10, 25]);
}

#[test]
fn motion_in_repeated_frames_is_no_cut() {
    let studio = Studio::new();
    let shots =
        "-f lavfi -i smptebars=s=160x120:r=5:d=3,scroll=h=0.1,fps=30 -f lavfi -i color=white:s=160x120:r=30:d=1";
    studio.ffmpeg(&format!("{shots} -filter_complex concat -pix_fmt yuv420p -preset ultrafast in.mp4"));
    studio.transcode("in.mp4 -o scenes --split scenes --preset fast");
    let lengths = studio.names_in("scenes").into_iter().map(|name| lumas(&studio, &format!("scenes/{name}")).len());
    assert_eq!(Vec::from_iter(lengths), [90, 30]);
}

#[test]
fn a_split_is_resumed_and_replaces_only_what_it_may() {
    let studio = studio();
    let split = "in.mov -o clips --split 2 --no-audio --preset fast";
    assert!(studio.transcode(&format!("{split} --dry-run"))["plan"].to_string().contains("clips/in-0001.mp4"));
    assert_eq!(studio.files(), ["in.mov"]);
    studio.transcode(split);
    studio.vidlane(&format!("transcode {split}")).assert_fails(1, "already exists");
    studio.write("clips/in-0001.mp4", "earlier");
    studio.write("clips/.in-0002.mp4.abc123.part", "killed");
    fs::rename(studio.path("clips/in-0002.mp4"), studio.path("clips/in-0003.mp4")).unwrap();
    let line = studio.transcode(&format!("{split} --skip-existing"));
    assert!(line["frames"] == 50 && line["warnings"].to_string().contains("in-0003.mp4 and any after it"), "{line}");
    assert_eq!(studio.names_in("clips"), ["in-0001.mp4", "in-0002.mp4", "in-0003.mp4"]);
    assert_eq!(studio.read("clips/in-0001.mp4"), b"earlier");

    // In a batch, one input may have the name of another's clip.
    let input = studio.read("clips/in-0003.mp4");
    let run = studio.vidlane("transcode in.mov clips/in-0003.mp4 -o clips --split 1.5 --no-audio -y");
    assert!(run.status == Some(1) && run.stderr.contains("clips/in-0003.mp4: it is an input"), "{run:#?}");
    assert!(studio.read("clips/in-0003.mp4") == input && studio.path("clips/in-0003-0002.mp4").exists());
    studio.vidlane("transcode in.mov -o - --split 1").assert_fails(2, "into a folder");
    studio.vidlane("transcode in.mov -o a.jpg --split 1").assert_fails(2, "clips are videos");
    studio.vidlane("transcode in.mov -o none --split 1 --start 9").assert_fails(1, "check --start");
}

#[test]
fn damage_is_told_and_fails_a_strict_split_at_its_clip() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{NUMBERED} {H264} -movflags +faststart in.mp4"));
    let whole = studio.read("in.mp4");
    studio.write("cut.mp4", &whole[..whole.len() - 300]);
    assert!(studio.transcode("cut.mp4 -o all --split 2")["warnings"].to_string().contains("damaged"));
    studio.vidlane("transcode cut.mp4 -o strict --split 2 --strict").assert_fails(1, "without --strict");
    assert_eq!(studio.names_in("strict"), ["cut-0001.mp4"]);
}

#[test]
fn listed_clips_may_overlap_and_come_in_any_order() {
    let studio = studio();
    studio.ffmpeg(&format!("{NUMBERED} {NOISE} {H264} -c:a pcm_s16le in.mkv"));
    let sound = samples(&studio, "in.mov");
    let clips = [("3.6,", 90..100), ("0.2,0.6", 5..15), (",0.4", 0..10), ("0.4,0.44", 10..11), ("2.4,2.8", 60..70)];
    let mut list = String::from("input,start,end,output\n");
    for (number, (times, _)) in clips.iter().enumerate() {
        list += &format!("../in.mov,{times},mov/{number}.mov\n../in.mkv,{times},mkv/{number}.mkv\n");
    }
    fs::create_dir(studio.path("lists")).unwrap();
    studio.write("lists/cuts.csv", list);
    let run = studio.vidlane(&format!("transcode --clips lists/cuts.csv -o out --json --strict {EXACT}"));
    assert_eq!((run.status, lines_of(&run.stdout).len()), (Some(0), 10), "{run:#?}");
    for (number, (_, frames)) in clips.into_iter().enumerate() {
        for kind in ["mov", "mkv"] {
            assert_clip(&studio, &format!("out/{kind}/{number}.{kind}"), frames.clone(), &sound);
        }
    }
}

#[test]
fn clips_that_are_far_apart_or_too_many_at_once_are_all_made() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{NUMBERED},settb=1/25,setpts=50*N -fps_mode passthrough {H264} in.mp4"));
    let crowd: String = (0..20).map(|number| format!("in.mp4,{},50,{number}.y4m\n", 2 * number)).collect();
    studio.write("cuts.csv", crowd + "in.mp4,190,196,far.y4m\n");
    let run = studio.vidlane("transcode --clips cuts.csv -o out --strict");
    assert_eq!(run.status, Some(0), "{run:#?}");
    assert_eq!(studio.names_in("out").len(), 21);
    for (name, frames) in [("0", 0..25), ("15", 15..25), ("16", 16..25), ("19", 19..25), ("far", 95..98)] {
        assert_eq!(numbers(&studio, &format!("out/{name}.y4m")), Vec::from_iter(frames), "{name}");
    }
}

#[test]
fn a_bad_row_is_told_by_its_line_and_harms_nothing() {
    let studio = studio();
    fs::create_dir_all(studio.path("out")).unwrap();
    fs::create_dir(studio.path("elsewhere")).unwrap();
    symlink("../elsewhere", studio.path("out/link")).unwrap();
    symlink("cuts.csv", studio.path("out/list.mp4")).unwrap();
    studio.write("out/source.mov", "the input of a bad row");
    let absolute = format!("in.mov,0,1,{}", studio.path("elsewhere/a.mp4").display());
    let rows = [
        ("in.mov,0,0.2,first.mp4", ""),
        ("out/source.mov,soon,1,a.mp4", "`soon` is no time"),
        ("missing.mov,0,1,b.mp4", "missing.mov"),
        ("in.mov,9,10,c.mp4", "no frame begins"),
        ("in.mov,0,1,../d.mp4", "outside the output folder"),
        (&absolute, "outside the output folder"),
        ("in.mov,0,1,link/e.mp4", "outside the output folder"),
        ("in.mov,0,1,source.mov", "it is an input"),
        ("in.mov,0,1,list.mp4", "it is an input"),
        ("in.mov,0,1,FIRST.mp4", "line 2 makes it too"),
        ("in.mov,0,1,f.docx", "must end in"),
        ("in.mov,1,1.2,-y $(x) 100%d 1.5", ""),
    ];
    let list: String = rows.iter().map(|(row, _)| format!("{row}\r\n")).collect();
    studio.write("out/cuts.csv", format!("input,start,end,output\r\n{list}"));
    let run = studio.vidlane("transcode --clips out/cuts.csv -o out -y");
    assert!(run.status == Some(1) && run.stderr.contains("10 of 12 files failed"), "{run:#?}");
    for (line, (_, words)) in (2..).zip(rows).filter(|(_, (_, words))| !words.is_empty()) {
        let place = format!("line {line} of out/cuts.csv: ");
        assert!(run.stderr.lines().any(|told| told.contains(&place) && told.contains(words)), "{line}: {run:#?}");
    }
    let names = ["-y $(x) 100%d 1.5.mp4", "cuts.csv", "first.mp4", "link", "list.mp4", "source.mov"];
    assert_eq!(studio.names_in("out"), names);
    assert!(studio.names_in("elsewhere").is_empty() && studio.read("out/source.mov").starts_with(b"the input"));
    assert!(studio.read("out/cuts.csv").starts_with(b"input,"));
    studio.vidlane("transcode --clips out/cuts.csv -o out --start 1").assert_fails(2, "its rows say where");
}

#[test]
fn a_name_from_another_system_finds_its_file() {
    let studio = studio();
    fs::create_dir(studio.path("day 1")).unwrap();
    fs::rename(studio.path("in.mov"), studio.path("day 1/café.mov")).unwrap();
    studio.write("cuts.csv", "day\u{a0}1\\cafe\u{301}.mov;0,04;0,12;the\u{301}.y4m\r\n");
    studio.transcode("--clips cuts.csv -o out");
    assert_eq!(numbers(&studio, "out/thé.y4m"), [1, 2]);
}

#[test]
fn the_library_splits_joins_and_takes_a_list() {
    let studio = studio();
    let input = studio.path("in.mov");
    let joined = Transcode::join([&input, &input], studio.path("parts")).unwrap();
    let report = joined.option("split", "3s").unwrap().option("qp", 1).unwrap().run().unwrap();
    assert_eq!((report.frames, report.files.len()), (200, 3));
    assert_eq!(numbers(&studio, "parts/in-0002.mp4"), Vec::from_iter((75..100).chain(0..50)));

    studio.write("cuts.csv", "in.mov,0,0.2,a\nin.mov,1,1.4,b\n");
    let clips = Transcode::clips(studio.path("cuts.csv"), studio.path("out")).overwrite(true);
    let report = clips.run().unwrap();
    assert_eq!((report.frames, report.files), (15, ["out/a.mp4", "out/b.mp4"].map(|name| studio.path(name)).into()));
    studio.write("cuts.csv", "in.mov,0,0.2,c\nin.mov,2,1,d\n");
    assert!(clips.run().unwrap_err().to_string().contains("line 2 of") && studio.path("out/c.mp4").exists());
}
