//! Interpolates one record for a vector of targets.
//!
//! Neighbouring targets use neighbouring samples, so a short window is loaded whole and each lane
//! picks from it with a permutation, which is several times faster than a gather.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::geometry::Tap;
use crate::lanes::{Arithmetic, Lanes, MAX_LANES, load, splat};

/// Beyond this many windows, loading lane by lane is faster.
const MAX_WINDOWS: usize = 6;

/// The interpolated samples, for rows that lie `place` after `start` and within a window of it.
#[inline(always)]
fn pick<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    planes: [&[T]; P],
    start: usize,
    place: Lanes<S, T>,
    fraction: Lanes<S, T>,
) -> [Lanes<S, T>; P] {
    let mut values = [fraction; P];
    for (value, plane) in values.iter_mut().zip(planes) {
        let samples = &plane[start..start + Lanes::<S, T>::LEN + 1];
        let early = load(simd, samples, 0);
        let fall = early - load(simd, samples, 1);
        *value = (-T::pick(simd, fall, place)).mul_add(fraction, T::pick(simd, early, place));
    }
    values
}

/// Like [`pick`], from as many windows as start in a range.
#[inline(always)]
pub fn pick_among<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    planes: [&[T]; P],
    starts: Range<usize>,
    mut place: Lanes<S, T>,
    fraction: Lanes<S, T>,
) -> [Lanes<S, T>; P] {
    let span = Lanes::<S, T>::LEN;
    let zero = splat(simd, T::of(0.0));
    let mut values = pick(simd, planes, starts.start, place, fraction);
    for window in 1..(starts.end - starts.start).div_ceil(span) {
        place -= T::of(span as f64);
        let picked = pick(simd, planes, starts.start + window * span, place, fraction);
        for part in 0..P {
            values[part] = place.simd_ge(zero).select(picked[part], values[part]);
        }
    }
    values
}

/// The interpolated samples, however far apart.
#[inline(always)]
pub fn fetch<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    planes: [&[T]; P],
    tap: &Tap<S, T>,
) -> [Lanes<S, T>; P] {
    let width = Lanes::<S, T>::LEN;
    let zero = splat(simd, T::of(0.0));
    let last = tap.valid.select(tap.row, zero).reduce_max();
    let rows = tap.valid.select(tap.row, splat(simd, last));
    let first = rows.reduce_min();
    let mut values = [zero; P];
    if last - first < T::of((MAX_WINDOWS * Lanes::<S, T>::LEN) as f64) {
        let starts = first.cast::<u32>() as usize..last.cast::<u32>() as usize + 1;
        values = pick_among(simd, planes, starts, rows - first, tap.fraction);
    } else {
        let mut indices = [0; MAX_LANES];
        T::indices::<S>(rows, &mut indices);
        for (value, plane) in values.iter_mut().zip(planes) {
            let mut early = [T::of(0.0); MAX_LANES];
            let mut late = [T::of(0.0); MAX_LANES];
            for lane in 0..width {
                early[lane] = plane[indices[lane] as usize];
                late[lane] = plane[indices[lane] as usize + 1];
            }
            let early = load(simd, &early, 0);
            *value = (load(simd, &late, 0) - early).mul_add(tap.fraction, early);
        }
    }
    values
}
