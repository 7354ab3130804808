//! Compiles CUDA source with NVRTC, which comes with PyTorch and needs no card.

use std::ffi::{CStr, CString, c_char};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use cudarc::nvrtc::{result, sys};
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use wcflow_core::prelude::*;

/// Without fused multiply-adds of the compiler's own, a card rounds as the host does.
pub(super) const OPTIONS: [&str; 4] =
    ["-std=c++17", "--fmad=false", "-default-device", "-Xptxas=-v"];

/// The folder of the CUDA runtime that libtorch has loaded.
pub fn cuda_folder() -> Option<PathBuf> {
    // SAFETY: the library is loaded already, so nothing of it runs, and libtorch keeps it loaded.
    // `dladdr` fills the struct, whose name is then a C string.
    unsafe {
        let runtime = Library::open(Some("libcudart.so.13"), RTLD_NOW | libc::RTLD_NOLOAD).ok()?;
        let function = runtime.get::<unsafe extern "C" fn()>("cudaGetDevice").ok()?;
        let mut found: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(function.into_raw(), &mut found) != 0).then_some(())?;
        Some(Path::new(CStr::from_ptr(found.dli_fname).to_str().ok()?).parent()?.into())
    }
}

/// Opens NVRTC for good. It looks for its built-ins by name alone, which finds them only once they
/// are open; libtorch's own run-time compiler needs that too.
pub fn open() -> Result<()> {
    static OPENED: LazyLock<Result<()>> = LazyLock::new(|| {
        let folder = cuda_folder().unwrap_or_default();
        for name in ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"] {
            // SAFETY: these libraries only set themselves up, and are never unloaded.
            let library = unsafe { Library::open(Some(folder.join(name)), RTLD_NOW | RTLD_GLOBAL) };
            std::mem::forget(library.with_context(|| format!("cannot open {name}"))?);
        }
        Ok(())
    });
    OPENED.as_ref().map_err(|error| anyhow!("{error:#}")).copied()
}

/// NVRTC's major and minor version.
pub(super) fn version() -> Result<[i32; 2]> {
    open()?;
    let [mut major, mut minor] = [0; 2];
    // SAFETY: the library is open, and writes two integers.
    unsafe { sys::nvrtcVersion(&mut major, &mut minor) }.result()?;
    Ok([major, minor])
}

/// What NVRTC gives.
pub struct Compiled {
    /// The machine code.
    pub cubin: Vec<u8>,
    /// Warnings, and each kernel's registers, stack frame and spills.
    pub log: String,
}

/// Compiles for an architecture such as 90, which is `sm_90`.
pub fn compile(text: &str, architecture: u32) -> Result<Compiled> {
    open()?;
    let text = CString::new(text)?;
    let mut options = Vec::from(OPTIONS.map(String::from));
    options.push(format!("-arch=sm_{architecture}"));
    let program = result::create_program(&text, Some(c"variant.cu"))?;
    // SAFETY: the program and its text live until it is destroyed, and each buffer has the size
    // that NVRTC has asked for.
    let build = || unsafe {
        let outcome = result::compile_program(program, &options);
        let log = result::get_program_log(program)?;
        let log = CStr::from_ptr(log.as_ptr()).to_string_lossy().into_owned();
        outcome
            .map_err(|_| anyhow!("it does not compile: {}", super::program::first_error(&log)))?;
        let mut size = 0;
        sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut cubin = vec![0u8; size];
        sys::nvrtcGetCUBIN(program, cubin.as_mut_ptr().cast::<c_char>()).result()?;
        Ok(Compiled { cubin, log })
    };
    let compiled = build();
    // SAFETY: it is destroyed once.
    unsafe { result::destroy_program(program) }?;
    compiled
}
