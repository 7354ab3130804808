//! How charge becomes a waveform, and the kernels that model and undo it.

mod electronics;
mod field;
mod filter;
mod kernel;
mod plane;

pub use electronics::ColdElecResponse;
pub(crate) use field::FieldResponse;
pub use field::{Field, FieldPath, FieldPlane};
pub(crate) use filter::FilterKernel;
pub(crate) use kernel::{DeconKernel, ResponseKernel};
pub use kernel::{Floor, Kernel, Spectrum};
pub(crate) use plane::{Delay, DriftDelay, KernelByPlane, PlaneKind, ResponsePlane};
use wcflow_core::prelude::*;

/// Wire-Cell's keys for caching and debugging kernels, which change no result.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Unused {
    /// Not used.
    capacity: usize,
    /// Not used.
    debug_filename: String,
}
