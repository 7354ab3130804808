//! Streams the offsets and exceptions under the mask's rows.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Extent, Place, Shard, ShardRange, with_types};
use wcflow_io::raster::Raster;

use super::exceptions::{self, Exceptions};
use super::product::{ProductGrid, ProductGroup};
use super::rslc::Rslc;
use super::{Grid, OffsetBlock, rounding};
use crate::absent;

/// Offsets per block: few enough to be still in cache when the next node reads them.
const BLOCK: usize = 1 << 18;
/// For a device: enough to hide the cost of a launch and of starting a copy.
const DEVICE_BLOCK: usize = 1 << 22;

#[derive(Clone, Copy, Debug, Default, Deserialize, JsonSchema)]
pub(super) enum Frequency {
    #[default]
    #[serde(alias = "a")]
    A,
    #[serde(alias = "b")]
    B,
}

/// Reads two RSLC files and the offsets between them, in blocks of rows for `InsarMask`.
#[derive(Deserialize, JsonSchema)]
pub struct OffsetSource {
    /// The reference RSLC file.
    reference: PathBuf,
    /// The secondary RSLC file.
    secondary: PathBuf,
    /// The raster of range offsets, with an ENVI or ISCE header beside it.
    range_offset: PathBuf,
    /// The raster of azimuth offsets, likewise.
    azimuth_offset: PathBuf,
    /// The frequency; `A` unless given.
    #[serde(default)]
    frequency: Frequency,
    /// Lines per row of the mask; 1 unless given.
    azimuth_looks: Option<NonZeroUsize>,
    /// Samples per column of the mask; 1 unless given.
    range_looks: Option<NonZeroUsize>,
    /// The reference line of each row, instead of looks.
    azimuth_indices: Option<Vec<f64>>,
    /// The reference sample of each column, instead of looks.
    range_indices: Option<Vec<f64>>,
    /// An RIFG, RUNW or ROFF file whose grid the mask has, instead of looks and indices.
    product: Option<PathBuf>,
    /// Which of that product's grids; `interferogram` unless given.
    #[serde(default)]
    product_group: ProductGroup,
    /// Rows per block; chosen from the width unless given. It never changes the result.
    block_rows: Option<NonZeroUsize>,
    #[serde(skip)]
    stream: Option<Stream>,
}

/// The keys that choose the indices of one axis.
struct Axis<'a> {
    name: &'a str,
    looks: usize,
    indices: Option<&'a [f64]>,
}

impl Axis<'_> {
    fn indices(
        &self,
        len: usize,
        file: &Path,
        centres: impl FnOnce(usize) -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let Self { name, looks, indices } = *self;
        ensure!(
            looks <= len,
            "key \"{name}_looks\" is {looks}, but {file:?} has only {len} pixels"
        );
        match indices {
            Some(indices) => Ok(indices.to_vec()),
            None if looks == 1 => Ok((0..len).map(|index| index as f64).collect()),
            None => centres(looks),
        }
    }
}

struct Stream {
    grid: Arc<Grid>,
    rows: Vec<f64>,
    /// The reference sample under each column, unless they are simply all samples.
    samples: Option<Vec<usize>>,
    /// Azimuth, then range.
    offsets: [Raster; 2],
    /// Reference, then secondary.
    exceptions: [Option<Exceptions>; 2],
    block_rows: usize,
    /// The rows still to give.
    left: Range<usize>,
}

/// The pixel under each index. The mask is 0 outside, so there any pixel will do.
fn pixels(indices: &[f64], len: usize) -> Vec<usize> {
    indices.iter().map(|&index| rounding::reference(index, len).max(0) as usize).collect()
}

impl Stream {
    fn at_columns(&self, lines: Array, cx: &Context) -> Result<Array> {
        let Some(samples) = &self.samples else { return Ok(lines) };
        let width = lines.shape()[1];
        let mut out = Array::blank(lines.dtype(), &[lines.shape()[0], samples.len()])?;
        with_types!(lines.dtype(), T => {
            let lines = lines.as_slice::<T>()?;
            cx.for_chunks(out.make_mut::<T>()?, samples.len(), |first, rows| {
                for (row, line) in rows.chunks_mut(samples.len()).zip(lines.chunks(width).skip(first)) {
                    row.iter_mut().zip(samples).for_each(|(out, &sample)| *out = line[sample]);
                }
            })
        }, "floats or bytes"; U8 u8, F32 f32, F64 f64);
        Ok(out)
    }

    fn block(&mut self, cx: &Context) -> Result<OffsetBlock> {
        let start = self.left.start;
        let total = self.rows.len();
        self.left.start = self.left.end.min(start.saturating_add(self.block_rows));
        let rows = self.rows[start..self.left.start].to_vec();
        let lines = pixels(&rows, self.grid.reference.lines());
        let azimuth = self.at_columns(self.offsets[0].read_lines(&lines, cx)?, cx)?;
        let range = self.at_columns(self.offsets[1].read_lines(&lines, cx)?, cx)?;
        let mut reference = absent(DType::U8)?;
        let mut secondary = absent(DType::U8)?;
        let mut reached = Vec::new();
        if let Some(exceptions) = &mut self.exceptions[0] {
            let whole = exceptions.lines(&lines, cx)?;
            reference = self.at_columns(whole, cx)?;
        }
        if let Some(exceptions) = &mut self.exceptions[1] {
            reached = exceptions::reached(&rows, &azimuth, self.grid.secondary.lines(), cx)?;
            secondary = exceptions.lines(&reached, cx)?;
        }
        let layers = [azimuth, range, reference, secondary].map(Tensor::from);
        let place = Some(Place { axis: 0, start, total });
        Ok(OffsetBlock { grid: self.grid.clone(), rows, reached, layers, place })
    }
}

impl OffsetSource {
    fn axes(&self) -> [Axis<'_>; 2] {
        [
            ("azimuth", self.azimuth_looks, &self.azimuth_indices),
            ("range", self.range_looks, &self.range_indices),
        ]
        .map(|(name, looks, indices)| Axis {
            name,
            looks: looks.map_or(1, NonZeroUsize::get),
            indices: indices.as_deref(),
        })
    }

    fn raster(&self, path: &Path, [lines, samples]: [usize; 2], cx: &Context) -> Result<Raster> {
        let raster = Raster::open(path, cx)?;
        let height = raster.header().lines;
        let width = raster.header().samples;
        ensure!(
            (height, width) == (lines, samples),
            "{path:?} has {height} lines of {width} samples, but {:?} has {lines} of {samples}",
            self.reference
        );
        Ok(raster)
    }
}

impl Source for OffsetSource {
    type Out = OffsetBlock;

    fn check(&self) -> Result<()> {
        for Axis { name, looks, indices } in self.axes() {
            ensure!(
                self.product.is_none() || (indices.is_none() && looks == 1),
                "key \"product\" gives the grid; leave out \"{name}_looks\" and \"{name}_indices\""
            );
            ensure!(indices != Some(&[]), "key \"{name}_indices\" is an empty list");
            ensure!(
                indices.is_none() || looks == 1,
                "key \"{name}_looks\" is {looks}, but key \"{name}_indices\" is given too"
            );
        }
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let frequency = format!("{:?}", self.frequency);
        let reference = Rslc::open(&self.reference, &frequency, cx)?;
        let secondary = Rslc::open(&self.secondary, &frequency, cx)?;
        let shape @ [lines, samples] = reference.shape();
        let [down, across] = self.axes();
        let [rows, columns] = match &self.product {
            Some(path) => {
                let grid = ProductGrid::read(path, self.frequency, self.product_group, cx)?;
                reference.indices_of(&grid, cx)?
            }
            None => [
                down.indices(lines, &self.reference, |n| reference.azimuth_centres(n, cx))?,
                across.indices(samples, &self.reference, |n| reference.range_centres(n))?,
            ],
        };
        let block = if cx.graph_uses_device() { DEVICE_BLOCK } else { BLOCK };
        let chosen = block.div_ceil(samples.max(columns.len()));
        self.stream = Some(Stream {
            left: 0..rows.len(),
            rows,
            samples: Some(pixels(&columns, samples))
                .filter(|own| !own.iter().copied().eq(0..samples)),
            grid: Arc::new(Grid {
                reference: reference.swaths(cx)?,
                secondary: secondary.swaths(cx)?,
                columns,
            }),
            offsets: [
                self.raster(&self.azimuth_offset, shape, cx)?,
                self.raster(&self.range_offset, shape, cx)?,
            ],
            exceptions: [reference.exceptions()?, secondary.exceptions()?],
            block_rows: self.block_rows.map_or(chosen, NonZeroUsize::get),
        });
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        let count = self.stream.as_ref().map(|own| own.left.len().div_ceil(own.block_rows));
        Some(Extent { unit: "blocks", count })
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let stream = self.stream.as_mut().context("not open")?;
        let share = shard.share(stream.rows.len());
        stream.left = share.range.clone();
        Ok(Some(share))
    }

    fn next(&mut self, cx: &Context) -> Result<Option<OffsetBlock>> {
        let stream = self.stream.as_mut().filter(|own| !own.left.is_empty());
        stream.map(|stream| stream.block(cx)).transpose()
    }
}
