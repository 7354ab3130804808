//! Takes the pedestal and its drift off each trace.

use std::ops::Range;

use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::saturation;
use super::statistics::{
    STRETCH, Stretch, between, joined, mean_of, median_of, median_rise, noise, ranked, stretches,
};
use crate::frame::{Frame, bad, channel_ranges, masked_columns};
use crate::geometry::Anode;
use crate::response::Field;

/// A piece with fewer stretches gets a level, but no slope.
const MIN_STRETCHES: usize = 8;
/// How far a piece's mean may take its level from its median, in standard deviations of the noise.
const MAX_MEAN_SHIFT: f32 = 0.5;
/// No noise or undershoot goes so far under a baseline for long, in standard deviations.
const FAR_BELOW: f32 = 8.0;
/// A masked range of up to so many samples is bridged, and a longer one set to zero.
const MAX_BRIDGE: usize = 16;

/// Subtracts a straight baseline from each trace, and restores the pulses that were clipped.
///
/// Each piece between masked samples has a line of its own, so a step under a mask goes too.
/// Masked samples become zero; a few in a row are interpolated.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FlattenBaseline {
    /// Gives each channel's plane.
    anode: Ref<Anode>,
    /// Tells which planes collect charge.
    field_response: Ref<Field>,
    /// The masks' labels.
    #[serde(default = "bad")]
    labels: Vec<String>,
    /// Whether only a constant is subtracted. That suits traces that still have an RC undershoot
    /// or coherent noise, which would bend a line.
    #[serde(default)]
    level_only: bool,
}

/// How one trace is treated.
#[derive(Clone, Copy)]
struct Treatment {
    collects: bool,
    level_only: bool,
}

/// A baseline: `level + slope · index`.
#[derive(Clone, Copy)]
struct Line {
    level: f32,
    slope: f32,
}

impl Line {
    /// The line through the middle of the stretches, which signals on a few of them do not move.
    fn through(stretches: &[Stretch], level_only: bool) -> Self {
        let with_slope = |slope: f32| {
            let start = |(index, stretch): (usize, &Stretch)| {
                stretch.mean - slope * ((index * STRETCH) as f32 + (STRETCH - 1) as f32 / 2.0)
            };
            let levels: Vec<_> = stretches.iter().enumerate().map(start).collect();
            let level = median_of(levels.iter().copied());
            let scatter = median_of(levels.iter().map(|x| (x - level).abs()));
            (Self { level, slope }, scatter)
        };
        let (flat, flat_scatter) = with_slope(0.0);
        if level_only || stretches.len() < MIN_STRETCHES {
            return flat;
        }
        let (sloped, scatter) = with_slope(median_rise(stretches) / STRETCH as f32);
        // A long pulse on a collecting wire looks like a slope, but no line fits it.
        if scatter < 1.25 * flat_scatter { sloped } else { flat }
    }

    /// The same, unless a tenth of the trace is far below it. Then it has followed a track along the
    /// drift, whose pulse on a collecting wire may fill most of the readout.
    fn under_long_pulses(self, stretches: &[Stretch], noise: f32) -> Self {
        let depth = |(index, stretch): (usize, &Stretch)| {
            stretch.mean - self.level - self.slope * (index * STRETCH + STRETCH / 2) as f32
        };
        let tenth = stretches.len() / 10;
        if ranked(tenth, stretches.iter().enumerate().map(depth).collect()) > -FAR_BELOW * noise {
            return self;
        }
        Self {
            level: ranked(tenth, stretches.iter().map(|stretch| stretch.mean).collect()),
            slope: 0.0,
        }
    }

    fn subtract_from(self, samples: &mut [f32]) {
        vectorized(
            #[inline(always)]
            || {
                for (index, sample) in samples.iter_mut().enumerate() {
                    *sample -= self.level + self.slope * index as i32 as f32;
                }
            },
        )
    }
}

/// Flattens the samples between two masks. Returns whether some were clipped.
fn flatten_piece(piece: &mut [f32], pedestal: Option<f32>, treatment: Treatment) -> bool {
    let Treatment { collects, level_only } = treatment;
    let stretches = stretches(piece);
    if stretches.len() < 3 {
        // So short a piece may be all signal.
        let level = pedestal.unwrap_or_else(|| median_of(piece.iter().copied()));
        Line { level, slope: 0.0 }.subtract_from(piece);
        return false;
    }
    let noise = noise(&stretches);
    let mut line = Line::through(&stretches, level_only);
    if collects {
        line = line.under_long_pulses(&stretches, noise);
    }
    let clipped = saturation::find(piece, &stretches, line.level, noise);
    if !clipped.is_empty() {
        line.subtract_from(piece);
        saturation::restore(piece, &clipped, noise, collects);
        return true;
    }
    if !collects {
        // Pulses that sum to zero leave the mean alone, and with it the trace's sum ends at zero.
        let tail = &piece[stretches.len() * STRETCH..];
        let means: Vec<_> = stretches.iter().map(|stretch| stretch.mean).collect();
        let mut mean = mean_of(&means);
        mean += tail.iter().map(|x| x - mean).sum::<f32>() / piece.len() as f32;
        let shift = mean - line.level - line.slope * (piece.len() - 1) as f32 / 2.0;
        if shift.abs() < MAX_MEAN_SHIFT * noise {
            line.level += shift;
        }
    }
    line.subtract_from(piece);
    false
}

/// The level of a short piece: its own if that is clearly not the trace's, as after a step.
fn short_level(piece: &[f32], pedestal: f32) -> f32 {
    let own = median_of(piece.iter().copied());
    let scatter = median_of(piece.iter().map(|x| (x - own).abs()));
    if piece.len() >= MAX_BRIDGE && (own - pedestal).abs() > 2.0 * scatter { own } else { pedestal }
}

/// Returns whether some samples were clipped.
fn flatten(trace: &mut [f32], masked: &[Range<usize>], treatment: Treatment) -> bool {
    if masked.is_empty() {
        return flatten_piece(trace, None, treatment);
    }
    let pieces = between(masked, trace.len());
    let pedestal = median_of(pieces.iter().flat_map(|piece| &trace[piece.clone()]).copied());
    let mut is_clipped = false;
    for piece in pieces {
        let piece = &mut trace[piece];
        is_clipped |= flatten_piece(piece, Some(short_level(piece, pedestal)), treatment);
    }
    for gap in joined(masked.to_vec(), 0) {
        let is_bridged = gap.len() <= MAX_BRIDGE && gap.start > 0 && gap.end < trace.len();
        let [before, after] =
            if is_bridged { [trace[gap.start - 1], trace[gap.end]] } else { [0.0; 2] };
        let slope = (after - before) / (gap.len() + 1) as f32;
        for (steps, sample) in (1..).zip(&mut trace[gap]) {
            *sample = before + slope * steps as f32;
        }
    }
    is_clipped
}

impl Map for FlattenBaseline {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let anode = cx.get(&self.anode)?;
        let collecting = cx.get(&self.field_response)?.collecting_planes();
        let masks = frame.masks_of(&self.labels);
        let mut clipped = Vec::new();
        for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
            let conductors = anode.conductors_of(&block.channels)?;
            let masked = masked_columns(&masks, block);
            let len = block.samples.shape()[1];
            let traces = block.samples.make_mut::<f32>()?.chunks_exact_mut(len);
            let is_clipped = cx.collect(traces.enumerate(), |(row, trace)| {
                let collects = collecting.contains(&conductors[row].plane);
                flatten(trace, &masked[row], Treatment { collects, level_only: self.level_only })
            });
            clipped.extend(block.channels.iter().zip(is_clipped).filter(|c| c.1).map(|c| *c.0));
        }
        if !clipped.is_empty() {
            cx.warn(format_args!(
                "event {}: {} channels saturate, so their largest pulses are estimates: {}",
                frame.ident,
                clipped.len(),
                channel_ranges(clipped.iter().copied())
            ));
        }
        Ok(frame)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn jitter(tick: usize) -> f32 {
        [1.0, -1.0][tick % 2]
    }

    #[test]
    fn a_drift_and_a_step_under_a_mask_both_go() {
        let baseline =
            |tick: usize| 900.0 + 0.01 * tick as f32 + if tick > 1000 { 40.0 } else { 0.0 };
        let mut trace: Vec<_> = (0..2000).map(|tick| baseline(tick) + jitter(tick)).collect();
        trace[980..1020].fill(f32::NAN);
        assert!(!flatten(
            &mut trace,
            &[980..1010, 1005..1020],
            Treatment { collects: false, level_only: false }
        ));
        for (tick, got) in trace.iter().enumerate() {
            let want = if (980..1020).contains(&tick) { 0.0 } else { jitter(tick) };
            assert!((got - want).abs() < 0.01, "{got} at {tick}");
        }
    }

    #[test]
    fn a_long_pulse_on_a_collecting_wire_stays() {
        let signal = |tick: usize| jitter(tick) + if tick >= 1216 { 50.0 } else { 0.0 };
        let mut trace: Vec<_> = (0..2048).map(|tick| 900.0 + signal(tick)).collect();
        flatten(&mut trace, &[], Treatment { collects: true, level_only: false });
        assert!(trace.iter().enumerate().all(|(tick, &got)| got == signal(tick)));
    }
}
