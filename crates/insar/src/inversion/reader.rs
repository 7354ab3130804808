//! Turns a stack and its settings into a problem, and parts of the stack into blocks.

use std::sync::Arc;

use wcflow_core::listed;
use wcflow_core::prelude::*;
use wcflow_io::hdf5::Dataset;

use super::median::medians;
use super::product::Companions;
use super::settings::Settings;
use super::stack::{Stack, parse_date, read_pairs};
use super::tiles::Part;
use super::{Covariance, Mask, Problem, Product, Rules, StackBlock, Weighting};
use crate::absent;

pub(crate) struct Reader {
    pub stack: Arc<Stack>,
    rules: Rules,
    is_l1: bool,
    /// Made at the first block, since that may take a pass over the whole stack.
    problem: Option<Arc<Problem>>,
    product: Product,
    /// The distinct datasets to read. The first has the observations.
    pub rasters: Vec<Dataset>,
    /// The place in `rasters` of what weights come from.
    pub weight_raster: Option<usize>,
    /// That of the mask dataset.
    pub mask_raster: Option<usize>,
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
    // After MintPy's corrections of unwrapping errors, every pair is referenced already.
    if reference.iter().any(|&value| value != 0.0 && value.is_finite()) {
        warn("are 0, and stay unreferenced", |value| value == 0.0);
    }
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

impl Reader {
    pub fn open(
        shared: Arc<Stack>,
        settings: &Settings,
        reference_pixel: Option<[usize; 2]>,
        cx: &Context,
    ) -> Result<Self> {
        let stack = &*shared;
        let path = stack.file.path();
        let is_phase = settings.is_phase();
        let values = stack.raster(&settings.dataset)?;
        let attributes = &stack.attributes;
        let network = &stack.network;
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
            weighting: weighting(settings.weight_func, stack, is_phase, cx)?,
            min_norm_velocity: settings.min_norm_velocity,
            min_redundancy: settings.min_redundancy,
            scale: attributes.scale(&settings.dataset)?,
            covariance: covariance(stack, settings, cx)?,
            reference: match reference_pixel {
                Some(pixel) => reference(stack, &values, pixel, cx)?,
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
        let mut rasters = vec![values];
        let mut add = |name| {
            rasters.push(stack.raster(name)?);
            anyhow::Ok(rasters.len() - 1)
        };
        let weight_raster = weights.map(&mut add).transpose()?;
        let mask_raster =
            if mask_name == weights { weight_raster } else { mask_name.map(add).transpose()? };
        Ok(Self {
            product: Product::new(stack, settings, &rules, reference_pixel, cx)?,
            problem: None,
            is_l1: settings.is_l1,
            stack: shared,
            rules,
            rasters,
            weight_raster,
            mask_raster,
        })
    }

    /// The bytes that one pixel of a block and of its answers takes.
    pub fn pixel_bytes(&self) -> usize {
        let dates = self.stack.network.dates();
        let answers = dates * if self.rules.covariance.is_some() { dates + 1 } else { 1 };
        size_of::<f32>() * (self.stack.shape[0] * self.rasters.len() + answers)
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
        let problem = Problem::new(self.stack.network.clone(), rules)?.with_l1(self.is_l1);
        Ok(self.problem.insert(Arc::new(problem)).clone())
    }

    /// The block of a part of the image, with `wanted` telling which of its pixels to solve.
    pub fn block(&mut self, part: Part, wanted: &[Bool], cx: &Context) -> Result<StackBlock> {
        let problem = self.problem(cx)?;
        let read =
            |raster| read_pairs(raster, &self.stack.kept, part.clone(), cx).map(Tensor::from);
        let read = self.rasters.iter().map(read).collect::<Result<Vec<_>>>()?;
        let none = absent(DType::F32)?;
        let layer =
            |raster: Option<usize>| raster.map_or(none.clone().into(), |index| read[index].clone());
        let [rows, columns] = part.clone();
        let is_inside = |[y, x]: &[usize; 2]| rows.contains(y) && columns.contains(x);
        let reference = self.product.reference_pixel.filter(is_inside);
        let count = wanted.iter().filter(|pixel| pixel.get()).count();
        let own = Companions { part, wanted: count, ..Companions::default() };
        let wanted = Array::from_slice(&[rows.len(), columns.len()], wanted)?;
        Ok(StackBlock {
            problem,
            layers: [
                layer(Some(0)),
                layer(self.weight_raster),
                layer(self.mask_raster),
                wanted.into(),
            ],
            reference_pixel: reference
                .map(|[y, x]| (y - rows.start) * columns.len() + x - columns.start),
            first_row: rows.start,
            product: Arc::new(Product { own, ..self.product.clone() }),
        })
    }
}
