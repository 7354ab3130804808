//! Enters Python from a worker, and interrupts it there.

use std::cell::Cell;
use std::ffi::c_long;

use parking_lot::Mutex;
use pyo3::ffi;
use pyo3::prelude::*;
use wcflow_core::prelude::*;

/// An exception, with the text that users are shown.
#[derive(Debug)]
pub(crate) struct Raised {
    pub exception: PyErr,
    text: String,
}

impl std::fmt::Display for Raised {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Raised {}

/// An exception as an error, with its traceback.
pub(crate) fn explained(py: Python, exception: PyErr) -> anyhow::Error {
    let value = exception.into_value(py).into_bound(py);
    let explain =
        || py.import("wcflow_command.errors")?.call_method1("explain", (&value,))?.extract();
    let text = explain().unwrap_or_else(|_: PyErr| value.to_string());
    Raised { exception: PyErr::from_value(value.into_any()), text }.into()
}

/// Gives the calling thread a Python state for good. Making one for each call would cost more than
/// the call, and lose the node's thread-local data.
fn keep_thread_state() {
    thread_local! {
        static IS_KEPT: Cell<bool> = const { Cell::new(false) };
    }
    if !IS_KEPT.replace(true) {
        // SAFETY: the thread is attached. The count that this adds is never given back.
        unsafe { ffi::PyGILState_Ensure() };
    }
}

/// The threads on which one job's nodes now run Python. It changes only under the GIL.
#[derive(Default)]
pub(crate) struct Calls(Mutex<Vec<c_long>>);

impl Calls {
    /// Calls `work` with the GIL. If another node has that, others get this worker's turn meanwhile.
    pub fn enter<R>(&self, cx: &Context, work: impl FnOnce(Python) -> PyResult<R>) -> Result<R> {
        let is_free = self.0.lock().is_empty();
        let wait = if is_free { cx.begin_short_wait() } else { cx.begin_wait() };
        Python::attach(|py| {
            wait.end_with_gil();
            keep_thread_state();
            ensure!(!cx.is_cancelled(), "interrupted");
            // SAFETY: it has no conditions. Python names threads by the same number.
            let thread = unsafe { libc::pthread_self() } as c_long;
            self.0.lock().push(thread);
            let outcome = work(py);
            self.0.lock().retain(|&other| other != thread);
            if cx.is_cancelled() {
                // SAFETY: the thread is attached. An interruption that came too late is withdrawn.
                unsafe { ffi::PyThreadState_SetAsyncExc(thread, std::ptr::null_mut()) };
            }
            outcome.map_err(|exception| explained(py, exception))
        })
    }

    /// Raises `KeyboardInterrupt` in all of them. The job must have been cancelled.
    pub fn interrupt(&self, _: Python) {
        for &thread in self.0.lock().iter() {
            // SAFETY: this thread is attached, and the exception is a built-in type.
            unsafe { ffi::PyThreadState_SetAsyncExc(thread, ffi::PyExc_KeyboardInterrupt) };
        }
    }
}
