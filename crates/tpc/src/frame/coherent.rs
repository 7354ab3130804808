//! Removes the noise that a group of channels shares.

use std::collections::BTreeMap;
use std::ops::Range;

use wcflow_array::median::median;
use wcflow_core::prelude::*;

use super::{Frame, Groups, bad, channel_ranges, group_numbers, masked_columns};
use crate::roi::RoiFinder;

/// Subtracts from each group of channels, tick by tick, the mean of those that hold no signal.
///
/// Signal is what stands out from the group's median. Where that median itself stands out, or
/// too few channels are quiet, a track lies along the group and nothing is subtracted.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct RemoveCoherent {
    /// Each entry is one group, as a list of its channels, or several as `{first, count, size}`.
    groups: Vec<Groups>,
    /// So many standard deviations from the baseline are signal.
    #[serde(default = "protect")]
    protect: f32,
    /// The time before and after such a sample that is signal too.
    #[serde(default = "margin")]
    #[schemars(extend("x-usual" = crate::usual::duration().or_zero()))]
    margin: f64,
    /// The masks whose samples are left out.
    #[serde(default = "bad")]
    labels: Vec<String>,
}

fn protect() -> f32 {
    4.0
}

fn margin() -> f64 {
    10e3
}

/// A trace, and the columns that its masks cover.
type Member<'a> = (&'a mut [f32], Vec<Range<usize>>);

impl RemoveCoherent {
    /// Sets to NaN the samples of `line` near which `probe` stands out from its own spread.
    fn hide_signal(&self, probe: &[f32], margin: usize, line: &mut [f32]) {
        let magnitudes: Vec<_> = probe.iter().map(|x| x.abs()).filter(|x| !x.is_nan()).collect();
        let limit =
            self.protect * RoiFinder::SIGMA_PER_MEDIAN * median(&magnitudes, &mut Vec::new());
        let mut hidden = 0;
        for tick in (0..probe.len()).filter(|&tick| probe[tick].abs() > limit) {
            let end = probe.len().min(tick.saturating_add(margin).saturating_add(1));
            line[tick.saturating_sub(margin).max(hidden)..end].fill(f32::NAN);
            hidden = end;
        }
    }

    fn clean(&self, mut group: Vec<Member>, margin: usize) {
        // NaN marks a sample that has no say.
        let centred = |(trace, masked): &Member| {
            let mut line = trace.to_vec();
            masked.iter().for_each(|range| line[range.clone()].fill(f32::NAN));
            let kept: Vec<_> = line.iter().copied().filter(|x| !x.is_nan()).collect();
            let level = median(&kept, &mut Vec::new());
            line.iter_mut().for_each(|x| *x -= level);
            line
        };
        let mut lines: Vec<_> = group.iter().map(centred).collect();
        let (len, mut column, mut scratch) = (lines[0].len(), Vec::new(), Vec::new());
        let middle = |tick: usize| {
            column.clear();
            column.extend(lines.iter().map(|line| line[tick]).filter(|x| !x.is_nan()));
            median(&column, &mut scratch)
        };
        let middle: Vec<_> = (0..len).map(middle).collect();

        let (mut sums, mut counts) = (vec![0.0; len], vec![0; len]);
        for line in &mut lines {
            let own: Vec<_> = line.iter().zip(&middle).map(|(x, middle)| x - middle).collect();
            self.hide_signal(&own, margin, line);
            for ((sum, count), x) in
                sums.iter_mut().zip(&mut counts).zip(line).filter(|(_, x)| !x.is_nan())
            {
                (*sum, *count) = (*sum + *x, *count + 1);
            }
        }
        self.hide_signal(&middle, margin, &mut sums);
        let enough = lines.len().div_ceil(4).max(2);
        let shared = |(sum, count): (f32, usize)| {
            if sum.is_nan() || count < enough { 0.0 } else { sum / count as f32 }
        };
        let shared: Vec<_> = sums.into_iter().zip(counts).map(shared).collect();
        group.iter_mut().for_each(|(trace, _)| {
            trace.iter_mut().zip(&shared).for_each(|(x, noise)| *x -= noise)
        });
    }
}

impl Map for RemoveCoherent {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        ensure!(self.margin >= 0.0, "key \"margin\" is {}; expected 0 or more", self.margin);
        crate::require_positive("protect", self.protect.into())
    }

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let masks = frame.masks_of(&self.labels);
        let margin = (self.margin / frame.require_tick()?).round() as usize;
        for block in frame.blocks.iter_mut().filter(|block| !block.samples.is_empty()) {
            let len = block.samples.shape()[1];
            let masked = masked_columns(&masks, block);
            let group_of = group_numbers(&self.groups, &block.channels);
            let mut groups = BTreeMap::<_, Vec<_>>::new();
            let members = block.samples.make_mut::<f32>()?.chunks_exact_mut(len).zip(masked);
            for (member, &channel) in members.zip(&block.channels) {
                if let Some(&group) = group_of.get(&channel) {
                    groups.entry(group).or_default().push(member);
                }
            }
            if groups.is_empty() {
                cx.warn(format_args!(
                    "event {}: nothing is removed, since no group has any of the channels {}",
                    frame.ident,
                    channel_ranges(block.channels.iter().copied())
                ));
            }
            cx.for_each(groups.into_values(), |group| self.clean(group, margin));
        }
        Ok(frame)
    }
}
