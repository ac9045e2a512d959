//! The frame log, checked against the video and against what the caller was told.

use vidlane::Output;

use crate::rig::*;
use crate::shelf::*;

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
