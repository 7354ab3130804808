//! The `mask` layer of NISAR's InSAR products.

mod exceptions;
mod kernel;
mod product;
mod rounding;
mod rslc;
mod sink;
mod source;
mod swaths;

use std::sync::Arc;

use crate::shapes::require_shape;
pub use kernel::mask;
pub use product::ProductMaskSink;
pub use sink::MaskSink;
pub use source::OffsetSource;
pub use swaths::Swaths;
use wcflow_core::prelude::*;
use wcflow_core::{Data, Place};

/// What all blocks of a mask share.
pub struct Grid {
    /// The reference image.
    pub reference: Swaths,
    /// The secondary image.
    pub secondary: Swaths,
    /// The range index of each column of the mask.
    pub columns: Vec<f64>,
}

/// What some rows of the mask are made from.
#[derive(Clone)]
pub struct OffsetBlock {
    /// The two images and the columns.
    pub grid: Arc<Grid>,
    /// The azimuth index of each row.
    pub rows: Vec<f64>,
    /// Ascending, the secondary lines that the rows' offsets may lead to.
    pub reached: Vec<usize>,
    /// The fields of [`OffsetLayers`], in order; [`OffsetBlock::named`] gives them by name.
    pub layers: [Tensor; 4],
    /// Where the rows belong.
    pub place: Option<Place>,
}

/// The layers of an [`OffsetBlock`].
#[derive(Clone, Copy)]
pub struct OffsetLayers<'a> {
    /// At the mask's pixels, as float32 or float64.
    pub azimuth_offsets: &'a Tensor,
    /// Likewise.
    pub range_offsets: &'a Tensor,
    /// At the mask's pixels, as uint8; [absent](crate::absent) if the image has none.
    pub reference_exceptions: &'a Tensor,
    /// On the block's `reached` lines, as uint8; absent if the image has none.
    pub secondary_exceptions: &'a Tensor,
}

impl Data for OffsetBlock {
    const KIND: &str = "block of offsets";

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        &mut self.layers
    }

    fn bytes(&self) -> usize {
        self.layers.iter().map(Tensor::size).sum()
    }
}

impl OffsetBlock {
    /// Its layers, by name.
    pub fn named(&self) -> OffsetLayers<'_> {
        let [azimuth_offsets, range_offsets, reference_exceptions, secondary_exceptions] =
            &self.layers;
        OffsetLayers { azimuth_offsets, range_offsets, reference_exceptions, secondary_exceptions }
    }

    /// The shape of its part of the mask, once the layers are found to agree with it.
    pub fn shape(&self) -> Result<[usize; 2]> {
        let shape = [self.rows.len(), self.grid.columns.len()];
        let window = [self.reached.len(), self.grid.secondary.samples()];
        let layers = self.named();
        require_shape("azimuth offsets", layers.azimuth_offsets, &shape)?;
        require_shape("range offsets", layers.range_offsets, &shape)?;
        if layers.reference_exceptions.size() > 0 {
            require_shape("reference's exceptions", layers.reference_exceptions, &shape)?;
        }
        if layers.secondary_exceptions.size() > 0 {
            require_shape("secondary's exceptions", layers.secondary_exceptions, &window)?;
        }
        ensure!(self.reached.is_sorted(), "the lines reached are not in order");
        Ok(shape)
    }

    /// For each line from the first reached to the last, its row in the last layer, or -1.
    pub fn slots(&self) -> (usize, Vec<i32>) {
        let first = self.reached.first().copied().unwrap_or(0);
        let mut slots = vec![-1; self.reached.last().map_or(0, |last| last + 1 - first)];
        self.reached.iter().zip(0..).for_each(|(line, slot)| slots[line - first] = slot);
        (first, slots)
    }
}

/// Gives each pixel its sub-swath and its input-data exceptions in both images, as uint32.
///
/// Takes the blocks of an `OffsetSource`.
#[derive(Deserialize, JsonSchema)]
pub struct InsarMask {}

impl Map for InsarMask {
    type In = OffsetBlock;
    type Out = Tensor;

    fn map(&mut self, block: OffsetBlock, cx: &Context) -> Result<Tensor> {
        let mut out = Tensor::from(mask(&block, cx)?);
        out.place = block.place;
        Ok(out)
    }
}
