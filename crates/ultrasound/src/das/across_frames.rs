//! The kernel for many frames: a frame in each lane.
//!
//! Delays and gains are first listed for a vector of targets. Each target then runs through its
//! list with the sums of all frames in registers, and every load is a whole row of frames.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::geometry::Transmit;
use super::passes::Stage;
use crate::lanes::{Arithmetic, Lanes, MOST, load, splat, store};

/// One term for each of a vector of targets.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Entry<T> {
    row: [u32; MOST],
    fraction: [T; MOST],
    gain: [[T; MOST]; 2],
}

/// The terms that are listed before they are summed.
pub const LIST: usize = 48;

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

/// Adds some channels to the sums of one vector of targets, which are `(target, part, frame)`.
#[inline(always)]
pub fn add<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    stage: &Stage<T>,
    channels: Range<usize>,
    place: &[Lanes<S, T>; 3],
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
    for channel in channels {
        let receive = stage.geometry.receive(simd, place, channel);
        if !receive.seen.any_true() {
            continue;
        }
        let [cos, sin] =
            if P == 2 { stage.geometry.rotation.at(simd, receive.distance) } else { [zero; 2] };
        let base = T::of(((channel - stage.channels.start) * stage.rows) as f64);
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
