//! Drift to the response plane, and Wire-Cell's nodes for it.

use rand::RngExt;
use rand_distr::Binomial;
use serde_json::Value;
use wcflow_core::OptionalRef;
use wcflow_core::prelude::*;
use wcflow_signal::geometry::Bounds;
use wcflow_signal::{require_positive, usual};

use super::{Depo, DepoSet, DepoStream};
use crate::random::{Key, Seeds, unnamed_random};

/// What electrons drift through.
pub(super) struct Medium {
    pub speed: f64,
    pub lifetime: f64,
    /// Along the drift, and across it.
    pub diffusion: [f64; 2],
}

impl Medium {
    /// The depo at the response plane. With a key, the electrons that are absorbed are drawn.
    pub fn drift(&self, depo: &Depo, bounds: &Bounds, key: Option<Key>) -> Depo {
        let Depo { time, charge, position: [x, y, z], sigma, id, .. } = *depo;
        // Negative between the response plane and the wires, where nothing is lost or spread.
        let delay = (x - bounds.response) * (bounds.cathode - bounds.anode).signum() / self.speed;
        let loss = -(-delay.max(0.0) / self.lifetime).exp_m1();
        let absorbed = key.zip(Binomial::new((charge.abs() as u64).min(1 << 53), loss).ok());
        let absorbed =
            absorbed.map_or(charge.abs() * loss, |(key, law)| key.generator().sample(law) as f64);
        Depo {
            time: time + delay,
            charge: charge - absorbed.copysign(charge),
            position: [bounds.response, y, z],
            sigma: [0, 1]
                .map(|i| (sigma[i].powi(2) + 2.0 * self.diffusion[i] * delay.max(0.0)).sqrt()),
            id,
            ..Depo::default()
        }
    }
}

/// Moves depos to the response plane of their region, with absorption and diffusion, and sorts them
/// by time. Those without charge or in no region are dropped.
///
/// It is a node, or the component that a DepoSetDrifter names.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Drifter {
    /// The regions, each between x positions; nulls are skipped. Required.
    xregions: Vec<Option<Bounds>>,
    /// In mm/ns.
    #[schemars(extend("x-usual" = usual::drift_speed()))]
    drift_speed: f64,
    /// The longitudinal diffusion constant, in mm²/ns.
    #[serde(rename = "DL")]
    #[schemars(extend("x-usual" = usual::diffusion()))]
    longitudinal: f64,
    /// The transverse one.
    #[serde(rename = "DT")]
    #[schemars(extend("x-usual" = usual::diffusion()))]
    transverse: f64,
    /// The mean time before an electron is absorbed.
    #[schemars(extend("x-usual" = usual::decay_time()))]
    lifetime: f64,
    /// Whether the absorption is drawn at random.
    fluctuate: bool,
    /// What is added to every time.
    time_offset: f64,
    /// A factor on every charge.
    charge_scale: f64,
    /// The Random whose seeds are used.
    rng: OptionalRef<Seeds>,
    /// Not used.
    density: Value,
    /// Not used.
    ar39activity: Value,
    /// Not used.
    scale_factor: Value,
}

impl Default for Drifter {
    fn default() -> Self {
        Self {
            xregions: Vec::new(),
            drift_speed: 1.6e-3,
            longitudinal: 7.2e-7,
            transverse: 1.2e-6,
            lifetime: 8e6,
            fluctuate: true,
            time_offset: 0.0,
            charge_scale: 1.0,
            rng: unnamed_random(),
            density: Value::Null,
            ar39activity: Value::Null,
            scale_factor: Value::Null,
        }
    }
}

impl Drifter {
    /// The first region in which `x` is behind the response plane; failing that, before it.
    fn region_of(&self, x: f64) -> Option<&Bounds> {
        let regions = || self.xregions.iter().flatten();
        let is_within =
            |end: f64, own: &Bounds| x == own.response || (x - end) * (x - own.response) < 0.0;
        regions()
            .find(|own| is_within(own.anode, own))
            .or(regions().find(|own| is_within(own.cathode, own)))
    }

    fn drift(&self, set: DepoSet, cx: &Context) -> Result<DepoSet> {
        let diffusion = [self.longitudinal, self.transverse];
        let medium = Medium { speed: self.drift_speed, lifetime: self.lifetime, diffusion };
        let key = Key::of_node(&self.rng, cx)?.and(set.number as u64);
        let first = set.depos.iter().find(|depo| depo.charge != 0.0).copied();
        let set = set.changed(cx, |place, depo| {
            let bounds = self.region_of(depo.position[0]).filter(|_| depo.charge != 0.0)?;
            let depo = medium.drift(depo, bounds, self.fluctuate.then(|| key.and(place)));
            Some(Depo {
                time: depo.time + self.time_offset,
                charge: depo.charge * self.charge_scale,
                ..depo
            })
        });
        if let Some(first) = first.filter(|_| set.depos.is_empty()) {
            cx.warn(format_args!(
                "event {}: all depos are dropped, since none lies in \"xregions\"; the first is at {:.0?} mm",
                set.ident, first.position
            ));
        }
        Ok(set.sorted_by_time())
    }
}

impl Map for Drifter {
    type In = DepoStream;
    type Out = DepoStream;

    fn check(&self) -> Result<()> {
        ensure!(
            self.xregions.iter().any(Option::is_some),
            "key \"xregions\" has no region; expected one at least"
        );
        for (key, value) in [("DL", self.longitudinal), ("DT", self.transverse)] {
            ensure!(value >= 0.0, "key {key:?} is {value}; expected 0 or more");
        }
        require_positive("drift_speed", self.drift_speed)?;
        require_positive("lifetime", self.lifetime)
    }

    fn map(&mut self, DepoStream(set): DepoStream, cx: &Context) -> Result<DepoStream> {
        self.drift(set, cx).map(DepoStream)
    }
}

impl Component for Drifter {
    type Loaded = Self;

    fn load(&self, _: &Context) -> Result<Self> {
        Ok(self.clone())
    }
}

/// Drifts each set of depos. Sets are numbered from 0.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DepoSetDrifter {
    /// A Drifter that is on no edge.
    #[serde(default = "unnamed_drifter")]
    drifter: Ref<Drifter>,
}

fn unnamed_drifter() -> Ref<Drifter> {
    Ref::to("Drifter")
}

impl Map for DepoSetDrifter {
    type In = DepoSet;
    type Out = DepoSet;

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<DepoSet> {
        Ok(cx.get(&self.drifter)?.drift(set, cx)?.renumbered())
    }
}
