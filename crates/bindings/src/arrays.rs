//! Arrays between Python and Rust, without a copy.

use numpy::npyffi::{
    NPY_ARRAY_OWNDATA, NPY_ARRAY_WRITEABLE, NpyTypes, PY_ARRAY_API, PyArrayObject, npy_intp,
};
use numpy::{PyArrayDescr, PyArrayDescrMethods, PyUntypedArray, PyUntypedArrayMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyTuple};
use pyo3::{Borrowed, ffi};
use wcflow_core::prelude::*;
use wcflow_core::{Buffer, Device, Memory, Request};

use crate::{module_kind, raised};

/// Recycled memory that may stay with the process between calls.
const SPARE: usize = 512 << 20;
/// The bytes that one thread copies at a time. A larger copy frees the interpreter.
const PIECE: usize = 1 << 20;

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

fn descriptor(py: Python, dtype: DType) -> PyResult<Bound<PyArrayDescr>> {
    static ALL: PyOnceLock<Vec<Py<PyArrayDescr>>> = PyOnceLock::new();
    let make = |dtype: &DType| Ok(PyArrayDescr::new(py, dtype.to_string())?.unbind());
    let all = ALL.get_or_try_init(py, || DType::ALL.iter().map(make).collect::<PyResult<_>>())?;
    let index = DType::ALL.iter().position(|&own| own == dtype).expect("the list has every type");
    Ok(all[index].bind(py).clone())
}

/// # Safety
/// `start` must be the array's first byte, and may be written if `flags` say so.
unsafe fn numpy_array(py: Python, array: Array, start: *mut u8, flags: i32) -> PyResult<Py<PyAny>> {
    let descriptor = descriptor(py, array.dtype())?.into_dtype_ptr();
    let mut shape: Vec<_> = array.shape().iter().map(|&len| len as npy_intp).collect();
    let owner = Bound::new(py, Owner(Some(array)))?;
    // SAFETY: the bytes stay where they are when the array moves, and its owner never touches them.
    // NumPy takes over the references to the descriptor and to the owner.
    unsafe {
        let view = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            PY_ARRAY_API.get_type_object(py, NpyTypes::PyArray_Type),
            descriptor,
            shape.len() as i32,
            shape.as_mut_ptr(),
            std::ptr::null_mut(),
            start.cast(),
            flags,
            std::ptr::null_mut(),
        );
        let view = Bound::from_owned_ptr_or_err(py, view)?;
        PY_ARRAY_API.PyArray_SetBaseObject(py, view.as_ptr().cast(), owner.into_ptr());
        Ok(view.unbind())
    }
}

/// A writable NumPy array on the same memory, unless something else shares that.
pub(crate) fn to_numpy(py: Python, mut array: Array) -> PyResult<Py<PyAny>> {
    let start = array.bytes_mut().map_err(raised)?.as_mut_ptr();
    // SAFETY: nothing else holds these bytes.
    unsafe { numpy_array(py, array, start, NPY_ARRAY_WRITEABLE) }
}

/// A NumPy array on the same memory, which cannot be made writable.
pub(crate) fn to_read_only(py: Python, array: Array) -> PyResult<Py<PyAny>> {
    let start = array.bytes().as_ptr().cast_mut();
    // SAFETY: the flags allow no writing.
    unsafe { numpy_array(py, array, start, 0) }
}

/// Whether Python cannot change a NumPy array's elements later: because nothing else refers to it
/// or to what it is a view of, or because all of those are read-only.
fn is_safe_to_keep(array: &Bound<PyAny>) -> bool {
    let mut is_alone = true;
    let mut is_read_only = true;
    let mut link = array.as_borrowed();
    loop {
        is_alone &= link.get_refcnt() == 1;
        let Ok(own) = link.cast::<PyUntypedArray>() else {
            return is_read_only || is_alone && link.is_instance_of::<Owner>();
        };
        // SAFETY: the object is a live NumPy array.
        let &PyArrayObject { base, flags, .. } = unsafe { &*own.as_array_ptr() };
        is_read_only &= flags & NPY_ARRAY_WRITEABLE == 0;
        // SAFETY: an array keeps its base alive.
        match unsafe { Borrowed::from_ptr_or_opt(array.py(), base) } {
            Some(base) => link = base,
            None => return is_read_only || is_alone && flags & NPY_ARRAY_OWNDATA != 0,
        }
    }
}

/// An array that Python hands over for good, in one of the forms of [`Given`]. It is copied only if
/// Python could still change it.
pub(crate) fn adopt(object: Bound<PyAny>, cx: &Context) -> PyResult<Tensor> {
    if object.is_instance_of::<PyTuple>() {
        return Ok(object.extract::<Given>()?.0);
    }
    if is_safe_to_keep(&object) {
        return Ok(borrow(&object, true)?.into());
    }
    let lent = borrow(&object, false)?;
    let copy = || {
        let mut own = Array::blank(lent.dtype(), lent.shape())?;
        let pieces = own.bytes_mut()?.chunks_mut(PIECE).zip(lent.bytes().chunks(PIECE));
        cx.for_each(pieces, |(to, from)| to.copy_from_slice(from));
        anyhow::Ok(own.into())
    };
    if lent.bytes().len() > PIECE { object.py().detach(copy) } else { copy() }.map_err(raised)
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
