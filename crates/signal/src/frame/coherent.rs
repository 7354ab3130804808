//! Removes the noise that a group of channels shares.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use wcflow_array::median::{median, medians_across};
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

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
fn median_of_known(values: &[f32]) -> f32 {
    let of_all = median(values, &mut Vec::new());
    if !of_all.is_nan() {
        return of_all;
    }
    median(&Vec::from_iter(values.iter().copied().filter(|x| !x.is_nan())), &mut Vec::new())
}

/// The standard deviation of a line about zero, which its signals hardly change.
fn deviation(line: &[f32]) -> f32 {
    RoiFinder::SIGMA_PER_MEDIAN * median_of_known(&Vec::from_iter(line.iter().map(|x| x.abs())))
}

/// A trace less its median. NaN marks a sample that has no say.
fn centred((trace, masked): &Member) -> Vec<f32> {
    let mut line = trace.to_vec();
    masked.iter().for_each(|range| line[range.clone()].fill(f32::NAN));
    let level = median_of_known(&line);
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

/// For each tick, the sum and the number of some of a group's samples.
struct Tally {
    sums: Vec<f32>,
    counts: Vec<u32>,
}

impl Tally {
    fn new(len: usize) -> Self {
        Self { sums: vec![0.0; len], counts: vec![0; len] }
    }

    /// Adds a line's samples, apart from those where `marks` is NaN.
    fn add(&mut self, line: &[f32], marks: &[f32]) {
        let ticks = self.sums.iter_mut().zip(&mut self.counts).zip(line.iter().zip(marks));
        vectorized(
            #[inline(always)]
            || {
                for ((sum, count), (&x, mark)) in ticks {
                    *sum += if mark.is_nan() { 0.0 } else { x };
                    *count += u32::from(!mark.is_nan());
                }
            },
        )
    }

    fn count(&self, tick: usize) -> usize {
        self.counts[tick] as usize
    }

    fn mean(&self, tick: usize) -> f32 {
        self.sums[tick] / self.counts[tick].max(1) as f32
    }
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
        const RUN: usize = 32;
        let limit = factor * self.protect * deviation(line);
        let stands_out = |x: &f32| x.abs() > limit;
        // Unlike a search, this test of a whole run is vectorised.
        let runs = (0..).step_by(RUN).zip(line.chunks(RUN));
        let runs = runs.filter(|(_, run)| run.iter().fold(false, |any, x| any | stands_out(x)));
        let ticks = runs.flat_map(|(start, run)| start..start + run.len());
        ranges_near(ticks.filter(|&tick| stands_out(&line[tick])), margin, line.len())
    }

    /// The noise that a group's lines share, tick by tick.
    fn shared_noise(&self, lines: Vec<Vec<f32>>, margin: usize, is_induction: bool) -> Vec<f32> {
        let len = lines[0].len();
        let middle = medians_across(&lines);
        let mut unmasked = Tally::new(len);
        // Those that are not near a signal either.
        let mut quiet = Tally::new(len);
        for line in &lines {
            let mut own: Vec<_> = line.iter().zip(&middle).map(|(x, middle)| x - middle).collect();
            self.signals(&own, 1.0, margin).into_iter().for_each(|range| own[range].fill(f32::NAN));
            unmasked.add(line, line);
            quiet.add(line, &own);
        }
        let enough = lines.len().div_ceil(4).max(2);
        let estimate = |tick: usize| {
            if quiet.count(tick) >= enough {
                quiet.mean(tick)
            } else if unmasked.count(tick) >= MIN_FOR_MEDIAN {
                middle[tick]
            } else {
                0.0
            }
        };
        let mut shared: Vec<_> = (0..len).map(estimate).collect();
        let variance = deviation(&middle).powi(2);
        let crowded = (0..len).filter(|&tick| quiet.count(tick) < enough);
        for range in ranges_near(crowded, 0, len) {
            // The median holds signal here, so it is scaled down if it has more power than noise can.
            let power =
                shared[range.clone()].iter().map(|x| x * x).sum::<f32>() / range.len() as f32;
            shared[range].iter_mut().for_each(|x| *x *= (2.0 * variance / power).min(1.0));
        }
        let mut is_unsure: Vec<_> =
            (0..len).map(|tick| 2 * quiet.count(tick) < unmasked.count(tick)).collect();
        for range in self.signals(&middle, WHOLE_GROUP, margin) {
            shared[range.clone()].fill(0.0);
            is_unsure[range].fill(true);
        }
        if is_induction && lines.len() >= MIN_FOR_MEDIAN {
            // What is left of the sum would be deconvolved to a step on every channel.
            for range in ranges_near((0..len).filter(|&tick| is_unsure[tick]), margin, len) {
                let left = |tick: usize| unmasked.mean(tick) - shared[tick];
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
