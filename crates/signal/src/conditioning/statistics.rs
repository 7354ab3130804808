//! A trace in brief: a few numbers for each stretch of its samples.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use wcflow_array::median::{RANKED_TOGETHER, ranked_among_few};
use wcflow_core::with_simd;

/// Samples in a stretch: several pulses long, and much shorter than a baseline's wander.
pub(super) const STRETCH: usize = 64;
pub(super) const LANES: usize = 16;

/// [`STRETCH`] consecutive samples.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    pub mean: f32,
    pub variance: f32,
    pub low: f32,
    pub high: f32,
}

/// A stretch's samples, four vectors of them.
#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, samples: &[f32]) -> [f32x16<S>; STRETCH / LANES] {
    let part = |index: usize| &samples[index * LANES..][..LANES];
    [
        f32x16::from_slice(simd, part(0)),
        f32x16::from_slice(simd, part(1)),
        f32x16::from_slice(simd, part(2)),
        f32x16::from_slice(simd, part(3)),
    ]
}

impl Stretch {
    #[inline(always)]
    fn of<S: Simd>(simd: S, samples: &[f32; STRETCH]) -> Self {
        let [a, b, c, d] = load(simd, samples);
        let low = a.min(b).min(c.min(d)).reduce_min();
        let high = a.max(b).max(c.max(d)).reduce_max();
        let mean = ((a + b) + (c + d)).reduce_sum() / STRETCH as f32;
        let [a, b, c, d] = [a - mean, b - mean, c - mean, d - mean];
        let variance = ((a * a + b * b) + (c * c + d * d)).reduce_sum() / STRETCH as f32;
        Self { mean, variance, low, high }
    }

    pub fn is_flat(&self) -> bool {
        self.low == self.high
    }
}

/// The whole stretches of a trace, from its start.
pub(super) fn stretches(trace: &[f32]) -> Vec<Stretch> {
    let whole = trace.as_chunks().0;
    let mut all = Vec::with_capacity(whole.len());
    with_simd!(simd => for samples in whole {
        all.push(Stretch::of(simd, samples));
    });
    all
}

/// The standard deviation of the noise, from the quieter stretches; 0 if all are flat.
pub(super) fn noise<'a>(stretches: impl IntoIterator<Item = &'a Stretch>) -> f32 {
    /// The lower quartile of a stretch's deviation, over the noise's, for cold electronics.
    const QUARTILE: f32 = 0.85;
    let live = stretches.into_iter().filter(|stretch| !stretch.is_flat());
    let variances: Vec<_> = live.map(|stretch| stretch.variance).collect();
    if variances.is_empty() {
        return 0.0;
    }
    ranked(variances.len() / 4, variances).sqrt() / QUARTILE
}

/// The value at place `rank` in ascending order.
pub(super) fn ranked(rank: usize, mut values: Vec<f32>) -> f32 {
    const FEW: usize = 192;
    let len = values.len();
    if len > FEW {
        return *values.select_nth_unstable_by(rank, f32::total_cmp).1;
    }
    values.resize(len.next_multiple_of(RANKED_TOGETHER), f32::INFINITY);
    with_simd!(simd => ranked_among_few(simd, &values, len, [rank]))[0]
}

/// The lower median of those values that are numbers; NaN if there are none.
pub(super) fn median_of(values: impl IntoIterator<Item = f32>) -> f32 {
    let mut values = Vec::from_iter(values);
    values.retain(|x| !x.is_nan());
    if values.is_empty() { f32::NAN } else { ranked((values.len() - 1) / 2, values) }
}

/// The rise of a baseline from one stretch to the next, from those half a trace apart.
pub(super) fn median_rise(stretches: &[Stretch]) -> f32 {
    let half = stretches.len() / 2;
    let pairs = stretches.iter().zip(&stretches[half..]);
    median_of(pairs.map(|(early, late)| late.mean - early.mean)) / half as f32
}

pub(super) fn mean_of(values: &[f32]) -> f32 {
    (values.iter().map(|&x| f64::from(x)).sum::<f64>() / values.len() as f64) as f32
}

/// The ranges in ascending order, with those that are at most `gap` apart joined.
pub(super) fn joined(mut ranges: Vec<Range<usize>>, gap: usize) -> Vec<Range<usize>> {
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|later, earlier| {
        let joins = later.start <= earlier.end + gap;
        if joins {
            earlier.end = earlier.end.max(later.end);
        }
        joins
    });
    ranges
}

/// What these ranges leave of `0..len`.
pub(super) fn between(ranges: &[Range<usize>], len: usize) -> Vec<Range<usize>> {
    let mut rest = Vec::new();
    let mut start = 0;
    for range in joined(ranges.to_vec(), 0) {
        rest.push(start..range.start);
        start = range.end;
    }
    rest.push(start..len);
    rest.retain(|range| !range.is_empty());
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stretch_agrees_with_the_definitions() {
        let trace: Vec<_> = (0..130).map(|index| (index * 37 % 64) as f32 + 900.0).collect();
        let all = stretches(&trace);
        assert_eq!(all.len(), 2);
        let Stretch { mean, variance, low, high } = all[1];
        assert_eq!([mean, variance, low, high], [931.5, 341.25, 900.0, 963.0]);
    }

    #[test]
    fn counting_ranks_agrees_with_sorting() {
        for len in [1, 2, 15, 64, 65, 192, 193] {
            let values: Vec<_> = (0..len).map(|index| (index * 37 % 23) as f32 - 9.0).collect();
            let mut sorted = values.clone();
            sorted.sort_by(f32::total_cmp);
            assert!((0..len).all(|rank| ranked(rank, values.clone()) == sorted[rank]), "{len}");
        }
    }

    #[test]
    fn ranges_join_and_leave_the_rest() {
        assert_eq!(joined(vec![9..12, 0..5, 1..2, 7..8], 1), [0..5, 7..12]);
        assert_eq!(between(&[9..12, 0..5, 4..6], 14), [6..9, 12..14]);
    }
}
