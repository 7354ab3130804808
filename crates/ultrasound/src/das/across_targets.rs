//! The kernel for one frame: a target in each lane.
//!
//! Neighbouring targets use neighbouring samples, so a short window is loaded whole and each lane
//! picks from it with a permutation, which is several times faster than a gather.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::geometry::{Tap, Transmit};
use super::passes::Stage;
use crate::lanes::{Arithmetic, Lanes, MOST, load, splat, store};

/// Beyond this many windows, loading lane by lane is faster.
const MOST_WINDOWS: usize = 6;

/// The interpolated samples, for rows that lie `place` after `start` and within a vector of it.
#[inline(always)]
fn pick<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    planes: [&[T]; P],
    start: usize,
    place: Lanes<S, T>,
    fraction: Lanes<S, T>,
) -> [Lanes<S, T>; P] {
    let (selector, mut values) = (T::selector::<S>(place).to_bytes(), [fraction; P]);
    for (value, plane) in values.iter_mut().zip(planes) {
        let window = &plane[start..start + Lanes::<S, T>::LEN + 1];
        let early = load(simd, window, 0).swizzle_dyn(selector);
        *value = (load(simd, window, 1).swizzle_dyn(selector) - early).mul_add(fraction, early);
    }
    values
}

/// The interpolated samples, however far apart.
#[inline(always)]
fn fetch<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    planes: [&[T]; P],
    tap: &Tap<S, T>,
) -> [Lanes<S, T>; P] {
    let (width, zero) = (Lanes::<S, T>::LEN, splat(simd, T::of(0.0)));
    let last = tap.valid.select(tap.row, zero).reduce_max();
    let rows = tap.valid.select(tap.row, splat(simd, last));
    let (first, mut values) = (rows.reduce_min(), [zero; P]);
    if last - first < T::of((MOST_WINDOWS * width) as f64) {
        let mut place = rows - first;
        for start in (first.cast::<u32>() as usize..=last.cast::<u32>() as usize).step_by(width) {
            let picked = pick(simd, planes, start, place, tap.fraction);
            for part in 0..P {
                values[part] = place.simd_ge(zero).select(picked[part], values[part]);
            }
            place -= T::of(width as f64);
        }
    } else {
        let mut indices = [0; MOST];
        T::indices::<S>(rows, &mut indices);
        for (value, plane) in values.iter_mut().zip(planes) {
            let (mut early, mut late) = ([T::of(0.0); MOST], [T::of(0.0); MOST]);
            for lane in 0..width {
                (early[lane], late[lane]) =
                    (plane[indices[lane] as usize], plane[indices[lane] as usize + 1]);
            }
            let early = load(simd, &early, 0);
            *value = (load(simd, &late, 0) - early).mul_add(tap.fraction, early);
        }
    }
    values
}

/// Adds some channels to the sums of one vector of targets, which are `(part, target)`.
#[inline(always)]
pub fn add<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    stage: &Stage<T>,
    channels: Range<usize>,
    place: &[Lanes<S, T>; 3],
    terms: &[Transmit<S, T>],
    sums: &mut [T],
) {
    let (width, zero) = (Lanes::<S, T>::LEN, splat(simd, T::of(0.0)));
    let (limits, window) = (stage.limits(simd), splat(simd, T::of(width as f64)));
    let (mut total, plane) = ([zero; P], stage.rows);
    for channel in channels {
        let receive = stage.geometry.receive(simd, place, channel);
        if !receive.seen.any_true() {
            continue;
        }
        let nearest = receive.seen.select(receive.distance, splat(simd, T::of(1e30))).reduce_min();
        let data = &stage.data[(channel - stage.channels.start) * P * plane..];
        let planes: [&[T]; P] = std::array::from_fn(|part| &data[part * plane..][..plane]);
        let (mut sum, mut used) = ([zero; P], !zero.simd_eq(zero));
        for term in terms {
            let tap = term.tap(&receive, limits);
            if !tap.valid.any_true() {
                continue;
            }
            // No valid lane is earlier than this, and it needs no reduction per term.
            let earliest = splat(simd, nearest + term.least_offset).max(limits[0]);
            let (start, mut index) = (earliest.floor() + term.least_row, [0; MOST]);
            T::indices::<S>(start, &mut index);
            let value = match (tap.valid & (tap.row - start).simd_ge(window)).any_true() {
                false => pick(simd, planes, index[0] as usize, tap.row - start, tap.fraction),
                true => fetch(simd, planes, &tap),
            };
            let [re, im] = term.gain;
            for part in 0..P {
                let mut next = value[part].mul_add(re, sum[part]);
                if P == 2 {
                    next = value[P - 1 - part].mul_add(if part == 0 { -im } else { im }, next);
                }
                sum[part] = tap.valid.select(next, sum[part]);
            }
            used |= tap.valid;
        }
        if P == 2 {
            let [cos, sin] = stage.geometry.rotation.at(simd, used.select(receive.distance, zero));
            total[0] += sum[0].mul_sub(cos, sum[P - 1] * sin);
            total[P - 1] += sum[0].mul_add(sin, sum[P - 1] * cos);
        } else {
            total[0] += sum[0];
        }
    }
    for (part, total) in total.into_iter().enumerate() {
        store::<S, T>(load(simd, sums, part * width) + total, sums, part * width);
    }
}
