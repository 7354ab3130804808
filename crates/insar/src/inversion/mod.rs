//! From a network of interferograms to a time series, pixel by pixel, by weighted least squares.

mod attributes;
mod batch;
mod coherence;
mod covariance;
mod elimination;
mod exact;
mod kernel;
mod lanes;
mod median;
mod network;
mod problem;
mod product;
mod rules;
mod settings;
mod sink;
mod source;
mod stack;
mod template;
mod weights;

use std::sync::Arc;

pub use elimination::{Pattern, Step};
pub use exact::{CUTOFF, exact};
pub use kernel::invert;
pub use network::Network;
pub use problem::Problem;
pub use product::Product;
pub use rules::{Covariance, Mask, Rules};
pub use sink::TimeSeriesSink;
pub use source::IfgramStackSource;
use wcflow_core::prelude::*;
use wcflow_core::{Data, Place};
pub use weights::Weighting;

/// Some rows of a stack.
#[derive(Clone)]
pub struct StackBlock {
    /// What to solve.
    pub problem: Arc<Problem>,
    /// The observations, the values that weights come from and those of the mask dataset, each
    /// float32 (pairs, rows, width); then whether to solve each pixel, bool (rows, width).
    /// The middle two are [absent](crate::absent) unless the rules use them.
    pub layers: [Tensor; 4],
    /// The reference pixel's number in the block, if it is there.
    pub reference_pixel: Option<usize>,
    /// The first row's number in the stack.
    pub first_row: usize,
    /// What the output files need besides the rasters.
    pub product: Arc<Product>,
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
    /// Its rows and width, once the layers are found to agree with the problem.
    pub fn shape(&self) -> Result<[usize; 2]> {
        let &[rows, width] = self.layers[3].shape() else {
            bail!("layer 3 has shape {:?}; expected 2 axes", self.layers[3].shape())
        };
        let rules = self.problem.rules();
        let expected = [self.problem.network().pairs().len(), rows, width];
        let used = [true, rules.uses_weights(), rules.mask != Mask::None];
        for (index, layer) in self.layers[..3].iter().enumerate() {
            let fits = layer.shape() == expected || !used[index];
            ensure!(fits, "layer {index} has shape {:?}; expected {expected:?}", layer.shape());
        }
        let inside = self.reference_pixel.is_none_or(|pixel| pixel < rows * width);
        ensure!(inside, "the reference pixel is outside the block");
        Ok([rows, width])
    }

    /// The block of answers with these layers, each told its place.
    pub fn answer(self, layers: [impl Into<Tensor>; 4]) -> SeriesBlock {
        let start = self.first_row;
        let total = self.product.shape[0];
        let layers = layers.map(|layer| {
            let mut layer: Tensor = layer.into();
            layer.place =
                layer.shape().len().checked_sub(2).map(|axis| Place { axis, start, total });
            layer
        });
        SeriesBlock { layers, product: self.product }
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
