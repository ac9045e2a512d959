//! Tells the code which FFmpeg it is built against, for the one call that no two releases share. With `host-kernels`,
//! it also compiles the encoder's kernels for the CPU.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(ffmpeg_6_1)");
    if std::env::var("DEP_FFMPEG_FFMPEG_6_1").is_ok_and(|found| found == "true") {
        println!("cargo::rustc-cfg=ffmpeg_6_1");
    }
    // The system's loader knows nothing of an FFmpeg of the user's own.
    println!("cargo::rerun-if-env-changed=FFMPEG_DIR");
    if let Ok(folder) = std::env::var("FFMPEG_DIR") {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}/lib");
    }
    #[cfg(feature = "host-kernels")]
    compile_host_kernels();
}

#[cfg(feature = "host-kernels")]
fn compile_host_kernels() {
    for source in ["h264", "h264.cu", "types.cuh"] {
        println!("cargo::rerun-if-changed=kernels/{source}");
    }
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").opt_level(2).debug(false).file("kernels/h264/host/kernels.cpp");
    // Signed overflow wraps on a GPU, and the kernels read bytes as words.
    build.flag("-fwrapv").flag("-fno-strict-aliasing").flag("-Wno-unknown-pragmas").compile("h264_kernels");
}
