//! Tensors to and from other libraries, without a copy.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Device, DeviceArray};

use crate::convert::{bits, copy, dtype_of, wrap, wrap_bits};

unsafe extern "C" {
    fn wcflow_from_dlpack(managed: *mut c_void, is_unsigned: &mut bool) -> *mut c_void;
    fn wcflow_to_dlpack(tensor: *const c_void, is_unsigned: bool) -> *mut c_void;
    fn wcflow_is_shared(tensor: *const c_void) -> bool;
}

/// The array of a `DLManagedTensor` that lives on `device`. Only bfloat16 is copied.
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
        Some(unsigned) => wrap_bits(tensor, unsigned, device),
        None => wrap(tensor, dtype, device),
    }
}

/// A new `DLManagedTensor` that shares the array.
pub fn export(array: &DeviceArray) -> Result<NonNull<c_void>> {
    let tensor = bits(array)?.f_resolve_conj()?.f_contiguous()?;
    let is_unsigned = array.dtype.kind() == 'u';
    // SAFETY: the tensor lives until the call has taken its own reference.
    let managed = unsafe { wcflow_to_dlpack(tensor.as_ptr().cast(), is_unsigned) };
    NonNull::new(managed).context("cannot export")
}

/// A copy on the host.
pub fn download(array: &DeviceArray, cx: &Context) -> Result<Array> {
    crate::convert::to_array(array, cx).map_err(crate::backend::tidy)
}

/// The array if nothing else can reach its elements, and otherwise a copy.
pub fn unshare(array: DeviceArray) -> Result<DeviceArray> {
    let tensor = bits(&array)?;
    // SAFETY: the pointer is a live `at::Tensor`.
    if Arc::strong_count(&array.data) == 1 && !unsafe { wcflow_is_shared(tensor.as_ptr().cast()) } {
        return Ok(array);
    }
    wrap_bits(copy(&tensor)?, array.dtype, array.device)
}
