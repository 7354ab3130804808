//! What both extension modules hold. They are private to the Python package, which gives the
//! functions their public form.

mod arrays;
mod frames;
mod kernels;
mod warnings;

use std::ffi::{OsString, c_void};
use std::ptr::NonNull;
use std::sync::{LazyLock, OnceLock};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wcflow::Session;
use wcflow_core::prelude::*;
use wcflow_core::{Device, DeviceArray, SingleNode};

/// How device arrays cross to and from Python.
pub struct DlPack {
    /// Consumes a `DLManagedTensor`.
    pub import: unsafe fn(NonNull<c_void>, Device) -> Result<DeviceArray>,
    /// Makes one.
    pub export: fn(&DeviceArray) -> Result<NonNull<c_void>>,
}

/// What tells the two modules apart.
pub struct ModuleKind {
    /// The types for the command, which has the process to itself.
    pub command: fn() -> Registry,
    /// The types for functions, which must leave the process as they find it.
    pub kernels: fn() -> Registry,
    /// Set if there are devices.
    pub dlpack: Option<DlPack>,
}

static MODULE_KIND: OnceLock<ModuleKind> = OnceLock::new();

fn module_kind() -> &'static ModuleKind {
    MODULE_KIND.get().expect("the module has been filled")
}

fn raised(error: impl std::fmt::Display) -> PyErr {
    PyValueError::new_err(format!("{error:#}"))
}

/// All functions share it, and with it their threads.
static SESSION: LazyLock<Session> =
    LazyLock::new(|| wcflow::session_with((module_kind().kernels)()));

fn open(kind: &str, keys: &str, device: Device, threads: usize) -> Result<SingleNode> {
    SESSION.open_node(kind, serde_json::from_str(keys)?, device, threads)
}

/// Runs the command with these words, and gives its status. `twin` starts it with libtorch.
#[pyfunction]
fn main(py: Python, words: Vec<OsString>, twin: Option<Vec<OsString>>) -> u8 {
    py.detach(|| wcflow::cli::main_with((module_kind().command)(), words, twin))
}

/// Adds everything to a module.
pub fn fill(module: &Bound<PyModule>, module_kind: ModuleKind) -> PyResult<()> {
    MODULE_KIND.get_or_init(|| module_kind);
    module.add("version", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::tensor_node, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::node_in_place, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::insar_mask, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::invert, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::overlap, module)?)?;
    module.add_function(wrap_pyfunction!(warnings::take_warnings, module)?)?;
    module.add_class::<frames::FrameReader>()?;
    module.add_class::<frames::FrameWriter>()
}
