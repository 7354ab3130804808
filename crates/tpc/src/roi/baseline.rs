//! The baseline of a line, from its samples outside the regions of interest.

use std::ops::Range;

use wcflow_array::metadata::Relabel;
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::{image_shape, samples};
use crate::require_positive;

/// Running totals of the samples of one line that lie outside its regions.
#[derive(Default)]
pub(super) struct Outside {
    sums: Vec<f64>,
    counts: Vec<i32>,
}

impl Outside {
    /// Pads both ends by `window`, so that no window needs clamping.
    #[inline(always)]
    fn total(&mut self, line: &[f32], mask: &[Bool], window: usize) {
        let len = line.len() + 2 * window + 1;
        self.sums.resize(len, 0.0);
        self.counts.resize(len, 0);
        let (mut sum, mut count) = (0.0, 0);
        let totals = self.sums[window + 1..].iter_mut().zip(&mut self.counts[window + 1..]);
        for ((&x, inside), totals) in line.iter().zip(mask).zip(totals) {
            sum += if inside.get() { 0.0 } else { f64::from(x) };
            count += i32::from(!inside.get());
            (*totals.0, *totals.1) = (sum, count);
        }
        self.sums[len - window..].fill(sum);
        self.counts[len - window..].fill(count);
    }

    /// The mean of the `len` samples from padded place `start`.
    #[inline(always)]
    fn mean(&self, start: usize, len: usize) -> f32 {
        (self.sums[start + len] - self.sums[start]) as f32
            / (self.counts[start + len] - self.counts[start]) as f32
    }

    /// Writes each region less the straight line between the means of the windows on its two sides.
    #[inline(always)]
    fn bridge(&self, line: &[f32], mask: &[Bool], window: usize, out: &mut [f32]) {
        for Range { start, end } in regions(mask) {
            let left = (start > 0).then(|| self.mean(start, window));
            let right = (end < line.len()).then(|| self.mean(end + window, window));
            let (left, right) = (left.or(right).unwrap_or(0.0), right.or(left).unwrap_or(0.0));
            let slope = (right - left) / (end - start + 1) as f32;
            for (k, (y, x)) in out[start..end].iter_mut().zip(&line[start..]).enumerate() {
                *y = x - (left + slope * (k + 1) as f32);
            }
        }
    }

    /// Writes the whole line less its baseline. Outside regions that is the mean of the samples
    /// within `window` on either side.
    #[inline(always)]
    pub fn residual(&mut self, line: &[f32], mask: &[Bool], window: usize, out: &mut [f32]) {
        self.total(line, mask, window);
        let sums = self.sums.iter().zip(&self.sums[2 * window + 1..]);
        let counts = self.counts.iter().zip(&self.counts[2 * window + 1..]);
        for (((y, x), sums), counts) in out.iter_mut().zip(line).zip(sums).zip(counts) {
            *y = x - (sums.1 - sums.0) as f32 / (counts.1 - counts.0) as f32;
        }
        self.bridge(line, mask, window, out);
    }
}

/// The first place from `start` that is inside a region, or outside one.
#[inline(always)]
fn next(mask: &[Bool], start: usize, inside: bool) -> Option<usize> {
    let fits = |bit: &Bool| bit.get() == inside;
    let chunks = mask[start..].as_chunks::<32>().0.iter();
    let start = start
        + 32 * chunks
            .take_while(|chunk| !chunk.iter().fold(false, |any, bit| any | fits(bit)))
            .count();
    mask[start..].iter().position(fits).map(|index| start + index)
}

/// The runs of true.
#[inline(always)]
pub(super) fn regions(mask: &[Bool]) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = next(mask, end, true)?;
        end = next(mask, start, false).unwrap_or(mask.len());
        Some(start..end)
    })
}

/// Takes an image and its regions of interest, and gives the image inside them, less the straight
/// line between the mean levels on the two sides of each. Elsewhere the output is zero.
#[derive(Deserialize, JsonSchema)]
pub struct RoiBaseline {
    /// The time on each side of a region over which the level is averaged. It should be about the
    /// time over which the noise wanders by as much as it jitters.
    window: f64,
    /// The sample period.
    #[serde(default = "super::tick")]
    period: f64,
    /// Whether negative samples are set to zero.
    #[serde(default)]
    pub remove_negative: bool,
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub relabel: Relabel,
}

impl RoiBaseline {
    /// Checks the image and the mask, and gives the window in samples.
    pub fn window(&self, image: &Tensor, mask: &Tensor) -> Result<usize> {
        let shape = image_shape(image)?;
        ensure!(
            mask.shape() == shape,
            "the image has shape {shape:?}, but the mask {:?}",
            mask.shape()
        );
        Ok(samples(self.window, self.period, shape[1]))
    }

    fn apply(&self, image: Array, mask: &Array, window: usize, cx: &Context) -> Result<Array> {
        let (mut out, len) = (image, mask.shape()[1]);
        let (masks, floor) =
            (mask.as_slice::<Bool>()?, if self.remove_negative { 0.0 } else { f32::NEG_INFINITY });
        let lines =
            out.make_mut::<f32>()?.chunks_mut(8 * len.max(1)).zip(masks.chunks(8 * len.max(1)));
        cx.for_each_init(
            lines,
            || (Outside::default(), vec![0.0; len]),
            |(outside, charge), (lines, masks)| {
                vectorized(
                    #[inline(always)]
                    || {
                        for (line, mask) in lines.chunks_exact_mut(len).zip(masks.chunks_exact(len))
                        {
                            if next(mask, 0, true).is_some() {
                                outside.total(line, mask, window);
                                outside.bridge(line, mask, window, charge);
                            }
                            for ((y, &x), inside) in line.iter_mut().zip(charge.iter()).zip(mask) {
                                *y = if !inside.get() {
                                    0.0
                                } else if x < floor {
                                    floor
                                } else {
                                    x
                                };
                            }
                        }
                    },
                )
            },
        );
        Ok(out)
    }
}

impl Join for RoiBaseline {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        require_positive("window", self.window).and(require_positive("period", self.period))
    }

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, mut inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let (mask, image) = (inputs.remove(1), inputs.remove(0));
        let window = self.window(&image, &mask)?;
        let mask = mask.into_host()?.cast(DType::Bool, cx)?;
        self.relabel.apply(
            image.map_host(|image| self.apply(image.cast(DType::F32, cx)?, &mask, window, cx))?,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regions_are_bridged_between_the_means_beside_them() {
        let line = [9.0, 1.0, 3.0, 14.0, 16.0, 8.0, 20.0];
        let mask = [1, 0, 0, 1, 1, 0, 1].map(Bool);
        let mut out = [f32::NAN; 7];
        Outside::default().residual(&line, &mask, 2, &mut out);
        assert_eq!(out, [7.0, -1.0, 1.0, 10.0, 10.0, 0.0, 12.0]);
    }
}
