//! Cuts a stack along its chunks, and joins the answers into whole rows again.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Port, Ports};
use wcflow_io::hdf5::Dataset;

use super::{Product, SeriesBlock};

/// The bytes that a block and its answers aim at on the host.
const BLOCK: usize = 16 << 20;
/// The most that whole chunks may take, and the aim for a device, which needs many pixels at once.
const LARGEST_BLOCK: usize = 128 << 20;
/// The bytes of series in a joined block, which later nodes should find in cache.
const JOINED_BLOCK: usize = 2 << 20;

/// Rows and columns of an image.
pub(crate) type Part = [Range<usize>; 2];

/// What decides how a stack is cut.
pub(crate) struct Tiling<'a> {
    /// The datasets that are read; the first matters most.
    pub rasters: Vec<&'a Dataset>,
    pub pixel_bytes: usize,
    pub block_rows: Option<NonZeroUsize>,
    pub narrow: Narrow,
}

/// When a block may be narrower than the image.
#[derive(Clone, Copy)]
pub(crate) enum Narrow {
    Never,
    /// Only to keep chunks whole, since joining tiles costs a copy.
    IfTooLarge,
    /// Whenever that brings it to the usual size, which pays before many nodes.
    IfLarge,
}

/// `0..len` in pieces of `step`.
pub(crate) fn pieces(len: usize, step: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    (0..len).step_by(step).map(move |start| start..len.min(start.saturating_add(step)))
}

/// Bands of whole chunks if those fit, and otherwise of equal parts of a chunk.
fn bands(
    length: usize,
    chunk: usize,
    row_bytes: usize,
    aim: usize,
    asked: Option<usize>,
) -> Vec<Range<usize>> {
    let chunk = chunk.min(length);
    let band = asked.unwrap_or(chunk * (aim / (chunk * row_bytes)).max(1)).min(length);
    let rows = asked.unwrap_or(band.div_ceil(band.div_ceil((LARGEST_BLOCK / row_bytes).max(1))));
    let parts = |start: usize| {
        let end = length.min(start + band);
        (start..end).step_by(rows).map(move |first| first..end.min(first.saturating_add(rows)))
    };
    (0..length).step_by(band).flat_map(parts).collect()
}

impl Tiling<'_> {
    /// The first raster's chunk along an axis, or another's that is a few of those.
    fn chunk(&self, axis: usize) -> Option<usize> {
        let len = self.rasters[0].shape()[axis];
        let first = self.rasters[0].chunk()?[axis].min(len);
        let others = self.rasters.iter().filter_map(|raster| Some(raster.chunk()?[axis]));
        others.filter(|own| own % first == 0 && own / first <= 2).chain([first]).max()
    }

    /// The parts, band after band.
    pub fn parts(&self, cx: &Context) -> Vec<Part> {
        let shape = self.rasters[0].shape();
        let (length, width) = (shape[1], shape[2]);
        let aim = if cx.graph_uses_device() { LARGEST_BLOCK } else { BLOCK };
        let chunk_rows = self.chunk(1).unwrap_or(1);
        let mut columns = width;
        let widest = match self.narrow {
            Narrow::Never => usize::MAX,
            Narrow::IfTooLarge => LARGEST_BLOCK,
            Narrow::IfLarge => aim,
        };
        if self.block_rows.is_none() && chunk_rows * width * self.pixel_bytes > widest {
            let chunk = self.chunk(2).unwrap_or(width);
            let chunk_bytes = chunk_rows * chunk * self.pixel_bytes;
            columns = width.min(chunk * (aim / chunk_bytes).max(1));
        }
        let asked = self.block_rows.map(usize::from);
        let bands = bands(length, chunk_rows, columns * self.pixel_bytes, aim, asked);
        let across =
            |rows: Range<usize>| pieces(width, columns).map(move |own| [rows.clone(), own]);
        bands.into_iter().flat_map(across).collect()
    }
}

/// Joins the answers for tiles that lie side by side, and gives blocks of whole rows.
#[derive(Deserialize, JsonSchema)]
pub struct JoinTiles {
    /// The blocks of the band that is being filled.
    #[serde(skip)]
    blocks: Vec<Unfinished>,
    /// What the next tile must start at.
    #[serde(skip)]
    column: usize,
}

/// A block that has only its first columns.
struct Unfinished {
    product: Product,
    layers: [Array; 4],
}

/// Room for some whole rows of what a tile has part of.
fn widened(tile: &Array, image: [usize; 2]) -> Result<Array> {
    let [leading @ .., _, _] = tile.shape() else { return Ok(tile.clone()) };
    Array::blank(tile.dtype(), &[leading, &image].concat())
}

/// Copies a tile's rows from `row` on into a block's columns from `column` on.
fn paste(block: &mut Array, tile: &Array, [row, column]: [usize; 2]) -> Result<()> {
    let (&[.., rows, width], &[.., tile_rows, tile_width]) = (block.shape(), tile.shape()) else {
        return Ok(());
    };
    let size = tile.dtype().size();
    let images = block.bytes_mut()?.chunks_mut(rows * width * size);
    for (image, own) in images.zip(tile.bytes().chunks(tile_rows * tile_width * size)) {
        for (line, own) in
            image.chunks_mut(width * size).zip(own.chunks(tile_width * size).skip(row))
        {
            line[column * size..][..own.len()].copy_from_slice(own);
        }
    }
    Ok(())
}

impl Unfinished {
    /// For some rows of the band that starts with this tile.
    fn new(tile: &SeriesBlock, rows: Range<usize>) -> Result<Self> {
        let mut product = (*tile.product).clone();
        let image = [rows.len(), product.shape[1]];
        product.own.part = [rows, 0..image[1]];
        product.own.wanted = 0;
        product.own.observed = None;
        for (_, map) in &mut product.own.maps {
            *map = widened(map, image)?;
        }
        let [series, quality, count, covariance] =
            tile.layers.each_ref().map(|layer| widened(layer.host()?, image));
        Ok(Self { product, layers: [series?, quality?, count?, covariance?] })
    }

    fn add(&mut self, tile: &SeriesBlock) -> Result<()> {
        let own = &mut self.product.own;
        let given = &tile.product.own;
        let corner = [own.part[0].start - given.part[0].start, given.part[1].start];
        // The count of the whole band goes with its first block.
        own.wanted += if corner[0] == 0 { given.wanted } else { 0 };
        for ((_, map), (_, part)) in own.maps.iter_mut().zip(&given.maps) {
            paste(map, part, corner)?;
        }
        for (layer, part) in self.layers.iter_mut().zip(&tile.layers) {
            paste(layer, part.host()?, corner)?;
        }
        Ok(())
    }
}

impl Node for JoinTiles {
    fn ports(&self) -> Ports {
        Ports { inputs: vec![Port::of::<SeriesBlock>()], outputs: vec![Port::of::<SeriesBlock>()] }
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn call(&mut self, mut inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let tile: SeriesBlock = inputs.remove(0).take()?;
        if !tile.product.is_tile() {
            out.send(0, tile);
            return Ok(());
        }
        let [rows, columns] = tile.product.own.part.clone();
        let width = tile.product.shape[1];
        let row_bytes = size_of::<f32>() * width * tile.product.dates.len();
        let is_in_band =
            self.blocks.first().is_none_or(|own| own.product.own.part[0].start == rows.start);
        ensure!(
            is_in_band && columns.start == self.column,
            "the tile of rows {rows:?} and columns {columns:?} is out of order"
        );
        if self.blocks.is_empty() {
            for own in pieces(rows.len(), JOINED_BLOCK.div_ceil(row_bytes)) {
                self.blocks
                    .push(Unfinished::new(&tile, rows.start + own.start..rows.start + own.end)?);
            }
        }
        cx.collect(&mut self.blocks, |block| block.add(&tile))
            .into_iter()
            .collect::<Result<()>>()?;
        self.column = columns.end % width;
        if self.column == 0 {
            for Unfinished { product, layers } in self.blocks.drain(..) {
                let first = product.own.part[0].start;
                out.send(
                    0,
                    SeriesBlock::placed(layers.map(Tensor::from), first, Arc::new(product)),
                );
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Outbox, _: &Context) -> Result<()> {
        ensure!(self.blocks.is_empty(), "the tiles ended before the last column");
        Ok(())
    }
}
