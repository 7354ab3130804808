//! Which sub-swath each pixel of an image is in.

use std::ops::Range;

use wcflow_core::prelude::*;

/// The most lines of a table that are worth searching for its extremes.
const MAX_LINES: usize = 256;
/// The pixels that are looked up together or not at all.
const RUN: usize = 32;

/// One sub-swath's samples on every line, cut to the image.
struct Table {
    starts: Vec<i32>,
    ends: Vec<i32>,
}

/// An image's size and sub-swaths.
pub struct Swaths {
    lines: usize,
    samples: usize,
    tables: Vec<Table>,
}

#[inline(always)]
fn extremes(values: &[i32]) -> (i32, i32) {
    let mut least = i32::MAX;
    let mut most = 0;
    for &value in values {
        least = least.min(value);
        most = most.max(value);
    }
    (least, most)
}

#[inline(always)]
fn meets(held: &Range<i32>, samples: &Range<usize>) -> bool {
    (held.start as usize) < samples.end && samples.start < held.end as usize
}

impl Table {
    /// Samples that it has on all of these lines, and a range round those that it has on any.
    #[inline(always)]
    fn bounds(&self, lines: Range<usize>) -> [Range<i32>; 2] {
        if lines.len() > MAX_LINES {
            return [0..0, 0..i32::MAX];
        }
        let (first_start, last_start) = extremes(&self.starts[lines.clone()]);
        let (first_end, last_end) = extremes(&self.ends[lines]);
        [last_start..first_end, first_start..last_end]
    }
}

impl Swaths {
    /// The most sub-swaths, since each image has one decimal digit.
    pub const MAX_COUNT: usize = 9;
    #[doc(hidden)]
    pub const MOST: usize = Self::MAX_COUNT;

    /// Takes each sub-swath's `[start, end)` on every line. One without a table has all the rest.
    pub fn new(lines: usize, samples: usize, tables: &[Option<Vec<[i64; 2]>>]) -> Result<Self> {
        let fits = |len| (1..i32::MAX as usize).contains(&len);
        ensure!(fits(lines) && fits(samples), "an image cannot have {lines} x {samples} pixels");
        ensure!(tables.len() <= Self::MAX_COUNT, "{} sub-swaths are too many", tables.len());
        let mut own = Vec::new();
        for table in tables {
            let Some(table) = table else {
                own.push(Table { starts: vec![0; lines], ends: vec![samples as i32; lines] });
                break;
            };
            ensure!(table.len() == lines, "a table has {} lines; expected {lines}", table.len());
            let cut = |bounds: &[i64; 2]| bounds.map(|at| at.clamp(0, samples as i64) as i32);
            let (starts, ends) = table.iter().map(cut).map(<(i32, i32)>::from).unzip();
            own.push(Table { starts, ends });
        }
        Ok(Self { lines, samples, tables: own })
    }

    /// The number of lines.
    pub fn lines(&self) -> usize {
        self.lines
    }

    /// The number of samples.
    pub fn samples(&self) -> usize {
        self.samples
    }

    /// Each sub-swath's starts and ends, by line. The first that holds a sample has it.
    pub fn tables(&self) -> impl DoubleEndedIterator<Item = [&[i32]; 2]> + ExactSizeIterator {
        self.tables.iter().map(|table| [&table.starts[..], &table.ends[..]])
    }

    /// The number that a whole box of pixels has, if the tables' extremes prove there is one.
    #[inline(always)]
    pub(super) fn uniform(&self, lines: Range<usize>, samples: Range<usize>) -> Option<u32> {
        if lines.is_empty() || samples.is_empty() {
            return Some(0);
        }
        for (table, number) in self.tables.iter().zip(1..) {
            let [always, ever] = table.bounds(lines.clone());
            if always.start as usize <= samples.start && samples.end <= always.end as usize {
                return Some(number);
            }
            if meets(&ever, &samples) {
                return None;
            }
        }
        Some(0)
    }

    /// The numbers of samples on one line; a negative sample is outside.
    #[inline(always)]
    pub(super) fn on_line(&self, line: usize, samples: &[i32], out: &mut [u32]) {
        // A minimum, since a choice between old and new becomes a slow masked store on AVX2.
        out.fill(u32::MAX);
        for (index, table) in self.tables.iter().enumerate() {
            let start = table.starts[line];
            let end = table.ends[line];
            for (out, &sample) in out.iter_mut().zip(samples) {
                let outside = ((sample - start) | (end - 1 - sample)) >> 31;
                *out = (*out).min(index as u32 | outside as u32);
            }
        }
        out.iter_mut().for_each(|out| *out = out.wrapping_add(1));
    }

    /// The numbers of any pixels within a box; unspecified where a pixel is negative.
    #[inline(always)]
    pub(super) fn scattered(&self, reach: [Range<usize>; 2], pixels: [&[i32]; 2], out: &mut [u32]) {
        let [down, across] = reach;
        let [lines, samples] = pixels;
        out.fill(0);
        if down.is_empty() || across.is_empty() {
            return;
        }
        for (index, table) in self.tables.iter().enumerate().rev() {
            let starts = &table.starts[..self.lines];
            let ends = &table.ends[..self.lines];
            let [always, ever] = table.bounds(down.clone());
            if !meets(&ever, &across) {
                continue;
            }
            let runs = out.chunks_mut(RUN).zip(lines.chunks(RUN)).zip(samples.chunks(RUN));
            // Only a run at the table's ragged edge needs a look-up for each pixel.
            for ((out, lines), samples) in runs {
                let mut all = true;
                let mut any = false;
                for &sample in samples {
                    all &= (always.start <= sample) & (sample < always.end);
                    any |= (ever.start <= sample) & (sample < ever.end);
                }
                if all {
                    out.fill(index as u32 + 1);
                } else if any {
                    for ((out, &line), &sample) in out.iter_mut().zip(lines).zip(samples) {
                        let line = (line as usize).min(self.lines - 1);
                        let holds = (starts[line] <= sample) & (sample < ends[line]);
                        *out = std::hint::select_unpredictable(holds, index as u32 + 1, *out);
                    }
                }
            }
        }
    }
}
