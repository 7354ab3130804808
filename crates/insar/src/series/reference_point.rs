//! Chooses the reference pixel.

use std::sync::Arc;

use wcflow_core::prelude::*;

use super::lookup::pixel_at;
use super::masks::{COHERENCE, CONNECTED, Image};
use super::overview::{Averages, PairLayers};
use super::project::{Inputs, Survey};
use super::reading::parts;
use super::settings::{finite, items};
use crate::inversion::attributes::python_float;
use crate::inversion::stack::Stack;
use crate::inversion::tiles::Part;

pub(super) struct PointRules {
    in_degrees: Option<[f64; 2]>,
    in_pixels: Option<[f64; 2]>,
    mask: Option<Image>,
    coherence: Option<Image>,
    min_coherence: f64,
}

fn point(text: &str) -> Option<[f64; 2]> {
    items(text, &[',']).map(finite).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl PointRules {
    pub fn read(inputs: &Inputs, cx: &Context) -> Result<Self> {
        let settings = &inputs.settings;
        let whole = |text: &str| point(text).filter(|point| point.iter().all(|x| x.fract() == 0.0));
        let made = [CONNECTED, COHERENCE];
        Ok(Self {
            in_degrees: settings.parsed("reference.lalo", "latitude,longitude", point)?,
            in_pixels: settings.parsed("reference.yx", "row,column", whole)?,
            mask: inputs.image("reference.maskFile", CONNECTED, &made, cx)?,
            coherence: inputs.image("reference.coherenceFile", COHERENCE, &made, cx)?,
            min_coherence: settings.number("reference.minCoherence", 0.85)?,
        })
    }
}

/// Part of an image that a setting names, if it names one.
fn values(
    survey: &Survey,
    image: &Option<Image>,
    part: &Part,
    averages: &Averages,
    cx: &Context,
) -> Result<Option<Vec<f32>>> {
    let Some(image) = image else { return Ok(None) };
    let values = image.read(&survey.project.geometry, part, |name| averages.named(name), cx)?;
    Ok(Some(values.as_slice()?.to_vec()))
}

/// The pixel that a key gives, once it is found to lie in the image and in the mask.
fn given(survey: &Survey, key: &str, place: [f64; 2], cx: &Context) -> Result<[usize; 2]> {
    let [length, width] = survey.stack.image();
    let [y, x] = place;
    ensure!(
        (0.0..length as f64).contains(&y) && (0.0..width as f64).contains(&x),
        "mintpy.reference.{key} gives row {y} and column {x}, outside the image of {length} by {width}"
    );
    let pixel = place.map(|index| index as usize);
    let part = pixel.map(|index| index..index + 1);
    let averages = PairLayers::read(&survey.stack, &part, [None, None], cx)?.averages(cx)?;
    let mask = &survey.project.point.mask;
    if let (Some(mask), Some(&[0.0])) =
        (mask, values(survey, mask, &part, &averages, cx)?.as_deref())
    {
        bail!(
            "mintpy.reference.{key} gives row {y} and column {x}, which {} masks out; choose another \
             pixel, or another mintpy.reference.maskFile",
            mask.name
        );
    }
    Ok(pixel)
}

/// The most coherent pixel that has a phase in every pair, and the first such on a tie.
fn best(survey: &Survey, cx: &Context) -> Result<[usize; 2]> {
    let rules = &survey.project.point;
    let mut best: Option<(f32, [usize; 2])> = None;
    for part in parts(survey, None, cx)? {
        ensure!(!cx.is_cancelled(), "cancelled");
        let averages = PairLayers::read(&survey.stack, &part, [None, None], cx)?.averages(cx)?;
        let mask = values(survey, &rules.mask, &part, &averages, cx)?;
        let coherence = values(survey, &rules.coherence, &part, &averages, cx)?;
        let coherence =
            coherence.context("there is no mintpy.reference.coherenceFile to choose by")?;
        let [rows, columns] = part;
        for (index, value) in coherence.into_iter().enumerate() {
            let pixel = [rows.start + index / columns.len(), columns.start + index % columns.len()];
            let qualifies =
                averages.is_complete[index] && mask.as_ref().is_none_or(|own| own[index] != 0.0);
            let is_better = |(most, at)| value > most || (value == most && pixel < at);
            if qualifies && !value.is_nan() && best.is_none_or(is_better) {
                best = Some((value, pixel));
            }
        }
    }
    let advice = "give a reference pixel with mintpy.reference.yx or mintpy.reference.lalo";
    let (value, [y, x]) = best.with_context(|| {
        format!(
            "no pixel inside mintpy.reference.maskFile has a phase in every kept pair; {advice}"
        )
    })?;
    let least = rules.min_coherence;
    ensure!(
        value >= least as f32,
        "the best coherence is {value}, at row {y} and column {x}, and \
         mintpy.reference.minCoherence is {least}; lower that, or {advice}"
    );
    cx.notice(format_args!("the reference pixel is row {y}, column {x}, of coherence {value:.3}"));
    Ok([y, x])
}

/// Puts a reference pixel into a stack's attributes.
fn record(stack: &mut Stack, pixel: [usize; 2]) -> Result<()> {
    let has_moved = stack.attributes.reference_pixel(stack.image()).ok() != Some(pixel);
    let attributes = &mut stack.attributes;
    for (index, (axis, angle)) in pixel.into_iter().zip([("Y", "REF_LAT"), ("X", "REF_LON")]) {
        attributes.all.insert(format!("REF_{axis}"), index.to_string());
        if attributes.has("Y_FIRST") {
            let step = attributes.any(&format!("{axis}_STEP"))?;
            let centre = attributes.any(&format!("{axis}_FIRST"))? + (index as f64 + 0.5) * step;
            attributes.all.insert(angle.into(), python_float(centre));
        } else if has_moved {
            attributes.all.remove(angle);
        }
    }
    Ok(())
}

/// Chooses the reference pixel: by `mintpy.reference`, or the stack's own, or the most coherent.
#[derive(Deserialize, JsonSchema)]
pub struct ReferencePoint {}

impl Map for ReferencePoint {
    type In = Survey;
    type Out = Survey;

    fn map(&mut self, survey: Survey, cx: &Context) -> Result<Survey> {
        let rules = &survey.project.point;
        let old = &survey.stack;
        let pixel = if let Some(point) = rules.in_degrees {
            let place = pixel_at(&survey.project, point, cx).context("mintpy.reference.lalo")?;
            given(&survey, "lalo", place, cx)?
        } else if let Some(place) = rules.in_pixels {
            given(&survey, "yx", place, cx)?
        } else if old.attributes.has("REF_Y") || old.attributes.has("REF_X") {
            old.attributes.reference_pixel(old.image())?
        } else {
            best(&survey, cx)?
        };
        let keeps = |m| old.kept.binary_search(&m).is_ok();
        let mut stack = Stack::keeping(old.file.path(), "unwrapPhase", Some(&keeps), cx)?;
        record(&mut stack, pixel)?;
        Ok(Survey { stack: Arc::new(stack), reference_pixel: Some(pixel), ..survey })
    }
}
