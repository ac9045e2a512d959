//! `--join` plays any inputs one after another, each with its own sound.

use crate::numbered::*;
use crate::support::studio::*;

/// The pitch of 48 kHz sound over these tenths of a second, to the nearest 100 Hz. Silence has 0.
fn pitch(sound: &[i16], tenths: std::ops::Range<usize>) -> usize {
    let stretch = &sound[tenths.start * 4800..tenths.end * 4800];
    let signs: Vec<_> = stretch.iter().filter(|sample| sample.abs() > 500).map(|sample| *sample > 0).collect();
    let crossings = signs.windows(2).filter(|pair| pair[0] != pair[1]).count();
    (crossings * 5 / tenths.len() + 50) / 100 * 100
}

#[test]
fn parts_may_differ_in_size_rate_codec_and_sound() {
    let studio = Studio::new();
    let part = |luma: u8, shape: &str| format!("-f lavfi -i color={shape}:d=1,geq={luma}:128:128");
    let tone = |pitch: u32, rate: u32| format!("-f lavfi -i sine=f={pitch}:r={rate}:d=1");
    studio.ffmpeg(&format!("{} a.mp4", part(50, "s=160x120:r=25")));
    studio.ffmpeg(&format!("{} {} -c:v ffv1 -c:a flac b.mkv", part(90, "s=64x96:r=30"), tone(400, 44_100)));
    studio.ffmpeg(&format!("{} -c:v mpeg2video c.ts", part(130, "s=320x180:r=50")));
    studio.ffmpeg(&format!("{} {} -ac 2 d.mov", part(170, "s=160x120:r=10"), tone(900, 48_000)));
    studio.ffmpeg(&format!("{} -c:v mjpeg -pix_fmt yuvj422p e.avi", part(210, "s=80x60:r=20")));
    for output in ["out.mp4", "out.mkv"] {
        let line = studio.transcode(&format!("--join a.mp4 b.mkv c.ts d.mov e.avi -o {output} --strict"));
        assert_eq!(line["warnings"].to_string(), "[]");
        let probed = studio.probe(output);
        let shape =
            ["/0/width", "/0/height", "/1/channels"].map(|key| probed["streams"].pointer(key).unwrap().as_u64());
        assert_eq!(shape, [160, 120, 2].map(Some));

        let times = studio.frame_times(output);
        let parts = [(50, 25), (90, 30), (130, 50), (170, 10), (210, 20)].into_iter().enumerate();
        let frames_of =
            |(second, (luma, rate))| (0..rate).map(move |it| (luma, second as f64 + it as f64 / rate as f64));
        let wanted: Vec<(u8, f64)> = parts.flat_map(frames_of).collect();
        assert_eq!(times.len(), wanted.len());
        for ((luma, time), wanted) in lumas(&studio, output).into_iter().zip(&times).zip(wanted) {
            let is_right = luma.abs_diff(wanted.0) <= 3 && (time - times[0] - wanted.1).abs() < 0.002;
            assert!(is_right, "{output}: {luma} at {time}, for {wanted:?}");
        }
    }
    let sound = samples(&studio, "out.mp4");
    let pitches = [0..9, 10..11, 19..20, 21..29, 30..31, 39..40, 41..49].map(|tenths| pitch(&sound, tenths));
    assert_eq!(pitches, [0, 400, 400, 0, 900, 900, 0]);
}

#[test]
fn parts_meet_to_the_sample_and_can_be_trimmed_as_one() {
    let studio = studio();
    let sound = samples(&studio, "in.mov");
    studio.transcode("--join in.mov in.mov -o out.mov --start 3.6 --end 4.4 --qp 1");
    assert_eq!(numbers(&studio, "out.mov"), Vec::from_iter((90..100).chain(0..10)));
    assert!(samples(&studio, "out.mov") == [&sound[90 * 320..], &sound[..10 * 320]].concat());

    // Sound that ends a little before its picture doesn't pull the next part's forward.
    studio.ffmpeg("-i in.mov -c:v copy -af atrim=end_sample=31800 -c:a pcm_s16le short.mov");
    studio.transcode("--join short.mov in.mov -o padded.mov --end 4.4");
    assert!(samples(&studio, "padded.mov") == [&sound[..31_800], &[0; 200], &sound[..10 * 320]].concat());
}

#[test]
fn each_part_is_set_upright_and_keeps_its_shape() {
    let studio = Studio::new();
    studio.ffmpeg("-f lavfi -i color=s=128x64:d=0.2,geq=if(lt(X\\,64)\\,200\\,100):128:128 flat.mp4");
    // A quarter turn clockwise, in the track's matrix.
    let mut turned = studio.read("flat.mp4");
    let matrix = turned.windows(4).position(|name| name == b"tkhd").unwrap() + 44;
    let quarter_turn = [0, 1 << 16, 0, -1 << 16, 0].map(i32::to_be_bytes);
    turned[matrix..matrix + 20].copy_from_slice(quarter_turn.as_flattened());
    studio.write("turned.mp4", turned);
    studio.transcode("--join flat.mp4 turned.mp4 -o out.yuv");
    let frames = studio.read("out.yuv");
    let last = frames.chunks(128 * 64 * 3 / 2).last().unwrap();
    let found = [(64, 8), (64, 56), (8, 32), (120, 32)].map(|(x, y)| last[y * 128 + x]);
    assert!(found.iter().zip([200, 100, 16, 16]).all(|(luma, wanted)| luma.abs_diff(wanted) <= 3), "{found:?}");
}

#[test]
fn numbered_images_may_be_a_part() {
    let studio = studio();
    studio.ffmpeg("-f lavfi -i color=white:s=32x32 -frames:v 3 f%02d.png");
    studio.transcode("--join f%02d.png in.mov f%02d.png -o out.mkv --input-rate 10 --no-audio --qp 1 --strict");
    let lumas = lumas(&studio, "out.mkv");
    assert_eq!(
        (lumas.len(), &lumas[..5], &lumas[102..]),
        (106, &[235, 235, 235, 16, 18][..], &[214, 235, 235, 235][..])
    );
    assert_eq!(studio.probe("out.mkv")["format"]["duration"], "4.600000");
}

#[test]
fn a_bad_part_fails_before_any_work_and_no_part_is_replaced() {
    let studio = Studio::with_clip();
    studio.write("other.mp4", studio.read("in.mp4"));
    studio.vidlane("transcode --join in.mp4 missing.mp4 -o out.mp4").assert_fails(1, "missing.mp4");
    studio.vidlane("transcode --join in.mp4 other.mp4 -o other.mp4 -y").assert_fails(1, "never overwritten");
    studio.vidlane("transcode --join in.mp4 - -o out.mp4").assert_fails(1, "no pipe");
    assert!(studio.files() == ["in.mp4", "other.mp4"] && studio.read("other.mp4") == studio.read("in.mp4"));
}

#[test]
fn tracks_go_on_in_their_language_however_it_is_spelt_and_stored() {
    let studio = Studio::new();
    // Each track is its language, its pitch and its words.
    let part = |name: &str, codec: &str, tracks: [(&str, u32); 2]| {
        let mut inputs = "-f lavfi -i color=s=64x64:r=5:d=1".to_owned();
        let mut maps = format!("-map 0 -c:s {codec}");
        for (place, (language, pitch)) in tracks.into_iter().enumerate() {
            studio.write(&format!("{pitch}.srt"), format!("1\n00:00:00,200 --> 00:00:00,800\nat{pitch}\n"));
            inputs += &format!(" -f lavfi -i sine=f={pitch}:r=48000:d=1 -i {pitch}.srt");
            maps += &format!(" -map {} -map {}", 2 * place + 1, 2 * place + 2);
            maps += &format!(" -metadata:s:a:{place} language={language} -metadata:s:s:{place} language={language}");
        }
        studio.ffmpeg(&format!("{inputs} {maps} {name}"));
    };
    part("a.mkv", "ass", [("ger", 300), ("fre", 400)]);
    part("b.mp4", "mov_text", [("fra", 500), ("deu", 600)]);
    part("c.mkv", "srt", [("de", 700), ("spa", 800)]);
    let words = |name: &str, track: usize| {
        let text = String::from_utf8(studio.ffmpeg(&format!("-i {name} -map 0:s:{track} -f srt -"))).unwrap();
        Vec::from_iter(text.split("at").skip(1).filter_map(|rest| rest.get(..3)?.parse::<usize>().ok()))
    };

    let line = studio.transcode("--join a.mkv b.mp4 c.mkv -o out.mkv --audio-codec flac");
    assert_eq!(line["warnings"].to_string(), "[]");
    for (track, wanted) in [[300, 600, 700], [400, 500, 0], [0, 0, 800]].into_iter().enumerate() {
        studio.ffmpeg(&format!("-i out.mkv -map 0:a:{track} {track}.wav"));
        let sound = samples(&studio, &format!("{track}.wav"));
        assert_eq!([3..8, 13..18, 23..28].map(|tenths| pitch(&sound, tenths)), wanted);
        assert_eq!(words("out.mkv", track), Vec::from_iter(wanted.into_iter().filter(|&it| it > 0)));
    }
    // A player shows only the first event of ASS with each ReadOrder.
    let events = String::from_utf8(studio.ffmpeg("-i out.mkv -map 0:s:0 -c copy -f data -")).unwrap();
    assert!(events.starts_with("0,") && events.contains("at3001,") && events.contains("2,0,Default"), "{events}");

    for (inputs, wanted) in [("b.mp4 c.mkv a.mkv", [600, 700, 300]), ("c.mkv a.mkv b.mp4", [700, 300, 600])] {
        studio.transcode(&format!("--join {inputs} -o out.mp4 -y --no-audio --subtitles de"));
        assert_eq!(words("out.mp4", 0), wanted);
    }
}

#[test]
fn a_part_with_no_timestamps_takes_its_time_in_the_sound_too() {
    let studio = Studio::new();
    studio.ffmpeg(
        "-f lavfi -i color=s=64x64:d=1 -f lavfi -i sine=f=400:r=48000:d=1 a.mp4 -c:a mp2 -f mpegts -map 0 -map 1 a.ts",
    );
    studio.ffmpeg("-f lavfi -i color=s=64x64:d=12 bare.h264");
    for last in ["a.mp4", "a.ts"] {
        assert_eq!(studio.transcode(&format!("--join a.mp4 bare.h264 {last} -o out.mp4 -y --strict"))["frames"], 350);
        assert!((studio.frame_times("out.mp4")[349] - 13.96).abs() < 0.03, "{last}");
        let sound = samples(&studio, "out.mp4");
        assert_eq!([1..9, 11..129, 131..139].map(|tenths| pitch(&sound, tenths)), [400, 0, 400], "{last}");
    }
}

#[test]
fn a_chosen_language_goes_on_through_an_untagged_part() {
    let studio = Studio::new();
    let picture = "-f lavfi -i color=s=64x64:d=1";
    let tone = |pitch: u32| format!("-f lavfi -i sine=f={pitch}:r=48000:d=1");
    let languages = "-map 0 -map 1 -map 2 -metadata:s:a:0 language=eng -metadata:s:a:1 language=ger";
    studio.ffmpeg(&format!("{picture} {} intro.mp4", tone(300)));
    studio.ffmpeg(&format!("{picture} {} {} {languages} film.mp4", tone(600), tone(900)));
    for (arguments, pitches) in [
        ("intro.mp4 film.mp4 --audio eng", [300, 600]),
        ("film.mp4 intro.mp4 --audio ger", [900, 300]),
        ("intro.mp4 film.mp4 --audio ger", [300, 900]),
    ] {
        studio.transcode(&format!("--join {arguments} -o out.mp4 -y"));
        let sound = samples(&studio, "out.mp4");
        assert_eq!([1..9, 11..19].map(|tenths| pitch(&sound, tenths)), pitches, "{arguments}");
    }
}
