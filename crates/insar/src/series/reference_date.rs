//! Makes every series 0 at one date.

use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::vectorized;
use wcflow_io::hdf5::File;

use super::dates::Date;
use super::project::{Inputs, Survey};
use super::residuals::QUIETEST_DATE;
use super::scene::Scene;
use super::settings::DATE;
use crate::inversion::attributes::Attributes;

pub(super) enum DateRule {
    First,
    Quietest,
    /// With the words that say where it comes from.
    Given(Date, String),
}

impl DateRule {
    pub fn read(inputs: &Inputs, has_residuals: bool, cx: &Context) -> Result<Self> {
        let Some(file) = inputs.settings.file("reference.date", Some(QUIETEST_DATE)) else {
            return Ok(Self::First);
        };
        if has_residuals && file.is(QUIETEST_DATE) {
            return Ok(Self::Quietest);
        }
        if let Some(date) = Date::parse(&file.name) {
            return Ok(Self::Given(date, "mintpy.reference.date".into()));
        }
        let date = if file.name.ends_with(".h5") {
            file.read(cx, |path, cx| {
                let attributes = Attributes::read(&File::open(path, cx)?, cx)?;
                let text = attributes.get("REF_DATE")?;
                Date::parse(text)
                    .with_context(|| format!("{path:?}: attribute REF_DATE is {text:?}"))
            })?
        } else {
            let earliest = |dates: Vec<Date>| {
                let date = dates.into_iter().min_by_key(|date| date.time);
                date.with_context(|| format!("{:?} has no date", file.path))
            };
            file.first_column(DATE, Date::parse, cx)?.map(earliest).transpose()?
        };
        Ok(date
            .map_or(Self::First, |date| Self::Given(date, format!("the date in {:?}", file.path))))
    }

    /// The date's number, if it is known before the residuals are.
    fn known(&self, survey: &Survey) -> Result<Option<usize>> {
        match self {
            Self::First => Ok(Some(0)),
            Self::Quietest => Ok(None),
            Self::Given(date, origin) => {
                let found = survey.dates.iter().position(|own| own.text == date.text);
                found.map(Some).with_context(|| {
                    format!("{origin} is {}, which is no date of the kept pairs", date.text)
                })
            }
        }
    }

    pub fn check(&self, survey: &Survey) -> Result<()> {
        self.known(survey).map(drop)
    }
}

/// A series less its image at one date.
fn relative_to(mut series: Array, date: usize) -> Result<Array> {
    let pixels = series.len() / series.shape()[0];
    let values = series.make_mut::<f32>()?;
    let reference = values[date * pixels..][..pixels].to_vec();
    vectorized(
        #[inline(always)]
        || {
            for image in values.chunks_mut(pixels) {
                image.iter_mut().zip(&reference).for_each(|(value, reference)| *value -= reference);
            }
        },
    );
    Ok(series)
}

/// Subtracts from every series its image at the date that `mintpy.reference.date` gives.
#[derive(Deserialize, JsonSchema)]
pub struct ReferenceDate {}

impl Map for ReferenceDate {
    type In = Scene;
    type Out = Scene;

    fn map(&mut self, mut scene: Scene, cx: &Context) -> Result<Scene> {
        let survey = &scene.survey;
        let known = survey.project.reference_date.known(survey)?;
        let date = known.or(scene.noise.as_ref().map(|noise| noise.quietest));
        let date =
            date.context("the quietest date is not known; put a ResidualRms before this node")?;
        if date == 0 {
            return Ok(scene);
        }
        let shifted = cx.collect(std::mem::take(&mut scene.series), |mut raster| {
            raster.values = relative_to(raster.values.into_array()?, date)?.into();
            let attributes = Arc::make_mut(&mut raster.layer.attributes);
            attributes.insert("REF_DATE".into(), survey.dates[date].text.clone());
            Ok(raster)
        });
        scene.series = shifted.into_iter().collect::<Result<_>>()?;
        scene.reference_date = date;
        Ok(scene)
    }
}
