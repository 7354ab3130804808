//! Filters given as functions of frequency.

use wcflow_core::prelude::*;

use super::Kernel;
use crate::require_positive;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    /// `exp(-0.5 · (f/scale)^power)`.
    Lowpass,
    /// `1 - exp(-(f/scale)^power)`.
    Highpass,
    /// `scale`.
    Flat,
}

#[derive(Clone, Deserialize, JsonSchema)]
struct Filter {
    /// Its shape.
    kind: Kind,
    /// Its frequency scale.
    #[serde(default = "unset")]
    scale: f64,
    /// Its steepness.
    #[serde(default = "square")]
    power: f64,
}

fn unset() -> f64 {
    -1.0
}

fn square() -> f64 {
    2.0
}

/// The filter along one axis.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FilterAxis {
    /// Multiplied together. With none, the axis is all ones.
    filters: Vec<Filter>,
    /// The sample spacing: ns for ticks, 1 for channels.
    period: f64,
    /// Whether frequency 0 is set to zero.
    ignore_baseline: bool,
    /// The natural size, which sets padding and the `decon` roll.
    pub(super) size: usize,
    /// Only `none`, which says that there is no filter.
    kind: String,
}

impl Default for FilterAxis {
    fn default() -> Self {
        Self {
            filters: Vec::new(),
            period: unset(),
            ignore_baseline: true,
            size: 128,
            kind: "none".into(),
        }
    }
}

impl FilterAxis {
    fn check(&self) -> Result<()> {
        ensure!(
            self.kind == "none",
            "key \"kind\" is {:?}; a filter's kind goes inside \"filters\"",
            self.kind
        );
        for filter in self.filters.iter().filter(|filter| filter.kind != Kind::Flat) {
            require_positive("period", self.period)?;
            require_positive("scale", filter.scale)?;
        }
        Ok(())
    }

    /// The value at each of `len` bins, in float32's precision.
    pub(super) fn gains(&self, len: usize) -> Vec<f64> {
        let gain = |bin: usize| {
            let frequency = bin.min(len - bin) as f64 / (len as f64 * self.period);
            let value = |&Filter { kind, scale, power }: &Filter| match kind {
                _ if bin == 0 && self.ignore_baseline => 0.0,
                Kind::Lowpass => (-0.5 * (frequency / scale).powf(power)).exp(),
                Kind::Highpass => 1.0 - (-(frequency / scale).powf(power)).exp(),
                Kind::Flat => scale,
            };
            // What would be subnormal in float32 adds nothing, and is slow to multiply by.
            let gain = self.filters.iter().map(value).product::<f64>() as f32;
            if gain.abs() < 1e-25 { 0.0 } else { gain.into() }
        };
        (0..len).map(gain).collect()
    }
}

/// A real kernel that is the product of one filter per axis.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FilterKernel {
    /// One per axis.
    axis: Vec<FilterAxis>,
    #[serde(flatten)]
    _unused: super::Unused,
}

impl Component for FilterKernel {
    type Loaded = Kernel;

    fn check(&self) -> Result<()> {
        ensure!(
            (1..=3).contains(&self.axis.len()),
            "key \"axis\" has {} entries; expected 1 to 3",
            self.axis.len()
        );
        self.axis
            .iter()
            .enumerate()
            .try_for_each(|(i, axis)| axis.check().with_context(|| format!("axis[{i}]")))
    }

    fn load(&self, _: &Context) -> Result<Kernel> {
        Ok(Kernel::Filter(self.axis.clone()))
    }
}
