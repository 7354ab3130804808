//! The Rust side of `shim.cpp`, and the loading of CUDA.

use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::NonNull;

use wcflow_core::prelude::*;
use wcflow_core::{Buffer, Device};

unsafe extern "C" {
    pub safe fn wcflow_use_pool();
    pub safe fn wcflow_synchronize_mps() -> bool;
    pub fn wcflow_set_owner(
        view: *const c_void,
        owner: *mut c_void,
        release: unsafe extern "C" fn(*mut c_void),
    );
    fn wcflow_push_range(label: *const c_char);
    safe fn wcflow_pop_range();
    safe fn wcflow_change_depth(change: i32);
    safe fn wcflow_begin_call();
    safe fn wcflow_end_call(counts: &mut [u64; 2]);
}

/// Room before a tensor's elements for the buffer's length; it keeps them aligned.
const HEADER: usize = 64;

/// libtorch's host memory comes from wcflow's pool, so that a model faults in no fresh pages.
#[unsafe(no_mangle)]
extern "C" fn wcflow_allocate(bytes: usize) -> *mut c_void {
    let len = bytes.saturating_add(HEADER);
    let Ok(mut buffer) = Buffer::new(len) else { return std::ptr::null_mut() };
    buffer[..size_of::<usize>()].copy_from_slice(&len.to_ne_bytes());
    buffer.into_raw().as_ptr().wrapping_add(HEADER).cast()
}

/// # Safety
/// `data` must be null, or come from [`wcflow_allocate`] and be released once.
#[unsafe(no_mangle)]
unsafe extern "C" fn wcflow_release(data: *mut c_void) {
    if let Some(data) = NonNull::new(data.cast::<u8>()) {
        // SAFETY: the buffer starts one header earlier, aligned, with its length.
        unsafe {
            let start = data.sub(HEADER);
            drop(Buffer::from_raw(start, start.cast::<usize>().read()));
        }
    }
}

/// A named stretch of time in Nsight, until dropped.
pub struct Range(());

impl Range {
    pub fn new(label: &str) -> Self {
        let label = CString::new(label.replace('\0', " ")).unwrap_or_default();
        // SAFETY: the label is a C string, and NVTX copies it.
        unsafe { wcflow_push_range(label.as_ptr()) };
        Self(())
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        wcflow_pop_range();
    }
}

/// Marks a node's call for Nsight, and counts its operations and host reads until dropped.
pub struct Call<'a> {
    cx: &'a Context<'a>,
    _range: Range,
}

impl<'a> Call<'a> {
    pub fn begin(cx: &'a Context) -> Self {
        wcflow_begin_call();
        Self { cx, _range: Range::new(cx.label()) }
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut counts = [0; 2];
        wcflow_end_call(&mut counts);
        if self.cx.device() != Device::Cpu {
            self.cx.count_device_work(counts[0], counts[1]);
        }
    }
}

/// Leaves this thread's operations out of its [`Call`] until dropped.
pub struct Uncounted(());

impl Uncounted {
    pub fn begin() -> Self {
        wcflow_change_depth(1);
        Self(())
    }
}

impl Drop for Uncounted {
    fn drop(&mut self) {
        wcflow_change_depth(-1);
    }
}

/// Loads libtorch's CUDA half, which the linker drops since no symbol of it is named. This must
/// come before anything asks libtorch about CUDA, because it remembers its first answer.
pub fn load_cuda() -> Result<()> {
    // SAFETY: the library's initialisers only register its kernels; it is never unloaded.
    let library =
        unsafe { libc::dlopen(c"libtorch_cuda.so".as_ptr(), libc::RTLD_NOW | libc::RTLD_GLOBAL) };
    // SAFETY: after a failed `dlopen`, `dlerror` gives a C string.
    ensure!(!library.is_null(), "{}", unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy());
    crate::fused::nvrtc::open()
}
