//! Grows regions of interest from seeds, in units of each channel's noise.

use std::ops::Range;

use wcflow_array::median::median;
use wcflow_array::metadata::Relabel;
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::baseline::Outside;
use super::masked::{masked_rows, masked_samples};
use super::noise::{jitter, median_magnitude};
use super::regions::{Growth, Limits, candidates, regions};
use super::{image_shape, samples};
use crate::require_positive;

/// One search, which replaces the regions of the search before it.
#[derive(Deserialize, JsonSchema)]
pub struct Pass {
    /// The time over which the baseline is averaged, outside the regions found so far. Signals
    /// much longer than this are found only if an earlier pass has found them.
    #[schemars(extend("x-usual" = crate::usual::duration()))]
    window: f64,
    /// A region must hold a sample so many standard deviations of the noise above the baseline.
    pub seed: f32,
    /// It extends over the neighbouring samples that are so many above.
    pub grow: f32,
}

/// Finds the regions of a deconvolved (channel, tick) image that hold charge, as a bool image.
///
/// A channel's noise is measured from its steps between neighbouring samples, which long signals
/// hardly change, and scaled to each pass's window by the median over channels.
#[derive(Deserialize, JsonSchema)]
pub struct RoiFinder {
    /// The searches, by falling window.
    pub passes: Vec<Pass>,
    /// The sample period.
    #[serde(default = "super::tick")]
    #[schemars(extend("x-usual" = crate::usual::tick()))]
    period: f64,
    /// The time added before and after each region, for the tails that lie under the noise.
    #[serde(default)]
    #[schemars(extend("x-usual" = crate::usual::duration().or_zero()))]
    margin: f64,
    /// The channels added on each side, likewise.
    #[serde(default)]
    pub channel_margin: u8,
    /// The most channels that a region grows across from a seed.
    #[serde(default = "reach")]
    pub reach: u8,
    /// How fast the baseline grows uncertain inside a region: the variance that one window's
    /// distance from known samples adds, over the noise's own. 0 suits white noise.
    #[serde(default)]
    pub wander: f32,
    /// The least that a channel's noise is taken to be, for an image with next to none.
    #[serde(default)]
    min_noise: f32,
    /// Whether the last channel neighbours the first.
    #[serde(default)]
    pub cyclic: bool,
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub relabel: Relabel,
}

fn reach() -> u8 {
    2
}

impl RoiFinder {
    /// A Gaussian's standard deviation over its median magnitude.
    pub const SIGMA_PER_MEDIAN: f32 = 1.4826;

    /// A pass's window in samples, on lines of length `len`.
    pub fn window(&self, pass: &Pass, len: usize) -> usize {
        samples(pass.window, self.period, len)
    }

    /// The margin in samples.
    pub fn margin(&self, len: usize) -> usize {
        ((self.margin / self.period).round() as usize).min(len)
    }

    /// How its candidates become regions, on lines of length `len`.
    #[doc(hidden)]
    pub fn growth(&self, len: usize) -> Growth {
        let Self { reach, channel_margin, cyclic, .. } = *self;
        Growth { reach, margin: self.margin(len), channel_margin, cyclic }
    }

    /// The key `min_noise`.
    #[doc(hidden)]
    pub fn min_noise(&self) -> f32 {
        self.min_noise
    }

    /// The input's masked samples, if any.
    #[doc(hidden)]
    pub fn masked(&self, input: &Tensor) -> Result<Option<Array>> {
        masked_samples(input, self.period)
    }

    /// The regions of a float32 image.
    pub fn find(&self, image: &Array, cx: &Context) -> Result<Array> {
        self.find_beside(image, None, cx)
    }

    /// Likewise, with the noise measured beside the masked samples.
    fn find_beside(&self, image: &Array, masked: Option<&Array>, cx: &Context) -> Result<Array> {
        let mut found = Array::zeros(DType::Bool, image.shape())?;
        let rows = image.shape()[0];
        let len = image.shape()[1];
        if rows == 0 || len < 2 {
            return Ok(found);
        }
        let lines = image.as_slice::<f32>()?;
        let masked = masked_rows(masked, rows)?;
        let jitter = jitter(lines, &masked, cx);
        let mask = found.make_mut::<Bool>()?;
        let mut residual = Array::blank(DType::F32, image.shape())?;
        let residual = residual.make_mut::<f32>()?;
        for pass in &self.passes {
            let window = self.window(pass, len);
            let mut ratios = vec![0.0; rows];
            cx.for_each_init(
                residual.chunks_exact_mut(len).zip(&mut ratios).enumerate(),
                || (Outside::default(), Vec::new()),
                |(outside, scratch), (row, (out, ratio))| {
                    let mask = &mask[row * len..][..len];
                    *ratio = vectorized(
                        #[inline(always)]
                        || {
                            outside.residual(&lines[row * len..][..len], mask, window, out);
                            discount(out, mask, self.wander / window as f32);
                            median_magnitude(out.iter().copied(), masked[row], scratch)
                                / jitter[row]
                        },
                    );
                },
            );
            // A dead channel has no jitter, and so no say in the ratio.
            ratios.retain(|ratio| ratio.is_finite());
            let ratio = Self::SIGMA_PER_MEDIAN * median(&ratios, &mut Vec::new());

            let work = residual.chunks_exact(len).zip(mask.chunks_exact_mut(len)).zip(&jitter);
            let runs = cx.collect(work, |((line, above), jitter)| {
                let noise = (ratio * jitter).clamp(self.min_noise, f32::INFINITY);
                let limits =
                    Limits { seed: pass.seed * noise, grow: pass.grow * noise, share: 0.0 };
                vectorized(
                    #[inline(always)]
                    || candidates(line, limits, above),
                )
            });
            self.growth(len).paint(runs, 0.0, mask, cx);
        }
        Ok(found)
    }
}

/// Scales residuals inside regions by the uncertainty of their baseline, so that a slow swell of
/// noise, once taken for a region, does not vouch for itself. The variance of a random walk grows
/// by `rate` a sample, from each end where it is known.
#[inline(always)]
fn discount(residual: &mut [f32], mask: &[Bool], rate: f32) {
    for Range { start, end } in regions(mask) {
        let from_left = f32::from(start > 0);
        let from_right = f32::from(end < mask.len());
        for (k, x) in residual[start..end].iter_mut().enumerate() {
            let precision = from_left / (k + 1) as f32 + from_right / (end - start - k) as f32;
            *x /= (1.0 + rate / precision.max(1.0 / mask.len() as f32)).sqrt();
        }
    }
}

impl Map for RoiFinder {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        ensure!(!self.passes.is_empty(), "key \"passes\" is []; expected at least one");
        ensure!(self.wander >= 0.0, "key \"wander\" is {}; expected 0 or more", self.wander);
        ensure!(self.margin >= 0.0, "key \"margin\" is {}; expected 0 or more", self.margin);
        for (index, &Pass { window, seed, grow }) in self.passes.iter().enumerate() {
            require_positive(&format!("passes[{index}].window"), window)?;
            ensure!(
                0.0 < grow && grow <= seed,
                "passes[{index}] has seed {seed} and grow {grow}; expected 0 < grow <= seed"
            );
        }
        require_positive("period", self.period)
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        image_shape(&input)?;
        let masked = self.masked(&input)?;
        let find =
            |image: Array| self.find_beside(&image.cast(DType::F32, cx)?, masked.as_ref(), cx);
        self.relabel.apply(input.map_host(find)?)
    }
}
