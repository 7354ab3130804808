//! OmnibusSigProc.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::json;
use wcflow_core::prelude::*;

use super::deconvolution::{Deconvolver, Setup, Smoothing, Spectra, Variant};
use super::images::{in_whole_electrons, keep_pulses, less_medians, trimmed, zero_masked};
use super::keys::Keys;
use super::layout::{Group, groups};
use super::protection;
use super::recipe::{self, Stages};
use crate::cell_views::CellTable;
use crate::conditioning::FlattenBaseline;
use crate::frame::{Block, Frame, bad, span};
use crate::roi::{ChannelNoise, Masked};

/// Turns a frame of ADC counts into images of electrons, under Wire-Cell's keys and tags.
///
/// It reads all traces of the anode's channels. Samples under the mask `bad` are zero in every
/// image. Keys that start with `troi_`, `lroi_`, `r_`, `rebase_` or `dump_2d_` have no effect, nor
/// have those without a meaning below.
#[derive(Deserialize, JsonSchema)]
pub(super) struct OmnibusSigProc {
    #[serde(flatten)]
    keys: Keys,
    #[serde(skip)]
    layout: Option<Layout>,
    #[serde(skip)]
    deconvolvers: Deconvolvers,
}

struct Layout {
    groups: Vec<Vec<Group>>,
    /// Each plane's channels, group after group.
    rows: [Vec<i32>; 3],
    cells: CellTable,
}

/// Those for the tick and the length of the last frame.
#[derive(Default)]
struct Deconvolvers {
    made_for: (f64, usize),
    by_plane: HashMap<(usize, Variant), Deconvolver>,
}

/// One frame on its way through.
struct Event<'a> {
    keys: &'a Keys,
    layout: &'a Layout,
    deconvolvers: &'a mut Deconvolvers,
    tick: f64,
    ticks: Range<i64>,
    /// By plane, without baselines.
    counts: Vec<Array>,
    masks: Vec<[i32; 3]>,
    /// Those, and the channels that have no trace: what holds no noise.
    silent: Vec<[i32; 3]>,
    blocks: Vec<Block>,
}

impl Layout {
    fn new(keys: &Keys, cx: &Context) -> Result<Self> {
        let anode = cx.get(&keys.anode)?;
        let lengths = |plane| keys.nwires_separate_planes.get(plane).map_or(&[][..], Vec::as_slice);
        let groups = (0..3)
            .map(|plane| groups(&anode, plane, lengths(plane)))
            .collect::<Result<Vec<_>>>()?;
        let rows = [0, 1, 2]
            .map(|plane| groups[plane].iter().flat_map(|own| own.channels.clone()).collect());
        Ok(Self { cells: recipe::cells(&anode, &rows, cx)?, groups, rows })
    }
}

impl Event<'_> {
    fn len(&self) -> usize {
        (self.ticks.end - self.ticks.start) as usize
    }

    fn spectra(
        &mut self,
        plane: usize,
        smoothing: Smoothing,
        may_weigh: bool,
        cx: &Context,
    ) -> Result<Spectra> {
        let Self { keys, layout, tick, .. } = *self;
        let len = self.len();
        if self.deconvolvers.made_for != (tick, len) {
            *self.deconvolvers = Deconvolvers { made_for: (tick, len), ..Default::default() };
        }
        let variant =
            Variant { smoothing, is_weighted: may_weigh && !keys.filter_responses_tn.is_empty() };
        let known = &mut self.deconvolvers.by_plane;
        let setup = Setup { keys, plane, groups: &layout.groups[plane], tick, len };
        let deconvolver =
            known.remove(&(plane, variant)).map_or_else(|| setup.deconvolver(variant, cx), Ok)?;
        known.entry((plane, variant)).or_insert(deconvolver).apply(&self.counts[plane], cx)
    }

    /// The spectra for `wiener` and the `_lf` images, given those for `gauss`.
    fn weighted(
        &mut self,
        plane: usize,
        smoothing: Smoothing,
        plain: Spectra,
        cx: &Context,
    ) -> Result<Spectra> {
        if self.keys.filter_responses_tn.is_empty() {
            Ok(plain)
        } else {
            self.spectra(plane, smoothing, true, cx)
        }
    }

    /// An image with what the nodes of the recipe need to know of it.
    fn described(&self, plane: usize, image: Array) -> Result<Tensor> {
        let masked = Masked::describe(0, &self.layout.rows[plane], &self.ticks, &self.silent);
        let metadata = json!({"period": self.tick, "nticks": self.len(), Masked::KEY: masked});
        Ok(Tensor::from(image).with_metadata(serde_json::from_value(metadata)?))
    }

    /// The image through the tight Wiener filter and, unless the plane collects, a high-pass.
    fn high_passed(
        &self,
        plane: usize,
        spectra: &Spectra,
        is_loose: bool,
        cx: &Context,
    ) -> Result<Array> {
        let keys = self.keys;
        let layer = keys.plane2layer[plane];
        let lowpass = cx.get(&keys.tight_filters[layer])?.gains(spectra.len());
        let highpass =
            cx.get(if is_loose { &keys.loose_highpass } else { &keys.tight_highpass })?;
        spectra.image(&if layer == 2 { lowpass } else { highpass.after(&lowpass) }, cx)
    }

    fn wants(&self, plane: usize, tag: &str) -> bool {
        !tag.is_empty() && self.keys.process_planes.contains(&plane)
    }

    /// Adds an image to the output, under each of these tags that is wanted.
    fn give(
        &mut self,
        plane: usize,
        tags: &[&String],
        samples: Array,
        summary: Option<Vec<f64>>,
        cx: &Context,
    ) -> Result<()> {
        let channels = self.layout.rows[plane].clone();
        let mut block =
            Block { tag: String::new(), channels, tbin: self.ticks.start as i32, samples, summary };
        zero_masked(&mut block, &self.masks)?;
        if self.keys.sparse {
            keep_pulses(&mut block.samples, cx)?;
            let Some(kept) = trimmed(&block, 0, cx)? else { return Ok(()) };
            block = kept;
        }
        for tag in tags {
            if self.wants(plane, tag) {
                self.blocks.push(Block { tag: tag.to_string(), ..block.clone() });
            }
        }
        Ok(())
    }

    fn give_debug_images(&mut self, plane: usize, cx: &Context) -> Result<()> {
        let keys = self.keys;
        if self.wants(plane, &keys.rawdecon_tag) {
            let spectra = self.spectra(plane, Smoothing::None, false, cx)?;
            self.give(
                plane,
                &[&keys.rawdecon_tag],
                spectra.image(&vec![1.0; spectra.len()], cx)?,
                None,
                cx,
            )?;
        }
        let tags = [&keys.decon_charge_tag, &keys.loose_lf_tag, &keys.tight_lf_tag];
        if !keys.use_roi_debug_mode || !tags.iter().any(|tag| self.wants(plane, tag)) {
            return Ok(());
        }
        let spectra = self.spectra(plane, Smoothing::Exact, false, cx)?;
        if self.wants(plane, &keys.decon_charge_tag) {
            let image = spectra.image(&cx.get(&keys.gauss_filter)?.gains(spectra.len()), cx)?;
            let image = if keys.plane2layer[plane] == 2 { less_medians(image, cx)? } else { image };
            self.give(plane, &[&keys.decon_charge_tag], image, None, cx)?;
        }
        let spectra = self.weighted(plane, Smoothing::Exact, spectra, cx)?;
        for (tag, is_loose) in [(&keys.loose_lf_tag, true), (&keys.tight_lf_tag, false)] {
            if self.wants(plane, tag) {
                let image = less_medians(self.high_passed(plane, &spectra, is_loose, cx)?, cx)?;
                self.give(plane, &[tag], image, None, cx)?;
            }
        }
        Ok(())
    }

    fn give_wiener(
        &mut self,
        plane: usize,
        spectra: &Spectra,
        stages: &mut Stages,
        regions: &Array,
        cx: &Context,
    ) -> Result<()> {
        let keys = self.keys;
        let tight = self.described(plane, self.high_passed(plane, spectra, false, cx)?)?;
        let noise = ChannelNoise::deserialize(json!({}))?.map(tight, cx)?.into_host()?;
        let summary = noise.as_slice::<f32>()?.iter().map(|&rms| rms.into()).collect();
        let gains = cx.get(&keys.wide_filters[keys.plane2layer[plane]])?.gains(spectra.len());
        let charge = in_whole_electrons(stages.cut(spectra.image(&gains, cx)?, regions, cx)?, cx)?;
        self.give(plane, &[&keys.wiener_tag], charge, Some(summary), cx)
    }

    /// The images that need regions of interest.
    fn give_charges(&mut self, cx: &Context) -> Result<()> {
        let Self { keys, layout, tick, .. } = *self;
        let mut all_spectra = Vec::new();
        let mut images = Vec::new();
        let mut stages = Vec::new();
        for (plane, groups) in layout.groups.iter().enumerate() {
            let spectra = self.spectra(plane, Smoothing::Adaptive, false, cx)?;
            let image = spectra.image(&cx.get(&keys.gauss_filter)?.gains(spectra.len()), cx)?;
            let is_ring = matches!(groups[..], [Group { cyclic: true, .. }]);
            images.push(self.described(plane, image)?);
            stages.push(Stages::new(
                &keys.field_response,
                plane,
                tick,
                is_ring,
                keys.save_negative_charge,
            )?);
            all_spectra.push(spectra);
        }
        let regions = recipe::regions(&mut stages, &images, &layout.cells, cx)?;

        let mut gauss_tags = vec![&keys.gauss_tag];
        if keys.use_roi_debug_mode {
            gauss_tags.extend([
                &keys.cleanup_roi_tag,
                &keys.break_roi_loop1_tag,
                &keys.break_roi_loop2_tag,
            ]);
            gauss_tags.extend([&keys.shrink_roi_tag, &keys.extend_roi_tag]);
        }
        let mut tight_charges = Vec::new();
        for (plane, (image, spectra)) in images.into_iter().zip(all_spectra).enumerate() {
            let stages = &mut stages[plane];
            let regions = &regions[plane];
            let spectra = self.weighted(plane, Smoothing::Adaptive, spectra, cx)?;
            if keys.use_roi_refinement {
                let charge = in_whole_electrons(stages.cut(image.into_host()?, regions, cx)?, cx)?;
                self.give(plane, &gauss_tags, charge, None, cx)?;
            }
            if keys.use_roi_refinement && self.wants(plane, &keys.wiener_tag) {
                self.give_wiener(plane, &spectra, stages, regions, cx)?;
            }
            if keys.use_multi_plane_protection {
                let gains =
                    cx.get(&keys.tight_filters[keys.plane2layer[plane]])?.gains(spectra.len());
                tight_charges.push(stages.cut(spectra.image(&gains, cx)?, regions, cx)?);
            }
        }
        if keys.use_multi_plane_protection {
            for (plane, [mp2, mp3]) in
                protection::images(tight_charges, &layout.cells, keys, cx)?.into_iter().enumerate()
            {
                self.give(plane, &[&keys.mp2_roi_tag], mp2, None, cx)?;
                self.give(plane, &[&keys.mp3_roi_tag], mp3, None, cx)?;
            }
        }
        Ok(())
    }
}

/// A block for each plane, in which a later trace overwrites an earlier one, and the channels that
/// have no trace. Nothing if none has.
fn planes_of(
    frame: &Frame,
    layout: &Layout,
    cx: &Context,
) -> Result<Option<(Vec<Block>, Vec<i32>)>> {
    let mut traces_of: HashMap<_, _> =
        layout.rows.iter().flatten().map(|&own| (own, Vec::new())).collect();
    for trace in frame.all_traces().into_iter().filter(|trace| !trace.samples().is_empty()) {
        traces_of.entry(trace.channel()).and_modify(|traces| traces.push(trace));
    }
    let Some(ticks) = span(traces_of.values().flatten()) else { return Ok(None) };
    let len = (ticks.end - ticks.start) as usize;
    let block = |channels: &Vec<i32>| {
        let mut samples = Array::blank(DType::F32, &[channels.len(), len])?;
        cx.for_each(
            samples.make_mut::<f32>()?.chunks_exact_mut(len).zip(channels),
            |(row, channel)| {
                row.fill(0.0);
                for trace in &traces_of[channel] {
                    let start = (i64::from(trace.block.tbin) - ticks.start) as usize;
                    row[start..][..trace.samples().len()].copy_from_slice(trace.samples());
                }
            },
        );
        Ok(Block {
            tag: String::new(),
            channels: channels.clone(),
            tbin: ticks.start as i32,
            samples,
            summary: None,
        })
    };
    let absent = layout.rows.iter().flatten().copied().filter(|own| traces_of[own].is_empty());
    Ok(Some((layout.rows.iter().map(block).collect::<Result<_>>()?, absent.collect())))
}

impl Map for OmnibusSigProc {
    type In = Frame;
    type Out = Frame;

    fn check(&self) -> Result<()> {
        self.keys.check()
    }

    fn map(&mut self, frame: Frame, cx: &Context) -> Result<Frame> {
        let keys = &self.keys;
        let layout = self.layout.take().map_or_else(|| Layout::new(keys, cx), Ok)?;
        let layout = &*self.layout.insert(layout);
        let ident = frame.ident;
        let tags = Some(keys.frame_tag.clone()).filter(|tag| !tag.is_empty()).into_iter().collect();
        let out = Frame { tags, masks: frame.masks.clone(), ..frame.header() };
        let Some((blocks, absent)) = planes_of(&frame, layout, cx)? else {
            cx.warn(format_args!("event {ident} has no trace on the channels of {}", keys.anode));
            return Ok(out);
        };
        let tick = frame.require_tick()?;
        drop(frame);

        let ticks = blocks[0].ticks();
        let masks = out.masks_of(&bad());
        let whole = absent.iter().map(|&channel| [channel, i32::MIN, i32::MAX]);
        let silent = masks.iter().copied().chain(whole).collect();
        let mut flatten = FlattenBaseline::deserialize(
            json!({"anode": keys.anode, "field_response": keys.field_response}),
        )?;
        let flat = flatten.map(Frame { blocks, ..out.clone() }, cx)?;
        let counts = flat.blocks.into_iter().map(|block| block.samples).collect();

        let deconvolvers = &mut self.deconvolvers;
        let mut event = Event {
            keys,
            layout,
            deconvolvers,
            tick,
            ticks,
            counts,
            masks,
            silent,
            blocks: Vec::new(),
        };
        let mut process = || {
            if keys.use_roi_refinement || keys.use_multi_plane_protection {
                event.give_charges(cx)?;
            }
            (0..3).try_for_each(|plane| event.give_debug_images(plane, cx))
        };
        process().with_context(|| format!("event {ident}"))?;
        Ok(Frame { blocks: event.blocks, ..out })
    }
}
