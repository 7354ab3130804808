//! The error of the DEM, which shows as a displacement that follows the baselines.

use faer::Mat;
use wcflow_core::prelude::*;

use super::algebra::{Kernels, Matrix, dots, empty_gaps, pseudo_inverse};
use super::dates::{DAYS_PER_YEAR, Date, python_texts};
use super::geometry::{Band, DatedImages, mean_incidence, mean_range, read_floats};
use super::once;
use super::project::{Inputs, Survey};
use super::residuals::NOISY_DATES;
use super::scene::{Raster, Scene};
use super::settings::{DATE, NamedFile, warn_of_strangers};
use super::time_functions::{Function, MOST_ORDER, design};
use crate::inversion::attributes::python_bool;
use crate::inversion::product::{FileAttributes, Layer};

const KEY: &str = "topographicResidual";
/// If the model leaves less than this share of the baselines' squares, that is rounding.
const NOTHING_LEFT: f64 = 1e-12;

pub(super) struct DemRules {
    order: usize,
    steps: Vec<Date>,
    excluded: Vec<Date>,
    fits_rates: bool,
    /// The mean range and the sine of the mean incidence, where the pixel's own are not used.
    mean_range: Option<f64>,
    mean_sine: Option<f64>,
    /// Each pixel's own.
    baselines: Option<DatedImages>,
    attributes: FileAttributes,
}

impl DemRules {
    /// Nothing if the step is off.
    pub fn read(inputs: &Inputs, cx: &Context) -> Result<Option<Self>> {
        let Inputs { settings, stack, geometry } = inputs;
        if !settings.flag(KEY, true)? {
            return Ok(None);
        }
        let key = |name| format!("{KEY}.{name}");
        let order = settings.count(&key("polyOrder"), 1, MOST_ORDER, 2)?;
        let steps = settings.list(&key("stepDate"), DATE, Date::parse)?;
        let fits_rates = settings.flag(&key("phaseVelocity"), false)?;
        let list = settings.dates_and_files(&key("excludeDate"), None, None, cx)?;
        warn_of_strangers(&key("excludeDate"), &list.dates, &stack.dates, cx);
        let NamedFile { path, .. } = settings.named(NOISY_DATES, None);
        if path.exists() && !list.items.iter().any(|item| item.ends_with(NOISY_DATES)) {
            cx.warn(format_args!("{path:?} is not used for the DEM error, as mintpy.{KEY}.excludeDate does not name it"));
        }
        let mut excluded = list.dates;
        excluded.sort_by_key(|date| date.time);
        excluded.dedup();

        let is_pixelwise = settings.flag(&key("pixelwiseGeometry"), true)?;
        let has_incidence = is_pixelwise && geometry.incidence.is_some();
        let has_range = has_incidence && geometry.range.is_some();
        let width = stack.image()[1];
        let has_baselines = is_pixelwise && geometry.file.has_dataset("bperp");
        let baselines =
            has_baselines.then(|| DatedImages::open(&geometry.file, "bperp", stack.image()));
        let texts = |dates: &[Date]| python_texts(dates.iter().map(|date| &date.text));
        let recorded = [
            ("polyOrder", order.to_string()),
            ("phaseVelocity", python_bool(fits_rates)),
            ("stepDate", texts(&steps)),
            ("excludeDate", texts(&excluded)),
        ];
        Ok(Some(Self {
            attributes: recorded
                .map(|(name, value)| (format!("mintpy.{}", key(name)), value))
                .into(),
            mean_range: (!has_range).then(|| mean_range(&stack.attributes, width)).transpose()?,
            mean_sine: (!has_incidence)
                .then(|| mean_incidence(&stack.attributes, width))
                .transpose()?
                .map(f64::sin),
            baselines: baselines.transpose()?,
            order,
            steps,
            excluded,
            fits_rates,
        }))
    }

    /// What takes a series to the values that are fitted: its dates, or the rates between them.
    fn equations(&self, dates: &[Date]) -> Matrix {
        let fitted =
            Vec::from_iter((0..dates.len()).filter(|&k| !self.excluded.contains(&dates[k])));
        if !self.fits_rates {
            return Mat::from_fn(fitted.len(), dates.len(), |row, date| {
                f64::from(fitted[row] == date)
            });
        }
        Mat::from_fn(fitted.len().saturating_sub(1), dates.len(), |row, date| {
            let (earlier, later) = (fitted[row], fitted[row + 1]);
            let years = dates[later].days_since(&dates[earlier]) / DAYS_PER_YEAR;
            (f64::from(date == later) - f64::from(date == earlier)) / years
        })
    }
}

/// What all pixels share.
struct Model {
    /// The displacement's functions at every date.
    functions: Matrix,
    /// From a series to their coefficients.
    fit: Matrix,
    /// From a series to the values that are fitted.
    equations: Matrix,
    /// Between two series, the product of what the functions leave of those values.
    product: Matrix,
    /// Each date's place among the pixels' own baselines.
    places: Vec<usize>,
}

impl Model {
    fn new(survey: &Survey, rules: &DemRules) -> Result<Self> {
        let seconds = survey.project.time_of_day()?;
        let years = Vec::from_iter(survey.dates.iter().map(|date| date.year(seconds)));
        let equations = rules.equations(&survey.dates);
        let inverse = |functions: &[Function]| {
            pseudo_inverse(&(&equations * design(functions, &years, years[0])))
        };
        let mut functions =
            Vec::from_iter((usize::from(rules.fits_rates)..=rules.order).map(Function::Power));
        for step in &rules.steps {
            functions.push(Function::Step(step.clone()));
            if inverse(&functions).is_none() {
                functions.pop();
            }
        }
        let unknowns = functions.len() + 1;
        let inverse =
            inverse(&functions).filter(|_| unknowns <= equations.nrows()).with_context(|| {
                format!(
                    "the DEM error has {unknowns} unknowns, which {} equations do not fix; lower \
                 mintpy.{KEY}.polyOrder ({}), leave out fewer dates, or set mintpy.{KEY} to no",
                    equations.nrows(),
                    rules.order
                )
            })?;
        let functions = design(&functions, &years, years[0]);
        let fit = inverse * &equations;
        let left = &equations - &equations * &functions * &fit;
        let mut places = Vec::new();
        if let Some(images) = &rules.baselines {
            for date in &survey.dates {
                let place = images.place_of(date);
                places.push(
                    place.with_context(|| {
                        format!("{} lacks the date {}", images.values, date.text)
                    })?,
                );
            }
        }
        Ok(Self { product: left.transpose() * &left, functions, fit, equations, places })
    }
}

/// Refuses settings that the chosen dates cannot meet.
pub(super) fn check(survey: &Survey) -> Result<()> {
    survey.project.dem.iter().try_for_each(|rules| Model::new(survey, rules).map(drop))
}

/// Each pixel's range times the sine of its incidence: the DEM error of a displacement as large as
/// the baseline.
fn levers(scene: &Scene, rules: &DemRules, cx: &Context) -> Result<Vec<f64>> {
    let geometry = &scene.survey.project.geometry;
    let mean = rules.mean_range.unwrap_or(1.0) * rules.mean_sine.unwrap_or(1.0);
    let mut levers = vec![mean; scene.is_live.len()];
    if let (None, Some(range)) = (rules.mean_range, &geometry.range) {
        let ranges = read_floats(range, &scene.part(), cx)?;
        levers
            .iter_mut()
            .zip(ranges.as_slice::<f32>()?)
            .for_each(|(own, &range)| *own *= f64::from(range));
    }
    if let (None, Some(incidence)) = (rules.mean_sine, &geometry.incidence) {
        let angles = read_floats(incidence, &scene.part(), cx)?;
        let pixels = levers.iter_mut().zip(angles.as_slice::<f32>()?);
        pixels.for_each(|(own, angle)| *own *= f64::from(angle.to_radians().sin()));
    }
    Ok(levers)
}

/// Finds each pixel's DEM error, and makes the corrected series and the residuals.
#[derive(Deserialize, JsonSchema)]
pub struct DemError {
    /// Replaced by the node's twin on a device.
    #[serde(skip)]
    pub kernels: Kernels,
    #[serde(skip)]
    model: Option<Model>,
    #[serde(skip)]
    band: Band,
    #[serde(skip)]
    has_warned: bool,
}

/// The series corrected, and each pixel's displacement for a metre of baseline.
type Corrected = (Array, Vec<f64>);

impl Model {
    /// With baselines that all pixels share, the correction is one projection. Nothing if the
    /// functions match the baselines.
    fn by_shared(
        &self,
        series: &Array,
        baselines: &[f32],
        kernels: Kernels,
        cx: &Context,
    ) -> Result<Option<Corrected>> {
        let baselines = Mat::from_fn(baselines.len(), 1, |k, _| {
            f64::from(baselines[k]) - f64::from(baselines[0])
        });
        let weights = baselines.transpose() * &self.product;
        let left = (&weights * &baselines)[(0, 0)];
        ensure!(left.is_finite(), "the stack's dataset \"bperp\" has values that are not finite");
        if left <= NOTHING_LEFT * (&self.equations * &baselines).squared_norm_l2() {
            return Ok(None);
        }
        let shares = (kernels.project)(&(weights * faer::Scale(1.0 / left)), series, cx)?;
        Ok(Some((
            (kernels.subtract)(series, &baselines, &shares, cx)?,
            shares.as_slice()?.to_vec(),
        )))
    }

    /// Like [`Model::by_shared`], with each pixel's own baselines, less its first.
    fn by_own(
        &self,
        series: &Array,
        baselines: &Array,
        kernels: Kernels,
        cx: &Context,
    ) -> Result<Corrected> {
        let pixels = series.len() / self.places.len();
        let weights = (kernels.project)(&self.product, baselines, cx)?;
        let weights = weights.as_slice::<f64>()?;
        let fitted = (kernels.project)(&self.equations, baselines, cx)?;
        let whole = dots::<f64, f64>(fitted.as_slice()?, fitted.as_slice()?, pixels);
        let baselines = baselines.as_slice::<f32>()?;
        let left = dots(weights, baselines, pixels);
        let mut shares = dots(weights, series.as_slice::<f32>()?, pixels);
        for ((share, left), whole) in shares.iter_mut().zip(left).zip(whole) {
            *share = if left > NOTHING_LEFT * whole { *share / left } else { 0.0 };
        }
        let mut corrected = series.clone();
        for (image, baselines) in
            corrected.make_mut::<f32>()?.chunks_mut(pixels).zip(baselines.chunks(pixels))
        {
            for ((value, &baseline), share) in image.iter_mut().zip(baselines).zip(&shares) {
                *value = (f64::from(*value) - share * f64::from(baseline)) as f32;
            }
        }
        Ok((corrected, shares))
    }
}

impl Map for DemError {
    type In = Scene;
    type Out = Scene;

    fn map(&mut self, mut scene: Scene, cx: &Context) -> Result<Scene> {
        let survey = scene.survey.clone();
        let Some(rules) = &survey.project.dem else { return Ok(scene) };
        let model = once(&mut self.model, || Model::new(&survey, rules))?;
        let kernels = self.kernels;
        let levers = levers(&scene, rules, cx)?;
        let coherence = scene.map(&scene.product.layers[1].file)?;
        for ((is_live, lever), &coherence) in
            scene.is_live.iter_mut().zip(&levers).zip(coherence.as_slice::<f32>()?)
        {
            *is_live &= lever.is_normal() && coherence != 0.0;
        }
        let mut series = scene.latest().values.load()?;
        let corrected = match &rules.baselines {
            Some(images) => {
                let stored = self.band.rows(images, &scene.rows, cx)?;
                let since_first = |&place: &usize| {
                    stored[place]
                        .iter()
                        .zip(stored[model.places[0]])
                        .map(|(own, first)| own - first)
                };
                let baselines = Vec::from_iter(model.places.iter().flat_map(since_first));
                let mut baselines = Array::from_slice(series.shape(), &baselines)?;
                empty_gaps(&mut baselines, &mut scene.is_live)?;
                empty_gaps(&mut series, &mut scene.is_live)?;
                Some(model.by_own(&series, &baselines, kernels, cx)?)
            }
            None => {
                empty_gaps(&mut series, &mut scene.is_live)?;
                model.by_shared(&series, &scene.product.baselines, kernels, cx)?
            }
        };
        if corrected.is_none() && !std::mem::replace(&mut self.has_warned, true) {
            cx.warn("the baselines cannot be told from a displacement, so the DEM error is 0");
        }
        let (corrected, shares) = corrected.unwrap_or_else(|| (series, vec![0.0; levers.len()]));
        let coefficients = (kernels.project)(&model.fit, &corrected, cx)?;
        let residuals = (kernels.subtract)(&corrected, &model.functions, &coefficients, cx)?;
        let height = |((share, lever), &is_live): ((&f64, &f64), &bool)| {
            if is_live { (share * lever) as f32 } else { 0.0 }
        };
        let heights = Vec::from_iter(shares.iter().zip(&levers).zip(&scene.is_live).map(height));

        let corrected = scene.latest().followed_by("demErr", &rules.attributes, corrected);
        let layer = Layer { file: "timeseriesResidual.h5".into(), ..corrected.layer.clone() };
        let dem = Layer::new("demErr.h5", "dem", "m", (*layer.attributes).clone());
        scene.maps.push(Raster::new(dem, Array::from_slice(&scene.image(), &heights)?));
        scene.residuals.push(Raster::new(layer, residuals));
        scene.series.push(corrected);
        Ok(scene)
    }
}
