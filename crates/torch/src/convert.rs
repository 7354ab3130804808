//! Between wcflow's tensors and libtorch's.

use std::sync::Arc;

use parking_lot::Mutex;
use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_core::{Device, DeviceArray, DeviceData};

/// A `tch` tensor is not `Sync`, so each user takes a handle of its own.
struct Handle(Mutex<tch::Tensor>);

impl DeviceData for Handle {}

/// The type that a device holds `dtype` in. Wide unsigned types become signed ones.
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

/// libtorch's type for the elements of `dtype` on a device.
pub fn kind(dtype: DType) -> Kind {
    held(dtype).1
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

fn shape_of(tensor: &tch::Tensor) -> Vec<usize> {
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

/// A tensor on these bytes, which hold an array of the given type and shape.
///
/// # Safety
/// The tensor and its views must not outlive the bytes, nor write them unless they are exclusive.
pub(crate) unsafe fn borrow(
    bytes: *const u8,
    dtype: DType,
    shape: &[usize],
) -> Result<tch::Tensor> {
    let strides: Vec<_> = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect();
    // SAFETY: the strides are the array's own, and the caller sees to the lifetime.
    Ok(unsafe {
        tch::Tensor::f_from_blob(
            bytes,
            &dims(shape),
            &dims(&strides),
            kind(dtype),
            tch::Device::Cpu,
        )
    }?)
}

/// The array in the type that a device holds it in, and aligned as libtorch expects.
pub(crate) fn widen(array: Array) -> Result<Array> {
    let (dtype, _) = held(array.dtype());
    if dtype != array.dtype() {
        Context::standalone(1, |cx| array.cast(dtype, cx))
    } else if !array.bytes().as_ptr().addr().is_multiple_of(dtype.size()) {
        Array::from_slice(array.shape(), array.as_slice::<wcflow_core::c64>()?)
    } else {
        Ok(array)
    }
}

/// Copies an array to a device. A node does this once for its tables; the runtime brings its inputs.
pub fn upload(array: &Array, device: Device) -> Result<tch::Tensor> {
    let array = widen(array.clone())?;
    let mut copy =
        tch::Tensor::f_empty(dims(array.shape()), (kind(array.dtype()), to_device(device)))?;
    // SAFETY: the view is only read, by a copy that has ended when `f_copy_` returns.
    copy.f_copy_(&unsafe { borrow(array.bytes().as_ptr(), array.dtype(), array.shape()) }?)?;
    Ok(copy)
}

pub(crate) fn download(tensor: &tch::Tensor, dtype: DType) -> Result<Array> {
    let ((wide, _), shape) = (held(dtype), shape_of(tensor));
    let mut array = Array::blank(wide, &shape)?;
    // SAFETY: the array is exclusive, and the view ends with this statement.
    unsafe { borrow(array.bytes_mut()?.as_mut_ptr(), wide, &shape) }?.f_copy_(tensor)?;
    if wide == dtype { Ok(array) } else { Context::standalone(1, |cx| array.cast(dtype, cx)) }
}

/// Reads a tensor from the node's device. That waits for the device, so the report counts it.
pub fn read(tensor: &tch::Tensor, cx: &Context) -> Result<Array> {
    cx.count_device_work(0, 1);
    download(tensor, dtype_of(tensor)?)
}

pub(crate) fn handle(array: &DeviceArray) -> Result<tch::Tensor> {
    let handle = (&*array.data as &dyn std::any::Any).downcast_ref::<Handle>();
    Ok(handle.context("the tensor is of another back end")?.0.lock().shallow_clone())
}

/// The libtorch tensor of a node's input. Others may share it, so it must not be changed in place.
pub fn unwrap(tensor: &Tensor) -> Result<tch::Tensor> {
    handle(tensor.on_device()?)
}

/// A result on `device`, converted to `dtype`.
pub fn wrap(tensor: tch::Tensor, dtype: DType, device: Device) -> Result<DeviceArray> {
    let tensor = tensor.f_to_kind(kind(dtype))?;
    Ok(DeviceArray {
        device,
        dtype,
        shape: shape_of(&tensor),
        data: Arc::new(Handle(Mutex::new(tensor))),
    })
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
