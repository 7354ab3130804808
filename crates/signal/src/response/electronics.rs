//! The cold preamplifier and shaper.

use wcflow_core::prelude::*;

use super::waveforms::{Sampling, Shape};

/// The response of the cold electronics to an impulse of charge.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ColdElecResponse {
    /// Peak voltage per charge; the default is 14 mV/fC.
    #[schemars(extend("x-usual" = crate::usual::gain()))]
    gain: f64,
    /// The shaping time.
    #[schemars(extend("x-usual" = crate::usual::shaping()))]
    shaping: f64,
    /// A further factor.
    #[schemars(extend("x-usual" = crate::usual::postgain()))]
    postgain: f64,
    #[serde(flatten)]
    pub(super) sampling: Sampling,
    /// Not used.
    filename: String,
    /// Other types of component load to this type too, with their own shape.
    #[serde(skip)]
    pub(super) shape: Shape,
}

impl Default for ColdElecResponse {
    fn default() -> Self {
        let gain = 14e-9 / (1e-15 / 1.602176487e-19);
        Self {
            gain,
            shaping: 2000.0,
            postgain: 1.0,
            sampling: Sampling::default(),
            filename: String::new(),
            shape: Shape::Cold,
        }
    }
}

impl ColdElecResponse {
    /// How long it lasts.
    pub const DURATION: f64 = 10_000.0;

    /// The default electronics with another shaping time.
    #[doc(hidden)]
    pub fn with_shaping(shaping: f64) -> Self {
        Self { shaping, ..Self::default() }
    }

    /// The voltage per unit charge at a time after the impulse.
    pub fn at(&self, time: f64) -> f64 {
        let r = time / self.shaping;
        let scale = self.gain * self.postgain;
        match &self.shape {
            Shape::Table(table) => self.postgain * table.at(time),
            _ if time <= 0.0 || time >= Self::DURATION => 0.0,
            Shape::Cold => self.cold(r),
            Shape::Warm => scale * (1.0 - (-0.405 * r * r).exp()) * (-0.125 * r * r).exp(),
            Shape::Samples(_) => 0.0,
        }
    }

    /// `r` is the time over the shaping time.
    fn cold(&self, r: f64) -> f64 {
        let a = 1.19361 * r;
        let b = 2.5928 * r;
        let c = 2.59281 * r;
        let shape = 4.31054 * (-2.94809 * r).exp()
            + (-2.82833 * r).exp() * (1.524912 * a.sin() - 5.2404 * a.cos())
            + (-2.40318 * r).exp()
                * (0.464924 * (b.cos() + c.cos()) - 0.327684 * (b.sin() + c.sin()));
        10.12 * self.gain * self.postgain * shape
    }
}

impl Component for ColdElecResponse {
    type Loaded = Self;

    fn check(&self) -> Result<()> {
        crate::require_positive("shaping", self.shaping)
    }

    fn load(&self, _: &Context) -> Result<Self> {
        Ok(self.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_peaks_at_its_gain() {
        let response = ColdElecResponse::default();
        let peak = (0..1000)
            .map(|i| i as f64 * 10.0)
            .max_by(|&a, &b| response.at(a).total_cmp(&response.at(b)));
        assert!((response.at(peak.unwrap()) / 2.2430470818e-12 - 1.0).abs() < 0.01);
    }
}
