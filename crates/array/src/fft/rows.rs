//! Filters along rows that transform, multiply and transform back while a block is in cache.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::with_simd;

use super::limits::{Faults, RangeCheck};
use super::real::RealFft;
use super::transpose;
use super::{Float, Form, Framing, Lanes, Pair, zeros};
use crate::median::median;

/// Real lines on their way into a transform.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a, T> {
    /// Whole lines, one after another.
    pub values: &'a [T],
    pub form: Form,
}

/// A thread's scratch for one row in each lane.
pub(super) struct Block<S: Simd, T: Float> {
    pub bins: Vec<Pair<S, T>>,
    /// Rows of [`Form::Spectra`], before their bins are put in their slots.
    packed: Vec<Lanes<S, T>>,
}

/// The two ends of a transform along rows.
pub(super) struct RowFft<T> {
    pub fft: RealFft<T>,
    pub framing: Framing,
}

impl<T: Float> RowFft<T> {
    pub fn new(framing: Framing) -> Self {
        Self { fft: RealFft::new(framing.padded), framing }
    }

    pub fn block<S: Simd>(&self, simd: S) -> Block<S, T> {
        Block { bins: self.fft.block(simd), packed: Vec::new() }
    }

    /// Transforms up to one row per lane. Sets `nan` if they hold a NaN.
    #[inline(always)]
    pub fn forward<S: Simd>(
        &self,
        simd: S,
        rows: Rows<T>,
        block: &mut Block<S, T>,
        nan: &AtomicBool,
    ) {
        match rows.form {
            Form::Spectra => self.unpack(simd, rows.values, block),
            _ => self.transform(simd, rows, &mut block.bins),
        }
        // Bin 0 is the sum, so only a NaN there is worth a search.
        if block.bins[0][0].is_nan().any_true() && rows.values.iter().any(Float::is_nan) {
            nan.store(true, Relaxed);
        }
    }

    #[inline(always)]
    fn unpack<S: Simd>(&self, simd: S, spectra: &[T], Block { bins, packed }: &mut Block<S, T>) {
        let [zero, _] = zeros::<S, T>(simd);
        let len = self.framing.padded;
        let slots = &self.fft.slots;
        packed.resize(len, zero);
        transpose::load(simd, spectra, zero, packed);
        let (re, im) = packed.split_at(slots.len());
        let scale = T::of(len as f64);
        for (bin, (&slot, &re)) in slots.iter().zip(re).enumerate() {
            let im = im.get(bin.wrapping_sub(1)).copied().unwrap_or(zero);
            bins[slot] = [re * scale, im * scale];
        }
    }

    #[inline(always)]
    fn transform<S: Simd>(&self, simd: S, rows: Rows<T>, block: &mut [Pair<S, T>]) {
        let Framing { input, lead, padded, .. } = self.framing;
        let [zero, mut offset] = zeros::<S, T>(simd);
        for (lane, row) in
            rows.values.chunks_exact(input).enumerate().filter(|_| rows.form == Form::OnBaseline)
        {
            offset[lane] = median(row, &mut Vec::new());
        }
        let samples = block.as_flattened_mut();
        samples[..lead].fill(zero);
        transpose::load(simd, rows.values, offset, &mut samples[lead..lead + input]);
        samples[lead + input..padded].fill(zero);
        self.fft.forward(simd, block);
    }

    #[inline(always)]
    pub fn inverse<S: Simd>(&self, simd: S, block: &mut [Pair<S, T>], rows: &mut [T]) {
        let Framing { padded, roll, output, .. } = self.framing;
        self.fft.inverse(simd, block);
        let (front, back) = block.as_flattened()[..padded].split_at(padded - roll);
        let mut start = 0;
        for part in [back, front] {
            let part = &part[..part.len().min(output - start)];
            transpose::store::<S, T>(part, rows, output, start);
            start += part.len();
        }
        rows.chunks_exact_mut(output).for_each(|row| row[start..].fill(T::of(0.0)));
    }
}

/// Calls `work`, compiled for `simd`, on every item in parallel, with scratch made by `init`.
macro_rules! for_blocks {
    ($cx:expr, $simd:expr, $items:expr, $init:expr, |$scratch:pat_param, $item:pat_param| $work:block) => {
        $cx.for_each_init(
            $items,
            || $init,
            |$scratch, $item| {
                $simd.vectorize(
                    #[inline(always)]
                    || $work,
                )
            },
        )
    };
}

pub(super) use for_blocks;

/// Refuses NaN in the input, and a result that is out of range.
pub(super) fn filter_rows<T: Float>(
    rows: Rows<T>,
    framing: Framing,
    [row_gains, gains]: [&[f64]; 2],
    out: &mut [T],
    cx: &Context,
) -> Result<()> {
    fn run<S: Simd, T: Float>(
        simd: S,
        rows: Rows<T>,
        fft: &RowFft<T>,
        (row_gains, by_slot): (&[f64], &[T]),
        out: &mut [T],
        cx: &Context,
    ) -> Result<()> {
        let width = Lanes::<S, T>::LEN;
        let faults = Faults::default();
        let inputs = rows.values.chunks(width * fft.framing.input);
        let blocks = inputs.zip(out.chunks_mut(width * fft.framing.output)).enumerate();
        for_blocks!(cx, simd, blocks, fft.block(simd), |block, (index, (values, out))| {
            fft.forward(simd, Rows { values, ..rows }, block, &faults.nan);
            let row_gain = |lane| T::of(row_gains[(index * width + lane) % row_gains.len()]);
            let row_gains = Lanes::<S, T>::from_fn(simd, row_gain);
            let mut range = RangeCheck::<S, T>::new(simd, fft.framing.padded);
            for (bin, &gain) in block.bins.iter_mut().zip(by_slot) {
                let gain = row_gains * gain;
                *bin = [bin[0] * gain, bin[1] * gain];
                range.add(*bin);
            }
            range.report(&faults);
            fft.inverse(simd, &mut block.bins, out);
        });
        faults.check(T::DTYPE)
    }

    let fft = RowFft::new(framing);
    let mut by_slot = vec![T::of(0.0); framing.padded + 1];
    for (&slot, gain) in fft.fft.slots.iter().zip(gains) {
        by_slot[slot] = T::of(gain / framing.padded as f64);
    }
    with_simd!(simd => run(simd, rows, &fft, (row_gains, &by_slot), out, cx))
}

pub(super) fn resample_rows<T: Float>(
    values: &[T],
    framing: Framing,
    scale: f64,
    out: &mut [T],
    cx: &Context,
) {
    fn run<S: Simd, T: Float>(
        simd: S,
        values: &[T],
        [from, to]: &[RowFft<T>; 2],
        scale: f64,
        out: &mut [T],
        cx: &Context,
    ) {
        let width = Lanes::<S, T>::LEN;
        let Framing { input, padded, output, .. } = from.framing;
        let blocks = values.chunks(width * input).zip(out.chunks_mut(width * output));
        let scratch = || (from.block(simd), to.fft.block(simd));
        for_blocks!(cx, simd, blocks, scratch(), |(old, new), (values, out)| {
            from.forward(simd, Rows { values, form: Form::Samples }, old, &AtomicBool::new(false));
            let old = &old.bins;
            for (bin, &slot) in to.fft.slots.iter().enumerate() {
                // The old Nyquist bin stood for a positive and a negative frequency.
                let gain =
                    T::of(if 2 * bin == padded && output > padded { scale / 2.0 } else { scale });
                new[slot] = match from.fft.slots.get(bin) {
                    Some(&slot) => [old[slot][0] * gain, old[slot][1] * gain],
                    None => zeros::<S, T>(simd),
                };
            }
            to.inverse(simd, new, out);
        });
    }

    let output = framing.output;
    let ffts = [framing, Framing::plain(output, output, output)].map(RowFft::new);
    with_simd!(simd => run(simd, values, &ffts, scale, out, cx))
}
