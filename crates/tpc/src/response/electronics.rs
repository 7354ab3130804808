//! The cold preamplifier and shaper.

use wcflow_core::prelude::*;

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
    /// Not used.
    start: f64,
    /// Not used.
    tick: f64,
    /// Not used.
    nticks: usize,
}

impl Default for ColdElecResponse {
    fn default() -> Self {
        let gain = 14e-9 / (1e-15 / 1.602176487e-19);
        Self { gain, shaping: 2000.0, postgain: 1.0, start: 0.0, tick: 500.0, nticks: 10_000 }
    }
}

impl ColdElecResponse {
    /// How long it lasts.
    pub const DURATION: f64 = 10_000.0;

    /// The voltage per unit charge at a time after the impulse.
    pub fn at(&self, time: f64) -> f64 {
        if time <= 0.0 || time >= Self::DURATION {
            return 0.0;
        }
        let r = time / self.shaping;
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
