//! From a frame to a tensor set.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde_json::{Value, json};
use wcflow_array::metadata::format_path;
use wcflow_core::listed;
use wcflow_core::prelude::*;

use super::{Frame, Trace, paint, span};
use crate::geometry::Anode;
use crate::roi::Masked;

#[derive(Deserialize, JsonSchema)]
struct Group {
    /// The planes whose channels are the rows; a negative id reverses its plane.
    #[serde(default)]
    wpids: Vec<i32>,
    /// The format of the tensors' paths.
    #[serde(default = "group_relpath")]
    relpath: String,
}

#[derive(Deserialize, JsonSchema)]
struct Rule {
    /// The traces to take; `""`, `*` and `null` mean the untagged.
    #[serde(default)]
    tag: String,
    /// One image each.
    groups: Option<Vec<Group>>,
}

/// Makes a tensor set of a frame: an image of traces and its channels for each group of planes.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FrameToTdm {
    /// Whose channels are the rows.
    anode: Ref<Anode>,
    /// Which traces go into which images.
    #[serde(default)]
    rules: Vec<Rule>,
    /// The format of what every path starts with.
    #[serde(default = "basepath")]
    basepath: String,
    /// The format of the frame tensor's path.
    #[serde(default = "frame_relpath")]
    frame_relpath: String,
    /// The format of each mask's path, by label; `""` serves all others.
    #[serde(default)]
    chmasks: BTreeMap<String, String>,
    /// The labels of the masks that each image's metadata lists under `masked`. RoiFinder and the
    /// nodes after it leave those samples out when they measure noise.
    #[serde(default)]
    masked: Vec<String>,
    /// Whether a plane id may be of another anode without a warning.
    #[serde(default)]
    any_anode: bool,
    /// Each rule's tag, and its groups' path formats and channels.
    #[serde(skip)]
    layout: Option<Vec<(String, Vec<Rows>)>>,
}

fn group_relpath() -> String {
    "tags/{tag}/rules/{rule}/groups/{group}/{datatype}".into()
}

fn basepath() -> String {
    "/frames/{ident}".into()
}

fn frame_relpath() -> String {
    "frame".into()
}

struct Rows {
    relpath: String,
    channels: Vec<i32>,
    row_of: HashMap<i32, usize>,
}

/// Collects the tensors of one frame.
struct Parts<'a> {
    basepath: &'a str,
    ident: i32,
    tensors: Vec<Tensor>,
}

impl Parts<'_> {
    fn add(&mut self, datatype: &str, relpath: &str, metadata: Value, array: Array) -> Result<()> {
        let mut metadata: Metadata = serde_json::from_value(metadata)?;
        metadata.insert("datatype".into(), datatype.into());
        metadata.insert("ident".into(), self.ident.into());
        if let Some(frame) = self.tensors.first() {
            metadata.insert("parent".into(), frame.metadata["datapath"].clone());
        }
        let path = format_path(&format!("{}/{relpath}", self.basepath), &metadata)?;
        metadata.insert("datapath".into(), path.into());
        self.tensors.push(Tensor::from(array).with_metadata(metadata));
        Ok(())
    }
}

impl FrameToTdm {
    fn lay_out(&self, cx: &Context) -> Result<Vec<(String, Vec<Rows>)>> {
        let anode = cx.get(&self.anode)?;
        let mut layout = Vec::new();
        for (index, rule) in self.rules.iter().enumerate() {
            let Some(groups) = &rule.groups else {
                cx.warn(format_args!("skipping rules[{index}], which has no groups"));
                continue;
            };
            let mut images = Vec::new();
            for group in groups {
                let channels = anode.channels(&group.wpids).context("key \"wpids\"")?;
                let is_foreign = |wpid: &&i32| wpid.unsigned_abs() as i32 >> 4 != anode.ident;
                if let Some(wpid) = group.wpids.iter().find(is_foreign).filter(|_| !self.any_anode)
                {
                    cx.warn(format_args!(
                        "plane id {wpid} is of another anode; taking it as of anode {}",
                        anode.ident
                    ));
                }
                if channels.is_empty() {
                    cx.warn(format_args!(
                        "skipping a group of rules[{index}], which has no channels"
                    ));
                    continue;
                }
                let row_of =
                    channels.iter().enumerate().map(|(row, &channel)| (channel, row)).collect();
                images.push(Rows { relpath: group.relpath.clone(), channels, row_of });
            }
            let untagged = matches!(rule.tag.as_str(), "*" | "null");
            layout.push((if untagged { String::new() } else { rule.tag.clone() }, images));
        }
        Ok(layout)
    }
}

fn channel_range(channels: impl Iterator<Item = i32> + Clone) -> String {
    channels.clone().min().zip(channels.max()).map_or("none".into(), |(a, b)| format!("{a} to {b}"))
}

fn nothing_selected(frame: &Frame, tag: &str, groups: &[Rows]) -> anyhow::Error {
    let describe =
        |tag: &str| if tag.is_empty() { "untagged".into() } else { format!("tagged {tag:?}") };
    let tags: BTreeSet<_> = frame.blocks.iter().map(|block| describe(&block.tag)).collect();
    anyhow!(
        "event {} has no trace that is {} on channels {}; its traces are {}, on channels {}",
        frame.ident,
        describe(tag),
        channel_range(groups.iter().flat_map(|group| &group.channels).copied()),
        listed(tags),
        channel_range(frame.blocks.iter().flat_map(|block| &block.channels).copied())
    )
}

fn add_rule(
    parts: &mut Parts,
    frame: &Frame,
    rule: usize,
    tag: &str,
    groups: &[Rows],
    masks: &[[i32; 3]],
    cx: &Context,
) -> Result<()> {
    let traces = frame.select(tag);
    let place = |group: &Rows| {
        let mut rows = vec![Vec::new(); group.channels.len()];
        for &trace in &traces {
            group.row_of.get(&trace.channel()).into_iter().for_each(|&row| rows[row].push(trace));
        }
        rows
    };
    let placed: Vec<Vec<Vec<Trace>>> = groups.iter().map(place).collect();
    let Some(all_ticks) = span(placed.iter().flatten().flatten()) else {
        return if groups.is_empty() { Ok(()) } else { Err(nothing_selected(frame, tag, groups)) };
    };
    let has_summary =
        traces.iter().any(|trace| trace.block.tag == tag && trace.summary().is_some());
    for (index, (group, rows)) in groups.iter().zip(&placed).enumerate() {
        let ticks = span(rows.iter().flatten()).unwrap_or(all_ticks.clone());
        let labels =
            json!({"tag": if tag.is_empty() { "null" } else { tag }, "rule": rule, "group": index});
        let mut timed = labels.clone();
        timed["time"] = frame.time.into();
        timed["period"] = frame.tick.into();
        timed["tbin"] = ticks.start.into();
        timed["nticks"] = (ticks.end - ticks.start).into();
        if !masks.is_empty() {
            timed[Masked::KEY] = Masked::describe(index, &group.channels, &ticks, masks);
        }
        parts.add("traces", &group.relpath, timed, paint(rows, ticks, 0.0, |_| {}, cx)?)?;
        if has_summary {
            let sum =
                |traces: &Vec<Trace>| traces.iter().filter_map(|t| t.summary()).sum::<f64>() + 0.0;
            let sums = Array::from_slice(&[rows.len()], &rows.iter().map(sum).collect::<Vec<_>>())?;
            parts.add("summaries", &group.relpath, labels.clone(), sums)?;
        }
        parts.add(
            "chids",
            &group.relpath,
            labels,
            Array::from_slice(&[rows.len()], &group.channels)?,
        )?;
    }
    Ok(())
}

impl Map for FrameToTdm {
    type In = Frame;
    type Out = TensorSet;

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<TensorSet> {
        if self.layout.is_none() {
            self.layout = Some(self.lay_out(cx)?);
        }
        let mut parts = Parts { basepath: &self.basepath, ident: frame.ident, tensors: Vec::new() };
        let clock = json!({"time": frame.time, "period": frame.tick});
        parts.add("frame", &self.frame_relpath, clock, Array::blank(DType::F32, &[0])?)?;
        let masks = frame.masks_of(&self.masked);
        for (rule, (tag, groups)) in self.layout.iter().flatten().enumerate() {
            add_rule(&mut parts, &frame, rule, tag, groups, &masks, cx)?;
        }
        for (label, ranges) in frame.sorted_masks() {
            let format = self.chmasks.get(label).or(self.chmasks.get(""));
            let rows: Vec<_> =
                ranges.iter().flat_map(|&[channel, from, to]| [0, channel, from, to]).collect();
            let array = Array::from_slice(&[ranges.len(), 4], &rows)?;
            parts.add(
                "chmasks",
                format.map_or("chmasks/{label}", String::as_str),
                json!({"label": label}),
                array,
            )?;
        }
        Ok(TensorSet {
            ident: frame.ident.into(),
            metadata: Metadata::new(),
            tensors: parts.tensors,
        })
    }
}
