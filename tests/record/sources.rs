//! Test patterns and pipes.

use std::fs::OpenOptions;
use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use crate::recorder::*;
use crate::support::studio::*;

pub const RAW: &str = "--input-format yuv420p --input-size 128x64 --input-rate 25";
pub const RAW_FRAME: usize = 128 * 64 * 3 / 2;

pub fn raw_frames(studio: &Studio, seconds: f64) -> Vec<u8> {
    studio.ffmpeg(&format!("{} -f rawvideo -", numbered("128x64", seconds)))
}

#[test]
fn a_bare_test_source_is_paced_720p30_and_ctrl_c_finishes_its_file() {
    let studio = Studio::new();
    let mut recorder = Recorder::start(&studio, "test: --preset fast");
    recorder.wait_for_frames("cam1", 20);
    recorder.signal(Signal::INT);
    let camera = recorder.finish().remove(0);
    assert!(count(&camera, "offered") as f64 <= 30.0 * camera["seconds"].as_f64().unwrap() + 1.0);

    let file = &segments(&studio, "cam1")[0];
    let stream = &studio.probe(file)["streams"][0];
    assert_eq!(
        (&stream["width"], &stream["height"], &stream["r_frame_rate"]),
        (&1280.into(), &720.into(), &"30/1".into())
    );
    let numbers = numbers_in(&studio, file);
    assert!(numbers.starts_with(&[0, 1, 2, 3]) && numbers.len() as u64 == count(&camera, "frames"));
}

#[test]
fn no_frame_is_lost_or_doubled_at_a_cut_and_the_options_reach_the_files() {
    let studio = Studio::new();
    let options = "--segment 2 --format MKV --size 128x72 --frame-log --quality 25";
    let cameras = run(&mut record(&studio, &format!("door=test:256x144@25,frames=160,unpaced,tone {options}")));
    assert_eq!(stretches(&studio, "door"), [(0, 159)]);
    let files = segments(&studio, "door");
    assert_eq!((files.len(), count(&cameras[0], "segments")), (4, 4));
    for file in files {
        assert!(file.ends_with(".mkv") && studio.path(&format!("{file}.frames.csv")).exists());
        assert_eq!(studio.of_streams(&file, "width"), ["128", ""]);
    }
}

#[test]
fn retention_keeps_the_newest_segments() {
    let studio = Studio::new();
    run(&mut record(&studio, "test:128x64@25,frames=500,unpaced --segment 1 --max-size 20kB"));
    let found = stretches(&studio, "cam1");
    assert!(matches!(found[..], [(25.., 499)]), "{found:?}");
}

#[test]
fn an_overloaded_camera_counts_what_it_drops() {
    let studio = Studio::new();
    let mut recorder = Recorder::start(&studio, "test:128x64@1000000 --size 640x320 --preset fast");
    recorder.wait_for("frames_dropped_total", "cam1", 1000);
    let camera = recorder.stop().remove(0);
    let numbers: Vec<_> = segments(&studio, "cam1").iter().flat_map(|file| numbers_in(&studio, file)).collect();
    assert!(numbers.is_sorted_by(|a, b| a < b) && numbers.len() as u64 == count(&camera, "frames"));
    assert!(recorder.log().contains("dropped, as the encoder or disk is too slow"));
}

#[test]
fn standard_input_is_recorded_to_its_end() {
    let studio = Studio::new();
    let frames = raw_frames(&studio, 4.0);
    let mut recorder = Recorder::spawn(&studio, record(&studio, &format!("- {RAW}")).stdin(Stdio::piped()));
    recorder.process.stdin.take().unwrap().write_all(&frames[..frames.len() - 7]).unwrap();
    let camera = recorder.finish().remove(0);
    assert_eq!((stretches(&studio, "cam1"), count(&camera, "lost")), (vec![(0, 98)], 1));
    assert!(recorder.log().contains("it ended inside a frame"));
}

#[test]
fn a_named_pipe_outlives_its_writers() {
    let studio = Studio::new();
    let frames = raw_frames(&studio, 2.0);
    let mut recorder = Recorder::start(&studio, &format!("pipe {RAW} --timeout 0.2"));
    recorder.wait_to_say("can't open it");
    assert_eq!(Run::of(&mut studio.command("mkfifo", "pipe")).status, Some(0));
    let open = || OpenOptions::new().write(true).open(studio.path("pipe")).unwrap();

    // A frame that the first writer leaves unfinished must not shift the second's.
    open().write_all(&frames[..20 * RAW_FRAME + 100]).unwrap();
    recorder.wait_to_say("its writer has closed it");
    let mut second = open();
    second.write_all(&frames[21 * RAW_FRAME..]).unwrap();
    recorder.wait_for("frames_offered_total", "cam1", 49);
    wait_until(|| recorder.get("/health").1.contains("stalled"));
    recorder.stop();
    assert_eq!(stretches(&studio, "cam1"), [(0, 19), (21, 49)]);
}
