//! SIGHUP reloads the settings file, and `--total-size` is one budget for all the cameras.

use rustix::process::Signal;

use crate::recorder::*;
use crate::support::studio::*;

fn camera(name: &str, more: &str) -> String {
    format!("[[camera]]\nname = \"{name}\"\nsource = \"test:128x64@25\"\n{more}\n")
}

#[test]
fn only_the_cameras_that_change_are_touched_and_a_bad_file_changes_nothing() {
    let studio = Studio::new();
    studio.write("cameras.toml", [camera("same", ""), camera("changed", ""), camera("gone", "")].concat());
    let mut recorder = Recorder::start(&studio, "--config cameras.toml --segment 1");
    let reload = |recorder: &Recorder<'_>, cameras: &[String], answer: &str| {
        studio.write("cameras.toml", cameras.concat());
        recorder.signal(Signal::HUP);
        recorder.wait_to_say(answer);
    };
    for name in ["same", "changed", "gone"] {
        recorder.wait_for("segments_total", name, 2);
    }

    reload(&recorder, &["[[camera".into()], "this is not TOML");
    // The first camera's limit would delete a segment, if it were tried on the folder.
    reload(&recorder, &[camera("same", "max-size = \"1B\""), camera("new", "encoder = \"libmissing\"")], "libmissing");
    assert_eq!(recorder.log().matches("the settings stay as they were").count(), 2);
    assert_eq!(recorder.get("/health").1.lines().count(), 3);

    let wanted = [camera("new", ""), camera("changed", "size = \"32p\""), camera("same", "")];
    reload(&recorder, &wanted, "reloaded the settings: 2 cameras started, 2 stopped");
    for name in ["new", "changed"] {
        recorder.wait_for("frames_encoded_total", name, 1);
    }
    assert!(!recorder.get("/metrics").1.contains("gone"));
    let cameras = recorder.stop();
    assert_eq!(
        Vec::from_iter(cameras.iter().map(|camera| camera["name"].as_str().unwrap())),
        ["same", "new", "changed"]
    );
    assert_whole(&studio, &cameras[0]);
    assert_eq!(count(&cameras[0], "connections"), 1);
    assert_eq!(studio.of_streams(segments(&studio, "changed").last().unwrap(), "height"), ["32"]);
    assert_eq!(stretches(&studio, "gone").len(), 1);
}

#[test]
fn an_event_goes_on_through_a_change_of_its_camera() {
    let studio = Studio::new();
    studio.write("cameras.toml", camera("door", ""));
    let mut recorder = Recorder::start(&studio, "--config cameras.toml --post-roll 1h");
    recorder.wait_for_frames("door", 1);
    assert_eq!(studio.vidlane("trigger out door").status, Some(0));
    studio.write("cameras.toml", camera("door", "size = \"32p\""));
    recorder.signal(Signal::HUP);
    recorder.wait_to_say("reloaded the settings");
    recorder.wait_for("frames_encoded_total", "door", 1);
    assert_eq!(count(&recorder.stop()[0], "idle"), 0);
}

#[test]
fn the_oldest_segments_of_all_the_cameras_go_first() {
    let studio = Studio::new();
    let pattern = "test:128x64@25,frames=100,unpaced";
    let size = |files: Vec<String>| files.iter().map(|file| studio.read(file).len()).sum::<usize>();
    run(&mut record(&studio, &format!("old={pattern} other_old={pattern} --segment 1")));
    let long_ago = |file: &String| {
        let time = &file[file.len() - "20270101T000000Z_000001.mp4".len()..][..4];
        std::fs::rename(studio.path(file), studio.path(&file.replacen(time, "2020", 1))).unwrap();
    };
    segments(&studio, "old").iter().for_each(long_ago);
    studio.write("out/new_20200101T000000Z_000001.mp4", "someone else's");
    let each = size(segments(&studio, "old"));

    let budget = each + each / 2;
    let sources = format!("old=test:128x64@25,frames=1 new={pattern} --segment 1 --total-size {budget}B");
    run(&mut record(&studio, &sources));
    let own = segments(&studio, "new").split_off(1);
    assert_eq!((own.len(), segments(&studio, "other_old").len()), (4, 4));
    assert!(studio.path("out/new_20200101T000000Z_000001.mp4").exists());
    let old = segments(&studio, "old");
    assert!(
        old.len() > 1 && old[old.len() - 1].ends_with("_000005.mp4") && !old[0].ends_with("_000001.mp4"),
        "{old:?}"
    );
    assert!(size(old) + size(own) <= budget);
}
