//! Sums by index that repeat bit for bit. CUDA adds values with the same index in no fixed order,
//! so no operation here is given an index twice.

use std::collections::HashMap;

use tch::Tensor;
use wcflow_core::Device;
use wcflow_core::prelude::Result;

use super::indices;

/// The first uses of all indices, or the second, and so on.
struct Round {
    places: Tensor,
    targets: Tensor,
}

/// A list of indices that may repeat.
pub(super) struct Scatter(Vec<Round>);

impl Scatter {
    pub fn new(targets: &[usize], device: Device) -> Result<Self> {
        let mut uses = HashMap::new();
        let mut rounds = Vec::<Vec<usize>>::new();
        for (place, target) in targets.iter().enumerate() {
            let round = *uses.entry(target).and_modify(|count| *count += 1).or_insert(0);
            rounds.resize(rounds.len().max(round + 1), Vec::new());
            rounds[round].push(place);
        }
        let round = |places: Vec<usize>| {
            let targets = indices(places.iter().map(|&place| targets[place]), device)?;
            Ok(Round { places: indices(places, device)?, targets })
        };
        rounds.into_iter().map(round).collect::<Result<_>>().map(Self)
    }

    /// Adds each row of `values` to its row of `sums`.
    pub fn add(&self, mut sums: Tensor, values: &Tensor) -> Result<Tensor> {
        for Round { places, targets } in &self.0 {
            sums = sums.f_index_add_(0, targets, &values.f_index_select(0, places)?)?;
        }
        Ok(sums)
    }
}

/// Takes its mean from every subset but that of the date `fixed`.
pub(super) fn centre(x: &Tensor, subsets: &Tensor, fixed: usize) -> Result<Tensor> {
    let sum = |of: &Tensor| {
        let subsets = subsets.f_expand_as(of)?;
        let mut sums = of.f_zeros_like()?;
        for (subset, date) in subsets.f_split(1, 0)?.iter().zip(of.f_split(1, 0)?) {
            sums = sums.f_scatter_add_(0, subset, &date)?;
        }
        sums.f_gather(0, &subsets, false)
    };
    let mut means = sum(x)?.f_div_(&sum(&subsets.f_ones_like()?)?)?;
    Ok(x.f_sub(&means.f_masked_fill_(&subsets.f_eq(fixed as i64)?, 0)?)?)
}
