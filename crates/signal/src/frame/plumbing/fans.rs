//! Fans of frames, and Retagger.

use std::collections::BTreeMap;

use wcflow_core::prelude::*;

use super::tag_rules::TagRules;
use crate::frame::{Frame, join_masks};

/// A port past the end of a list takes its last element.
fn of_port<T>(list: &[T], port: usize) -> Option<&T> {
    list.get(port).or(list.last())
}

/// Gives its input on both outputs.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FrameSplitter {}

impl Split for FrameSplitter {
    type In = Frame;
    type Out = Frame;

    fn outputs(&self) -> usize {
        2
    }

    fn split(&mut self, frame: Frame, _: &Context) -> Result<Vec<Frame>> {
        Ok(vec![frame; 2])
    }
}

/// Gives its input on every output.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FrameFanout {
    /// The number of outputs.
    multiplicity: usize,
    /// One for each output, which then has only the tags that its rules give.
    #[serde(default)]
    tag_rules: Vec<TagRules>,
}

impl Split for FrameFanout {
    type In = Frame;
    type Out = Frame;

    fn outputs(&self) -> usize {
        self.multiplicity
    }

    fn split(&mut self, frame: Frame, _: &Context) -> Result<Vec<Frame>> {
        let output = |port| match of_port(&self.tag_rules, port) {
            Some(rules) => rules.apply(&frame, None),
            None => frame.clone(),
        };
        Ok((0..self.multiplicity).map(output).collect())
    }
}

/// Joins the traces of its inputs in port order, and their masks. The ident and the times are port
/// 0's.
#[derive(Deserialize, JsonSchema)]
pub(super) struct FrameFanin {
    /// The number of inputs; by default as many as have edges.
    #[serde(default)]
    multiplicity: usize,
    /// For each input, a tag for all its traces, or `""`.
    #[serde(default)]
    tags: Vec<Option<String>>,
    /// One for each input. Tags that they do not give are lost.
    #[serde(default)]
    tag_rules: Vec<TagRules>,
}

impl Join for FrameFanin {
    type In = Frame;
    type Out = Frame;

    fn inputs(&self) -> usize {
        self.multiplicity
    }

    fn join(&mut self, frames: Vec<Frame>, cx: &Context) -> Result<Frame> {
        let Frame { ident, time, tick, .. } = frames[0];
        let mut joined = Frame { ident, time, tick, ..Frame::default() };
        let mut masks = Vec::new();
        let no_rules = TagRules::default();
        for (port, frame) in frames.iter().enumerate() {
            if (frame.time, frame.tick) != (time, tick) && !frame.blocks.is_empty() {
                cx.warn(format_args!(
                    "event {ident}: input {port} has the time {} and the tick {}, but its traces are \
                     given input 0's, {time} and {tick}",
                    frame.time, frame.tick
                ));
            }
            let tag = of_port(&self.tags, port).and_then(Option::as_deref);
            let rules = of_port(&self.tag_rules, port).unwrap_or(&no_rules);
            let frame = rules.apply(frame, tag.filter(|tag| !tag.is_empty()));
            joined.append(frame.blocks)?;
            joined.tags.extend(frame.tags);
            masks.extend(frame.masks);
        }
        Ok(Frame { masks: join_masks(masks, &BTreeMap::new()), ..joined })
    }
}

/// Renames and merges a frame's tags, and renames its masks.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Retagger {
    /// The first is used. Tags that it does not give are lost.
    tag_rules: Vec<TagRules>,
    /// New labels of masks, by their old ones.
    maskmap: BTreeMap<String, String>,
}

impl Map for Retagger {
    type In = Frame;
    type Out = Frame;

    fn map(&mut self, frame: Frame, _: &Context) -> Result<Frame> {
        let frame = self.tag_rules.first().unwrap_or(&TagRules::default()).apply(&frame, None);
        Ok(Frame { masks: join_masks(frame.masks, &self.maskmap), ..frame })
    }
}
