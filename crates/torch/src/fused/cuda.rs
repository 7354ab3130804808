//! Loads and launches machine code on a card, in libtorch's context and on its current stream.

use std::collections::HashMap;
use std::ffi::{CString, c_void};

use cudarc::driver::sys::{self, CUdevice_attribute, CUfunction_attribute};
use cudarc::driver::{DriverError, result};
use parking_lot::Mutex;
use wcflow_core::prelude::*;

use super::Grid;
use crate::streams;

/// One card.
#[derive(Clone)]
pub(super) struct Card {
    index: usize,
    /// The primary context, which libtorch uses too. It is kept for good.
    context: sys::CUcontext,
    /// Such as 90 for `sm_90`.
    pub architecture: u32,
    /// The most shared memory of a block.
    pub max_shared: usize,
    /// Its model and its driver's version.
    pub identity: String,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Card {}
// SAFETY: as above.
unsafe impl Sync for Card {}

impl Card {
    pub fn open(index: usize) -> Result<Self> {
        use CUdevice_attribute::*;
        // SAFETY: opening the driver runs only its own set-up.
        ensure!(unsafe { sys::is_culib_present() }, "cannot open NVIDIA's driver library");
        result::init()?;
        let device = result::device::get(index as i32)?;
        // SAFETY: the driver has just given the device.
        let attribute = |which| unsafe { result::device::get_attribute(device, which) };
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let mut driver = 0;
        // SAFETY: it writes one integer.
        unsafe { sys::cuDriverGetVersion(&mut driver) }.result()?;
        Ok(Self {
            index,
            // SAFETY: as for the attributes.
            context: unsafe { result::primary_ctx::retain(device) }?,
            architecture: (10 * major + minor) as u32,
            max_shared: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
            identity: format!("{}, driver {driver}", result::device::get_name(device)?),
        })
    }

    /// Calls move between threads, so each makes the context current and puts the old one back.
    fn enter<R>(&self, work: impl FnOnce() -> Result<R, DriverError>) -> Result<R> {
        // SAFETY: the context is never released.
        unsafe { sys::cuCtxPushCurrent_v2(self.context) }.result()?;
        let outcome = work();
        // SAFETY: it pops what was pushed, and writes one handle.
        unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) }.result()?;
        Ok(outcome?)
    }
}

/// A cubin on a card. It is never unloaded, since its kernels may still be queued.
pub(super) struct Module {
    card: Card,
    handle: sys::CUmodule,
    functions: Mutex<HashMap<&'static str, sys::CUfunction>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub fn load(card: &Card, cubin: &[u8]) -> Result<Self> {
        // SAFETY: the bytes are a whole cubin, which the driver copies.
        let handle = card.enter(|| unsafe { result::module::load_data(cubin.as_ptr().cast()) })?;
        Ok(Self { card: card.clone(), handle, functions: Mutex::default() })
    }

    fn function(&self, kernel: &'static str) -> Result<sys::CUfunction> {
        let mut functions = self.functions.lock();
        if let Some(&function) = functions.get(kernel) {
            return Ok(function);
        }
        let name = CString::new(kernel)?;
        // SAFETY: the module is loaded, and the function is its own.
        let function = self.card.enter(|| unsafe {
            let function = result::module::get_function(self.handle, name)?;
            // Without this a block gets 48 KiB at most.
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            result::function::set_function_attribute(function, limit, self.card.max_shared as i32)?;
            Ok(function)
        })?;
        functions.insert(kernel, function);
        Ok(function)
    }

    /// # Safety
    /// As for [`Program::launch`](super::Program::launch).
    pub unsafe fn launch(
        &self,
        kernel: &'static str,
        grid: Grid,
        threads: usize,
        arguments: *const c_void,
    ) -> Result<()> {
        let function = self.function(kernel)?;
        let stream = streams::current(self.card.index)?;
        let blocks = grid.blocks.map(|count| count as u32).into();
        // SAFETY: the driver copies the arguments before it returns. libtorch reuses their arrays
        // only for later work on this same stream.
        self.card.enter(|| unsafe {
            result::launch_kernel(
                function,
                blocks,
                (threads as u32, 1, 1),
                grid.shared_bytes as u32,
                stream.cast(),
                &mut [arguments.cast_mut()],
            )
        })
    }
}
