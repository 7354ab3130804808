//! Ultrasound imaging: delay-and-sum beamforming and the operations around it.

#[doc(hidden)]
pub mod acquisition;
mod checks;
#[doc(hidden)]
pub mod colour;
pub mod das;
pub mod demodulate;
mod eigen;
#[doc(hidden)]
pub mod ensembles;
pub mod envelope;
pub mod greens;
mod image_sink;
pub mod interpolate;
mod lanes;
mod number;
pub mod plane_wave;
mod records;
mod tags;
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
    ("demodulate.cu", include_str!("demodulate/demodulate.cu")),
];

/// Registers this crate's nodes.
pub fn register(registry: &mut Registry) {
    registry
        .node::<acquisition::AcquisitionSource>("AcquisitionSource")
        .ports("gives tensor, acquisition")
        .shardable(true);
    registry
        .node::<acquisition::AcquisitionDelays>("AcquisitionDelays")
        .ports("takes acquisition; gives 6 tensors and a tensor set")
        .shardable(true);
    registry.map::<colour::ColourDoppler>("ColourDoppler");
    registry.join::<das::DasNode>("DAS");
    registry.map::<demodulate::DemodulateNode>("Demodulate");
    registry
        .node::<ensembles::Ensembles>("Ensembles")
        .ports("takes tensor; gives tensor")
        .shardable(true);
    registry
        .node::<image_sink::ImageSink>("ImageSink")
        .ports("takes tensor set, tensor, ...")
        .shardable(true);
    registry.map::<envelope::Envelope>("Envelope");
    registry.join::<greens::Greens>("Greens");
    registry.join::<interpolate::Interpolate>("Interpolate");
    registry.node::<plane_wave::PlaneWaveDelays>("PlaneWaveDelays");
    registry.map::<truncate_rank::TruncateRank>("TruncateRank");
}
