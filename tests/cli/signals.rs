//! Being interrupted leaves no half-written file.

use std::io::Write;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::studio::*;
use crate::support::wait::wait_until;

#[test]
fn a_signal_removes_the_unfinished_file_even_while_the_input_is_stalled() {
    let studio = Studio::new();
    let stream = studio.ffmpeg("-f lavfi -i testsrc2=s=64x64:r=25:d=8 -f yuv4mpegpipe -");
    let raw = "--input-format gray --input-size 64x64";
    for (signal, options) in [(Signal::INT, ""), (Signal::INT, raw), (Signal::TERM, raw)] {
        studio.write("out.mp4", "earlier");
        let mut command = studio.command(program(), &format!("transcode - -o out.mp4 -y {options}"));
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // The pipe stays open, so the transcode can't end by itself.
        let mut pipe = child.stdin.take().unwrap();
        pipe.write_all(&stream).unwrap();
        wait_until(|| {
            assert_eq!(child.try_wait().unwrap(), None);
            studio.files().len() >= 2
        });

        kill_process(Pid::from_child(&child), signal).unwrap();
        Run::from(child.wait_with_output().unwrap()).assert_fails(130, "stopped before the end");
        assert_eq!((studio.files(), studio.read("out.mp4")), (vec!["out.mp4".to_owned()], b"earlier".to_vec()));
    }
}
