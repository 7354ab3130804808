//! Nodes that keep or move depos by their positions.

use wcflow_core::prelude::*;
use wcflow_signal::geometry::{Anode, unnamed_anode};

use super::{Depo, DepoSet, DepoStream};
use crate::volume::Volume;

/// Keeps the depos in a sensitive volume of an anode. Sets are numbered from 0.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DepoSetFilter {
    /// The anode.
    #[serde(default = "unnamed_anode")]
    anode: Ref<Anode>,
}

impl Map for DepoSetFilter {
    type In = DepoSet;
    type Out = DepoSet;

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<DepoSet> {
        let volumes: Vec<_> =
            cx.get(&self.anode)?.faces.iter().filter_map(Volume::sensitive).collect();
        Ok(set.filtered(|depo| volumes.iter().any(|own| own.holds(depo.position))).renumbered())
    }
}

/// Swaps and scales the coordinates of depos. Sets are numbered from 0.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DepoSetRotate {
    /// Whether to do so; otherwise depos pass as they are.
    #[serde(default)]
    rotate: bool,
    /// The old axis of the new x, y and z; by default `[0, 1, 2]`.
    transpose: Option<[usize; 3]>,
    /// A factor on each of those; by default 1.
    scale: Option<[f64; 3]>,
}

impl Map for DepoSetRotate {
    type In = DepoSet;
    type Out = DepoSet;

    fn check(&self) -> Result<()> {
        let axes = self.transpose.unwrap_or_default();
        ensure!(
            axes.iter().all(|&axis| axis < 3),
            "key \"transpose\" is {axes:?}; expected 0, 1 or 2"
        );
        Ok(())
    }

    fn map(&mut self, set: DepoSet, cx: &Context) -> Result<DepoSet> {
        let axes = self.transpose.unwrap_or([0, 1, 2]);
        let scale = self.scale.unwrap_or([1.0; 3]);
        let rotated = |_, depo: &Depo| {
            Some(Depo {
                position: [0, 1, 2].map(|axis| depo.position[axes[axis]] * scale[axis]),
                ..*depo
            })
        };
        Ok(if self.rotate { set.changed(cx, rotated) } else { set }.renumbered())
    }
}

#[derive(Deserialize, JsonSchema)]
struct WireRange {
    /// A plane of the first face.
    plane: usize,
    /// Its first wire in the range.
    min: i64,
    /// Its last.
    max: i64,
}

/// Keeps the depos that lie over chosen wires, or the others.
#[derive(Deserialize, JsonSchema)]
pub(super) struct WireBoundedDepos {
    /// Whose wires they are.
    #[serde(default = "unnamed_anode")]
    anode: Ref<Anode>,
    /// A depo is in a region if it is in all of the region's ranges.
    regions: Vec<Vec<WireRange>>,
    /// `accept`, the default, keeps the depos in any region. Any other word keeps those in none.
    mode: Option<String>,
}

impl Map for WireBoundedDepos {
    type In = DepoStream;
    type Out = DepoStream;

    fn map(&mut self, DepoStream(set): DepoStream, cx: &Context) -> Result<DepoStream> {
        let anode = cx.get(&self.anode)?;
        let planes = &anode.faces.first().context("the anode has no face")?.planes;
        if let Some(odd) = self.regions.iter().flatten().find(|range| range.plane >= planes.len()) {
            bail!("key \"regions\" names plane {}; {} has {}", odd.plane, self.anode, planes.len());
        }
        let accepts = self.mode.as_deref().is_none_or(|mode| mode == "accept");
        Ok(DepoStream(set.filtered(|&Depo { position: [_, y, z], .. }| {
            let holds = |own: &WireRange| {
                (own.min..=own.max).contains(&(planes[own.plane].coordinate([z, y]) as i64))
            };
            self.regions.iter().any(|region| region.iter().all(holds)) == accepts
        })))
    }
}
