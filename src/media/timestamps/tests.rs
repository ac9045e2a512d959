//! Tracks that carry marks are damaged at random, and the marks must come out in step.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::*;
use crate::media::{MICROSECOND, Packet, StreamKind};

const FRAME: i64 = 40_000;
const VIDEO: usize = 0;
const SUBTITLES: usize = 3;
/// The programme is cut into scenes, each of which may begin with one accident.
const SCENE: i64 = 40 * SECOND;
const SCENES: i64 = 6;

/// A packet, with the time at which it was really captured.
#[derive(Clone)]
struct Captured {
    stream: usize,
    truth: i64,
    stamp: i64,
    /// Where the file stores it, or when it arrives.
    order: i64,
    keyframe: bool,
}

#[derive(Clone, Copy, Debug)]
enum Accident {
    /// Every clock steps by so much.
    Step(i64),
    /// One clock does.
    LoneStep(usize, i64),
    /// One track is away for so long.
    Gap(usize, i64),
    /// One track is away while every clock steps back.
    GapOverStep(usize, i64),
    /// So many of one track's timestamps are off by so much.
    Outliers(usize, i64, i64),
}

/// Video with runs of B-frames, two audio tracks, and subtitles. Each packet is a mark, as it knows its true time.
fn programme(b_frames: i64) -> Vec<Captured> {
    let mut packets = Vec::new();
    for (stream, step) in [(VIDEO, FRAME), (1, FRAME / 2), (2, FRAME), (SUBTITLES, SECOND)] {
        for number in 0..SCENE * SCENES / step {
            let keyframe = stream != VIDEO || number % 25 == 0;
            let run = if keyframe { 1 } else { b_frames + 1 };
            let place_in_run = (number % 25 - 1).rem_euclid(run);
            let shown = if place_in_run == 0 { number + run - 1 } else { number - 1 };
            packets.push(Captured { stream, truth: shown * step, stamp: shown * step, order: number * step, keyframe });
        }
    }
    packets
}

/// `scripts/soak` asks for more.
fn seeds() -> u64 {
    std::env::var("VIDLANE_TEST_SEEDS").map_or(100, |seeds| seeds.parse().unwrap())
}

fn accident(random: &mut Rng, tracks: usize) -> Accident {
    let track = random.usize(..tracks);
    let size = [3, 7, 20, 400, 90_000][random.usize(..5)] * SECOND + random.i64(0..SECOND / 2);
    let sign = if random.bool() { 1 } else { -1 };
    match random.u8(..5) {
        0 => Accident::Step(sign * size),
        1 => Accident::LoneStep(track, sign * size),
        2 => Accident::Gap(track, random.i64(1..16) * SECOND),
        3 => Accident::GapOverStep(track, -size - 20 * SECOND),
        _ => Accident::Outliers(track, random.i64(1..5), sign * size),
    }
}

fn apply(accident: Accident, at: i64, packets: &mut Vec<Captured>) {
    let is_away =
        |packet: &Captured, track, from, until| packet.stream == track && (from..until).contains(&packet.order);
    match accident {
        Accident::Gap(track, length) => packets.retain(|packet| !is_away(packet, track, at, at + length)),
        Accident::GapOverStep(track, _) => packets.retain(|it| !is_away(it, track, at - 5 * SECOND, at + 5 * SECOND)),
        _ => {}
    }
    for packet in packets.iter_mut().filter(|packet| packet.order >= at) {
        packet.stamp += match accident {
            Accident::Step(size) | Accident::GapOverStep(_, size) => size,
            Accident::LoneStep(track, size) if packet.stream == track => size,
            Accident::Outliers(track, frames, size) if is_away(packet, track, at, at + frames * FRAME / 2) => size,
            _ => 0,
        };
    }
}

/// Each mark's true time and its placed one. Outliers in the video are left to the decoder, and have none.
type Marks = Vec<(usize, i64, i64)>;

fn through_a_file(mut packets: Vec<Captured>, configure: impl FnOnce(&mut ProgrammeClock)) -> Marks {
    let kinds = [StreamKind::Video, StreamKind::Audio, StreamKind::Audio, StreamKind::Subtitle];
    let mut clock = ProgrammeClock::new(kinds.into_iter().enumerate(), 0);
    clock.keep_only(&packets.iter().map(|packet| packet.stream).collect::<Vec<_>>());
    configure(&mut clock);
    packets.sort_by_key(|packet| packet.order);
    let count = packets.len();
    let mut placed = Vec::new();
    for Captured { stream, truth, stamp, keyframe, .. } in packets {
        let duration = if stream == 1 { FRAME / 2 } else { FRAME };
        let empty = Packet::new(Default::default(), MICROSECOND);
        clock.push(Packet { stream, pts: Some(stamp), duration, keyframe, clock: truth, ..empty });
        placed.extend(std::iter::from_fn(|| clock.pop()));
    }
    clock.end();
    placed.extend(std::iter::from_fn(|| clock.pop()));
    assert_eq!(placed.len(), count);
    placed.into_iter().filter_map(|packet| Some((packet.stream, packet.clock, packet.pts?))).collect()
}

/// Marks of one moment must have one time, and each track must keep its order.
#[track_caller]
fn assert_in_step(mut marks: Marks, tolerance: i64, case: &str) {
    marks.sort_unstable_by_key(|&(stream, truth, _)| (truth, stream));
    let mut latest = [i64::MIN; 4];
    for pair in marks.windows(2) {
        let [(_, truth, time), (stream, next_truth, next_time)] = [pair[0], pair[1]];
        assert!(truth != next_truth || (time - next_time).abs() <= tolerance, "{case}: out of step at {pair:?}");
        assert!(std::mem::replace(&mut latest[stream], next_time) <= next_time, "{case}: out of order at {pair:?}");
    }
}

#[test]
fn a_files_marks_stay_in_step_through_steps_gaps_outliers_and_bad_interleaving() {
    for seed in 0..seeds() {
        let random = &mut Rng::with_seed(seed);
        let mut packets = programme([0, 1, 3][random.usize(..3)]);
        let accidents: Vec<_> = (1..SCENES).map(|_| accident(random, 3)).collect();
        for (scene, &accident) in (1..).zip(&accidents) {
            apply(accident, scene * SCENE, &mut packets);
        }
        // The audio is stored early or late, and in runs.
        let skew = [0, 0, SECOND / 2, -8 * SECOND, 8 * SECOND][random.usize(..5)];
        let run = [1, SECOND / 2][random.usize(..2)];
        for packet in packets.iter_mut().filter(|packet| matches!(packet.stream, 1 | 2)) {
            packet.order = packet.order / run * run + skew;
        }
        let may_jump = random.bool();
        let marks = through_a_file(packets, |clock| clock.may_jump = may_jump);
        assert_in_step(marks, 0, &format!("seed {seed}, {accidents:?}, skew {skew}, {may_jump}"));
    }
}

#[test]
fn a_track_that_first_appears_after_a_restart_is_in_step() {
    for late in [&[1, 2][..], &[2], &[VIDEO]] {
        for restarts in [1, 2] {
            for (delay, skew) in [0, 1, 10, 39].into_iter().flat_map(|delay| [-1, 0, 1].map(|skew| (delay, skew))) {
                let mut packets = programme(3);
                let begins = restarts * SCENE + delay * SECOND;
                packets.retain(|it| it.stream != SUBTITLES && it.order < 4 * SCENE);
                packets.retain(|it| !late.contains(&it.stream) || it.order >= begins);
                (1..=3).for_each(|scene| apply(Accident::Step(-SCENE), scene * SCENE, &mut packets));
                for packet in packets.iter_mut().filter(|packet| late.contains(&packet.stream)) {
                    packet.order += skew * SECOND / 2;
                }
                let marks = through_a_file(packets, |clock| clock.may_jump = true);
                assert_in_step(marks, 0, &format!("{late:?}, {delay} s after restart {restarts}, skew {skew}"));
            }
        }
    }
}

#[test]
fn a_pause_is_kept_closed_or_cut_to_what_the_output_stores() {
    let length = |may_jump, longest_pause| {
        let mut packets = programme(3);
        // In the middle of a run of B-frames.
        for packet in packets.iter_mut().filter(|packet| packet.truth >= SCENE + 2 * FRAME) {
            packet.stamp += 50_000 * SECOND;
        }
        let marks = through_a_file(packets, |clock| (clock.may_jump, clock.longest_pause) = (may_jump, longest_pause));
        assert_in_step(marks.clone(), 0, "a pause");
        marks.iter().map(|&(_, truth, time)| time - truth).max().unwrap() / SECOND
    };
    assert_eq!([length(false, i64::MAX), length(true, i64::MAX), length(false, 3600 * SECOND)], [50_000, 0, 3600]);
}

#[test]
fn any_timestamps_come_out_again() {
    let random = &mut Rng::with_seed(3);
    for spread in [SECOND, 100 * SECOND, i64::MAX] {
        let mut packets = programme(0);
        packets.retain(|packet| packet.order < SCENE);
        for packet in &mut packets {
            packet.stamp = random.i64(-spread..spread);
        }
        through_a_file(packets, |clock| clock.may_jump = true);
    }
}

fn through_a_camera(mut packets: Vec<Captured>) -> Marks {
    packets.retain(|packet| packet.stream < 2);
    packets.sort_by_key(|packet| packet.order);
    let mut clock = CameraClock::default();
    let start = Instant::now();
    let place = |Captured { stream, truth, stamp, order, .. }| {
        let arrived = start + Duration::from_micros(order as u64);
        let time = if stream == VIDEO { Some(clock.remote_video(stamp, arrived)) } else { clock.audio(stamp, arrived) };
        Some((stream, truth, time?))
    };
    packets.into_iter().filter_map(place).collect()
}

#[test]
fn a_cameras_marks_stay_in_step_through_steps_gaps_outliers_and_stalls() {
    for seed in 0..seeds() {
        let random = &mut Rng::with_seed(seed);
        let mut packets = programme(0);
        let accidents: Vec<_> = (1..SCENES).map(|_| accident(random, 2)).collect();
        for (scene, &accident) in (1..).zip(&accidents) {
            apply(accident, scene * SCENE, &mut packets);
        }
        let stall = SCENE / 2..SCENE / 2 + random.i64(0..9) * SECOND;
        for packet in &mut packets {
            packet.order = if stall.contains(&packet.order) { stall.end } else { packet.order + random.i64(0..9000) };
        }
        assert_in_step(through_a_camera(packets), FRAME / 2, &format!("seed {seed}, {accidents:?}"));
    }
}

#[test]
fn a_cameras_real_pause_is_kept_and_a_jump_is_not() {
    let mut clock = CameraClock::default();
    let now = Instant::now();
    let later = now + Duration::from_secs(60);
    assert_eq!(clock.audio(0, now), None);
    let start = clock.video(7, now);
    let own = [60 * SECOND + 7, 60 * SECOND + 7 + FRAME, 9000 * SECOND, 9000 * SECOND + FRAME, 0];
    assert_eq!(own.map(|own| clock.video(own, later) - start), [0, 1, 2, 3, 4].map(|it| 60 * SECOND + it * FRAME));
}

#[test]
fn a_camera_that_pauses_its_clock_gets_a_gap_in_both_tracks() {
    let mut packets = programme(0);
    packets.iter_mut().filter(|packet| packet.truth >= SCENE / 4).for_each(|packet| packet.order += 4 * SECOND);
    let marks = through_a_camera(packets);
    let shifts = |track| Vec::from_iter(marks.iter().filter(|it| it.0 == track).map(|it| it.2 - it.1));
    let [video, audio] = [VIDEO, 1].map(shifts);
    let end = *video.last().unwrap();
    assert!((end - video[0] - 4 * SECOND).abs() < FRAME && audio.last() == Some(&end));
}

#[test]
fn a_cameras_audio_keeps_its_distance_unless_it_is_on_another_clock() {
    for (apart, left) in [(-20_000, -20_000), (5 * SECOND, 0), (-3600 * SECOND, 0)] {
        let mut packets = programme(0);
        apply(Accident::LoneStep(1, apart), 0, &mut packets);
        let marks = through_a_camera(packets);
        let offset = |track| marks.iter().find(|it| (it.0, it.1) == (track, 2 * SECOND)).unwrap().2;
        assert_eq!(offset(1) - offset(VIDEO), left);
    }
}
