//! A running recorder, and ways to read what it wrote.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::process::Signal;
use serde_json::Value;

use crate::support::disk::Disk;
use crate::support::process::Background;
use crate::support::studio::*;
use crate::support::wait::wait_within;

pub struct Recorder<'a> {
    pub process: Background,
    studio: &'a Studio,
    address: String,
}

/// Whether `scripts/soak` runs the tests: at full size, and with the time limits that a loaded machine can't keep.
pub fn is_soak() -> bool {
    env::var_os("VIDLANE_SOAK").is_some()
}

/// Returns how long it took.
#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) -> Duration {
    let started = Instant::now();
    wait_within(90, || holds().then(|| started.elapsed()))
}

/// Records into `out`.
pub fn record(studio: &Studio, arguments: &str) -> Command {
    let mut command = studio.command(program(), &format!("record -o out --json {arguments}"));
    for variable in ["http_proxy", "https_proxy", "HTTPS_PROXY"] {
        command.env_remove(variable);
    }
    command
}

/// Runs a recording that ends by itself and must succeed, and returns each camera's JSON.
#[track_caller]
pub fn run(command: &mut Command) -> Vec<Value> {
    summaries(&Run::of(command))
}

#[track_caller]
fn summaries(run: &Run) -> Vec<Value> {
    assert_eq!(run.status, Some(0), "{run:#?}");
    let cameras = lines_of(&run.stdout);
    for camera in &cameras {
        assert_eq!(
            camera["offered"],
            ["frames", "dropped", "failed", "idle"].map(|key| count(camera, key)).iter().sum::<u64>()
        );
    }
    cameras
}

#[track_caller]
pub fn count(camera: &Value, key: &str) -> u64 {
    camera[key].as_u64().unwrap()
}

/// A line of the log, which must start with a time.
#[track_caller]
pub fn without_time(line: &str) -> &str {
    let (time, rest) = line.split_once(' ').expect(line);
    humantime::parse_rfc3339(time).expect(line);
    rest
}

impl<'a> Recorder<'a> {
    pub fn start(studio: &'a Studio, arguments: &str) -> Self {
        Self::spawn(studio, &mut record(studio, arguments))
    }

    pub fn spawn(studio: &'a Studio, command: &mut Command) -> Self {
        let log = fs::File::create(studio.path("log")).unwrap();
        let process = Background::start(command.args(["--metrics", "0"]).stdout(Stdio::piped()).stderr(log));
        let mut recorder = Self { process, studio, address: String::new() };
        recorder.find_address(1);
        recorder
    }

    /// Waits for the server of the process's first life, or a later one.
    pub fn find_address(&mut self, life: usize) {
        wait_until(|| {
            assert_eq!(self.process.try_wait().unwrap(), None, "{}", self.log());
            let address = |rest: &str| Some(rest.split_once("/metrics\n")?.0.to_owned());
            self.address = self.log().split("metrics at http://").nth(life).and_then(address).unwrap_or_default();
            !self.address.is_empty()
        });
    }

    pub fn address(&self) -> &str {
        &self.address
    }

    pub fn log(&self) -> String {
        String::from_utf8(self.studio.read("log")).unwrap()
    }

    /// The status and the body.
    pub fn get(&self, path: &str) -> (u16, String) {
        let mut server = TcpStream::connect(&self.address).unwrap();
        let mut answer = String::new();
        server.write_all(format!("GET {path} HTTP/1.1\r\nHost: recorder\r\n\r\n").as_bytes()).unwrap();
        server.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    pub fn metric(&self, name: &str, camera: &str) -> u64 {
        let metrics = self.get("/metrics").1;
        let start = format!("vidlane_{name}{{camera=\"{camera}\"}} ");
        metrics.lines().find_map(|line| line.strip_prefix(&start)).expect(name).parse().unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str, camera: &str, least: u64) -> Duration {
        wait_until(|| self.metric(name, camera) >= least)
    }

    /// Waits until so many more frames have come.
    #[track_caller]
    pub fn wait_for_frames(&self, camera: &str, frames: u64) -> Duration {
        self.wait_for("frames_offered_total", camera, self.metric("frames_offered_total", camera) + frames)
    }

    #[track_caller]
    pub fn wait_to_say(&self, words: &str) {
        wait_until(|| self.log().contains(words));
    }

    pub fn signal(&self, signal: Signal) {
        self.process.signal(signal);
    }

    /// Ends it with SIGTERM, which must go well, and returns each camera's JSON.
    #[track_caller]
    pub fn stop(&mut self) -> Vec<Value> {
        self.signal(Signal::TERM);
        self.finish()
    }

    #[track_caller]
    pub fn finish(&mut self) -> Vec<Value> {
        wait_until(|| self.process.try_wait().unwrap().is_some());
        let stdout = std::io::read_to_string(self.process.stdout.take().unwrap()).unwrap();
        summaries(&Run { status: self.process.wait().unwrap().code(), stdout, stderr: self.log() })
    }
}

impl Drop for Recorder<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("The recorder said:\n{}", self.log());
        }
    }
}

/// FFmpeg's input of 25 frames a second, whose stripes show their numbers as a test pattern's do.
pub fn numbered(size: &str, seconds: f64) -> String {
    let stripes = r"geq=lum=16+219*mod(floor(N/pow(2\,31-X))\,2):cb=128:cr=128";
    format!("-f lavfi -i nullsrc=s=32x2:r=25:d={seconds},format=yuv420p,{stripes},scale={size}:flags=neighbor,setsar=1")
}

/// A numbered clip for an RTSP camera, with B-frames and a keyframe each second. `more` is for FFmpeg.
pub fn clip(studio: &Studio, name: &str, size: &str, seconds: f64, more: &str) -> PathBuf {
    studio.ffmpeg(&format!(
        "{} {more} -c:v libx264 -preset veryfast -g 25 -sc_threshold 0 -threads 1 {name}",
        numbered(size, seconds)
    ));
    studio.path(name)
}

/// A camera's segments, oldest first, as paths from the studio.
pub fn segments(studio: &Studio, camera: &str) -> Vec<String> {
    let names =
        fs::read_dir(studio.path("out")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let is_segment = |name: &String| name.starts_with(&format!("{camera}_")) && !name.ends_with(".csv");
    let mut paths: Vec<_> = names.filter(is_segment).map(|name| format!("out/{name}")).collect();
    paths.sort_by_key(|path| path.rsplit('_').next().unwrap().to_owned());
    paths
}

/// The number in each of a file's pictures. It must decode with no complaint.
pub fn numbers_in(studio: &Studio, file: &str) -> Vec<u64> {
    let rows = studio.frames(&format!("{file} -vf crop=iw:4:0:0,scale=32:1:flags=area -enc_time_base -1"), "gray");
    rows.chunks(32).map(|row| row.iter().fold(0, |number, &stripe| 2 * number + u64::from(stripe > 128))).collect()
}

/// The stretches of consecutive numbers in all of a camera's segments, each as its first and last.
pub fn stretches(studio: &Studio, camera: &str) -> Vec<(u64, u64)> {
    let numbers: Vec<_> = segments(studio, camera).iter().flat_map(|file| numbers_in(studio, file)).collect();
    numbers.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect()
}

/// Checks that the files hold every frame from the camera's first, and as many as the recorder has counted.
#[track_caller]
pub fn assert_whole(studio: &Studio, camera: &Value) {
    let found = stretches(studio, camera["name"].as_str().unwrap());
    // The camera may have been cut off between a frame and the B-frames before it.
    let total: u64 = found.iter().map(|(first, last)| last - first + 1).sum();
    assert!(found[0].0 == 0 && total - found[0].1 <= 4, "{found:?} from {camera}");
    assert_eq!((total, count(camera, "offered")), (count(camera, "frames"), total), "{camera}");
}

/// Builds a library for LD_PRELOAD.
pub fn preload(studio: &Studio, name: &str, source: &str) -> PathBuf {
    studio.write(&format!("{name}.c"), source);
    let built = Run::of(&mut studio.command("cc", &format!("-shared -fPIC -Wall -o {name}.so {name}.c -ldl")));
    assert_eq!((built.status, &*built.stderr), (Some(0), ""));
    studio.path(&format!("{name}.so"))
}

/// Puts `out` on a disk that can fail.
pub fn disk_for(studio: &Studio) -> Disk {
    let disk = Disk::new();
    let _ = fs::remove_file(studio.path("out"));
    std::os::unix::fs::symlink(disk.data(), studio.path("out")).unwrap();
    disk
}
