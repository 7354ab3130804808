//! Photonics: overlap integrals between sets of electromagnetic fields on a plane.

#[doc(hidden)]
pub mod dot;
pub mod field_set;
mod keys;
mod labels;
mod multiply;
mod nodes;
mod npz;
pub mod overlap;
pub mod plan;
mod product;
mod quadrature;
mod reader;
mod saved;
mod tidy3d;

use wcflow_core::Registry;

/// The CUDA source of this crate's kernels, by name, for `wcflow-torch` to compile.
#[doc(hidden)]
pub const CUDA_SOURCES: &[(&str, &str)] = &[("overlap.cu", include_str!("overlap.cu"))];

/// Registers this crate's nodes.
pub fn register(registry: &mut Registry) {
    registry.source::<nodes::FieldSource>("FieldSource");
    registry.join::<dot::ModeDot>("ModeDot");
    registry.join::<overlap::Overlap>("Overlap");
    registry.sink::<nodes::OverlapSink>("OverlapSink");
}
