//! The host's sparse Cholesky with pixels along the last axis: a few operations for each date.

use std::ops::Range;

use tch::{Kind, Tensor};
use wcflow_core::Device;
use wcflow_core::prelude::Result;
use wcflow_insar::inversion::{Pattern, Step};

use super::indices;
use super::sums::Scatter;

fn part(of: &Tensor, range: &Range<usize>) -> Result<Tensor> {
    Ok(of.f_narrow(0, range.start as i64, range.len() as i64)?)
}

/// A [`Pattern`] on a device.
pub(super) struct Plan {
    steps: Vec<Step>,
    neighbours: Tensor,
    targets: Tensor,
    /// For each target, the two entries of its step whose product it gets.
    sources: [Tensor; 2],
    entries: Scatter,
}

impl Plan {
    pub fn new(pattern: &Pattern, device: Device) -> Result<Self> {
        let both = |len: usize| (0..len).flat_map(move |i| (i + 1..len).map(move |j| (i, j)));
        let (first, second): (Vec<_>, Vec<_>) =
            pattern.steps.iter().flat_map(|step| both(step.entries.len())).unzip();
        Ok(Self {
            steps: pattern.steps.clone(),
            neighbours: indices(pattern.neighbours.iter().copied(), device)?,
            targets: indices(pattern.targets.iter().map(|&entry| entry as usize), device)?,
            sources: [indices(first, device)?, indices(second, device)?],
            entries: Scatter::new(&pattern.entries, device)?,
        })
    }

    /// Factorises, given the weights (links, pixels).
    pub fn factorise(&self, weights: &Tensor) -> Result<Factors<'_>> {
        let pixels = weights.size()[1];
        let like = (Kind::Double, weights.device());
        let mut all = Tensor::f_zeros([self.neighbours.size1()?, pixels], like)?;
        all = self.entries.add(all, weights)?;
        let pivots = Tensor::f_zeros([self.steps.len() as i64, 1, pixels], like)?;
        for step in self.steps.iter().filter(|step| !step.entries.is_empty()) {
            let mut own = part(&all, &step.entries)?;
            let pivot = own.f_sum_dim_intlist(0, true, Kind::Double)?;
            let ratios = own.f_div(&pivot)?.f_masked_fill_(&pivot.f_eq(0)?, 0)?;
            if !step.targets.is_empty() {
                let pick = |of: &Tensor, side: usize| {
                    anyhow::Ok(of.f_index_select(0, &part(&self.sources[side], &step.targets)?)?)
                };
                let fill = pick(&ratios, 0)?.f_mul_(&pick(&own, 1)?)?;
                all = all.f_index_add_(0, &part(&self.targets, &step.targets)?, &fill)?;
            }
            own.f_copy_(&ratios)?;
            pivots.f_get(step.date as i64)?.f_copy_(&pivot)?;
        }
        Ok(Factors { plan: self, ratios: all.f_unsqueeze(1)?, pivots })
    }
}

/// The factors of every pixel's Laplacian. Series are (dates, right-hand sides, pixels).
pub(super) struct Factors<'a> {
    plan: &'a Plan,
    ratios: Tensor,
    pivots: Tensor,
}

impl Factors<'_> {
    fn steps(&self) -> impl DoubleEndedIterator<Item = Result<(i64, Tensor, Tensor)>> {
        self.plan.steps.iter().filter(|step| !step.entries.is_empty()).map(|step| {
            let entries = &step.entries;
            Ok((
                step.date as i64,
                part(&self.ratios, entries)?,
                part(&self.plan.neighbours, entries)?,
            ))
        })
    }

    fn substitute_back(&self, x: Tensor) -> Result<Tensor> {
        for step in self.steps().rev() {
            let (date, ratios, neighbours) = step?;
            let terms = x.f_index_select(0, &neighbours)?.f_mul_(&ratios)?;
            _ = x.f_get(date)?.f_add_(&terms.f_sum_dim_intlist(0, false, Kind::Double)?)?;
        }
        Ok(x)
    }

    /// The solution that is 0 at the root of each subset. It takes the right-hand side's memory.
    pub fn solve(&self, mut x: Tensor) -> Result<Tensor> {
        for step in self.steps() {
            let (date, ratios, neighbours) = step?;
            let terms = ratios.f_mul(&x.f_get(date)?)?;
            x = x.f_index_add_(0, &neighbours, &terms)?;
        }
        self.substitute_back(x.f_div_(&self.pivots)?.f_masked_fill_(&self.pivots.f_eq(0)?, 0)?)
    }

    /// Whether each date's pivot is not positive: with positive weights, whether it is a root.
    pub fn roots(&self) -> Result<Tensor> {
        Ok(self.pivots.f_gt(0)?.f_logical_not_()?)
    }

    /// The root of each date's subset. Substituting back takes weighted means within a subset, so
    /// it spreads a number from the root to all of it.
    pub fn subsets(&self) -> Result<Tensor> {
        let dates = self.plan.steps.len() as i64;
        let numbers = Tensor::f_arange(dates, (Kind::Double, self.pivots.device()))?;
        let mut spread =
            self.substitute_back(numbers.f_view([-1, 1, 1])?.f_mul(&self.roots()?)?)?;
        Ok(spread.f_round_()?.f_to_kind(Kind::Int64)?.f_clamp_(0, dates - 1)?)
    }
}
