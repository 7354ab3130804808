//! DepoDrift, which drifts depos to the faces of one anode.

use wcflow_core::prelude::*;
use wcflow_signal::geometry::Anode;
use wcflow_signal::{require_positive, usual};

use super::DepoSet;
use super::drifter::Medium;
use crate::drift_speed;
use crate::random::{Key, Purpose};
use crate::volume::Volume;

/// Moves depos to the response plane of their face, with absorption and diffusion. Those outside
/// every drift volume are dropped.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DepoDrift {
    /// Whose faces they drift to.
    anode: Ref<Anode>,
    /// In mm/ns.
    #[serde(default = "drift_speed")]
    #[schemars(extend("x-usual" = usual::drift_speed()))]
    speed: f64,
    /// The mean time before an electron is absorbed.
    #[serde(default = "lifetime")]
    #[schemars(extend("x-usual" = usual::decay_time()))]
    lifetime: f64,
    /// The longitudinal and the transverse diffusion constant, in mm²/ns.
    #[serde(default = "diffusion")]
    #[schemars(extend("x-usual" = usual::diffusion()))]
    diffusion: [f64; 2],
    /// The same seed gives the same absorption.
    #[serde(default)]
    seed: u64,
    /// The run's other anodes. A set of which no anode gets a depo gives a warning.
    #[serde(default)]
    other_anodes: Vec<Ref<Anode>>,
}

fn lifetime() -> f64 {
    35e6
}

fn diffusion() -> [f64; 2] {
    [4e-7, 8.8e-7]
}

impl DepoDrift {
    /// Warns if no depo of a set that missed this anode lies beside another of the run.
    fn warn_if_lost(&self, set: &DepoSet, anode: &Anode, cx: &Context) -> Result<()> {
        let Some(first) = set.depos.first() else { return Ok(()) };
        for other in &self.other_anodes {
            let has_depo =
                |volume: Volume| set.depos.iter().any(|depo| volume.holds(depo.position));
            if cx.get(other)?.faces.iter().filter_map(Volume::of).any(has_depo) {
                return Ok(());
            }
        }
        cx.warn(format_args!(
            "event {}: all {} depos are dropped, since none lies in the drift volume of anode {}, \
             which is {}; the first is at {:.0?} mm",
            set.ident,
            set.depos.len(),
            anode.ident,
            wcflow_core::listed(anode.faces.iter().filter_map(Volume::of)),
            first.position
        ));
        Ok(())
    }
}

impl Map for DepoDrift {
    type In = DepoSet;
    type Out = DepoSet;

    fn check(&self) -> Result<()> {
        ensure!(
            self.diffusion.iter().all(|&d| d >= 0.0),
            "key \"diffusion\" is {:?}; expected 0 or more",
            self.diffusion
        );
        require_positive("speed", self.speed).and(require_positive("lifetime", self.lifetime))
    }

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<DepoSet> {
        let anode = cx.get(&self.anode)?;
        let faces: Vec<_> =
            anode.faces.iter().filter_map(|face| Volume::of(face).zip(face.bounds)).collect();
        let medium =
            Medium { speed: self.speed, lifetime: self.lifetime, diffusion: self.diffusion };
        let key = Key::of(Purpose::Drift, self.seed, set.ident);
        let drifted = set.clone().changed(cx, |place, depo| {
            let (_, bounds) = faces.iter().find(|(volume, _)| volume.holds(depo.position))?;
            Some(medium.drift(depo, bounds, Some(key.and(place))))
        });
        if drifted.depos.is_empty() {
            self.warn_if_lost(&set, &anode, cx)?;
        }
        Ok(drifted)
    }
}
