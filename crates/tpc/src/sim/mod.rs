//! Simulation: tracks, drift, induced signal, noise and digitisation, and a detector that needs no
//! file. Every random number comes from a seed and the event's number, never from a thread.

mod binning;
mod depo_file;
mod detector;
mod digitize;
mod drift;
mod noise;
mod signal;
mod tracks;
mod truth;

use std::sync::Arc;

use rand::SeedableRng;
use rand_xoshiro::Xoshiro256PlusPlus;
use wcflow_core::Data;
use wcflow_core::prelude::*;

pub(crate) fn register(registry: &mut Registry) {
    registry.component::<detector::GeneratedWires>("GeneratedWires").reusable();
    registry.component::<detector::AnalyticResponse>("AnalyticResponse").reusable();
    registry.component::<noise::AnalyticNoise>("AnalyticNoise").reusable();
    registry.component::<noise::NoiseFile>("NoiseFile").reusable();
    registry.source::<depo_file::DepoSource>("DepoSource").alias("DepoFileSource");
    registry.map::<truth::TrueCharge>("TrueCharge");
    registry.source::<tracks::TrackSource>("TrackSource");
    registry.map::<drift::DepoDrift>("DepoDrift");
    registry.map::<signal::WireSignal>("WireSignal");
    registry.map::<noise::WireNoise>("WireNoise");
    registry.map::<digitize::Digitize>("Digitize");
}

/// A Gaussian cloud of ionisation.
#[derive(Clone, Copy, Default)]
struct Depo {
    time: f64,
    /// Negative for electrons.
    charge: f64,
    /// x, y and z.
    position: [f64; 3],
    /// Its extent along the drift, and across it.
    sigma: [f64; 2],
}

/// The depos of one event.
#[derive(Clone)]
struct DepoSet {
    ident: i32,
    depos: Arc<Vec<Depo>>,
}

impl Data for DepoSet {
    const KIND: &str = "depo set";

    /// The members of a depo file.
    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        let row = |&Depo { time, charge, position: [x, y, z], sigma: [long, tran] }: &Depo| {
            [time, charge, x, y, z, long, tran].map(|value| value as f32)
        };
        let count = self.depos.len();
        let data = self.depos.iter().flat_map(row).collect::<Vec<_>>();
        Ok(vec![
            (format!("depo_data_{}", self.ident), Array::from_slice(&[count, 7], &data)?),
            (format!("depo_info_{}", self.ident), Array::zeros(DType::I32, &[count, 4])?),
        ])
    }

    fn bytes(&self) -> usize {
        size_of_val(self.depos.as_slice())
    }
}

/// The drift speed at 500 V/cm, in mm/ns.
fn drift_speed() -> f64 {
    1.60563e-3
}

/// Keeps apart the random numbers of nodes that are given the same seed.
#[derive(Clone, Copy)]
enum Purpose {
    Tracks,
    Drift,
    Noise,
    CoherentNoise,
}

/// An independent stream for each purpose, seed, event and part of it.
fn random(purpose: Purpose, seed: u64, ident: i32, part: u64) -> Xoshiro256PlusPlus {
    let mix =
        |state: u64, word: u64| (state.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Xoshiro256PlusPlus::seed_from_u64(
        [purpose as u64, seed, ident as u64, part].into_iter().fold(1, mix),
    )
}
