//! Subtracts what is known beforehand: Envisat's drift, tides and the troposphere.

use faer::Mat;
use wcflow_core::prelude::*;
use wcflow_core::{listed, vectorized};
use wcflow_io::hdf5::File;

use super::algebra::Kernels;
use super::geometry::{Band, DatedImages, read_floats};
use super::project::{Inputs, Survey};
use super::scene::Scene;
use crate::inversion::attributes::Attributes;
use crate::inversion::product::FileAttributes;

/// The drift of Envisat's oscillator, as metres a year for each metre of range.
const DRIFT: f64 = 3.87e-7;

/// A file of delays, which are absolute and so can be metres large.
pub(super) struct Delay {
    pub name: String,
    pub images: DatedImages,
    pub attributes: FileAttributes,
}

pub(super) struct Corrections {
    has_drift: bool,
    tides: Option<Delay>,
    troposphere: Option<Delay>,
    /// The weather model's file, whether or not it is subtracted.
    pub weather: Option<Delay>,
}

impl Delay {
    /// The file `inputs/<name>.h5`, if it exists.
    fn find(inputs: &Inputs, name: &str, cx: &Context) -> Result<Option<Self>> {
        let path = inputs.input(&format!("{name}.h5"));
        if !cx.files().exists(&path) {
            return Ok(None);
        }
        let file = File::open(&path, cx)?;
        let images = DatedImages::open(&file, "timeseries", inputs.stack.image())?;
        Ok(Some(Self { name: name.into(), images, attributes: Attributes::read(&file, cx)?.all }))
    }

    fn require(inputs: &Inputs, name: &str, key: &str, cx: &Context) -> Result<Self> {
        Self::find(inputs, name, cx)?.with_context(|| {
            let path = inputs.input(&format!("{name}.h5"));
            format!("mintpy.{key} needs {path:?}; have MintPy make that file, or set the key to no")
        })
    }

    /// Each date's value at the reference pixel.
    pub fn at_reference(&self, survey: &Survey, cx: &Context) -> Result<Vec<f32>> {
        let part = survey.reference()?.map(|index| index..index + 1);
        Ok(self.images.read(part, cx)?.as_slice()?.to_vec())
    }
}

impl Corrections {
    pub fn read(inputs: &Inputs, cx: &Context) -> Result<Self> {
        const METHOD: &str = "troposphericDelay.method";
        let settings = &inputs.settings;
        if let Some((value, origin)) =
            settings.given("ionosphericDelay.method").filter(|own| own.0 != "no")
        {
            bail!(
                "{origin} is {value:?}, which wcflow does not do; run correct_ionosphere in MintPy"
            );
        }
        let is_name =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let model =
            settings.parsed("troposphericDelay.weatherModel", "a name such as ERA5", |name| {
                is_name(name).then(|| name.to_uppercase())
            })?;
        let model = model.unwrap_or("ERA5".into());
        let weather = Delay::find(inputs, &model, cx)?;
        let methods = ["pyaps", "gacos", "opera", "height_correlation", "no"];
        let troposphere = match settings.choice(METHOD, &methods, "pyaps")? {
            "no" => None,
            "height_correlation" => bail!(
                "mintpy.{METHOD} is height_correlation, which wcflow does not do; run \
                 correct_troposphere in MintPy"
            ),
            "pyaps" if weather.is_none() && settings.given(METHOD).is_none() => {
                let path = inputs.input(&format!("{model}.h5"));
                cx.warn(format_args!("there is no {path:?}, so the troposphere is not corrected"));
                None
            }
            "pyaps" => Some(Delay::require(inputs, &model, METHOD, cx)?),
            other => Some(Delay::require(inputs, &other.to_uppercase(), METHOD, cx)?),
        };
        let platform = inputs.stack.attributes.get("PLATFORM").unwrap_or_default().to_lowercase();
        let has_drift = matches!(&*platform, "env" | "envisat");
        ensure!(
            !has_drift || inputs.geometry.range.is_some(),
            "{:?} has no dataset \"slantRangeDistance\", which Envisat's drift needs",
            inputs.geometry.file.path()
        );
        let has_tides = settings.flag("solidEarthTides", false)?;
        let tides = has_tides.then(|| Delay::require(inputs, "SET", "solidEarthTides", cx));
        Ok(Self { has_drift, tides: tides.transpose()?, troposphere, weather })
    }

    /// Checks the files against the chosen dates and pixel.
    pub fn check(&self, survey: &Survey, cx: &Context) -> Result<()> {
        for delay in self.tides.iter().chain(&self.troposphere) {
            let images = &delay.images;
            let label = &images.values;
            let first = &survey.dates[0];
            ensure!(
                images.place_of(first).is_some(),
                "{label} lacks the first date, {}",
                first.text
            );
            let reference = delay.at_reference(survey, cx)?;
            let mut lacking = Vec::new();
            for date in &survey.dates {
                match images.place_of(date) {
                    None => lacking.push(&date.text),
                    // It would spread to every pixel, and leave a velocity of 0 everywhere.
                    Some(place) => ensure!(
                        reference[place].is_finite(),
                        "{label} is {} at the reference pixel on {}; choose another pixel",
                        reference[place],
                        date.text
                    ),
                }
            }
            if !lacking.is_empty() {
                cx.warn(format_args!(
                    "{label} lacks these dates, which stay uncorrected: {}",
                    listed(lacking)
                ));
            }
        }
        Ok(())
    }
}

/// Subtracts the drift of Envisat's oscillator. Other satellites' scenes pass unchanged.
#[derive(Deserialize, JsonSchema)]
pub struct CorrectDrift {
    /// Replaced by the node's twin on a device.
    #[serde(skip)]
    pub kernels: Kernels,
}

impl Map for CorrectDrift {
    type In = Scene;
    type Out = Scene;

    fn map(&mut self, mut scene: Scene, cx: &Context) -> Result<Scene> {
        let survey = scene.survey.clone();
        let project = &survey.project;
        let Some(range) = project.geometry.range.as_ref().filter(|_| project.corrections.has_drift)
        else {
            return Ok(scene);
        };
        let part = survey.reference()?.map(|index| index..index + 1);
        let reference = f64::from(read_floats(range, &part, cx)?.as_slice::<f32>()?[0]);
        ensure!(
            reference > 0.0,
            "{range} is {reference} at the reference pixel; choose another pixel"
        );
        let ranges = read_floats(range, &scene.part(), cx)?;
        let rate = |(&range, &is_live): (&f32, &bool)| {
            if is_live { DRIFT * (f64::from(range) - reference) } else { 0.0 }
        };
        let rates = Vec::from_iter(ranges.as_slice::<f32>()?.iter().zip(&scene.is_live).map(rate));
        let rates = Array::from_slice(&[1, rates.len()], &rates)?;
        let seconds = project.time_of_day()?;
        let year = |date: usize| survey.dates[date].year(seconds);
        let years = Mat::from_fn(survey.dates.len(), 1, |date, _| year(date) - year(0));
        let latest = scene.latest();
        let corrected = (self.kernels.subtract)(&latest.values.load()?, &years, &rates, cx)?;
        scene.series.push(latest.followed_by("LOD", &FileAttributes::new(), corrected));
        Ok(scene)
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DelayKind {
    Tides,
    Troposphere,
}

/// Subtracts a file of `inputs/`, if the settings ask for that correction.
#[derive(Deserialize, JsonSchema)]
pub struct CorrectDelay {
    /// Which correction.
    delay: DelayKind,
    #[serde(skip)]
    reference: Vec<f32>,
    #[serde(skip)]
    band: Band,
}

impl Map for CorrectDelay {
    type In = Scene;
    type Out = Scene;

    fn map(&mut self, mut scene: Scene, cx: &Context) -> Result<Scene> {
        let survey = scene.survey.clone();
        let corrections = &survey.project.corrections;
        let delay = match self.delay {
            DelayKind::Tides => &corrections.tides,
            DelayKind::Troposphere => &corrections.troposphere,
        };
        let Some(delay) = delay else { return Ok(scene) };
        if self.reference.is_empty() {
            self.reference = delay.at_reference(&survey, cx)?;
        }
        let reference = &self.reference;
        let delays = self.band.rows(&delay.images, &scene.rows, cx)?;
        let first = delay.images.place_of(&survey.dates[0]).context("no first date")?;
        let latest = scene.latest();
        let series = latest.values.load()?;
        let mut corrected = Array::blank(DType::F32, series.shape())?;
        let is_live = &scene.is_live;
        let images = corrected.make_mut::<f32>()?.chunks_mut(is_live.len());
        let images = images.zip(series.as_slice::<f32>()?.chunks(is_live.len()));
        cx.for_each(images.zip(&survey.dates), |((out, image), date)| {
            let Some(place) = delay.images.place_of(date).filter(|&place| place != first) else {
                return out.copy_from_slice(image);
            };
            let (at_reference, first_at_reference) = (reference[place], reference[first]);
            let pixels =
                out.iter_mut().zip(image).zip(is_live).zip(delays[place].iter().zip(delays[first]));
            vectorized(
                #[inline(always)]
                || {
                    for (((out, &own), &is_live), (&now, &then)) in pixels {
                        let change = (now - at_reference) - (then - first_at_reference);
                        *out = if is_live { own - change } else { 0.0 };
                    }
                },
            );
        });
        scene.series.push(latest.followed_by(&delay.name, &FileAttributes::new(), corrected));
        Ok(scene)
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.band = Band::default();
        Ok(())
    }
}
