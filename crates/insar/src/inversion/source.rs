//! Streams a stack in blocks of rows.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Extent, Shard, ShardRange, listed};
use wcflow_io::hdf5::{Dataset, File};

use super::median::medians;
use super::settings::{Options, Settings, above};
use super::stack::{Stack, parse_date, read_pairs};
use super::{Covariance, Mask, Problem, Product, Rules, StackBlock, Weighting};
use crate::absent;

/// The bytes that a block and its answers aim at on the host.
const BLOCK: usize = 16 << 20;
/// The most that whole chunks may take, and the aim for a device, which needs many pixels at once.
const LARGEST_BLOCK: usize = 128 << 20;

/// Reads a MintPy stack, in blocks of rows for `Inversion`.
#[derive(Deserialize, JsonSchema)]
pub struct IfgramStackSource {
    /// The stack, usually `inputs/ifgramStack.h5`.
    input: PathBuf,
    #[serde(flatten)]
    options: Options,
    /// Rows per block; chosen from the stack's chunks unless given. It never changes the result.
    block_rows: Option<NonZeroUsize>,
    #[serde(skip)]
    stream: Option<Stream>,
}

struct Stream {
    stack: Stack,
    rules: Rules,
    /// Made at the first block, since that may take a pass over the whole stack.
    problem: Option<Arc<Problem>>,
    product: Arc<Product>,
    /// The distinct datasets to read. The first has the observations.
    rasters: Vec<Dataset>,
    /// The place in `rasters` of what weights come from.
    weight_raster: Option<usize>,
    /// That of the mask dataset.
    mask_raster: Option<usize>,
    /// Images that are 0 on the pixels to skip.
    skips: Vec<Dataset>,
    reference_pixel: Option<[usize; 2]>,
    blocks: std::vec::IntoIter<Range<usize>>,
}

fn water_mask(path: &Path, stack: &Stack, cx: &Context) -> Result<Option<Dataset>> {
    if !cx.files().exists(path) {
        cx.warn(format_args!("the water mask {path:?} does not exist; no water is masked"));
        return Ok(None);
    }
    let file = File::open(path, cx)?;
    let name = ["waterMask", "mask"].into_iter().find(|name| file.has_dataset(name));
    let mask = file.dataset(name.unwrap_or("waterMask"))?;
    let shape = mask.shape();
    let expected = stack.image();
    ensure!(shape == expected, "{mask} has shape {shape:?}, but the stack's is {expected:?}");
    mask.dtype()?;
    Ok(Some(mask))
}

/// MintPy's average of the stack's quality, which it uses unasked.
fn quality_file(stack: &Stack, is_phase: bool, cx: &Context) -> Result<Option<Dataset>> {
    let name = match (is_phase, stack.is_ionosphere()) {
        (false, _) => "avgSpatialSNR.h5",
        (true, true) => "avgSpatialCohIon.h5",
        (true, false) => "avgSpatialCoh.h5",
    };
    let path = above(stack.file.path(), name);
    if !cx.files().is_file(&path) {
        return Ok(None);
    }
    let file = File::open(&path, cx)?;
    let mut datasets = file.members("/")?.into_iter().filter_map(|name| file.dataset(&name).ok());
    let found = datasets.find(|own| own.shape() == stack.image() && own.dtype().is_ok());
    match found {
        Some(_) => cx.notice(format_args!("skipping the pixels that are 0 in {path:?}")),
        None => cx.warn(format_args!("{path:?} does not have the stack's size, and is not used")),
    }
    Ok(found)
}

/// Each kept pair's value at the reference pixel.
fn reference(
    stack: &Stack,
    values: &Dataset,
    [y, x]: [usize; 2],
    cx: &Context,
) -> Result<Vec<f32>> {
    let reference = read_pairs(values, &stack.kept, [y..y + 1, x..x + 1], cx)?.as_slice()?.to_vec();
    let warn = |state: &str, test: fn(f32) -> bool| {
        let pairs = stack.network.pairs().iter().zip(&reference).filter(|pair| test(*pair.1));
        let names: Vec<_> =
            pairs.map(|(&[a, b], _)| format!("{}_{}", stack.dates[a], stack.dates[b])).collect();
        if !names.is_empty() {
            cx.warn(format_args!("at the reference pixel, these pairs {state}: {}", listed(names)));
        }
    };
    warn("have no value, and are left out everywhere", |value| !value.is_finite());
    warn("are 0, and stay unreferenced", |value| value == 0.0);
    Ok(reference)
}

fn weighting(name: &str, stack: &Stack, is_phase: bool, cx: &Context) -> Result<Weighting> {
    Ok(match (name, is_phase) {
        ("var", true) => Weighting::variance(stack.attributes.looks()?),
        ("fim", true) => Weighting::Fisher(stack.attributes.looks()?),
        ("coh", true) => Weighting::Coherence,
        ("var", false) => Weighting::Deviation,
        ("no", _) => Weighting::None,
        _ => {
            cx.warn(format_args!("offsets have no weights {name:?}; solving without weights"));
            Weighting::None
        }
    })
}

fn covariance(stack: &Stack, settings: &Settings, cx: &Context) -> Result<Option<Covariance>> {
    let Some((text, origin)) = &settings.covariance_date else { return Ok(None) };
    let date = stack.dates.iter().position(|own| parse_date(own) == parse_date(text));
    let date = date.with_context(|| {
        format!(
            "{origin} is {text:?}, which is not a date of the kept pairs of {:?}",
            stack.file.path()
        )
    })?;
    Ok(Some(Covariance { date, weighting: weighting("var", stack, settings.is_phase(), cx)? }))
}

/// Blocks of whole chunks if those fit, and otherwise of equal parts of a chunk.
fn blocks(
    length: usize,
    chunk: usize,
    row_bytes: usize,
    aim: usize,
    asked: Option<usize>,
) -> Vec<Range<usize>> {
    let chunk = chunk.min(length);
    let band = asked.unwrap_or(chunk * (aim / (chunk * row_bytes)).max(1)).min(length);
    let rows = asked.unwrap_or(band.div_ceil(band.div_ceil((LARGEST_BLOCK / row_bytes).max(1))));
    let parts = |start: usize| {
        let end = length.min(start + band);
        (start..end).step_by(rows).map(move |first| first..end.min(first.saturating_add(rows)))
    };
    (0..length).step_by(band).flat_map(parts).collect()
}

impl Stream {
    fn open(
        path: &Path,
        settings: &Settings,
        block_rows: Option<usize>,
        cx: &Context,
    ) -> Result<Self> {
        let stack = Stack::open(path, &settings.dataset, cx)?;
        let is_phase = settings.is_phase();
        let values = stack.raster(&settings.dataset)?;
        let attributes = &stack.attributes;
        let network = &stack.network;
        let unreferenced = !is_phase && !attributes.has("REF_Y") && !attributes.has("REF_X");
        let pixel = (!settings.skip_reference && !unreferenced)
            .then(|| attributes.reference_pixel(stack.image()));
        let reference_pixel = pixel.transpose()?;

        let mask_name = settings.mask_dataset.filter(|name| stack.file.has(name));
        if let (Some(name), None) = (settings.mask_dataset, mask_name) {
            cx.warn(format_args!("{path:?} has no dataset {name:?}; nothing is masked by it"));
        }
        let threshold = settings.mask_threshold as f32;
        let rules = Rules {
            is_phase,
            zero_is_gap: is_phase,
            mask: match mask_name {
                None => Mask::None,
                Some("connectComponent") => Mask::NonZero,
                Some("coherence" | "offsetSNR") => Mask::AtLeast(threshold),
                Some(_) => Mask::Deviation { threshold, medians: Vec::new() },
            },
            weighting: weighting(settings.weight_func, &stack, is_phase, cx)?,
            min_norm_velocity: settings.min_norm_velocity,
            min_redundancy: settings.min_redundancy,
            scale: attributes.scale(&settings.dataset)?,
            covariance: covariance(&stack, settings, cx)?,
            reference: match reference_pixel {
                Some(pixel) => reference(&stack, &values, pixel, cx)?,
                None => vec![0.0; stack.kept.len()],
            },
        };
        if let Some(last @ 1..) = network.subsets(|_| true).into_iter().max() {
            let norm = if rules.min_norm_velocity { "velocity" } else { "phase" };
            cx.warn(format_args!(
                "the kept pairs are not connected; their {} subsets line up by smallest {norm}",
                last + 1
            ));
        }

        let weights =
            if is_phase { "coherence".into() } else { format!("{}Std", settings.dataset) };
        let weights = rules.uses_weights().then_some(weights.as_str());
        let chunk = values.chunk().map_or(1, |chunk| chunk[1]);
        let mut rasters = vec![values];
        let mut add = |name| {
            rasters.push(stack.raster(name)?);
            anyhow::Ok(rasters.len() - 1)
        };
        let weight_raster = weights.map(&mut add).transpose()?;
        let mask_raster =
            if mask_name == weights { weight_raster } else { mask_name.map(add).transpose()? };
        let water = settings.water_mask.as_ref().map(|path| water_mask(path, &stack, cx));
        let skips = [water.transpose()?.flatten(), quality_file(&stack, is_phase, cx)?];

        let [pairs, length, width] = stack.shape;
        let dates = network.dates();
        let answers = dates * if rules.covariance.is_some() { dates + 1 } else { 1 };
        let row_bytes = size_of::<f32>() * width * (pairs * rasters.len() + answers);
        let aim = if cx.graph_uses_device() { LARGEST_BLOCK } else { BLOCK };
        Ok(Self {
            product: Arc::new(Product::new(&stack, settings, &rules, cx)?),
            problem: None,
            skips: skips.into_iter().flatten().collect(),
            blocks: blocks(length, chunk, row_bytes, aim, block_rows).into_iter(),
            stack,
            rules,
            rasters,
            weight_raster,
            mask_raster,
            reference_pixel,
        })
    }

    fn problem(&mut self, cx: &Context) -> Result<Arc<Problem>> {
        if let Some(problem) = &self.problem {
            return Ok(problem.clone());
        }
        let mut rules = self.rules.clone();
        if let (&Mask::Deviation { threshold, .. }, Some(layer)) = (&rules.mask, self.mask_raster) {
            let rasters = [&self.rasters[0], &self.rasters[layer]];
            let medians = medians(&self.stack, rasters, &rules, threshold, cx)?;
            rules.mask = Mask::Deviation { threshold, medians };
        }
        let problem = Problem::new(self.stack.network.clone(), rules)?;
        Ok(self.problem.insert(Arc::new(problem)).clone())
    }

    fn block(&mut self, rows: Range<usize>, cx: &Context) -> Result<StackBlock> {
        let problem = self.problem(cx)?;
        let width = self.stack.shape[2];
        let part = [rows.clone(), 0..width];
        let read =
            |raster| read_pairs(raster, &self.stack.kept, part.clone(), cx).map(Tensor::from);
        let read = self.rasters.iter().map(read).collect::<Result<Vec<_>>>()?;
        let none = absent(DType::F32)?;
        let layer =
            |raster: Option<usize>| raster.map_or(none.clone().into(), |index| read[index].clone());
        let values = read[0].clone();
        let weights = layer(self.weight_raster);
        let masks = layer(self.mask_raster);

        let mut wanted = Array::blank(DType::Bool, &[rows.len(), width])?;
        wanted.bytes_mut()?.fill(1);
        for skip in &self.skips {
            let keep = skip
                .read_slab(&part, cx)?
                .cast(DType::Bool, cx)
                .with_context(|| skip.to_string())?;
            let pixels = wanted.bytes_mut()?.iter_mut().zip(keep.bytes());
            pixels.for_each(|(wanted, &keep)| *wanted &= u8::from(keep != 0));
        }
        let reference = self.reference_pixel.filter(|[y, _]| rows.contains(y));
        Ok(StackBlock {
            problem,
            layers: [values, weights, masks, wanted.into()],
            reference_pixel: reference.map(|[y, x]| (y - rows.start) * width + x),
            first_row: rows.start,
            product: self.product.clone(),
        })
    }
}

impl Source for IfgramStackSource {
    type Out = StackBlock;

    fn check(&self) -> Result<()> {
        self.options.check()
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let settings = self.options.settle(&self.input, cx)?;
        let rows = self.block_rows;
        self.stream = Some(Stream::open(&self.input, &settings, rows.map(usize::from), cx)?);
        Ok(())
    }

    fn extent(&self) -> Option<Extent> {
        Some(Extent { unit: "blocks", count: self.stream.as_ref().map(|own| own.blocks.len()) })
    }

    fn take_share(&mut self, shard: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let stream = self.stream.as_mut().context("not open")?;
        let share = shard.share(stream.stack.shape[1]);
        let cut =
            |rows: Range<usize>| rows.start.max(share.range.start)..rows.end.min(share.range.end);
        let blocks = stream.blocks.by_ref().map(cut).filter(|rows| !rows.is_empty());
        stream.blocks = blocks.collect::<Vec<_>>().into_iter();
        Ok(Some(share))
    }

    fn next(&mut self, cx: &Context) -> Result<Option<StackBlock>> {
        let stream = self.stream.as_mut().context("not open")?;
        stream.blocks.next().map(|rows| stream.block(rows, cx)).transpose()
    }
}
