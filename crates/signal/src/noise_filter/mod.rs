//! Wire-Cell's OmnibusNoiseFilter, with ProtoDUNE-HD's filters.

mod board;
mod coherent;
mod database;
mod one_channel;
mod statistics;

use std::collections::{BTreeMap, HashMap};

use wcflow_array::all_finite;
use wcflow_core::prelude::*;

use self::database::NoiseDatabase;
use crate::frame::{BAD, Block, Frame, by_channel, join_masks};

pub(crate) fn register(registry: &mut Registry) {
    registry.map::<OmnibusNoiseFilter>("OmnibusNoiseFilter");
    registry.component::<database::OmniChannelNoiseDb>("OmniChannelNoiseDB").reusable();
    registry.component::<one_channel::Keys>("PDHDOneChannelNoise").reusable();
    registry.component::<board::Keys>("PDHDFEMBNoiseSub").reusable();
    registry.component::<coherent::Keys>("PDHDCoherentNoiseSub").reusable();
}

/// One channel's samples.
struct Line<'a> {
    channel: i32,
    samples: &'a mut [f32],
}

/// Ranges of channels to mask under one label.
struct Flagged {
    label: &'static str,
    ranges: Vec<[i32; 3]>,
}

/// A filter that treats each channel alone.
trait ChannelFilter: Send + Sync {
    fn apply(&self, lines: &mut [Line], cx: &Context) -> Result<Flagged>;
}

/// A filter that treats the channels of a group together. They come in ascending order.
trait GroupFilter: Send + Sync {
    fn apply(&self, lines: &mut [Line]) -> Result<Option<Flagged>>;
}

struct OnChannels(Box<dyn ChannelFilter>);
struct OnGroups(Box<dyn GroupFilter>);

#[derive(Deserialize, JsonSchema)]
struct Grouping {
    /// Lists of channels.
    channelgroups: Vec<Vec<i32>>,
    /// The filters that run on each.
    filters: Vec<Ref<OnGroups>>,
}

/// Runs noise filters on a frame of ADC counts, and gives counts about zero.
///
/// A group is skipped if the frame lacks any of its channels.
#[derive(Deserialize, JsonSchema)]
struct OmnibusNoiseFilter {
    /// Gives the bad channels and the groups.
    noisedb: Ref<NoiseDatabase>,
    /// The tag of the input's traces.
    #[serde(default = "orig")]
    intraces: String,
    /// That of the output's.
    #[serde(default = "raw")]
    outtraces: String,
    /// The filters that run first, on each channel.
    channel_filters: Vec<Ref<OnChannels>>,
    /// Those that then run on each of the database's groups.
    grouped_filters: Vec<Ref<OnGroups>>,
    /// Those that then run on other groups.
    #[serde(default)]
    multigroup_chanfilters: Vec<Grouping>,
    /// Those that run last, on each channel.
    channel_status_filters: Vec<Ref<OnChannels>>,
    /// New labels of masks, by their old ones.
    #[serde(default = "maskmap")]
    maskmap: BTreeMap<String, String>,
    /// Not used.
    #[serde(default, rename = "nticks")]
    _nticks: i64,
}

fn orig() -> String {
    "orig".into()
}

fn raw() -> String {
    "raw".into()
}

fn maskmap() -> BTreeMap<String, String> {
    ["chirp", "noisy"].map(|label| (label.into(), BAD.into())).into()
}

/// Splits groups into runs in which no two share a channel, so that a run can go in parallel.
fn disjoint_runs<'a>(groups: &[&'a [i32]]) -> Vec<Vec<&'a [i32]>> {
    let mut runs: Vec<Vec<_>> = vec![Vec::new()];
    let mut taken = std::collections::HashSet::<i32>::new();
    for &group in groups {
        if group.iter().any(|channel| taken.contains(channel)) {
            runs.push(Vec::new());
            taken.clear();
        }
        taken.extend(group);
        runs.last_mut().expect("there is one at least").push(group);
    }
    runs
}

fn on_groups(
    lines: &mut [Line],
    groups: &[Vec<i32>],
    filters: &[Ref<OnGroups>],
    cx: &Context,
) -> Result<Vec<Flagged>> {
    let filters = filters.iter().map(|filter| cx.get(filter)).collect::<Result<Vec<_>>>()?;
    let is_present =
        |channel: &i32| lines.binary_search_by_key(channel, |line| line.channel).is_ok();
    let is_whole = |group: &&[i32]| !group.is_empty() && group.iter().all(is_present);
    let groups: Vec<_> = groups.iter().map(Vec::as_slice).filter(is_whole).collect();
    let mut flagged = Vec::new();
    for run in disjoint_runs(&groups) {
        let group_of: HashMap<_, _> = run
            .iter()
            .zip(0..)
            .flat_map(|(group, index)| group.iter().map(move |&own| (own, index)))
            .collect();
        let mut members: Vec<Vec<Line>> = run.iter().map(|_| Vec::new()).collect();
        for Line { channel, samples } in lines.iter_mut() {
            if let Some(&index) = group_of.get(channel) {
                let group: &mut Vec<_> = &mut members[index];
                group.push(Line { channel: *channel, samples });
            }
        }
        let filter = |mut group: Vec<Line>| {
            Vec::from_iter(filters.iter().map(|own| own.0.apply(&mut group)))
        };
        for outcome in cx.collect(members, filter).into_iter().flatten() {
            flagged.extend(outcome?);
        }
    }
    Ok(flagged)
}

impl OmnibusNoiseFilter {
    /// Each channel's last trace, at the length of the frame's first.
    fn input(&self, frame: &Frame, cx: &Context) -> Result<Option<Block>> {
        let traces = frame.select(&self.intraces);
        let Some(first) = traces.first().filter(|first| !first.samples().is_empty()) else {
            return Ok(None);
        };
        let ident = frame.ident;
        let tbin = first.block.tbin;
        if let Some(other) = traces.iter().find(|trace| trace.block.tbin != tbin) {
            bail!(
                "event {ident}: traces start at the ticks {tbin} and {}; expected one",
                other.block.tbin
            );
        }
        let (channels, rows): (Vec<_>, Vec<_>) = by_channel(&traces).into_iter().unzip();
        let last: Vec<_> = rows.iter().filter_map(|traces| traces.last().copied()).collect();
        Block::rectangle(&last, channels, first.block.ticks(), 0.0, cx).map(Some)
    }

    fn filter(&self, block: &mut Block, cx: &Context) -> Result<Vec<Flagged>> {
        let database = cx.get(&self.noisedb)?;
        let len = block.samples.shape()[1];
        let rows = block.samples.make_mut::<f32>()?.chunks_exact_mut(len).zip(&block.channels);
        let mut lines: Vec<_> = rows.map(|(samples, &channel)| Line { channel, samples }).collect();
        for Line { channel, samples } in &mut lines {
            if database.bad.contains(channel) {
                samples.fill(0.0);
            }
            ensure!(all_finite(samples), "channel {channel} holds NaN or an infinity");
        }
        let ranges = database.bad.iter().map(|&channel| [channel, 0, len as i32]).collect();
        let mut flagged = vec![Flagged { label: BAD, ranges }];

        for filter in &self.channel_filters {
            flagged.push(cx.get(filter)?.0.apply(&mut lines, cx)?);
        }
        flagged.extend(on_groups(&mut lines, &database.groups, &self.grouped_filters, cx)?);
        for Grouping { channelgroups, filters } in &self.multigroup_chanfilters {
            flagged.extend(on_groups(&mut lines, channelgroups, filters, cx)?);
        }
        for filter in &self.channel_status_filters {
            flagged.push(cx.get(filter)?.0.apply(&mut lines, cx)?);
        }
        Ok(flagged)
    }
}

impl Map for OmnibusNoiseFilter {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let mut out = Frame { tags: ["noisefilter".into()].into(), ..frame.header() };
        let Some(mut block) = self.input(&frame, cx)? else {
            cx.warn(format_args!(
                "event {} has no trace for the tag {:?}",
                frame.ident, self.intraces
            ));
            return Ok(out);
        };
        let Frame { masks, blocks, .. } = frame;
        // The samples can then be changed in place.
        drop(blocks);
        let flagged =
            self.filter(&mut block, cx).with_context(|| format!("event {}", out.ident))?;
        let tbin = block.tbin;
        let in_frame = |[channel, from, to]: [i32; 3]| {
            [channel, tbin.saturating_add(from), tbin.saturating_add(to)]
        };
        let flagged = flagged.into_iter().filter(|own| !own.ranges.is_empty());
        let found =
            flagged.map(|own| (own.label.into(), own.ranges.into_iter().map(in_frame).collect()));
        out.masks = join_masks(masks.into_iter().chain(found), &self.maskmap);
        out.blocks.push(Block { tag: self.outtraces.clone(), ..block });
        Ok(out)
    }
}
