//! InsarMask, Inversion and the steps after it. All need float64 on the device.

mod elimination;
mod fused_inversion;
mod fused_mask;
mod inversion;
mod mask;
mod observations;
pub(super) mod series;
mod solver;
mod sums;

pub(super) use fused_inversion::FAMILY as INVERSION;
pub(super) use fused_mask::FAMILY as MASK;
pub use inversion::Inversion;
pub use mask::InsarMask;
use wcflow_core::Device;
use wcflow_core::prelude::*;

/// Copies a list to a device under this shape.
fn list<T: Element>(values: &[T], shape: &[i64], device: Device) -> Result<tch::Tensor> {
    let flat = crate::upload(&Array::from_slice(&[values.len()], values)?, device)?;
    Ok(flat.f_reshape(shape)?)
}

/// Copies indices to a device.
fn indices(values: impl IntoIterator<Item = usize>, device: Device) -> Result<tch::Tensor> {
    let values: Vec<_> = values.into_iter().map(|index| index as i64).collect();
    list(&values, &[values.len() as i64], device)
}
