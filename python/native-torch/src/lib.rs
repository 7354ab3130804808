//! `wcflow._native_torch`: the same as `wcflow._native`, with the user's libtorch.

use pyo3::prelude::*;
use wcflow::Registry;
use wcflow_bindings::{DlPack, ModuleKind};
use wcflow_torch::{Torch, dlpack};

#[global_allocator]
static ALLOCATOR: wcflow::cli::Allocator = wcflow::cli::Allocator;

fn registry(backend: Torch) -> Registry {
    let mut registry = wcflow::registry();
    wcflow_torch::register_with(&mut registry, backend);
    registry
}

#[pymodule]
fn _native_torch(module: &Bound<PyModule>) -> PyResult<()> {
    let module_kind = ModuleKind {
        command: || registry(Torch::new()),
        kernels: || registry(Torch::guest()),
        dlpack: Some(DlPack {
            import: dlpack::import,
            export: dlpack::export,
            download: dlpack::download,
            unshare: dlpack::unshare,
        }),
    };
    wcflow_bindings::fill(module, module_kind)
}
