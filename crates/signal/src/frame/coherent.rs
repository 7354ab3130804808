//! Removes the noise that a group of channels shares.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use wcflow_array::median::median;
use wcflow_core::prelude::*;

use super::{Frame, Groups, bad, channel_ranges, group_numbers, masked_columns};
use crate::geometry::Anode;
use crate::response::Field;
use crate::roi::RoiFinder;

/// The median of fewer channels is as much their signal as their noise.
const MIN_FOR_MEDIAN: usize = 8;
/// How much further the median must stand out than one channel. Noise that is spared by chance
/// is charge on every channel of the group.
const WHOLE_GROUP: f32 = 1.5;

/// Subtracts from each group of channels, tick by tick, the mean of those that hold no signal.
///
/// Signal is what stands out from the group's median. Where too few channels are quiet, as much of
/// that median as can be noise is subtracted. Where it stands out itself, a track lies along the group and is spared.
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
    /// With `field_response`, tells which groups are induction wires. Their pulses sum to zero, so
    /// what a group's samples sum to under a track is noise too, and is taken off evenly.
    anode: Option<Ref<Anode>>,
    /// Tells which planes collect charge.
    field_response: Option<Ref<Field>>,
}

fn protect() -> f32 {
    4.0
}

fn margin() -> f64 {
    10e3
}

/// A trace, and the columns that its masks cover.
type Member<'a> = (&'a mut [f32], Vec<Range<usize>>);

#[derive(Default)]
struct Group<'a> {
    members: Vec<Member<'a>>,
    may_collect: bool,
}

/// The median of those values that are numbers.
fn median_of_known(values: impl Iterator<Item = f32>, scratch: &mut Vec<f32>) -> f32 {
    let known: Vec<_> = values.filter(|x| !x.is_nan()).collect();
    median(&known, scratch)
}

/// The standard deviation of a line about zero, which its signals hardly change.
fn deviation(line: &[f32]) -> f32 {
    RoiFinder::SIGMA_PER_MEDIAN * median_of_known(line.iter().map(|x| x.abs()), &mut Vec::new())
}

/// A trace less its median. NaN marks a sample that has no say.
fn centred((trace, masked): &Member) -> Vec<f32> {
    let mut line = trace.to_vec();
    masked.iter().for_each(|range| line[range.clone()].fill(f32::NAN));
    let level = median_of_known(line.iter().copied(), &mut Vec::new());
    line.iter_mut().for_each(|x| *x -= level);
    line
}

/// The ranges of `0..len` within `margin` of these ticks, which ascend.
fn ranges_near(ticks: impl Iterator<Item = usize>, margin: usize, len: usize) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for tick in ticks {
        let start = tick.saturating_sub(margin);
        let end = len.min(tick.saturating_add(margin).saturating_add(1));
        match ranges.last_mut() {
            Some(last) if start <= last.end => last.end = end,
            _ => ranges.push(start..end),
        }
    }
    ranges
}

/// What a group's channels hold at one tick.
#[derive(Clone, Copy, Default)]
struct Column {
    /// The sum and the number of the samples that are not masked.
    sum: f32,
    count: usize,
    /// Likewise of those that are not near a signal either.
    quiet_sum: f32,
    quiet_count: usize,
}

impl RemoveCoherent {
    /// Those of these channels that are known not to collect charge.
    fn induction_channels(&self, channels: &[i32], cx: &Context) -> Result<HashSet<i32>> {
        let (Some(anode), Some(field)) = (&self.anode, &self.field_response) else {
            return Ok(HashSet::new());
        };
        let collecting = cx.get(field)?.collecting_planes();
        let conductors = channels.iter().zip(cx.get(anode)?.conductors_of(channels)?);
        Ok(conductors
            .filter(|(_, own)| !collecting.contains(&own.plane))
            .map(|(&c, _)| c)
            .collect())
    }

    /// The ranges near which a line stands out from its own spread, by `factor` times `protect`.
    fn signals(&self, line: &[f32], factor: f32, margin: usize) -> Vec<Range<usize>> {
        let limit = factor * self.protect * deviation(line);
        ranges_near((0..line.len()).filter(|&tick| line[tick].abs() > limit), margin, line.len())
    }

    /// The noise that a group's lines share, tick by tick.
    fn shared_noise(&self, lines: Vec<Vec<f32>>, margin: usize, is_induction: bool) -> Vec<f32> {
        let len = lines[0].len();
        let mut scratch = Vec::new();
        let mut middle = Vec::with_capacity(len);
        for tick in 0..len {
            middle.push(median_of_known(lines.iter().map(|line| line[tick]), &mut scratch));
        }

        let mut columns = vec![Column::default(); len];
        for line in &lines {
            let mut own: Vec<_> = line.iter().zip(&middle).map(|(x, middle)| x - middle).collect();
            self.signals(&own, 1.0, margin).into_iter().for_each(|range| own[range].fill(f32::NAN));
            for ((column, x), own) in columns.iter_mut().zip(line).zip(own) {
                if !x.is_nan() {
                    column.sum += x;
                    column.count += 1;
                }
                if !own.is_nan() {
                    column.quiet_sum += x;
                    column.quiet_count += 1;
                }
            }
        }
        let enough = lines.len().div_ceil(4).max(2);
        let estimate = |(column, &middle): (&Column, &f32)| {
            if column.quiet_count >= enough {
                column.quiet_sum / column.quiet_count as f32
            } else if column.count >= MIN_FOR_MEDIAN {
                middle
            } else {
                0.0
            }
        };
        let mut shared: Vec<_> = columns.iter().zip(&middle).map(estimate).collect();
        let variance = deviation(&middle).powi(2);
        let crowded = (0..len).filter(|&tick| columns[tick].quiet_count < enough);
        for range in ranges_near(crowded, 0, len) {
            // The median holds signal here, so it is scaled down if it has more power than noise can.
            let power =
                shared[range.clone()].iter().map(|x| x * x).sum::<f32>() / range.len() as f32;
            shared[range].iter_mut().for_each(|x| *x *= (2.0 * variance / power).min(1.0));
        }
        let mut is_unsure: Vec<_> = columns.iter().map(|c| 2 * c.quiet_count < c.count).collect();
        for range in self.signals(&middle, WHOLE_GROUP, margin) {
            shared[range.clone()].fill(0.0);
            is_unsure[range].fill(true);
        }
        if is_induction && lines.len() >= MIN_FOR_MEDIAN {
            // What is left of the sum would be deconvolved to a step on every channel.
            for range in ranges_near((0..len).filter(|&tick| is_unsure[tick]), margin, len) {
                let left = |tick: usize| {
                    columns[tick].sum / columns[tick].count.max(1) as f32 - shared[tick]
                };
                let offset = range.clone().map(left).sum::<f32>() / range.len() as f32;
                shared[range].iter_mut().for_each(|x| *x += offset);
            }
        }
        shared
    }

    fn clean(&self, group: Group, margin: usize) {
        let lines = group.members.iter().map(centred).collect();
        let shared = self.shared_noise(lines, margin, !group.may_collect);
        for (trace, _) in group.members {
            trace.iter_mut().zip(&shared).for_each(|(x, noise)| *x -= noise);
        }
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
            let mut groups = BTreeMap::<_, Group>::new();
            let induction = self.induction_channels(&block.channels, cx)?;
            let members = block.samples.make_mut::<f32>()?.chunks_exact_mut(len).zip(masked);
            for (member, &channel) in members.zip(&block.channels) {
                if let Some(&group) = group_of.get(&channel) {
                    let group = groups.entry(group).or_default();
                    group.members.push(member);
                    group.may_collect |= !induction.contains(&channel);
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
