//! Names the shared library as scripts/c-library installs it. The number is the ABI's, which only ever grows.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libvidlane.so.0");
}
