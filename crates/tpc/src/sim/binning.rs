//! Shares drifted clouds among a plane's wires and the ticks of a readout.

use std::ops::Range;

use wcflow_core::prelude::*;

use super::{Depo, drift_speed};
use crate::frame::{Block, Frame};
use crate::geometry::{Anode, Plane};
use crate::require_positive;

/// The time window that is read out.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Readout {
    /// When tick 0 starts.
    pub start: f64,
    /// The sample period.
    #[schemars(extend("x-usual" = crate::usual::tick()))]
    pub tick: f64,
    /// The number of ticks.
    pub nticks: usize,
    /// The drift speed, which turns a cloud's length into a duration.
    #[schemars(extend("x-usual" = crate::usual::drift_speed()))]
    pub speed: f64,
}

impl Default for Readout {
    fn default() -> Self {
        Self {
            start: -250e3 - 100.0 / drift_speed(),
            tick: 500.0,
            nticks: 6000,
            speed: drift_speed(),
        }
    }
}

impl Readout {
    pub fn check(&self) -> Result<()> {
        ensure!(
            (1..1 << 24).contains(&self.nticks),
            "key \"nticks\" is {}; expected 1 to 16 million",
            self.nticks
        );
        ensure!(self.tick >= 1.0, "key \"tick\" is {}; expected at least 1 ns", self.tick);
        require_positive("speed", self.speed)
    }

    /// The frame of all channels. For each plane that charge drifts to, `waveforms` gets its number
    /// and the depos on its face, and gives a row of samples for each of its wires.
    pub fn frame(
        &self,
        ident: i32,
        anode: &Anode,
        depos: &[Depo],
        waveforms: impl Fn(usize, &Plane, &[Depo]) -> Result<Array>,
    ) -> Result<Frame> {
        let channels: Vec<_> = anode.conductors().into_keys().collect();
        let mut samples = Array::zeros(DType::F32, &[channels.len(), self.nticks])?;
        let rows = samples.make_mut::<f32>()?;
        for (face, bounds) in anode.faces.iter().filter_map(|face| Some((face, face.bounds?))) {
            let arrived: Vec<_> =
                depos.iter().copied().filter(|d| d.position[0] == bounds.response).collect();
            for (index, plane) in face.planes.iter().enumerate() {
                let image = waveforms(index, plane, &arrived)?;
                for (wire, waveform) in
                    plane.wires.iter().zip(image.as_slice::<f32>()?.chunks_exact(self.nticks))
                {
                    let row = channels.partition_point(|&channel| channel < wire.channel);
                    rows[row * self.nticks..].iter_mut().zip(waveform).for_each(|(y, x)| *y += x);
                }
            }
        }
        let block = Block { tag: String::new(), channels, tbin: 0, samples, summary: None };
        Ok(Frame {
            ident,
            time: self.start,
            tick: self.tick,
            blocks: vec![block],
            ..Frame::default()
        })
    }
}

/// A Gaussian cut at three sigma and renormalised.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub centre: f64,
    pub sigma: f64,
}

impl Spread {
    /// The share below `x`.
    fn below(self, x: f64) -> f64 {
        const ERF_AT_CUT: f64 = 0.997_300_203_936_74;
        match (x - self.centre) / self.sigma.max(1e-9) {
            ..=-3.0 => 0.0,
            3.0.. => 1.0,
            z => 0.5 + 0.5 * libm::erf(z * std::f64::consts::FRAC_1_SQRT_2) / ERF_AT_CUT,
        }
    }

    /// The share between each edge and the next.
    pub fn shares(self, mut edges: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
        let mut below = edges.next().map_or(0.0, |edge| self.below(edge));
        edges.map(move |edge| {
            let before = std::mem::replace(&mut below, self.below(edge));
            below - before
        })
    }

    /// The unit bins, of the first `count`, that it reaches.
    fn bins(self, count: usize) -> Range<usize> {
        let reach = 3.0 * self.sigma.max(1e-9);
        ((self.centre - reach) as usize).min(count)
            ..((self.centre + reach + 1.0) as usize).min(count)
    }
}

/// A depo in a plane's wires and a readout's ticks.
pub(super) struct Cloud {
    /// In pitches; wire `k` spans `k` to `k + 1`.
    pub across: Spread,
    pub first_tick: usize,
    /// Its charge in each tick.
    pub charges: Vec<f32>,
}

impl Cloud {
    /// `along` is in ticks, of which only the first `ticks` are kept.
    pub fn new(charge: f64, across: Spread, along: Spread, ticks: usize) -> Self {
        let bins = along.bins(ticks);
        let shares = along.shares((bins.start..=bins.end).map(|edge| edge as f64));
        Self {
            across,
            first_tick: bins.start,
            charges: shares.map(|share| (share * charge) as f32).collect(),
        }
    }

    /// Adds a share of it to a row of ticks.
    pub fn add_to(&self, row: &mut [f32], share: f64) {
        row[self.first_tick..]
            .iter_mut()
            .zip(&self.charges)
            .for_each(|(y, q)| *y += share as f32 * q);
    }
}

/// The clouds that reach each wire.
pub(super) fn by_wire(clouds: &[Cloud], wires: usize) -> Vec<Vec<&Cloud>> {
    let mut reaching = vec![Vec::new(); wires];
    for cloud in clouds.iter().filter(|cloud| !cloud.charges.is_empty()) {
        reaching[cloud.across.bins(wires)].iter_mut().for_each(|list| list.push(cloud));
    }
    reaching
}
