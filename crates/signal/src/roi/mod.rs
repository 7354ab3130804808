//! Regions of interest found from the data's own noise, and the baseline under them.
//!
//! A deconvolved induction image is charge plus noise that wanders slowly. Where the charge is
//! known to be, the wander can be read off the samples around it and bridged across; with the
//! wander gone, fainter charge shows. The finder repeats those two steps over ever shorter times.
//! The refiner does so again once all three views have been searched, trusting most what they share.

mod baseline;
mod finder;
mod masked;
mod noise;
mod refiner;
mod regions;
mod significance;

pub use baseline::RoiBaseline;
pub use finder::{Pass, RoiFinder};
pub(crate) use masked::Masked;
pub use masked::masked_samples;
pub use noise::ChannelNoise;
pub use refiner::{Refinement, RoiRefiner, Search};
pub use regions::{Growth, Limits};
use wcflow_core::prelude::*;

/// A duration in samples, from 1 to `len`.
pub fn samples(duration: f64, period: f64, len: usize) -> usize {
    ((duration / period).round() as usize).clamp(1, len.max(1))
}

/// The channels and ticks of a floating-point image.
pub fn image_shape(input: &Tensor) -> Result<[usize; 2]> {
    wcflow_array::require_float(input.dtype())?;
    let shape = input.shape();
    shape
        .try_into()
        .map_err(|_| anyhow!("the input has shape {shape:?}; expected (channels, ticks)"))
}

fn tick() -> f64 {
    500.0
}
