//! Simulation of a time projection chamber: depos, drift, induced signal, noise and digitisation.
//!
//! Wire-Cell's node types and wcflow's own share these kernels. Units are ns, mm, the positron's
//! charge, and megavolts.

mod canvas;
mod clouds;
pub mod depos;
mod detector;
mod digitize;
mod fluctuation;
mod impact_response;
pub mod induction;
mod lanes;
mod misconfigure;
pub mod noise;
pub mod random;
mod raster;
mod readout;
mod splat;
mod transform;
mod truth;
mod volume;
mod wire_signal;

pub use raster::Raster;
pub use transform::DepoTransform;
use wcflow_core::Registry;
pub use wire_signal::WireSignal;

/// Registers this crate's nodes and components.
pub fn register(registry: &mut Registry) {
    depos::register(registry);
    noise::register(registry);
    registry.component::<detector::AnalyticResponse>("AnalyticResponse").reusable();
    registry.component::<detector::GeneratedWires>("GeneratedWires").reusable();
    registry.component::<impact_response::PlaneImpactResponse>("PlaneImpactResponse").reusable();
    registry.component::<random::Random>("Random").reusable();
    registry.map::<digitize::Digitize>("Digitize");
    registry.map::<digitize::Digitizer>("Digitizer");
    registry.map::<misconfigure::Misconfigure>("Misconfigure");
    registry.map::<splat::DepoFluxSplat>("DepoFluxSplat");
    registry.map::<DepoTransform>("DepoTransform");
    registry.map::<truth::TrueCharge>("TrueCharge");
    registry.map::<WireSignal>("WireSignal");
}

/// The drift speed at 500 V/cm, in mm/ns.
fn drift_speed() -> f64 {
    1.60563e-3
}

/// Wire-Cell's lengths of transforms. They set where its responses are cut and where they wrap.
const LENGTHS: [usize; 79] = [
    33, 35, 40, 42, 44, 56, 64, 66, 70, 77, 80, 96, 98, 100, 112, 121, 128, 140, 143, 160, 168,
    169, 200, 224, 256, 280, 320, 400, 448, 512, 560, 640, 686, 768, 800, 847, 896, 1024, 1120,
    1280, 1331, 1372, 1400, 1536, 1600, 1792, 2048, 2560, 2662, 2744, 3200, 3584, 4096, 4116, 4480,
    4802, 5120, 5324, 5376, 5544, 5600, 5632, 5929, 6174, 6272, 6292, 6655, 7168, 7840, 8192, 8232,
    8960, 9317, 10240, 10648, 11979, 14336, 15972, 16384,
];

/// The length that Wire-Cell transforms so many samples at.
fn best_length(len: usize) -> usize {
    LENGTHS.into_iter().find(|&own| own >= len).unwrap_or(len)
}
