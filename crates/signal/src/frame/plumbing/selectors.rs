//! Nodes that keep the traces of some channels.

use std::collections::{BTreeSet, HashSet};

use wcflow_core::prelude::*;

use super::tag_rules::TagRules;
use crate::frame::{Block, Channels, Frame};
use crate::geometry::{Anode, unnamed_anode};

/// Keeps the traces of some channels.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ChannelSelector {
    /// A number, a list, `{first, last}` with both ends included, or `all`.
    channels: Channels,
    /// The tags whose traces are taken; by default the untagged traces.
    #[serde(default)]
    tags: Vec<String>,
    /// If given, the first makes the new tags.
    #[serde(default)]
    tag_rules: Vec<TagRules>,
}

impl Map for ChannelSelector {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        let is_plane = matches!(self.channels, Channels::OfPlane(_));
        ensure!(!is_plane, "key \"channels\" names a plane, which needs PlaneSelector");
        Ok(())
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let mut kept = Frame { masks: frame.masks.clone(), ..frame.header() };
        let untagged = [String::new()];
        for tag in if self.tags.is_empty() { &untagged[..] } else { &self.tags } {
            let mut traces = frame.select(tag);
            if traces.is_empty() && !frame.blocks.is_empty() {
                cx.warn(format_args!("event {} has no trace for the tag {tag:?}", frame.ident));
            }
            traces.retain(|trace| self.channels.contains(trace.channel()));
            kept.append(Block::gather(&traces, tag, |trace| trace.summary(), cx)?)?;
        }
        Ok(self.tag_rules.first().map(|rules| rules.apply(&kept, None)).unwrap_or(kept))
    }
}

/// Keeps the traces of one plane's channels, on both faces.
#[derive(Deserialize, JsonSchema)]
pub(super) struct PlaneSelector {
    /// Whose plane it is.
    #[serde(default = "unnamed_anode")]
    anode: Ref<Anode>,
    /// 0 for U, 1 for V, 2 for W.
    #[serde(default)]
    plane: usize,
    /// The tags whose traces are taken; by default all, and the untagged traces.
    #[serde(default)]
    tags: Vec<String>,
    /// For each of `tags`, the tag whose summary goes with it; by default its own.
    #[serde(default)]
    summary_tags: Vec<String>,
    /// The first renames tags. One that no rule matches keeps its name.
    #[serde(default)]
    tag_rules: Vec<TagRules>,
}

impl Map for PlaneSelector {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let plane = self.plane;
        let channels = HashSet::<i32>::from_iter(cx.get(&self.anode)?.plane_channels(plane));
        ensure!(!channels.is_empty(), "key \"plane\" is {plane}; {} has no such plane", self.anode);
        let no_rules = TagRules::default();
        let rules = self.tag_rules.first().unwrap_or(&no_rules);
        let own_tags = BTreeSet::from_iter(frame.blocks.iter().map(|block| block.tag.clone()));
        let tags = if self.tags.is_empty() { Vec::from_iter(own_tags) } else { self.tags.clone() };

        let mut kept = Frame { masks: frame.masks.clone(), ..frame.header() };
        for (index, tag) in tags.iter().enumerate() {
            let mut traces = frame.select(tag);
            traces.retain(|trace| channels.contains(&trace.channel()));
            let other = self.summary_tags.get(index).filter(|other| !other.is_empty());
            let blocks = match other.map(|other| frame.summaries(other)) {
                Some(values) => {
                    Block::gather(&traces, tag, |own| values.get(&own.channel()).copied(), cx)
                }
                None => Block::gather(&traces, tag, |trace| trace.summary(), cx),
            };
            let names =
                Some(rules.trace.apply(tag)).filter(|names| !names.is_empty() && !tag.is_empty());
            let names = names.unwrap_or_else(|| [tag.clone()].into());
            for block in blocks? {
                kept.append(
                    names.iter().map(|name| Block { tag: name.clone(), ..block.clone() }).collect(),
                )?;
            }
        }
        let renamed = rules.frame_tags(&frame);
        Ok(if renamed.is_empty() { kept } else { Frame { tags: renamed, ..kept } })
    }
}
