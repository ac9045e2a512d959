//! Tells the code which FFmpeg it is built against, for the one call that no two releases share.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(ffmpeg_6_1)");
    if std::env::var("DEP_FFMPEG_FFMPEG_6_1").is_ok_and(|found| found == "true") {
        println!("cargo::rustc-cfg=ffmpeg_6_1");
    }
}
