//! DNNROIFinding.

use wcflow_array::model::Service;
use wcflow_core::prelude::*;

use super::images::trimmed;
use super::recipe::rebin;
use crate::frame::{Block, Frame, span};
use crate::geometry::{Anode, unnamed_anode};

/// Cuts one plane's charge to the regions that a network picks, and takes a line off each.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct DnnRoiFinding {
    /// Whose plane it is.
    anode: Ref<Anode>,
    /// 0 for U, 1 for V, 2 for W.
    plane: usize,
    /// Whether rows are ordered by channel, not face after face.
    sort_chanids: bool,
    /// The model.
    forward: Ref<Service>,
    /// The tags of its input images, in order. Required.
    intags: Vec<String>,
    /// The tag of the image to cut. Required.
    decon_charge_tag: Option<String>,
    /// The output's tag.
    outtag: String,
    /// The tag whose summary is passed on.
    summary_tag: String,
    /// A factor on the model's input.
    input_scale: f32,
    /// What is then added.
    input_offset: f32,
    /// A factor on the output.
    output_scale: f32,
    /// What is then added.
    output_offset: f32,
    /// The first tick.
    tick0: i32,
    /// The length, if no input tag has a trace.
    nticks: u32,
    /// The ticks whose mean is one column of the model's images.
    tick_per_slice: u16,
    /// The length is padded to a multiple of this; 0 is `tick_per_slice`.
    tick_pad_multiple: u16,
    /// A sample is kept where the model's score is above this.
    mask_thresh: f32,
    /// The number of pieces that the rows are cut into for the model.
    nchunks: usize,
    /// Whether negative samples are kept.
    save_negative_charge: bool,
    /// Whether only the channels and ticks that have charge are kept.
    sparcify: bool,
    /// Not used.
    sparcify_zero_gap: i64,
    /// Not used.
    debugfile: String,
}

impl Default for DnnRoiFinding {
    fn default() -> Self {
        Self {
            anode: unnamed_anode(),
            plane: 0,
            sort_chanids: false,
            forward: Ref::to("TorchService"),
            intags: Vec::new(),
            decon_charge_tag: None,
            outtag: String::new(),
            summary_tag: String::new(),
            input_scale: 1.0 / 4000.0,
            input_offset: 0.0,
            output_scale: 1.0,
            output_offset: 0.0,
            tick0: 0,
            nticks: 6000,
            tick_per_slice: 10,
            tick_pad_multiple: 0,
            mask_thresh: 0.5,
            nchunks: 1,
            save_negative_charge: false,
            sparcify: false,
            sparcify_zero_gap: 2,
            debugfile: String::new(),
        }
    }
}

/// Subtracts from each run of samples that are not zero the line through its two ends.
fn level_runs(row: &mut [f32]) {
    for run in row.split_mut(|&x| x == 0.0).filter(|run| !run.is_empty()) {
        let last = run.len() - 1;
        let first = run[0];
        let slope = (run[last] - first) / last.max(1) as f32;
        run.iter_mut().enumerate().for_each(|(index, x)| *x -= first + slope * index as f32);
        run[last] = 0.0;
    }
}

impl DnnRoiFinding {
    fn image(
        &self,
        frame: &Frame,
        tag: &str,
        channels: &[i32],
        len: usize,
        cx: &Context,
    ) -> Result<Block> {
        let traces = frame.select(tag);
        if traces.is_empty() {
            cx.warn(format_args!("event {} has no trace for the tag {tag:?}", frame.ident));
        }
        let start = i64::from(self.tick0);
        Block::rectangle(&traces, channels.to_vec(), start..start + len as i64, 0.0, cx)
    }

    /// The model's score for each row and slice.
    fn scores(
        &self,
        frame: &Frame,
        channels: &[i32],
        padded: usize,
        cx: &Context,
    ) -> Result<Array> {
        let rows = channels.len();
        let slices = padded / usize::from(self.tick_per_slice);
        let input = |tag: &String| {
            let image = self.image(frame, tag, channels, padded, cx)?.samples;
            let means = rebin(image.into(), self.tick_per_slice.into(), "interpolation", cx)?
                .into_host()?;
            means
                .map(cx, |x: f32| x * self.input_scale + self.input_offset)?
                .reshape(&[1, 1, rows, slices])
        };
        let images =
            Array::concatenate(&self.intags.iter().map(input).collect::<Result<Vec<_>>>()?, 1, cx)?;

        let model = cx.get(&self.forward)?;
        let height = rows.div_ceil(self.nchunks);
        let piece = |start: usize| {
            let piece = images.clone().slice(2, start..rows.min(start + height), cx)?;
            let shape = piece.shape().to_vec();
            let result = model.0(piece, cx).with_context(|| self.forward.to_string())?;
            let given = result.shape();
            ensure!(
                given.len() == 4 && given[2..] == shape[2..] && !result.is_empty(),
                "{} gave the shape {given:?} for {shape:?}; expected as many rows and columns",
                self.forward
            );
            result.rows(0..1)?.slice(1, 0..1, cx)?.cast(DType::F32, cx)?.reshape(&shape[2..])
        };
        let scores = Array::concatenate(
            &(0..rows).step_by(height).map(piece).collect::<Result<Vec<_>>>()?,
            0,
            cx,
        )?;
        ensure!(!scores.as_slice::<f32>()?.iter().any(|x| x.is_nan()), "{} gave NaN", self.forward);
        Ok(scores)
    }
}

impl Map for DnnRoiFinding {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        let Self { tick_per_slice, tick_pad_multiple, .. } = *self;
        ensure!(!self.intags.is_empty(), "key \"intags\" is required");
        ensure!(self.decon_charge_tag.is_some(), "key \"decon_charge_tag\" is required");
        ensure!(self.nchunks > 0, "key \"nchunks\" is 0; expected 1 or more");
        ensure!(tick_per_slice > 0, "key \"tick_per_slice\" is 0; expected 1 or more");
        ensure!(
            tick_pad_multiple.is_multiple_of(tick_per_slice),
            "key \"tick_pad_multiple\" is {tick_pad_multiple}; expected a multiple of {tick_per_slice}"
        );
        Ok(())
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let mut channels = cx.get(&self.anode)?.plane_channels(self.plane);
        ensure!(
            !channels.is_empty(),
            "key \"plane\" is {}; {} has no such plane",
            self.plane,
            self.anode
        );
        if self.sort_chanids {
            channels.sort_unstable();
        }
        let charge_tag = self.decon_charge_tag.clone().unwrap_or_default();
        let traces: Vec<_> =
            self.intags.iter().chain([&charge_tag]).flat_map(|tag| frame.select(tag)).collect();
        let len =
            span(&traces).map_or(self.nticks.into(), |ticks| ticks.end - i64::from(self.tick0));
        ensure!(len > 0, "event {} has no tick from \"tick0\", {}, on", frame.ident, self.tick0);
        let len = len as usize;
        let slice = usize::from(self.tick_per_slice);
        let padded = len.next_multiple_of(slice.max(self.tick_pad_multiple.into()));

        let scores = self.scores(&frame, &channels, padded, cx)?;
        let mut block = self.image(&frame, &charge_tag, &channels, len, cx)?;
        let floor = if self.save_negative_charge { f32::NEG_INFINITY } else { 0.0 };
        let rows = block.samples.make_mut::<f32>()?.chunks_exact_mut(len);
        cx.for_each(
            rows.zip(scores.as_slice::<f32>()?.chunks_exact(padded / slice)),
            |(row, scores)| {
                let rejected = row
                    .chunks_mut(slice)
                    .zip(scores)
                    .filter(|(_, score)| **score <= self.mask_thresh);
                rejected.for_each(|(samples, _)| samples.fill(0.0));
                level_runs(row);
                row.iter_mut().for_each(|x| {
                    *x = (*x * self.output_scale + self.output_offset).clamp(floor, f32::INFINITY)
                });
            },
        );

        let values = frame.summaries(&self.summary_tag);
        block.summary =
            Some(channels.iter().map(|own| values.get(own).copied().unwrap_or(0.0)).collect());
        block.tag = self.outtag.clone();
        let block = if self.sparcify { trimmed(&block, 1, cx)? } else { Some(block) };
        Ok(Frame { blocks: Vec::from_iter(block), tags: ["DNNROIFinding".into()].into(), ..frame })
    }
}
