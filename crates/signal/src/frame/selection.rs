//! Chooses traces and channels, and makes new blocks of them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use serde_json::Value;
use wcflow_core::prelude::*;

use super::{Block, Frame, Trace, by_channel, paint, span};

impl Block {
    pub(crate) fn traces(&self) -> impl Iterator<Item = Trace<'_>> {
        (0..self.channels.len()).map(|row| Trace { block: self, row })
    }

    /// Whether it holds the traces of `other` under another tag.
    fn is_alias_of(&self, other: &Block) -> bool {
        std::ptr::eq(self.samples.bytes(), other.samples.bytes())
            && self.tag != other.tag
            && self.tbin == other.tbin
            && self.channels == other.channels
    }

    /// Blocks of these traces under one tag. `summary` gives a trace's value, if it has one.
    pub(crate) fn gather(
        traces: &[Trace],
        tag: &str,
        summary: impl Fn(Trace) -> Option<f64>,
        cx: &Context,
    ) -> Result<Vec<Block>> {
        let has_summary = !tag.is_empty() && traces.iter().any(|&trace| summary(trace).is_some());
        let block = |traces: &[Trace]| {
            let Trace { block, row } = traces[0];
            let samples = if traces.iter().map(|trace| trace.row).eq(row..row + traces.len()) {
                block.samples.rows(row..row + traces.len())?
            } else {
                let rows: Vec<_> = traces.iter().map(|&trace| vec![trace]).collect();
                paint(&rows, block.ticks(), 0.0, |_| {}, cx)?
            };
            let values = traces.iter().map(|&trace| summary(trace).unwrap_or(0.0));
            Ok(Block {
                tag: tag.into(),
                channels: traces.iter().map(|trace| trace.channel()).collect(),
                tbin: block.tbin,
                samples,
                summary: has_summary.then(|| values.collect()),
            })
        };
        traces.chunk_by(|a, b| std::ptr::eq(a.block, b.block)).map(block).collect()
    }

    /// An untagged block with a row for each of `channels`, to which their traces are added.
    pub(crate) fn rectangle(
        traces: &[Trace],
        channels: Vec<i32>,
        ticks: Range<i64>,
        fill: f32,
        cx: &Context,
    ) -> Result<Block> {
        let tbin = ticks.start.try_into().context("the first tick is not a 32-bit integer")?;
        let is_whole = |block: &&Block| {
            fill == 0.0
                && traces.len() == channels.len()
                && traces.iter().all(|trace| std::ptr::eq(trace.block, *block))
                && block.channels == channels
                && channels.is_sorted_by(|a, b| a < b)
                && block.ticks() == ticks
        };
        let samples = match traces.first().map(|trace| trace.block).filter(is_whole) {
            Some(block) => block.samples.clone(),
            None => {
                let by_channel = by_channel(traces);
                let row = |channel| by_channel.get(channel).cloned().unwrap_or_default();
                paint(&Vec::from_iter(channels.iter().map(row)), ticks, fill, |_| {}, cx)?
            }
        };
        Ok(Block { tag: String::new(), channels, tbin, samples, summary: None })
    }
}

impl Frame {
    /// The blocks, in groups that hold the same traces.
    pub(crate) fn alias_groups(&self) -> impl Iterator<Item = &[Block]> {
        self.blocks.chunk_by(Block::is_alias_of)
    }

    /// Every trace once, however many tags it has.
    pub(crate) fn all_traces(&self) -> Vec<Trace<'_>> {
        let blocks = self.alias_groups().map(|group| &group[0]);
        blocks.flat_map(Block::traces).collect()
    }

    /// Adds traces that are not those of the frame, even if they share their memory.
    pub(crate) fn append(&mut self, blocks: Vec<Block>) -> Result<()> {
        let start = self.blocks.len();
        self.blocks.extend(blocks);
        let (old, new) = self.blocks.split_at_mut(start);
        let Some(last) = old.last() else { return Ok(()) };
        let is_same =
            |block: &&mut Block| std::ptr::eq(block.samples.bytes(), last.samples.bytes());
        let mut copy = None;
        for block in new.iter_mut().take_while(is_same) {
            if copy.is_none() {
                copy =
                    Some(Array::from_slice(last.samples.shape(), last.samples.as_slice::<f32>()?)?);
            }
            block.samples = copy.clone().context("it was just made")?;
        }
        Ok(())
    }

    /// The same traces, each once and untagged, without frame tags.
    #[doc(hidden)]
    pub fn untagged(mut self) -> Frame {
        self.blocks.dedup_by(|block, before| block.is_alias_of(before));
        for block in &mut self.blocks {
            block.tag.clear();
            block.summary = None;
        }
        self.tags.clear();
        self
    }

    /// One untagged trace for each channel, ascending: the sum of its traces, over all their ticks.
    #[doc(hidden)]
    pub fn summed(self, cx: &Context) -> Result<Frame> {
        let traces = self.all_traces();
        let channels = by_channel(&traces).into_keys().collect();
        let block = span(&traces).map(|ticks| Block::rectangle(&traces, channels, ticks, 0.0, cx));
        let blocks = Vec::from_iter(block.transpose()?);
        Ok(Frame { blocks, tags: Default::default(), ..self })
    }

    /// Each channel's summary under a tag: that of its last trace.
    pub(crate) fn summaries(&self, tag: &str) -> HashMap<i32, f64> {
        let traces = self.traces(|block| block.tag == tag);
        traces.iter().filter_map(|trace| Some((trace.channel(), trace.summary()?))).collect()
    }
}

type Masks = BTreeMap<String, Vec<[i32; 3]>>;

/// The union of masks, renamed by `names`. Ranges that overlap or touch become one.
pub(crate) fn join_masks(
    masks: impl IntoIterator<Item = (String, Vec<[i32; 3]>)>,
    names: &BTreeMap<String, String>,
) -> Masks {
    let mut joined = Masks::new();
    for (label, ranges) in masks {
        joined.entry(names.get(&label).cloned().unwrap_or(label)).or_default().extend(ranges);
    }
    for ranges in joined.values_mut() {
        ranges.sort_unstable();
        ranges.dedup_by(|&mut [channel, from, to], [kept_channel, _, kept_to]| {
            let touches = channel == *kept_channel && from <= *kept_to;
            if touches {
                *kept_to = to.max(*kept_to);
            }
            touches
        });
    }
    joined
}

/// A number, a list, `{first, last}` with both ends included, `{wpid}` or `"all"`.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Value")]
pub(crate) enum Channels {
    All,
    /// Ascending.
    Listed(Vec<i32>),
    Between([i32; 2]),
    OfPlane(i32),
}

impl TryFrom<Value> for Channels {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let number = |value: &Value| value.as_i64().and_then(|own| i32::try_from(own).ok());
        let channels = match &value {
            Value::String(word) if word == "all" => Some(Self::All),
            Value::Array(list) => {
                list.iter().map(number).collect::<Option<Vec<_>>>().map(|mut all| {
                    all.sort_unstable();
                    Self::Listed(all)
                })
            }
            Value::Object(keys) if keys.contains_key("wpid") => {
                number(&value["wpid"]).map(Self::OfPlane)
            }
            Value::Object(_) => number(&value["first"])
                .zip(number(&value["last"]))
                .map(|ends| Self::Between(ends.into())),
            _ => number(&value).map(|channel| Self::Listed(vec![channel])),
        };
        channels.ok_or("expected a channel, a list of them, or {first, last}")
    }
}

impl Channels {
    /// False for a plane, which only an anode can tell.
    pub fn contains(&self, channel: i32) -> bool {
        match self {
            Self::All => true,
            Self::Listed(list) => list.binary_search(&channel).is_ok(),
            Self::Between([first, last]) => (first..=last).contains(&&channel),
            Self::OfPlane(_) => false,
        }
    }
}
