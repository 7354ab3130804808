//! Filters that transform, multiply and transform back while a block is in cache.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::prelude::*;
use ndarray::{ArrayViewMut3, Axis};
use wcflow_core::prelude::*;
use wcflow_core::{c64, with_simd};

use super::butterflies::mul;
use super::complex::ComplexFft;
use super::real::RealFft;
use super::transpose::{self, Square, transpose};
use super::{Columns, Float, Form, Framing, Lanes, Pair, zeros};
use crate::median::median;

/// Real lines on their way into a transform.
#[derive(Clone, Copy)]
pub(super) struct Rows<'a, T> {
    /// Whole lines, one after another.
    pub values: &'a [T],
    pub form: Form,
}

/// A thread's scratch for one row in each lane.
struct Block<S: Simd, T: Float> {
    bins: Vec<Pair<S, T>>,
    /// Rows of [`Form::Spectra`], before their bins are put in their slots.
    packed: Vec<Lanes<S, T>>,
}

/// The two ends of a transform along rows.
struct RowFft<T> {
    fft: RealFft<T>,
    framing: Framing,
}

impl<T: Float> RowFft<T> {
    fn new(framing: Framing) -> Self {
        Self { fft: RealFft::new(framing.padded), framing }
    }

    fn block<S: Simd>(&self, simd: S) -> Block<S, T> {
        Block { bins: self.fft.block(simd), packed: Vec::new() }
    }

    /// Transforms up to one row per lane. Sets `nan` if they hold a NaN.
    #[inline(always)]
    fn forward<S: Simd>(&self, simd: S, rows: Rows<T>, block: &mut Block<S, T>, nan: &AtomicBool) {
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
        let ([zero, _], len, slots) = (zeros::<S, T>(simd), self.framing.padded, &self.fft.slots);
        packed.resize(len, zero);
        transpose::load(simd, spectra, zero, packed);
        let ((re, im), scale) = (packed.split_at(slots.len()), T::of(len as f64));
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
    fn inverse<S: Simd>(&self, simd: S, block: &mut [Pair<S, T>], rows: &mut [T]) {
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

/// Returns whether the input holds a NaN.
pub(super) fn filter_rows<T: Float>(
    rows: Rows<T>,
    framing: Framing,
    [row_gains, gains]: [&[f64]; 2],
    out: &mut [T],
    cx: &Context,
) -> bool {
    fn run<S: Simd, T: Float>(
        simd: S,
        rows: Rows<T>,
        fft: &RowFft<T>,
        (row_gains, by_slot): (&[f64], &[T]),
        out: &mut [T],
        cx: &Context,
    ) -> bool {
        let (width, nan) = (Lanes::<S, T>::LEN, AtomicBool::new(false));
        let inputs = rows.values.chunks(width * fft.framing.input);
        let blocks = inputs.zip(out.chunks_mut(width * fft.framing.output)).enumerate();
        for_blocks!(cx, simd, blocks, fft.block(simd), |block, (index, (values, out))| {
            fft.forward(simd, Rows { values, ..rows }, block, &nan);
            let row_gain = |lane| T::of(row_gains[(index * width + lane) % row_gains.len()]);
            let row_gains = Lanes::<S, T>::from_fn(simd, row_gain);
            for (bin, &gain) in block.bins.iter_mut().zip(by_slot) {
                let gain = row_gains * gain;
                *bin = [bin[0] * gain, bin[1] * gain];
            }
            fft.inverse(simd, &mut block.bins, out);
        });
        nan.into_inner()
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
        let (width, Framing { input, padded, output, .. }) = (Lanes::<S, T>::LEN, from.framing);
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

/// A filter on images, with its spectrum laid out for this processor.
///
/// Between the passes an image's spectrum is held as tiles of as many rows and bins as there are
/// lanes, so that the pass along columns reads whole vectors too.
pub(super) struct Planes<T> {
    rows: RowFft<T>,
    framing: Framing,
    /// None if the filter acts on each row alone.
    columns: Option<ComplexFft<T>>,
    /// By group of bins, then by slot: real parts, imaginary parts.
    spectrum: Array,
}

impl<T: Float> Planes<T> {
    /// The filter with this spectrum. `across` says whether columns are transformed as well.
    pub fn new(
        framing: [Framing; 2],
        across: bool,
        spectrum: Columns,
        cx: &Context,
    ) -> Result<Self> {
        let width = with_simd!(simd => lanes::<_, T>(simd));
        let ([height, len], bins) = (framing.map(|f| f.padded), framing[1].padded / 2 + 1);
        let mut tiles = Array::blank(T::DTYPE, &[bins.div_ceil(width), height, 2, width])?;
        let columns = across.then(|| ComplexFft::new(height));
        let scale = 1.0 / (len * if across { height } else { 1 }) as f64;
        let nan = AtomicBool::new(false);
        let groups = tiles.make_mut::<T>()?.chunks_exact_mut(height * 2 * width).enumerate();
        cx.for_each_init(
            groups,
            || vec![c64::ZERO; height],
            |column, (group, tile)| {
                for lane in 0..width {
                    spectrum((group * width + lane).min(bins - 1), column);
                    nan.fetch_or(column.iter().any(|z| z.is_nan()), Relaxed);
                    for (row, z) in column.iter().enumerate() {
                        let at =
                            columns.as_ref().map_or(row, |fft| fft.slots[row]) * 2 * width + lane;
                        (tile[at], tile[at + width]) = (T::of(z.re * scale), T::of(z.im * scale));
                    }
                }
            },
        );
        ensure!(!nan.into_inner(), "the kernel holds NaN");
        Ok(Self { rows: RowFft::new(framing[1]), framing: framing[0], columns, spectrum: tiles })
    }

    /// Filters one image. Returns whether it holds a NaN.
    pub fn apply(&self, image: Rows<T>, to: Form, out: &mut [T], cx: &Context) -> Result<bool> {
        with_simd!(simd => self.run(simd, image, to, out, cx))
    }

    fn run<S: Simd>(
        &self,
        simd: S,
        image: Rows<T>,
        to: Form,
        out: &mut [T],
        cx: &Context,
    ) -> Result<bool> {
        let (width, rows, nan) = (Lanes::<S, T>::LEN, &self.rows, AtomicBool::new(false));
        let (tile, groups) = (2 * width * width, self.spectrum.shape()[0]);
        let shape = [self.framing.input.max(self.framing.output).div_ceil(width), groups, tile];
        let mut tiles = Array::blank(T::DTYPE, &shape)?;
        let tiles = tiles.make_mut::<T>()?;

        let bands =
            image.values.chunks(width * rows.framing.input).zip(tiles.chunks_mut(groups * tile));
        for_blocks!(cx, simd, bands, rows.block(simd), |block, (values, band)| {
            rows.forward(simd, Rows { values, ..image }, block, &nan);
            for (slots, tile) in rows.fft.slots.chunks(width).zip(band.chunks_exact_mut(tile)) {
                to_tile::<S, T>(&block.bins, slots, tile);
            }
        });

        let spectrum = self.spectrum.as_slice::<T>()?.chunks_exact(self.framing.padded * 2 * width);
        let mut view = ArrayViewMut3::from_shape(shape, &mut *tiles)?;
        let columns = view.axis_iter_mut(Axis(1)).zip(spectrum);
        let scratch = || vec![zeros::<S, T>(simd); self.framing.padded];
        for_blocks!(cx, simd, columns, scratch(), |column, (mut tiles, spectrum)| {
            let tiles = tiles.outer_iter_mut().filter_map(|tile| tile.into_slice());
            self.filter_column(simd, &mut tiles.collect::<Vec<_>>(), spectrum, column);
        });

        let bands = out.chunks_mut(width * rows.framing.output).zip(tiles.chunks(groups * tile));
        for_blocks!(cx, simd, bands, rows.fft.block(simd), |block, (out, band)| {
            if to == Form::Spectra {
                return pack::<S, T>(band, rows.framing.padded, out);
            }
            for (slots, tile) in rows.fft.slots.chunks(width).zip(band.chunks_exact(tile)) {
                from_tile(simd, tile, slots, block);
            }
            rows.inverse(simd, block, out);
        });
        Ok(nan.into_inner())
    }

    #[inline(always)]
    fn filter_column<S: Simd>(
        &self,
        simd: S,
        tiles: &mut [&mut [T]],
        spectrum: &[T],
        column: &mut [Pair<S, T>],
    ) {
        let (width, Framing { input, lead, padded, roll, output }) =
            (Lanes::<S, T>::LEN, self.framing);
        column[..lead].fill(zeros::<S, T>(simd));
        for row in 0..input {
            column[lead + row] = load_pair(simd, &tiles[row / width][row % width * 2 * width..]);
        }
        column[lead + input..].fill(zeros::<S, T>(simd));
        self.columns.iter().for_each(|fft| fft.run::<S, false>(simd, column));
        for (bin, gain) in column.iter_mut().zip(spectrum.chunks_exact(2 * width)) {
            *bin = mul::<S, T>(*bin, load_pair(simd, gain));
        }
        self.columns.iter().for_each(|fft| fft.run::<S, true>(simd, column));
        for row in 0..output {
            let source = if row < roll { row + padded - roll } else { row - roll };
            let [re, im] = if row < padded { column[source] } else { zeros::<S, T>(simd) };
            let place = &mut tiles[row / width][row % width * 2 * width..];
            re.store_slice(&mut place[..width]);
            im.store_slice(&mut place[width..2 * width]);
        }
    }
}

/// Writes a band of tiles as rows of [`Form::Spectra`].
#[inline(always)]
fn pack<S: Simd, T: Float>(band: &[T], len: usize, out: &mut [T]) {
    let width = Lanes::<S, T>::LEN;
    for (row, out) in out.chunks_exact_mut(len).enumerate() {
        // The imaginary parts go first: they start with bin 0's, which the last real part covers.
        for (part, range) in [(1, len / 2..len), (0, 0..len / 2 + 1)] {
            let mut groups = band[(2 * row + part) * width..].chunks(2 * width * width);
            let mut whole = out[range].chunks_exact_mut(width);
            for (out, group) in whole.by_ref().zip(groups.by_ref()) {
                out.copy_from_slice(&group[..width]);
            }
            let rest = whole.into_remainder();
            rest.copy_from_slice(&groups.next().unwrap_or_default()[..rest.len()]);
        }
    }
}

fn lanes<S: Simd, T: Float>(_: S) -> usize {
    Lanes::<S, T>::LEN
}

#[inline(always)]
fn load_pair<S: Simd, T: Float>(simd: S, values: &[T]) -> Pair<S, T> {
    let width = Lanes::<S, T>::LEN;
    let (re, im) = (&values[..width], &values[width..2 * width]);
    [Lanes::<S, T>::from_slice(simd, re), Lanes::<S, T>::from_slice(simd, im)]
}

#[inline(always)]
fn to_tile<S: Simd, T: Float>(block: &[Pair<S, T>], slots: &[usize], tile: &mut [T]) {
    let width = Lanes::<S, T>::LEN;
    for part in 0..2 {
        let mut square: Square<S, T> = [block[0][0]; 16];
        for bin in 0..width {
            square[bin] = block[slots.get(bin).copied().unwrap_or(0)][part];
        }
        transpose::<S, T>(&mut square);
        for row in 0..width {
            square[row].store_slice(&mut tile[(2 * row + part) * width..][..width]);
        }
    }
}

#[inline(always)]
fn from_tile<S: Simd, T: Float>(simd: S, tile: &[T], slots: &[usize], block: &mut [Pair<S, T>]) {
    let width = Lanes::<S, T>::LEN;
    for part in 0..2 {
        let mut square: Square<S, T> = [block[0][0]; 16];
        for row in 0..width {
            square[row] =
                Lanes::<S, T>::from_slice(simd, &tile[(2 * row + part) * width..][..width]);
        }
        transpose::<S, T>(&mut square);
        for (bin, &vector) in square[..width].iter().enumerate() {
            if let Some(&slot) = slots.get(bin) {
                block[slot][part] = vector;
            }
        }
    }
}
