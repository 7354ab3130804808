//! Filters on images: along rows, then across them, and back.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::prelude::*;
use ndarray::{ArrayViewMut3, Axis};
use wcflow_core::prelude::*;
use wcflow_core::simd::{prefetch, transpose};
use wcflow_core::{c64, with_simd};

use super::butterflies::mul;
use super::complex::ComplexFft;
use super::limits::{Faults, RangeCheck};
use super::rows::{RowFft, Rows, for_blocks};
use super::transpose::Square;
use super::{Columns, Float, Form, Framing, Lanes, Pair, zeros};

/// How many tiles early the next ones are asked for.
const AHEAD: usize = 2;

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
        let [height, len] = framing.map(|f| f.padded);
        let bins = framing[1].padded / 2 + 1;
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

    /// Filters one image. Refuses NaN in it, and a result that is out of range.
    pub fn apply(&self, image: Rows<T>, to: Form, out: &mut [T], cx: &Context) -> Result<()> {
        with_simd!(simd => self.run(simd, image, to, out, cx))
    }

    fn run<S: Simd>(
        &self,
        simd: S,
        image: Rows<T>,
        to: Form,
        out: &mut [T],
        cx: &Context,
    ) -> Result<()> {
        let width = Lanes::<S, T>::LEN;
        let rows = &self.rows;
        let faults = Faults::default();
        let tile = 2 * width * width;
        let groups = self.spectrum.shape()[0];
        let shape = [self.framing.input.max(self.framing.output).div_ceil(width), groups, tile];
        let mut tiles = Array::blank(T::DTYPE, &shape)?;
        let tiles = tiles.make_mut::<T>()?;

        let bands =
            image.values.chunks(width * rows.framing.input).zip(tiles.chunks_mut(groups * tile));
        for_blocks!(cx, simd, bands, rows.block(simd), |block, (values, band)| {
            rows.forward(simd, Rows { values, ..image }, block, &faults.nan);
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
            self.filter_column(simd, &mut tiles.collect::<Vec<_>>(), spectrum, column, &faults);
        });
        faults.check(T::DTYPE)?;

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
        Ok(())
    }

    #[inline(always)]
    fn filter_column<S: Simd>(
        &self,
        simd: S,
        tiles: &mut [&mut [T]],
        spectrum: &[T],
        column: &mut [Pair<S, T>],
        faults: &Faults,
    ) {
        let width = Lanes::<S, T>::LEN;
        let Framing { input, lead, padded, roll, output } = self.framing;
        column[..lead].fill(zeros::<S, T>(simd));
        for row in 0..input {
            let at = row % width * 2 * width;
            column[lead + row] = load_pair(simd, &tiles[row / width][at..]);
            // A column's tiles lie far apart, so no processor foresees them.
            for part in [0, width] {
                if let Some(tile) = tiles.get(row / width + AHEAD) {
                    prefetch(tile, at + part);
                }
            }
        }
        column[lead + input..].fill(zeros::<S, T>(simd));
        self.columns.iter().for_each(|fft| fft.run::<S, false>(simd, column));
        for (bin, gain) in column.iter_mut().zip(spectrum.chunks_exact(2 * width)) {
            *bin = mul::<S, T>(*bin, load_pair(simd, gain));
        }
        self.columns.iter().for_each(|fft| fft.run::<S, true>(simd, column));
        let source = |row: usize| if row < roll { row + padded - roll } else { row - roll };
        let mut range = RangeCheck::<S, T>::new(simd, self.rows.framing.padded);
        for row in 0..output {
            let [re, im] = if row < padded { column[source(row)] } else { zeros::<S, T>(simd) };
            range.add([re, im]);
            let place = &mut tiles[row / width][row % width * 2 * width..];
            re.store_slice(&mut place[..width]);
            im.store_slice(&mut place[width..2 * width]);
        }
        // Rows that are cut off count too, as their NaN does.
        for row in output..padded {
            range.add(column[source(row)]);
        }
        range.report(faults);
    }
}

/// Writes a band of tiles as rows of [`Form::Spectra`].
#[inline(always)]
fn pack<S: Simd, T: Float>(band: &[T], len: usize, out: &mut [T]) {
    let width = Lanes::<S, T>::LEN;
    let half = len / 2;
    let size = 2 * width * width;
    // A tile at a time, which reads the band in order.
    for (tile, bin) in band.chunks_exact(size).zip((0..).step_by(width)) {
        for (out, pair) in out.chunks_exact_mut(len).zip(tile.chunks_exact(2 * width)) {
            let (re, im) = pair.split_at(width);
            if bin > 0 && bin + width <= len - half {
                out[bin..][..width].copy_from_slice(re);
                out[half + bin..][..width].copy_from_slice(im);
                [bin, half + bin].iter().for_each(|at| prefetch(out, at + AHEAD * width));
                continue;
            }
            for (bin, (&re, &im)) in (bin..=half).zip(re.iter().zip(im)) {
                out[bin] = re;
                // Bin 0 has no imaginary part, nor has the last bin of an even length.
                if bin > 0 && half + bin < len {
                    out[half + bin] = im;
                }
            }
        }
    }
}

fn lanes<S: Simd, T: Float>(_: S) -> usize {
    Lanes::<S, T>::LEN
}

#[inline(always)]
fn load_pair<S: Simd, T: Float>(simd: S, values: &[T]) -> Pair<S, T> {
    let width = Lanes::<S, T>::LEN;
    let re = &values[..width];
    let im = &values[width..2 * width];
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
        transpose(&mut square);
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
        transpose(&mut square);
        for (bin, &vector) in square[..width].iter().enumerate() {
            if let Some(&slot) = slots.get(bin) {
                block[slot][part] = vector;
            }
        }
    }
}
