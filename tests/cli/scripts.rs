//! What a script reads: the progress on standard error, and the facts of the result.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::studio::*;

#[test]
fn progress_comes_while_the_input_stalls_and_ends_with_the_total() {
    let studio = Studio::new();
    let arguments = "transcode - --input-format gray --input-size 16x16 -o out.y4m --backend cpu --progress json";
    let mut child = studio.command(program(), arguments).stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let errors = BufReader::new(child.stderr.take().unwrap());
    let mut lines = errors.lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());

    let mut input = child.stdin.take().unwrap();
    input.write_all(&[90; 16 * 16 * 5]).unwrap();
    let [first, second] = [(); 2].map(|()| lines.next().unwrap());
    assert_eq!([&first["done"], &second["done"], &second["percent"]], [&json!(false), &json!(false), &Value::Null]);
    assert!(first["seconds"].as_f64() >= Some(1.0) && second["seconds"].as_f64() >= Some(2.0), "{first} {second}");

    drop(input);
    let last = lines.last().unwrap();
    assert_eq!([&last["done"], &last["frames"], &last["percent"]], [&json!(true), &json!(5), &json!(100.0)]);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_batchs_progress_counts_all_its_files() {
    let studio = Studio::with_clip();
    studio.write("again.mp4", studio.read("in.mp4"));
    let run = studio.vidlane("transcode in.mp4 again.mp4 -o out --progress json --json");
    let last = lines_of(&run.stderr).pop().unwrap();
    assert_eq!(["frames", "files_done", "files"].map(|field| &last[field]), [50, 2, 2]);
    assert_eq!(last["percent"], 100.0);
    for (line, name) in lines_of(&run.stdout).iter().map(|line| (line, line["output"].as_str().unwrap())) {
        assert_eq!(line["bytes"], studio.read(name).len());
    }
}

#[test]
fn a_result_has_the_size_and_length_of_what_was_written() {
    let studio = Studio::with_clip();
    for (arguments, width, height, seconds) in [
        ("-o part.mkv --rotate 90 --size 120p --start 0.2 --duration 0.4", 120, 160, 0.4),
        ("-o ladder.m3u8 --ladder 60p,120p", 160, 120, 1.0),
        ("-o bare.y4m --fps 5", 320, 240, 1.0),
    ] {
        let result = studio.transcode(&format!("in.mp4 {arguments}"));
        let files = result["files"].as_array().unwrap().iter();
        assert_eq!(result["bytes"], files.map(|name| studio.read(name.as_str().unwrap()).len()).sum::<usize>());
        assert_eq!([&result["width"], &result["height"]], [width, height]);
        assert!((result["duration"].as_f64().unwrap() - seconds).abs() < 0.03, "{result}");
    }
}

#[test]
fn the_bytes_that_go_into_a_pipe_are_counted() {
    let studio = Studio::with_clip();
    assert!(studio.command("mkfifo", "out.ts").status().unwrap().success());
    let reader = studio.command("cat", "out.ts").stdout(Stdio::piped()).spawn().unwrap();
    let reading = std::thread::spawn(|| reader.wait_with_output().unwrap().stdout.len());
    assert_eq!(studio.transcode("in.mp4 -o out.ts")["bytes"], reading.join().unwrap());
}

#[test]
fn an_option_of_ffmpegs_that_begins_with_h_is_no_call_for_help() {
    let studio = Studio::new();
    for (option, advice) in [("-hide_banner", "use -q"), ("-hwaccel cuda", "--decoder"), ("-vn", "has video")] {
        let run = studio.vidlane(&format!("transcode {option} in.mp4 -o out.mp4"));
        assert!(run.status == Some(2) && run.stderr.contains(advice), "{run:#?}");
    }
}
