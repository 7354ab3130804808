//! Tensors and tensor sets, the items that most edges carry.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;

use crate::{Array, Backend, Context, DType, Device, DeviceArray, Metadata, Place};

#[derive(Clone)]
enum Storage {
    Host(Array),
    Device(DeviceArray),
}

impl Storage {
    fn device(&self) -> Device {
        match self {
            Storage::Host(_) => Device::Cpu,
            Storage::Device(array) => array.device,
        }
    }
}

/// An array, on the host or on a device, with its metadata. Clones share the array.
///
/// ```
/// # use wcflow_core::prelude::*;
/// let mut tensor = Tensor::from(Array::from_slice(&[2, 2], &[1.0f32, 2.0, 3.0, 4.0])?);
/// tensor.metadata.insert("unit".into(), "mV".into());
///
/// let negated = tensor.clone().map_host(|mut array| {
///     array.make_mut::<f32>()?.iter_mut().for_each(|x| *x = -*x);
///     Ok(array)
/// })?;
/// assert_eq!(negated.host()?.as_slice::<f32>()?, [-1.0, -2.0, -3.0, -4.0]);
/// assert_eq!(negated.text("unit"), Some("mV"));
/// // The array was shared, so `make_mut` changed a copy.
/// assert_eq!(tensor.host()?.as_slice::<f32>()?[0], 1.0);
/// # anyhow::Ok(())
/// ```
#[derive(Clone)]
pub struct Tensor {
    storage: Storage,
    /// Copies on other devices, shared with clones so that a fan-out makes each only once.
    copies: Arc<Mutex<Vec<Storage>>>,
    /// Nodes pass on the keys that they do not know.
    pub metadata: Metadata,
    /// Set if this is one block of a larger array.
    pub place: Option<Place>,
}

impl From<Array> for Tensor {
    fn from(array: Array) -> Self {
        Self::new(Storage::Host(array))
    }
}

impl From<DeviceArray> for Tensor {
    fn from(array: DeviceArray) -> Self {
        Self::new(Storage::Device(array))
    }
}

impl Tensor {
    fn new(storage: Storage) -> Self {
        Self { storage, copies: Arc::default(), metadata: Metadata::new(), place: None }
    }

    /// The same array with this metadata.
    pub fn with_metadata(self, metadata: Metadata) -> Self {
        Self { metadata, ..self }
    }

    /// Where the array lives.
    pub fn device(&self) -> Device {
        self.storage.device()
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        match &self.storage {
            Storage::Host(array) => array.dtype(),
            Storage::Device(array) => array.dtype,
        }
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        match &self.storage {
            Storage::Host(array) => array.shape(),
            Storage::Device(array) => &array.shape,
        }
    }

    /// The size of the elements in bytes.
    pub fn size(&self) -> usize {
        self.shape().iter().product::<usize>() * self.dtype().size()
    }

    /// A metadata value that is a string.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.metadata.get(key)?.as_str()
    }

    /// The array, which the runtime has put on the host for a node that runs there.
    pub fn host(&self) -> Result<&Array> {
        match &self.storage {
            Storage::Host(array) => Ok(array),
            Storage::Device(array) => bail!("the tensor is on {}, not on the host", array.device),
        }
    }

    /// The array, which the runtime has put on the device of the node.
    pub fn on_device(&self) -> Result<&DeviceArray> {
        match &self.storage {
            Storage::Host(_) => bail!("the tensor is on the host, not on a device"),
            Storage::Device(array) => Ok(array),
        }
    }

    /// Like [`Tensor::host`]; the array can be changed in place unless another node holds it.
    pub fn into_host(self) -> Result<Array> {
        self.host().cloned()
    }

    /// Replaces the host array by `f` of it, keeping the metadata and the place.
    pub fn map_host(mut self, f: impl FnOnce(Array) -> Result<Array>) -> Result<Tensor> {
        let metadata = std::mem::take(&mut self.metadata);
        let place = self.place;
        let array = self.into_host()?;
        Ok(Tensor { metadata, place, ..f(array)?.into() })
    }

    /// Another array with this tensor's metadata and place.
    pub fn replace(self, array: impl Into<Tensor>) -> Tensor {
        Tensor { metadata: self.metadata, place: self.place, ..array.into() }
    }

    /// Puts the array on `device`. Returns whether that took a copy.
    pub fn move_to(&mut self, device: Device, backend: Option<&dyn Backend>) -> Result<bool> {
        Context::standalone(1, |cx| self.move_with(device, backend, cx))
    }

    /// Likewise, with the threads of `cx` to help.
    pub(crate) fn move_with(
        &mut self,
        device: Device,
        backend: Option<&dyn Backend>,
        cx: &Context,
    ) -> Result<bool> {
        if self.device() == device {
            return Ok(false);
        }
        let shared = std::mem::take(&mut self.copies);
        let mut copies = shared.lock();
        if let Some(copy) = copies.iter().find(|copy| copy.device() == device) {
            self.storage = copy.clone();
            return Ok(false);
        }
        let backend = backend.context("this program has no device back end")?;
        let host = match &self.storage {
            Storage::Host(array) => array.clone(),
            Storage::Device(array) => backend.download_with(array, cx)?,
        };
        self.storage = match device {
            Device::Cpu => Storage::Host(host),
            _ => Storage::Device(backend.upload_with(&host, device, cx)?),
        };
        copies.push(self.storage.clone());
        Ok(true)
    }
}

/// An ordered list of tensors that belong together.
#[derive(Clone, Default)]
pub struct TensorSet {
    /// Usually the event's number.
    pub ident: i64,
    /// Nodes pass on the keys that they do not know.
    pub metadata: Metadata,
    /// The members.
    pub tensors: Vec<Tensor>,
}
