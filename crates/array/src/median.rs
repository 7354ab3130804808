//! The lower median: sorted element `(n - 1) / 2`, never the mean of two.

use fearless_simd::prelude::*;
use wcflow_core::with_simd;

use crate::fft::{Float, Lanes};

/// Below this length, counting passes do not pay; above the other, float32 counts are inexact.
const COUNTED: std::ops::Range<usize> = 256..1 << 24;
const SAMPLE: usize = 48;
const MAX_PASSES: usize = 16;

/// The lower median; NaN if there is a NaN or no value. `scratch` is only for reuse.
pub fn median<T: Float>(values: &[T], scratch: &mut Vec<T>) -> T {
    let counted = COUNTED.contains(&values.len());
    let fast = counted.then(|| with_simd!(simd => by_counting(simd, values)));
    fast.flatten().unwrap_or_else(|| by_selection(values, scratch))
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
    let mut sample: [T; SAMPLE] = std::array::from_fn(|i| values[i * values.len() / SAMPLE]);
    sample.sort_unstable_by(T::order);
    let mut guesses = [sample[SAMPLE * 3 / 10], sample[SAMPLE * 7 / 10]].into_iter();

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
    fn nan_spreads() {
        for (len, at) in [(3, 1), (1000, 5), (1001, 1000)] {
            let mut values = vec![1.0f64; len];
            values[at] = f64::NAN;
            assert!(median(&values, &mut Vec::new()).is_nan());
        }
    }
}
