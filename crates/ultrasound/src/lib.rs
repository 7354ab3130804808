//! Ultrasound imaging: delay-and-sum beamforming and the operations around it.

mod checks;
pub mod das;
pub mod demodulate;
mod eigen;
pub mod envelope;
pub mod greens;
pub mod interpolate;
mod lanes;
mod number;
pub mod plane_wave;
mod tetrahedra;
pub mod truncate_rank;

pub use number::Number;
use wcflow_core::Registry;

/// The CUDA source of this crate's kernels, by name, for `wcflow-torch` to compile.
#[doc(hidden)]
pub const CUDA_SOURCES: &[(&str, &str)] = &[
    ("across_frames.cu", include_str!("das/across_frames.cu")),
    ("across_targets.cu", include_str!("das/across_targets.cu")),
    ("geometry.h", include_str!("das/geometry.h")),
    ("staging.h", include_str!("das/staging.h")),
    ("tensor_cores.cu", include_str!("das/tensor_cores.cu")),
    ("demodulate.cu", include_str!("demodulate.cu")),
];

/// Registers this crate's nodes.
pub fn register(registry: &mut Registry) {
    registry.join::<das::Das>("DAS");
    registry.map::<demodulate::Demodulate>("Demodulate");
    registry.map::<envelope::Envelope>("Envelope");
    registry.join::<greens::Greens>("Greens");
    registry.join::<interpolate::Interpolate>("Interpolate");
    registry.node::<plane_wave::PlaneWaveDelays>("PlaneWaveDelays");
    registry.map::<truncate_rank::TruncateRank>("TruncateRank");
}
