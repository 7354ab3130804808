//! Builds the C++ shim, and lets the binaries find libtorch with no variable set.

use std::path::PathBuf;

const SOURCES: [&str; 5] = [
    "src/layers/record.cpp",
    "src/precision.cpp",
    "src/script.cpp",
    "src/shim.cpp",
    "src/streams.cpp",
];

fn main() {
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
    }
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let named = PathBuf::from(std::env::var_os("LIBTORCH").unwrap_or_default());
    println!("cargo::rerun-if-changed={}", named.join("lib").display());
    let Ok(root) = named.canonicalize() else {
        println!(
            "cargo::error=there is no libtorch at {named:?}: run scripts/setup, or set LIBTORCH"
        );
        return;
    };
    cc::Build::new()
        .cpp(true)
        .std("c++17")
        .warnings(false)
        .include(root.join("include"))
        // Where the PyPI packages put NVTX, and where a CUDA toolkit does.
        .includes([root.join("../nvidia/cu13/include"), "/usr/local/cuda/include".into()])
        .files(SOURCES)
        .compile("wcflow_shim");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", root.join("lib").display());
}
