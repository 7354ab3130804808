//! The kernel for many frames: a frame in each lane.
//!
//! Delays and gains are first listed for a vector of targets. Each target then runs through its
//! list with the sums of all frames in registers, and every load is a whole row of frames.

use fearless_simd::prelude::*;

use super::geometry::{Receive, TimeLimits, Transmit};
use super::stage::Stage;
use super::tiles::{Column, TALL};
use crate::lanes::{Arithmetic, Lanes, MAX_LANES, accumulate, load, settle, splat, store};

/// One term for each of a vector of targets.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Entry<T> {
    row: [u32; MAX_LANES],
    fraction: [T; MAX_LANES],
    gain: [[T; MAX_LANES]; 2],
}

/// The most vectors of frames in a row. Their complex sums fill half of sixteen registers.
pub const MAX_VECTORS: usize = 4;
/// The terms that are listed before they are summed.
const LIST: usize = 40;
/// The bytes, at one row a term, that a group sums before the next has its turn. A term spans
/// several rows, which the next group should still find in the first cache.
const SWEEP_BYTES: usize = 2560;

/// Adds the listed terms to sums of `P` parts of `V` vectors of frames for each target.
///
/// Terms are added one by one, so no size of list, block or batch changes the rounding.
#[inline(always)]
fn run<S: Simd, T: Arithmetic, const P: usize, const V: usize>(
    simd: S,
    data: &[T],
    list: &[Entry<T>],
    sums: &mut [T],
) {
    let width = Lanes::<S, T>::LEN;
    let zero = splat(simd, T::of(0.0));
    let row = P * V * width;
    let place = |vector: usize, part: usize| (part * V + vector) * width;
    for (target, sums) in (0..width).zip(sums.chunks_exact_mut(row)) {
        let mut held = [[zero; P]; V];
        for i in 0..V * P {
            held[i / P][i % P] = load(simd, sums, place(i / P, i % P));
        }
        for entry in list {
            let at = entry.row[target] as usize * row;
            let rows = &data[at..at + 2 * row];
            let fraction = splat(simd, entry.fraction[target]);
            let gain = [splat(simd, entry.gain[0][target]), splat(simd, entry.gain[1][target])];
            for (vector, sum) in held.iter_mut().enumerate() {
                let mut sample = [zero; P];
                for (part, value) in sample.iter_mut().enumerate() {
                    let early = load(simd, rows, place(vector, part));
                    let late = load(simd, rows, row + place(vector, part));
                    // This way round, the subtraction loads `late` itself.
                    *value = (-(early - late)).mul_add(fraction, early);
                }
                *sum = accumulate::<S, T, P>(*sum, gain, sample);
                settle::<S, T>(simd, sum[0]);
                settle::<S, T>(simd, sum[P - 1]);
            }
        }
        for i in 0..V * P {
            store::<S, T>(held[i / P][i % P], sums, place(i / P, i % P));
        }
    }
}

/// Lists the terms of one group for some channels, and adds them to its sums.
#[inline(always)]
fn add_group<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    stage: &Stage<T>,
    limits: TimeLimits<S, T>,
    received: impl Iterator<Item = (usize, Receive<S, T>)>,
    terms: &[Transmit<S, T>],
    list: &mut [Entry<T>; LIST],
    sums: &mut [T],
) {
    let zero = splat(simd, T::of(0.0));
    let mut count = 0;
    // Dropped terms read two rows of zeros, so they need no branch and meet no NaN.
    let blank = splat(simd, T::of((stage.channels.len() * stage.rows) as i64 as f64));
    macro_rules! flush {
        () => {
            match stage.width / Lanes::<S, T>::LEN {
                1 => run::<S, T, P, 1>(simd, stage.data, &list[..count], sums),
                2 => run::<S, T, P, 2>(simd, stage.data, &list[..count], sums),
                3 => run::<S, T, P, 3>(simd, stage.data, &list[..count], sums),
                _ => run::<S, T, P, MAX_VECTORS>(simd, stage.data, &list[..count], sums),
            }
        };
    }
    for (channel, receive) in received {
        let [cos, sin] = receive.rotation;
        let base = T::of(((channel - stage.channels.start) * stage.rows) as i64 as f64);
        for term in terms {
            let tap = term.tap(&receive, limits);
            if !tap.valid.any_true() {
                continue;
            }
            let [re, im] = term.gain;
            let gain = if P == 2 {
                [re.mul_sub(cos, im * sin), re.mul_add(sin, im * cos)]
            } else {
                [re * cos; 2]
            };
            let entry = &mut list[count];
            T::indices::<S>(tap.valid.select(tap.row + base, blank), &mut entry.row);
            store::<S, T>(tap.valid.select(tap.fraction, zero), &mut entry.fraction, 0);
            for (gain, out) in gain[..P].iter().zip(&mut entry.gain) {
                store::<S, T>(tap.valid.select(*gain, zero), out, 0);
            }
            count += 1;
            if count == LIST {
                flush!();
                count = 0;
            }
        }
    }
    if count > 0 {
        flush!();
    }
}

/// Adds the staged channels to the sums of some columns, which are `(target, part, frame)`.
#[inline(always)]
pub fn add<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    stage: &Stage<T>,
    columns: &mut [(Column<S, T>, &mut [T])],
) {
    let count = stage.geometry.terms;
    let size = Lanes::<S, T>::LEN * P * stage.width;
    let sweep = LIST.min(SWEEP_BYTES / (P * stage.width * size_of::<T>()));
    let step = (sweep / count).max(1);
    let limits = stage.limits(simd);
    let mut list = [Entry::default(); LIST];
    let mut receives = vec![Receive::blank(simd); step * TALL];
    for start in stage.channels.clone().step_by(step) {
        for (column, sums) in &mut *columns {
            let before = |end: usize| column.channels.partition_point(|&channel| channel < end);
            let channels = &column.channels[before(start)..before(start + step)];
            if channels.is_empty() {
                continue;
            }
            for (&channel, receives) in channels.iter().zip(receives.chunks_exact_mut(TALL)) {
                let element = stage.geometry.element(channel);
                stage.geometry.receive::<S, P>(simd, &column.places, element, receives);
            }
            let groups = column.terms.all.chunks_exact(count).zip(sums.chunks_exact_mut(size));
            for (group, (terms, sums)) in groups.enumerate() {
                let received = channels.iter().zip(receives.chunks_exact(TALL));
                let received = received.map(|(&channel, all)| (channel, all[group]));
                add_group::<S, T, P>(simd, stage, limits, received, terms, &mut list, sums);
            }
        }
    }
}
