//! Reads the blocks that hold charge from a frame file.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;
use wcflow_core::listed;
use wcflow_core::prelude::*;

use crate::frame::{Frame, FrameSource, listing};
use crate::tag_choice;

/// A frame file of signal or of true charge.
pub struct ChargeFile<'a> {
    /// The file.
    pub path: &'a Path,
    /// The tag that the user named, if any.
    pub tag: Option<&'a str>,
    /// The flag that names the tag, for messages.
    pub tag_flag: &'a str,
}

impl ChargeFile<'_> {
    fn choose_tags(&self, cx: &Context) -> Result<Vec<String>> {
        let Self { path, tag, tag_flag } = self;
        let present = listing::tags(path, cx)?;
        ensure!(!present.is_empty(), "{path:?} holds no frame");
        if let Some(tag) = tag {
            return tag_choice::named(&present, tag)
                .with_context(|| format!("{tag_flag} for {path:?}"));
        }
        let tags = tag_choice::of_charge(&present).with_context(|| {
            format!("{path:?} has the tags {}; choose one with {tag_flag}", listed(&present))
        })?;
        if present.len() > 1 {
            let taken = listed(tags.iter().map(|tag| tag_choice::shown(tag)));
            cx.notice(format_args!("{path:?}: taking the traces tagged {taken}"));
        }
        Ok(tags)
    }
}

/// Gives a file's events, each with only the chosen blocks. Events with no sample are passed over.
pub(super) struct Reader<'a> {
    pub path: &'a Path,
    tags: Vec<String>,
    source: FrameSource,
    /// The number of events given since the file was opened.
    position: usize,
}

fn open_source(path: &Path, tags: &[String], cx: &Context) -> Result<FrameSource> {
    if let [tag] = tags {
        return FrameSource::opened(path, tag, cx);
    }
    let name = path.to_str().with_context(|| format!("the name {path:?} is not UTF-8"))?;
    let mut source: FrameSource = serde_json::from_value(json!({"inname": name, "tags": tags}))?;
    source.open(cx)?;
    Ok(source)
}

impl<'a> Reader<'a> {
    pub fn open(file: &ChargeFile<'a>, cx: &Context) -> Result<Self> {
        let tags = file.choose_tags(cx)?;
        let source = open_source(file.path, &tags, cx)?;
        Ok(Self { path: file.path, tags, source, position: 0 })
    }

    pub fn next(&mut self, cx: &Context) -> Result<Option<Frame>> {
        while let Some(mut frame) = self.source.next(cx)? {
            frame
                .blocks
                .retain(|block| self.tags.contains(&block.tag) && !block.samples.is_empty());
            for block in &frame.blocks {
                // A figure of NaN means "no true charge", and would be left out of the mean.
                if let Some(at) =
                    block.samples.as_slice::<f32>()?.iter().position(|x| !x.is_finite())
                {
                    bail!(
                        "{:?}: event {} has a sample that is not finite on channel {}",
                        self.path,
                        frame.ident,
                        block.channels[at / block.samples.shape()[1]]
                    );
                }
            }
            if !frame.blocks.is_empty() {
                self.position += 1;
                return Ok(Some(frame));
            }
        }
        Ok(None)
    }

    /// The event at this place in the file. Going back reads it again, since a tar cannot seek.
    pub fn at(&mut self, position: usize, cx: &Context) -> Result<Frame> {
        if position < self.position {
            self.source = open_source(self.path, &self.tags, cx)?;
            self.position = 0;
        }
        while self.position < position && self.next(cx)?.is_some() {}
        self.next(cx)?.with_context(|| format!("{:?} changed while it was read", self.path))
    }
}

/// One row of a block.
pub(super) struct Trace<'a> {
    pub channel: i32,
    /// The tick of the first sample.
    pub start: i64,
    pub samples: &'a [f32],
}

/// The traces of a frame that a [`Reader`] gave.
pub(super) fn traces(frame: &Frame) -> impl Iterator<Item = Trace<'_>> {
    frame.blocks.iter().flat_map(|block| {
        // The reader has checked the type.
        let samples = block.samples.as_slice::<f32>().unwrap_or_default();
        let rows = block.channels.iter().zip(samples.chunks_exact(block.samples.shape()[1]));
        rows.map(|(&channel, samples)| Trace { channel, start: block.tbin.into(), samples })
    })
}

pub(super) fn channels(frame: &Frame) -> BTreeSet<i32> {
    traces(frame).map(|trace| trace.channel).collect()
}

pub(super) fn absolute_sum(samples: &[f32]) -> f64 {
    samples.iter().map(|&x| f64::from(x.abs())).sum()
}
