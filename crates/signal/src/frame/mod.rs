//! Frames of waveforms: their files, and their conversion to and from tensors.

mod anodes;
mod coherent;
mod events;
mod from_tensors;
mod groups;
mod hdf5;
pub(crate) mod listing;
mod masked;
mod members;
pub(crate) mod plumbing;
mod selection;
mod sink;
mod source;
mod to_tensors;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

pub(crate) use anodes::{MergeFrames, SplitAnodes};
pub(crate) use coherent::RemoveCoherent;
pub(crate) use from_tensors::{Matches, TdmToFrame};
#[doc(hidden)]
pub use groups::{Groups, group_numbers};
pub(crate) use hdf5::{DumpFrames, Hdf5FrameTap};
pub(crate) use masked::{BAD, FillMasked, bad, masked_columns};
pub(crate) use selection::{Channels, join_masks};
#[doc(hidden)]
pub use sink::AsWritten;
pub(crate) use sink::FrameSink;
pub(crate) use source::FrameSource;
pub(crate) use to_tensors::FrameToTdm;
use wcflow_core::prelude::*;
use wcflow_core::{Data, listed, vectorized};

/// Traces of one length, start and tag.
#[derive(Clone)]
pub struct Block {
    /// Empty for untagged traces.
    pub tag: String,
    /// The channel of each row.
    pub channels: Vec<i32>,
    /// The tick of the first column.
    pub tbin: i32,
    /// Float32, a row per trace.
    pub samples: Array,
    /// One value per row.
    pub summary: Option<Vec<f64>>,
}

impl Block {
    pub(crate) fn ticks(&self) -> Range<i64> {
        self.tbin.into()..self.tbin as i64 + self.samples.shape()[1] as i64
    }
}

/// One event's waveforms. Sample `k` of a trace is at `time + (tbin + k) · tick`.
#[derive(Clone, Default)]
pub struct Frame {
    /// The event's number.
    pub ident: i32,
    /// The reference time.
    pub time: f64,
    /// The sample period.
    pub tick: f64,
    /// The traces. Channels may repeat and come in any order. Traces with several tags have a block
    /// for each, side by side, and those share the memory of their samples.
    pub blocks: Vec<Block>,
    /// Tags of the whole frame.
    pub tags: BTreeSet<String>,
    /// By label: a channel, its first tick and one past its last.
    pub masks: BTreeMap<String, Vec<[i32; 3]>>,
}

impl Data for Frame {
    const KIND: &str = "frame";

    /// The members of a frame file.
    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        let blocks = Context::standalone(1, |cx| {
            self.block_members(|rows, ticks| paint(rows, ticks, 0.0, |_| {}, cx))
        })?;
        Ok([blocks, self.mask_members()?].concat())
    }

    fn bytes(&self) -> usize {
        self.blocks.iter().map(|block| block.samples.bytes().len()).sum()
    }
}

/// A row of a block.
#[derive(Clone, Copy)]
pub(crate) struct Trace<'a> {
    pub block: &'a Block,
    pub row: usize,
}

impl<'a> Trace<'a> {
    pub fn samples(self) -> &'a [f32] {
        let len = self.block.samples.shape()[1];
        &self.block.samples.as_slice().unwrap_or_default()[self.row * len..][..len]
    }

    pub fn channel(self) -> i32 {
        self.block.channels[self.row]
    }

    pub fn summary(self) -> Option<f64> {
        Some(self.block.summary.as_ref()?[self.row])
    }
}

impl Frame {
    /// The same event without traces or masks.
    pub(crate) fn header(&self) -> Frame {
        let &Frame { ident, time, tick, .. } = self;
        Frame { ident, time, tick, tags: self.tags.clone(), ..Frame::default() }
    }

    /// The sample period, for a node that computes with it.
    #[doc(hidden)]
    pub fn require_tick(&self) -> Result<f64> {
        ensure!(
            self.tick > 0.0 && self.tick.is_finite(),
            "event {} has the tick {}; expected a positive number of ns. --set FrameSource.tick=NS \
             replaces a file's own",
            self.ident,
            self.tick
        );
        Ok(self.tick)
    }

    fn traces(&self, wanted: impl Fn(&Block) -> bool) -> Vec<Trace<'_>> {
        self.blocks.iter().filter(|block| wanted(block)).flat_map(Block::traces).collect()
    }

    /// The traces with this tag or, failing that and if it is a frame tag, all. The empty tag
    /// selects the untagged.
    pub(crate) fn select(&self, tag: &str) -> Vec<Trace<'_>> {
        match self.traces(|block| block.tag == tag) {
            none if none.is_empty() && !tag.is_empty() && self.tags.contains(tag) => {
                self.all_traces()
            }
            tagged => tagged,
        }
    }

    /// The channels that have traces with this tag, ascending, and the image of their sums.
    pub(crate) fn image(&self, tag: &str, cx: &Context) -> Result<(Vec<i32>, Array)> {
        let traces = self.select(tag);
        let ticks = span(&traces)
            .with_context(|| format!("event {} has no trace with the tag {tag:?}", self.ident))?;
        let (channels, rows): (_, Vec<_>) = by_channel(&traces).into_iter().unzip();
        Ok((channels, paint(&rows, ticks, 0.0, |_| {}, cx)?))
    }

    /// A label's ranges by ascending channel; those of one channel keep their order.
    fn sorted_masks(&self) -> impl Iterator<Item = (&String, Vec<[i32; 3]>)> {
        self.masks.iter().map(|(label, ranges)| {
            let mut ranges = ranges.clone();
            ranges.sort_by_key(|range| range[0]);
            (label, ranges)
        })
    }
}

/// Channels for a message, as `3, 7 to 9`.
#[doc(hidden)]
pub fn channel_ranges(channels: impl IntoIterator<Item = i32>) -> String {
    let channels = Vec::from_iter(BTreeSet::from_iter(channels));
    listed(channels.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first} to {last}"),
        _ => run[0].to_string(),
    }))
}

pub(crate) fn by_channel<'a>(traces: &[Trace<'a>]) -> BTreeMap<i32, Vec<Trace<'a>>> {
    let mut rows = BTreeMap::<_, Vec<_>>::new();
    traces.iter().for_each(|&trace| rows.entry(trace.channel()).or_default().push(trace));
    rows
}

/// The ticks that some trace covers; nothing if there is no trace.
pub(crate) fn span<'a>(traces: impl IntoIterator<Item = &'a Trace<'a>>) -> Option<Range<i64>> {
    let ranges = traces.into_iter().map(|trace| trace.block.ticks());
    ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// The image whose rows start at `baseline`, have their traces added in order, and are then
/// passed to `finish`.
pub(crate) fn paint(
    rows: &[Vec<Trace>],
    ticks: Range<i64>,
    baseline: f32,
    finish: impl Fn(&mut [f32]) + Sync,
    cx: &Context,
) -> Result<Array> {
    let len = (ticks.end - ticks.start) as usize;
    let mut image = Array::blank(DType::F32, &[rows.len(), len])?;
    for trace in rows.iter().flatten() {
        trace.block.samples.as_slice::<f32>()?;
    }
    cx.for_chunks(image.make_mut::<f32>()?, len, |first, image| {
        for (out, traces) in image.chunks_exact_mut(len).zip(&rows[first..]) {
            // One trace that fills its row needs no pass to clear the row first.
            if let [Trace { block, row }] = traces[..]
                && block.ticks() == ticks
            {
                let samples = &block.samples.as_slice::<f32>().unwrap_or_default()[row * len..];
                vectorized(
                    #[inline(always)]
                    || out.iter_mut().zip(samples).for_each(|(y, x)| *y = baseline + x),
                );
                finish(out);
                continue;
            }
            out.fill(baseline);
            for &Trace { block, row } in traces {
                let own = block.ticks();
                let width = block.samples.shape()[1];
                let samples =
                    &block.samples.as_slice::<f32>().unwrap_or_default()[row * width..][..width];
                let samples = &samples[((ticks.start - own.start).max(0) as usize).min(width)..];
                let out = &mut out[((own.start - ticks.start).max(0) as usize).min(len)..];
                vectorized(
                    #[inline(always)]
                    || out.iter_mut().zip(samples).for_each(|(y, x)| *y += x),
                );
            }
            finish(out);
        }
    });
    Ok(image)
}

/// The elements as int32, refusing any that is not one.
fn integers(array: Array, cx: &Context) -> Result<Vec<i32>> {
    let whole = |&x: &f64| {
        ensure!(x as i32 as f64 == x, "{x} is not a 32-bit integer");
        Ok(x as i32)
    };
    array.cast(DType::F64, cx)?.as_slice::<f64>()?.iter().map(whole).collect()
}
