//! With a pre-roll, a camera writes only around its triggers.

use std::io::Write;
use std::process::Stdio;
use std::time::Duration;

use crate::recorder::*;
use crate::sources::{RAW, RAW_FRAME, raw_frames};
use crate::support::rtsp::RtspServer;
use crate::support::studio::*;

/// Returns how many frames had come before the trigger was sent, and how many once it had been taken.
fn trigger(studio: &Studio, recorder: &Recorder<'_>) -> [u64; 2] {
    let before = recorder.metric("frames_offered_total", "cam1");
    let run = studio.vidlane("trigger out cam1");
    assert_eq!(run.status, Some(0), "{run:#?}");
    [before, recorder.metric("frames_offered_total", "cam1")]
}

#[test]
fn an_event_has_its_pre_roll_and_its_post_roll_and_a_second_trigger_extends_it() {
    let studio = Studio::new();
    let clip = clip(&studio, "clip.mkv", "128x64", 120.0, "-f lavfi -i sine=d=120:r=16000 -c:a aac");
    let server = RtspServer::camera(&clip, &["--sound", "aac"]);
    let mut recorder = Recorder::start(&studio, &format!("{} --pre-roll 2s --post-roll 2s --frame-log", server.url()));
    recorder.wait_for("frames_idle_total", "cam1", 25);
    assert_eq!((segments(&studio, "cam1").len(), recorder.get("/health").0), (0, 200));
    assert!(recorder.metric("frames_in_flight", "cam1") < 200);

    let [_, first] = trigger(&studio, &recorder);
    recorder.wait_for_frames("cam1", 25);
    let [second, _] = trigger(&studio, &recorder);
    let idle = recorder.metric("frames_idle_total", "cam1");
    recorder.wait_for("frames_idle_total", "cam1", idle + 25);
    let camera = recorder.stop().remove(0);

    let [(start, end)] = stretches(&studio, "cam1")[..] else { panic!("{:?}", stretches(&studio, "cam1")) };
    assert!(start >= 25 && start + 50 <= first && end >= second + 50, "{start} to {end}, for {first} and {second}");
    assert_eq!(["frames", "dropped", "failed", "lost"].map(|key| count(&camera, key)), [end - start + 1, 0, 0, 0]);
    let file = &segments(&studio, "cam1")[0];
    let lengths = studio.of_streams(file, "duration").into_iter().map(|text| text.parse::<f64>().unwrap());
    assert!(lengths.reduce(|video, sound| video - sound).is_some_and(|difference| difference.abs() < 0.3));
    let log = String::from_utf8(studio.read(&format!("{file}.frames.csv"))).unwrap();
    assert_eq!(log.lines().count() as u64, 2 + count(&camera, "frames"));
}

#[test]
fn an_encoded_camera_has_a_file_for_each_event_and_no_frame_twice() {
    let studio = Studio::new();
    let mut recorder = Recorder::start(&studio, "test:128x64@25 --pre-roll 3s --post-roll 0 --keyframe-interval 0.4");
    let mut triggers = Vec::new();
    for event in 1..=2 {
        recorder.wait_for_frames("cam1", 30);
        triggers.push(trigger(&studio, &recorder)[0]);
        recorder.wait_for("segments_total", "cam1", event);
    }
    let camera = recorder.stop().remove(0);
    let found = stretches(&studio, "cam1");
    assert!(found.is_sorted_by(|one, next| one.1 < next.0), "{found:?}");
    let is_recorded = |frame: u64| found.iter().any(|(first, last)| (first..=last).contains(&&frame));
    assert!(triggers.iter().flat_map(|&frame| frame - 30..frame).all(is_recorded), "{found:?} for {triggers:?}");
    assert_eq!(count(&camera, "segments"), 2);
}

#[test]
fn an_event_has_its_trigger_although_the_source_falls_behind_its_own_clock() {
    let studio = Studio::new();
    let frames = raw_frames(&studio, 2.0);
    let mut command = record(&studio, &format!("- {RAW} --pre-roll 1 --post-roll 0 --keyframe-interval 0.2"));
    let mut recorder = Recorder::spawn(&studio, command.stdin(Stdio::piped()));
    let mut stdin = recorder.process.stdin.take().unwrap();
    for (number, frame) in frames.chunks(RAW_FRAME).enumerate() {
        std::thread::sleep(Duration::from_millis(if number < 40 { 120 } else { 0 }));
        stdin.write_all(frame).unwrap();
        if number == 39 {
            trigger(&studio, &recorder);
        }
    }
    recorder.wait_for("frames_offered_total", "cam1", 50);
    recorder.stop();
    let found = stretches(&studio, "cam1");
    assert!(matches!(found[..], [(1..=39, 39..)]), "{found:?}");
}

#[test]
fn a_trigger_that_no_recorder_takes_is_an_error_and_leaves_nothing() {
    let studio = Studio::new();
    studio.vidlane("trigger out cam1").assert_fails(1, "out");
    let cameras = run(&mut record(&studio, "test:64x32,frames=10,unpaced --post-roll 5"));
    assert_eq!((count(&cameras[0], "idle"), &cameras[0]["ok"]), (10, &true.into()));
    studio.vidlane("trigger out cam1").assert_fails(1, "no recorder has taken the trigger for cam1");
    studio.vidlane("trigger out ../cam1").assert_fails(2, "no /");
    assert_eq!((studio.files(), studio.names_in("out")), (vec!["out".to_owned()], vec![]));
    let too_long = studio.vidlane("record test: -o out --pre-roll 1h");
    assert!(too_long.status == Some(2) && too_long.stderr.contains("10 minutes at most"), "{}", too_long.stderr);
}
