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
