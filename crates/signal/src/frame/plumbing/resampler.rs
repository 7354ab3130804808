//! Wire-Cell's Resampler of frames.

use wcflow_array::fft::{Form, Framing, filter_lines, resample_lines};
use wcflow_core::prelude::*;

use crate::frame::Frame;

/// The most samples that are added to make a trace's new length whole.
const MAX_PADDING: usize = 100_000;

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Padding {
    #[default]
    Zero,
    First,
    Last,
    Linear,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Sizing {
    #[default]
    Duration,
    Padded,
}

/// Brings a frame to another tick by cutting or padding each trace's spectrum.
///
/// It is Wire-Cell's `Resampler`: an entry of that type with the key `period` is of this one.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FrameResampler {
    /// The tick to give.
    #[schemars(extend("x-usual" = crate::usual::tick()))]
    period: f64,
    /// What a trace is padded with until its new length is whole: `zero` by default, its `first`
    /// or `last` sample, or a `linear` way from the last to the first.
    #[serde(default)]
    time_pad: Padding,
    /// With `duration`, the default, the result is cut to the input's; with `padded` it is not.
    #[serde(default)]
    time_sizing: Sizing,
}

impl FrameResampler {
    fn pad(&self, samples: &Array, padded: usize) -> Result<Array> {
        let len = samples.shape()[1];
        let mut out = Array::blank(DType::F32, &[samples.shape()[0], padded])?;
        let rows = out.make_mut::<f32>()?.chunks_exact_mut(padded);
        for (row, trace) in rows.zip(samples.as_slice::<f32>()?.chunks_exact(len)) {
            let [first, last] = [trace[0], trace[len - 1]];
            row[..len].copy_from_slice(trace);
            for (index, sample) in row[len..].iter_mut().enumerate() {
                *sample = match self.time_pad {
                    Padding::Zero => 0.0,
                    Padding::First => first,
                    Padding::Last => last,
                    Padding::Linear => last + index as f32 * (first - last) / (padded - len) as f32,
                };
            }
        }
        Ok(out)
    }

    fn resample(&self, samples: &Array, tick: f64, cx: &Context) -> Result<Array> {
        let len = samples.shape()[1];
        let new_length = |len: usize| len as f64 * tick / self.period;
        let is_whole =
            |len: &usize| (new_length(*len) - new_length(*len).round().max(1.0)).abs() < 1e-6;
        let padded = (len..len + MAX_PADDING).find(is_whole);
        let padded = padded.with_context(|| {
            format!("the ticks {tick} and {} have no simple ratio", self.period)
        })?;
        let output = new_length(padded).round() as usize;

        let gains: Vec<_> =
            (0..=padded / 2).map(|bin| f64::from(2 * bin < padded.min(output))).collect();
        let framing = Framing::plain(padded, padded, padded);
        let lines = filter_lines(
            &self.pad(samples, padded)?,
            Form::Samples,
            framing,
            [&[1.0], &gains],
            cx,
        )?;
        let lines = resample_lines(&lines, Framing { output, ..framing }, 1.0 / padded as f64, cx)?;
        let kept =
            if self.time_sizing == Sizing::Duration { new_length(len) as usize } else { output };
        lines.slice(1, 0..kept.min(output), cx)
    }
}

impl Map for FrameResampler {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        crate::require_positive("period", self.period)
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let tick = frame.require_tick()?;
        if tick == self.period {
            return Ok(frame);
        }
        let mut out = Frame { tick: self.period, masks: frame.masks.clone(), ..frame.header() };
        for group in frame.alias_groups() {
            let crate::frame::Block { tbin, samples, .. } = &group[0];
            ensure!(*tbin == 0, "event {}: traces start at tick {tbin}; expected 0", frame.ident);
            let samples = if samples.is_empty() {
                samples.clone()
            } else {
                self.resample(samples, tick, cx)?
            };
            for mut block in group.iter().cloned() {
                block.samples = samples.clone();
                out.blocks.push(block);
            }
        }
        out.rescale_masks(self.period / tick);
        Ok(out)
    }
}
