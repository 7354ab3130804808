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
}

/// Replaces the samples that a mask covers. The masks stay on the frame.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FillMasked {
    /// The masks' labels.
    #[serde(default = "bad")]
    labels: Vec<String>,
    /// What they become: `zero` or `baseline`.
    fill: Fill,
}

pub(super) fn bad() -> Vec<String> {
    vec!["bad".into()]
}

/// For each row of a block, the ranges of columns that these masks cover.
pub(super) fn masked_columns(masks: &[[i32; 3]], block: &Block) -> Vec<Vec<Range<usize>>> {
    let (ticks, mut by_channel) = (block.ticks(), HashMap::<_, Vec<_>>::new());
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
    pub(super) fn masks_of(&self, labels: &[String]) -> Vec<[i32; 3]> {
        labels.iter().filter_map(|label| self.masks.get(label)).flatten().copied().collect()
    }
}

impl Map for FillMasked {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, mut frame: Frame, _: &Context) -> Result<Frame> {
        let masks = frame.masks_of(&self.labels);
        for block in &mut frame.blocks {
            let len = block.samples.shape()[1];
            for (row, ranges) in
                masked_columns(&masks, block).iter().enumerate().filter(|(_, r)| !r.is_empty())
            {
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
