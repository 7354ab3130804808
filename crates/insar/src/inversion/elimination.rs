//! Sparse Cholesky (LDL') of a network's Laplacian, which is the normal matrix of its pairs.
//!
//! Only the weights between dates are stored. Eliminating a date adds to the weights between its
//! neighbours, and its pivot is the sum of its own. Nothing is subtracted, so no accuracy is lost,
//! and a pivot is exactly 0 when, and only when, the date is the last of its subset.

use std::collections::BTreeSet;
use std::ops::Range;

use super::lanes::{Lanes, lanes};

/// The elimination of one date.
#[derive(Clone, Debug)]
pub struct Step {
    /// The date.
    pub date: usize,
    /// The entries that hold its weights to the dates still left.
    pub entries: Range<usize>,
    /// Its part of [`Pattern::targets`].
    pub targets: Range<usize>,
}

/// Which weights can be other than 0. It serves every pixel, since a gap is a weight of 0.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// One for each date; the last is the root's.
    pub steps: Vec<Step>,
    /// The date at the far end of each entry.
    pub neighbours: Vec<usize>,
    /// For each two entries `i < j` of a step, in row-major order, the entry that joins their ends.
    pub targets: Vec<u32>,
    /// The entry of each link.
    pub entries: Vec<usize>,
}

impl Pattern {
    /// Eliminates the date with the fewest neighbours first, which keeps a band a band and adds
    /// nothing to a star. Solutions are 0 at `root`.
    pub fn new(dates: usize, links: &[[usize; 2]], root: usize) -> Self {
        let mut around = vec![BTreeSet::new(); dates];
        for &[a, b] in links {
            around[a].insert(b);
            around[b].insert(a);
        }
        let mut steps = Vec::<Step>::new();
        let mut neighbours = Vec::new();
        let mut turns = vec![usize::MAX; dates];
        for turn in 0..dates {
            let left = (0..dates).filter(|&date| turns[date] == usize::MAX && date != root);
            let date = left.min_by_key(|&date| around[date].len()).unwrap_or(root);
            let own = std::mem::take(&mut around[date]);
            for &other in &own {
                around[other].remove(&date);
                around[other].extend(own.iter().filter(|&&third| third != other));
            }
            let first = neighbours.len();
            let start = steps.last().map_or(0, |s| s.targets.end);
            let targets = start..start + own.len() * own.len().saturating_sub(1) / 2;
            neighbours.extend(own);
            steps.push(Step { date, entries: first..neighbours.len(), targets });
            turns[date] = turn;
        }
        let entry = |a: usize, b: usize| {
            let entries = &steps[turns[a].min(turns[b])].entries;
            let far = if turns[a] < turns[b] { b } else { a };
            entries.start + neighbours[entries.clone()].partition_point(|&date| date < far)
        };
        let mut targets = Vec::new();
        for step in &steps {
            let own = &neighbours[step.entries.clone()];
            for (i, &a) in own.iter().enumerate() {
                targets.extend(own[i + 1..].iter().map(|&b| entry(a, b) as u32));
            }
        }
        let entries = links.iter().map(|&[a, b]| entry(a, b)).collect();
        Self { steps, neighbours, targets, entries }
    }
}

/// The factors of each lane's Laplacian or, with `f64`, of one that all lanes share.
#[derive(Clone, Default)]
pub(super) struct Factors<T = Lanes> {
    /// Each entry over its step's pivot.
    ratios: Vec<T>,
    /// One over each step's pivot, or 0 where that is 0.
    inverses: Vec<T>,
    /// The pivots that are not positive: with positive weights, the number of subsets.
    pub roots: Lanes,
}

impl Factors {
    /// Factorises, given a weight for each link of the pattern.
    #[inline(always)]
    pub fn compute(&mut self, pattern: &Pattern, weights: &[Lanes]) {
        self.ratios.clear();
        self.ratios.resize(pattern.neighbours.len(), Lanes::ZERO);
        self.inverses.resize(pattern.steps.len(), Lanes::ZERO);
        let all = &mut self.ratios[..];
        let mut roots = Lanes::ZERO;
        for (&entry, &weight) in pattern.entries.iter().zip(weights) {
            all[entry] += weight;
        }
        for (step, kept) in pattern.steps.iter().zip(&mut self.inverses) {
            let mut pivot = Lanes::ZERO;
            for &weight in &all[step.entries.clone()] {
                pivot += weight;
            }
            let inverse = lanes!(l => if pivot.0[l] != 0.0 { 1.0 / pivot.0[l] } else { 0.0 });
            roots += lanes!(l => if pivot.0[l] > 0.0 { 0.0 } else { 1.0 });
            *kept = inverse;
            let mut targets = pattern.targets[step.targets.clone()].iter();
            for i in step.entries.clone() {
                let ratio = all[i] * inverse;
                all[i] = ratio;
                for (j, &target) in (i + 1..step.entries.end).zip(&mut targets) {
                    let fill = ratio * all[j];
                    all[target as usize] += fill;
                }
            }
        }
        self.roots = roots;
    }

    /// One lane's factors, which are few enough to stay in the fastest cache.
    pub fn first_lane(&self) -> Factors<f64> {
        let first = |all: &[Lanes]| all.iter().map(|lanes| lanes.0[0]).collect();
        Factors {
            ratios: first(&self.ratios),
            inverses: first(&self.inverses),
            roots: self.roots.0[0].into(),
        }
    }
}

impl<T: Copy + Into<Lanes>> Factors<T> {
    /// Turns a right-hand side, by date, into a solution that is 0 at one date of each subset.
    #[inline(always)]
    pub fn solve(&self, pattern: &Pattern, x: &mut [Lanes]) {
        let neighbours = &pattern.neighbours[..];
        let ratios = &self.ratios[..pattern.neighbours.len()];
        for step in &pattern.steps {
            let own = x[step.date];
            let entries = step.entries.clone();
            for (&ratio, &date) in ratios[entries.clone()].iter().zip(&neighbours[entries]) {
                x[date] += ratio.into() * own;
            }
        }
        for (step, &inverse) in pattern.steps.iter().zip(&self.inverses).rev() {
            let mut own = x[step.date] * inverse.into();
            let entries = step.entries.clone();
            for (&ratio, &date) in ratios[entries.clone()].iter().zip(&neighbours[entries]).rev() {
                own += ratio.into() * x[date];
            }
            x[step.date] = own;
        }
    }
}
