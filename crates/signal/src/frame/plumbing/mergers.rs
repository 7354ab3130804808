//! Nodes that make one frame of two.

use std::collections::{BTreeMap, HashMap, HashSet};

use wcflow_core::prelude::*;

use crate::frame::{Block, Frame, Trace, join_masks};

fn both(frames: Vec<Frame>) -> Result<[Frame; 2]> {
    frames.try_into().map_err(|_| anyhow!("expected two inputs"))
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Rule {
    #[default]
    Replace,
    Include,
}

/// Merges chosen tags of two frames, and joins their masks. The ident and the times are port 1's.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct FrameMerger {
    /// A list of a tag of port 0, one of port 1, and the output's; by default the untagged traces.
    mergemap: Vec<[String; 3]>,
    /// With `replace`, the default, a channel that port 0 has is not taken from port 1. With
    /// `include` it is.
    rule: Rule,
}

impl Join for FrameMerger {
    type In = Frame;
    type Out = Frame;

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, frames: Vec<Frame>, cx: &Context) -> Result<Frame> {
        let [first, second] = both(frames)?;
        let mut merged = Frame { tags: Default::default(), ..second.header() };
        let untagged = [Default::default()];
        for [first_tag, second_tag, tag] in
            if self.mergemap.is_empty() { &untagged[..] } else { &self.mergemap }
        {
            let leading = first.select(first_tag);
            let mut others = second.select(second_tag);
            if self.rule == Rule::Replace {
                let taken: HashSet<_> = leading.iter().map(|trace| trace.channel()).collect();
                others.retain(|trace| !taken.contains(&trace.channel()));
            }
            let mut add = |traces: &[Trace], spare: HashMap<i32, f64>| {
                let summary =
                    |trace: Trace| trace.summary().or(spare.get(&trace.channel()).copied());
                merged.append(Block::gather(traces, tag, summary, cx)?)
            };
            add(&leading, second.summaries(second_tag))?;
            add(&others, first.summaries(first_tag))?;
        }
        let masks = join_masks(first.masks.into_iter().chain(second.masks), &BTreeMap::new());
        Ok(Frame { masks, ..merged })
    }
}

/// Adds all traces of two frames, channel by channel. The ident is port 0's, and the time the
/// earlier one. Masks and tags are dropped.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct FrameSummer {
    /// Whether port 1 is given the time of port 0.
    align: bool,
    /// What is then added to port 1's time.
    offset: f64,
}

impl Join for FrameSummer {
    type In = Frame;
    type Out = Frame;

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, frames: Vec<Frame>, cx: &Context) -> Result<Frame> {
        let [first, mut second] = both(frames)?;
        let ident = first.ident;
        let tick = first.require_tick()?;
        ensure!(
            second.tick == tick,
            "event {ident}: the inputs' ticks are {tick} and {}",
            second.tick
        );
        second.time = self.offset + if self.align { first.time } else { second.time };
        let time = first.time.min(second.time);
        let mut sum = Frame { ident, time, tick, ..Frame::default() };
        for frame in [first, second] {
            let shift = ((frame.time - time) / tick) as i64;
            for block in frame.untagged().blocks {
                let tbin = shift.saturating_add(block.tbin.into()).try_into();
                let tbin =
                    tbin.map_err(|_| anyhow!("event {ident}: the inputs are {shift} ticks apart"))?;
                sum.blocks.push(Block { tbin, ..block });
            }
        }
        sum.summed(cx)
    }
}
