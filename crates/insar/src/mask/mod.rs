//! The `mask` layer of NISAR's InSAR products.

mod exceptions;
mod kernel;
mod rounding;
mod rslc;
mod sink;
mod source;
mod swaths;

use std::sync::Arc;

pub use kernel::mask;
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
    /// Azimuth offsets, range offsets (float32 or float64) and the reference's exceptions (uint8),
    /// each at the mask's pixels; then the secondary's exceptions on the `reached` lines.
    /// Exceptions that an image lacks are [absent](crate::absent).
    pub layers: [Tensor; 4],
    /// Where the rows belong.
    pub place: Option<Place>,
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
    /// The shape of its part of the mask, once the layers are found to agree with it.
    pub fn shape(&self) -> Result<[usize; 2]> {
        let shape = [self.rows.len(), self.grid.columns.len()];
        let window = [self.reached.len(), self.grid.secondary.samples()];
        for (index, layer) in self.layers.iter().enumerate() {
            let expected = if index == 3 { window } else { shape };
            let fits = layer.shape() == expected || (index >= 2 && layer.size() == 0);
            ensure!(fits, "layer {index} has shape {:?}; expected {expected:?}", layer.shape());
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
