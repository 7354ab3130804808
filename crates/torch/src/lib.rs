//! All code that uses libtorch: the device back end, the device kernels and TorchScript.
//!
//! A device kernel issues a number of operations that does not depend on rows, pixels or regions,
//! blocks of fixed size aside, and reads from its device only through [`read`].

mod backend;
mod cast;
mod convert;
pub mod dlpack;
mod forward;
#[doc(hidden)]
pub mod fused;
pub mod kernels;
mod layers;
mod precision;
mod script;
mod shim;
mod streams;
mod transfer;

pub use backend::Torch;
pub use convert::{dims, kind, map_device, read, to_device, unwrap, upload, wrap};
use wcflow_core::Registry;

/// Adds the back end, the device kernels and TorchScript to a registry of the built-in types.
pub fn register(registry: &mut Registry) {
    register_with(registry, Torch::new());
}

/// Like [`register`], with a back end of the caller's choice.
pub fn register_with(registry: &mut Registry, backend: Torch) {
    registry.set_backend(backend);
    registry.component::<forward::TensorForwardTS>("TensorForwardTS").reusable();
    registry.component::<forward::TorchService>("TorchService").reusable();
    registry.map::<forward::TensorForward>("TensorForward").may_wait();
    registry.device_map::<forward::TensorForward>("TensorForward");
    kernels::register(registry);
}
