//! The kernel for one frame: a target in each lane.
//!
//! A time is split into whole samples, which all lanes share, and a small rest. One check of a
//! channel's rests then shows that every term lies in a short window within the record.

use std::hint::cold_path;

use fearless_simd::prelude::*;

use super::geometry::{Element, Mask, Receive, TimeLimits, Transmit};
use super::picking::{fetch, pick_among};
use super::stage::Stage;
use super::tiles::{Column, TALL};
use crate::lanes::{Arithmetic, Lanes, accumulate, load, splat, store};

/// Longer delays are checked term by term. Up to here, float32 holds 64ths of a sample.
const FAR: f64 = 1e5;

/// A term as the windows need it.
struct Near<S: Simd, T: Arithmetic> {
    /// The staged row of the whole samples that all offsets have. It wraps below 0.
    row: u32,
    /// What each offset has beyond them, plus the group's leeway.
    rest: Lanes<S, T>,
    gain_re: Lanes<S, T>,
    gain_im: Lanes<S, T>,
    /// The sum of those two.
    gain_sum: Lanes<S, T>,
}

/// A column's terms, and for each of its groups what places their windows.
struct Windows<S: Simd, T: Arithmetic> {
    terms: Vec<Near<S, T>>,
    /// The coordinates of the middle of each group.
    middles: [[T; TALL]; 3],
    /// How far the distances may be from a centre, if one window is to hold each term.
    leeways: [T; TALL],
    /// The least and the greatest shift that keep those windows within the record.
    min_shifts: [T; TALL],
    max_shifts: [T; TALL],
}

impl<S: Simd, T: Arithmetic> Windows<S, T> {
    #[inline(always)]
    fn new(simd: S, stage: &Stage<T>, column: &Column<S, T>) -> Self {
        let width = Lanes::<S, T>::LEN;
        let zeros = [T::of(0.0); TALL];
        let mut terms = Vec::with_capacity(column.terms.all.len());
        let far = splat(simd, T::of(FAR));
        let mut middles = [zeros; 3];
        let mut leeways = zeros;
        let mut min_shifts = zeros;
        let mut max_shifts = zeros;
        for group in 0..column.places.len() {
            let own = &column.terms.all[column.terms.of(group)];
            let mut spread = splat(simd, T::of(0.0));
            let mut min_shift = 0;
            let mut max_shift = FAR as i64;
            for &Transmit { offset, row, gain: [re, im] } in own {
                let regular = offset.abs().simd_lt(far) & row.simd_eq(splat(simd, row[0]));
                let whole = regular.select(offset, far).floor().reduce_min();
                let rest = offset - whole;
                let first = i64::from(whole.cast::<i32>());
                spread = spread.max(regular.select(rest, far));
                min_shift = min_shift.max(stage.reach.start as i64 - first);
                max_shift = max_shift.min(stage.reach.end as i64 - 1 - width as i64 - first);
                let row = (row[0].cast::<i64>() + first) as u32;
                terms.push(Near { row, rest, gain_re: re, gain_im: im, gain_sum: re + im });
            }
            let spread = if min_shift <= max_shift { spread.reduce_max().cast() } else { FAR };
            // Half of what the offsets leave of a window, less a little for rounding.
            leeways[group] = T::of(((width as f64 - spread) * 32.0 - 1.0).floor() / 64.0);
            terms[column.terms.of(group)].iter_mut().for_each(|term| term.rest += leeways[group]);
            min_shifts[group] = T::of(min_shift as f64);
            max_shifts[group] = T::of(max_shift as f64);
            for (middles, axis) in middles.iter_mut().zip(&column.places[group]) {
                middles[group] = (axis[0] + axis[width - 1]) * T::of(0.5);
            }
        }
        Self { terms, middles, leeways, min_shifts, max_shifts }
    }

    /// For each group, a shift in whole samples that brings its centre, a leeway further on,
    /// near the distances from a channel.
    #[inline(always)]
    fn shifts(&self, simd: S, element: &Element<T>) -> ([u32; TALL], [T; TALL]) {
        let mut shifts = [0; TALL];
        let mut centres = [T::of(0.0); TALL];
        let [x, y, z] = &self.middles;
        for at in (0..TALL).step_by(Lanes::<S, T>::LEN) {
            let place = [load(simd, x, at), load(simd, y, at), load(simd, z, at)];
            let leeway = load(simd, &self.leeways, at);

            let (distance, _) = element.distance(simd, &place);
            let shift = (distance - leeway).round_ties_even();
            let shift = shift.max_precise(load(simd, &self.min_shifts, at)).min(load(
                simd,
                &self.max_shifts,
                at,
            ));
            T::indices::<S>(shift, &mut shifts[at..]);
            store::<S, T>(shift + leeway, &mut centres, at);
        }
        (shifts, centres)
    }

    /// Whether half a window more on either side of a shift's is within the record.
    #[inline(always)]
    fn has_room(&self, group: usize, shift: u32) -> bool {
        let shift = f64::from(shift);
        let half = (Lanes::<S, T>::LEN / 2) as f64;
        self.min_shifts[group].cast::<f64>() <= shift - half
            && shift + half <= self.max_shifts[group].cast()
    }
}

/// The sum of a group's terms for one channel, whose distances are `rest` from the centre of
/// `shift`. Each must lie in `W` windows.
#[inline(always)]
fn by_windows<S: Simd, T: Arithmetic, const P: usize, const W: usize>(
    simd: S,
    planes: [&[T]; P],
    terms: &[Near<S, T>],
    shift: u32,
    rest: Lanes<S, T>,
) -> [Lanes<S, T>; P] {
    // Gauss's three real products, not four: they compete with the permutations, and sums do not.
    let mut reals = splat(simd, T::of(0.0));
    let mut imaginaries = reals;
    let mut mixed = reals;
    for term in terms {
        let time = term.rest + rest;
        let start = term.row.wrapping_add(shift) as usize;
        let place = time.floor();
        let starts = start..start + W * Lanes::<S, T>::LEN;
        let value = pick_among(simd, planes, starts, place, time - place);
        reals = value[0].mul_add(term.gain_re, reals);
        imaginaries = value[P - 1].mul_add(term.gain_im, imaginaries);
        mixed = (value[0] + value[P - 1]).mul_add(term.gain_sum, mixed);
    }
    let mut sum = [reals; P];
    if P == 2 {
        sum[0] = reals - imaginaries;
        sum[P - 1] = mixed - (reals + imaginaries);
    }
    sum
}

/// The sum of any terms for one channel, and the targets that have one.
#[inline(always)]
fn by_terms<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    planes: [&[T]; P],
    terms: &[Transmit<S, T>],
    receive: &Receive<S, T>,
    limits: TimeLimits<S, T>,
) -> ([Lanes<S, T>; P], Mask<S, T>) {
    let zero = splat(simd, T::of(0.0));
    let mut sum = [zero; P];
    let mut used = zero.simd_lt(zero);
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
    (sum, used)
}

/// Adds the staged channels to the sums of a column, which are `(group, part, target)`.
///
/// It goes a channel at a time, so that the samples and the terms stay in the first cache.
#[inline(always)]
pub fn add<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    stage: &Stage<T>,
    column: &Column<S, T>,
    sums: &mut [T],
) {
    let width = Lanes::<S, T>::LEN;
    let limits = stage.limits(simd);
    let windows = Windows::new(simd, stage, column);
    let mut receives = [Receive::blank(simd); TALL];
    let receives = &mut receives[..column.places.len()];
    let zero = splat(simd, T::of(0.0));
    for &channel in &column.channels {
        let data = &stage.data[(channel - stage.channels.start) * P * stage.rows..];
        let planes: [&[T]; P] =
            std::array::from_fn(|part| &data[part * stage.rows..][..stage.rows]);
        let element = stage.geometry.element(channel);
        let (shifts, centres) = windows.shifts(simd, &element);
        stage.geometry.receive::<S, P>(simd, &column.places, element, receives);
        let received = receives.iter().zip(sums.chunks_exact_mut(P * width));
        for (group, (receive, sums)) in (0..TALL).zip(received) {
            if !receive.seen.any_true() {
                continue;
            }
            let own = &windows.terms[column.terms.of(group)];
            let shift = shifts[group];
            let rest = receive.distance - centres[group];
            // A distance of NaN passes, but its target is not seen.
            let beyond = |leeway: T| rest.abs().simd_ge(splat(simd, leeway)).any_true();
            let leeway = windows.leeways[group];
            let half = T::of((width / 2) as f64);
            let (sum, used) = if !beyond(leeway) {
                (by_windows::<S, T, P, 1>(simd, planes, own, shift, rest), receive.seen)
            } else if !beyond(leeway + half) && windows.has_room(group, shift) {
                cold_path();
                // A second window adds as much room on either side.
                let earlier = shift - (width / 2) as u32;
                (by_windows::<S, T, P, 2>(simd, planes, own, earlier, rest + half), receive.seen)
            } else {
                cold_path();
                by_terms(simd, planes, &column.terms.all[column.terms.of(group)], receive, limits)
            };
            let rotated = accumulate::<S, T, P>([zero; P], receive.rotation, sum);
            for (part, rotated) in rotated.into_iter().enumerate() {
                let new = load(simd, sums, part * width) + used.select(rotated, zero);
                store::<S, T>(new, sums, part * width);
            }
        }
    }
}
