//! Finds the channels that cannot be trusted, by comparing each with the others of its plane.

use std::collections::BTreeMap;
use std::ops::Range;

use wcflow_core::prelude::*;

use super::flaws::{HOLD, Step, Survey, is_step, max_sharpness, tidy};
use super::statistics::{STRETCH, between, mean_of, median_of, median_rise};
use crate::frame::{BAD, Block, Frame, channel_ranges, masked_columns};
use crate::geometry::Anode;
use crate::response::{ColdElecResponse, Field};

/// The channels on each side whose noise a loud channel is compared with.
const NEIGHBOURS: usize = 8;
/// The samples masked on each side of a small step, whose place is not exact.
const STEP_MARGIN: usize = 4;
/// A higher step is a pulse on a collecting wire, unless it is a jump. In standard deviations.
const MAX_SMALL_STEP: f32 = 12.0;
/// A channel with glitches on over this share of its samples is masked whole.
const MAX_GLITCHES: f32 = 0.25;

/// Masks as `bad` the channels that are dead, loud or unsteady, and the samples where a channel
/// sticks, steps or glitches. A warning counts them. No sample is changed.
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
    /// On a plane that does not collect, it is unsteady if the running sum of its samples strays
    /// so many times further than its plane's and its two neighbours' do.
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

struct Channel<'a> {
    number: i32,
    trace: &'a [f32],
    /// The samples that were masked before.
    masked: &'a [Range<usize>],
    survey: Survey,
    /// How far the running sum of its samples is from zero most of the time. NaN if it
    /// collects charge, or has masks.
    stray: f32,
}

impl Channel<'_> {
    fn whole(&self, flaw: Flaw) -> Option<Verdict> {
        Some(Verdict { flaw, ranges: between(&[], self.trace.len()) })
    }
}

/// How far the running sum of a trace without masks strays, after its baseline is taken off.
fn stray(survey: &Survey) -> f32 {
    let slope = median_rise(&survey.stretches);
    let levels = (0..).zip(&survey.stretches).map(|(index, s)| s.mean - slope * index as f32);
    let levels: Vec<_> = levels.collect();
    let mean = mean_of(&levels);
    let mut sum = 0.0;
    median_of(levels.iter().map(|level| {
        sum += level - mean;
        sum.abs()
    }))
}

/// The channels of one plane, in ascending order.
struct Plane<'a> {
    channels: Vec<Channel<'a>>,
    collects: bool,
    /// The median noise of the channels that have some.
    noise: f32,
    /// Their median stray.
    stray: f32,
    /// False for a simulation without noise, in which flat samples are normal.
    has_noise: bool,
}

impl<'a> Plane<'a> {
    fn new(mut channels: Vec<Channel<'a>>, collects: bool) -> Self {
        channels.sort_by_key(|channel| channel.number);
        let live = || channels.iter().filter(|channel| channel.survey.noise > 0.0);
        let rests = |channel: &&Channel| {
            let Survey { stuck, pedestal, noise, .. } = &channel.survey;
            stuck.iter().any(|range| (channel.trace[range.start] - pedestal).abs() < 10.0 * noise)
        };
        Self {
            noise: median_of(live().map(|channel| channel.survey.noise)),
            stray: median_of(live().map(|channel| channel.stray)),
            has_noise: 2 * live().filter(rests).count() < live().count().max(1),
            channels,
            collects,
        }
    }

    fn beside(&self, index: usize) -> impl Iterator<Item = &Channel<'a>> {
        [index.wrapping_sub(1), index + 1].into_iter().filter_map(|other| self.channels.get(other))
    }

    /// The noise of the plane, or of the channels on one side if they are louder, as a board may be.
    fn noise_near(&self, index: usize) -> f32 {
        let noise = |channels: &[Channel]| {
            median_of(channels.iter().map(|c| c.survey.noise).filter(|&noise| noise > 0.0))
        };
        let before = &self.channels[index.saturating_sub(NEIGHBOURS)..index];
        let after = &self.channels[index + 1..self.channels.len().min(index + 1 + NEIGHBOURS)];
        // A side that is nearly empty, at the plane's end, has no say.
        let sides = [before, after].into_iter().filter(|side| side.len() >= NEIGHBOURS / 2);
        sides.map(noise).fold(self.noise, f32::max)
    }

    /// Whether a step may be charge: a track along the drift, which also shows beside the channel.
    fn may_be_charge(&self, index: usize, step: &Step) -> bool {
        let shows = |other: &Channel| {
            let change = other.survey.change_at(step.tick / STRETCH, HOLD);
            // A whole board that steps does so by the same amount on every channel.
            let is_shared = (0.7..1.4).contains(&(change / step.height));
            change.abs() > (0.3 * step.height.abs()).max(other.survey.noise) && !is_shared
        };
        let is_high = step.height.abs() > MAX_SMALL_STEP * self.channels[index].survey.noise;
        (self.collects && is_high) || self.beside(index).any(shows)
    }
}

impl FindBadChannels {
    fn judge(&self, plane: &Plane, index: usize) -> Option<Verdict> {
        let channel = &plane.channels[index];
        let Channel { trace, survey, .. } = channel;
        if survey.noise.is_nan() || !plane.has_noise {
            return None;
        }
        if survey.noise == 0.0 || survey.noise < self.dead * plane.noise {
            return channel.whole(Flaw::Dead);
        }
        let is_loud = |reference: f32| survey.noise > self.loud * reference;
        if is_loud(plane.noise) && is_loud(plane.noise_near(index)) {
            return channel.whole(Flaw::Loud);
        }

        let mut steps = survey.steps(trace, self.step * survey.noise);
        steps.retain(|step| !plane.may_be_charge(index, step));
        let round_step = |step: &Step| step.tick - STEP_MARGIN..step.tick + STEP_MARGIN;
        let mut ranges = [&survey.stuck[..], &survey.jumps].concat();
        ranges.extend(steps.iter().map(round_step));
        let ranges = tidy(ranges, trace.len());

        if ranges.is_empty() {
            let beside = plane.beside(index).map(|other| other.stray).fold(plane.stray, f32::max);
            let is_unsteady = channel.stray > self.unsteady * beside;
            return if is_unsteady { channel.whole(Flaw::Unsteady) } else { None };
        }
        if !survey.stuck.is_empty() {
            return Some(Verdict { flaw: Flaw::Stuck, ranges });
        }
        let count: usize = ranges.iter().map(Range::len).sum();
        if count as f32 > MAX_GLITCHES * trace.len() as f32 {
            return channel.whole(Flaw::Glitching);
        }
        let is_stepping = ranges.iter().any(|range| is_step(trace, range, survey.noise));
        let flaw = if is_stepping || !steps.is_empty() { Flaw::Stepping } else { Flaw::Glitching };
        Some(Verdict { flaw, ranges })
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
            let stray = if masked.is_empty() && !collects { stray(&survey) } else { f32::NAN };
            Channel { number: block.channels[row], trace, masked, survey, stray }
        });

        let mut planes = BTreeMap::<usize, Vec<Channel>>::new();
        for (channel, conductor) in channels.into_iter().zip(conductors) {
            require_finite(&channel, frame.ident, block.tbin)?;
            planes.entry(conductor.plane).or_default().push(channel);
        }
        let mut verdicts = Vec::new();
        for (plane, channels) in planes {
            let plane = Plane::new(channels, collecting.contains(&plane));
            let indices: Vec<_> = (0..plane.channels.len()).collect();
            let judged = cx.collect(indices.chunks(32), |indices| {
                let numbered =
                    |&i: &usize| Some((plane.channels[i].number, self.judge(&plane, i)?));
                indices.iter().filter_map(numbered).collect::<Vec<_>>()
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
            cx.warn(format_args!(
                "event {}: {count} channels are masked, whole or in part: {}",
                frame.ident,
                kinds.join("; ")
            ));
        }
        Ok(frame)
    }
}
