//! What the runtime needs from the library that drives devices.

use std::any::Any;
use std::sync::Arc;

use anyhow::Result;

use crate::{Array, Context, DType, Device};

/// A back end's own tensor, opaque to the runtime.
pub trait DeviceData: Any + Send + Sync {}

/// An array on a device. Clones share it, and nothing changes it.
#[derive(Clone)]
pub struct DeviceArray {
    /// Where it lives.
    pub device: Device,
    /// Its element type on the host.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The back end's tensor.
    pub data: Arc<dyn DeviceData>,
}

/// How one kernel fared in [`Backend::check_kernels`].
pub struct KernelCheck {
    /// The kernel's name.
    pub name: String,
    /// Why it failed, if it did.
    pub outcome: Result<()>,
}

/// The library that drives devices.
pub trait Backend: Send + Sync {
    /// The devices other than the host, with a description of each. GPUs are looked for only if
    /// `gpus` is set, because that loads their driver.
    fn devices(&self, gpus: bool) -> Vec<(Device, String)>;

    /// Copies an array to a device.
    fn upload(&self, array: &Array, device: Device) -> Result<DeviceArray>;

    /// Copies an array to the host.
    fn download(&self, array: &DeviceArray) -> Result<Array>;

    /// Like [`Backend::upload`], with the threads of `cx` to help.
    fn upload_with(&self, array: &Array, device: Device, _cx: &Context) -> Result<DeviceArray> {
        self.upload(array, device)
    }

    /// Like [`Backend::download`], with the threads of `cx` to help.
    fn download_with(&self, array: &DeviceArray, _cx: &Context) -> Result<Array> {
        self.download(array)
    }

    /// Makes one call of any node. It waits for the work that the node launched on `cx.device()`,
    /// or leaves that to [`Context::time_later`].
    fn call(&self, cx: &Context, call: &mut dyn FnMut() -> Result<()>) -> Result<()>;

    /// Tries each of its hand-written kernels on a device.
    fn check_kernels(&self, _device: Device) -> Result<Vec<KernelCheck>> {
        Ok(Vec::new())
    }
}
