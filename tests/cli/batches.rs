//! Many files and folders in one run.

use std::fs::{self, File};
use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::studio::*;
use crate::support::wait::wait_until;

/// Writes a video of so many frames, which tell it from the others.
fn clip(studio: &Studio, name: &str, frames: u32) {
    fs::create_dir_all(studio.path(name).parent().unwrap()).unwrap();
    studio.ffmpeg(&format!("-f lavfi -i testsrc2=s=64x64 -frames:v {frames} -c:v libx264 -qp 0 -f matroska {name}"));
}

/// Every file under a folder, in order.
fn tree(folder: &Path) -> Vec<String> {
    let mut names = Vec::new();
    for entry in folder.read_dir().unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => names.extend(tree(&entry.path()).iter().map(|inner| format!("{name}/{inner}"))),
            false => names.push(name),
        }
    }
    names.sort();
    names
}

/// The lines of JSON, in the order of their inputs.
fn lines(run: &Run) -> Vec<Value> {
    let mut lines = lines_of(&run.stdout);
    lines.sort_by_key(|line| line["input"].to_string());
    lines
}

#[test]
fn a_folder_keeps_its_tree_and_one_bad_file_stops_nothing() {
    let studio = Studio::new();
    for (name, frames) in [("in/a.MOV", 3), ("in/day/b.1.mkv", 4), ("in/day/odd.dav", 5), ("in/day/GL01.LRV", 2)] {
        clip(&studio, name, frames);
    }
    studio.ffmpeg(&format!("{PICTURE} -frames:v 1 in/photo.JPG {SOUND} -map 1 in/voice.wav"));
    fs::create_dir(studio.path("in/bad")).unwrap();
    for name in ["in/bad/broken.mp4", "in/._a.MOV", "in/a.xmp", "in/README"] {
        studio.write(name, "no video");
    }
    std::os::unix::fs::symlink("..", studio.path("in/day/circle")).unwrap();

    let dry = studio.vidlane("transcode in -o in/out --dry-run");
    assert!(dry.stdout.contains("output   in/out/day/b.1.mp4") && !studio.path("in/out").exists(), "{dry:#?}");

    let run = studio.vidlane("transcode in -o in/out --json --jobs 3");
    assert_eq!(tree(&studio.path("in/out")), ["a.mp4", "day/b.1.mp4", "day/odd.mp4"]);
    let outcomes: Vec<_> = lines(&run).iter().map(|line| format!("{} {}", line["ok"], line["frames"])).collect();
    assert_eq!((run.status, outcomes.join(", ")), (Some(1), "true 3, false 0, true 4, true 5".to_owned()));
    for words in [
        "3 of 4 files transcoded, 1 failed: 12 frames",
        "passed over: 1 still, 2 sidecar files, 1 hidden file, 2 files with no video, 1 linked folder\n",
        "failed: can't read in/bad/broken.mp4",
    ] {
        assert!(run.stderr.contains(words), "{words} in {}", run.stderr);
    }

    fs::remove_file(studio.path("in/bad/broken.mp4")).unwrap();
    let again = studio.vidlane("transcode in -o in/out --skip-existing");
    let is_told = again.stderr.contains("3 there already") && again.stderr.contains("the output folder");
    assert!(again.status == Some(0) && is_told, "{again:#?}");
}

#[test]
fn inputs_that_would_share_a_name_get_the_same_distinct_names_in_any_order() {
    let studio = Studio::new();
    let inputs = ["x/clip.mov", "y/clip.mov", "x/CLIP.avi", "x/other.mov"];
    inputs.iter().zip(1..).for_each(|(name, frames)| clip(&studio, name, frames));
    let names = |inputs: &str| {
        let run = studio.vidlane(&format!("transcode {inputs} -o out -y --json --format mkv"));
        let mut lines = lines(&run);
        lines.sort_by_key(|line| line["frames"].as_u64());
        lines.iter().map(|line| line["output"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let first = names(&inputs.join(" "));
    assert_eq!(first[2..], ["out/CLIP-avi.mkv", "out/other.mkv"]);
    assert_eq!(names("./y x/other.mov x"), first);
    assert_eq!(
        first.iter().map(|name| studio.of_streams(name, "nb_read_frames").concat()).collect::<Vec<_>>(),
        ["1", "2", "3", "4"]
    );
}

#[test]
fn a_batch_never_writes_over_an_input_or_into_a_file() {
    let studio = Studio::new();
    clip(&studio, "in/a.mov", 1);
    clip(&studio, "in/b.mp4", 2);
    let before = studio.read("in/b.mp4");
    studio.vidlane("transcode in -o in -y").assert_fails(2, "is an input too");
    studio.vidlane("transcode in -o out.mp4").assert_fails(2, "go into a folder");
    studio.vidlane("transcode in -o out --quality 99").assert_fails(2, "1 (best) to 51");
    let run = studio.vidlane("transcode in/a.mov in/b.mp4 -o in -y");
    assert!(run.status == Some(1) && run.stderr.contains("it is an input"), "{run:#?}");
    assert!(studio.read("in/b.mp4") == before && studio.path("in/a.mp4").exists());

    fs::create_dir(studio.path("empty")).unwrap();
    studio.vidlane("transcode empty -o out").assert_fails(1, "no video was found");
}

#[test]
fn the_summary_names_an_output_that_is_larger_than_its_source() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} -crf 45 small.mp4 -crf 1 large.mp4"));
    let run = studio.vidlane("transcode small.mp4 large.mp4 -o out/");
    assert!(
        run.stderr.contains("larger than its source: out/small.mp4") && !run.stderr.contains("out/large"),
        "{run:#?}"
    );
}

#[test]
fn a_batch_that_was_killed_or_interrupted_resumes() {
    let studio = Studio::new();
    let raw = "--input-format gray --input-size 64x64 --jobs 1";
    let frames = vec![128; 3 * 64 * 64];
    for (signal, status, left) in [(Signal::KILL, None, 2), (Signal::INT, Some(130), 1)] {
        let _ = (fs::remove_dir_all(studio.path("out")), fs::remove_file(studio.path("b.raw")));
        studio.write("a.raw", &frames);
        studio.write("c.raw", &frames);
        // The second input is a pipe that stays open, so the batch stands still in the middle of it.
        assert!(studio.command("mkfifo", "b.raw").status().unwrap().success());
        let pipe = File::options().read(true).write(true).open(studio.path("b.raw")).unwrap();
        let arguments = format!("transcode a.raw b.raw c.raw -o out {raw} -q");
        let mut child = studio.command(program(), &arguments).spawn().unwrap();
        wait_until(|| {
            assert_eq!(child.try_wait().unwrap(), None);
            studio.path("out/a.mp4").exists() && tree(&studio.path("out")).len() >= 2
        });
        kill_process(Pid::from_child(&child), signal).unwrap();
        assert_eq!((child.wait().unwrap().code(), tree(&studio.path("out")).len()), (status, left));

        drop(pipe);
        fs::remove_file(studio.path("b.raw")).unwrap();
        studio.write("b.raw", &frames);
        let run = studio.vidlane(&format!("{arguments} --skip-existing --json"));
        assert_eq!(lines(&run).iter().map(|line| line["skipped"] == true).collect::<Vec<_>>(), [true, false, false]);
        assert_eq!(tree(&studio.path("out")), ["a.mp4", "b.mp4", "c.mp4"]);
    }
}
