//! Passwords reach the camera, and nothing else.

use std::fs;
use std::io::Write;

use crate::mjpeg;
use crate::recorder::*;
use crate::support::rtsp::RtspServer;
use crate::support::studio::*;

/// In every password here, so that it shows however the rest is escaped.
const SECRET: &str = "hunter2";

#[test]
fn no_log_metric_error_or_file_has_a_password() {
    let studio = Studio::new();
    let awkward = "hunter2 @/#?+hunter2";
    let rtsp = RtspServer::camera(&clip(&studio, "clip.mkv", "128x64", 90.0, ""), &["--login", "admin", awkward]);
    let viewer = RtspServer::receiver(&studio.path("viewer.h264"), &["--login", "admin", "another"]);
    let jpegs = mjpeg::jpegs(&studio, "128x64", 10);
    let http = mjpeg::camera(move |_, request, client| {
        // This is admin:hunter2.
        if request.contains("Authorization: Basic YWRtaW46aHVudGVyMg==") {
            return mjpeg::send(client, jpegs.iter().map(|jpeg| mjpeg::part(jpeg)));
        }
        // Some cameras repeat the request in their answer.
        let status = if request.contains("pwd=") { "404" } else { "401" };
        let reason = request.lines().next().unwrap_or_default();
        write!(client, "HTTP/1.1 {status} {reason}\r\nWWW-Authenticate: Basic realm=\"camera\"\r\n\r\n")
    });
    let sources = [
        rtsp.url_with(&format!("admin:{awkward}")),
        format!("http://admin:hunter2@{http}/video"),
        rtsp.url_with("admin:hunter2"),
        rtsp.url().replace("stream", "user=admin&password=hunter2&channel=1"),
        format!("http://{http}/video?user=admin&pwd=hunter2"),
        format!("rtsps://admin:hunter2@{http}/"),
    ];
    let list = sources.iter().map(|source| format!("[[camera]]\nsource = '{source}'\n")).collect::<String>();
    let live = format!("[[camera]]\nsource = 'test:128x64'\nlive = '{}'\n", viewer.url_with("admin:hunter2"));
    studio.write("cameras.toml", format!("frame-log = true\ntimeout = 2\n{list}{live}"));

    let mut recorder = Recorder::start(&studio, "--config cameras.toml -vv --trace trace.json");
    for camera in ["cam1", "cam2"] {
        recorder.wait_for_frames(camera, 5);
    }
    for words in [
        "cam3: it refused the login",
        "cam4: it has no such",
        "cam5: it has no such",
        "cam6: ",
        "trying again until it works",
    ] {
        recorder.wait_to_say(words);
    }
    let mut seen = vec![recorder.get("/metrics").1, recorder.get("/health").1];
    seen.extend(recorder.stop().iter().map(ToString::to_string));
    seen.extend([recorder.log(), format!("{:?}", studio.vidlane("record --config cameras.toml -o out --dry-run"))]);
    assert!(recorder.log().contains("FFmpeg: ") && recorder.log().contains("rtsp://***@127.0.0.1"));

    let files = fs::read_dir(studio.path("out")).unwrap().map(|entry| entry.unwrap().path());
    for path in files.chain([studio.path("trace.json")]) {
        seen.extend([path.display().to_string(), String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned()]);
    }
    for line in seen.iter().flat_map(|text| text.lines()) {
        assert!(!line.contains(SECRET), "{line}");
    }
}

#[test]
fn no_slip_of_the_hand_shows_a_password() {
    let studio = Studio::new();
    let url = "rtsp://admin:hunter2@127.0.0.1/stream";
    let mut runs = Vec::from(
        [
            format!("record --size {url} test: -o out"),
            format!("record --codec={url} test: -o out"),
            format!("record --encoder {url} test: -o out"),
            format!("record --input-format {url} - -o out"),
            format!("record test: -o {url}"),
            format!("record --config {url}"),
            format!("recrod {url}"),
            format!("doctor {url}"),
            "record admin:hunter2@127.0.0.1/stream -o out".into(),
            "record --size admin:hunter2@127.0.0.1/stream test: -o out".into(),
            "record rtps://admin:hunter2@127.0.0.1/stream -o out".into(),
            "record rtsp://admin:hunter2 -o out".into(),
            "record test: -o out --live admin:hunter2@127.0.0.1/stream".into(),
        ]
        .map(|arguments| studio.vidlane(&format!("{arguments} --dry-run"))),
    );
    for line in [
        "source = URL",
        "source = 'URL",
        "source = \"URL\\q\"",
        "sorce = 'URL'",
        "'URL' = 1",
        "name = 'URL'\nsource = 'test:'",
    ] {
        studio.write("cameras.toml", format!("[[camera]]\n{}\n", line.replace("URL", url)));
        runs.push(studio.vidlane("record --config cameras.toml -o out --dry-run"));
    }
    for run in runs {
        assert!(matches!(run.status, Some(1 | 2)) && !format!("{run:?}").contains(SECRET), "{run:#?}");
    }
    assert_eq!(studio.files(), ["cameras.toml"]);
}
