//! The adaptive recipe of `graphs/adaptive.libsonnet`, for a node that runs its stages itself.
//!
//! A test holds the keys in `recipe.json` equal to that graph's.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wcflow_array::rebinner::Rebinner;
use wcflow_core::prelude::*;

use crate::cell_views::CellTable;
use crate::geometry::Anode;
use crate::response::Field;
use crate::roi::{RoiBaseline, RoiFinder, RoiRefiner};

/// Regions are found at so many ticks to a sample.
const REBIN: i64 = 4;

/// What the filter across channels is widened by, in pitches, for a plane that collects or not.
///
/// It is two thirds of the graph's. That would take a track's peak over 6% from Wire-Cell's.
pub(super) fn blur(collects: bool) -> f64 {
    if collects { 0.12 } else { 0.22 }
}

/// A response under this share of a collecting wire's is lost in the noise.
pub(super) const FLOOR_SHARE: f64 = 0.015;
/// The frequency below which that floor sinks.
pub(super) const FLOOR_CORNER: f64 = 20e-6;

/// One stage's node, with these further keys.
fn stage<T: DeserializeOwned>(name: &str, mut keys: Value) -> Result<T> {
    let recipe: Value = serde_json::from_str(include_str!("recipe.json"))?;
    recipe[name]
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| keys[key] = value.clone());
    Ok(serde_json::from_value(keys)?)
}

/// The stages of one plane.
pub(super) struct Stages {
    finder: RoiFinder,
    refiner: RoiRefiner,
    baseline: RoiBaseline,
}

impl Stages {
    pub fn new(
        field: &Ref<Field>,
        plane: usize,
        tick: f64,
        cyclic: bool,
        keeps_negative: bool,
    ) -> Result<Self> {
        let period = REBIN as f64 * tick;
        let plane = json!({"field_response": field, "plane_index": plane});
        Ok(Self {
            finder: stage("finder", json!({"period": period, "cyclic": cyclic}))?,
            refiner: stage("refiner", json!({"period": period, "cyclic": cyclic, "plane": plane}))?,
            baseline: stage(
                "baseline",
                json!({"period": tick, "plane": plane, "remove_negative": !keeps_negative}),
            )?,
        })
    }

    /// The charge in the regions, above the baseline.
    pub fn cut(&mut self, image: Array, regions: &Array, cx: &Context) -> Result<Array> {
        self.baseline.join(vec![image.into(), regions.clone().into()], cx)?.into_host()
    }
}

/// Joins each run of so many ticks into its sum or its `maximum`; a negative factor repeats ticks.
pub(super) fn rebin(image: Tensor, factor: i64, norm: &str, cx: &Context) -> Result<Tensor> {
    let crop_to = if factor < 0 { "nticks" } else { "" };
    let keys = json!({"factor": factor, "norm": norm, "pad": true, "crop_to": crop_to});
    Rebinner::deserialize(keys)?.map(image, cx)
}

/// The cells of all faces, for planes whose rows are these channels.
pub(super) fn cells(anode: &Anode, rows: &[Vec<i32>; 3], cx: &Context) -> Result<CellTable> {
    let cells = anode.cells_in_rows(rows, 0..anode.faces.len(), true)?;
    Ok(CellTable::new(rows.each_ref().map(Vec::len), &cells, &[0, 1, 2], cx))
}

/// The regions of each plane, from its image through the Gaussian filter.
pub(super) fn regions(
    stages: &mut [Stages],
    images: &[Tensor],
    cells: &CellTable,
    cx: &Context,
) -> Result<Vec<Array>> {
    let coarse = images.iter().map(|image| rebin(image.clone(), REBIN, "integral", cx));
    let coarse = coarse.collect::<Result<Vec<_>>>()?;
    let first = stages
        .iter_mut()
        .zip(&coarse)
        .map(|(own, image)| own.finder.map(image.clone(), cx)?.into_host());
    let first = first.collect::<Result<Vec<_>>>()?;
    let agreement = cells.agreement(&first, 3, cx)?;
    let mut regions = Vec::new();
    for (((own, image), first), agreement) in
        stages.iter_mut().zip(coarse).zip(first).zip(agreement)
    {
        let refined = own.refiner.join(vec![image, first.into(), agreement.into()], cx)?;
        regions.push(rebin(refined, -REBIN, "maximum", cx)?.into_host()?);
    }
    Ok(regions)
}
