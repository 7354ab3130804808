//! The currents that a drifting electron induces on wires.

use std::collections::BTreeMap;
use std::path::PathBuf;

use wcflow_core::listed;
use wcflow_core::prelude::*;

/// The current on one wire from an electron that starts some way across from it.
pub struct FieldPath {
    /// How far across.
    pub pitchpos: f64,
    /// One sample per [`Field::period`].
    pub current: Vec<f32>,
}

/// The paths of one plane, over half of each wire's region.
pub struct FieldPlane {
    /// 0 for U, 1 for V, 2 for W.
    pub id: i64,
    /// The wire spacing that the paths were computed for.
    pub pitch: f64,
    /// All of one length.
    pub paths: Vec<FieldPath>,
}

/// A detector's field response.
pub struct Field {
    /// The sample period, in whole ns.
    pub period: f64,
    /// The time from the response plane to the collection wires.
    pub transit: f64,
    /// The planes.
    pub planes: Vec<FieldPlane>,
}

impl Field {
    /// The plane with this id.
    pub fn plane(&self, id: i64) -> Result<&FieldPlane> {
        self.planes.iter().find(|plane| plane.id == id).with_context(|| {
            format!(
                "the field response has no plane {id}, only {}",
                listed(self.planes.iter().map(|p| p.id))
            )
        })
    }
}

impl FieldPlane {
    /// The mean current over each wire's region, by ascending wire.
    pub fn wire_average(&self) -> Vec<Vec<f64>> {
        let mut table = BTreeMap::<i64, Vec<f64>>::new();
        for path in &self.paths {
            // Exactly this form: its round-off is part of Wire-Cell's numbers.
            let key = (path.pitchpos / (0.01 * self.pitch)) as i64;
            for key in [key, -key] {
                let entry = table
                    .entry(key)
                    .or_insert_with(|| path.current.iter().map(|&x| x.into()).collect());
                entry
                    .iter_mut()
                    .zip(&path.current)
                    .for_each(|(old, &new)| *old = (*old + new as f64) / 2.0);
            }
        }
        let positions: Vec<f64> = table.keys().map(|&key| key as f64 / 100.0).collect();
        let midpoints = positions.windows(2).map(|pair| (pair[0] + pair[1]) / 2.0);
        let edges: Vec<_> =
            [f64::NEG_INFINITY].into_iter().chain(midpoints).chain([f64::INFINITY]).collect();
        let mut wires: Vec<_> =
            positions.iter().map(|x| (x - 0.001 * x.signum()).round()).collect();
        wires.dedup();

        let row = |wire: f64| {
            let mut row = vec![0.0; self.paths[0].current.len()];
            for (edges, current) in edges.windows(2).zip(table.values()) {
                let weight = edges[1].min(wire + 0.5) - edges[0].max(wire - 0.5);
                row.iter_mut()
                    .zip(current)
                    .filter(|_| weight > 0.0)
                    .for_each(|(y, x)| *y += weight * x);
            }
            row
        };
        wires.into_iter().map(row).collect()
    }
}

mod file {
    use serde::{Deserialize, Serialize};

    #[derive(Serialize, Deserialize)]
    pub enum Top {
        FieldResponse {
            period: f64,
            #[serde(default)]
            origin: f64,
            #[serde(default)]
            speed: f64,
            planes: Vec<Plane>,
        },
    }

    #[derive(Serialize, Deserialize)]
    pub enum Plane {
        PlaneResponse { planeid: i64, pitch: f64, paths: Vec<Path> },
    }

    #[derive(Serialize, Deserialize)]
    pub enum Path {
        PathResponse { pitchpos: f64, current: Current },
    }

    #[derive(Serialize, Deserialize)]
    pub struct Current {
        pub array: Elements,
    }

    #[derive(Serialize, Deserialize)]
    pub struct Elements {
        pub elements: Vec<f64>,
    }
}

fn read_plane(
    file::Plane::PlaneResponse { planeid: id, pitch, paths }: file::Plane,
) -> Result<FieldPlane> {
    let path = |file::Path::PathResponse { pitchpos, current }| FieldPath {
        pitchpos,
        current: current.array.elements.into_iter().map(|x| x as f32).collect(),
    };
    let paths: Vec<_> = paths.into_iter().map(path).collect();
    let len = paths.first().map_or(0, |path| path.current.len());
    let even = len > 0 && paths.iter().all(|path| path.current.len() == len);
    ensure!(even, "the paths of plane {id} are empty or differ in length");
    ensure!(pitch > 0.0, "plane {id} has pitch {pitch}; expected a positive number");
    if let Some(far) = paths.iter().find(|path| path.pitchpos.abs() > 1000.0 * pitch) {
        bail!("plane {id} has a path at {}, over 1000 wires away", far.pitchpos);
    }
    Ok(FieldPlane { id, pitch, paths })
}

/// A field response, from a Wire-Cell response file.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FieldResponse {
    /// The file, found on the search path.
    filename: PathBuf,
}

/// The default of Wire-Cell's keys named `field_response`.
pub fn unnamed_field() -> Ref<Field> {
    Ref::to("FieldResponse")
}

/// How a response's electrons approach the wires.
pub struct Approach {
    /// From the response plane.
    pub distance: f64,
    /// Their mean speed.
    pub speed: f64,
}

impl Approach {
    /// That of a response from a file.
    pub fn of(field: &Ref<Field>, cx: &Context) -> Result<Self> {
        let keys = FieldResponse::deserialize(cx.keys_of(field)).ok();
        let keys =
            keys.with_context(|| format!("{field} has no file with an origin and a speed"))?;
        let path = crate::find_data(&keys.filename, cx)?;
        let file::Top::FieldResponse { origin, speed, .. } =
            crate::cache::read_json(&path, "field", cx)?;
        Ok(Self { distance: origin, speed })
    }
}

impl Component for FieldResponse {
    type Loaded = Field;

    fn load(&self, cx: &Context) -> Result<Field> {
        let path = crate::find_data(&self.filename, cx)?;
        let file::Top::FieldResponse { period, origin, speed, planes } =
            crate::cache::read_json(&path, "field", cx)?;
        ensure!(period >= 0.5, "{path:?} has period {period}; expected at least 1 ns");
        let planes = planes.into_iter().map(read_plane).collect::<Result<_>>();
        let planes = planes.with_context(|| format!("{path:?}"))?;
        Ok(Field { period: period.round(), transit: origin / speed, planes })
    }
}
