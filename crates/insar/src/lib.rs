//! InSAR: the mask of NISAR's products, as isce3 makes it, MintPy's network inversion, and its
//! steps from a stack to a velocity map.
//!
//! Each streams blocks of rows from a source, through nodes around pure kernels, to a sink.

pub mod inversion;
pub mod mask;
pub mod series;
mod shapes;

use wcflow_core::prelude::*;

/// The CUDA source of this crate's kernels, by name, for `wcflow-torch` to compile.
#[doc(hidden)]
pub const CUDA_SOURCES: &[(&str, &str)] = &[
    ("inversion.cu", include_str!("inversion/inversion.cu")),
    ("mask.cu", include_str!("mask/mask.cu")),
];

/// Registers this crate's nodes.
pub fn register(registry: &mut Registry) {
    registry.source::<mask::OffsetSource>("OffsetSource");
    registry.map::<mask::InsarMask>("InsarMask");
    registry.sink::<mask::MaskSink>("MaskSink").shardable(true);
    registry.source::<inversion::IfgramStackSource>("IfgramStackSource");
    registry.map::<inversion::Inversion>("Inversion");
    registry.sink::<inversion::TimeSeriesSink>("TimeSeriesSink").shardable(true);
    registry.sink::<mask::ProductMaskSink>("ProductMaskSink");
    registry.map::<inversion::DateResiduals>("DateResiduals").shardable(true);
    registry
        .node::<inversion::JoinTiles>("JoinTiles")
        .ports("block of time series -> block of time series")
        .shardable(true);
    series::register(registry);
}

/// Stands for a layer of a block that the run does not have.
pub fn absent(dtype: DType) -> Result<Array> {
    Array::blank(dtype, &[0])
}
