//! Makes a rectangle of a frame.

use wcflow_core::prelude::*;

use crate::frame::{Block, Frame, Trace, channel_ranges};
use crate::geometry::Anode;

/// Adds a frame's traces into one trace of a fixed length for every channel of an anode.
#[derive(Deserialize, JsonSchema)]
pub(super) struct Reframer {
    /// Whose channels they are.
    anode: Ref<Anode>,
    /// The output's length.
    nticks: std::num::NonZeroU32,
    /// The input tick that becomes tick 0.
    #[serde(default)]
    tbin: i32,
    /// What is added to the frame's time.
    #[serde(default)]
    toffset: f64,
    /// What every sample starts at.
    #[serde(default)]
    fill: f32,
    /// Each of these tags gets a rectangle. By default all traces make an untagged one.
    #[serde(default)]
    tags: Vec<String>,
    /// Whether tagged traces are added into that without a warning.
    #[serde(default)]
    ignore_tags: bool,
    /// If not empty, the output's frame tag.
    #[serde(default)]
    frame_tag: String,
    /// Whether the masks are kept. They are not shifted.
    #[serde(default)]
    keep_masks: bool,
}

impl Reframer {
    /// Cuts a frame's only block to the window where it lies, if that is all there is to do. A
    /// simulation's frame then needs no second image.
    fn cut_in_place(&self, frame: &mut Frame, cx: &Context) -> Result<()> {
        let [block] = &mut frame.blocks[..] else { return Ok(()) };
        let [rows, old] = [0, 1].map(|axis| block.samples.shape()[axis]);
        let len = self.nticks.get() as usize;
        let skipped = usize::try_from(i64::from(self.tbin) - i64::from(block.tbin)).ok();
        let Some(skipped) = skipped.filter(|own| own + len <= old && len < old) else {
            return Ok(());
        };
        if block.samples.is_shared()
            || !block.channels.iter().eq(cx.get(&self.anode)?.conductors().keys())
        {
            return Ok(());
        }
        let samples = block.samples.make_mut::<f32>()?;
        (0..rows).for_each(|row| {
            samples.copy_within(row * old + skipped..row * old + skipped + len, row * len)
        });
        block.samples = block
            .samples
            .clone()
            .reshape(&[rows * old])?
            .rows(0..rows * len)?
            .reshape(&[rows, len])?;
        block.tbin = self.tbin;
        Ok(())
    }

    fn rectangle(&self, traces: &[Trace], ident: i32, cx: &Context) -> Result<Block> {
        let channels = Vec::from_iter(cx.get(&self.anode)?.conductors().into_keys());
        let given = traces.iter().map(|trace| trace.channel());
        let foreign = channel_ranges(given.filter(|own| channels.binary_search(own).is_err()));
        if traces.iter().any(|trace| channels.binary_search(&trace.channel()).is_err()) {
            cx.warn(format_args!(
                "event {ident}: dropping channels that {} lacks: {foreign}",
                self.anode
            ));
        }
        let start = i64::from(self.tbin);
        let ticks = start..start + i64::from(self.nticks.get());
        Ok(Block { tbin: 0, ..Block::rectangle(traces, channels, ticks, self.fill, cx)? })
    }
}

impl Map for Reframer {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        let is_clear = self.tags.is_empty() || !self.ignore_tags;
        ensure!(is_clear, "key \"ignore_tags\" is true, so \"tags\" cannot be given");
        Ok(())
    }

    fn map(&mut self, mut frame: Frame, cx: &Context) -> Result<Frame> {
        self.cut_in_place(&mut frame, cx)?;
        let Frame { ident, time, tick, .. } = frame;
        let time = time + self.toffset + f64::from(self.tbin) * tick;
        let mut out = Frame { ident, time, tick, ..Frame::default() };
        if self.tags.is_empty() {
            if !self.ignore_tags && frame.blocks.iter().any(|block| !block.tag.is_empty()) {
                cx.warn(format_args!(
                    "event {ident} has tagged traces, which are all added; see key \"tags\""
                ));
            }
            out.blocks.push(self.rectangle(&frame.all_traces(), ident, cx)?);
        }
        for tag in &self.tags {
            let block = self.rectangle(&frame.select(tag), ident, cx)?;
            let values = frame.summaries(tag);
            let summary = block.channels.iter().map(|own| values.get(own).copied().unwrap_or(0.0));
            out.append(vec![Block {
                tag: tag.clone(),
                summary: Some(summary.collect()),
                ..block
            }])?;
        }
        out.tags.extend(Some(self.frame_tag.clone()).filter(|tag| !tag.is_empty()));
        Ok(if self.keep_masks { Frame { masks: frame.masks, ..out } } else { out })
    }
}
