//! Fits functions of time to each pixel's series.

use std::sync::Arc;

use wcflow_core::listed;
use wcflow_core::prelude::*;

use super::algebra::{Kernels, Matrix, dots, empty_gaps, pseudo_inverse};
use super::dates::{Date, python_texts};
use super::geometry::Band;
use super::once;
use super::project::{Inputs, Survey};
use super::residuals::NOISY_DATES;
use super::scene::{Raster, Scene};
use super::settings::{DateList, warn_of_strangers};
use super::time_functions::{self, Function, design};
use super::uncertainty::{Draws, Method, picked};
use crate::inversion::product::{FileAttributes, Layer};

pub(super) struct VelocityRules {
    start: Option<Date>,
    end: Option<Date>,
    excluded: DateList,
    functions: Vec<Function>,
    method: Method,
    attributes: FileAttributes,
}

impl VelocityRules {
    pub fn read(inputs: &Inputs, has_residuals: bool, cx: &Context) -> Result<Self> {
        let settings = &inputs.settings;
        let start = settings.date("timeFunc.startDate")?;
        let end = settings.date("timeFunc.endDate")?;
        let key = "timeFunc.excludeDate";
        let excluded = settings.dates_and_files(
            key,
            Some(NOISY_DATES),
            has_residuals.then_some(NOISY_DATES),
            cx,
        )?;
        warn_of_strangers(key, &excluded.dates, &inputs.stack.dates, cx);
        let (functions, mut recorded) = time_functions::read(settings)?;
        let (method, of_method) = Method::read(inputs, cx)?;
        let spelt =
            |date: &Option<Date>| date.as_ref().map_or("None".into(), |date| date.text.clone());
        recorded.extend(of_method);
        recorded.push(("startDate", spelt(&start)));
        recorded.push(("endDate", spelt(&end)));
        recorded.push(("excludeDate", python_texts(&excluded.items)));
        let attributes =
            recorded.into_iter().map(|(name, value)| (format!("mintpy.timeFunc.{name}"), value));
        Ok(Self { start, end, excluded, functions, method, attributes: attributes.collect() })
    }

    /// The numbers of the dates to fit.
    fn used(&self, dates: &[Date], noisy: &[&Date]) -> Vec<usize> {
        let is_used = |date: &Date| {
            self.start.as_ref().is_none_or(|start| date.time >= start.time)
                && self.end.as_ref().is_none_or(|end| date.time <= end.time)
                && !self.excluded.dates.contains(date)
                && !(self.excluded.names_later_file && noisy.contains(&date))
        };
        (0..dates.len()).filter(|&k| is_used(&dates[k])).collect()
    }
}

/// What all pixels of one series share.
struct Model {
    /// The numbers of the dates to fit.
    used: Vec<usize>,
    /// The first and last of those.
    span: [String; 2],
    design: Matrix,
    /// From a series at those dates to the coefficients.
    fit: Matrix,
}

impl Model {
    fn new(survey: &Survey, dates: &[Date], noisy: &[&Date]) -> Result<Self> {
        let rules = &survey.project.velocity;
        let used = rules.used(dates, noisy);
        let unknowns = rules.functions.len();
        ensure!(
            unknowns >= 2,
            "mintpy.timeFunc.polynomial is 0 and nothing else is fitted; expected 1 or more"
        );
        ensure!(
            used.len() > unknowns,
            "mintpy.timeFunc asks for {unknowns} coefficients and leaves {} dates; expected more \
             dates than coefficients",
            used.len()
        );
        let by_time = |&&k: &&usize| dates[k].time;
        let ends = [used.iter().min_by_key(by_time), used.iter().max_by_key(by_time)];
        let [first, last] = ends.map(|k| &dates[k.copied().unwrap_or(0)]);
        rules.functions.iter().try_for_each(|function| function.check(first, last))?;
        let seconds = survey.project.time_of_day()?;
        let years = Vec::from_iter(used.iter().map(|&k| dates[k].year(seconds)));
        let design = design(&rules.functions, &years, first.year(seconds));
        let fit = pseudo_inverse(&design).with_context(|| {
            let mut names = Vec::from_iter(rules.functions.iter().map(|own| own.dataset().0));
            names.dedup();
            format!(
                "the dates used cannot tell the functions of mintpy.timeFunc apart: {}",
                listed(names)
            )
        })?;
        Ok(Self { used, span: [first, last].map(|date| date.text.clone()), design, fit })
    }
}

/// Refuses settings that the chosen dates cannot meet.
pub(super) fn check(survey: &Survey) -> Result<()> {
    if let Method::Covariance(covariance) = &survey.project.velocity.method {
        covariance.check(&survey.dates)?;
    }
    Model::new(survey, &survey.dates, &[]).map(drop)
}

/// Fits one file's series, block after block.
struct Fitter {
    model: Model,
    draws: Option<Draws>,
    layer: Layer,
}

/// For each coefficient, a value at each pixel.
type Maps = Vec<Vec<f64>>;

impl Fitter {
    fn new(
        scene: &Scene,
        dates: &[Date],
        file: &str,
        mut attributes: FileAttributes,
    ) -> Result<Self> {
        let survey = &scene.survey;
        let rules = &survey.project.velocity;
        let noisy = scene.noise.iter().flat_map(|noise| &noise.noisy).map(|&k| &survey.dates[k]);
        let model = Model::new(survey, dates, &Vec::from_iter(noisy))?;
        attributes.extend(rules.attributes.clone());
        attributes.extend(
            ["START_DATE", "END_DATE"].map(String::from).into_iter().zip(model.span.clone()),
        );
        attributes.insert("DATE12".into(), model.span.join("_"));
        let draws = match rules.method {
            Method::Bootstrap(count) => Some(Draws::new(&model.design, count)?),
            _ => None,
        };
        Ok(Self { model, draws, layer: Layer::new(file, "velocity", "m/year", attributes) })
    }

    /// The variances by the residuals, and the sum of their squares.
    fn by_residue(
        &self,
        series: &Array,
        fitted: &Array,
        kernels: Kernels,
        cx: &Context,
    ) -> Result<(Maps, Vec<f64>)> {
        let Model { design, fit, .. } = &self.model;
        let residuals = (kernels.subtract)(series, design, fitted, cx)?;
        let residuals = residuals.as_slice::<f32>()?;
        let squares = dots(residuals, residuals, series.len() / design.nrows());
        let freedom = (design.nrows() - design.ncols()) as f64;
        let scaled = |factor: f64| squares.iter().map(|sum| sum * factor).collect();
        let variances = fit.row_iter().map(|row| scaled(row.squared_norm_l2() / freedom)).collect();
        Ok((variances, squares))
    }

    /// The datasets for some rows of a series. Only the scene's own series has a covariance.
    fn maps(
        &self,
        scene: &Scene,
        series: &Array,
        is_own: bool,
        kernels: Kernels,
        cx: &Context,
    ) -> Result<Vec<Raster>> {
        let rules = &scene.survey.project.velocity;
        let Model { used, fit, .. } = &self.model;
        let mut is_live =
            if is_own { scene.is_live.clone() } else { vec![true; scene.is_live.len()] };
        let pixels = is_live.len();
        let mut series = picked(series, used)?;
        empty_gaps(&mut series, &mut is_live)?;
        let fitted =
            (kernels.project)(self.draws.as_ref().map_or(fit, |draws| &draws.mean), &series, cx)?;
        let (variances, squares) = match (&self.draws, &rules.method) {
            (Some(draws), _) => {
                let variance = |spread| {
                    let weighted = (kernels.project)(spread, &series, cx)?;
                    Ok(dots(weighted.as_slice::<f64>()?, series.as_slice::<f32>()?, pixels))
                };
                (draws.spreads.iter().map(variance).collect::<Result<_>>()?, None)
            }
            (None, Method::Covariance(covariance)) if is_own => {
                let [y, x] = scene.survey.reference()?;
                if scene.rows.contains(&y) {
                    is_live[(y - scene.rows.start) * scene.width() + x] = true;
                }
                (covariance.variances(scene, fit, used, kernels, cx)?, None)
            }
            _ => self
                .by_residue(&series, &fitted, kernels, cx)
                .map(|(own, squares)| (own, Some(squares)))?,
        };

        let mut rasters = Vec::new();
        let mut add = |dataset: String, unit: &str, value: &dyn Fn(usize) -> f64| {
            let values =
                (0..pixels).map(|pixel| if is_live[pixel] { value(pixel) as f32 } else { 0.0 });
            let values = Array::from_slice(&scene.image(), &Vec::from_iter(values))?;
            let layer = Layer { dataset, ..self.layer.clone() };
            rasters.push(Raster { unit: Some(unit.into()), ..Raster::new(layer, values) });
            anyhow::Ok(())
        };
        let fitted = Vec::from_iter(fitted.as_slice::<f64>()?.chunks(pixels));
        for (index, function) in rules.functions.iter().enumerate() {
            let (name, unit) = function.dataset();
            let own = fitted[index];
            match function {
                Function::Cosine(_) => {
                    let sine = fitted[index + 1];
                    add(format!("{name}Amplitude"), &unit, &|at| {
                        (own[at].powi(2) + sine[at].powi(2)).sqrt()
                    })?;
                    add(format!("{name}Phase"), "radian", &|at| {
                        (own[at] as f32).atan2(sine[at] as f32).into()
                    })?;
                }
                Function::Sine(_) => {}
                _ => {
                    // Rounding can leave a variance of 0 just below it.
                    add(format!("{name}Std"), &unit, &|at| {
                        variances[index][at].clamp(0.0, f64::INFINITY).sqrt()
                    })?;
                    add(name, &unit, &|at| own[at])?;
                }
            }
        }
        if let Some(squares) = squares {
            add("residue".into(), "m", &|at| squares[at].sqrt())?;
        }
        Ok(rasters)
    }
}

/// Fits the functions of `mintpy.timeFunc` to the latest series, for `velocity.h5`.
#[derive(Deserialize, JsonSchema)]
pub struct Velocity {
    /// Replaced by the node's twin on a device.
    #[serde(skip)]
    pub kernels: Kernels,
    #[serde(skip)]
    fitter: Option<Fitter>,
}

impl Map for Velocity {
    type In = Scene;
    type Out = Scene;

    fn map(&mut self, mut scene: Scene, cx: &Context) -> Result<Scene> {
        let latest = scene.latest();
        let dates = &scene.survey.dates;
        let fitter = once(&mut self.fitter, || {
            Fitter::new(&scene, dates, "velocity.h5", (*latest.layer.attributes).clone())
        })?;
        let maps = fitter.maps(&scene, &latest.values.load()?, true, self.kernels, cx)?;
        scene.dates_used = (0..dates.len()).map(|k| fitter.model.used.contains(&k)).collect();
        scene.maps.extend(maps);
        Ok(scene)
    }
}

/// Fits the same functions to the weather model's delays, if `inputs/` has them.
#[derive(Deserialize, JsonSchema)]
pub struct WeatherVelocity {
    /// Replaced by the node's twin on a device.
    #[serde(skip)]
    pub kernels: Kernels,
    #[serde(skip)]
    fitter: Option<Fitter>,
    /// Each date's delay at the reference pixel.
    #[serde(skip)]
    reference: Vec<f32>,
    #[serde(skip)]
    band: Band,
}

impl Map for WeatherVelocity {
    type In = Scene;
    type Out = Scene;

    fn map(&mut self, mut scene: Scene, cx: &Context) -> Result<Scene> {
        let survey = Arc::clone(&scene.survey);
        let Some(weather) = &survey.project.corrections.weather else { return Ok(scene) };
        let images = &weather.images;
        let file = format!("velocity{}.h5", weather.name);
        let date = &survey.dates[scene.reference_date];
        if self.reference.is_empty() {
            self.reference = weather.at_reference(&survey, cx)?;
        }
        let reference = &self.reference;
        let has_gap = reference.iter().any(|delay| !delay.is_finite());
        let Some(first) = images.place_of(date).filter(|_| !has_gap) else {
            let lack = match has_gap {
                true => "a value at the reference pixel".into(),
                false => format!("the reference date {}", date.text),
            };
            if scene.rows.start == 0 {
                cx.warn(format_args!("{} lacks {lack}, so there is no {file}", images.values));
            }
            return Ok(scene);
        };
        let fitter = once(&mut self.fitter, || {
            let mut attributes = weather.attributes.clone();
            attributes.extend((*scene.series[0].layer.attributes).clone());
            Fitter::new(&scene, &images.dates, &file, attributes).context(file)
        })?;
        let delays = self.band.rows(images, &scene.rows, cx)?;
        let pixels = scene.is_live.len();
        let mut series = Array::blank(DType::F32, &[delays.len(), pixels])?;
        let (then, then_at_reference) = (delays[first], reference[first]);
        let dates = series.make_mut::<f32>()?.chunks_mut(pixels).zip(delays.iter().zip(reference));
        cx.for_each(dates, |(image, (&now, &at_reference))| {
            for ((value, now), then) in image.iter_mut().zip(now).zip(then) {
                *value = (now - at_reference) - (then - then_at_reference);
            }
        });
        let maps = fitter.maps(&scene, &series, false, self.kernels, cx)?;
        scene.maps.extend(maps);
        Ok(scene)
    }
}
