//! Crash-safe recordings from an encoder that holds pictures and reorders them.

use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use vidlane::{Frame, Output, SegmentFormat, Segments};

use crate::holder::holding;
use crate::shelf::*;
use crate::sound::{hum, with_mono};
use crate::support::rig::*;
use crate::support::wait::wait_until;

/// The camera runs for 130 frames' time, pauses until 260, and runs until 340.
fn is_filmed(step: u64) -> bool {
    !(130..260).contains(&step)
}

/// Whole milliseconds, which Matroska keeps, and up to 8 of them late.
fn micros_of(step: u64) -> i64 {
    step as i64 * STEP + (step * step % 9) as i64 * 1000
}

#[track_caller]
fn assert_holds_every_frame_at_its_time(folder: &Path, filmed: &[u64]) {
    let by_file = numbers_by_file(folder);
    assert_eq!(by_file.concat(), filmed, "{folder:?}");
    assert_eq!(logged_as_encoded(folder, &by_file), filmed, "{folder:?}");
    for (path, steps) in videos_in(folder).iter().zip(&by_file) {
        let times = picture_times(path);
        let stored: Vec<_> = times.iter().map(|time| ((time - times[0]) * 1e3).round() as i64).collect();
        let wanted: Vec<_> = steps.iter().map(|&step| (micros_of(step) - micros_of(steps[0])) / 1000).collect();
        assert_eq!(stored, wanted, "{path:?}");
    }
}

#[test]
fn frames_times_logs_and_sound_are_whole_across_cuts_and_a_pause() {
    let root = tempfile::tempdir().unwrap();
    let folders = ["a", "b", "c", "d", "e"].map(|name| root.path().join(name));
    folders.iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    let outputs = [
        Output::segments(seconds(&folders[0]).format(SegmentFormat::Matroska)),
        Output::segments(Segments::new(&folders[1], "cam").length(2 * SECOND)),
        Output::file(folders[2].join("cam.mp4")),
        Output::file(folders[3].join("cam.mkv")),
        Output::file(folders[4].join("cam.ts")),
    ];
    let (feed, pipeline) = start_wired(with_mono(), outputs.map(|output| holding(output.frame_log(true))));

    let start = Instant::now();
    for step in 0..340 {
        thread::sleep(Duration::from_micros(step * STEP as u64).saturating_sub(start.elapsed()));
        feed.push_sound(&hum(), step as i64 * STEP).unwrap();
        if is_filmed(step) {
            feed.push(Frame::packed(&drawn(step), STRIDE, micros_of(step)).id(step)).unwrap();
        }
        if step == 259 {
            // No frame has come to push the last ones out.
            wait_until(|| pipeline.stats().outputs.iter().all(|output| output.encoded == 130));
        }
    }
    let stats = pipeline.finish().unwrap();

    let filmed: Vec<_> = (0..340).filter(|&step| is_filmed(step)).collect();
    folders.iter().for_each(|folder| assert_holds_every_frame_at_its_time(folder, &filmed));
    assert!(stats.outputs.iter().all(|output| output.sound_dropped == 0), "{stats:#?}");

    // At 8 samples a millisecond, each segment has the sound from its first picture to the next segment's.
    let samples = videos_in(&folders[0]).into_iter().map(|path| run("ffmpeg", &path, "-f s16le -").len() as i64 / 2);
    let cuts = [0, 50, 100, 260, 300].map(micros_of).into_iter().chain([340 * STEP]).collect::<Vec<_>>();
    let wanted: Vec<_> = cuts.windows(2).map(|cut| (cut[1] - cut[0]) * 8 / 1000).collect();
    assert_eq!(samples.collect::<Vec<_>>(), wanted);
}

/// With no sound between them, each fragment of an MP4 file starts with a picture.
#[test]
fn uneven_times_are_kept_from_fragment_to_fragment() {
    let folder = tempfile::tempdir().unwrap();
    let (feed, pipeline) = start_wired(input(), [holding(Output::file(folder.path().join("a.mp4")).frame_log(true))]);
    let filmed = [0, 1, 2, 3, 4, 6, 9, 13, 18, 19, 20, 21, 22, 150, 151, 152, 153, 154, 160, 161, 162];
    for burst in [0..9, 9..15, 15..19, 19..21] {
        for &step in &filmed[burst.clone()] {
            feed.push(Frame::packed(&drawn(step), STRIDE, micros_of(step)).id(step)).unwrap();
        }
        wait_until(|| pipeline.stats().outputs[0].encoded == burst.end as u64);
    }
    pipeline.finish().unwrap();
    assert_holds_every_frame_at_its_time(folder.path(), &filmed);
}

#[test]
fn a_plain_files_encoder_keeps_its_pictures() {
    let folder = tempfile::tempdir().unwrap();
    let outputs =
        [Output::file(folder.path().join("a.mp4")), Output::file(folder.path().join("b.mp4")).crash_safe(true)];
    let (feed, pipeline) = start_wired(input(), outputs.map(holding));
    (0..10).for_each(|number| push(&feed, number).unwrap());
    wait_until(|| pipeline.stats().outputs[1].encoded == 10);
    assert_eq!(pipeline.stats().outputs[0].encoded, 0);
    assert_counts(&pipeline.finish().unwrap(), 10, &[(10, 0, 0); 2]);
}
