//! Builds a kernel's source for the host, with `emulator.h`, and runs it on `torch-cpu`.

use std::ffi::{CStr, c_char, c_void};
use std::process::Command;

use libloading::Library;
use parking_lot::Mutex;
use wcflow_core::prelude::*;

use super::program::first_error;
use super::{Grid, Out};

/// Fortified jumps refuse to change stacks.
pub(super) const OPTIONS: [&str; 8] = [
    "-std=c++17",
    "-O1",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-U_FORTIFY_SOURCE",
    "-fvisibility=hidden",
    "-fPIC",
    "-shared",
];

/// The shared memory of a block on the smallest card that the kernels serve.
pub(super) const MAX_SHARED: usize = 99 << 10;

/// A launch of up to so many threads runs in both orders.
const MAX_RUN_TWICE: usize = 1 << 16;

/// A shared library of the kernels.
pub(super) fn compile(text: &str) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("variant.cpp"), text)?;
    let mut command = Command::new("c++");
    command.args(OPTIONS).args(["variant.cpp", "-o", "variant.so"]).current_dir(folder.path());
    let output = command.output().context("cannot start c++, which the emulator needs")?;
    let log = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "it does not compile: {}", first_error(&log));
    Ok(std::fs::read(folder.path().join("variant.so"))?)
}

/// As in `emulator.h`.
#[repr(C)]
struct Launch {
    grid: [u32; 3],
    shared_bytes: u32,
    is_reversed: u32,
}

type Kernel = unsafe extern "C" fn(&Launch, *const c_void) -> *const c_char;

/// A loaded library. Its state is global, so it serves one launch at a time.
pub(super) struct Module {
    library: Mutex<Library>,
    /// While the file exists no other gets its number, by which the loader tells libraries apart.
    _file: std::fs::File,
}

impl Module {
    pub fn load(library: &[u8]) -> Result<Self> {
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, library)?;
        // SAFETY: it is what `compile` has made, and has no initialisers.
        let library = unsafe { Library::new(file.path()) }?;
        Ok(Self { library: Mutex::new(library), _file: file.into_file() })
    }

    /// # Safety
    /// As for [`Program::launch`](super::Program::launch). `outputs` must be in host memory.
    pub unsafe fn launch(
        &self,
        kernel: &str,
        grid: Grid,
        threads: usize,
        arguments: *const c_void,
        outputs: &[Out],
    ) -> Result<()> {
        let library = self.library.lock();
        // SAFETY: every kernel is exported with this signature.
        let kernel = unsafe { library.get::<Kernel>(kernel) }?;
        let run = |is_reversed: bool| {
            let launch = Launch {
                grid: grid.blocks.map(|count| count as u32),
                shared_bytes: grid.shared_bytes as u32,
                is_reversed: is_reversed.into(),
            };
            // SAFETY: the caller vouches for the arguments. A failure is a C string.
            unsafe {
                let failure = kernel(&launch, arguments);
                ensure!(failure.is_null(), "{}", CStr::from_ptr(failure).to_string_lossy());
            }
            Ok(())
        };
        if grid.blocks.iter().product::<usize>() * threads > MAX_RUN_TWICE {
            return run(false);
        }

        let outputs: Vec<_> = outputs.iter().filter(|Out(array)| array.bytes > 0).collect();
        // SAFETY: nothing else uses an output, and each slice ends before the next run.
        let bytes = |Out(array): &Out| unsafe {
            std::slice::from_raw_parts_mut(array.data.cast::<u8>(), array.bytes)
        };
        let mut kept: Vec<_> = outputs.iter().map(|out| bytes(out).to_vec()).collect();
        run(true)?;
        // The outputs get their old contents back, and the first results are kept instead.
        outputs.iter().zip(&mut kept).for_each(|(out, kept)| bytes(out).swap_with_slice(kept));
        run(false)?;
        let agree = outputs.iter().zip(&kept).all(|(out, first)| bytes(out) == &first[..]);
        ensure!(agree, "its result depends on the order of threads, as if a barrier were missing");
        Ok(())
    }
}
