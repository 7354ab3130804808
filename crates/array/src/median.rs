//! The lower median: sorted element `(n - 1) / 2`, never the mean of two.

use fearless_simd::prelude::*;
use fearless_simd::{f32x16, i32x16};
use wcflow_core::{vectorized, with_simd};

use crate::fft::{Float, Lanes};

/// Below this length, counting passes do not pay; above the other, float32 counts are inexact.
const COUNTED: std::ops::Range<usize> = 256..1 << 24;
const SAMPLE: usize = RANKED_TOGETHER;
const MAX_PASSES: usize = 16;
/// The values whose ranks [`ranked_among_few`] counts at once.
pub const RANKED_TOGETHER: usize = 32;

/// The values at some places in ascending order, by comparing every pair. For up to some hundreds,
/// that takes less time than the branches of a selection. Pad them with infinity to a multiple of
/// [`RANKED_TOGETHER`], after the first `len`.
#[inline(always)]
pub fn ranked_among_few<S: Simd, const N: usize>(
    simd: S,
    values: &[f32],
    len: usize,
    ranks: [usize; N],
) -> [f32; N] {
    let mut best = [f32x16::splat(simd, f32::NEG_INFINITY); N];
    for candidates in values.chunks_exact(RANKED_TOGETHER) {
        let (first, second) = candidates.split_at(RANKED_TOGETHER / 2);
        let candidates = [f32x16::from_slice(simd, first), f32x16::from_slice(simd, second)];
        let zero = i32x16::splat(simd, 0);
        let mut below = [zero; 2];
        for &value in &values[..len] {
            for (count, &candidate) in below.iter_mut().zip(&candidates) {
                // A true lane is -1 already, so this is one subtraction.
                *count -= candidate.simd_gt(value).select(zero - 1, zero);
            }
        }
        for (best, rank) in best.iter_mut().zip(ranks) {
            for (count, candidate) in below.into_iter().zip(candidates) {
                *best = count.simd_le(rank as i32).select(best.max(candidate), *best);
            }
        }
    }
    let mut found = [0.0; N];
    for (found, best) in found.iter_mut().zip(best) {
        *found = best.reduce_max();
    }
    found
}

/// The lower median; NaN if there is a NaN or no value. `scratch` is only for reuse.
pub fn median<T: Float>(values: &[T], scratch: &mut Vec<T>) -> T {
    let counted = COUNTED.contains(&values.len());
    let fast = counted.then(|| with_simd!(simd => by_counting(simd, values)));
    fast.flatten().unwrap_or_else(|| by_selection(values, scratch))
}

/// The comparisons of Batcher's merge exchange, which sort any `len` values.
fn sorting_network(len: usize) -> Vec<[usize; 2]> {
    let mut pairs = Vec::new();
    let half = len.next_power_of_two() / 2;
    for bit in (0..len.next_power_of_two().ilog2()).rev().map(|power| 1 << power) {
        let mut distance = bit;
        let mut side = 0;
        let mut reach = half;
        loop {
            let firsts = (0..len - distance).filter(|first| first & bit == side);
            pairs.extend(firsts.map(|first| [first, first + distance]));
            if reach == bit {
                break;
            }
            distance = reach - bit;
            reach /= 2;
            side = bit;
        }
    }
    pairs
}

/// For each place in lines of one length, the lower median of the values that are numbers; NaN if
/// there is none. Neighbouring places are sorted together, one in each lane.
pub fn medians_across(lines: &[Vec<f32>]) -> Vec<f32> {
    const RUN: usize = 32;
    let len = lines.first().map_or(0, Vec::len);
    let pairs = sorting_network(lines.len());
    let mut sorted = vec![[0.0; RUN]; lines.len()];
    let mut medians = Vec::with_capacity(len);
    vectorized(
        #[inline(always)]
        || {
            for start in (0..len).step_by(RUN) {
                let end = len.min(start + RUN);
                let mut counts = [0u32; RUN];
                for (own, line) in sorted.iter_mut().zip(lines) {
                    for ((y, count), &x) in own.iter_mut().zip(&mut counts).zip(&line[start..end]) {
                        *y = if x.is_nan() { f32::INFINITY } else { x };
                        *count += u32::from(!x.is_nan());
                    }
                }
                for &[first, second] in &pairs {
                    let [a, b] = [sorted[first], sorted[second]];
                    sorted[first] = std::array::from_fn(|i| if a[i] < b[i] { a[i] } else { b[i] });
                    sorted[second] = std::array::from_fn(|i| if a[i] < b[i] { b[i] } else { a[i] });
                }
                medians.extend((0..end - start).map(|lane| match counts[lane] as usize {
                    0 => f32::NAN,
                    count => sorted[(count - 1) / 2][lane],
                }));
            }
        },
    );
    medians
}

fn by_selection<T: Float>(values: &[T], scratch: &mut Vec<T>) -> T {
    if values.is_empty() || values.iter().any(|x| x.is_nan()) {
        return T::of(f64::NAN);
    }
    scratch.clear();
    scratch.extend(values);
    *scratch.select_nth_unstable_by((values.len() - 1) / 2, T::order).1
}

/// Narrows a range that holds the median by counting the values up to a pivot, which vectorises
/// and moves nothing. Gives up on NaN, and on values so uneven that the guesses are poor.
#[inline(always)]
fn by_counting<S: Simd, T: Float>(simd: S, values: &[T]) -> Option<T> {
    let rank = (values.len() - 1) / 2;
    let sample: [f32; SAMPLE] = std::array::from_fn(|i| values[i * values.len() / SAMPLE].cast());
    let guesses = ranked_among_few(simd, &sample, SAMPLE, [SAMPLE * 3 / 10, SAMPLE * 7 / 10]);
    let mut guesses = guesses.into_iter().map(|guess| T::of(guess.into()));

    let mut low = T::of(f64::NEG_INFINITY);
    let mut high = T::of(f64::INFINITY);
    let mut below_low = 0;
    let mut up_to_high = values.len();
    for _ in 0..MAX_PASSES {
        let share = (rank - below_low) as f64 / (up_to_high - below_low) as f64;
        let guess = guesses.next().unwrap_or(low + (high - low) * T::of(share));
        let pivot = if low <= guess && guess < high { guess } else { low };
        let (count, before, after) = split(simd, values, pivot)?;
        if count > rank {
            high = before;
            up_to_high = count;
        } else {
            low = after;
            below_low = count;
        }
        if low == high {
            return Some(low);
        }
    }
    None
}

/// The number of values up to `pivot`, the greatest of them, and the least of the others.
#[inline(always)]
fn split<S: Simd, T: Float>(simd: S, values: &[T], pivot: T) -> Option<(usize, T, T)> {
    let splat = |x: f64| Lanes::<S, T>::splat(simd, T::of(x));
    let lowest = splat(f64::NEG_INFINITY);
    let highest = splat(f64::INFINITY);
    let zero = splat(0.0);
    let one = splat(1.0);
    let mut count = zero;
    let mut before = lowest;
    let mut after = highest;
    let mut nans = zero;
    let chunks = values.chunks_exact(Lanes::<S, T>::LEN);
    // Padding with infinity counts for nothing, since the pivot is below it.
    let mut tail = highest;
    tail.as_mut_slice()[..chunks.remainder().len()].copy_from_slice(chunks.remainder());
    for chunk in chunks.chain([tail.as_slice()]) {
        let x = Lanes::<S, T>::from_slice(simd, chunk);
        let is_low = x.simd_le(Lanes::<S, T>::splat(simd, pivot));
        count += is_low.select(one, zero);
        before = before.max(is_low.select(x, lowest));
        after = after.min(is_low.select(highest, x));
        nans = x.is_nan().select(one, nans);
    }
    let clean = nans.reduce_max() == T::of(0.0) && pivot < T::of(f64::INFINITY);
    clean.then_some((
        count.reduce_sum().cast::<u64>() as usize,
        before.reduce_max(),
        after.reduce_min(),
    ))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn counting_agrees_with_sorting() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(4);
        for round in 0..600 {
            let len = rng.random_range(1..3000);
            let values: Vec<f32> = (0..len)
                .map(|i| match round % 6 {
                    0 => rng.random_range(900..930) as f32,
                    1 => rng.random::<f32>() - 0.5,
                    2 => (rng.random::<f32>() * 80.0).exp(),
                    3 => i as f32,
                    4 => [0.0, f32::INFINITY, f32::NEG_INFINITY][rng.random_range(0..3)],
                    _ => 7.0,
                })
                .collect();
            let mut sorted = values.clone();
            sorted.sort_by(f32::total_cmp);
            assert_eq!(median(&values, &mut Vec::new()), sorted[(len - 1) / 2]);
        }
    }

    #[test]
    fn medians_across_lines_leave_out_nan() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(5);
        for count in 1..70 {
            let mut value = || if rng.random_bool(0.2) { f32::NAN } else { rng.random() };
            let lines = Vec::from_iter((0..count).map(|_| (0..45).map(|_| value()).collect()));
            let medians = medians_across(&lines);
            assert_eq!(medians.len(), 45);
            for (at, got) in medians.into_iter().enumerate() {
                let known = Vec::from_iter(lines.iter().map(|l| l[at]).filter(|x| !x.is_nan()));
                assert_eq!(got.to_bits(), median(&known, &mut Vec::new()).to_bits(), "{count}");
            }
        }
    }

    #[test]
    fn nan_spreads() {
        for (len, at) in [(3, 1), (1000, 5), (1001, 1000)] {
            let mut values = vec![1.0f64; len];
            values[at] = f64::NAN;
            assert!(median(&values, &mut Vec::new()).is_nan());
        }
    }
}
