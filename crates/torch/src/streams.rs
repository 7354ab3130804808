//! The Rust side of `streams.cpp`. On a device other than CUDA's these do nothing.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use wcflow_core::Device;
use wcflow_core::prelude::*;

/// Null, or the text of an error.
#[repr(transparent)]
struct Status(*const c_char);

unsafe extern "C" {
    safe fn wcflow_current_stream(index: i32, handle: &mut *mut c_void) -> Status;
    safe fn wcflow_enter_copy_stream(
        index: i32,
        is_upload: bool,
        guard: &mut *mut c_void,
    ) -> Status;
    fn wcflow_leave_copy_stream(guard: *mut c_void);
    fn wcflow_use_on_current_stream(tensor: *const c_void) -> Status;
    safe fn wcflow_pinned_bytes(count: i64, tensor: &mut *mut c_void) -> Status;
    safe fn wcflow_record_event(index: i32, event: &mut *mut c_void) -> Status;
    fn wcflow_wait_for_event(event: *const c_void) -> Status;
    fn wcflow_milliseconds_between(
        start: *const c_void,
        end: *const c_void,
        ms: &mut f64,
    ) -> Status;
    fn wcflow_free_event(event: *mut c_void);
}

impl Status {
    fn result(self) -> Result<()> {
        if self.0.is_null() {
            return Ok(());
        }
        // SAFETY: it is a C string that lasts until this thread's next failure.
        bail!(crate::backend::gist(&unsafe { CStr::from_ptr(self.0) }.to_string_lossy()))
    }
}

/// The driver's handle of the stream that libtorch now uses on a card.
pub fn current(index: usize) -> Result<*mut c_void> {
    let mut handle = null_mut();
    wcflow_current_stream(index as i32, &mut handle).result()?;
    Ok(handle)
}

/// Which way a copy goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Up,
    Down,
}

/// While it lives, this thread's work goes to the card's stream for copies, beside the kernels.
pub struct CopyStream(*mut c_void);

impl CopyStream {
    pub fn enter(device: Device, direction: Direction) -> Result<Self> {
        let mut guard = null_mut();
        if let Device::Cuda(index) = device {
            wcflow_enter_copy_stream(index as i32, direction == Direction::Up, &mut guard)
                .result()?;
        }
        Ok(Self(guard))
    }
}

impl Drop for CopyStream {
    fn drop(&mut self) {
        // SAFETY: it is null or this thread's guard, and is deleted once.
        unsafe { wcflow_leave_copy_stream(self.0) }
    }
}

/// Tells the allocator that a tensor made on a [`CopyStream`] goes on to the kernels.
pub fn hand_to_kernels(tensor: &tch::Tensor) -> Result<()> {
    if !tensor.device().is_cuda() {
        return Ok(());
    }
    // SAFETY: the pointer is a live `at::Tensor`.
    unsafe { wcflow_use_on_current_stream(tensor.as_ptr().cast()) }.result()
}

/// Host memory that a card copies at full speed. libtorch keeps it for reuse.
pub fn pinned_bytes(count: usize, device: Device) -> Result<tch::Tensor> {
    if !matches!(device, Device::Cuda(_)) {
        return Ok(tch::Tensor::f_empty([count as i64], (tch::Kind::Uint8, tch::Device::Cpu))?);
    }
    let mut tensor = null_mut();
    wcflow_pinned_bytes(count as i64, &mut tensor).result()?;
    // SAFETY: it is an `at::Tensor` made by `new`, which is what `tch` owns.
    Ok(unsafe { tch::Tensor::from_ptr(tensor.cast()) })
}

/// A point in the current stream's work.
pub struct Event(*mut c_void);

// SAFETY: CUDA's events may be waited for from any thread, and this one is never recorded again.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    pub fn record(device: Device) -> Result<Self> {
        let mut event = null_mut();
        if let Device::Cuda(index) = device {
            wcflow_record_event(index as i32, &mut event).result()?;
        }
        Ok(Self(event))
    }

    /// Waits for the work before it.
    pub fn wait(&self) -> Result<()> {
        if self.0.is_null() {
            return Ok(());
        }
        // SAFETY: the event is live.
        unsafe { wcflow_wait_for_event(self.0) }.result()
    }

    /// Waits likewise, and gives the card's time since an earlier event.
    pub fn since(&self, start: &Event) -> Result<Duration> {
        ensure!(!self.0.is_null() && !start.0.is_null(), "only a CUDA device keeps time");
        self.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: both events are live.
        unsafe { wcflow_milliseconds_between(start.0, self.0, &mut milliseconds) }.result()?;
        Ok(Duration::from_secs_f64(milliseconds.max(0.0) / 1e3))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is null or was made by `new`, and is deleted once.
        unsafe { wcflow_free_event(self.0) }
    }
}
