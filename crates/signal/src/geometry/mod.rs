//! Wires, planes and anodes.

mod cells;
mod plane;
mod schema;

use std::collections::BTreeMap;

pub use plane::{Plane, Wire};
pub(crate) use schema::WireSchemaFile;
pub use schema::{AnodeWires, WireSchema};
use wcflow_core::listed;
use wcflow_core::prelude::*;

/// The x positions that bound a face's drift volume.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub struct Bounds {
    /// Where the volume ends at the wires.
    pub anode: f64,
    /// Where the field response starts.
    pub response: f64,
    /// The far end.
    pub cathode: f64,
}

/// One side of an anode.
#[derive(Clone)]
pub struct Face {
    /// U, V and W.
    pub planes: Vec<Plane>,
    /// None if no charge drifts to it.
    pub bounds: Option<Bounds>,
}

/// An anode with its wires corrected.
pub struct Anode {
    /// Its label in the wires file.
    pub ident: i32,
    /// By position in the file.
    pub faces: Vec<Face>,
}

/// One anode of a detector's wires.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct AnodePlane {
    /// The wires.
    wire_schema: Ref<WireSchema>,
    /// The anode's `ident` there.
    #[serde(default)]
    ident: i32,
    /// For each face its drift volume, or null. Only simulation uses them.
    faces: Vec<Option<Bounds>>,
    /// Whether `ident` counts the file's anodes, from 0 in ascending order of ident.
    #[serde(default)]
    by_rank: bool,
    /// The `faces` of every anode, in that order. If the file has as many anodes, this anode's
    /// entry takes the place of `faces`.
    #[serde(default)]
    faces_by_rank: Vec<Vec<Option<Bounds>>>,
    /// Impact positions per wire. DepoTransform needs 10, if it is given.
    #[serde(default, rename = "nimpacts")]
    _nimpacts: usize,
}

impl Component for AnodePlane {
    type Loaded = Anode;

    fn check(&self) -> Result<()> {
        ensure!(
            self.faces.iter().any(Option::is_some),
            "key \"faces\" has no face that is not null"
        );
        Ok(())
    }

    fn load(&self, cx: &Context) -> Result<Anode> {
        let schema = cx.get(&self.wire_schema)?;
        let mut anodes: Vec<_> = schema.anodes.iter().collect();
        anodes.sort_by_key(|anode| anode.ident);
        let rank = if self.by_rank {
            usize::try_from(self.ident).ok().filter(|&rank| rank < anodes.len())
        } else {
            anodes.iter().position(|anode| anode.ident == self.ident)
        };
        let rank = rank.with_context(|| {
            let present = listed(anodes.iter().map(|anode| anode.ident));
            format!(
                "key \"ident\" is {}, but {} has the anodes {present}",
                self.ident, self.wire_schema
            )
        })?;
        let wires = anodes[rank];
        let is_described = self.faces_by_rank.len() == anodes.len();
        let bounds = if is_described { &self.faces_by_rank[rank] } else { &self.faces };
        let face = |(index, planes): (usize, &Vec<Vec<Wire>>)| {
            let planes = planes.iter().map(|plane| Plane::new(plane.clone(), wires.correction));
            let planes = planes.collect::<Result<_>>().with_context(|| format!("face {index}"))?;
            Ok(Face { planes, bounds: bounds.get(index).copied().flatten() })
        };
        Ok(Anode {
            ident: wires.ident,
            faces: wires.faces.iter().enumerate().map(face).collect::<Result<_>>()?,
        })
    }
}

/// An anode with all the channels and wires of several, for a noise model.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct MegaAnodePlane {
    /// The anodes.
    anodes_tn: Vec<Ref<Anode>>,
}

impl Component for MegaAnodePlane {
    type Loaded = Anode;

    fn load(&self, cx: &Context) -> Result<Anode> {
        let first = self.anodes_tn.first().context("key \"anodes_tn\" is []; expected anodes")?;
        let mut all = Anode { ident: cx.get(first)?.ident, faces: Vec::new() };
        for anode in &self.anodes_tn {
            all.faces.extend(cx.get(anode)?.faces.iter().cloned());
        }
        Ok(all)
    }
}

/// The default of Wire-Cell's keys named `anode`.
#[doc(hidden)]
pub fn unnamed_anode() -> Ref<Anode> {
    Ref::to("AnodePlane")
}

/// The face that a signed plane id, `layer + 8·face + 16·anode`, names.
fn face_of(wpid: i32) -> usize {
    wpid.unsigned_abs() as usize >> 3 & 1
}

/// What the wires of one channel have in common.
#[derive(Clone, Copy, Default)]
#[doc(hidden)]
pub struct Conductor {
    /// 0 for U, 1 for V, 2 for W.
    pub plane: usize,
    pub length: f64,
}

impl Anode {
    /// The conductor of every channel.
    #[doc(hidden)]
    pub fn conductors(&self) -> BTreeMap<i32, Conductor> {
        let mut conductors = BTreeMap::<i32, Conductor>::new();
        for (index, plane) in self.faces.iter().flat_map(|face| face.planes.iter().enumerate()) {
            for wire in &plane.wires {
                let conductor = conductors.entry(wire.channel).or_default();
                *conductor = Conductor { plane: index, length: conductor.length + wire.length() };
            }
        }
        conductors
    }

    /// The conductor of each of these channels.
    #[doc(hidden)]
    pub fn conductors_of(&self, channels: &[i32]) -> Result<Vec<Conductor>> {
        let all = self.conductors();
        let find = |channel| {
            all.get(channel)
                .copied()
                .with_context(|| format!("anode {} has no channel {channel}", self.ident))
        };
        channels.iter().map(find).collect()
    }

    /// The channels of one plane, face after face.
    #[doc(hidden)]
    pub fn plane_channels(&self, plane: usize) -> Vec<i32> {
        let planes = self.faces.iter().filter_map(|face| face.planes.get(plane));
        planes.flat_map(Plane::channels).collect()
    }

    fn plane(&self, wpid: i32) -> Result<&Plane> {
        let layer = [1, 2, 4].iter().position(|&layer| layer == wpid.unsigned_abs() & 7);
        let plane = layer.and_then(|layer| self.faces.get(face_of(wpid))?.planes.get(layer));
        plane.with_context(|| {
            format!(
                "{wpid} names no plane of anode {}; an id is (1, 2 or 4) + 8·face + 16·anode",
                self.ident
            )
        })
    }

    /// The channels of these planes, one plane after another; a negative id reverses its plane.
    /// The anode part of an id is ignored.
    pub fn channels(&self, wpids: &[i32]) -> Result<Vec<i32>> {
        let mut channels = Vec::new();
        for &wpid in wpids {
            let start = channels.len();
            channels.extend(self.plane(wpid)?.channels());
            if wpid < 0 {
                channels[start..].reverse();
            }
        }
        Ok(channels)
    }
}
