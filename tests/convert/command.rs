//! A folder in which tests run `vidlane` and FFmpeg.

use std::fs;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

pub struct Studio(TempDir);

impl Studio {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    pub fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// Arguments are split at spaces.
    fn run(&self, program: &str, arguments: &str) -> Output {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace()).current_dir(self.0.path()).stdin(Stdio::null());
        command.output().unwrap_or_else(|error| panic!("can't run {program}: {error}"))
    }

    fn succeed(&self, program: &str, arguments: &str) -> Output {
        let output = self.run(program, arguments);
        assert!(output.status.success(), "{program} {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        output
    }

    /// Returns the standard output.
    pub fn ffmpeg(&self, arguments: &str) -> Vec<u8> {
        self.succeed("ffmpeg", &format!("-v error -y {arguments}")).stdout
    }

    /// These properties of a file's video, in ffprobe's order, with commas between them.
    pub fn probe(&self, name: &str, entries: &str) -> String {
        let arguments =
            format!("-v error -count_frames -select_streams v -show_entries stream={entries} -of csv=p=0 {name}");
        String::from_utf8(self.succeed("ffprobe", &arguments).stdout).unwrap().trim().trim_end_matches(',').to_owned()
    }

    /// Returns the standard output and the standard error.
    pub fn vidlane(&self, arguments: &str) -> [String; 2] {
        let Output { stdout, stderr, .. } = self.succeed(env!("CARGO_BIN_EXE_vidlane"), arguments);
        [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap())
    }

    /// Returns the warnings.
    pub fn transcode(&self, arguments: &str) -> String {
        let [_, warnings] = self.vidlane(&format!("transcode -q -y --backend cpu {arguments}"));
        warnings
    }

    /// Transcodes to planar frames, and returns them.
    pub fn frames(&self, arguments: &str) -> Vec<u8> {
        self.transcode(&format!("{arguments} -o frames.yuv"));
        self.read("frames.yuv")
    }

    /// Checks that a command is refused as wrong usage, with these words.
    pub fn assert_refused(&self, arguments: &str, words: &[&str]) {
        let output = self.run(env!("CARGO_BIN_EXE_vidlane"), arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(2), "{arguments}: {message}");
        assert!(words.iter().all(|word| message.contains(word)), "{arguments}: {message}");
    }
}

/// Samples of this depth, from bytes or little-endian words.
pub fn numbers(bytes: &[u8], depth: u8) -> Vec<u16> {
    match depth {
        8 => bytes.iter().map(|&byte| byte.into()).collect(),
        _ => bytes.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word)).collect(),
    }
}

/// In decibels.
pub fn psnr(a: &[u8], b: &[u8], depth: u8) -> f64 {
    assert_eq!(a.len(), b.len());
    let (a, b) = (numbers(a, depth), numbers(b, depth));
    let squares: f64 = a.iter().zip(&b).map(|(a, b)| f64::from(a.abs_diff(*b)).powi(2)).sum();
    10.0 * (f64::from((1 << depth) - 1).powi(2) * a.len() as f64 / squares).log10()
}
