//! Arrays between Python and Rust, without a copy.

use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};
use pyo3::{Borrowed, ffi};
use wcflow_core::prelude::*;
use wcflow_core::{Buffer, Device, Memory, Request};

use crate::{flavour, raised};

/// Recycled memory that may stay with the process between calls.
const SPARE: usize = 512 << 20;

/// The elements of a NumPy array.
struct Lent {
    _owner: Py<PyAny>,
    address: usize,
    len: usize,
    may_change: bool,
}

impl Memory for Lent {
    fn bytes(&self) -> &[u8] {
        let start = std::ptr::with_exposed_provenance(self.address.max(1));
        // SAFETY: the array interface promises so many bytes for as long as the owner lives.
        unsafe { std::slice::from_raw_parts(start, self.len) }
    }

    fn bytes_mut(&mut self) -> Option<&mut [u8]> {
        let start = std::ptr::with_exposed_provenance_mut(self.address.max(1));
        // SAFETY: as above; the array is writable, and the caller has given it up for the call.
        self.may_change.then(|| unsafe { std::slice::from_raw_parts_mut(start, self.len) })
    }
}

pub(crate) fn device(name: &str) -> PyResult<Device> {
    match name.parse().map_err(raised)? {
        Request::Exactly(device) => Ok(device),
        Request::Auto => Err(raised("the package resolves \"auto\"")),
    }
}

/// A NumPy array in row order. Unless it is to be `overwritten`, a node that changes it gets a copy.
pub(crate) fn borrow(object: &Bound<PyAny>, overwritten: bool) -> PyResult<Array> {
    let interface = object.getattr("__array_interface__")?;
    let code: String = interface.get_item("typestr")?.extract()?;
    let shape: Vec<usize> = interface.get_item("shape")?.extract()?;
    let mut letters = code.trim_start_matches(['<', '|']).chars();
    let dtype = letters.next().and_then(|kind| DType::of(kind, letters.as_str().parse().ok()?));
    let dtype =
        dtype.ok_or_else(|| raised(format!("an array has dtype {code:?}; expected numbers")))?;
    if !interface.get_item("strides")?.is_none() {
        return Err(raised("an array is not in row order"));
    }
    let (address, read_only): (usize, bool) = interface.get_item("data")?.extract()?;
    let len = Array::size_of(dtype, &shape).map_err(raised)?;
    let may_change = overwritten && !read_only;
    let memory = Lent { _owner: object.clone().unbind(), address, len, may_change };
    Array::from_memory(dtype, &shape, memory, 0).map_err(raised)
}

fn import(capsule: &Bound<PyCapsule>, device: Device) -> PyResult<Tensor> {
    let dlpack = flavour().dlpack.as_ref().ok_or_else(|| raised("this module has no devices"))?;
    let managed = capsule.pointer_checked(Some(c"dltensor"))?;
    // SAFETY: a capsule of that name holds a tensor, which renaming it makes ours.
    let array = unsafe {
        ffi::PyCapsule_SetName(capsule.as_ptr(), c"used_dltensor".as_ptr());
        (dlpack.import)(managed, device)
    };
    array.map(Tensor::from).map_err(raised)
}

/// A NumPy array in row order, or a DLPack capsule with the name of its device.
pub(crate) struct Given(pub Tensor);

impl<'py> FromPyObject<'_, 'py> for Given {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        if !object.is_instance_of::<PyTuple>() {
            return borrow(&object, false).map(|array| Self(array.into()));
        }
        let (capsule, name): (Bound<PyCapsule>, String) = object.extract()?;
        import(&capsule, device(&name)?).map(Self)
    }
}

/// An array that `numpy.asarray` takes over.
#[pyclass(module = "wcflow._native")]
pub(crate) struct HostArray {
    array: Option<Array>,
    address: usize,
}

impl HostArray {
    pub fn new(mut array: Array) -> PyResult<Self> {
        let address = array.bytes_mut().map_err(raised)?.as_mut_ptr().expose_provenance();
        Ok(Self { array: Some(array), address })
    }
}

impl Drop for HostArray {
    fn drop(&mut self) {
        self.array = None;
        Buffer::trim(SPARE);
    }
}

#[pymethods]
impl HostArray {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let array = self.array.as_ref().expect("not dropped");
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("shape", PyTuple::new(py, array.shape())?)?;
        interface
            .set_item("typestr", format!("<{}{}", array.dtype().kind(), array.dtype().size()))?;
        interface.set_item("data", (self.address, false))?;
        Ok(interface)
    }
}

/// A [`HostArray`]; or from a device, a DLPack capsule and the name of the element type.
pub(crate) fn give(py: Python, tensor: Tensor) -> PyResult<Py<PyAny>> {
    let (Ok(array), Some(dlpack)) = (tensor.on_device(), &flavour().dlpack) else {
        return Ok(Py::new(py, HostArray::new(tensor.into_host().map_err(raised)?)?)?.into_any());
    };
    let managed = (dlpack.export)(array).map_err(raised)?;
    // SAFETY: the name is static, and the package hands the capsule straight to its consumer.
    let capsule = unsafe {
        let capsule = ffi::PyCapsule_New(managed.as_ptr(), c"dltensor".as_ptr(), None);
        Bound::from_owned_ptr_or_err(py, capsule)?
    };
    Ok((capsule, array.dtype.to_string()).into_pyobject(py)?.into_any().unbind())
}
