//! Items as the package's `_items.py` takes and gives them.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use wcflow_core::prelude::*;
use wcflow_core::{Data, Item, Port};
use wcflow_tpc::frame::Frame;

use crate::arrays::{adopt, give, to_numpy, to_read_only};
use crate::frames::{BlockOf, FrameOf};
use crate::{module_kind, raised};

/// What a port is to Python.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// A tensor without its metadata.
    Array,
    Tensor,
    TensorSet,
    Frame,
}

impl<'py> FromPyObject<'_, 'py> for Form {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        match name.extract()? {
            "array" => Ok(Self::Array),
            Tensor::KIND => Ok(Self::Tensor),
            TensorSet::KIND => Ok(Self::TensorSet),
            Frame::KIND => Ok(Self::Frame),
            other => Err(raised(format!("Python cannot take or give a {other}"))),
        }
    }
}

/// A tensor as a dict; `A` is its kind of array.
#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub(super) struct TensorOf<A> {
    array: A,
    /// As JSON; from Python, None for that of the node's first input.
    metadata: Option<String>,
}

#[derive(FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub(super) struct SetOf<T> {
    tensors: Vec<T>,
    ident: i64,
    metadata: String,
}

fn to_json(metadata: &Metadata) -> PyResult<String> {
    serde_json::to_string(metadata).map_err(raised)
}

fn from_json(text: &str) -> PyResult<Metadata> {
    serde_json::from_str(text).map_err(raised)
}

/// Makes Python's values of items.
#[derive(Clone, Copy)]
pub(super) struct Lender<'py> {
    pub py: Python<'py>,
    /// Whether Python may change the arrays, so that shared ones must be copied.
    pub is_writable: bool,
}

impl Lender<'_> {
    fn host_array(self, array: Array) -> PyResult<Py<PyAny>> {
        if self.is_writable { to_numpy(self.py, array) } else { to_read_only(self.py, array) }
    }

    fn array(self, tensor: Tensor) -> PyResult<Py<PyAny>> {
        let (Ok(array), Some(dlpack)) = (tensor.on_device().cloned(), &module_kind().dlpack) else {
            return self.host_array(tensor.into_host().map_err(raised)?);
        };
        drop(tensor);
        give(self.py, (dlpack.unshare)(array).map_err(raised)?.into())
    }

    fn tensor(self, tensor: Tensor) -> PyResult<TensorOf<Py<PyAny>>> {
        Ok(TensorOf { metadata: Some(to_json(&tensor.metadata)?), array: self.array(tensor)? })
    }

    pub fn item(self, item: Item, form: Form) -> PyResult<Py<PyAny>> {
        match form {
            Form::Array => self.array(item.take().map_err(raised)?),
            Form::Tensor => self.tensor(item.take().map_err(raised)?)?.into_py_any(self.py),
            Form::TensorSet => {
                let TensorSet { ident, metadata, tensors } = item.take().map_err(raised)?;
                let tensors = tensors.into_iter().map(|own| self.tensor(own));
                let tensors = tensors.collect::<PyResult<_>>()?;
                SetOf { tensors, ident, metadata: to_json(&metadata)? }.into_py_any(self.py)
            }
            Form::Frame => {
                let frame = item.take().map_err(raised)?;
                FrameOf::new(frame, |samples| self.host_array(samples))?.into_py_any(self.py)
            }
        }
    }
}

/// What Python has given for one port. Its arrays are the only references that it holds.
pub(super) enum Parcel<'py> {
    Tensor(TensorOf<Bound<'py, PyAny>>),
    TensorSet(SetOf<TensorOf<Bound<'py, PyAny>>>),
    Frame(FrameOf<BlockOf<Bound<'py, PyAny>>>),
}

impl Form {
    pub fn port(self) -> Port {
        match self {
            Self::Array | Self::Tensor => Port::of::<Tensor>(),
            Self::TensorSet => Port::of::<TensorSet>(),
            Self::Frame => Port::of::<Frame>(),
        }
    }

    /// Nothing for None.
    pub fn unpack(self, value: Bound<PyAny>) -> PyResult<Option<Parcel>> {
        Ok(Some(match self {
            _ if value.is_none() => return Ok(None),
            Self::TensorSet => Parcel::TensorSet(value.extract()?),
            Self::Frame => Parcel::Frame(value.extract()?),
            _ if value.is_instance_of::<PyDict>() => Parcel::Tensor(value.extract()?),
            _ => Parcel::Tensor(TensorOf { array: value, metadata: None }),
        }))
    }
}

impl TensorOf<Bound<'_, PyAny>> {
    pub fn adopt(self, inherited: &Metadata, cx: &Context) -> PyResult<Tensor> {
        let metadata = self.metadata.as_deref().map_or_else(|| Ok(inherited.clone()), from_json)?;
        Ok(adopt(self.array, cx)?.with_metadata(metadata))
    }
}

impl SetOf<TensorOf<Bound<'_, PyAny>>> {
    pub fn adopt(self, cx: &Context) -> PyResult<TensorSet> {
        let tensors = self.tensors.into_iter().map(|own| own.adopt(&Metadata::new(), cx));
        let tensors = tensors.collect::<PyResult<_>>()?;
        Ok(TensorSet { ident: self.ident, metadata: from_json(&self.metadata)?, tensors })
    }
}
