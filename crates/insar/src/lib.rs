//! InSAR: the mask of NISAR's products, as isce3 makes it, and MintPy's network inversion.
//!
//! Each is a source that streams blocks of rows, a node around a pure kernel, and a sink.

pub mod inversion;
pub mod mask;
mod shapes;

use wcflow_core::prelude::*;

/// Registers this crate's nodes.
pub fn register(registry: &mut Registry) {
    registry.source::<mask::OffsetSource>("OffsetSource");
    registry.map::<mask::InsarMask>("InsarMask");
    registry.sink::<mask::MaskSink>("MaskSink").shardable(true);
    registry.source::<inversion::IfgramStackSource>("IfgramStackSource");
    registry.map::<inversion::Inversion>("Inversion");
    registry.sink::<inversion::TimeSeriesSink>("TimeSeriesSink").shardable(true);
}

/// Stands for a layer of a block that the run does not have.
pub fn absent(dtype: DType) -> Result<Array> {
    Array::blank(dtype, &[0])
}
