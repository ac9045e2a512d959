//! A real RTSP server, GStreamer's, in a process of its own on loopback. `scripts/test` installs it.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::process::Background;

/// The system's own, as only that one finds the system's GStreamer.
const PYTHON: &str = "/usr/bin/python3";

pub struct RtspServer {
    arguments: Vec<String>,
    port: u16,
    process: Background,
}

impl RtspServer {
    /// Plays a Matroska file of H.264 to each client, from its start and in real time.
    ///
    /// The options are `--sound aac|alaw`, if the file's sound is to be sent, and `--login USER PASSWORD`.
    pub fn camera(clip: &Path, options: &[&str]) -> Self {
        Self::new("camera", clip, options)
    }

    /// Appends the H.264 that is published to it to a file, as a bare stream. With `--sound aac`, it expects sound too.
    pub fn receiver(file: &Path, options: &[&str]) -> Self {
        Self::new("receiver", file, options)
    }

    fn new(role: &str, file: &Path, options: &[&str]) -> Self {
        let arguments: Vec<_> = [role, file.to_str().unwrap()].iter().chain(options).map(|&it| it.into()).collect();
        let (process, port) = start(&arguments, 0);
        Self { arguments, port, process }
    }

    pub fn url(&self) -> String {
        format!("rtsp://127.0.0.1:{}/stream", self.port)
    }

    /// With a login such as `user:password`.
    pub fn url_with(&self, login: &str) -> String {
        self.url().replace("://", &format!("://{login}@"))
    }

    /// Its connections stay open, and nothing comes through them.
    pub fn freeze(&self) {
        self.process.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.process.signal(Signal::CONT);
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    /// Starts it afresh on the same port, and returns once it listens.
    pub fn restart(&mut self) {
        self.kill();
        (self.process, _) = start(&self.arguments, self.port);
    }
}

fn start(arguments: &[String], port: u16) -> (Background, u16) {
    let mut command = Command::new(PYTHON);
    command.args(["-c", include_str!("rtsp.py"), "--port", &port.to_string()]).args(arguments);
    let mut process = Background::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()));
    let mut line = String::new();
    BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let port = line.trim().parse().expect("the RTSP server starts (scripts/test installs what it needs)");
    (process, port)
}
