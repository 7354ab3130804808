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
    /// Its element type on the host, which the device may hold in a wider one.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// The back end's tensor.
    pub data: Arc<dyn DeviceData>,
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

    /// Makes one call of any node, and waits for the work that it launched on `cx.device()`.
    fn call(&self, cx: &Context, call: &mut dyn FnMut() -> Result<()>) -> Result<()>;
}
