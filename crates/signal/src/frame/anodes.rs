//! Takes a frame apart by anode, and joins frames again.

use std::collections::{BTreeSet, HashMap, HashSet};

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, Port, Ports, listed};

use super::{BAD, Block, Frame, Trace, channel_ranges, paint, span};
use crate::geometry::Anode;

/// Gives one frame for each anode: an untagged block with all its channels, in ascending order.
///
/// A channel that an event lacks is zero, and masked as `bad`. Channels of no listed anode are
/// left out, and so is an event with no channel of any. Each of these gives a warning.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SplitAnodes {
    /// One for each output.
    anodes: Vec<Ref<Anode>>,
    /// The traces to take. By default the untagged or, if there are none, those of the only tag.
    #[serde(default)]
    tags: Vec<String>,
    /// Each anode's channels, ascending.
    #[serde(skip)]
    channels: Vec<Vec<i32>>,
    /// The output that takes each channel.
    #[serde(skip)]
    port_of: HashMap<i32, usize>,
    /// Warnings that have been given, since most would come again with every event.
    #[serde(skip)]
    said: HashSet<String>,
    /// Why events were skipped, while no event has been given.
    #[serde(skip)]
    mismatch: Option<String>,
    #[serde(skip)]
    gave_frame: bool,
}

/// An event's traces, by where they go.
struct Sorted<'a> {
    /// By anode, then by channel.
    anodes: Vec<Vec<Vec<Trace<'a>>>>,
    /// The channels of no anode.
    left_out: BTreeSet<i32>,
}

impl SplitAnodes {
    fn list_channels(&mut self, cx: &Context) -> Result<()> {
        for (port, anode) in self.anodes.iter().enumerate() {
            let channels: Vec<_> = cx.get(anode)?.conductors().into_keys().collect();
            for &channel in &channels {
                if let Some(other) = self.port_of.insert(channel, port) {
                    bail!("{} and {anode} both have channel {channel}", self.anodes[other]);
                }
            }
            self.channels.push(channels);
        }
        Ok(())
    }

    fn select<'a>(&self, frame: &'a Frame) -> Result<Vec<Trace<'a>>> {
        let present: BTreeSet<_> = frame.blocks.iter().map(|block| block.tag.as_str()).collect();
        let shown = listed(present.iter().map(|tag| if tag.is_empty() { "*" } else { tag }));
        let ident = frame.ident;
        if !self.tags.is_empty() {
            let is_wanted = |tag: &str| {
                self.tags.iter().any(|wanted| wanted == tag || (wanted == "*" && tag.is_empty()))
            };
            let tags = &self.tags;
            ensure!(
                present.iter().any(|tag| is_wanted(tag)),
                "key \"tags\" is {tags:?}, but event {ident} has only {shown}"
            );
            return Ok(frame.traces(|block| is_wanted(&block.tag)));
        }
        if present.contains("") {
            return Ok(frame.select(""));
        }
        ensure!(present.len() <= 1, "event {ident} has the tags {shown}; choose with \"tags\"");
        Ok(frame.traces(|_| true))
    }

    fn warn_once(&mut self, ident: i32, message: String, cx: &Context) {
        if !self.said.contains(&message) {
            cx.warn(format_args!("event {ident}: {message}"));
            self.said.insert(message);
        }
    }

    fn sort<'a>(&self, traces: &[Trace<'a>]) -> Result<Sorted<'a>> {
        let mut anodes: Vec<Vec<Vec<Trace>>> =
            self.channels.iter().map(|channels| vec![Vec::new(); channels.len()]).collect();
        let mut left_out = BTreeSet::new();
        for &trace in traces {
            let channel = trace.channel();
            let Some(&port) = self.port_of.get(&channel) else {
                left_out.insert(channel);
                continue;
            };
            let row = self.channels[port].partition_point(|&other| other < channel);
            if let Some(other) = anodes[port][row].iter().find(|t| t.block.tag != trace.block.tag) {
                let tags = [&other.block.tag, &trace.block.tag];
                bail!("channel {channel} has traces of both the tags {tags:?}; choose one");
            }
            anodes[port][row].push(trace);
        }
        Ok(Sorted { anodes, left_out })
    }

    fn split(&mut self, frame: &Frame, cx: &Context) -> Result<Vec<Frame>> {
        let ident = frame.ident;
        let mut traces = self.select(frame)?;
        traces.retain(|trace| !trace.block.ticks().is_empty());
        let Sorted { anodes, left_out } = self.sort(&traces)?;
        let Some(ticks) = span(anodes.iter().flatten().flatten()) else {
            self.skip(ident, &left_out, cx);
            return Ok(Vec::new());
        };
        frame.require_tick()?;
        if !left_out.is_empty() {
            let count = left_out.len();
            let channels = channel_ranges(left_out);
            let message = format!(
                "{count} channels are left out, as no anode of this run has them: {channels}. \
                 The argument tpcid takes a list, or all"
            );
            self.warn_once(ident, message, cx);
        }

        let mut parts = Vec::new();
        let mut absent = Vec::new();
        for (channels, rows) in self.channels.iter().zip(&anodes) {
            let samples = match shared_rows(rows, &ticks) {
                Some(samples) => samples?,
                None => paint(rows, ticks.clone(), 0.0, |_| {}, cx)?,
            };
            let empty = channels.iter().zip(rows).filter(|(_, traces)| traces.is_empty());
            absent.extend(empty.map(|(&channel, _)| channel));
            let block = Block {
                tag: String::new(),
                channels: channels.clone(),
                tbin: ticks.start as i32,
                samples,
                summary: None,
            };
            parts.push(Frame { blocks: vec![block], ..frame.header() });
        }

        for (label, ranges) in &frame.masks {
            parts[0].masks.entry(label.clone()).or_default();
            for &range in ranges {
                // The masks of other channels go with the first anode, so that none is lost.
                let port = self.port_of.get(&range[0]).copied().unwrap_or(0);
                parts[port].masks.entry(label.clone()).or_default().push(range);
            }
        }
        for &channel in &absent {
            let whole = [channel, ticks.start as i32, ticks.end as i32];
            parts[self.port_of[&channel]].masks.entry(BAD.into()).or_default().push(whole);
        }
        if !absent.is_empty() {
            let count = absent.len();
            let channels = channel_ranges(absent);
            self.warn_once(
                ident,
                format!("{count} channels are absent, and masked: {channels}"),
                cx,
            );
        }
        Ok(parts)
    }

    fn skip(&mut self, ident: i32, left_out: &BTreeSet<i32>, cx: &Context) {
        if left_out.is_empty() {
            return cx.warn(format_args!("skipping event {ident}, which has no samples"));
        }
        let wanted = channel_ranges(self.port_of.keys().copied());
        let present = channel_ranges(left_out.iter().copied());
        let reason =
            format!("event {ident} has no trace on channels {wanted}; its channels are {present}");
        cx.warn(format_args!("{reason}; skipping it"));
        self.mismatch.get_or_insert(reason);
    }
}

/// The image of these rows without a copy, if they lie in this order in one block.
fn shared_rows(rows: &[Vec<Trace>], ticks: &std::ops::Range<i64>) -> Option<Result<Array>> {
    let first = *rows.first()?.first()?;
    let is_in_place = |(index, traces): (usize, &Vec<Trace>)| match traces[..] {
        [trace] => std::ptr::eq(trace.block, first.block) && trace.row == first.row + index,
        _ => false,
    };
    let fits = first.block.ticks() == *ticks && rows.iter().enumerate().all(is_in_place);
    fits.then(|| first.block.samples.rows(first.row..first.row + rows.len()))
}

impl Node for SplitAnodes {
    fn ports(&self) -> Ports {
        let frame = Port::of::<Frame>();
        Ports { inputs: vec![frame], outputs: vec![frame; self.anodes.len()] }
    }

    fn check(&self) -> Result<()> {
        ensure!(!self.anodes.is_empty(), "key \"anodes\" is []; expected at least one");
        Ok(())
    }

    fn call(&mut self, inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        if self.channels.is_empty() {
            self.list_channels(cx)?;
        }
        for item in inputs {
            for (port, part) in self.split(&item.take()?, cx)?.into_iter().enumerate() {
                out.send(port, part);
                self.gave_frame = true;
            }
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut Outbox, _: &Context) -> Result<()> {
        match &self.mismatch {
            Some(reason) if !self.gave_frame => bail!("no event is of these anodes: {reason}"),
            _ => Ok(()),
        }
    }
}

/// Joins frames of one event, such as those of several anodes. Their traces and masks are kept.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct MergeFrames {
    /// The number of inputs.
    multiplicity: usize,
    /// If not empty, the tag that all traces get.
    #[serde(default)]
    tag: String,
}

impl Join for MergeFrames {
    type In = Frame;
    type Out = Frame;

    fn inputs(&self) -> usize {
        self.multiplicity
    }

    fn join(&mut self, frames: Vec<Frame>, _: &Context) -> Result<Frame> {
        let mut merged = frames[0].header();
        let clock = |frame: &Frame| {
            format!("event {} with time {} and tick {}", frame.ident, frame.time, frame.tick)
        };
        for (port, frame) in frames.into_iter().enumerate() {
            let first = clock(&merged);
            ensure!(
                clock(&frame) == first,
                "input {port} has {}, but input 0 {first}",
                clock(&frame)
            );
            merged.append(frame.blocks)?;
            merged.tags.extend(frame.tags);
            for (label, ranges) in frame.masks {
                merged.masks.entry(label).or_default().extend(ranges);
            }
        }
        if !self.tag.is_empty() {
            merged.blocks.iter_mut().for_each(|block| block.tag = self.tag.clone());
        }
        Ok(merged)
    }
}
