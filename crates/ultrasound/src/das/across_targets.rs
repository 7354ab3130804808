//! The kernel for one frame: a target in each lane.
//!
//! A time is split into whole samples, which all lanes share, and a small rest. One check of a
//! channel's rests then shows that every term lies in a short window within the record.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::geometry::{Mask, Receive, Transmit};
use super::passes::Stage;
use super::picking::{fetch, pick_among, span};
use super::tiles::{Column, TALL};
use crate::lanes::{Arithmetic, Lanes, accumulate, load, splat, store};

/// Longer delays are checked term by term.
const FAR: f64 = 1e6;

/// A term as the windows need it.
struct Near<S: Simd, T: Arithmetic> {
    /// The staged row of the whole samples that all offsets have. It wraps below 0.
    row: u32,
    /// What each offset has beyond them.
    rest: Lanes<S, T>,
    gain: [Lanes<S, T>; 2],
}

/// What lets all terms of a group go without a check of their own.
struct Leeway<T> {
    /// How far the distances may exceed a shift, if one window is to hold every term.
    room: T,
    /// The shifts that keep those windows within the record.
    shifts: Range<isize>,
}

/// A column's terms, each split into a staged row and a small rest.
struct Windows<S: Simd, T: Arithmetic> {
    terms: Vec<Near<S, T>>,
    leeways: Vec<Leeway<T>>,
    /// The middle of each group, and half its room.
    middles: [[T; TALL]; 4],
}

impl<S: Simd, T: Arithmetic> Windows<S, T> {
    #[inline(always)]
    fn new(simd: S, stage: &Stage<T>, column: &Column<S, T>) -> Self {
        let (width, mut terms) = (Lanes::<S, T>::LEN, Vec::with_capacity(column.terms.len()));
        let (mut leeways, mut middles) = (Vec::with_capacity(TALL), [[T::of(0.0); TALL]; 4]);
        for (group, own) in column.terms.chunks(stage.geometry.terms).enumerate() {
            let (mut spread, mut shifts) = (splat(simd, T::of(0.0)), isize::MIN..isize::MAX);
            for &Transmit { offset, row, gain } in own {
                let regular = offset.abs().simd_lt(splat(simd, T::of(FAR)));
                let regular = regular & row.simd_eq(splat(simd, row[0]));
                let whole = offset.floor().reduce_min();
                let (rest, first) = (offset - whole, whole.cast::<i32>() as isize);
                spread = spread.max(regular.select(rest, splat(simd, T::of(FAR))));
                shifts.start = shifts.start.max(stage.reach.start as isize - first);
                shifts.end = shifts.end.min(stage.reach.end as isize - width as isize - first);
                terms.push(Near {
                    row: (row[0].cast::<i32>() as isize + first) as u32,
                    rest,
                    gain,
                });
            }
            let room = T::of(span::<S, T>() as f64 - 0.01) - spread.reduce_max();
            leeways.push(Leeway { room, shifts });
            for (middles, axis) in middles.iter_mut().zip(&column.places[group]) {
                middles[group] = (axis[0] + axis[width - 1]) * T::of(0.5);
            }
            middles[3][group] = room * T::of(0.5);
        }
        Self { terms, leeways, middles }
    }

    /// For each group, the whole samples that leave its distances from a channel amid its room.
    #[inline(always)]
    fn shifts(&self, simd: S, stage: &Stage<T>, channel: usize) -> ([T; TALL], [u32; TALL]) {
        let (mut shifts, mut indices, [x, y, z, halves]) =
            ([T::of(0.0); TALL], [0; TALL], &self.middles);
        for at in (0..TALL).step_by(Lanes::<S, T>::LEN) {
            let place = [load(simd, x, at), load(simd, y, at), load(simd, z, at)];
            let (distance, _) = stage.geometry.distance(simd, &place, channel);
            let shift = (distance - load(simd, halves, at)).round_ties_even();
            let shift = shift.max(splat(simd, T::of(0.0))).min(splat(simd, T::of(FAR)));
            store::<S, T>(shift, &mut shifts, at);
            T::indices::<S>(shift, &mut indices[at..]);
        }
        (shifts, indices)
    }
}

/// The sum of a group's terms for one channel, if each lies in `W` windows. Its distances are
/// `rest` beyond `shift`.
#[inline(always)]
fn by_windows<S: Simd, T: Arithmetic, const P: usize, const W: usize>(
    simd: S,
    planes: [&[T]; P],
    (terms, Leeway { room, shifts }): (&[Near<S, T>], &Leeway<T>),
    (mut shift, mut rest): (isize, Lanes<S, T>),
) -> Option<[Lanes<S, T>; P]> {
    let (more, mut room, zero) = ((W - 1) * span::<S, T>(), *room, splat(simd, T::of(0.0)));
    if W > 1 {
        // More windows add as much room on either side.
        (shift, rest) = (shift - (more / 2) as isize, rest + T::of((more / 2) as f64));
        room += T::of(more as f64);
    }
    let fits = rest.simd_ge(zero) & rest.simd_lt(splat(simd, room));
    if !fits.all_true() || shift < shifts.start || shift + more as isize >= shifts.end {
        return None;
    }
    let mut sum = [zero; P];
    for term in terms {
        let (time, start) = (term.rest + rest, term.row.wrapping_add(shift as u32) as usize);
        let place = time.floor();
        let value = pick_among(simd, planes, start..start + more + 1, place, time - place);
        sum = accumulate::<S, T, P>(sum, term.gain, value);
    }
    Some(sum)
}

/// The sum of any terms for one channel, and the targets that have one.
#[inline(always)]
fn by_terms<S: Simd, T: Arithmetic, const P: usize>(
    simd: S,
    planes: [&[T]; P],
    terms: &[Transmit<S, T>],
    receive: &Receive<S, T>,
    limits: [Lanes<S, T>; 2],
) -> ([Lanes<S, T>; P], Mask<S, T>) {
    let zero = splat(simd, T::of(0.0));
    let (mut sum, mut used) = ([zero; P], zero.simd_lt(zero));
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
    let (width, count, limits) = (Lanes::<S, T>::LEN, stage.geometry.terms, stage.limits(simd));
    let (windows, mut receives) = (Windows::new(simd, stage, column), [Receive::blank(simd); TALL]);
    let (receives, zero) = (&mut receives[..column.places.len()], splat(simd, T::of(0.0)));
    for &channel in &column.channels {
        let data = &stage.data[(channel - stage.channels.start) * P * stage.rows..];
        let planes: [&[T]; P] =
            std::array::from_fn(|part| &data[part * stage.rows..][..stage.rows]);
        let (shifts, indices) = windows.shifts(simd, stage, channel);
        stage.geometry.receive::<S, P>(simd, &column.places, channel, receives);
        let groups = windows.terms.chunks_exact(count).zip(&windows.leeways);
        let heard = receives.iter().zip(sums.chunks_exact_mut(P * width));
        for (group, (own, (receive, sums))) in (0..TALL).zip(groups.zip(heard)) {
            if !receive.seen.any_true() {
                continue;
            }
            let split = (indices[group] as isize, receive.distance - shifts[group]);
            let (sum, used) = if let Some(sum) = by_windows::<S, T, P, 1>(simd, planes, own, split)
            {
                (sum, receive.seen)
            } else if let Some(sum) = by_windows::<S, T, P, 2>(simd, planes, own, split) {
                (sum, receive.seen)
            } else {
                by_terms(simd, planes, &column.terms[group * count..][..count], receive, limits)
            };
            let turned = accumulate::<S, T, P>([zero; P], receive.rotation, sum);
            for (part, turned) in turned.into_iter().enumerate() {
                let new = load(simd, sums, part * width) + used.select(turned, zero);
                store::<S, T>(new, sums, part * width);
            }
        }
    }
}
