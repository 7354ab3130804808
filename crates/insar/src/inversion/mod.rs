//! From a network of interferograms to a time series, pixel by pixel, by weighted least squares.

pub(crate) mod attributes;
mod batch;
mod coherence;
mod covariance;
mod date_residuals;
mod elimination;
mod exact;
mod kernel;
mod l1;
mod lanes;
mod median;
pub(crate) mod network;
mod problem;
pub(crate) mod product;
pub(crate) mod reader;
mod rules;
pub(crate) mod settings;
pub(crate) mod sink;
mod source;
pub(crate) mod stack;
pub(crate) mod template;
pub(crate) mod tiles;
mod weights;

use std::sync::Arc;

pub use date_residuals::DateResiduals;
pub use elimination::{Pattern, Step};
pub use exact::{CUTOFF, exact};
pub use kernel::invert;
pub use network::Network;
pub use problem::Problem;
pub use product::Product;
pub use rules::{Covariance, Mask, Rules};
pub use sink::TimeSeriesSink;
pub use source::IfgramStackSource;
pub use tiles::JoinTiles;
use wcflow_core::prelude::*;
use wcflow_core::{Data, Place};
pub use weights::Weighting;

use crate::shapes::require_shape;

/// Some rows of a stack.
#[derive(Clone)]
pub struct StackBlock {
    /// What to solve.
    pub problem: Arc<Problem>,
    /// The fields of [`StackLayers`], in order; [`StackBlock::named`] gives them by name.
    pub layers: [Tensor; 4],
    /// The reference pixel's number in the block, if it is there.
    pub reference_pixel: Option<usize>,
    /// The first row's number in the stack.
    pub first_row: usize,
    /// What the output files need besides the rasters.
    pub product: Arc<Product>,
}

/// The layers of a [`StackBlock`].
#[derive(Clone, Copy)]
pub struct StackLayers<'a> {
    /// float32 (pairs, rows, width).
    pub observations: &'a Tensor,
    /// What weights come from, in the same shape; [absent](crate::absent) if there are none.
    pub weight_source: &'a Tensor,
    /// The mask dataset, in the same shape; absent if there is none.
    pub mask: &'a Tensor,
    /// Whether to solve each pixel: bool (rows, width).
    pub wanted: &'a Tensor,
}

/// The answers for some rows.
#[derive(Clone)]
pub struct SeriesBlock {
    /// The time series (dates, rows, width), the quality and the count (rows, width), and the
    /// covariance (dates, dates, rows, width) unless [absent](crate::absent); all float32.
    pub layers: [Tensor; 4],
    /// What the output files need besides the rasters.
    pub product: Arc<Product>,
}

macro_rules! data {
    ($($block:ty, $kind:literal;)*) => {$(
        impl Data for $block {
            const KIND: &str = $kind;

            fn tensors_mut(&mut self) -> &mut [Tensor] {
                &mut self.layers
            }

            fn bytes(&self) -> usize {
                self.layers.iter().map(Tensor::size).sum()
            }
        }
    )*};
}

data! {
    StackBlock, "block of interferograms";
    SeriesBlock, "block of time series";
}

impl StackBlock {
    /// Its layers, by name.
    pub fn named(&self) -> StackLayers<'_> {
        let [observations, weight_source, mask, wanted] = &self.layers;
        StackLayers { observations, weight_source, mask, wanted }
    }

    /// Its rows and width, once the layers are found to agree with the problem.
    pub fn shape(&self) -> Result<[usize; 2]> {
        let layers = self.named();
        let &[rows, width] = layers.wanted.shape() else {
            bail!("the wanted pixels have shape {:?}; expected 2 axes", layers.wanted.shape())
        };
        let rules = self.problem.rules();
        let expected = [self.problem.network().pairs().len(), rows, width];
        require_shape("observations", layers.observations, &expected)?;
        if rules.uses_weights() {
            require_shape("weights", layers.weight_source, &expected)?;
        }
        if rules.mask != Mask::None {
            require_shape("mask's values", layers.mask, &expected)?;
        }
        let inside = self.reference_pixel.is_none_or(|pixel| pixel < rows * width);
        ensure!(inside, "the reference pixel is outside the block");
        Ok([rows, width])
    }

    /// The block of answers with these layers, each told its place.
    pub fn answer(self, layers: [impl Into<Tensor>; 4]) -> SeriesBlock {
        SeriesBlock::placed(layers.map(Into::into), self.first_row, self.product)
    }
}

impl SeriesBlock {
    /// Tells each layer its place, unless the block is a tile, which has none along one axis.
    fn placed(mut layers: [Tensor; 4], start: usize, product: Arc<Product>) -> Self {
        let total = product.shape[0];
        for layer in &mut layers {
            let axis = layer.shape().len().checked_sub(2).filter(|_| !product.is_tile());
            layer.place = axis.map(|axis| Place { axis, start, total });
        }
        Self { layers, product }
    }
}

/// Solves each pixel's network of interferograms for its displacement at every date.
///
/// Takes the blocks of an `IfgramStackSource`. That has the options, which decide what is read.
#[derive(Deserialize, JsonSchema)]
pub struct Inversion {}

impl Map for Inversion {
    type In = StackBlock;
    type Out = SeriesBlock;

    fn map(&mut self, block: StackBlock, cx: &Context) -> Result<SeriesBlock> {
        let layers = invert(&block, cx)?;
        Ok(block.answer(layers))
    }
}
