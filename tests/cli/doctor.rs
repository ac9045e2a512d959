//! `vidlane doctor`.

use crate::support::nvenc_double;
use crate::support::studio::*;

/// What the report says of a subject: its verdict, then its detail.
#[track_caller]
fn finding<'a>(run: &'a Run, subject: &str) -> (&'a str, &'a str) {
    let line = run.stdout.lines().find_map(|line| line.strip_prefix(subject)).unwrap_or_else(|| panic!("{run:#?}"));
    line.trim().split_once(' ').map(|(verdict, detail)| (verdict, detail.trim())).unwrap()
}

#[test]
fn a_machine_with_no_gpu_is_healthy_and_is_told_what_it_lacks() {
    let run = Run::of(Studio::new().command(program(), "doctor").env("CUDA_VISIBLE_DEVICES", ""));

    assert_eq!((run.status, &*run.stderr), (Some(0), ""));
    assert!(matches!(finding(&run, "driver"), ("no", why) if why.contains("NVIDIA driver") && why.ends_with(')')));
    for subject in ["kernels", "NVENC H.264", "NVENC AV1", "NVDEC H.264", "CUDA H.264", "h264_nvenc"] {
        assert_eq!(finding(&run, subject), ("no", "see driver"));
    }
    for subject in ["libx264", "libx265", "libsvtav1"] {
        assert!(
            matches!(finding(&run, subject), ("ok", detail) if detail.starts_with("12 frames encoded and decoded"))
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_gpu_converts_and_decodes() {
    let run = Studio::new().vidlane("doctor");
    println!("{}", run.stdout);
    assert_eq!(run.status, Some(0), "{run:#?}");
    for subject in ["driver", "GPU 0", "kernels", "NVDEC H.264", "CUDA H.264", "libx264"] {
        assert_eq!(finding(&run, subject).0, "ok", "{subject}");
    }
}

#[test]
fn the_full_report_tries_each_mode_on_nvenc_or_else_in_software() {
    // The double makes only H.264, so it stands for a GPU that has no other codec.
    let mut command = Studio::new().command(program(), "doctor --full --nvenc-library");
    let run = Run::of(
        command
            .arg(nvenc_double())
            .current_dir("/")
            .env("CUDA_VISIBLE_DEVICES", "")
            .env("NVENC_DOUBLE", "without=hevc,av1"),
    );

    assert_eq!(run.status, Some(0), "{run:#?}");
    for mode in [
        "constant QP",
        "VBR",
        "CBR",
        "best preset",
        "B-frames, lookahead",
        "low latency",
        "4:4:4",
        "lossless",
        "keyframe request",
    ] {
        for encoder in ["NVENC H.264", "libx265"] {
            assert_eq!(finding(&run, &format!("{encoder}, {mode}")).0, "ok", "{run:#?}");
        }
    }
    assert_eq!(finding(&run, "libx265, 10 bits").0, "ok");
    assert_eq!([finding(&run, "NVENC HEVC").0, finding(&run, "libsvtav1, lossless").0], ["no", "no"]);
    assert_eq!(finding(&run, "a context each"), ("no", "see driver"));
}
