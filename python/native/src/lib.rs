//! `wcflow._native`: the command and the kernels, on the host.

use pyo3::prelude::*;
use wcflow_bindings::ModuleKind;

#[global_allocator]
static ALLOCATOR: wcflow::cli::Allocator = wcflow::cli::Allocator;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    let module_kind =
        ModuleKind { command: wcflow::registry, kernels: wcflow::registry, dlpack: None };
    wcflow_bindings::fill(module, module_kind)
}
