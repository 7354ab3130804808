//! Wire-Cell's wires files.

use std::collections::HashMap;
use std::path::PathBuf;

use serde::Serialize;
use wcflow_core::prelude::*;

use super::Wire;

/// One anode's wires, as stored.
pub struct AnodeWires {
    /// Its label.
    pub ident: i32,
    /// By face, then by plane.
    pub faces: Vec<Vec<Vec<Wire>>>,
    /// The last correction to apply; see [`Plane::new`](super::Plane::new).
    pub correction: u32,
}

/// The wires of a detector.
pub struct WireSchema {
    /// Its anodes.
    pub anodes: Vec<AnodeWires>,
}

/// An anode, a face, a plane or a detector: a list of indices into the next list down.
#[derive(Serialize, Deserialize)]
struct Parent {
    #[serde(default)]
    ident: i32,
    #[serde(alias = "anodes", alias = "faces", alias = "planes", alias = "wires")]
    children: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct StoredWire {
    channel: i32,
    segment: i32,
    tail: usize,
    head: usize,
}

#[derive(Serialize, Deserialize)]
struct Point {
    y: f64,
    z: f64,
}

/// Each element is wrapped in an object whose one key names its type.
#[derive(Serialize, Deserialize)]
struct Wrapped<T> {
    #[serde(alias = "Detector", alias = "Anode", alias = "Face", alias = "Plane")]
    #[serde(alias = "Wire", alias = "Point", rename = "Store")]
    inner: T,
}

#[derive(Serialize, Deserialize)]
struct Store {
    #[serde(default)]
    detectors: Vec<Wrapped<Parent>>,
    anodes: Vec<Wrapped<Parent>>,
    faces: Vec<Wrapped<Parent>>,
    planes: Vec<Wrapped<Parent>>,
    wires: Vec<Wrapped<StoredWire>>,
    points: Vec<Wrapped<Point>>,
}

fn at<'a, T>(list: &'a [Wrapped<T>], name: &str, index: usize) -> Result<&'a T> {
    let found = list.get(index).map(|wrapped| &wrapped.inner);
    found.with_context(|| format!("there is no element {index} of its {} {name}", list.len()))
}

impl Parent {
    fn map<R>(&self, child: impl Fn(usize) -> Result<R>) -> Result<Vec<R>> {
        self.children.iter().copied().map(child).collect()
    }
}

impl Store {
    fn schema(&self, correction: u32) -> Result<WireSchema> {
        let point = |index| at(&self.points, "points", index).map(|point| [point.z, point.y]);
        let wire = |index| {
            let &StoredWire { channel, segment, tail, head } = at(&self.wires, "wires", index)?;
            Ok(Wire { channel, segment, ends: [point(tail)?, point(head)?] })
        };
        let plane = |index| at(&self.planes, "planes", index)?.map(wire);
        let face = |index| at(&self.faces, "faces", index)?.map(plane);
        let anode = |(index, anode): (usize, &Wrapped<Parent>)| {
            let listed =
                self.detectors.iter().any(|detector| detector.inner.children.contains(&index));
            let correction = if listed || self.detectors.is_empty() { correction } else { 0 };
            Ok(AnodeWires { ident: anode.inner.ident, faces: anode.inner.map(face)?, correction })
        };
        Ok(WireSchema { anodes: self.anodes.iter().enumerate().map(anode).collect::<Result<_>>()? })
    }
}

/// A detector's wires, from a Wire-Cell wires file.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct WireSchemaFile {
    /// The file, found on the search path; or the name of a detector in `detectors.jsonnet`.
    filename: PathBuf,
    /// The last correction to apply: 2 order, 3 direction, 4 pitch.
    #[serde(default = "all_corrections")]
    correction: u32,
}

fn all_corrections() -> u32 {
    4
}

impl WireSchemaFile {
    fn detector_file(&self, cx: &Context) -> Option<PathBuf> {
        let loader = wcflow_config::Loader { search: cx.search().clone(), ..Default::default() };
        let detectors: HashMap<PathBuf, serde_json::Value> =
            serde_json::from_value(loader.evaluate("detectors.jsonnet").ok()?).ok()?;
        detectors.get(&self.filename)?["wires"].as_str().map(PathBuf::from)
    }
}

impl Component for WireSchemaFile {
    type Loaded = WireSchema;

    fn load(&self, cx: &Context) -> Result<WireSchema> {
        let name = cx.search().find(&self.filename).or_else(|| self.detector_file(cx));
        let path = crate::find_data(name.as_ref().unwrap_or(&self.filename), cx)?;
        let store: Wrapped<Store> = crate::cache::read_json(&path, "wires", cx)?;
        store.inner.schema(self.correction).with_context(|| format!("{path:?}"))
    }
}
