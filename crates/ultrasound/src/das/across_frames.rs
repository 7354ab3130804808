//! The kernel for many frames: a frame in each lane.
//!
//! Delays and gains are first listed for a vector of targets. Each target then runs through its
//! list with the sums of all frames in registers, and every load is a whole row of frames.

use fearless_simd::prelude::*;

use super::geometry::{Receive, Transmit};
use super::passes::Stage;
use super::tiles::Column;
use crate::lanes::{Arithmetic, Lanes, MOST, load, splat, store};

/// One term for each of a vector of targets.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Entry<T> {
    row: [u32; MOST],
    fraction: [T; MOST],
    gain: [[T; MOST]; 2],
}

/// The terms that are listed before they are summed.
const LIST: usize = 48;
/// The terms that a group sums before the next has its turn. Their samples should stay in cache.
const SWEEP: usize = 40;

/// Adds the listed terms to sums of `P` parts of `V` vectors of frames for each target.
#[inline(always)]
fn run<S: Simd, T: Arithmetic, const P: usize, const V: usize>(
    simd: S,
    data: &[T],
    list: &[Entry<T>],
    sums: &mut [T],
) {
    let (width, zero) = (Lanes::<S, T>::LEN, splat(simd, T::of(0.0)));
    let row = P * V * width;
    for (target, sums) in (0..width).zip(sums.chunks_exact_mut(row)) {
        // The products with the gain's two parts are kept apart, so that none waits for another.
        let mut products = [[[zero; V]; P]; P];
        for entry in list {
            let at = entry.row[target] as usize * row;
            let (rows, fraction) = (&data[at..at + 2 * row], splat(simd, entry.fraction[target]));
            for i in 0..P * V {
                let early = load(simd, rows, i * width);
                let value = (load(simd, rows, row + i * width) - early).mul_add(fraction, early);
                for (products, gain) in products.iter_mut().zip(&entry.gain) {
                    let sum = &mut products[i / V][i % V];
                    *sum = value.mul_add(splat(simd, gain[target]), *sum);
                }
            }
        }
        for i in 0..P * V {
            let (part, v) = (i / V, i % V);
            let cross = products[P - 1][P - 1 - part][v];
            let cross = if P == 1 {
                zero
            } else if part == 0 {
                -cross
            } else {
                cross
            };
            store::<S, T>(
                load(simd, sums, i * width) + products[0][part][v] + cross,
                sums,
                i * width,
            );
        }
    }
}

/// Lists the terms of one group for some channels, and adds them to its sums.
#[inline(always)]
fn add_group<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    stage: &Stage<T>,
    heard: impl Iterator<Item = (usize, Receive<S, T>)>,
    terms: &[Transmit<S, T>],
    list: &mut [Entry<T>; LIST],
    sums: &mut [T],
) {
    let (zero, limits, mut count) = (splat(simd, T::of(0.0)), stage.limits(simd), 0);
    // Dropped terms read two rows of zeros, so they need no branch and meet no NaN.
    let blank = splat(simd, T::of((stage.channels.len() * stage.rows) as f64));
    macro_rules! flush {
        () => {
            match stage.width == Lanes::<S, T>::LEN {
                true => run::<S, T, P, 1>(simd, stage.data, &list[..count], sums),
                false => run::<S, T, P, 2>(simd, stage.data, &list[..count], sums),
            }
        };
    }
    for (channel, receive) in heard {
        let [cos, sin] = receive.rotation;
        let base = T::of(((channel - stage.channels.start) * stage.rows) as i64 as f64);
        for term in terms {
            let (tap, [re, im]) = (term.tap(&receive, limits), term.gain);
            if !tap.valid.any_true() {
                continue;
            }
            let gain = if P == 2 {
                [re.mul_sub(cos, im * sin), re.mul_add(sin, im * cos)]
            } else {
                term.gain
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
    let (count, size) = (stage.geometry.terms, Lanes::<S, T>::LEN * P * stage.width);
    let step = (SWEEP / count).max(1);
    let (mut list, mut receives) = ([Entry::default(); LIST], vec![Receive::blank(simd); step]);
    let mut channels = Vec::with_capacity(step);
    for start in stage.channels.clone().step_by(step) {
        for (column, sums) in &mut *columns {
            let sweep = start..stage.channels.end.min(start + step);
            channels.clear();
            channels.extend(sweep.filter(|&c| stage.geometry.may_see(&column.bounds, c)));
            let receives = &mut receives[..channels.len()];
            let groups = column.places.iter().zip(column.terms.chunks_exact(count));
            for ((place, terms), sums) in groups.zip(sums.chunks_exact_mut(size)) {
                let pairs = channels.iter().map(|&channel| (place, channel));
                stage.geometry.receive::<S, P>(simd, pairs, receives);
                let heard = channels.iter().copied().zip(receives.iter().copied());
                add_group::<S, T, P>(simd, stage, heard, terms, &mut list, sums);
            }
        }
    }
}
