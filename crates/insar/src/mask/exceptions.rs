//! Lines of an exception mask, which can be gigabytes, read a band of chunks at a time.

use std::collections::VecDeque;

use wcflow_core::prelude::*;
use wcflow_core::vectorized;
use wcflow_io::hdf5::Dataset;

use super::rounding::{self, Offsets};

/// Enough for blocks that straddle two bands while stray offsets reach a third.
const BANDS_KEPT: usize = 3;
/// A band has at least this many lines, and a row that spans no more is taken to reach them all.
const FEW_LINES: usize = 64;

pub(super) struct Exceptions {
    dataset: Dataset,
    band: usize,
    /// By number; the last used comes last.
    kept: VecDeque<(usize, Array)>,
}

impl Exceptions {
    /// Takes a dataset of integers with two axes.
    pub fn new(dataset: Dataset) -> Self {
        let chunk = dataset.chunk().map_or(1, |chunk| chunk[0]);
        Self { dataset, band: FEW_LINES.next_multiple_of(chunk), kept: VecDeque::new() }
    }

    fn band(&mut self, number: usize, cx: &Context) -> Result<Array> {
        let known = self.kept.iter().position(|kept| kept.0 == number);
        let band = match known.and_then(|index| self.kept.remove(index)) {
            Some((_, band)) => band,
            None => {
                self.kept.drain(..(self.kept.len() + 1).saturating_sub(BANDS_KEPT));
                let shape = self.dataset.shape();
                let start = number * self.band;
                let slab = [start..shape[0].min(start + self.band), 0..shape[1]];
                // The cast keeps the low 8 bits.
                self.dataset.read_slab(&slab, cx)?.cast(DType::U8, cx)?
            }
        };
        self.kept.push_back((number, band.clone()));
        Ok(band)
    }

    /// These lines, in this order, as uint8.
    pub fn lines(&mut self, lines: &[usize], cx: &Context) -> Result<Array> {
        let samples = self.dataset.shape()[1];
        let height = self.band;
        let mut out = Array::blank(DType::U8, &[lines.len(), samples])?;
        let mut rows: Vec<_> = lines.iter().zip(out.bytes_mut()?.chunks_mut(samples)).collect();
        rows.sort_by_key(|row| row.0);
        for rows in rows.chunk_by_mut(|a, b| a.0 / height == b.0 / height) {
            let band = self.band(rows[0].0 / height, cx)?;
            for (line, row) in rows {
                row.copy_from_slice(&band.bytes()[*line % height * samples..][..samples]);
            }
        }
        Ok(out)
    }
}

/// Ascending, the lines of a secondary image of `height` lines that these rows' offsets reach.
pub(super) fn reached(
    rows: &[f64],
    azimuth: &Array,
    height: usize,
    cx: &Context,
) -> Result<Vec<usize>> {
    let offsets = Offsets::of(azimuth)?;
    let width = azimuth.shape()[1];
    let of_row = |(row, &index): (usize, &f64)| {
        let bases = vec![index; width];
        let mut lines = vec![0; width];
        let span = vectorized(
            #[inline(always)]
            || offsets.pixels(row * width, &bases, rounding::for_exception, height, &mut lines),
        );
        if span.len() <= FEW_LINES {
            return span.collect();
        }
        let mut hit = vec![false; span.len()];
        lines.iter().filter(|&&y| y >= 0).for_each(|&y| hit[y as usize - span.start] = true);
        span.zip(hit).filter_map(|(line, hit)| hit.then_some(line)).collect::<Vec<_>>()
    };
    let mut lines = cx.collect(rows.iter().enumerate(), of_row).concat();
    lines.sort_unstable();
    lines.dedup();
    Ok(lines)
}
