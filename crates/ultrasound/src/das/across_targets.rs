//! The kernel for one frame: a target in each lane.
//!
//! Neighbouring targets use neighbouring samples, so a short window is loaded whole and each lane
//! picks from it with a permutation, which is several times faster than a gather.

use std::ops::Range;

use fearless_simd::prelude::*;

use wcflow_core::simd::prefetch;

use super::geometry::{Receive, Tap, Transmit};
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
    let mut values = [fraction; P];
    for (value, plane) in values.iter_mut().zip(planes) {
        let window = &plane[start..start + Lanes::<S, T>::LEN + 1];
        let early = T::permute(simd, load(simd, window, 0), place);
        *value = (T::permute(simd, load(simd, window, 1), place) - early).mul_add(fraction, early);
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

/// `sum + gain·value`.
#[inline(always)]
fn accumulate<S: Simd, T: Arithmetic, const P: usize>(
    mut sum: [Lanes<S, T>; P],
    [re, im]: [Lanes<S, T>; 2],
    value: [Lanes<S, T>; P],
) -> [Lanes<S, T>; P] {
    if P == 2 {
        sum[0] = (-value[P - 1]).mul_add(im, value[0].mul_add(re, sum[0]));
        sum[P - 1] = value[P - 1].mul_add(re, value[0].mul_add(im, sum[P - 1]));
    } else {
        sum[0] = value[0].mul_add(re, sum[0]);
    }
    sum
}

/// A channel that sees some of the targets.
#[derive(Clone, Copy)]
pub struct Heard<S: Simd, T: Arithmetic> {
    channel: usize,
    receive: Receive<S, T>,
    /// The whole samples that all lanes' distances have.
    whole: T,
    rotation: [Lanes<S, T>; 2],
}

impl<S: Simd, T: Arithmetic> Heard<S, T> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        let one = splat(simd, T::of(1.0));
        let receive = Receive { distance: one, seen: one.simd_eq(one) };
        Self { channel: 0, receive, whole: T::of(0.0), rotation: [one; 2] }
    }
}

/// Adds some channels to the sums of one vector of targets, which are `(part, target)`.
#[inline(always)]
pub fn add<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    stage: &Stage<T>,
    channels: Range<usize>,
    place: &[Lanes<S, T>; 3],
    terms: &[Transmit<S, T>],
    heard: &mut [Heard<S, T>],
    sums: &mut [T],
) {
    let (width, zero, limits) = (Lanes::<S, T>::LEN, splat(simd, T::of(0.0)), stage.limits(simd));
    // Short loops of their own, in which the long chains of roots and series overlap.
    let mut count = 0;
    for channel in channels {
        let receive = stage.geometry.receive(simd, place, channel);
        (heard[count].channel, heard[count].receive) = (channel, receive);
        count += usize::from(receive.seen.any_true());
    }
    let heard = &mut heard[..count];
    for Heard { receive, whole, .. } in heard.iter_mut() {
        *whole =
            receive.seen.select(receive.distance.floor(), splat(simd, T::of(1e30))).reduce_min();
    }
    for Heard { receive, rotation, .. } in heard.iter_mut().filter(|_| P == 2) {
        *rotation = stage.geometry.rotation.at(simd, receive.distance);
    }
    if heard.is_empty() {
        return;
    }
    // If a channel's distances fit `room` and start in `inside`, each term lies in one window
    // within the record, and needs no check of its own.
    let (mut room, mut inside) = (T::of(width as f64), T::of(0.0)..T::of(1e6));
    for term in terms {
        let fits = T::of(width as f64 - 0.01) - term.spread;
        let (low, high) =
            (limits[0][0] - term.whole, limits[1][0] - term.whole - T::of(width as f64));
        room = if fits < room { fits } else { room };
        inside.start = if low > inside.start { low } else { inside.start };
        inside.end = if high < inside.end { high } else { inside.end };
    }
    let mut total = [zero; P];
    for Heard { channel, receive, whole, rotation } in heard.iter() {
        let data = &stage.data[(channel - stage.channels.start) * P * stage.rows..];
        let planes: [&[T]; P] =
            std::array::from_fn(|part| &data[part * stage.rows..][..stage.rows]);
        let (mut sum, mut used, rest) = ([zero; P], receive.seen, receive.distance - *whole);
        if inside.contains(whole) && !(used & rest.simd_ge(splat(simd, room))).any_true() {
            let shift = whole.cast::<i32>() as isize;
            for term in terms {
                let time = term.rest + rest;
                let (start, place) = ((term.start + shift) as usize, time.floor());
                // The next channels most likely need the same rows.
                (0..P).for_each(|part| {
                    prefetch(data, (2 * P + part) * stage.rows + start + width / 2)
                });
                sum = accumulate::<S, T, P>(
                    sum,
                    term.gain,
                    pick(simd, planes, start, place, time - place),
                );
            }
        } else {
            used = !zero.simd_eq(zero);
            for term in terms {
                let tap = term.tap(receive, limits);
                if tap.valid.any_true() {
                    let next = accumulate::<S, T, P>(sum, term.gain, fetch(simd, planes, &tap));
                    for part in 0..P {
                        sum[part] = tap.valid.select(next[part], sum[part]);
                    }
                    used |= tap.valid;
                }
            }
        }
        let next = accumulate::<S, T, P>(total, *rotation, sum);
        for part in 0..P {
            total[part] = used.select(next[part], total[part]);
        }
    }
    for (part, total) in total.into_iter().enumerate() {
        store::<S, T>(load(simd, sums, part * width) + total, sums, part * width);
    }
}
