//! The device kernels. Each node wraps its host twin, which holds the keys and checks the input.

mod array;
mod blocks;
mod cell_views;
mod contraction;
mod convolve;
mod das;
mod demodulate;
mod doppler;
pub mod insar;
mod lines;
pub mod overlap;
mod rebaseliner;
mod roi;
mod simulation;
mod twin;
mod ultrasound;

use tch::Tensor;
use wcflow_core::prelude::{Bool, Context, Result};
use wcflow_core::{Registry, once};

use crate::fused::Family;

/// The source file of each fused kernel.
pub(crate) const FAMILIES: &[Family] = &[
    cell_views::FAMILY,
    convolve::FAMILY,
    das::ACROSS_FRAMES,
    das::ACROSS_TARGETS,
    das::TENSOR_CORES,
    demodulate::FAMILY,
    insar::INVERSION,
    insar::MASK,
    overlap::FAMILY,
    rebaseliner::FAMILY,
    roi::BASELINE,
    roi::FINDER,
    roi::REFINER,
];

pub(crate) fn register(registry: &mut Registry) {
    registry.device_map::<array::Transform>("Transform");
    registry.device_map::<array::Threshold>("Threshold");
    registry.device_map::<array::Rebinner>("Rebinner");
    registry.device_map::<array::Resampler>("Resampler");
    registry.device_join::<array::Reduce>("Reduce");
    registry.device_join::<contraction::Einsum>("Einsum");
    registry.device_join::<contraction::Gather>("Gather");
    registry.device_join::<contraction::Scatter>("Scatter");
    registry.device_join::<das::Das>("DAS");
    registry.device_map::<demodulate::Node>("Demodulate");
    registry.device_map::<doppler::ColourDoppler>("ColourDoppler");
    registry.device_node::<doppler::Ensembles>("Ensembles");
    registry.device_map::<ultrasound::Envelope>("Envelope");
    registry.device_node::<ultrasound::PlaneWaveDelays>("PlaneWaveDelays");
    registry.device_map::<ultrasound::TruncateRank>("TruncateRank");
    registry.device_join::<ultrasound::Greens>("Greens");
    registry.device_join::<ultrasound::Interpolate>("Interpolate");
    registry.device_join::<overlap::ModeDot>("ModeDot");
    registry.device_join::<overlap::Overlap>("Overlap");
    registry.device_map::<convolve::KernelConvolve>("KernelConvolve");
    registry.device_map::<cell_views::CellViews>("CellViews");
    registry.device_map::<rebaseliner::Rebaseliner>("Rebaseliner");
    registry.device_map::<roi::RoiFinder>("RoiFinder");
    registry.device_join::<roi::RoiRefiner>("RoiRefiner");
    registry.device_map::<roi::ChannelNoise>("ChannelNoise");
    registry.device_join::<roi::RoiBaseline>("RoiBaseline");
    registry.device_map::<insar::InsarMask>("InsarMask");
    registry.device_map::<insar::Inversion>("Inversion");
    insar::series::register(registry);
    simulation::register(registry);
    for name in [
        "ColourDoppler",
        "Demodulate",
        "Envelope",
        "InsarMask",
        "Inversion",
        "ModeDot",
        "Overlap",
        "TruncateRank",
    ] {
        registry.needs_float64(name);
    }
}

/// In the type that the host does arithmetic in: float64 as it is, anything else as float32.
pub fn as_float(x: &Tensor) -> Result<Tensor> {
    Ok(x.f_to_kind(if x.kind() == tch::Kind::Double { x.kind() } else { tch::Kind::Float })?)
}

/// Puts `lead` zeros before an axis, and then cuts or zero-pads it to `len`.
pub fn fit(x: &Tensor, axis: usize, lead: usize, len: usize) -> Result<Tensor> {
    let own = x.size()[axis];
    if lead == 0 && len as i64 <= own {
        return Ok(x.f_narrow(axis as i64, 0, len as i64)?);
    }
    let mut padding = vec![0; 2 * (x.dim() - 1 - axis)];
    padding.extend([lead as i64, (len - lead) as i64 - own]);
    Ok(x.f_constant_pad_nd(padding)?)
}

/// Subtracts the lower median along an axis.
pub fn subtract_median(x: &Tensor, axis: usize) -> Result<Tensor> {
    Ok(x.f_sub(&x.f_median_dim(axis as i64, true)?.0)?)
}

/// Calls `refuse` [later](Context::check_later) if a bool tensor of one element is true.
fn if_true_later(
    flag: Tensor,
    cx: &Context,
    refuse: impl FnOnce(&Context) -> Result<()> + Send + 'static,
) -> Result<()> {
    crate::convert::check_later(flag, cx, |flag, cx| {
        if flag.as_slice::<Bool>()?[0].get() { refuse(cx) } else { Ok(()) }
    })
}
