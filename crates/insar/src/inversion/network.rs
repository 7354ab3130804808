//! The dates and the pairs between them.

use wcflow_core::prelude::*;

/// The kept pairs of a stack. Dates are numbered in ascending order.
#[derive(Clone, Debug)]
pub struct Network {
    pairs: Vec<[usize; 2]>,
    intervals: Vec<f64>,
}

/// Dates that pairs have joined: union-find, in which a date's parent is never later than itself.
pub(crate) struct Subsets {
    parents: Vec<usize>,
}

impl Subsets {
    pub fn new(dates: usize) -> Self {
        Self { parents: (0..dates).collect() }
    }

    /// Gives whether the two dates were apart.
    pub fn join(&mut self, pair: [usize; 2]) -> bool {
        let parents = &mut self.parents;
        let [a, b] = pair.map(|mut date| {
            while parents[date] != date {
                parents[date] = parents[parents[date]];
                date = parents[date];
            }
            date
        });
        parents[a.max(b)] = a.min(b);
        a != b
    }
}

impl Network {
    /// Takes the first and second date of each pair, and the years from each date to the next.
    pub fn new(pairs: Vec<[usize; 2]>, intervals: Vec<f64>) -> Result<Self> {
        ensure!(!pairs.is_empty(), "there is no pair");
        ensure!(intervals.iter().all(|&dt| dt > 0.0 && dt.is_finite()), "the dates do not ascend");
        let dates = intervals.len() + 1;
        if let Some(pair) = pairs.iter().find(|&&[a, b]| a == b || a.max(b) >= dates) {
            bail!("pair {pair:?} does not join two of the {dates} dates");
        }
        Ok(Self { pairs, intervals })
    }

    /// The first and second date of each pair.
    pub fn pairs(&self) -> &[[usize; 2]] {
        &self.pairs
    }

    /// The years from each date to the next.
    pub fn intervals(&self) -> &[f64] {
        &self.intervals
    }

    /// The number of dates.
    pub fn dates(&self) -> usize {
        self.intervals.len() + 1
    }

    /// The date that needs no redundancy: the first date of every pair if they share one, else 0.
    pub fn exempt(&self) -> usize {
        let first = self.pairs[0][0];
        if self.pairs.iter().all(|pair| pair[0] == first) { first } else { 0 }
    }

    /// A pair's row of the matrix from the unknowns to the observations.
    pub fn row(&self, pair: usize, min_norm_velocity: bool) -> Vec<f64> {
        let [a, b] = self.pairs[pair];
        let is = |holds: bool| f64::from(u8::from(holds));
        let entry = |(k, dt): (usize, &f64)| {
            if min_norm_velocity {
                dt * (is(k < b) - is(k < a))
            } else {
                is(k + 1 == b) - is(k + 1 == a)
            }
        };
        self.intervals.iter().enumerate().map(entry).collect()
    }

    /// The number of each date's subset when only the `used` pairs count; date 0 is in subset 0.
    pub fn subsets(&self, used: impl Fn(usize) -> bool) -> Vec<usize> {
        let mut subsets = Subsets::new(self.dates());
        for (_, &pair) in self.pairs.iter().enumerate().filter(|&(m, _)| used(m)) {
            subsets.join(pair);
        }
        let mut parents = subsets.parents;
        let mut count = 0;
        for date in 0..parents.len() {
            let is_first = parents[date] == date;
            parents[date] = if is_first { count } else { parents[parents[date]] };
            count += usize::from(is_first);
        }
        parents
    }

    /// Shifts every subset but the first so that the velocities of `series` are smallest.
    pub(super) fn join(&self, subsets: &[usize], series: &mut [f64]) {
        // The shifts solve a small network of their own: subsets, linked where time crosses over.
        let count = subsets.iter().max().map_or(0, |last| last + 1);
        let mut links = vec![0.0; count * count];
        let mut shifts = vec![0.0; count];
        for (k, dt) in self.intervals.iter().enumerate() {
            let a = subsets[k];
            let b = subsets[k + 1];
            let weight = 1.0 / (dt * dt);
            if a != b {
                links[a.max(b) * count + a.min(b)] += weight;
                shifts[a] += weight * (series[k + 1] - series[k]);
                shifts[b] -= weight * (series[k + 1] - series[k]);
            }
        }
        for k in (1..count).rev() {
            let (earlier, own) = links.split_at_mut(k * count);
            let pivot: f64 = own[..k].iter().sum();
            own[..k].iter_mut().for_each(|link| *link /= pivot);
            for i in (0..k).filter(|&i| own[i] != 0.0) {
                (0..i).for_each(|j| earlier[i * count + j] += own[i] * own[j] * pivot);
                shifts[i] += own[i] * shifts[k];
            }
            shifts[k] /= pivot;
        }
        shifts[0] = 0.0;
        for k in 1..count {
            shifts[k] += (0..k).map(|i| links[k * count + i] * shifts[i]).sum::<f64>();
        }
        series.iter_mut().zip(subsets).for_each(|(x, &subset)| *x += shifts[subset]);
    }
}

/// Takes its mean from every subset but the one with the date `fixed`.
pub(super) fn centre(subsets: &[usize], fixed: usize, series: &mut [f64]) {
    let mut sums = vec![(0.0, 0.0); subsets.len()];
    for (x, &subset) in series.iter().zip(subsets) {
        sums[subset] = (sums[subset].0 + x, sums[subset].1 + 1.0);
    }
    for (x, &subset) in series.iter_mut().zip(subsets).filter(|(_, s)| **s != subsets[fixed]) {
        *x -= sums[subset].0 / sums[subset].1;
    }
}
