//! The frame log, checked against the video and against what the caller was told.

use std::collections::HashMap;

use vidlane::{Frame, Output, Refused};

use crate::shelf::*;
use crate::support::rig::*;

#[test]
fn each_reordered_picture_is_where_its_line_says() {
    let folder = tempfile::tempdir().unwrap();
    record(Output::segments(seconds(folder.path())).frame_log(true).b_frames(3), 1000..1120);
    assert_eq!(logged_as_encoded(folder.path(), &numbers_by_file(folder.path())), counting(1000..1120));
    for row in rows_in(folder.path()) {
        let id = row.id.unwrap() as i64;
        assert_eq!((row.time, row.offset, row.frames), (Some(id * STEP), Some(id % 50 * STEP), 1));
    }
}

#[test]
fn under_overload_every_offered_frame_has_its_line_and_its_own_time() {
    let folder = tempfile::tempdir().unwrap();
    let output = Output::file(folder.path().join("a.mkv")).frame_log(true);
    let (feed, pipeline) = try_start(input().queue_depth(2), [output]).unwrap();
    // The clock is reset now and then.
    let time_of = |id: u64| id as i64 % 700 * STEP;
    let mut told = HashMap::new();
    for id in 0..3000 {
        let picture = &drawn(id)[..if id % 100 == 7 { 10 } else { 2 * WIDTH * HEIGHT }];
        let fate = match feed.try_push(Frame::packed(picture, STRIDE, time_of(id)).id(id)) {
            Ok(()) => "encoded",
            Err(Refused::Full) => "full",
            Err(_) => "bad_frame",
        };
        told.insert(id, (Some(time_of(id)), fate.to_owned()));
    }
    let stats = pipeline.finish().unwrap();

    let rows = rows_in(folder.path());
    assert_eq!(rows.len(), 3000);
    assert_eq!(rows.into_iter().map(|row| (row.id.unwrap(), (row.time, row.fate))).collect::<HashMap<_, _>>(), told);
    assert_eq!(logged_as_encoded(folder.path(), &numbers_by_file(folder.path())).len() as u64, stats.accepted);
}

#[test]
fn a_flood_of_refusals_is_still_counted_in_full() {
    let folder = tempfile::tempdir().unwrap();
    let (feed, pipeline) = start(Output::file(folder.path().join("a.mp4")).frame_log(true));
    (0..200_000).for_each(|id| assert!(feed.try_push(Frame::packed(&[], STRIDE, 0).id(id)).is_err()));
    push(&feed, 0).unwrap();
    pipeline.finish().unwrap();
    let rows = rows_in(folder.path());
    assert!(rows.iter().any(|row| row.fate == "unlisted"));
    assert_eq!(rows.iter().map(|row| row.frames).sum::<u64>(), 200_001);
}
