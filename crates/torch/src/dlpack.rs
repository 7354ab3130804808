//! Tensors to and from other libraries, without a copy.

use std::ffi::c_void;
use std::ptr::NonNull;

use wcflow_core::prelude::*;
use wcflow_core::{Device, DeviceArray};

use crate::cast::cast;
use crate::convert::{dtype_of, handle, wrap};

unsafe extern "C" {
    fn wcflow_from_dlpack(managed: *mut c_void, is_unsigned: &mut bool) -> *mut c_void;
    fn wcflow_to_dlpack(tensor: *const c_void) -> *mut c_void;
}

/// The array of a `DLManagedTensor` that lives on `device`. It is copied if the device holds its
/// type in a wider one.
///
/// # Safety
/// `managed` must be valid, and is consumed.
pub unsafe fn import(managed: NonNull<c_void>, device: Device) -> Result<DeviceArray> {
    let mut is_unsigned = false;
    // SAFETY: the caller gives it up.
    let tensor = unsafe { wcflow_from_dlpack(managed.as_ptr(), &mut is_unsigned) };
    ensure!(!tensor.is_null(), "libtorch does not take this array");
    // SAFETY: it is an `at::Tensor` made by `new`, which is what `tch` owns.
    let tensor = unsafe { tch::Tensor::from_ptr(tensor.cast()) };
    let dtype = dtype_of(&tensor)?;
    match DType::of('u', dtype.size()).filter(|_| is_unsigned) {
        Some(unsigned) => wrap(cast(&tensor, dtype, unsigned)?, unsigned, device),
        None => wrap(tensor, dtype, device),
    }
}

/// A new `DLManagedTensor` that shares the array, in the type that its device holds it in.
pub fn export(array: &DeviceArray) -> Result<NonNull<c_void>> {
    let tensor = handle(array)?.f_resolve_conj()?.f_contiguous()?;
    // SAFETY: the tensor lives until the call has taken its own reference.
    NonNull::new(unsafe { wcflow_to_dlpack(tensor.as_ptr().cast()) }).context("cannot export")
}
