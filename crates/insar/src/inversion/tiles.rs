//! Cuts a stack along its chunks, and joins the answers into whole rows again.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Port, Ports};
use wcflow_io::hdf5::Dataset;

use super::SeriesBlock;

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
    pub may_be_narrow: bool,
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
        if self.may_be_narrow && self.block_rows.is_none() {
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
    /// The tiles so far of one band.
    #[serde(skip)]
    tiles: Vec<SeriesBlock>,
}

/// Some rows of arrays that lie side by side along their last axis.
fn side_by_side(tiles: &[&Array], rows: &Range<usize>) -> Result<Array> {
    let [leading @ .., height, _] = tiles[0].shape() else { return Ok(tiles[0].clone()) };
    let width = tiles.iter().map(|tile| tile.shape()[leading.len() + 1]).sum();
    let mut joined = Array::blank(tiles[0].dtype(), &[leading, &[rows.len(), width]].concat())?;
    let images: usize = leading.iter().product();
    let mut rest = joined.bytes_mut()?;
    for line in (0..images).flat_map(|image| rows.clone().map(move |row| image * height + row)) {
        for tile in tiles {
            let len = tile.bytes().len() / (images * height);
            let to = rest.split_off_mut(..len).context("the tiles differ in shape")?;
            to.copy_from_slice(&tile.bytes()[line * len..][..len]);
        }
    }
    Ok(joined)
}

/// The block for some rows of a band, counted from the band's first.
fn joined(tiles: &[SeriesBlock], rows: Range<usize>) -> Result<SeriesBlock> {
    let mut product = (*tiles[0].product).clone();
    let first = product.own.part[0].start + rows.start;
    product.own.part = [first..first + rows.len(), 0..product.shape[1]];
    // The count of the whole band goes with its first block.
    let counted = tiles.iter().filter(|_| rows.start == 0);
    product.own.wanted = counted.map(|tile| tile.product.own.wanted).sum();
    product.own.observed = None;
    for (index, (_, map)) in product.own.maps.iter_mut().enumerate() {
        let maps: Vec<_> = tiles.iter().map(|tile| &tile.product.own.maps[index].1).collect();
        *map = side_by_side(&maps, &rows)?;
    }
    let mut layers = tiles[0].layers.clone();
    for (index, layer) in layers.iter_mut().enumerate() {
        let parts = tiles.iter().map(|tile| tile.layers[index].host());
        *layer = side_by_side(&parts.collect::<Result<Vec<_>>>()?, &rows)?.into();
    }
    Ok(SeriesBlock::placed(layers, first, Arc::new(product)))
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
        let before = self.tiles.last().map(|last| &last.product.own.part);
        let is_next = before.map_or(columns.start == 0, |[own_rows, own_columns]| {
            *own_rows == rows && own_columns.end == columns.start
        });
        ensure!(is_next, "the tile of rows {rows:?} and columns {columns:?} is out of order");
        self.tiles.push(tile);
        if columns.end == width {
            let tiles = std::mem::take(&mut self.tiles);
            let cuts = pieces(rows.len(), JOINED_BLOCK.div_ceil(row_bytes));
            for block in cx.collect(cuts, |rows| joined(&tiles, rows)) {
                out.send(0, block?);
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Outbox, _: &Context) -> Result<()> {
        ensure!(self.tiles.is_empty(), "the tiles ended before the last column");
        Ok(())
    }
}
