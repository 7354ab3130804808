//! The mask of a block, a short piece of a row at a time.
//!
//! Offsets are small beside a sub-swath, so most pieces land inside one and need no table look-up.

use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::rounding::{self, Offsets};
use super::{Grid, OffsetBlock};

const PIECE: usize = 256;

struct Kernel<'a> {
    grid: &'a Grid,
    /// The reference sample of each column, as an integer and as a float.
    samples: Vec<i32>,
    whole_columns: Vec<f64>,
    azimuth: Offsets<'a>,
    range: Offsets<'a>,
    reference_exceptions: &'a [u8],
    secondary_exceptions: &'a [u8],
    first_reached: usize,
    slots: Vec<i32>,
}

impl Kernel<'_> {
    /// Fills one row, whose first pixel is `start` in the block.
    #[inline(always)]
    fn row(&self, index: f64, start: usize, out: &mut [u32]) {
        let Grid { reference, secondary, columns } = self.grid;
        let Ok(line) = usize::try_from(rounding::reference(index, reference.lines())) else {
            return out.fill(0);
        };
        let (height, width) = (secondary.lines(), secondary.samples());
        let (whole_row, row) = ([line as f64; PIECE], [index; PIECE]);
        let (mut lines, mut samples, mut numbers) = ([0; PIECE], [0; PIECE], [0; PIECE]);
        for (out, column) in out.chunks_mut(PIECE).zip((0..).step_by(PIECE)) {
            let (len, at) = (out.len(), start + column);
            let (lines, samples) = (&mut lines[..len], &mut samples[..len]);
            let (numbers, own) = (&mut numbers[..len], &self.samples[column..][..len]);
            reference.on_line(line, own, out);

            let bases = &self.whole_columns[column..];
            let down = self.azimuth.pixels(
                at,
                &whole_row,
                #[inline(always)]
                |y| rounding::for_swath(y, height),
                lines,
            );
            let across = self.range.pixels(
                at,
                bases,
                #[inline(always)]
                |x| rounding::for_swath(x, width),
                samples,
            );
            match (down.len() <= PIECE)
                .then(
                    #[inline(always)]
                    || secondary.uniform(down, across),
                )
                .flatten()
            {
                Some(number) => numbers.fill(number),
                None => secondary.scattered(lines, samples, numbers),
            }
            for k in 0..len {
                out[k] = 10 * out[k] + if lines[k] | samples[k] >= 0 { numbers[k] } else { 0 };
            }

            if !self.secondary_exceptions.is_empty() {
                let bases = &columns[column..];
                self.azimuth.pixels(
                    at,
                    &row,
                    #[inline(always)]
                    |y| rounding::for_exception(y, height),
                    lines,
                );
                self.range.pixels(
                    at,
                    bases,
                    #[inline(always)]
                    |x| rounding::for_exception(x, width),
                    samples,
                );
                for k in 0..len {
                    out[k] |= u32::from(self.exception(lines[k], samples[k]).unwrap_or(0)) << 8;
                }
            }
            let exceptions = self.reference_exceptions.get(at..).unwrap_or_default();
            for (out, &bits) in out.iter_mut().zip(exceptions) {
                *out |= u32::from(bits) << 16;
            }
            for (out, &sample) in out.iter_mut().zip(own) {
                *out = if sample >= 0 { *out } else { 0 };
            }
        }
    }

    #[inline(always)]
    fn exception(&self, line: i32, sample: i32) -> Option<u8> {
        let slot = *self.slots.get((line as usize).wrapping_sub(self.first_reached))?;
        let (slot, sample) = (usize::try_from(slot).ok()?, usize::try_from(sample).ok()?);
        self.secondary_exceptions.get(slot * self.grid.secondary.samples() + sample).copied()
    }
}

/// The mask of a block on the host.
pub fn mask(block: &OffsetBlock, cx: &Context) -> Result<Array> {
    let shape @ [_, width] = block.shape()?;
    let (grid, [azimuth, range, reference, secondary]) = (&*block.grid, &block.layers);
    let (mut samples, mut whole_columns) = (vec![0; width], vec![0.0; width]);
    vectorized(
        #[inline(always)]
        || {
            for ((sample, whole), &v) in
                samples.iter_mut().zip(&mut whole_columns).zip(&grid.columns)
            {
                (*sample, *whole) = (rounding::reference(v, grid.reference.samples()), v.trunc());
            }
        },
    );
    let (first_reached, slots) = block.slots();
    let kernel = Kernel {
        grid,
        samples,
        whole_columns,
        azimuth: Offsets::of(azimuth.host()?)?,
        range: Offsets::of(range.host()?)?,
        reference_exceptions: reference.host()?.as_slice()?,
        secondary_exceptions: secondary.host()?.as_slice()?,
        first_reached,
        slots,
    };
    let mut out = Array::blank(DType::U32, &shape)?;
    cx.for_chunks(out.make_mut::<u32>()?, width, |first, rows| {
        vectorized(
            #[inline(always)]
            || {
                for (out, row) in rows.chunks_mut(width).zip(first..) {
                    kernel.row(block.rows[row], row * width, out);
                }
            },
        )
    });
    Ok(out)
}
