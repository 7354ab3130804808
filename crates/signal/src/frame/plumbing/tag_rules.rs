//! Rules that turn a frame's tags into new ones.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use wcflow_array::metadata::Pattern;
use wcflow_core::prelude::*;

use crate::frame::{Block, Frame};

/// An object from patterns to a tag or a list of tags.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(try_from = "Option<BTreeMap<String, Value>>")]
#[schemars(with = "Value")]
pub(super) struct Rules(Vec<(Pattern, Vec<String>)>);

impl TryFrom<Option<BTreeMap<String, Value>>> for Rules {
    type Error = String;

    fn try_from(rules: Option<BTreeMap<String, Value>>) -> Result<Self, String> {
        let rule = |(pattern, tags): (String, Value)| {
            let tags = if tags.is_array() { tags } else { vec![tags].into() };
            let tags =
                Vec::deserialize(tags).map_err(|_| "expected a tag or a list for each pattern")?;
            Ok((pattern.try_into()?, tags))
        };
        rules.into_iter().flatten().map(rule).collect::<Result<_, String>>().map(Self)
    }
}

impl Rules {
    /// The tags of all patterns that match.
    pub fn apply(&self, tag: &str) -> BTreeSet<String> {
        let matching = self.0.iter().filter(|(pattern, _)| pattern.matches(tag));
        matching.flat_map(|(_, tags)| tags).filter(|tag| !tag.is_empty()).cloned().collect()
    }
}

/// The rules of one port.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct TagRules {
    /// For frame tags: from patterns to a tag or a list. They also see the empty string.
    pub frame: Rules,
    /// For trace tags, likewise. A tag that no pattern matches is dropped.
    pub trace: Rules,
    /// For Retagger: each of these tags gets the traces of all tags that match.
    pub merge: Rules,
}

impl TagRules {
    pub fn frame_tags(&self, frame: &Frame) -> BTreeSet<String> {
        let tags = frame.tags.iter().map(String::as_str).chain([""]);
        tags.flat_map(|tag| self.frame.apply(tag)).collect()
    }

    /// The frame with only the tags that these rules give, and `extra` on every trace.
    pub fn apply(&self, frame: &Frame, extra: Option<&str>) -> Frame {
        let mut blocks = Vec::new();
        for group in frame.alias_groups() {
            let mut summaries = BTreeMap::from_iter(extra.map(|tag| (tag.to_string(), None)));
            for block in group.iter().filter(|block| !block.tag.is_empty()) {
                for tag in [&self.trace, &self.merge].iter().flat_map(|own| own.apply(&block.tag)) {
                    let summary = summaries.entry(tag).or_default();
                    *summary = block.summary.clone().or(summary.take());
                }
            }
            if summaries.is_empty() {
                summaries.insert(String::new(), None);
            }
            let tagged = |(tag, summary)| Block { tag, summary, ..group[0].clone() };
            blocks.extend(summaries.into_iter().map(tagged));
        }
        Frame { blocks, tags: self.frame_tags(frame), masks: frame.masks.clone(), ..frame.header() }
    }
}
