//! Cutting, joining, images, shapes and sizes, with NVDEC, the kernels and the CUDA encoder.

use crate::support::studio::*;

const ON_GPU: &str = "--backend gpu --decoder nvdec";

fn studio() -> Studio {
    let studio = Studio::new();
    studio.ffmpeg(&format!("{PICTURE} {SOUND} -g 10 a.mp4"));
    let hevc = "-pix_fmt yuv420p -c:v libx265 -x265-params log-level=none:keyint=15";
    studio.ffmpeg(&format!("-f lavfi -i mandelbrot=s=640x360:r=25 -t 2 {hevc} b.mkv"));
    studio
}

#[test]
#[ignore = "needs a GPU"]
fn each_job_gives_the_pictures_that_the_cpu_does() {
    let studio = studio();
    studio.write("list.csv", "input,start,end,output\na.mp4,0.2,0.6,one.mkv\nb.mkv,1,1.5,two.mkv\n");
    let jobs = [
        "--join a.mp4 b.mkv a.mp4 --codec ffv1 -o FOLDER/joined.mkv",
        "--clips list.csv --codec ffv1 -o FOLDER",
        "b.mkv --split 0.7s --codec ffv1 -o FOLDER/part.mkv",
        "b.mkv --fps 2 -o FOLDER/f%02d.jpg",
        "b.mkv --size 200x200 --fit pad --codec ffv1 -o FOLDER/padded.mkv",
        "b.mkv --size 200x200 --fit crop --codec ffv1 -o FOLDER/cropped.mkv",
    ];
    for (folder, how) in [("cpu", "--backend cpu"), ("gpu", ON_GPU)] {
        std::fs::create_dir(studio.path(folder)).unwrap();
        for job in jobs {
            let run = studio.vidlane(&format!("transcode {} {how}", job.replace("FOLDER", folder)));
            assert_eq!(run.status, Some(0), "{job}: {run:#?}");
        }
    }
    let names = studio.names_in("cpu");
    assert!(names.len() == 12 && names == studio.names_in("gpu"), "{names:?}");
    for name in names {
        let [cpu, gpu] = ["cpu", "gpu"].map(|folder| studio.frames(&format!("{folder}/{name}"), "yuv444p"));
        assert!(!cpu.is_empty() && cpu == gpu, "{name}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_cuda_encoder_joins_and_fits_a_size() {
    let studio = studio();
    studio.transcode("--join a.mp4 b.mkv --codec ffv1 -o exact.mkv --backend cpu");
    let report = studio.transcode(&format!("--join a.mp4 b.mkv -o joined.mkv {ON_GPU} --encoder cuda"));
    assert!(report["frames"] == 75 && studio.psnr("joined.mkv", "exact.mkv") > 33.0, "{report}");
    for kilobytes in [60, 300] {
        studio.transcode(&format!("b.mkv -y -o small.mp4 --target-size {kilobytes}kB {ON_GPU} --encoder cuda"));
        let bytes = studio.read("small.mp4").len();
        assert!((kilobytes * 930..=kilobytes * 1000).contains(&bytes), "{bytes} for {kilobytes} kB");
    }
}
