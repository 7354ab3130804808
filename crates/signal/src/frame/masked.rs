//! Honours a frame's channel masks.

use std::collections::HashMap;
use std::ops::Range;

use wcflow_array::median::median;
use wcflow_core::prelude::*;

use super::{Block, Frame};

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Fill {
    /// Zero.
    Zero,
    /// The median of the trace's other samples, so that they add nothing to a deconvolution.
    Baseline,
    /// The mean of the two neighbouring channels, where neither is masked. Other samples stay as
    /// they are. It suits traces without a pedestal, and keeps tracks whole across a bad channel.
    Neighbours,
}

/// Replaces the samples that a mask covers. The masks stay on the frame.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FillMasked {
    /// The masks' labels.
    #[serde(default = "bad")]
    labels: Vec<String>,
    /// What they become: `zero`, `baseline` or `neighbours`.
    fill: Fill,
}

/// The label of samples that cannot be trusted.
pub(crate) const BAD: &str = "bad";

pub(crate) fn bad() -> Vec<String> {
    vec![BAD.into()]
}

/// For each row of a block, the ranges of columns that these masks cover.
pub(crate) fn masked_columns(masks: &[[i32; 3]], block: &Block) -> Vec<Vec<Range<usize>>> {
    let ticks = block.ticks();
    let mut by_channel = HashMap::<_, Vec<_>>::new();
    let column = |tick: i32| (i64::from(tick).clamp(ticks.start, ticks.end) - ticks.start) as usize;
    for &[channel, from, to] in masks.iter().filter(|mask| column(mask[1]) < column(mask[2])) {
        by_channel.entry(channel).or_default().push(column(from)..column(to));
    }
    block
        .channels
        .iter()
        .map(|channel| by_channel.get(channel).cloned().unwrap_or_default())
        .collect()
}

impl Frame {
    /// Keeps the times of masks when a new tick is `step` old ones.
    pub(crate) fn rescale_masks(&mut self, step: f64) {
        for [_, from, to] in self.masks.values_mut().flatten().filter(|mask| mask[1] < mask[2]) {
            *from = (f64::from(*from) / step).floor() as i32;
            *to = (f64::from(*to) / step).ceil() as i32;
        }
    }

    pub(crate) fn masks_of(&self, labels: &[String]) -> Vec<[i32; 3]> {
        labels.iter().filter_map(|label| self.masks.get(label)).flatten().copied().collect()
    }
}

fn fill_from_neighbours(block: &mut Block, masked: &[Vec<Range<usize>>]) -> Result<()> {
    let len = block.samples.shape()[1];
    for (row, channels) in (1..).zip(block.channels.array_windows()) {
        let &[before, own, after] = channels;
        if before.checked_add(1) != Some(own) || own.checked_add(1) != Some(after) {
            continue;
        }
        let is_known = |column: &usize| {
            !masked[row - 1].iter().chain(&masked[row + 1]).any(|range| range.contains(column))
        };
        for range in &masked[row] {
            let samples = block.samples.make_mut::<f32>()?;
            for at in range.clone().filter(is_known).map(|column| row * len + column) {
                samples[at] = (samples[at - len] + samples[at + len]) / 2.0;
            }
        }
    }
    Ok(())
}

impl Map for FillMasked {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, mut frame: Frame, _: &Context) -> Result<Frame> {
        let masks = frame.masks_of(&self.labels);
        for block in &mut frame.blocks {
            let len = block.samples.shape()[1];
            let masked = masked_columns(&masks, block);
            if self.fill == Fill::Neighbours {
                fill_from_neighbours(block, &masked)?;
                continue;
            }
            for (row, ranges) in masked.iter().enumerate().filter(|(_, r)| !r.is_empty()) {
                let trace = &mut block.samples.make_mut::<f32>()?[row * len..][..len];
                ranges.iter().for_each(|range| trace[range.clone()].fill(f32::NAN));
                let others: Vec<_> = trace.iter().copied().filter(|x| !x.is_nan()).collect();
                let level = if self.fill == Fill::Zero || others.is_empty() {
                    0.0
                } else {
                    median(&others, &mut Vec::new())
                };
                ranges.iter().for_each(|range| trace[range.clone()].fill(level));
            }
        }
        Ok(frame)
    }
}
