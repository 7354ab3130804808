//! Finds the channels that cannot be trusted, by comparing each with the others of its plane.

use std::collections::BTreeMap;
use std::ops::Range;

use wcflow_core::prelude::*;

use super::flaws::{Step, Survey, is_step, max_sharpness, tidy};
use super::plane::{Channel, Motion, Plane};
use super::statistics::{STRETCH, between, stretches};
use crate::frame::{BAD, Block, Frame, channel_ranges, masked_columns};
use crate::geometry::Anode;
use crate::response::{ColdElecResponse, Field};

/// The samples masked on each side of a small step, whose place is not exact.
const STEP_MARGIN: usize = 4;
/// A channel with glitches on over this share of its samples is masked whole.
const MAX_GLITCHES: f32 = 0.25;

/// Masks as `bad` the channels that are dead, loud or unsteady, and the samples where a channel
/// sticks, steps, glitches or dips with its board. A warning counts them. No sample is changed.
///
/// A sample that is not finite is an error, unless it is masked already.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FindBadChannels {
    /// Gives each channel's plane.
    anode: Ref<Anode>,
    /// Tells which planes collect charge.
    field_response: Ref<Field>,
    /// Tells how suddenly a real pulse can rise.
    elec_response: Ref<ColdElecResponse>,
    /// A channel is dead if its noise is under this share of its plane's.
    #[serde(default = "dead")]
    dead: f32,
    /// It is loud if its noise is over so many times its plane's and its neighbours'.
    #[serde(default = "loud")]
    loud: f32,
    /// The least step of its baseline that is masked, in standard deviations of its noise.
    #[serde(default = "step")]
    step: f32,
    /// On a plane that does not collect, it is unsteady if its baseline moves so many times more
    /// than its plane's and its two neighbours' do.
    #[serde(default = "unsteady")]
    unsteady: f32,
}

fn dead() -> f32 {
    0.15
}

fn loud() -> f32 {
    5.0
}

fn step() -> f32 {
    1.5
}

fn unsteady() -> f32 {
    12.0
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flaw {
    Dead,
    Loud,
    Unsteady,
    Stuck,
    Dipping,
    Stepping,
    Glitching,
}

impl Flaw {
    fn name(self) -> &'static str {
        match self {
            Self::Dead => "dead",
            Self::Loud => "loud",
            Self::Unsteady => "unsteady",
            Self::Stuck => "stuck for a time",
            Self::Dipping => "dipping with their board",
            Self::Stepping => "stepping",
            Self::Glitching => "glitching",
        }
    }
}

/// A channel's worst flaw, and the samples to mask.
struct Verdict {
    flaw: Flaw,
    ranges: Vec<Range<usize>>,
}

impl FindBadChannels {
    /// `dips` are the channel's part of [`Plane::board_dips`].
    fn judge(&self, plane: &Plane, index: usize, dips: &[Range<usize>]) -> Option<Verdict> {
        let Channel { trace, survey, motion, .. } = &plane.channels[index];
        let whole = |flaw| Some(Verdict { flaw, ranges: between(&[], trace.len()) });
        if survey.noise.is_nan() || !plane.has_noise {
            return None;
        }
        if survey.noise == 0.0 || survey.noise < self.dead * plane.noise {
            return whole(Flaw::Dead);
        }
        let is_loud = |reference: f32| survey.noise > self.loud * reference;
        if is_loud(plane.noise) && is_loud(plane.noise_near(index)) {
            return whole(Flaw::Loud);
        }

        let mut steps = survey.steps(trace, self.step * survey.noise);
        steps.retain(|step| !plane.may_be_charge(index, step));
        let round_step = |step: &Step| step.tick - STEP_MARGIN..step.tick + STEP_MARGIN;
        let mut ranges = [&survey.stuck[..], &survey.jumps, dips].concat();
        ranges.extend(steps.iter().map(round_step));
        let ranges = tidy(ranges, trace.len());

        if ranges.is_empty() {
            let is_unsteady = plane.unsteadiness(index, *motion) > self.unsteady;
            return if is_unsteady { whole(Flaw::Unsteady) } else { None };
        }
        if !survey.stuck.is_empty() {
            return Some(Verdict { flaw: Flaw::Stuck, ranges });
        }
        if !dips.is_empty() {
            return Some(Verdict { flaw: Flaw::Dipping, ranges });
        }
        let count: usize = ranges.iter().map(Range::len).sum();
        if count as f32 > MAX_GLITCHES * trace.len() as f32 {
            return whole(Flaw::Glitching);
        }
        if steps.is_empty() && !ranges.iter().any(|range| is_step(trace, range, survey.noise)) {
            return Some(Verdict { flaw: Flaw::Glitching, ranges });
        }
        // After a step a baseline may sink back, which no straight line follows.
        let settles = |piece: &Range<usize>| {
            let motion = Motion::of(&stretches(&trace[piece.clone()]));
            plane.unsteadiness(index, motion) > self.unsteady / 3.0
        };
        if between(&ranges, trace.len()).iter().any(settles) {
            return whole(Flaw::Unsteady);
        }
        Some(Verdict { flaw: Flaw::Stepping, ranges })
    }

    /// The verdict on each flawed channel of a block.
    fn examine(&self, frame: &Frame, block: &Block, cx: &Context) -> Result<Vec<(i32, Verdict)>> {
        let conductors = cx.get(&self.anode)?.conductors_of(&block.channels)?;
        let collecting = cx.get(&self.field_response)?.collecting_planes();
        let sharpness = max_sharpness(&*cx.get(&self.elec_response)?, frame.require_tick()?);
        let masked = masked_columns(&frame.masks_of(&[BAD.into()]), block);
        let traces = block.samples.as_slice::<f32>()?.chunks_exact(block.samples.shape()[1]);
        let channels = cx.collect(traces.enumerate(), |(row, trace)| {
            let masked = &masked[row][..];
            let survey = Survey::of(trace, masked, sharpness);
            let collects = collecting.contains(&conductors[row].plane);
            let is_judged = masked.is_empty() && !collects && !survey.is_clipped;
            let motion = if is_judged { Motion::of(&survey.stretches) } else { Motion::UNKNOWN };
            Channel { number: block.channels[row], trace, masked, survey, motion }
        });

        let mut planes = BTreeMap::<usize, Vec<Channel>>::new();
        for (channel, conductor) in channels.into_iter().zip(conductors) {
            require_finite(&channel, frame.ident, block.tbin)?;
            planes.entry(conductor.plane).or_default().push(channel);
        }
        let mut verdicts = Vec::new();
        for (plane, channels) in planes {
            let plane = Plane::new(channels, collecting.contains(&plane));
            let judged = cx.collect(plane.board_dips().iter().enumerate(), |(index, dips)| {
                Some((plane.channels[index].number, self.judge(&plane, index, dips)?))
            });
            verdicts.extend(judged.into_iter().flatten());
        }
        Ok(verdicts)
    }
}

fn require_finite(channel: &Channel, ident: i32, tbin: i32) -> Result<()> {
    let stretches = &channel.survey.stretches;
    let suspects = (0..=stretches.len())
        .filter(|&index| stretches.get(index).is_none_or(|stretch| !stretch.mean.is_finite()));
    for index in suspects {
        for (column, sample) in channel.trace.iter().enumerate().skip(index * STRETCH).take(STRETCH)
        {
            ensure!(
                sample.is_finite() || channel.masked.iter().any(|range| range.contains(&column)),
                "event {ident} has {sample} on channel {} at tick {}, where no mask covers it",
                channel.number,
                i64::from(tbin) + column as i64
            );
        }
    }
    Ok(())
}

impl Map for FindBadChannels {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        ensure!((0.0..1.0).contains(&self.dead), "key \"dead\" is {}; expected 0 to 1", self.dead);
        ensure!(self.loud > 1.0, "key \"loud\" is {}; expected over 1", self.loud);
        ensure!(self.unsteady > 1.0, "key \"unsteady\" is {}; expected over 1", self.unsteady);
        crate::require_positive("step", self.step.into())
    }

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        let mut masks = Vec::new();
        let mut found = BTreeMap::<Flaw, Vec<i32>>::new();
        for block in frame.blocks.iter().filter(|block| !block.samples.is_empty()) {
            let tick = |column: usize| block.tbin.saturating_add_unsigned(column as u32);
            for (channel, Verdict { flaw, ranges }) in self.examine(&frame, block, cx)? {
                masks.extend(
                    ranges.iter().map(|range| [channel, tick(range.start), tick(range.end)]),
                );
                found.entry(flaw).or_default().push(channel);
            }
        }
        if !masks.is_empty() {
            frame.masks.entry(BAD.into()).or_default().extend(masks);
            let count: usize = found.values().map(Vec::len).sum();
            let describe = |(flaw, channels): (Flaw, Vec<i32>)| {
                format!("{} {} ({})", channels.len(), flaw.name(), channel_ranges(channels))
            };
            let kinds: Vec<_> = found.into_iter().map(describe).collect();
            let are = if count == 1 { "channel is" } else { "channels are" };
            cx.warn(format_args!(
                "event {}: {count} {are} masked, whole or in part: {}",
                frame.ident,
                kinds.join("; ")
            ));
        }
        Ok(frame)
    }
}
