//! The mask of a block, a short piece of a row at a time.
//!
//! Offsets are small beside a sub-swath, so most pieces land inside one and need no table look-up.

use std::ops::Range;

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
    /// The least and the greatest reference sample of each piece of a row, if all are inside.
    spans: Vec<Option<[usize; 2]>>,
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
        let Grid { reference, columns, .. } = self.grid;
        let Ok(line) = usize::try_from(rounding::reference(index, reference.lines())) else {
            return out.fill(0);
        };
        let whole_row = [line as f64; PIECE];
        let row = [index; PIECE];
        let mut lines = [0; PIECE];
        let mut samples = [0; PIECE];
        for (out, column) in out.chunks_mut(PIECE).zip((0..).step_by(PIECE)) {
            let len = out.len();
            let at = start + column;
            let lines = &mut lines[..len];
            let samples = &mut samples[..len];
            let own = &self.samples[column..][..len];
            let span = self.spans[column / PIECE];
            match self.uniform(line, span, at, len) {
                Some(digits) => out.fill(digits),
                None => {
                    reference.on_line(line, own, out);
                    let bases = [&whole_row[..], &self.whole_columns[column..]];
                    self.add_secondary(at, bases, [lines, samples], out);
                }
            }
            if !self.secondary_exceptions.is_empty() {
                self.add_exceptions(at, [&row, &columns[column..]], [lines, samples], out);
            }
            let exceptions = self.reference_exceptions.get(at..).unwrap_or_default();
            for (out, &bits) in out.iter_mut().zip(exceptions) {
                *out |= u32::from(bits) << 16;
            }
            if span.is_none() {
                out.iter_mut().zip(own).for_each(|(out, &sample)| *out &= !(sample >> 31) as u32);
            }
        }
    }

    /// Both digits of a piece, if its extreme offsets prove that they do not change along it.
    #[inline(always)]
    fn uniform(&self, line: usize, span: Option<[usize; 2]>, at: usize, len: usize) -> Option<u32> {
        let Grid { reference, secondary, .. } = self.grid;
        let span = span?;
        let own = reference.uniform(line..line + 1, span[0]..span[1] + 1)?;
        let reach = |bases: [usize; 2], [least, most]: [f64; 2], size: usize| {
            let pixel = |position| usize::try_from(rounding::for_swath(position, size)).ok();
            Some(pixel(bases[0] as f64 + least)?..pixel(bases[1] as f64 + most)? + 1)
        };
        let down = reach([line; 2], self.azimuth.extremes(at, len)?, secondary.lines())?;
        let across = reach(span, self.range.extremes(at, len)?, secondary.samples())?;
        Some(10 * own + secondary.uniform(down, across)?)
    }

    /// Fills the lines and the samples of the secondary that a piece's offsets lead to from
    /// `bases` by a rounding rule, and gives their ranges.
    #[inline(always)]
    fn follow(
        &self,
        at: usize,
        bases: [&[f64]; 2],
        rule: impl Fn(f64, usize) -> i32 + Copy,
        [lines, samples]: [&mut [i32]; 2],
    ) -> [Range<usize>; 2] {
        let secondary = &self.grid.secondary;
        [
            self.azimuth.pixels(at, bases[0], rule, secondary.lines(), lines),
            self.range.pixels(at, bases[1], rule, secondary.samples(), samples),
        ]
    }

    /// Turns the reference's numbers into both digits, pixel by pixel.
    #[inline(always)]
    fn add_secondary(
        &self,
        at: usize,
        bases: [&[f64]; 2],
        [lines, samples]: [&mut [i32]; 2],
        out: &mut [u32],
    ) {
        let secondary = &self.grid.secondary;
        let numbers = &mut [0; PIECE][..out.len()];
        let reach = self.follow(at, bases, rounding::for_swath, [lines, samples]);
        secondary.scattered(reach, [lines, samples], numbers);
        for k in 0..out.len() {
            out[k] = 10 * out[k] + if lines[k] | samples[k] >= 0 { numbers[k] } else { 0 };
        }
    }

    #[inline(always)]
    fn add_exceptions(
        &self,
        at: usize,
        bases: [&[f64]; 2],
        [lines, samples]: [&mut [i32]; 2],
        out: &mut [u32],
    ) {
        self.follow(at, bases, rounding::for_exception, [lines, samples]);
        for k in 0..out.len() {
            out[k] |= u32::from(self.exception(lines[k], samples[k]).unwrap_or(0)) << 8;
        }
    }

    #[inline(always)]
    fn exception(&self, line: i32, sample: i32) -> Option<u8> {
        let slot = *self.slots.get((line as usize).wrapping_sub(self.first_reached))?;
        let slot = usize::try_from(slot).ok()?;
        let sample = usize::try_from(sample).ok()?;
        self.secondary_exceptions.get(slot * self.grid.secondary.samples() + sample).copied()
    }
}

/// The mask of a block on the host.
pub fn mask(block: &OffsetBlock, cx: &Context) -> Result<Array> {
    let shape @ [_, width] = block.shape()?;
    let grid = &*block.grid;
    let [azimuth, range, reference, secondary] = &block.layers;
    let mut samples = vec![0; width];
    let mut whole_columns = vec![0.0; width];
    vectorized(
        #[inline(always)]
        || {
            for ((sample, whole), &v) in
                samples.iter_mut().zip(&mut whole_columns).zip(&grid.columns)
            {
                *sample = rounding::reference(v, grid.reference.samples());
                *whole = v.trunc();
            }
        },
    );
    let (first_reached, slots) = block.slots();
    let span = |piece: &[i32]| {
        let least = *piece.iter().min()?;
        let most = *piece.iter().max()?;
        Some([least.try_into().ok()?, most as usize])
    };
    let kernel = Kernel {
        grid,
        spans: samples.chunks(PIECE).map(span).collect(),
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
