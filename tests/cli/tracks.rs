//! Sound, subtitles, chapters and tags go with the picture.

use crate::studio::*;

/// With `in.mkv`: AAC in English, G.711 in French that starts late, subtitles, and two chapters.
fn studio() -> Studio {
    let studio = Studio::with_clip();
    studio.write("words.srt", "1\n00:00:00,200 --> 00:00:00,700\nHello\n");
    studio.write("tags.txt", ";FFMETADATA1\ntitle=A test\n[CHAPTER]\nTIMEBASE=1/2\nSTART=0\nEND=1\ntitle=One\n[CHAPTER]\nTIMEBASE=1/2\nSTART=1\nEND=2\ntitle=Two\n");
    studio.ffmpeg(
        "-i in.mp4 -itsoffset 0.3 -f lavfi -i aevalsrc=between(t\\,0.2\\,0.5)*sin(3000*t)/2:s=8000:d=0.7 -i words.srt -i tags.txt \
         -map 0 -map 1 -map 2 -map_metadata 3 -map_chapters 3 -c copy -c:a:1 pcm_alaw \
         -metadata:s:a:0 language=eng -metadata:s:a:1 language=fra in.mkv",
    );
    studio
}

/// When the second sound track gets loud, in seconds after the first picture.
fn beep(studio: &Studio, name: &str) -> f64 {
    let sound = studio.ffmpeg(&format!(
        "-copyts -i {name} -map 0:a:1 -af aresample=8000:async=1:first_pts=0:min_hard_comp=0 -f u8 -"
    ));
    let picture: f64 = studio.of_streams(name, "start_time")[0].parse().unwrap();
    sound.iter().position(|sample| sample.abs_diff(128) > 30).unwrap() as f64 / 8000.0 - picture
}

#[test]
fn every_track_is_copied_or_converted_for_its_container() {
    let studio = studio();
    for (name, codecs) in [
        ("out.mkv", ["h264", "aac", "pcm_alaw", "subrip"]),
        ("out.mp4", ["h264", "aac", "aac", "mov_text"]),
        ("out.webm", ["av1", "opus", "opus", "webvtt"]),
    ] {
        let report = studio.transcode(&format!("in.mkv -o {name} --preset fast"));

        assert_eq!(report["warnings"].to_string(), "[]");
        assert_eq!(studio.of_streams(name, "codec_name")[..4], codecs);
        assert_eq!(studio.of_streams(name, "tags/language")[1..3], ["eng", "fra"]);
        let probed = studio.probe(name);
        assert_eq!(
            (&probed["format"]["tags"]["title"], &probed["chapters"][1]["tags"]["title"]),
            (&"A test".into(), &"Two".into())
        );
        let late = beep(&studio, name) - beep(&studio, "in.mkv");
        assert!(late.abs() < 0.01, "{name}: the sound is {late} s late");
        let words = String::from_utf8(studio.ffmpeg(&format!("-i {name} -map 0:s -f srt -"))).unwrap();
        assert!(words.contains("00:00:00,2") && words.contains("Hello"), "{name}: {words}");
    }
}

#[test]
fn copied_sound_is_the_same_sample_for_sample() {
    let studio = Studio::with_clip();
    studio.transcode("in.mp4 -o out.mp4");
    let sound = |name| studio.ffmpeg(&format!("-i {name} -map 0:a -f f32le -"));
    assert!(sound("in.mp4").len() >= 4 * 48_000 && sound("in.mp4") == sound("out.mp4"));
}

#[test]
fn what_a_container_cannot_hold_is_named() {
    let run = studio().vidlane("transcode in.mkv -o out.ts -q");
    let wanted = "warning: stream 3 (subtitle subrip) is left out: MPEG-TS holds no such subtitles\n\
                  warning: the chapters are left out: MPEG-TS has none\n";
    assert_eq!((run.status, &*run.stderr), (Some(0), wanted));
}
