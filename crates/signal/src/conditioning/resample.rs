//! Brings a frame to another sample period.

use std::f64::consts::PI;
use std::ops::Range;

use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use crate::frame::{Block, Frame};
use crate::usual;

/// Output samples that are summed together, one in each SIMD lane.
const LANES: usize = 16;
/// The zeros of the interpolating sinc on each side.
const LOBES: f64 = 8.0;
/// Ticks that differ by a greater factor are taken for a wrong unit.
const MAX_RATIO: f64 = 10.0;

/// Resamples the traces of a frame whose tick is not `period`, by windowed-sinc interpolation.
///
/// Samples keep their values and their times, and masks their times. A tick that is not positive,
/// or is over 10 times from `period`, is an error.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ResampleFrame {
    /// The sample period to give.
    #[schemars(extend("x-usual" = usual::tick()))]
    period: f64,
    #[serde(skip)]
    last_tick: f64,
}

/// The weights for [`LANES`] outputs: lane `i` of `taps[k]` multiplies input `start + i + k`.
struct Chunk {
    start: isize,
    taps: Vec<[f32; LANES]>,
}

/// The Lanczos kernel.
fn weight(distance: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (PI * x).sin() / (PI * x) };
    if distance.abs() < LOBES { sinc(distance) * sinc(distance / LOBES) } else { 0.0 }
}

impl Chunk {
    /// For outputs that lie `step` input samples apart, from the input position `first`.
    fn new(first: f64, step: f64) -> Self {
        // A wider kernel takes out what slower sampling cannot hold.
        let width = step.max(1.0);
        let slip = (step - 1.0) * (LANES - 1) as f64;
        let start = (first + slip.min(0.0) - LOBES * width).ceil() as isize;
        let end = (first + slip.max(0.0) + LOBES * width).floor() as isize;
        let mut taps = vec![[0.0; LANES]; (end - start + 1) as usize];
        for lane in 0..LANES {
            let centre = first + (step - 1.0) * lane as f64;
            let weights: Vec<_> =
                (start..=end).map(|at| weight((at as f64 - centre) / width)).collect();
            let total: f64 = weights.iter().sum();
            taps.iter_mut()
                .zip(weights)
                .for_each(|(tap, weight)| tap[lane] = (weight / total) as f32);
        }
        Self { start, taps }
    }

    /// `padded` is a trace with `margin` more samples at each end.
    #[inline(always)]
    fn apply(&self, padded: &[f32], margin: usize, out: &mut [f32]) {
        let inputs = padded[margin.wrapping_add_signed(self.start)..].windows(LANES);
        let mut sums = [0.0; LANES];
        for (tap, input) in self.taps.iter().zip(inputs) {
            (0..LANES).for_each(|lane| sums[lane] += tap[lane] * input[lane]);
        }
        out.copy_from_slice(&sums[..out.len()]);
    }
}

/// The new ticks that lie within these old ones, when a new tick is `step` old ones.
fn ticks_within(old: Range<i64>, step: f64) -> Range<i64> {
    const ROUNDING: f64 = 1e-6;
    let start = (old.start as f64 / step - ROUNDING).ceil() as i64;
    start..start.max((old.end as f64 / step + ROUNDING).floor() as i64)
}

fn resample(block: &mut Block, step: f64, cx: &Context) -> Result<()> {
    let ticks = ticks_within(block.ticks(), step);
    let old_len = block.samples.shape()[1];
    let len = (ticks.end - ticks.start) as usize;
    let mut samples = Array::blank(DType::F32, &[block.channels.len(), len])?;
    if !samples.is_empty() {
        let position =
            |index: usize| (ticks.start + index as i64) as f64 * step - block.tbin as f64;
        let chunks = cx.collect((0..len).step_by(LANES), |index| Chunk::new(position(index), step));
        let margin = 2 * LANES + ((LOBES + LANES as f64) * step.max(1.0)) as usize;
        let traces = block.samples.as_slice::<f32>()?.chunks_exact(old_len);
        let rows = traces.zip(samples.make_mut::<f32>()?.chunks_exact_mut(len));
        cx.for_each_init(rows, Vec::new, |padded, (trace, out)| {
            padded.clear();
            padded.resize(margin, trace[0]);
            padded.extend(trace);
            padded.resize(old_len + 2 * margin, trace[old_len - 1]);
            vectorized(
                #[inline(always)]
                || {
                    for (chunk, out) in chunks.iter().zip(out.chunks_mut(LANES)) {
                        chunk.apply(padded, margin, out);
                    }
                },
            );
        });
    }
    block.samples = samples;
    block.tbin = ticks.start.try_into().context("the first tick is not a 32-bit integer")?;
    Ok(())
}

impl Map for ResampleFrame {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        crate::require_positive("period", self.period)
    }

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let tick = frame.require_tick()?;
        let period = self.period;
        let step = period / tick;
        // A tick may have been stored as float32.
        if (step - 1.0).abs() < 1e-6 {
            return Ok(frame);
        }
        ensure!(
            (1.0 / MAX_RATIO..=MAX_RATIO).contains(&step),
            "event {} has the tick {tick:?} ns, too far from {period} ns to be resampled. If the \
             file's unit is another, give the tick with --set FrameSource.tick=NS",
            frame.ident
        );
        if tick != self.last_tick {
            cx.notice(format_args!("resampling from a tick of {tick} ns to {period} ns"));
            self.last_tick = tick;
        }
        for block in &mut frame.blocks {
            resample(block, step, cx)?;
        }
        frame.rescale_masks(step);
        Ok(Frame { tick: period, ..frame })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pulse_keeps_its_values_and_its_time() {
        let pulse = |time: f64| 900.0 + 100.0 * (-0.5 * ((time - 150e3) / 2500.0).powi(2)).exp();
        for (tick, tbin, len, want) in [
            (512.0, 0, 500, 0..512),
            (512.0, -7, 501, -7..505),
            (1000.0, 100, 100, 200..400),
            (100.0, 3, 2500, 1..500),
            (4000.0, 0, 1, 0..8),
            (50.0, 0, 3, 0..0),
        ] {
            let values: Vec<_> =
                (0..len).map(|k| pulse(f64::from(tbin + k) * tick) as f32).collect();
            let samples = Array::from_slice(&[1, values.len()], &values).unwrap();
            let block =
                Block { tag: String::new(), channels: vec![0], tbin, samples, summary: None };
            let mut frame = Frame { tick, blocks: vec![block], ..Frame::default() };
            frame.masks.insert("bad".into(), vec![[0, 125, 251]]);
            let mut node = ResampleFrame { period: 500.0, last_tick: 0.0 };
            let frame = Context::standalone(1, |cx| node.map(frame, cx)).unwrap();
            assert_eq!(frame.tick, 500.0);
            assert_eq!(frame.blocks[0].ticks(), want.clone());
            for (index, got) in want.zip(frame.blocks[0].samples.as_slice::<f32>().unwrap()) {
                let error = f64::from(*got) - pulse(index as f64 * 500.0);
                assert!(error.abs() < 0.2, "tick {tick}, sample {index}: off by {error}");
            }
            assert!(tick != 512.0 || frame.masks["bad"] == [[0, 128, 258]]);
        }
    }
}
