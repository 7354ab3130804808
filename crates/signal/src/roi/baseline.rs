//! The baseline of a line, from its samples outside the regions of interest.

use std::ops::Range;

use wcflow_array::all_finite;
use wcflow_array::metadata::Relabel;
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::regions::regions;
use super::{image_shape, samples};
use crate::require_positive;
use crate::response::{PlaneKind, ResponsePlane};

/// A straight line under one region, from the level before it to the level after it.
pub(super) struct Bridge {
    pub ticks: Range<usize>,
    pub left: f32,
    pub right: f32,
}

impl Bridge {
    /// A region at one end of a line is level with its other side.
    #[inline(always)]
    fn between(ticks: Range<usize>, left: Option<f32>, right: Option<f32>) -> Self {
        Self { ticks, left: left.or(right).unwrap_or(0.0), right: right.or(left).unwrap_or(0.0) }
    }

    /// Between the means of the samples outside any region, within `window` on each side.
    #[inline(always)]
    pub fn new(line: &[f32], mask: &[Bool], ticks: Range<usize>, window: usize) -> Self {
        let mean = |side: Range<usize>| {
            let mut sum = 0.0;
            let mut count = 0;
            for tick in side.filter(|&tick| !mask[tick].get()) {
                sum += f64::from(line[tick]);
                count += 1;
            }
            (count > 0).then(|| sum as f32 / count as f32)
        };
        let left = mean(ticks.start.saturating_sub(window)..ticks.start);
        let right = mean(ticks.end..line.len().min(ticks.end + window));
        Self::between(ticks, left, right)
    }

    /// Replaces each of the region's samples by `combine` of it and the line under it.
    #[inline(always)]
    pub fn apply(&self, line: &mut [f32], combine: impl Fn(f32, f32) -> f32) {
        let slope = (self.right - self.left) / (self.ticks.len() + 1) as f32;
        for (index, sample) in line[self.ticks.clone()].iter_mut().enumerate() {
            *sample = combine(*sample, self.left + slope * (index as i32 + 1) as f32);
        }
    }
}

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
        let mut sum = 0.0;
        let mut count = 0;
        let totals = self.sums[window + 1..].iter_mut().zip(&mut self.counts[window + 1..]);
        for ((&x, inside), totals) in line.iter().zip(mask).zip(totals) {
            sum += if inside.get() { 0.0 } else { f64::from(x) };
            count += i32::from(!inside.get());
            *totals.0 = sum;
            *totals.1 = count;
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

    /// Like [`Bridge::new`], from the totals of a line of `len` samples.
    #[inline(always)]
    fn bridge(&self, ticks: Range<usize>, window: usize, len: usize) -> Bridge {
        let left = (ticks.start > 0).then(|| self.mean(ticks.start, window));
        let right = (ticks.end < len).then(|| self.mean(ticks.end + window, window));
        Bridge::between(ticks, left, right)
    }

    /// Leaves of a line only its regions, each less its bridge and at least `floor`.
    #[inline(always)]
    fn cut_out(&mut self, line: &mut [f32], mask: &[Bool], window: usize, floor: f32) {
        if !all_finite(line) {
            line.fill(f32::NAN);
        }
        let runs: Vec<_> = regions(mask).collect();
        let mut bridges = Vec::with_capacity(runs.len());
        // Summing the windows one by one is quicker unless they cover the line.
        if 2 * window * runs.len() < line.len() {
            bridges.extend(runs.into_iter().map(|ticks| Bridge::new(line, mask, ticks, window)));
        } else {
            self.total(line, mask, window);
            bridges.extend(runs.into_iter().map(|ticks| self.bridge(ticks, window, line.len())));
        }
        let mut done = 0;
        for bridge in bridges {
            line[done..bridge.ticks.start].fill(0.0);
            bridge.apply(line, |x, level| if x - level < floor { floor } else { x - level });
            done = bridge.ticks.end;
        }
        line[done..].fill(0.0);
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
        for ticks in regions(mask) {
            out[ticks.clone()].copy_from_slice(&line[ticks.clone()]);
            self.bridge(ticks, window, line.len()).apply(out, |x, level| x - level);
        }
    }
}

/// Takes an image and its regions of interest, and gives the image inside them, less the straight
/// line between the mean levels on the two sides of each. Elsewhere the output is zero.
///
/// A channel with a sample that is not finite has NaN in all its regions.
#[derive(Deserialize, JsonSchema)]
pub struct RoiBaseline {
    /// The time on each side of a region over which the level is averaged. It should be about the
    /// time over which the noise wanders by as much as it jitters.
    #[schemars(extend("x-usual" = crate::usual::duration()))]
    window: f64,
    /// The image's plane, which chooses between that window and the next two.
    plane: Option<ResponsePlane>,
    /// The window for a plane that collects charge.
    #[schemars(extend("x-usual" = crate::usual::duration()))]
    collection_window: Option<f64>,
    /// The window for a plane behind the one that collects, whose signals are faint.
    #[schemars(extend("x-usual" = crate::usual::duration()))]
    faint_window: Option<f64>,
    /// The sample period.
    #[serde(default = "super::tick")]
    #[schemars(extend("x-usual" = crate::usual::tick()))]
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

    /// Like [`RoiBaseline::window`], with the key `plane` taken into account.
    #[doc(hidden)]
    pub fn window_by_plane(&self, image: &Tensor, mask: &Tensor, cx: &Context) -> Result<usize> {
        let usual = self.window(image, mask)?;
        let own = match ResponsePlane::kind(self.plane.as_ref(), cx)? {
            PlaneKind::Induction => None,
            PlaneKind::Collection => self.collection_window,
            PlaneKind::Faint => self.faint_window,
        };
        Ok(own.map_or(usual, |window| samples(window, self.period, image.shape()[1])))
    }

    fn apply(&self, image: Array, mask: &Array, window: usize, cx: &Context) -> Result<Array> {
        let mut out = image;
        let len = mask.shape()[1].max(1);
        let floor = if self.remove_negative { 0.0 } else { f32::NEG_INFINITY };
        let masks = mask.as_slice::<Bool>()?.chunks(8 * len);
        let blocks = out.make_mut::<f32>()?.chunks_mut(8 * len).zip(masks);
        cx.for_each_init(blocks, Outside::default, |outside, (lines, masks)| {
            for (line, mask) in lines.chunks_exact_mut(len).zip(masks.chunks_exact(len)) {
                vectorized(
                    #[inline(always)]
                    || outside.cut_out(line, mask, window, floor),
                );
            }
        });
        Ok(out)
    }
}

impl Join for RoiBaseline {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        if let Some(time) = self.collection_window {
            require_positive("collection_window", time)?;
        }
        if let Some(time) = self.faint_window {
            require_positive("faint_window", time)?;
        }
        require_positive("window", self.window)?;
        require_positive("period", self.period)
    }

    fn inputs(&self) -> usize {
        2
    }

    fn separability(&self, cut: &Cut) -> Separability {
        if cut.axis == 0 { cut.keeps_axis_of_all() } else { Separability::NeedsWhole }
    }

    fn join(&mut self, mut inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let mask = inputs.remove(1);
        let image = inputs.remove(0);
        let window = self.window_by_plane(&image, &mask, cx)?;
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
