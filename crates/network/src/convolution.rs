//! A convolution's weights, as a model has them and as the kernels read them.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use wcflow_core::prelude::*;
use xxhash_rust::xxh3::xxh3_128;

use crate::rows::{Floats, panel};
use crate::winograd;

/// With fewer inputs, Winograd's transforms cost more than they save.
const MIN_WINOGRAD_INPUTS: usize = 16;

/// A convolution with a stride of 1, over an image that has zeros round it.
pub struct Convolution {
    /// `(output, input, row, column)`.
    pub weights: Vec<f32>,
    /// One for each output.
    pub bias: Vec<f32>,
    /// The input's channels.
    pub inputs: usize,
    /// The rows and columns of the window.
    pub size: [usize; 2],
    /// Those of zeros on each side.
    pub padding: [usize; 2],
}

/// A convolution that is ready to run.
pub(crate) struct Kernel {
    /// `(output panel, place, input, output)`, for the places of the window or of its transform.
    pub weights: Arc<Floats>,
    /// Filled up to whole panels.
    pub bias: Vec<f32>,
    pub is_winograd: bool,
    /// What negative results are multiplied by, if a rectifier follows.
    pub slope: Option<f32>,
}

/// The reordered weights of one model, which its networks for images of any size share.
#[derive(Default)]
pub struct Kernels(HashMap<(u128, [usize; 3]), Arc<Floats>>);

impl Convolution {
    /// Takes in a factor and an offset for each output.
    pub(crate) fn fold(&mut self, factors: &[[f32; 2]]) {
        let per_output = self.weights.len() / self.bias.len();
        let outputs = self.weights.chunks_mut(per_output).zip(&mut self.bias);
        for ((weights, bias), &[factor, offset]) in outputs.zip(factors) {
            weights.iter_mut().for_each(|weight| *weight *= factor);
            *bias = *bias * factor + offset;
        }
    }

    /// The rows of an input of this height that some output rows need.
    pub(crate) fn reach(&self, rows: &Range<usize>, height: usize) -> Range<usize> {
        let ends = [rows.start, rows.end + self.size[0] - 1];
        let [start, end] = ends.map(|row| row.saturating_sub(self.padding[0]).min(height));
        start..end
    }

    fn is_winograd(&self) -> bool {
        self.size == [3, 3] && self.inputs >= MIN_WINOGRAD_INPUTS
    }

    fn reordered(&self, cx: &Context) -> Result<Floats> {
        let panel = panel();
        let window = self.size[0] * self.size[1];
        let places = if self.is_winograd() { winograd::PLACES } else { window };
        let per_panel = places * self.inputs * panel;
        let mut all = Floats::new(self.bias.len().div_ceil(panel) * per_panel)?;
        let panels =
            all.chunks_mut(per_panel).zip(self.weights.chunks(panel * self.inputs * window));
        cx.for_each(panels, |(out, weights)| {
            // `(place, output)`; outputs beyond the last stay 0.
            let mut own = vec![0.0; window * panel];
            let mut transformed = vec![0.0; places * panel];
            for input in 0..self.inputs {
                for (output, weights) in weights.chunks(self.inputs * window).enumerate() {
                    for (place, &weight) in weights[input * window..][..window].iter().enumerate() {
                        own[place * panel + output] = weight;
                    }
                }
                match self.is_winograd() {
                    true => winograd::transform_weights(&own, &mut transformed),
                    false => transformed.copy_from_slice(&own),
                }
                for (place, values) in transformed.chunks(panel).enumerate() {
                    out[(place * self.inputs + input) * panel..][..panel].copy_from_slice(values);
                }
            }
        });
        Ok(all)
    }

    /// Gives up the weights for their kernel.
    pub(crate) fn prepare(
        &mut self,
        slope: Option<f32>,
        known: &mut Kernels,
        cx: &Context,
    ) -> Result<Kernel> {
        let key = (
            xxh3_128(bytemuck::cast_slice(&self.weights)),
            [self.inputs, self.size[0], self.size[1]],
        );
        let weights = match known.0.get(&key) {
            Some(weights) => weights.clone(),
            None => Arc::new(self.reordered(cx)?),
        };
        known.0.insert(key, weights.clone());
        self.weights = Vec::new();
        let mut bias = self.bias.clone();
        bias.resize(bias.len().next_multiple_of(panel()), 0.0);
        Ok(Kernel { weights, bias, is_winograd: self.is_winograd(), slope })
    }
}
