//! The samples of an image that were masked in its frame.
//!
//! They hold no noise, so a measure of noise that counted them would be too low. They travel in
//! the metadata, which costs no copy to a device. Each group of planes has an entry under its
//! number, so that the entries of images that are joined row after row do not replace each other.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde::Serialize;
use serde_json::{Value, json};
use wcflow_core::prelude::*;

/// The masked samples of one group of planes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Masked {
    rows: usize,
    /// A row, its first masked column, and one past its last.
    ranges: Vec<[usize; 3]>,
}

impl Masked {
    pub const KEY: &str = "masked";

    /// The metadata for a group's image of these channels and ticks.
    pub fn describe(
        group: usize,
        channels: &[i32],
        ticks: &Range<i64>,
        masks: &[[i32; 3]],
    ) -> Value {
        let row_of: HashMap<_, _> = channels.iter().zip(0..).collect();
        let column =
            |tick: i32| (i64::from(tick).clamp(ticks.start, ticks.end) - ticks.start) as usize;
        let in_image = |&[channel, from, to]: &[i32; 3]| {
            Some([*row_of.get(&channel)?, column(from), column(to)])
                .filter(|[_, from, to]| from < to)
        };
        let ranges = masks.iter().filter_map(in_image).collect();
        json!({ group.to_string(): Self { rows: channels.len(), ranges } })
    }
}

/// Which samples of an image were masked, if any. `period` is the image's own, which after
/// rebinning is longer than that of its metadata.
#[doc(hidden)]
pub fn masked_samples(image: &Tensor, period: f64) -> Result<Option<Array>> {
    let Some(groups) = image.metadata.get(Masked::KEY) else { return Ok(None) };
    let groups = BTreeMap::<usize, Masked>::deserialize(groups).context("metadata \"masked\"")?;
    let [rows, len] = super::image_shape(image)?;
    let described: usize = groups.values().map(|group| group.rows).sum();
    ensure!(described == rows, "metadata \"masked\" is for {described} rows; the image has {rows}");
    if groups.values().all(|group| group.ranges.is_empty()) {
        return Ok(None);
    }
    let tick = image.metadata.get("period").and_then(Value::as_f64).unwrap_or(period);
    let factor = super::samples(period, tick, usize::MAX);
    let mut masked = Array::zeros(DType::Bool, &[rows, len])?;
    let bits = masked.make_mut::<Bool>()?;
    let mut first_row = 0;
    for group in groups.values() {
        for &[row, from, to] in &group.ranges {
            ensure!(row < group.rows, "metadata \"masked\" has row {row} of {}", group.rows);
            let line = bits[(first_row + row) * len..][..len].iter_mut();
            line.take(to.div_ceil(factor)).skip(from / factor).for_each(|bit| *bit = Bool(1));
        }
        first_row += group.rows;
    }
    Ok(Some(masked))
}

/// The rows of an image of masked samples, each only if it has some.
pub(super) fn masked_rows(masked: Option<&Array>, rows: usize) -> Result<Vec<Option<&[Bool]>>> {
    let Some(masked) = masked.filter(|masked| !masked.is_empty()) else {
        return Ok(vec![None; rows]);
    };
    let lines = masked.as_slice::<Bool>()?.chunks_exact(masked.shape()[1]);
    Ok(lines.map(|line| super::regions::regions(line).next().map(|_| line)).collect())
}
