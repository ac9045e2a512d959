//! `Camera`: one connection gives the recording and the taps.

use std::time::Duration;

use vidlane::{
    BackendChoice, Camera, CameraOptions, CameraState, Engine, EngineConfig, Error, Frames, ReadOptions, Reader, Tap,
    TapOptions, Transform,
};

use crate::recorder::*;
use crate::scripted::{self, Picture, footage, joined};
use crate::support::studio::*;

const X264: &str = "-c:v libx264 -preset veryfast -g 25 -sc_threshold 0";
const X265: &str = "-c:v libx265 -preset ultrafast -x265-params log-level=none:keyint=25:scenecut=0:open-gop=0";
/// The scripted camera sends each NAL unit in one packet.
const SMALL_UNITS: &str = "-b:v 600k -maxrate 600k -bufsize 300k";
const PATIENCE: Duration = Duration::from_secs(90);

fn engine(backend: BackendChoice) -> Engine {
    Engine::new(EngineConfig::default().backend(backend)).unwrap()
}

fn small() -> ReadOptions {
    ReadOptions::new().transform(Transform::new().size(64, 36))
}

/// The first connection brings nothing, which leaves time to add the taps.
fn open(engine: &Engine, codec: &'static str, pictures: Vec<Picture>, options: CameraOptions) -> Camera {
    let url = scripted::camera(codec, vec![Vec::new(), Vec::new(), pictures]);
    Camera::open(engine, "door", url, &options.option("timeout", 60).unwrap()).unwrap()
}

fn take(tap: &Tap, count: usize) -> Vec<Frames> {
    (0..count).map(|_| tap.next(PATIENCE).unwrap().expect("a frame comes")).collect()
}

/// Checks a copied camera's taps against what a reader makes of its recording.
fn assert_taps_show_the_recording(backend: BackendChoice, size: &str, decoders: [&str; 2]) {
    let engine = engine(backend);
    for ((codec, encoding), decoder) in [("H264", X264), ("H265", X265)].into_iter().zip(decoders) {
        let studio = Studio::new();
        let pictures = footage(&studio, "own.ts", size, 3.0, &format!("{encoding} {SMALL_UNITS}"));
        let options = CameraOptions::new().output(studio.path("out")).option("frame-log", true).unwrap();
        let camera = open(&engine, codec, pictures, options);
        let all = camera.tap(&TapOptions::new(small()).queue_depth(75)).unwrap();
        let some = camera.tap(&TapOptions::new(small().on_gpu(engine.uses_gpu())).rate(5.0).queue_depth(75)).unwrap();
        let unread = camera.tap(&TapOptions::new(ReadOptions::new())).unwrap();
        let frames = take(&all, 75);
        let stats = camera.finish().unwrap();
        assert_eq!((stats.encoded, stats.dropped, stats.lost, stats.connections), (75, 0, 0, 1));
        assert_eq!([stats.encoder, stats.decoder].map(Option::unwrap), ["copy", decoder]);

        let file = stats.file.unwrap();
        let mut reader = Reader::open(&self::engine(BackendChoice::Cpu), &file, &small()).unwrap();
        let log = String::from_utf8(studio.read(&format!("{}.frames.csv", file.display()))).unwrap();
        for (number, frame) in frames.iter().enumerate() {
            assert!(frame.host() == reader.frames([number]).unwrap().host(), "{codec} {number}");
            assert!(log.contains(&format!("\n{},{:.0},", frame.indices()[0], frame.times()[0] * 1e6)), "{number}");
        }
        let fifths = take(&some, 15);
        assert!(fifths.iter().map(|frame| frame.indices()[0]).eq((0..75).step_by(5)));
        assert_eq!(fifths[0].gpu().is_some(), engine.uses_gpu());
        assert_eq!([all.dropped(), some.dropped(), unread.dropped()], [0, 0, 73]);
        assert_eq!(take(&unread, 2)[1].indices(), [74]);
        assert!(matches!(unread.next(PATIENCE), Err(Error::Closed)));
    }
}

#[test]
fn a_copied_cameras_taps_show_its_recording_and_a_slow_one_costs_it_nothing() {
    assert_taps_show_the_recording(BackendChoice::Cpu, "128x64", ["h264", "hevc"]);
}

#[test]
#[ignore = "needs a GPU"]
fn taps_are_the_same_on_nvdec() {
    assert_taps_show_the_recording(BackendChoice::Gpu, "640x360", ["nvdec"; 2]);
}

#[test]
#[ignore = "needs a GPU"]
fn an_encoded_camera_goes_from_nvdec_to_the_cpu_and_back_in_one_segment() {
    let studio = Studio::new();
    let mut pictures = footage(&studio, "own.ts", "640x360", 3.0, &format!("{X264} {SMALL_UNITS} -bf 0"));
    let unit = pictures[40].units.last_mut().unwrap();
    let length = unit.len();
    unit[length / 2..].fill(0x5a);
    let options = CameraOptions::new().output(studio.path("out")).option("codec", "h264").unwrap();
    let camera = open(&engine(BackendChoice::Gpu), "H264", pictures, options);
    wait_until(|| camera.stats().offered == 75);
    let stats = camera.finish().unwrap();
    assert_eq!((stats.encoded, stats.segments, &*stats.decoder.unwrap()), (75, 1, "nvdec+h264"));
    assert!(stats.damaged > 0);
    let numbers = numbers_in(&studio, &segments(&studio, "door")[0]);
    assert!(numbers[..40].iter().chain(&numbers[50..]).copied().eq((0..40).chain(50..75)), "{numbers:?}");
}

#[test]
fn a_camera_with_no_folder_is_only_tapped_and_its_frames_keep_their_size() {
    let studio = Studio::new();
    let [first, second] =
        [("a.ts", "128x64"), ("b.ts", "64x32")].map(|(name, size)| footage(&studio, name, size, 1.0, X264));
    let camera = open(&engine(BackendChoice::Cpu), "H264", joined(&[&first, &second]), CameraOptions::new());
    let tap = camera.tap(&TapOptions::new(ReadOptions::new()).queue_depth(50)).unwrap();
    let frames = take(&tap, 50);
    assert!(frames.iter().enumerate().all(|(number, frame)| frame.size() == (128, 64) && frame.indices() == [number]));
    let stats = camera.finish().unwrap();
    assert_eq!((stats.state, stats.offered, stats.lost, tap.dropped()), (CameraState::Ended, 0, 0, 0));
    assert!(matches!(camera.next_segment(PATIENCE), Err(Error::Closed)));
}

#[test]
fn an_encoded_camera_has_taps_too_and_one_that_cannot_work_fails_alone() {
    let studio = Studio::new();
    let pictures = footage(&studio, "own.ts", "128x64", 1.0, X264);
    let options = CameraOptions::new().output(studio.path("out")).option("size", "32p").unwrap();
    let camera = open(&engine(BackendChoice::Cpu), "H264", pictures, options);
    let tap = camera.tap(&TapOptions::new(ReadOptions::new()).queue_depth(25)).unwrap();
    let outside = ReadOptions::new().transform(Transform::new().crop(500, 500, 8, 8));
    let broken = camera.tap(&TapOptions::new(outside)).unwrap();
    assert!(take(&tap, 25).iter().all(|frame| frame.size() == (128, 64)));
    assert!(broken.next(PATIENCE).unwrap_err().to_string().contains("crop"));
    assert_eq!(camera.finish().unwrap().encoded, 25);
    assert_eq!(studio.of_streams(&segments(&studio, "door")[0], "height"), ["32"]);
}

#[test]
fn each_segment_is_told_of_once_it_is_whole() {
    let studio = Studio::new();
    let pictures = footage(&studio, "own.ts", "128x64", 3.0, X264);
    let options = CameraOptions::new().output(studio.path("out")).option("segment", 1).unwrap();
    let camera = open(&engine(BackendChoice::Cpu), "H264", pictures, options);
    assert!(camera.trigger().unwrap_err().to_string().contains("pre-roll"));
    for second in 0..3 {
        if second == 2 {
            wait_until(|| camera.stats().offered == 75);
            camera.finish().unwrap();
        }
        let segment = camera.next_segment(PATIENCE).unwrap().unwrap();
        assert_eq!((segment.frames, segment.duration), (25, Duration::from_secs(1)));
        assert_eq!(numbers_in(&studio, segment.path.to_str().unwrap()), Vec::from_iter(25 * second..25 * second + 25));
    }
    assert!(matches!(camera.next_segment(PATIENCE), Err(Error::Closed)));
}
