//! A bad job is set aside, and takes no other with it.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use super::rig::*;
use crate::support::studio::lines_of;
use crate::support::wait::wait_until;

#[test]
fn a_job_that_fails_three_times_is_set_aside_and_can_be_listed() {
    let rig = Rig::new();
    let mut worker = rig.worker("");
    rig.clip("nas/in/good.y4m", 5, 1);
    rig.studio.write("nas/in/bad.mp4", "");

    let (status, lines) = rig.submit("nas/in -o nas/out");
    assert_failed(&lines[0], "bad.mp4: it is empty");
    assert!(status == Some(1) && lines[0]["failed_attempts"] == 3 && lines[1]["ok"] == true, "{lines:#?}");
    assert!(lines[0]["backend"].is_string() && lines[0]["files"][0] == lines[0]["output"], "{lines:#?}");
    assert_eq!(worker.terminate().stderr.matches("is handed back").count(), 2);
    assert_eq!(rig.studio.names_in("nas/out"), ["good.mp4"]);

    assert_eq!(lines_of(&rig.run("submit --failed --json").stdout), lines[..1]);
    assert!(rig.run("submit --failed --forget").stdout.ends_with("nas/in/bad.mp4: it is empty\n"));
    assert_eq!(rig.run("submit --failed").stdout, "");
}

#[test]
fn after_a_gpu_fault_jobs_run_alone_and_only_that_counts() {
    let rig = Rig::new();
    // The first never gets to its second frame, so it is running when the second faults at its twentieth.
    let innocent = rig.endless_clip("nas/innocent.raw");
    rig.clip("nas/guilty.y4m", 40, 1);
    let mut first =
        rig.start(&mut rig.command(&format!(
            "submit nas/innocent.raw -o nas/out {RAW} --fps 0.001 --input-rate 100000 --wait --json"
        )));
    let worker = rig.start(rig.command("worker --root nas --jobs 2").env("VIDLANE_TEST_FAULT_AFTER", "20"));
    worker.wait_for_draft();
    let mut second = rig.start(&mut rig.command("submit nas/guilty.y4m -o nas/out --wait --json"));
    worker.wait_to_say("restarting");
    innocent.set_len(16 * 16 * 10).unwrap();

    let [innocent, guilty] = [first.end(), second.end()].map(|run| lines_of(&run.stdout).remove(0));
    assert!(innocent["ok"] == true && innocent["failed_attempts"] == 0, "{innocent:#}");
    assert_failed(&guilty, "the GPU faulted");
    // One fault in company and three alone, and the worker lives on.
    wait_until(|| worker.said().matches("taking jobs from").count() == 5);
    assert!(worker.said().contains("innocent.raw is handed back"));
    assert_eq!(rig.studio.names_in("nas/out"), ["innocent.mp4"]);
}

#[test]
fn a_job_whose_workers_keep_dying_is_set_aside() {
    let rig = Rig::new();
    rig.endless_clip("nas/deadly.raw");
    let mut submit = rig.start(&mut rig.command(&format!("submit nas/deadly.raw -o nas/out {RAW} --wait --json")));
    // Twice in what might be company, and three times alone.
    for _ in 0..5 {
        rig.worker("--claim 2").wait_for_draft();
    }
    let _worker = rig.worker("");
    assert_failed(&lines_of(&submit.end().stdout)[0], "its worker died");
    assert_eq!(rig.studio.names_in("nas/out"), [""; 0]);
}

/// Any NATS client can submit, so the worker relies on no check of `vidlane submit`'s.
#[test]
fn messages_from_another_client_are_done_or_refused() {
    let rig = Rig::new();
    let mut worker = rig.worker("--jobs 2");
    rig.clip("nas/a.y4m", 5, 1);
    let nas = rig.studio.path("nas").display().to_string();
    let job = |output: &str, options: &str| {
        format!(r#"{{"version":1,"input":"{nas}/a.y4m","output":"{nas}/{output}","options":[{options}]}}"#)
    };
    let refused = [
        (job("b.mkv", r#""--encoder-option=x264-params=dump-yuv=dump""#), "`dump-yuv` touches no file"),
        (job("c.mkv", r#""--trace=trace.json""#), "unexpected argument '--trace'"),
        (job("../d.mkv", ""), "outside the worker's roots"),
        (job("a.y4m", r#""-y""#), "never overwritten"),
        (r#"{"version":2}"#.into(), "version 2"),
        ("?".into(), "can't be read"),
    ];

    let mut client = TcpStream::connect(("127.0.0.1", rig.port)).unwrap();
    write!(client, "CONNECT {{\"verbose\":false}}\r\n").unwrap();
    let good = job("a.mkv", r#""--size=24p""#);
    for (number, message) in refused.iter().map(|(message, _)| message).chain([&good]).enumerate() {
        write!(client, "PUB vidlane.jobs.mine.{number} {}\r\n{message}\r\n", message.len()).unwrap();
    }
    write!(client, "PING\r\n").unwrap();
    assert!(BufReader::new(client).lines().any(|line| line.unwrap() == "PONG"));

    wait_until(|| worker.printed().lines().count() == refused.len() + 1);
    worker.terminate();
    let mut lines = lines_of(&rig.run("submit --failed --json").stdout);
    lines.sort_by_key(|line| line["job"].to_string());
    assert_eq!(lines.len(), refused.len());
    lines.iter().zip(refused).for_each(|(line, (_, words))| assert_failed(line, words));
    assert_eq!(rig.studio.of_streams("nas/a.mkv", "height"), ["24"]);
    assert_eq!(rig.studio.names_in("nas"), ["a.mkv", "a.y4m"]);
    assert!(!rig.studio.files().iter().any(|name| ["dump", "trace.json", "d.mkv"].contains(&name.as_str())));
}
