//! Wire-Cell's other waveform components. Each loads to a [`ColdElecResponse`] of its own shape, so
//! that any of them can stand wherever a job names one.

use std::f64::consts::TAU;
use std::path::PathBuf;

use wcflow_array::fft::check_length;
use wcflow_core::prelude::*;

use super::ColdElecResponse;
use crate::{require_positive, usual};

pub(crate) fn register(registry: &mut Registry) {
    registry.component::<JsonElecResponse>("JsonElecResponse").reusable();
    registry.component::<RcResponse>("RCResponse").reusable();
    registry.component::<ResponseSys>("ResponseSys").reusable();
    registry.component::<WarmElecResponse>("WarmElecResponse").reusable();
}

/// Where a PlaneImpactResponse takes a waveform's samples.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Sampling {
    /// For PlaneImpactResponse, when the first sample's bin starts. It causes no shift.
    start: f64,
    /// Likewise, the sample period.
    tick: f64,
    /// Likewise, the number of samples.
    nticks: usize,
}

impl Default for Sampling {
    fn default() -> Self {
        Self { start: 0.0, tick: 500.0, nticks: 10_000 }
    }
}

impl Sampling {
    /// `value` of each bin's centre.
    fn take(&self, value: impl Fn(f64) -> f64) -> Result<Vec<f64>> {
        require_positive("tick", self.tick)?;
        check_length(self.nticks).context("key \"nticks\"")?;
        Ok((0..self.nticks).map(|j| value(self.start + (j as f64 + 0.5) * self.tick)).collect())
    }

    fn holding(&self, samples: Vec<f64>) -> ColdElecResponse {
        let mut waveform = ColdElecResponse::default();
        waveform.sampling = self.clone();
        waveform.shape = Shape::Samples(samples);
        waveform
    }
}

#[derive(Clone, Default)]
pub(super) enum Shape {
    #[default]
    Cold,
    Warm,
    Table(Table),
    /// A filter, which has values only at its own ticks.
    Samples(Vec<f64>),
}

#[derive(Clone, Deserialize)]
pub(super) struct Table {
    times: Vec<f64>,
    amplitudes: Vec<f64>,
}

impl Table {
    /// Interpolated; 0 outside the table.
    pub fn at(&self, time: f64) -> f64 {
        let Self { times, amplitudes } = self;
        let above = times.partition_point(|&own| own < time);
        match times.get(above) {
            Some(&own) if own == time => amplitudes[above],
            Some(own) if above > 0 => {
                let share = (own - time) / (own - times[above - 1]);
                amplitudes[above] + share * (amplitudes[above - 1] - amplitudes[above])
            }
            _ => 0.0,
        }
    }
}

impl ColdElecResponse {
    /// Its samples, which must be `tick` apart.
    #[doc(hidden)]
    pub fn samples(&self, tick: f64) -> Result<Vec<f64>> {
        let own = self.sampling.tick;
        ensure!((own - tick).abs() <= 1.0, "its key \"tick\" is {own}; expected {tick}");
        match &self.shape {
            Shape::Samples(samples) => Ok(samples.clone()),
            _ => self.sampling.take(|time| self.at(time)),
        }
    }

    /// Refuses a filter where the response to charge is needed.
    #[doc(hidden)]
    pub fn require_amplifier(&self) -> Result<()> {
        let is_filter = matches!(self.shape, Shape::Samples(_));
        ensure!(!is_filter, "the electronics are an RCResponse or a ResponseSys, not an amplifier");
        Ok(())
    }
}

/// The response of ICARUS's warm electronics to an impulse of charge.
#[derive(Deserialize, JsonSchema)]
struct WarmElecResponse {
    #[serde(flatten)]
    keys: ColdElecResponse,
}

impl Component for WarmElecResponse {
    type Loaded = ColdElecResponse;

    fn check(&self) -> Result<()> {
        self.keys.check()
    }

    fn load(&self, _: &Context) -> Result<ColdElecResponse> {
        let mut waveform = self.keys.clone();
        waveform.shape = Shape::Warm;
        Ok(waveform)
    }
}

/// The response of electronics as a table, times `postgain`. `gain` and `shaping` are not used.
#[derive(Deserialize, JsonSchema)]
struct JsonElecResponse {
    /// A JSON file with the lists `times` and `amplitudes`, found on the search path.
    filename: PathBuf,
    #[serde(flatten)]
    keys: ColdElecResponse,
}

impl Component for JsonElecResponse {
    type Loaded = ColdElecResponse;

    fn load(&self, cx: &Context) -> Result<ColdElecResponse> {
        let path = crate::find_data(&self.filename, cx)?;
        let table: Table = wcflow_io::text::read_json(&path, cx)?;
        let Table { times, amplitudes } = &table;
        ensure!(
            !times.is_empty() && times.is_sorted() && times.len() == amplitudes.len(),
            "{path:?} needs ascending times, and as many amplitudes"
        );
        let mut waveform = self.keys.clone();
        waveform.shape = Shape::Table(table);
        Ok(waveform)
    }
}

/// The high-pass of a coupling capacitor, which follows each pulse with a long undershoot.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct RcResponse {
    /// The time constant.
    #[schemars(extend("x-usual" = usual::decay_time()))]
    width: f64,
    #[serde(flatten)]
    sampling: Sampling,
}

impl Default for RcResponse {
    fn default() -> Self {
        Self { width: 1e6, sampling: Sampling::default() }
    }
}

impl Component for RcResponse {
    type Loaded = ColdElecResponse;

    fn check(&self) -> Result<()> {
        require_positive("width", self.width)
    }

    fn load(&self, _: &Context) -> Result<ColdElecResponse> {
        let Sampling { start, tick, .. } = self.sampling;
        let pulse = |time: f64| f64::from(time < tick);
        let undershoot = |time: f64| tick / self.width * (-time / self.width).exp();
        let samples = self.sampling.take(|time| pulse(time - start) - undershoot(time - start))?;
        Ok(self.sampling.holding(samples))
    }
}

/// A Gaussian that scales, smears and delays a response, for studies of systematic errors.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct ResponseSys {
    /// The scale.
    magnitude: f64,
    /// The Gaussian's width; 0 is none.
    time_smear: f64,
    /// Its mean.
    offset: f64,
    #[serde(flatten)]
    sampling: Sampling,
}

impl Default for ResponseSys {
    fn default() -> Self {
        Self { magnitude: 1.0, time_smear: 0.0, offset: 0.0, sampling: Sampling::default() }
    }
}

impl Component for ResponseSys {
    type Loaded = ColdElecResponse;

    fn check(&self) -> Result<()> {
        let smear = self.time_smear;
        ensure!(smear >= 0.0, "key \"time_smear\" is {smear}; expected 0 or more");
        Ok(())
    }

    fn load(&self, _: &Context) -> Result<ColdElecResponse> {
        let &Self { magnitude, time_smear: sigma, offset, .. } = self;
        let tick = self.sampling.tick;
        let share = |time: f64| match sigma {
            0.0 => f64::from((offset..offset + tick).contains(&time)),
            _ => tick * (-0.5 * ((time - offset) / sigma).powi(2)).exp() / (sigma * TAU.sqrt()),
        };
        Ok(self.sampling.holding(self.sampling.take(|time| magnitude * share(time))?))
    }
}
