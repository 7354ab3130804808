//! Arrays between Python and Rust, without a copy.

use numpy::ndarray::ArrayView1;
use numpy::npyffi::{NPY_ARRAY_WRITEABLE, PyArrayObject};
use numpy::{PyArray1, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyTuple};
use pyo3::{Borrowed, ffi};
use wcflow_core::prelude::*;
use wcflow_core::{Buffer, Device, Memory, Request};

use crate::{module_kind, raised};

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
        // SAFETY: NumPy keeps so many bytes for as long as the owner lives.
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
    let array = object.cast::<PyUntypedArray>()?;
    let descriptor = array.dtype();
    let is_swapped = descriptor.is_native_byteorder() == Some(false);
    let Some(dtype) =
        DType::of(descriptor.kind().into(), descriptor.itemsize()).filter(|_| !is_swapped)
    else {
        let code: String = descriptor.getattr("str")?.extract()?;
        return Err(raised(format!("an array has dtype {code:?}; expected numbers")));
    };
    if !array.is_c_contiguous() {
        return Err(raised("an array is not in row order"));
    }
    let shape = array.shape();
    // SAFETY: the object is a live NumPy array.
    let &PyArrayObject { data, flags, .. } = unsafe { &*array.as_array_ptr() };
    let len = Array::size_of(dtype, shape).map_err(raised)?;
    let may_change = overwritten && flags & NPY_ARRAY_WRITEABLE != 0;
    let address = data.expose_provenance();
    let memory = Lent { _owner: object.clone().unbind(), address, len, may_change };
    Array::from_memory(dtype, shape, memory, 0).map_err(raised)
}

fn import(capsule: &Bound<PyCapsule>, device: Device) -> PyResult<Tensor> {
    let dlpack =
        module_kind().dlpack.as_ref().ok_or_else(|| raised("this module has no devices"))?;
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

/// The base of a NumPy array that a kernel has made.
#[pyclass(module = "wcflow._native", frozen)]
struct Owner(Option<Array>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0 = None;
        Buffer::trim(SPARE);
    }
}

/// A writable NumPy array on the same memory, unless something else shares that.
pub(crate) fn to_numpy(py: Python, mut array: Array) -> PyResult<Py<PyAny>> {
    let dtype = array.dtype().to_string();
    let shape = array.shape().to_vec();
    let bytes = array.bytes_mut().map_err(raised)?;
    // SAFETY: the bytes stay where they are when the array moves, and its owner never touches them.
    let bytes = unsafe {
        let view = ArrayView1::from_shape_ptr(bytes.len(), bytes.as_mut_ptr());
        PyArray1::borrow_from_array(&view, Bound::new(py, Owner(Some(array)))?.into_any())
    };
    Ok(bytes.call_method1("view", (dtype,))?.call_method1("reshape", (shape,))?.unbind())
}

/// A NumPy array; or from a device, a DLPack capsule and the name of the element type.
pub(crate) fn give(py: Python, tensor: Tensor) -> PyResult<Py<PyAny>> {
    let (Ok(array), Some(dlpack)) = (tensor.on_device(), &module_kind().dlpack) else {
        return to_numpy(py, tensor.into_host().map_err(raised)?);
    };
    let managed = (dlpack.export)(array).map_err(raised)?;
    // SAFETY: the name is static, and the package hands the capsule straight to its consumer.
    let capsule = unsafe {
        let capsule = ffi::PyCapsule_New(managed.as_ptr(), c"dltensor".as_ptr(), None);
        Bound::from_owned_ptr_or_err(py, capsule)?
    };
    Ok((capsule, array.dtype.to_string()).into_pyobject(py)?.into_any().unbind())
}
