//! The filters that Wire-Cell's production nodes name without their type.

use wcflow_core::OneType;
use wcflow_core::prelude::*;

use crate::require_positive;

/// `value` at each of `len` bins, whose highest frequency is `max_freq`.
fn gains(max_freq: f64, len: usize, value: impl Fn(f64) -> f64) -> Vec<f64> {
    let gain = |bin: usize| value(2.0 * max_freq * bin.min(len - bin) as f64 / len as f64);
    // What would be subnormal in float32 adds nothing, and is slow to multiply by.
    (0..len).map(gain).map(|gain| if gain < 1e-25 { 0.0 } else { gain }).collect()
}

fn check_negative_frequencies(are_used: bool) -> Result<()> {
    ensure!(are_used, "key \"use_negative_freqs\" is false; only true is implemented");
    Ok(())
}

/// The low-pass `exp(-0.5 · (f/sigma)^power)`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct HfFilter {
    /// The frequency of the Nyquist bin, whatever the tick.
    pub max_freq: f64,
    /// Its frequency scale.
    pub sigma: f64,
    /// Its steepness.
    power: f64,
    /// Whether frequency 0 is set to zero.
    flag: bool,
    /// Must be true.
    use_negative_freqs: bool,
}

impl Default for HfFilter {
    fn default() -> Self {
        Self { max_freq: 1e-3, sigma: 3e-3, power: 2.0, flag: true, use_negative_freqs: true }
    }
}

impl HfFilter {
    pub fn gains(&self, len: usize) -> Vec<f64> {
        gains(self.max_freq, len, |frequency| match frequency {
            0.0 if self.flag => 0.0,
            _ => (-0.5 * (frequency / self.sigma).powf(self.power)).exp(),
        })
    }
}

impl OneType for HfFilter {
    const TYPE: &str = "HfFilter";
}

impl Component for HfFilter {
    type Loaded = Self;

    // Jobs list a filter with `sigma` 0 and never use it, so these wait for loading.
    fn load(&self, _: &Context) -> Result<Self> {
        require_positive("max_freq", self.max_freq)?;
        require_positive("sigma", self.sigma)?;
        require_positive("power", self.power)?;
        check_negative_frequencies(self.use_negative_freqs)?;
        Ok(self.clone())
    }
}

/// The high-pass `1 - exp(-(f/tau)²)`.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct LfFilter {
    /// The frequency of the Nyquist bin, whatever the tick.
    max_freq: f64,
    /// Its frequency scale.
    tau: f64,
    /// Must be true.
    use_negative_freqs: bool,
}

impl Default for LfFilter {
    fn default() -> Self {
        Self { max_freq: 1e-3, tau: 2e-5, use_negative_freqs: true }
    }
}

impl LfFilter {
    /// The gains of a low-pass, with this filter after it.
    pub fn after(&self, lowpass: &[f64]) -> Vec<f64> {
        let highpass = |frequency: f64| 1.0 - (-(frequency / self.tau).powi(2)).exp();
        let own = gains(self.max_freq, lowpass.len(), highpass);
        own.iter().zip(lowpass).map(|(a, b)| a * b).collect()
    }
}

impl OneType for LfFilter {
    const TYPE: &str = "LfFilter";
}

impl Component for LfFilter {
    type Loaded = Self;

    fn load(&self, _: &Context) -> Result<Self> {
        require_positive("max_freq", self.max_freq)?;
        require_positive("tau", self.tau)?;
        check_negative_frequencies(self.use_negative_freqs)?;
        Ok(self.clone())
    }
}
