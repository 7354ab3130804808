//! Between wcflow's tensors and libtorch's.

use std::ffi::c_void;
use std::sync::Arc;

use parking_lot::Mutex;
use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_core::{Device, DeviceArray, DeviceData};

use crate::cast::cast;
use crate::streams::Event;
use crate::{shim, transfer};

/// What a [`DeviceArray`] holds.
struct Handle {
    /// In the [`stored_kind`]. A `tch` tensor is not `Sync`, so each user takes a handle of its own.
    tensor: Mutex<tch::Tensor>,
    /// Passes when the work that makes the tensor is done.
    ready: Event,
}

impl DeviceData for Handle {}

/// The type that libtorch's operations get `dtype` in. Wide unsigned types become signed ones.
fn held(dtype: DType) -> (DType, Kind) {
    match dtype {
        DType::Bool => (dtype, Kind::Bool),
        DType::I8 => (dtype, Kind::Int8),
        DType::U8 => (dtype, Kind::Uint8),
        DType::I16 => (dtype, Kind::Int16),
        DType::U16 | DType::I32 => (DType::I32, Kind::Int),
        DType::U32 | DType::U64 | DType::I64 => (DType::I64, Kind::Int64),
        DType::F16 => (dtype, Kind::Half),
        DType::F32 => (dtype, Kind::Float),
        DType::F64 => (dtype, Kind::Double),
        DType::C32 => (dtype, Kind::ComplexFloat),
        DType::C64 => (dtype, Kind::ComplexDouble),
    }
}

/// libtorch's type for the elements of `dtype`, as [`unwrap`] gives them.
pub fn kind(dtype: DType) -> Kind {
    held(dtype).1
}

/// The type whose bits an array of `dtype` is kept and copied in, which has its own width.
fn stored(dtype: DType) -> DType {
    match dtype {
        DType::U16 => DType::I16,
        DType::U32 => DType::I32,
        _ => dtype,
    }
}

/// libtorch's name for that type.
pub(crate) fn stored_kind(dtype: DType) -> Kind {
    kind(stored(dtype))
}

/// The type of a tensor that libtorch made; bfloat16 counts as float32.
pub(crate) fn dtype_of(tensor: &tch::Tensor) -> Result<DType> {
    let own = tensor.f_kind()?;
    let dtype = DType::ALL.iter().copied().find(|&dtype| held(dtype) == (dtype, own));
    let dtype = dtype.or((own == Kind::BFloat16).then_some(DType::F32));
    dtype.with_context(|| format!("a tensor of type {own:?} is not supported"))
}

/// A shape as libtorch takes it.
pub fn dims(shape: &[usize]) -> Vec<i64> {
    shape.iter().map(|&len| len as i64).collect()
}

pub(crate) fn shape_of(tensor: &tch::Tensor) -> Vec<usize> {
    tensor.size().into_iter().map(|len| len as usize).collect()
}

/// libtorch's name for a device.
pub fn to_device(device: Device) -> tch::Device {
    match device {
        Device::Cpu | Device::TorchCpu => tch::Device::Cpu,
        Device::Cuda(index) => tch::Device::Cuda(index),
        Device::Mps => tch::Device::Mps,
    }
}

/// A tensor on the elements of `array`, which live until its last view has ended.
///
/// # Safety
/// `start` must be the array's first byte. The tensor may be written only if `start` came from
/// [`Array::bytes_mut`], and only while nothing reads the array or a clone of it.
pub(crate) unsafe fn view(array: Array, start: *const u8) -> Result<tch::Tensor> {
    unsafe extern "C" fn release(owner: *mut c_void) {
        // SAFETY: it is the box made below, and libtorch releases it once.
        drop(unsafe { Box::from_raw(owner.cast::<Array>()) });
    }
    let shape = array.shape();
    let strides: Vec<_> = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
    let kind = stored_kind(array.dtype());
    // SAFETY: the strides are the array's own, and the tensor's storage takes the array over.
    unsafe {
        let tensor =
            tch::Tensor::f_from_blob(start, &dims(shape), &dims(&strides), kind, tch::Device::Cpu)?;
        let owner = Box::into_raw(Box::new(array));
        shim::wcflow_set_owner(tensor.as_ptr().cast(), owner.cast(), release);
        Ok(tensor)
    }
}

/// A host tensor that libtorch may keep and change. It is a copy only if the array is shared.
pub(crate) fn give(array: Array) -> Result<tch::Tensor> {
    let (wide, _) = held(array.dtype());
    let mut array = aligned(Context::standalone(1, |cx| array.cast(wide, cx))?)?;
    let start = array.bytes_mut()?.as_mut_ptr();
    // SAFETY: the array is exclusive, and moves into the tensor.
    unsafe { view(array, start) }
}

/// A row-major copy on the same device.
pub(crate) fn copy(tensor: &tch::Tensor) -> Result<tch::Tensor> {
    let mut copy = tch::Tensor::f_empty(tensor.size(), (tensor.f_kind()?, tensor.device()))?;
    copy.f_copy_(tensor)?;
    Ok(copy)
}

/// The array, aligned as libtorch expects. Only complex128 can be otherwise.
fn aligned(array: Array) -> Result<Array> {
    if array.bytes().as_ptr().addr().is_multiple_of(array.dtype().size()) {
        return Ok(array);
    }
    Array::from_slice(array.shape(), array.as_slice::<wcflow_core::c64>()?)
}

pub(crate) fn to_device_array(array: &Array, device: Device, cx: &Context) -> Result<DeviceArray> {
    wrap_bits(transfer::to_card(&aligned(array.clone())?, device, cx)?, array.dtype(), device)
}

pub(crate) fn to_array(array: &DeviceArray, cx: &Context) -> Result<Array> {
    transfer::to_host(&bits(array)?, &own_handle(array)?.ready, array.dtype, array.device, cx)
}

/// Copies an array to a device, without waiting for the kernels there. A node does this once for
/// its tables; the runtime brings its inputs.
pub fn upload(array: &Array, device: Device) -> Result<tch::Tensor> {
    handle(&Context::standalone(1, |cx| to_device_array(array, device, cx))?)
}

/// A copy of a tensor on `device`, once all work so far is done.
pub(crate) fn download(tensor: &tch::Tensor, dtype: DType, device: Device) -> Result<Array> {
    let ready = Event::record(device)?;
    Context::standalone(1, |cx| transfer::to_host(tensor, &ready, dtype, device, cx))
}

/// Reads a tensor from the node's device. That waits for the device, so the report counts it.
pub fn read(tensor: &tch::Tensor, cx: &Context) -> Result<Array> {
    cx.count_device_work(0, 1);
    download(tensor, dtype_of(tensor)?, cx.device())
}

/// Like [`read`], for a node's input, which keeps its own type.
pub(crate) fn read_input(input: &Tensor, cx: &Context) -> Result<Array> {
    cx.count_device_work(0, 1);
    to_array(input.on_device()?, cx)
}

/// Calls `test` with a few `flags` from the device, [later](Context::check_later), so that the
/// node need not wait for them.
pub(crate) fn check_later(
    flags: tch::Tensor,
    cx: &Context,
    test: impl FnOnce(Array, &Context) -> Result<()> + Send + 'static,
) -> Result<()> {
    let dtype = dtype_of(&flags)?;
    let flags = wrap(flags, dtype, cx.device())?;
    cx.check_later(move || {
        let _uncounted = shim::Uncounted::begin();
        let test = |cx: &Context| test(to_array(&flags, cx)?, cx);
        Context::standalone(1, test).map_err(crate::backend::tidy)
    })
}

fn own_handle(array: &DeviceArray) -> Result<&Handle> {
    let handle = (&*array.data as &dyn std::any::Any).downcast_ref();
    handle.context("the tensor is of another back end")
}

/// The tensor as it is kept, in the [`stored_kind`].
pub(crate) fn bits(array: &DeviceArray) -> Result<tch::Tensor> {
    Ok(own_handle(array)?.tensor.lock().shallow_clone())
}

/// The tensor in the [`kind`] of its type.
fn handle(array: &DeviceArray) -> Result<tch::Tensor> {
    cast(&bits(array)?, stored(array.dtype), array.dtype)
}

/// The libtorch tensor of a node's input. Others may share it, so it must not be changed in place.
pub fn unwrap(tensor: &Tensor) -> Result<tch::Tensor> {
    handle(tensor.on_device()?)
}

/// Like [`unwrap`], converted to `dtype` as the host would.
pub(crate) fn unwrap_as(tensor: &Tensor, dtype: DType) -> Result<tch::Tensor> {
    cast(&unwrap(tensor)?, tensor.dtype(), dtype)
}

/// A result on `device`, converted to `dtype` as the host would. One that is already of the
/// [`kind`] of `dtype` is taken as it is, and must hold only values of `dtype`.
pub fn wrap(tensor: tch::Tensor, dtype: DType, device: Device) -> Result<DeviceArray> {
    let tensor = if tensor.f_kind()? == kind(dtype) {
        tensor
    } else {
        let own = dtype_of(&tensor)?;
        cast(&tensor.f_to_kind(kind(own))?, own, dtype)?
    };
    let is_wide = kind(dtype) != stored_kind(dtype);
    wrap_bits(if is_wide { tensor.f_to_kind(stored_kind(dtype))? } else { tensor }, dtype, device)
}

/// A result that is in the [`stored_kind`] of `dtype` already.
pub(crate) fn wrap_bits(tensor: tch::Tensor, dtype: DType, device: Device) -> Result<DeviceArray> {
    let shape = shape_of(&tensor);
    let handle = Handle { tensor: Mutex::new(tensor), ready: Event::record(device)? };
    Ok(DeviceArray { device, dtype, shape, data: Arc::new(handle) })
}

/// Replaces a tensor's array by `f` of it, as `dtype`, keeping the metadata and the place.
pub fn map_device(
    input: Tensor,
    dtype: DType,
    f: impl FnOnce(tch::Tensor) -> Result<tch::Tensor>,
) -> Result<Tensor> {
    let out = wrap(f(unwrap(&input)?)?, dtype, input.device())?;
    Ok(input.replace(out))
}
