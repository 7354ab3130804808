//! Grows regions of interest from seeds, in units of each channel's noise.

use std::ops::Range;

use wcflow_array::median::median;
use wcflow_array::metadata::Relabel;
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::baseline::{Outside, regions};
use super::{image_shape, samples};
use crate::require_positive;

/// One search, which replaces the regions of the search before it.
#[derive(Deserialize, JsonSchema)]
pub struct Pass {
    /// The time over which the baseline is averaged, outside the regions found so far. Signals
    /// much longer than this are found only if an earlier pass has found them.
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
    period: f64,
    /// The time added before and after each region, for the tails that lie under the noise.
    #[serde(default)]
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

/// A half-open range of one channel's ticks.
type Run = (usize, usize);

/// A channel's runs above the lower limit, each with whether it is joined to a seed.
type Candidates = Vec<(Run, bool)>;

fn median_magnitude(values: impl Iterator<Item = f32>, scratch: &mut Vec<f32>) -> f32 {
    scratch.clear();
    scratch.extend(values.map(f32::abs));
    median(scratch, &mut Vec::new())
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

    /// The channels up to `distance` from one, itself included.
    fn near(&self, row: usize, distance: u8, rows: usize) -> impl Iterator<Item = usize> {
        let (rows, distance) = (rows as isize, distance as isize);
        let around = (-distance..=distance).map(move |step| row as isize + step);
        around
            .filter(move |row| self.cyclic || (0..rows).contains(row))
            .map(move |row| row.rem_euclid(rows) as usize)
    }

    /// Joins each run that shares a tick with a joined run of a neighbouring channel.
    fn grow(&self, rows: &mut [Candidates]) {
        let mut reached = Vec::new();
        for (row, runs) in rows.iter().enumerate() {
            for (index, &((start, end), _)) in runs.iter().enumerate().filter(|(_, run)| !run.1) {
                let touches = |other: usize| {
                    let from = rows[other].partition_point(|(run, _)| run.1 <= start);
                    rows[other][from..].iter().take_while(|(run, _)| run.0 < end).any(|run| run.1)
                };
                reached.extend(self.near(row, 1, rows.len()).any(touches).then_some((row, index)));
            }
        }
        reached.into_iter().for_each(|(row, index)| rows[row][index].1 = true);
    }

    /// The regions of a float32 image.
    pub fn find(&self, image: &Array, cx: &Context) -> Result<Array> {
        let mut found = Array::zeros(DType::Bool, image.shape())?;
        let (rows, len) = (image.shape()[0], image.shape()[1]);
        if rows == 0 || len < 2 {
            return Ok(found);
        }
        let (lines, mut residual) =
            (image.as_slice::<f32>()?, Array::blank(DType::F32, image.shape())?);
        let (mask, residual) = (found.make_mut::<Bool>()?, residual.make_mut::<f32>()?);
        let jitter = cx.collect(lines.chunks_exact(len), |line| {
            median_magnitude(
                line[1..].iter().zip(line).map(|(after, before)| after - before),
                &mut Vec::new(),
            )
        });
        for pass in &self.passes {
            let (window, mut ratios) = (self.window(pass, len), vec![0.0; rows]);
            let work = lines
                .chunks_exact(len)
                .zip(mask.chunks_exact(len))
                .zip(residual.chunks_exact_mut(len));
            cx.for_each_init(
                work.zip(&mut ratios).zip(&jitter),
                || (Outside::default(), Vec::new()),
                |(outside, scratch), ((((line, mask), out), ratio), jitter)| {
                    *ratio = vectorized(
                        #[inline(always)]
                        || {
                            outside.residual(line, mask, window, out);
                            discount(out, mask, self.wander / window as f32);
                            median_magnitude(out.iter().copied(), scratch) / jitter
                        },
                    );
                },
            );
            // A dead channel has no jitter, and so no say in the ratio.
            ratios.retain(|ratio| ratio.is_finite());
            let ratio = Self::SIGMA_PER_MEDIAN * median(&ratios, &mut Vec::new());

            let mut runs = cx.collect(
                residual.chunks_exact(len).zip(mask.chunks_exact_mut(len)).zip(&jitter),
                |((line, above), jitter)| {
                    vectorized(
                        #[inline(always)]
                        || {
                            candidates(
                                line,
                                [pass.seed, pass.grow].map(|count| count * (ratio * jitter)),
                                above,
                            )
                        },
                    )
                },
            );
            (0..self.reach).for_each(|_| self.grow(&mut runs));
            runs.iter_mut().for_each(|runs| runs.retain(|run| run.1));
            let margin = self.margin(len);
            cx.for_chunks(mask, len, |first, masks| {
                masks.fill(Bool(0));
                for (row, mask) in (first..).zip(masks.chunks_exact_mut(len)) {
                    for &((start, end), _) in
                        self.near(row, self.channel_margin, rows).flat_map(|row| &runs[row])
                    {
                        mask[start.saturating_sub(margin)..len.min(end + margin)].fill(Bool(1));
                    }
                }
            });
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
        let (from_left, from_right) = (f32::from(start > 0), f32::from(end < mask.len()));
        for (k, x) in residual[start..end].iter_mut().enumerate() {
            let precision = from_left / (k + 1) as f32 + from_right / (end - start - k) as f32;
            *x /= (1.0 + rate / precision.max(1.0 / mask.len() as f32)).sqrt();
        }
    }
}

#[inline(always)]
fn candidates(line: &[f32], [seed, grow]: [f32; 2], above: &mut [Bool]) -> Candidates {
    above.iter_mut().zip(line).for_each(|(bit, &x)| *bit = Bool::from(x > grow));
    let seeded = |run: Range<usize>| ((run.start, run.end), line[run].iter().any(|&x| x > seed));
    regions(above).map(seeded).collect()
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

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        image_shape(&input)?;
        self.relabel.apply(input.map_host(|image| self.find(&image.cast(DType::F32, cx)?, cx))?)
    }
}
