//! HDR keeps its metadata, and what can't be kept is named.

use serde_json::Value;

use crate::support::studio::*;

const PQ: &str = "-frames:v 6 -pix_fmt yuv420p10le -color_primaries bt2020 -colorspace bt2020nc -color_trc smpte2084 \
                  -c:v libx265 -preset ultrafast -x265-params log-level=none";
const DISPLAY: &str = "master-display=G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(40000000,1)";

/// Red's x, green's y, the peak, and the two light levels, from a list of side data.
fn figures(holder: &Value) -> Vec<f64> {
    let list = holder["side_data_list"].as_array().cloned().unwrap_or_default();
    let figure = |name| {
        let text = list.iter().find_map(|data| data.get(name))?.to_string().replace('"', "");
        let (above, below) = text.split_once('/').unwrap_or((&text, "1"));
        Some((above.parse::<f64>().ok()? / below.parse::<f64>().ok()? * 1000.0).round() / 1000.0)
    };
    ["red_x", "green_y", "max_luminance", "max_content", "max_average"].into_iter().filter_map(figure).collect()
}

/// What the bitstream alone says at each keyframe.
fn in_keyframes(studio: &Studio, name: &str, bare: &str) -> Vec<Vec<f64>> {
    studio.ffmpeg(&format!("-i {name} -c copy {bare}"));
    let frames = studio.ffprobe(&format!("-show_frames {bare}"));
    frames["frames"].as_array().unwrap().iter().filter(|frame| frame["key_frame"] == 1).map(figures).collect()
}

#[test]
fn mastering_and_light_levels_are_in_the_bitstream_and_the_container() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} {PQ}:{DISPLAY}:max-cll=900,300 in.mp4"));
    let wanted = vec![0.68, 0.69, 4000.0, 900.0, 300.0];
    for (input, name, options, bare) in [
        ("in.mp4", "a.mp4", "--codec hevc", "bare.hevc"),
        ("in.mp4", "b.mkv", "--encoder libsvtav1", "bare.ivf"),
        ("b.mkv", "c.mp4", "--encoder libaom-av1", "bare.ivf"),
        ("c.mp4", "d.mov", "--codec hevc", "bare.hevc"),
    ] {
        let report = studio.transcode(&format!("{input} -o {name} {options} --preset fast --keyframe-interval 0.12"));
        assert_eq!(report["warnings"].to_string(), "[]");
        assert_eq!(figures(&studio.probe(name)["streams"][0]), wanted, "{name}");
        assert_eq!(in_keyframes(&studio, name, bare), [&wanted[..]; 2], "{name}");
    }

    // VP9 has no place of its own for them, so this source has them only in its container.
    studio.transcode("in.mp4 -o vp9.webm --encoder libvpx-vp9 --tone-map never --preset fast");
    studio.transcode("vp9.webm -o out.ts --codec hevc --preset fast");
    assert_eq!(in_keyframes(&studio, "out.ts", "bare.hevc"), [wanted]);

    studio.transcode("in.mp4 -o sdr.mp4 --codec hevc --depth 8 --preset fast");
    assert!(figures(&studio.probe("sdr.mp4")["streams"][0]).is_empty());
    assert!(in_keyframes(&studio, "sdr.mp4", "bare.hevc").concat().is_empty());
}

#[test]
fn tone_mapping_takes_its_peak_from_the_file() {
    let studio = Studio::new();
    let mapped = |options: &str| {
        studio.transcode(&format!("in.mp4 -o out.yuv -y {options}"));
        studio.read("out.yuv")
    };
    for (light, peak) in [("600,300", 600), ("0,0", 4000)] {
        studio.ffmpeg(&format!("{PICTURE} {PQ}:{DISPLAY}:max-cll={light} in.mp4"));
        assert!(mapped("") == mapped(&format!("--hdr-peak {peak}")) && mapped("") != mapped("--hdr-peak 1000"));
    }
}

#[test]
fn dolby_vision_is_named_as_left_out() {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} {PQ} in.mp4"));
    let plain = studio.read("in.mp4");
    let find = |kind: &[u8]| plain.windows(4).rposition(|bytes| bytes == kind).unwrap() - 4;
    for (profile, base_layer, words) in [(8, 1, "only the base layer is transcoded"), (5, 0, "colours will be wrong")] {
        // The index is at the end of the file, so a box can be added to it with no offset changing.
        let mut file = plain.clone();
        for at in [b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", b"hev1"].map(|kind| find(kind)) {
            let size = u32::from_be_bytes(file[at..at + 4].try_into().unwrap());
            file[at..at + 4].copy_from_slice(&(size + 32).to_be_bytes());
        }
        let record = [&b"\0\0\0\x20dvcC"[..], &[1, 0, profile << 1, 0x1d, base_layer << 4], &[0; 19]].concat();
        file.splice(find(b"hvcC")..find(b"hvcC"), record);
        studio.write("dolby.mp4", file);
        let warnings = studio.transcode("dolby.mp4 -o out.mp4 -y --preset fast")["warnings"].to_string();
        assert!(warnings.contains("Dolby Vision is left out") && warnings.contains(words), "{warnings}");
    }
}
