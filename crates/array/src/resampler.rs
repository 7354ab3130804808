//! Fourier resampling.

use wcflow_core::prelude::*;
use wcflow_core::{axis_index, did_you_mean};

use crate::fft::{Framing, check_length, resample_lines};
use crate::metadata::Relabel;
use crate::{in_float, line_length, require_float};

/// What resampling keeps.
#[derive(Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(try_from = "String", rename_all = "lowercase")]
#[schemars(with = "String")]
pub enum Norm {
    /// The samples' values.
    #[default]
    Interpolation,
    /// The sum of their squares.
    Energy,
    /// Their sum.
    Integral,
}

impl TryFrom<String> for Norm {
    type Error = String;

    /// As in Wire-Cell, five letters are enough.
    fn try_from(name: String) -> Result<Self, String> {
        match name.to_lowercase().get(..5) {
            Some("inter") => Ok(Norm::Interpolation),
            Some("energ") => Ok(Norm::Energy),
            Some("integ") => Ok(Norm::Integral),
            _ => Err(format!(
                "expected one of interpolation, energy, integral{}",
                did_you_mean(&name, ["interpolation", "energy", "integral"])
            )),
        }
    }
}

/// Changes the number of samples along an axis by cutting or padding the spectrum.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resampler {
    /// The axis.
    pub dim: i64,
    /// Output samples per input sample.
    pub ratio: f64,
    /// What is kept: `interpolation` (values), `energy` or `integral`.
    pub norm: Norm,
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub relabel: Relabel,
}

impl Default for Resampler {
    fn default() -> Self {
        Self { dim: -1, ratio: 1.0, norm: Norm::default(), relabel: Relabel::default() }
    }
}

/// The simplest fraction within 1e-6 of `ratio`, by continued fractions.
fn fraction(ratio: f64) -> (usize, usize) {
    let mut previous = (1, 0);
    let mut current = (ratio as usize, 1);
    let mut rest = ratio.fract();
    while current.0 == 0 || (current.0 as f64 / current.1 as f64 - ratio).abs() > 1e-6 {
        let term = (1.0 / rest) as usize;
        rest = (1.0 / rest).fract();
        (previous, current) =
            (current, (term * current.0 + previous.0, term * current.1 + previous.1));
    }
    current
}

/// The lengths of a resampling, and the factor on its unnormalised inverse transform.
/// Nothing if the ratio is 1.
pub fn plan(len: usize, ratio: f64, norm: Norm) -> Result<Option<(Framing, f64)>> {
    ensure!((1e-6..=1e6).contains(&ratio), "the ratio is {ratio}; expected from 1e-6 to 1e6");
    let (p, q) = fraction(ratio);
    if p == q {
        return Ok(None);
    }
    let padded = len.next_multiple_of(q);
    let output = (padded / q).saturating_mul(p);
    check_length(padded.max(output))?;
    let factor = match norm {
        Norm::Interpolation => output as f64 / len as f64,
        Norm::Energy => (output as f64 / len as f64).sqrt(),
        Norm::Integral => 1.0,
    };
    Ok(Some((Framing::plain(len, padded, output), factor / output as f64)))
}

/// Resamples the last axis of a float32 or float64 array.
pub fn resample(lines: Array, ratio: f64, norm: Norm, cx: &Context) -> Result<Array> {
    let Some((framing, scale)) = plan(line_length(&lines), ratio, norm)? else { return Ok(lines) };
    resample_lines(&lines, framing, scale, cx)
}

impl Map for Resampler {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        plan(1, self.ratio, self.norm).map(drop).context("key \"ratio\"")
    }

    fn separability(&self, cut: &Cut) -> Separability {
        if self.ratio == 1.0 { cut.keeps_axis() } else { cut.lines_along(self.dim) }
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        require_float(input.dtype())?;
        let axis = axis_index(self.dim, input.shape().len()).context("key \"dim\"")?;
        // Before any copy is made for a transform that is too long.
        plan(input.shape()[axis], self.ratio, self.norm)?;
        let lines =
            |array: Array| array.along(axis, cx, |x| resample(x, self.ratio, self.norm, cx));
        self.relabel.apply(input.map_host(|array| in_float(array, cx, lines))?)
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    #[test]
    fn ratios_become_their_simplest_fractions() {
        let fractions = [0.25, 0.3333333333333333, 0.4, 1.5, 3.0, 0.999_999_9, 1e-6].map(fraction);
        assert_eq!(fractions, [(1, 4), (1, 3), (2, 5), (3, 2), (3, 1), (1, 1), (1, 1_000_000)]);
    }

    #[test]
    fn a_slow_wave_keeps_its_values() {
        let wave = |n: usize| {
            (0..n).map(|t| 2.0 + (TAU * 3.0 * t as f64 / n as f64).sin()).collect::<Vec<_>>()
        };
        for (ratio, len) in [(0.25, 15), (0.4, 24), (1.5, 90), (1.75, 105)] {
            let input = Array::from_slice(&[60], &wave(60)).unwrap();
            let out = Context::standalone(1, |cx| resample(input, ratio, Norm::Interpolation, cx))
                .unwrap();
            assert_eq!(out.shape(), [len]);
            let mut pairs = out.as_slice::<f64>().unwrap().iter().zip(wave(len));
            assert!(pairs.all(|(got, want)| (got - want).abs() < 1e-12), "ratio {ratio}");
        }
    }
}
