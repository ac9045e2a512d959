//! Times and sizes that strain a container.

use crate::boxes::top_boxes;
use crate::support::studio::*;

fn last_time(studio: &Studio, name: &str, stream: &str) -> f64 {
    let probed = studio.ffprobe(&format!("-select_streams {stream} -show_entries packet=pts_time {name}"));
    let times = probed["packets"].as_array().unwrap().iter().filter_map(|it| it["pts_time"].as_str()?.parse().ok());
    times.fold(0.0, f64::max)
}

#[test]
fn a_gap_of_many_hours_ends_in_step_or_with_an_error() {
    let studio = Studio::new();
    studio.ffmpeg(
        "-f lavfi -i testsrc2=32x32:r=25:d=2 -f lavfi -i sine=d=2:r=48000 -vf settb=1/1000,setpts=PTS+floor(T)*50000/TB \
         -af asetpts=PTS+floor(T)*50000/TB -fps_mode passthrough -enc_time_base -1 -bf 0 -c:v libx264 -c:a aac in.mkv",
    );
    for (output, name) in [("a.mp4", "a.mp4"), ("b.m3u8", "b-video.mp4"), ("/dev/null --format mp4", "")] {
        let run = studio.vidlane(&format!("transcode in.mkv -o {output}"));
        if run.status != Some(0) {
            run.assert_fails(1, "(write Matroska)");
        } else if !name.is_empty() {
            assert!((last_time(&studio, name, "v") - last_time(&studio, name, "a")).abs() < 1.0, "{name}");
        }
    }
}

#[test]
fn a_video_that_is_too_long_for_its_timecode_track_is_an_error() {
    let studio = Studio::new();
    studio.ffmpeg(
        "-f lavfi -i testsrc2=32x32:r=25:d=9 -vf settb=1/1000,setpts=PTS+floor(T)*20000/TB -fps_mode passthrough \
         -enc_time_base -1 -metadata timecode=01:00:00:00 in.mkv",
    );
    studio.vidlane("transcode in.mkv -o out.mp4").assert_fails(1, "can store a timecode for only");
    studio.transcode("in.mkv -o out.mkv");
}

#[test]
fn subtitles_on_a_fine_clock_may_be_hours_apart() {
    let studio = Studio::new();
    let cue = |number, minutes| format!("{number}\n00:{minutes}:00,000 --> 00:{minutes}:01,000\ncue\n\n");
    studio.write("in.srt", cue(1, "01") + &cue(2, "59"));
    studio.ffmpeg("-f lavfi -i testsrc2=32x32:r=1/60:d=3600 -i in.srt -c:v libx264 -c:s srt in.mkv");
    studio.transcode("in.mkv -o out.mp4");
    let cues = String::from_utf8(studio.ffmpeg("-i out.mp4 -f srt -")).unwrap();
    assert!(cues.contains("00:59:00,000 --> 00:59:01,000"), "{cues}");
}

#[test]
fn a_fragment_that_outgrows_its_memory_is_ended_inside_its_segment() {
    let studio = Studio::new();
    studio.ffmpeg(
        "-f lavfi -i nullsrc=s=640x480:d=2.4,noise=alls=100:allf=t,format=yuv420p -f lavfi -i sine=d=2.4 \
         -c:v rawvideo -c:a aac in.mkv",
    );
    studio.transcode("in.mkv -o out.m3u8 --quality 1 --preset fast --keyframe-interval 2");
    let playlist = String::from_utf8(studio.read("out-video.m3u8")).unwrap();
    let durations: Vec<_> = playlist.lines().filter_map(|line| line.strip_prefix("#EXTINF:")).collect();
    let fragments = studio.read("out-video.mp4").windows(12).filter(|it| it == b"moof\0\0\0\x10mfhd").count();
    assert_eq!((&durations[..], fragments), (&["2.000000,", "0.400000,"][..], 3));
    assert_eq!(studio.of_streams("out.m3u8", "nb_read_frames")[0], "60");
    assert!((last_time(&studio, "out-video.mp4", "v") - last_time(&studio, "in.mkv", "v")).abs() < 0.001);
}

#[test]
fn the_room_for_an_index_stays_only_in_a_file_that_turns_out_large() {
    let studio = Studio::new();
    let noise = "-f lavfi -i nullsrc=s=640x480:r=25:d=1,geq=255*random(1):128:128";
    studio.ffmpeg(&format!("{noise} {SOUND} -c:v rawvideo -pix_fmt yuv420p -c:a aac noise.nut"));
    studio.ffmpeg(&format!("{PICTURE} {SOUND} -s 640x480 -c:v rawvideo -pix_fmt yuv420p -c:a aac plain.nut"));
    for (name, boxes) in [("noise.nut", "ftyp moov free wide mdat"), ("plain.nut", "ftyp moov wide mdat")] {
        studio.transcode(&format!("{name} -o out.mov -y --lossless --encoder libx264 --preset fast"));
        assert_eq!(top_boxes(&studio.read("out.mov")), boxes);
        assert!(studio.frames("out.mov", "yuv420p") == studio.frames(name, "yuv420p"), "{name}");
        let sound = |name| studio.ffmpeg(&format!("-ignore_editlist 1 -i {name} -map 0:a -c copy -f data -"));
        assert!(sound("out.mov") == studio.ffmpeg(&format!("-i {name} -map 0:a -c copy -f data -")), "{name}");
    }
}
