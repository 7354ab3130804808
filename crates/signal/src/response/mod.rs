//! How charge becomes a waveform, and the kernels that model and undo it.

mod electronics;
mod field;
mod filter;
mod kernel;
mod named_filters;
mod plane;
mod waveforms;

pub use electronics::ColdElecResponse;
pub(crate) use field::FieldResponse;
#[doc(hidden)]
pub use field::{Approach, unnamed_field};
pub use field::{Field, FieldPath, FieldPlane};
pub(crate) use filter::FilterKernel;
pub(crate) use kernel::{DeconKernel, ResponseKernel, response_image};
pub use kernel::{Floor, Kernel, Spectrum};
pub(crate) use named_filters::{HfFilter, LfFilter};
#[doc(hidden)]
pub use plane::Delay;
pub(crate) use plane::{DriftDelay, KernelByPlane, PlaneKind, ResponsePlane};
pub(crate) use waveforms::register as register_waveforms;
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
