//! `--gpu`.

use crate::support::studio::*;

#[test]
#[ignore = "needs a GPU"]
fn a_batch_over_two_gpus_gives_the_files_of_one() {
    let studio = Studio::new();
    std::fs::create_dir(studio.path("in")).unwrap();
    (0..6).for_each(|file| drop(studio.ffmpeg(&format!("{PICTURE} -vf hue=h={file}0 -c:v libx264 in/{file}.mp4"))));
    for (folder, gpus) in [("one", "0"), ("two", "0,0")] {
        let run =
            studio.vidlane(&format!("transcode in -o {folder} --gpu {gpus} --jobs 4 --decoder nvdec --encoder cuda"));
        assert!(run.status == Some(0) && !run.stderr.contains("warning"), "{run:#?}");
    }
    assert!((0..6).all(|file| studio.read(&format!("one/{file}.mp4")) == studio.read(&format!("two/{file}.mp4"))));
}

#[test]
#[ignore = "needs a GPU"]
fn every_command_refuses_a_gpu_that_is_not_there() {
    let studio = Studio::with_clip();
    for command in ["transcode in.mp4 -o out.mp4", "doctor", "bench overlap", "bench kernels"] {
        studio.vidlane(&format!("{command} --gpu 999")).assert_fails(2, "there is no GPU 999");
    }
}
