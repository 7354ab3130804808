//! How badly a series fits the pairs at each of its dates.

use std::sync::Arc;

use wcflow_core::prelude::*;

use super::product::Layer;
use super::{Problem, SeriesBlock, StackBlock};

/// What a series was solved from.
#[derive(Clone)]
pub(crate) struct Observed {
    problem: Arc<Problem>,
    values: Array,
    masks: Array,
}

impl Observed {
    pub fn of(block: &StackBlock) -> Result<Self> {
        let layers = block.named();
        Ok(Self {
            problem: block.problem.clone(),
            values: layers.observations.host()?.clone(),
            masks: layers.mask.host()?.clone(),
        })
    }
}

/// Adds an output: at each date, the root mean square misfit of the pairs that have that date.
///
/// It is in the stack's unit, and NaN where there is no observation or the pixel was skipped. Put it
/// right after `Inversion`, and set `keep_observations` at the source.
#[derive(Deserialize, JsonSchema)]
pub struct DateResiduals {}

impl Map for DateResiduals {
    type In = SeriesBlock;
    type Out = SeriesBlock;

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn map(&mut self, mut block: SeriesBlock, cx: &Context) -> Result<SeriesBlock> {
        let product = Arc::make_mut(&mut block.product);
        let Observed { problem, values, masks } = product.own.observed.take().context(
            "the block has no observations; set the source's key \"keep_observations\", and put \
             this node right after Inversion",
        )?;
        let rules = problem.rules();
        let [series, _, count, _] = &block.layers;
        let mut residuals = Array::blank(DType::F32, series.shape())?;
        let series = series.host()?.as_slice::<f32>()?;
        let count = count.host()?.as_slice::<f32>()?;
        let values = values.as_slice::<f32>()?;
        let masks = masks.as_slice::<f32>()?;
        let pixels = count.len();
        let per_metre = (1.0 / rules.scale) as f32;
        let dates = residuals.make_mut::<f32>()?.chunks_mut(pixels).enumerate();
        cx.for_each(dates, |(date, squares)| {
            let mut observed = vec![0.0; pixels];
            let mut used = vec![0.0f32; pixels];
            squares.fill(0.0);
            let pairs = problem.network().pairs().iter().enumerate();
            for (m, &[a, b]) in pairs.filter(|(_, pair)| pair.contains(&date)) {
                let masks = masks.get(m * pixels..).unwrap_or_default();
                rules.observe(m, &values[m * pixels..], masks, &mut observed);
                let ends = series[a * pixels..].iter().zip(&series[b * pixels..]);
                let sums = squares.iter_mut().zip(&mut used);
                for ((y, (first, second)), (square, used)) in observed.iter().zip(ends).zip(sums) {
                    let misfit = y - (second - first) * per_metre;
                    *square += if y.is_nan() { 0.0 } else { misfit * misfit };
                    *used += if y.is_nan() { 0.0 } else { 1.0 };
                }
            }
            for ((square, used), &count) in squares.iter_mut().zip(used).zip(count) {
                *square = if count > 0.0 { (*square / used).sqrt() } else { f32::NAN };
            }
        });
        let own = product.layers.first().context("the blocks name no output files")?;
        let file = format!("{}Misfit.h5", own.file.trim_end_matches(".h5"));
        let unit = if rules.is_phase { "radian" } else { "pixel" };
        let mut attributes = (*own.attributes).clone();
        // Viewers would subtract the misfit of that date and pixel from the others.
        attributes.retain(|name, _| !name.starts_with("REF_"));
        let layer = Layer::new(&file, "timeseries", unit, attributes);
        product.own.maps.push((layer, residuals));
        Ok(block)
    }
}
