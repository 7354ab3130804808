//! The overlaps of fields that have the same labels, as tidy3d's `dot` gives them.

use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{c64, listed};

use crate::field_set::{FieldSet, MODE};
use crate::labels::Labels;
use crate::overlap::{Overlap, Overlaps};

/// The overlap integral of each field of the left set with the right one of the same frequency and
/// mode. A right set with one frequency, or with one mode, serves all those of the left.
#[derive(Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ModeDot(pub Overlap);

/// The entries that are wanted of the matrices of all modes by all.
pub struct Pairs {
    /// Their places in a matrix, in row-major order.
    pub places: Vec<i64>,
    /// The number of entries in a matrix.
    pub matrix_len: usize,
    /// The result's.
    pub shape: Vec<usize>,
    /// The result's.
    pub labels: Labels,
}

/// Gives a right set of one frequency all those of the left.
pub fn spread(mut sets: Vec<FieldSet>) -> Vec<FieldSet> {
    if let [left, right] = &mut sets[..]
        && right.description.frequencies.len() == 1
        && right.description.frequencies != left.description.frequencies
    {
        // Its arrays broadcast along an axis of length 1.
        Arc::make_mut(&mut right.description).frequencies = left.description.frequencies.clone();
    }
    sets
}

impl Pairs {
    /// For the result of [`Overlap`].
    pub fn of(all: &Overlaps) -> Result<Self> {
        let Labels { mut dims, f, modes: [left, right] } = all.labels.clone();
        let outer = dims.len() - usize::from(left.is_some()) - usize::from(right.is_some());
        let (shape, matrix) = all.values.shape().split_at(outer);
        let matrix_len = matrix.iter().product();
        let mut shape = shape.to_vec();
        let mut places: Vec<_> = (0..matrix_len as i64).collect();
        let modes = match (left, right) {
            (Some(left), Some(right)) if right.len() > 1 => {
                let pair = |(row, &label): (usize, &i64)| {
                    let column = right.iter().position(|&own| own == label)?;
                    Some(((row * right.len() + column) as i64, label))
                };
                let common;
                (places, common) = left.iter().enumerate().filter_map(pair).unzip();
                ensure!(
                    !places.is_empty(),
                    "there is no common mode_index: the sets have {} and {}",
                    listed(left),
                    listed(right)
                );
                Some(common)
            }
            (left, right) => left.or(right),
        };
        dims.truncate(outer);
        if modes.is_some() {
            dims.push(MODE.into());
            shape.push(places.len());
        }
        Ok(Self { places, matrix_len, shape, labels: Labels { dims, f, modes: [modes, None] } })
    }
}

impl Join for ModeDot {
    type In = FieldSet;
    type Out = Overlaps;

    fn check(&self) -> Result<()> {
        self.0.check()
    }

    fn inputs(&self) -> usize {
        self.0.inputs()
    }

    fn join(&mut self, sets: Vec<FieldSet>, cx: &Context) -> Result<Overlaps> {
        let all = self.0.join(spread(sets), cx)?;
        let Pairs { places, matrix_len, shape, labels } = Pairs::of(&all)?;
        let matrices = all.values.host()?.as_slice::<c64>()?.chunks(matrix_len);
        let values: Vec<_> =
            matrices.flat_map(|matrix| places.iter().map(|&at| matrix[at as usize])).collect();
        Ok(Overlaps { values: Array::from_slice(&shape, &values)?.into(), labels })
    }
}
