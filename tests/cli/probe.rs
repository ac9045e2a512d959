//! `vidlane probe`.

use serde_json::{Value, json};

use crate::support::studio::*;

fn probe(studio: &Studio, arguments: &str) -> Vec<Value> {
    let run = studio.vidlane(&format!("probe --json {arguments}"));
    assert_eq!(run.status, Some(0), "{run:#?}");
    lines_of(&run.stdout)
}

#[test]
fn the_facts_are_those_of_the_picture_as_it_is_shown() {
    let studio = Studio::with_clip();
    studio.ffmpeg("-i in.mp4 -c copy -metadata:s:a language=fra in.mkv -c copy in.ts");
    studio.ffmpeg("-ss 0.28 -i in.mp4 -c copy edited.mp4");
    studio.ffmpeg("-i in.mp4 -c copy -aspect 2 wide.mp4");
    let mut turned = studio.read("in.mp4");
    // The video's matrix is 44 bytes after its track header's name.
    let matrix = turned.windows(4).position(|name| name == b"tkhd").unwrap() + 44;
    turned[matrix..matrix + 20].copy_from_slice(&[0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes).concat());
    studio.write("turned.mp4", turned);

    let lines = probe(&studio, "--no-plan in.mp4 in.mkv in.ts edited.mp4 wide.mp4 turned.mp4");
    let wanted = [(320, 240, 25), (320, 240, 25), (320, 240, 25), (320, 240, 18), (480, 240, 25), (240, 320, 25)];
    assert_eq!(lines.len(), wanted.len());
    for (line, (width, height, frames)) in lines.iter().zip(wanted) {
        let found = ["width", "height", "frames", "frames_exact", "duration", "fps", "codec", "transcode"];
        let wanted = json!([width, height, frames, true, f64::from(frames) / 25.0, 25.0, "h264", null]);
        assert_eq!(json!(found.map(|field| &line[field])), wanted, "{line}");
    }
    assert_eq!(lines[5]["rotation"], 90);
    let sound = ["stream", "kind", "codec", "language", "sample_rate", "channels"].map(|it| &lines[1]["tracks"][1][it]);
    assert_eq!(json!(sound), json!([1, "audio", "aac", "fra", 48000, 1]));
}

#[test]
fn it_tells_what_a_transcode_would_do_and_writes_nothing() {
    let studio = Studio::with_clip();
    studio.ffmpeg("-i in.mp4 -map 0 -map 0:v -c copy two.mkv");
    let plan = probe(&studio, "two.mkv").remove(0)["transcode"].take();
    let text = studio.vidlane("probe two.mkv").stdout;
    assert_eq!(studio.files(), ["in.mp4", "two.mkv"]);

    let done = studio.transcode("two.mkv -o out.mp4");
    for field in ["ok", "backend", "decoder", "encoder", "warnings"] {
        assert_eq!(plan[field], done[field], "{field}");
    }
    for words in
        ["320x240, 25 frames at 25 fps, 1.000 s", "1: audio aac, 48000 Hz", "encode   h264 with", "is left out"]
    {
        assert_eq!(text.matches(words).count(), 1, "{words}: {text}");
    }
}

#[test]
fn control_characters_stay_in_the_json_and_never_reach_a_terminal() {
    let studio = Studio::with_clip();
    let name = "a\u{1b}\u{7f}\u{9b}é.mp4";
    studio.write(name, studio.read("in.mp4"));
    let [json, text] = ["--json", ""].map(|form| studio.vidlane(&format!("probe --no-plan {form} {name}")).stdout);
    assert_eq!(lines_of(&json)[0]["input"], name);
    assert!(text.contains("é.mp4") && !(json + &text).contains(|it: char| it.is_control() && it != '\n'), "{text}");
}

#[test]
fn a_bad_file_is_reported_and_the_others_are_printed() {
    let studio = Studio::with_clip();
    studio.write("empty.mp4", "");
    let run = studio.vidlane("probe --json --no-plan empty.mp4 in.mp4 missing.mp4 . -");
    let lines = lines_of(&run.stdout);
    assert_eq!(json!(Vec::from_iter(lines.iter().map(|line| &line["ok"]))), json!([false, true, false, false, false]));
    assert!(lines[0]["input"] == "empty.mp4" && lines[0]["error"].as_str().unwrap().contains("it is empty"));
    assert!(run.status == Some(1) && run.stderr.ends_with("error: 4 of 5 files failed\n"), "{run:#?}");
    studio.vidlane("probe missing.mp4").assert_fails(1, "can't read missing.mp4");
}

#[test]
fn the_empty_chunks_of_an_avi_are_no_frames() {
    let studio = Studio::with_clip();
    studio.ffmpeg("-i in.mp4 -an -c copy in.avi");
    let line = &probe(&studio, "--no-plan in.avi")[0];
    assert_eq!(["frames", "fps", "duration"].map(|key| line[key].as_f64().unwrap()), [25.0, 25.0, 1.0]);
}
