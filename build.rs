//! Builds every file of `graphs/` into the program.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=graphs");
    let mut files = Vec::new();
    for entry in fs::read_dir("graphs")? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with("sonnet") {
            let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/graphs/\", {name:?})");
            files.push(format!("({name:?}, include_str!({path})),\n"));
        }
    }
    files.sort();
    let out = env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("graphs.rs"), format!("&[{}]", files.concat()))
}
