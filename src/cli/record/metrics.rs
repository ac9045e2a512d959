//! The server for `GET /metrics` and `GET /health`. The metrics' names and labels must stay as they are.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::error::Result;
use crate::os;
use crate::record::{CameraReport, CameraState, Loss, Roster};

/// More clients at once are turned away, so that they can't use up the recorder's threads and descriptors.
const MOST_CLIENTS: usize = 32;
const LONGEST_REQUEST: u64 = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(5);

type Measure = fn(&CameraReport) -> u64;

/// A name that ends in `_total` is a counter, and any other a gauge.
const PER_CAMERA: &[(&str, &str, Measure)] = &[
    ("camera_up", "1 while frames come and are written.", |it| (it.state() == CameraState::Recording).into()),
    ("frames_offered_total", "Frames offered to the pipeline.", |it| it.offered),
    ("frames_encoded_total", "Frames that are safe on disk.", |it| it.encoded),
    ("frames_dropped_total", "Frames that the pipeline refused.", |it| it.dropped),
    ("frames_failed_total", "Frames that an error or a full disk kept from the file.", |it| it.failed),
    ("frames_idle_total", "Frames that belonged to no event.", |it| it.idle),
    ("frames_in_flight", "Frames on their way to the disk.", |it| it.in_flight),
    ("frames_damaged_total", "Frames that were recorded though they came with errors.", |it| it.damaged),
    ("sound_samples_lost_total", "Samples of sound that were not recorded.", |it| it.lost_samples),
    ("video_bytes_total", "The size of the encoded frames.", |it| it.bytes),
    ("segments_total", "Segments begun.", |it| it.files),
    ("connections_total", "Connections that gave a frame.", |it| it.connections),
    ("pipeline_failures_total", "Pipelines that failed, or could not start.", |it| it.failures),
    ("live_outputs_down", "Live targets that can't be reached.", |it| it.live_outages),
    ("live_missed_packets_total", "Packets that live targets missed.", |it| it.missed_live),
];

/// Answers one request on each connection, for as long as the process lives.
pub fn serve(listener: TcpListener, cameras: Roster, restarts: u64) -> Result<()> {
    // Each client's thread holds a reference, which counts them.
    let shared = Arc::new(cameras);
    os::spawn("vidlane-metrics", move || {
        for client in listener.incoming() {
            match client {
                Ok(client) if Arc::strong_count(&shared) <= MOST_CLIENTS => {
                    let cameras = shared.clone();
                    let _ = os::spawn("vidlane-client", move || answer(&client, &cameras, restarts));
                }
                Ok(_) => {}
                // Most likely there are no descriptors left for now.
                Err(_) => thread::sleep(Duration::from_millis(100)),
            }
        }
    })?;
    Ok(())
}

fn answer(mut client: &TcpStream, cameras: &Roster, restarts: u64) -> io::Result<()> {
    client.set_read_timeout(Some(TIMEOUT))?;
    client.set_write_timeout(Some(TIMEOUT))?;
    // Closing with headers unread would reset the connection.
    let mut lines = BufReader::new(client.take(LONGEST_REQUEST)).split(b'\n');
    let request = String::from_utf8_lossy(&lines.next().transpose()?.unwrap_or_default()).into_owned();
    while lines.next().transpose()?.is_some_and(|header| !header.trim_ascii().is_empty()) {}

    let mut words = request.split([' ', '?']);
    let method = words.next().unwrap_or_default();
    let path = words.next().unwrap_or_default();
    let reports: Vec<_> = cameras.channels().iter().map(|camera| camera.report()).collect();
    let (status, body) = match path {
        _ if !["GET", "HEAD"].contains(&method) => ("405 Method Not Allowed", String::new()),
        "/metrics" => ("200 OK", metrics(&reports, restarts)),
        "/health" => health(&reports),
        _ => ("404 Not Found", "There are /metrics and /health.\n".into()),
    };
    let headers = [
        "Content-Type: text/plain; version=0.0.4; charset=utf-8",
        "X-Content-Type-Options: nosniff",
        "Allow: GET, HEAD",
        "Connection: close",
    ];
    let head = format!("HTTP/1.1 {status}\r\n{}\r\nContent-Length: {}\r\n\r\n", headers.join("\r\n"), body.len());
    client.write_all((head + if method == "HEAD" { "" } else { &body }).as_bytes())
}

/// In Prometheus's text format.
fn metrics(reports: &[CameraReport], restarts: u64) -> String {
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: &mut dyn Iterator<Item = (String, u64)>| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        text += &format!("# HELP vidlane_{name} {help}\n# TYPE vidlane_{name} {kind}\n");
        text.extend(samples.map(|(labels, value)| format!("vidlane_{name}{labels} {value}\n")));
    };
    // A name can't hold the other characters that a label must escape.
    let camera = |report: &CameraReport| format!("camera=\"{}\"", report.name.replace('"', "\\\""));
    for (name, help, measure) in PER_CAMERA {
        family(name, help, &mut reports.iter().map(|report| (format!("{{{}}}", camera(report)), measure(report))));
    }
    let mut lost = reports.iter().flat_map(|report| {
        Loss::NAMES.map(|cause| format!("{{{},cause=\"{cause}\"}}", camera(report))).into_iter().zip(report.lost)
    });
    family("frames_lost_total", "Frames that never reached the pipeline.", &mut lost);
    family("restarts_total", "Restarts after a GPU fault.", &mut [(String::new(), restarts)].into_iter());
    text
}

/// The status, which says whether every camera is recording or has ended, and a line on each.
fn health(reports: &[CameraReport]) -> (&'static str, String) {
    let line = |report: &CameraReport| {
        let trouble = report.trouble().map(|trouble| format!(": {trouble}")).unwrap_or_default();
        format!("{}: {}{trouble}\n", report.name, report.state())
    };
    let is_well = reports.iter().all(|report| matches!(report.state(), CameraState::Recording | CameraState::Ended));
    (if is_well { "200 OK" } else { "503 Service Unavailable" }, reports.iter().map(line).collect())
}
