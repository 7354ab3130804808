//! Lets the program find libtorch with no variable set.

fn main() {
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let root = std::env::var("LIBTORCH").expect("LIBTORCH names the install that tch builds with");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{root}/lib");
}
