//! What both extension modules hold. They are private to the Python package, which gives the
//! functions their public form.

mod acquisitions;
mod arrays;
mod frames;
mod kernels;
mod nodes;
mod session;
mod warnings;

use std::ffi::{OsString, c_void};
use std::ptr::NonNull;
use std::sync::{Arc, LazyLock, OnceLock};

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use wcflow::Session;
use wcflow::cli::Plugins;
use wcflow_core::prelude::*;
use wcflow_core::{Device, DeviceArray, SingleNode};

/// How device arrays cross to and from Python.
pub struct DlPack {
    /// Consumes a `DLManagedTensor`.
    pub import: unsafe fn(NonNull<c_void>, Device) -> Result<DeviceArray>,
    /// Makes one.
    pub export: fn(&DeviceArray) -> Result<NonNull<c_void>>,
    /// Copies an array to the host.
    pub download: fn(&DeviceArray, &Context) -> Result<Array>,
    /// Copies an array if anything else can reach its elements.
    pub unshare: fn(DeviceArray) -> Result<DeviceArray>,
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
    let text = format!("{error:#}");
    if is_out_of_memory(&text) { OutOfMemory::new_err(text) } else { PyValueError::new_err(text) }
}

pyo3::import_exception!(wcflow._errors, OutOfMemory);

/// Whether a message is that of a buffer, or of a device's allocator, that was refused.
fn is_out_of_memory(message: &str) -> bool {
    message.contains("out of memory: cannot") || message.contains("out of device memory: cannot")
}

/// All functions share it, and with it their threads.
static SESSION: LazyLock<Session> =
    LazyLock::new(|| wcflow::session_with((module_kind().kernels)()));

fn open(kind: &str, keys: &str, device: Device, threads: usize) -> Result<SingleNode> {
    SESSION.open_node(kind, serde_json::from_str(keys)?, device, threads)
}

/// Runs the command with these words, and gives its status. `twin` starts it with libtorch, and
/// `load_plugins(names, installed)` gives a list of node types.
#[pyfunction]
fn main(
    py: Python,
    words: Vec<OsString>,
    twin: Option<Vec<OsString>>,
    load_plugins: Py<PyAny>,
) -> u8 {
    wcflow::cli::set_plugin_loader(move |Plugins { named, installed }| {
        let load = |py: Python| {
            let types: Vec<Bound<PyAny>> =
                load_plugins.bind(py).call1((named, installed))?.extract()?;
            let all = || nodes::register((module_kind().command)(), &types, &Arc::default());
            (!types.is_empty()).then(all).transpose()
        };
        Python::attach(|py| load(py).map_err(|error| nodes::explained(py, error)))
    });
    py.detach(|| wcflow::cli::main_with((module_kind().command)(), words, twin))
}

/// Adds everything to a module.
pub fn fill(module: &Bound<PyModule>, module_kind: ModuleKind) -> PyResult<()> {
    MODULE_KIND.get_or_init(|| module_kind);
    module.add("version", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::tensor_node, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::download, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::node_in_place, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::insar_mask, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::invert, module)?)?;
    module.add_function(wrap_pyfunction!(kernels::overlap, module)?)?;
    module.add_function(wrap_pyfunction!(acquisitions::read_acquisition, module)?)?;
    module.add_function(wrap_pyfunction!(warnings::take_warnings, module)?)?;
    module.add_function(wrap_pyfunction!(session::plugins_named, module)?)?;
    module.add_function(wrap_pyfunction!(session::show_report, module)?)?;
    module.add_function(wrap_pyfunction!(session::compare_reports, module)?)?;
    module.add_class::<kernels::KeptNode>()?;
    module.add_class::<session::Resources>()?;
    module.add_class::<session::Job>()?;
    module.add_class::<frames::FrameReader>()?;
    module.add_class::<frames::FrameWriter>()
}
