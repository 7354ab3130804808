//! Tensors and tensor sets, the items that most edges carry.

use std::sync::Arc;

use anyhow::{Context as _, Result, bail};
use parking_lot::Mutex;

use crate::{Array, Backend, DType, Data, Device, DeviceArray};

/// The JSON object that travels with a tensor or a set.
pub type Metadata = serde_json::Map<String, serde_json::Value>;

/// Where a block belongs in a larger array that flows in pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The axis that the array is cut along.
    pub axis: usize,
    /// The block's first index on that axis.
    pub start: usize,
    /// The length of that axis in the whole array.
    pub total: usize,
}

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
            Storage::Device(array) => backend.download(array)?,
        };
        self.storage = match device {
            Device::Cpu => Storage::Host(host),
            _ => Storage::Device(backend.upload(&host, device)?),
        };
        copies.push(self.storage.clone());
        Ok(true)
    }
}

impl Data for Tensor {
    const KIND: &str = "tensor";

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        std::slice::from_mut(self)
    }

    fn bytes(&self) -> usize {
        self.size()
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

impl Data for TensorSet {
    const KIND: &str = "tensor set";

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        &mut self.tensors
    }

    fn bytes(&self) -> usize {
        self.tensors.iter().map(Tensor::size).sum()
    }
}
