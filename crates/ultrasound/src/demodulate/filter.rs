//! The kernel. A recursive filter has no parallelism along a record, so each lane has one.

use fearless_simd::prelude::*;
use wcflow_core::simd::transpose;
use wcflow_core::{Array, Context, c32, with_simd};

use super::{Mixer, PAD};
use crate::lanes::{self, Arithmetic, Lanes, MAX_LANES, load, splat, store};
use crate::records::{self, Record, Records};

/// After so many samples, what has died away is set to 0. It would otherwise linger among the
/// subnormal numbers, which are slow.
const RUN: usize = 32;

/// A [`Mixer`] in the type of the arithmetic.
pub struct Filter<T> {
    /// The factor of each sample, times the gain.
    carrier: Vec<[T; 2]>,
    /// What the sections, without their `b0`, leave out of one pass.
    gain: T,
    /// Each section's `-a1` and `-a2`.
    feedback: [[T; 2]; 3],
    /// Each section's state after an input that has always been 1.
    settled: [T; 3],
    step: usize,
}

/// What one thread works in.
pub struct Scratch<T> {
    lines: Vec<T>,
    /// `(sample, lane)`.
    rf: Vec<T>,
    /// `(sample, part, lane)`, with the padding at both ends.
    rows: Vec<T>,
}

/// The two latest inner values of each section, for one part of the signal.
type State<S, T> = [[Lanes<S, T>; 2]; 3];

impl<T: Arithmetic> Filter<T> {
    pub fn new(mixer: &Mixer) -> Self {
        let gain: f64 = mixer.sections.iter().map(|section| section[0]).product();
        let mut level = 1.0;
        let settled = mixer.sections.map(|[b0, b1, b2, a1, a2]| {
            let state = level / (1.0 + a1 + a2);
            level = state * (b0 + b1 + b2) / b0;
            T::of(state)
        });
        Self {
            carrier: mixer.carrier.iter().map(|z| [z.re, z.im].map(|x| T::of(gain * x))).collect(),
            gain: T::of(gain),
            feedback: mixer.sections.map(|[.., a1, a2]| [T::of(-a1), T::of(-a2)]),
            settled,
            step: mixer.step,
        }
    }

    pub fn scratch(&self) -> Scratch<T> {
        let lanes = lanes::width::<T>();
        let len = self.carrier.len();
        Scratch {
            lines: records::scratch(lanes),
            rf: vec![T::of(0.0); len * lanes],
            rows: vec![T::of(0.0); (len + 2 * PAD + MAX_LANES) * 2 * lanes],
        }
    }

    /// One sample through the three sections, whose zeros are all at half the sampling rate.
    #[inline(always)]
    fn next<S: Simd>(
        feedback: &[[Lanes<S, T>; 2]; 3],
        state: &mut State<S, T>,
        x: Lanes<S, T>,
    ) -> Lanes<S, T> {
        let inner = state[0][0].mul_add(feedback[0][0], x);
        let mut y = inner + state[0][0];
        state[0][0] = inner;
        for section in 1..3 {
            let [last, before] = state[section];
            let inner = last.mul_add(feedback[section][0], before.mul_add(feedback[section][1], y));
            y = (inner + last) + (last + before);
            state[section] = [inner, last];
        }
        y
    }

    /// Filters rows in place, as if the input had always had its first value, and scales them.
    #[inline(always)]
    fn pass<S: Simd, const BACKWARDS: bool>(&self, simd: S, rows: &mut [T]) {
        let lanes = Lanes::<S, T>::LEN;
        let zero = splat(simd, T::of(0.0));
        let least = splat(simd, T::of(f32::MIN_POSITIVE.into()));
        let gain = splat(simd, self.gain);
        let first = if BACKWARDS { rows.len() - 2 * lanes } else { 0 };
        let mut feedback = [[zero; 2]; 3];
        let mut states = [[[zero; 2]; 3]; 2];
        for section in 0..3 {
            feedback[section] =
                [splat(simd, self.feedback[section][0]), splat(simd, self.feedback[section][1])];
            for (part, state) in states.iter_mut().enumerate() {
                state[section] =
                    [load(simd, rows, first + part * lanes) * self.settled[section]; 2];
            }
        }
        let mut runs = rows.chunks_mut(RUN * 2 * lanes);
        while let Some(run) = if BACKWARDS { runs.next_back() } else { runs.next() } {
            let mut rows = run.chunks_exact_mut(2 * lanes);
            while let Some(row) = if BACKWARDS { rows.next_back() } else { rows.next() } {
                for (part, state) in states.iter_mut().enumerate() {
                    let y = Self::next::<S>(&feedback, state, load(simd, row, part * lanes));
                    store::<S, T>(if BACKWARDS { y } else { y * gain }, row, part * lanes);
                }
            }
            for value in states.as_flattened_mut().as_flattened_mut() {
                *value = value.abs().simd_lt(least).select(zero, *value);
            }
        }
    }

    /// Demodulates the record `first` and its like in the next frames, `count` in all. It gives the
    /// kept samples as `(sample, part, lane)`, and some vectors after them.
    #[inline(always)]
    pub fn demodulate<'a, S: Simd>(
        &self,
        simd: S,
        records: &Records,
        first: Record,
        count: usize,
        scratch: &'a mut Scratch<T>,
    ) -> &'a [T] {
        let lanes = Lanes::<S, T>::LEN;
        let row = 2 * lanes;
        let len = self.carrier.len();
        records.interleave(simd, first, count, lanes, &mut scratch.rf, &mut scratch.lines);
        let rows = &mut scratch.rows[..(len + 2 * PAD) * row];
        let inputs = scratch.rf.chunks_exact(lanes).zip(&self.carrier);
        for (out, (x, &[re, im])) in rows[PAD * row..].chunks_exact_mut(row).zip(inputs) {
            let x = load(simd, x, 0);
            store::<S, T>(x * re, out, 0);
            store::<S, T>(x * im, out, lanes);
        }
        let last = PAD + len - 1;
        for i in 1..=PAD {
            for [out, end, inner] in [[PAD - i, PAD, PAD + i], [last + i, last, last - i]] {
                for at in [0, lanes] {
                    let end = load(simd, rows, end * row + at);
                    let reflected = end + end - load(simd, rows, inner * row + at);
                    store::<S, T>(reflected, rows, out * row + at);
                }
            }
        }
        self.pass::<S, false>(simd, rows);
        let rows = &mut rows[PAD * row..];
        self.pass::<S, true>(simd, rows);
        if self.step > 1 {
            for (kept, at) in (0..len).step_by(self.step).enumerate() {
                rows.copy_within(at * row..(at + 1) * row, kept * row);
            }
        }
        &scratch.rows[PAD * row..]
    }

    /// Demodulates every record of `rf`, whose type [`Records`] must read.
    pub fn all(&self, rf: &Array, out: &mut [c32], cx: &Context) {
        let records = Records::in_order(rf, self.carrier.len());
        let numbers = 2 * self.carrier.len().div_ceil(self.step);
        let lanes = lanes::width::<T>();
        let pieces = bytemuck::cast_slice_mut::<c32, f32>(out).chunks_mut(lanes * numbers);
        cx.for_each_init(
            pieces.enumerate(),
            || self.scratch(),
            |scratch, (index, out)| {
                let first = Record { frame: index * lanes, channel: 0, event: 0 };
                with_simd!(simd => {
                    let rows = self.demodulate(simd, &records, first, out.len() / numbers, scratch);
                    deal(simd, rows, numbers, out);
                })
            },
        );
    }
}

/// Gives each record of `numbers` its lane of the vectors in `rows`.
#[inline(always)]
fn deal<S: Simd, T: Arithmetic>(simd: S, rows: &[T], numbers: usize, out: &mut [f32]) {
    let lanes = Lanes::<S, T>::LEN;
    for start in (0..numbers).step_by(lanes) {
        let mut square = [splat(simd, T::of(0.0)); MAX_LANES];
        for (index, vector) in square[..lanes].iter_mut().enumerate() {
            *vector = load(simd, rows, (start + index) * lanes);
        }
        transpose(&mut square);
        for (record, vector) in out.chunks_exact_mut(numbers).zip(&square) {
            let narrow = |out: &mut [f32]| {
                out.iter_mut().zip(vector.as_slice()).for_each(|(y, x)| *y = x.cast())
            };
            // Apart, so that a whole vector is one store.
            match record.get_mut(start..start + lanes) {
                Some(whole) => narrow(whole),
                None => narrow(&mut record[start..]),
            }
        }
    }
}
