//! `vidlane export`, on what the recorder has written, and on segments that are laid out by hand.

use std::fs;
use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use crate::recorder::*;
use crate::support::studio::*;

const FRAME: u64 = 40_000;
const PARIS: &str = "CET-1CEST,M3.5.0,M10.5.0/3";
const H264: &str = "-c:v libx264 -preset veryfast -g 25 -sc_threshold 0 -threads 1";
const HEVC: &str = "-c:v libx265 -preset ultrafast -x265-params log-level=none:pools=none";

fn in_paris(studio: &Studio, arguments: &str) -> Run {
    Run::of(studio.command(program(), &format!("export {arguments}")).env("TZ", PARIS))
}

/// Runs an export or a listing of `out` that must succeed, and returns its JSON.
#[track_caller]
fn export(studio: &Studio, arguments: &str) -> Value {
    let run = in_paris(studio, &format!("out --json {arguments}"));
    assert_eq!(run.status, Some(0), "{arguments}: {run:#?}");
    serde_json::from_str(&run.stdout).unwrap()
}

fn utc(micros: u64) -> String {
    humantime::format_rfc3339_micros(UNIX_EPOCH + Duration::from_micros(micros)).to_string()
}

/// When each frame of a camera was captured, by its frame logs.
fn logged_times(studio: &Studio, camera: &str) -> Vec<u64> {
    let logs = segments(studio, camera).into_iter().map(|segment| studio.read(&format!("{segment}.frames.csv")));
    let text = String::from_utf8(logs.flatten().collect()).unwrap();
    let encoded = text.lines().filter(|line| line.contains(",encoded,"));
    let mut times: Vec<u64> = encoded.map(|line| line.split(',').nth(1).unwrap().parse().unwrap()).collect();
    times.sort();
    times
}

fn numbers(ranges: &[Range<u64>]) -> Vec<u64> {
    ranges.iter().cloned().flatten().collect()
}

#[track_caller]
fn assert_holds(studio: &Studio, file: &str, frames: Range<u64>) {
    assert_eq!(numbers_in(studio, file), Vec::from_iter(frames), "{file}");
}

/// The samples at 8 kHz, one after another, as a player that ignores their times would play them.
fn samples(studio: &Studio, file: &str) -> Vec<i16> {
    let bytes = studio.ffmpeg(&format!("-i {file} -map 0:a -ac 1 -ar 8000 -f s16le -"));
    bytes.chunks(2).map(|pair| i16::from_le_bytes([pair[0], pair[1]])).collect()
}

/// When each beep begins, in milliseconds.
fn beeps(studio: &Studio, file: &str) -> Vec<i64> {
    let samples = samples(studio, file);
    let loud: Vec<_> = (0..samples.len()).filter(|&at| samples[at].unsigned_abs() > 8000).collect();
    loud.chunk_by(|a, b| b - a < 400).map(|beep| beep[0] as i64 / 8).collect()
}

/// Checks that a beep begins with each frame whose number ends in 5, and nowhere else.
#[track_caller]
fn assert_in_step(studio: &Studio, file: &str, within: i64) {
    let frames = numbers_in(studio, file).into_iter().zip(studio.frame_millis(file));
    let due: Vec<_> = frames.filter(|(number, _)| number % 10 == 5).map(|(_, time)| time).collect();
    let heard = beeps(studio, file);
    let is_near = due.iter().zip(&heard).all(|(due, heard)| (due - heard).abs() <= within);
    assert!(!due.is_empty() && due.len() == heard.len() && is_near, "{file}: {heard:?} for {due:?}");
}

/// Writes a segment of `door` with these frames, which begins at a time of 1 July 2026 in UTC. `how` is for FFmpeg.
/// With `-c:a`, it has a beep for each frame whose number ends in 5.
fn lay(studio: &Studio, name: &str, begins: &str, frames: Range<u64>, how: &str) {
    fs::create_dir_all(studio.path("out")).unwrap();
    let seconds = (frames.end - frames.start) as f64 / 25.0;
    let picture = numbered("128x64", seconds).replace("floor(N/", &format!("floor((N+{})/", frames.start));
    let phase = frames.start as f64 / 25.0 + 0.2;
    let beep = format!(r"-f lavfi -i aevalsrc=0.7*sin(6283*t)*lt(mod(t+{phase}\,0.4)\,0.05):s=16000:d={seconds}");
    let sound = if how.contains("-c:a") { &*beep } else { "" };
    let second = begins[..8].replace(':', "");
    let date = format!("-metadata date=2026-07-01T{begins}Z");
    studio.ffmpeg(&format!("{picture} {sound} {date} {how} out/door_20260701T{second}Z_{name}"));
}

#[test]
fn a_clip_has_exactly_the_frames_of_its_stretch_and_an_unbroken_tone() {
    for format in ["mp4", "mkv"] {
        let studio = Studio::new();
        let camera = "door=test:128x64@30,frames=100,unpaced,tone";
        run(&mut record(&studio, &format!("{camera} --segment 1s --frame-log --format {format}")));
        let times = logged_times(&studio, "door");
        for log in segments(&studio, "door") {
            fs::remove_file(studio.path(&format!("{log}.frames.csv"))).unwrap();
        }
        let clip = export(&studio, &format!("--camera door --from {} --to {} -o a.mp4", utc(times[7]), utc(times[82])));
        assert_eq!((&clip["frames"], &clip["warnings"], &clip["gaps"]), (&json!(75), &json!([]), &json!([])));
        assert_holds(&studio, "a.mp4", 7..82);
        let tone = samples(&studio, "a.mp4");
        assert!(tone.len().abs_diff(20_000) < 200, "{}", tone.len());
        let quiet = tone[..19_900].chunks(32).position(|millis| millis.iter().all(|sample| sample.abs() < 1500));
        assert_eq!(quiet, None, "{format}");

        export(&studio, &format!("--from {} --to {} -y -o a.mp4", utc(times[30] - 2000), utc(times[31] + 2000)));
        assert_holds(&studio, "a.mp4", 30..32);
        let whole = export(&studio, "-o whole.mkv");
        assert_eq!((&whole["segments"], &whole["warnings"]), (&json!(4), &json!([])));
        let pictures: Vec<_> = segments(&studio, "door").iter().flat_map(|it| studio.frames(it, "yuv420p")).collect();
        assert!(studio.frames("whole.mkv", "yuv420p") == pictures);
    }
}

#[test]
fn sound_stays_in_step_across_segments_and_gaps() {
    let studio = Studio::new();
    lay(&studio, "000001.mp4", "12:03:00.500", 0..30, &format!("{H264} -c:a aac"));
    lay(&studio, "000002.mp4", "12:03:01.700", 30..60, &format!("{H264} -c:a aac"));
    lay(&studio, "000003.mkv", "12:03:04.013", 60..90, &format!("{H264} -c:a pcm_s16le -ar 8000"));
    lay(&studio, "000004.mp4", "12:04:10.000", 90..120, &format!("{H264} -c:a aac"));
    lay(&studio, "000005.mp4", "20:00:00.000", 120..150, &format!("{H264} -c:a aac"));

    let clip = export(&studio, "--from 2026-07-01T14:03:01 --to 22:00:00.7 -o a.mp4");
    assert_holds(&studio, "a.mp4", 13..138);
    assert_in_step(&studio, "a.mp4", 2);
    let times = studio.frame_millis("a.mp4");
    assert_eq!([0, 17, 47, 77, 107].map(|frame| times[frame]), [0, 680, 2993, 68_980, 71_180]);
    let warnings = clip["warnings"].to_string();
    assert!(warnings.matches("has a gap").count() == 3 && warnings.contains("shortened"), "{warnings}");

    export(&studio, "--from 2026-07-01T14:03:01 --to 14:03:02.8 --audio-codec copy -o copied.mp4");
    assert_in_step(&studio, "copied.mp4", 33);
    // Matroska can't hide the frames from the keyframe on.
    let early = export(&studio, "--from 2026-07-01T14:03:01 --to 14:03:06 -o early.mkv");
    assert_holds(&studio, "early.mkv", 0..90);
    assert!(early["warnings"].to_string().contains("13 frames before --from"), "{early}");
    assert_eq!(early["files"][0]["from"], "2026-07-01T14:03:00.500000+02:00");
    export(&studio, "--to 2026-07-01T14:03:02 --no-audio -o mute.mp4");
    assert_eq!(studio.of_streams("mute.mp4", "codec_type"), ["video"]);
}

#[test]
fn a_list_shows_every_gap_even_within_a_segment() {
    let studio = Studio::new();
    let pause = r"-vf select=not(between(n\,10\,19)) -fps_mode passthrough";
    lay(&studio, "000001.mp4", "12:03:00.500", 0..30, &format!("{pause} {H264}"));
    lay(&studio, "000002.mp4", "12:03:01.700", 30..40, H264);
    studio.write("out/door_20260701T120303Z_000003.mp4", "not a video");
    lay(&studio, "000004.mp4", "12:03:05.000", 40..50, &format!("{H264} -c:a aac"));
    let stretch = "--from 2026-07-01T14:03 --to 14:04";
    let text = in_paris(&studio, &format!("out --list {stretch}"));
    let expected = "door: 3 segments
  gap     from 14:03:00.000 to 14:03:00.500 (500ms)
  covered from 14:03:00.500 to 14:03:00.900 (400ms), 10 frames
  gap     from 14:03:00.900 to 14:03:01.300 (400ms)
  covered from 14:03:01.300 to 14:03:02.100 (800ms), 20 frames
  gap     from 14:03:02.100 to 14:03:05.000 (2s 900ms)
  covered from 14:03:05.000 to 14:03:05.400 (400ms), 10 frames
  gap     from 14:03:05.400 to 14:04:00.000 (54s 600ms)
";
    assert_eq!(text.stdout.replace("2026-07-01 ", "").replace("+02:00", ""), expected);
    assert!(text.stderr.contains("000003.mp4"), "{text:#?}");
    let list = export(&studio, "--list");
    let gap =
        json!({ "from": "2026-07-01T14:03:00.900000+02:00", "to": "2026-07-01T14:03:01.300000+02:00", "seconds": 0.4 });
    assert_eq!((&list["gaps"][0], list["gaps"].as_array().unwrap().len()), (&gap, 2));

    // Only the last segment has sound.
    export(&studio, &format!("{stretch} -o a.mp4"));
    assert_eq!(numbers_in(&studio, "a.mp4"), numbers(&[0..10, 20..50]));
    assert!(matches!(beeps(&studio, "a.mp4")[..], [4699..=4701]));
    in_paris(&studio, "out --from 2026-07-01T14:03:01 --to 14:03:01.2 -o b.mp4").assert_fails(1, "door has no frame");
}

#[test]
fn a_stretch_deep_in_a_long_segment_is_found() {
    for name in ["000001.mp4", "000001.mkv"] {
        let studio = Studio::new();
        let fragments = if name.ends_with("mp4") { "-movflags frag_keyframe+delay_moov" } else { "-live 1" };
        lay(&studio, name, "12:03:00.000", 0..400, &format!("{H264} {fragments} -c:a aac"));
        export(&studio, "--from 2026-07-01T14:03:13.1 --to 14:03:14.3 -o a.mp4");
        assert_holds(&studio, "a.mp4", 328..358);
        assert_in_step(&studio, "a.mp4", 2);
    }
}

#[test]
fn a_change_of_parameter_sets_or_of_codec_loses_nothing() {
    let studio = Studio::new();
    lay(&studio, "000001.mp4", "12:03:00.000", 0..10, &format!("{H264} -profile:v baseline"));
    lay(&studio, "000002.mkv", "12:03:00.400", 10..40, &format!("{H264} -s 192x96"));
    lay(&studio, "000003.mp4", "12:03:01.600", 40..50, &format!("{H264} -profile:v baseline"));
    lay(&studio, "000004.mp4", "12:03:02.000", 50..60, HEVC);
    lay(&studio, "000005.mp4", "12:03:02.400", 60..70, &format!("{HEVC} -s 192x96"));
    studio.write("a.2.mp4", "mine");
    let clip = export(&studio, "--from 2026-07-01T14:03:00.1 -o a.mp4");
    assert_holds(&studio, "a.mp4", 3..50);
    assert_holds(&studio, "a.3.mp4", 50..60);
    assert_holds(&studio, "a.4.mp4", 60..70);
    assert_eq!((studio.read("a.2.mp4"), &clip["frames"]), (b"mine".into(), &json!(67)));
    assert_eq!(studio.of_streams("a.mp4", "codec_tag_string"), ["avc3"]);
    let warnings = clip["warnings"].to_string();
    assert!(warnings.contains("a.3.mp4: the codec changes") && warnings.contains("a.4.mp4: HEVC"), "{warnings}");
    for extension in ["mkv", "ts"] {
        export(&studio, &format!("-o b.{extension}"));
        assert_holds(&studio, &format!("b.{extension}"), 0..50);
        assert_holds(&studio, &format!("b.2.{extension}"), 50..70);
    }
}

#[test]
fn time_that_was_recorded_twice_gives_two_files() {
    let studio = Studio::new();
    lay(&studio, "000001.mp4", "12:03:00.000", 0..50, H264);
    lay(&studio, "000002.mp4", "12:03:02.000", 50..60, H264);
    lay(&studio, "000003.mp4", "12:03:00.500", 100..120, H264);
    let clip = export(&studio, "-o a.mp4");
    assert_holds(&studio, "a.mp4", 0..60);
    assert_holds(&studio, "a.2.mp4", 100..120);
    assert!(clip["warnings"].to_string().contains("recorded twice"), "{clip}");
}

#[test]
fn the_segment_that_is_being_written_is_exported_up_to_now() {
    for format in ["mp4", "mkv"] {
        let studio = Studio::new();
        let mut recorder = Recorder::start(&studio, &format!("door=test:128x64@25,tone --frame-log --format {format}"));
        recorder.wait_for("frames_encoded_total", "door", 1);
        let now = UNIX_EPOCH.elapsed().unwrap().as_micros() as u64;
        let clip = export(&studio, &format!("--to {} -o a.mp4", utc(now)));
        recorder.stop();
        let frames = count(&clip, "frames");
        assert_holds(&studio, "a.mp4", 0..frames);
        // A busy machine may keep the recorder from writing the last frames in time, and a warning then says so.
        let is_whole = logged_times(&studio, "door")[0] + (frames + 3) * FRAME >= now;
        assert!(is_whole || clip["warnings"].to_string().contains("has a gap"), "{clip}");

        // A reader may also come between the writes of one fragment.
        let segment = &segments(&studio, "door")[0];
        let bytes = studio.read(segment);
        studio.write(segment, &bytes[..bytes.len() * 3 / 4]);
        let cut_short = count(&export(&studio, "-o b.mp4"), "frames");
        assert_holds(&studio, "b.mp4", 0..cut_short.max(1));
    }
}

#[test]
fn a_stretch_that_ends_soon_is_waited_for_and_one_that_ends_later_is_no_gap() {
    let studio = Studio::new();
    let mut recorder = Recorder::start(&studio, "door=test:128x64@25");
    recorder.wait_for("frames_encoded_total", "door", 1);
    let until = |seconds: u64, output: &str| {
        let end = UNIX_EPOCH.elapsed().unwrap().as_micros() as u64 + seconds * 1_000_000;
        export(&studio, &format!("--to {} -o {output}", utc(end)))
    };
    let offered = recorder.metric("frames_offered_total", "door");
    assert!(count(&until(4, "soon.mp4"), "frames") > offered + 25);
    assert!(until(3600, "later.mp4")["warnings"].to_string().contains("has not ended yet"));
    recorder.stop();
}

#[test]
fn recordings_of_the_first_release_are_exported_with_and_without_their_logs() {
    let stored: [(&str, &[u8], &[u8], &str); 2] = [
        (
            "mp4",
            include_bytes!("../stored/cam_20270101T052842Z_000001.mp4"),
            include_bytes!("../stored/cam_20270101T052842Z_000001.mp4.frames.csv"),
            "372365",
        ),
        (
            "mkv",
            include_bytes!("../stored/cam_20270101T052842Z_000001.mkv"),
            include_bytes!("../stored/cam_20270101T052842Z_000001.mkv.frames.csv"),
            "703031",
        ),
    ];
    for (extension, video, log, second_frame) in stored {
        let studio = Studio::new();
        fs::create_dir(studio.path("out")).unwrap();
        let segment = format!("out/cam_20270101T052842Z_000001.{extension}");
        studio.write(&segment, video);
        let pictures = studio.frames(&segment, "yuv420p");
        // The next one has a name that is later by a second, though it follows on.
        studio.write(&format!("out/cam_20270101T052843Z_000002.{extension}"), video);
        let rough = export(&studio, "--from 2027-01-01T06:28:42 --to 06:28:42.24 -o a.mp4");
        assert!(studio.frames("a.mp4", "yuv420p") == pictures.repeat(2));
        assert_eq!((&rough["exact"], &rough["gaps"]), (&json!(false), &json!([])));
        assert!(rough["warnings"].to_string().contains("only to the second"), "{rough}");

        fs::remove_file(studio.path(&format!("out/cam_20270101T052843Z_000002.{extension}"))).unwrap();
        studio.write(&format!("{segment}.frames.csv"), log);
        let exact = export(&studio, &format!("--from 2027-01-01T05:28:42.{second_frame}Z -o b.mp4"));
        assert!(studio.frames("b.mp4", "yuv420p") == pictures[pictures.len() / 3..]);
        assert_eq!((&exact["exact"], &exact["warnings"]), (&json!(true), &json!([])));
    }
}

#[test]
fn no_segment_is_replaced_and_mistakes_are_named() {
    let studio = Studio::new();
    run(&mut record(&studio, "door=test:64x64,frames=3,unpaced back_yard=test:64x64,frames=3,unpaced"));
    let segment = &segments(&studio, "back_yard")[0];
    let bytes = studio.read(segment);
    std::os::unix::fs::symlink(segment, studio.path("link.mp4")).unwrap();
    studio.write("kept.mp4", &bytes);
    studio.write("mine.mp4", "mine");
    let files = (studio.files(), studio.names_in("out"));
    for output in [segment, "link.mp4", "kept.mp4", "out/door_20260101T000000Z_000009.mp4"] {
        in_paris(&studio, &format!("out --camera door -y -o {output}")).assert_fails(2, "is a segment");
    }
    for (arguments, status, words) in [
        ("out --camera door -o mine.mp4", 1, "exists"),
        ("out -o a.mp4", 2, "--camera: back_yard, door"),
        ("out --camera back -o a.mp4", 1, "it has back_yard, door"),
        ("nowhere --list", 1, "name the folder"),
        (". --list", 1, "no segments"),
        ("out --camera door -o a.gif", 2, ".mp4"),
        ("out --camera door --from 2026-10-25T02:30 -o a.mp4", 2, "ambiguous"),
        ("out --camera door --to 2026-03-29T02:30 -o a.mp4", 2, "daylight saving"),
        ("out --camera door --to 2001-01-01 -o a.mp4", 1, "--list"),
    ] {
        in_paris(&studio, arguments).assert_fails(status, words);
    }
    Run::of(studio.command(program(), "export out --list").env("TZ", "Europe/Nowhere")).assert_fails(2, "TZ");
    assert_eq!((studio.files(), studio.names_in("out")), files);
    assert!(studio.read(segment) == bytes && studio.read("mine.mp4") == b"mine");
    assert_eq!(lines_of(&in_paris(&studio, "out --list --json").stdout).len(), 2);
}
