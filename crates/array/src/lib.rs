//! Nodes and kernels that belong to no field: shapes, arithmetic, thresholds, resampling, FFTs.

pub mod einsum;
pub mod fft;
mod finite;
pub mod indexing;
pub mod matmul;
pub mod median;
pub mod metadata;
pub mod model;
pub mod rebinner;
pub mod reduce;
pub mod resampler;
#[doc(hidden)]
pub mod structural;
pub mod threshold;
pub mod transform;

pub use finite::all_finite;
use wcflow_core::prelude::*;

/// The default of a key that is on.
fn yes() -> bool {
    true
}

/// Registers this crate's nodes.
pub fn register(registry: &mut Registry) {
    use structural::{Expand, Fanin, Fanout, Packer, Unpacker};
    registry.join::<einsum::Einsum>("Einsum");
    registry.join::<indexing::Gather>("Gather");
    registry.join::<indexing::Scatter>("Scatter");
    registry.map::<rebinner::Rebinner>("Rebinner").alias("SPNGRebinner");
    registry.join::<reduce::Reduce>("Reduce").alias("SPNGReduce");
    registry.map::<resampler::Resampler>("Resampler").alias("SPNGResampler");
    registry.map::<threshold::Threshold>("Threshold").alias("SPNGThreshold");
    registry.map::<transform::Transform>("Transform").alias("SPNGTransform");
    registry
        .map::<model::TensorForward>("TensorForward")
        .alias("SPNGTensorForward")
        .needs_backend();
    registry.component::<model::TensorForwardTS>("TensorForwardTS").alias("SPNGTensorForwardTS");
    registry.component::<model::TorchService>("TorchService");
    registry.split::<Expand>("Expand").alias("SPNGExpand");
    registry.split::<Fanout<Tensor>>("FanoutTensors").alias("SPNGFanoutTensors").structural();
    registry
        .split::<Fanout<TensorSet>>("FanoutTensorSets")
        .alias("SPNGFanoutTensorSets")
        .structural();
    registry.join::<Fanin>("FaninTensorSets").alias("SPNGFaninTensorSets").structural();
    registry.join::<Packer>("TensorPacker").alias("SPNGTensorPacker").structural();
    registry
        .split::<Unpacker>("TensorUnpacker")
        .alias("SPNGTorchSetUnpacker")
        .alias("TorchSetUnpacker")
        .structural();
}

/// The type that arithmetic on `dtype` is done in: float64 for float64, else float32.
pub fn working_float(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

/// Refuses a type that is not floating-point.
pub fn require_float(dtype: DType) -> Result<()> {
    ensure!(dtype.is_float(), "the input is {dtype}; expected a floating-point type");
    Ok(())
}

/// Calls `f` on the array as float32 or float64. Float16 goes back to float16 afterwards.
pub fn in_float(
    array: Array,
    cx: &Context,
    f: impl FnOnce(Array) -> Result<Array>,
) -> Result<Array> {
    let dtype = array.dtype();
    f(array.cast(working_float(dtype), cx)?)?.cast(dtype.or_float(), cx)
}

/// The length of the last axis; 1 for an array without axes.
pub fn line_length(array: &Array) -> usize {
    array.shape().last().copied().unwrap_or(1)
}

/// A blank array like `shape` but for the length of its last axis.
pub fn blank_lines(dtype: DType, shape: &[usize], len: usize) -> Result<Array> {
    let outer = &shape[..shape.len().saturating_sub(1)];
    Array::blank(dtype, &[outer, &[len]].concat())
}
