//! The band that demodulation keeps, and how few samples can hold it.

use std::f64::consts::PI;

use serde_json::Value;
use wcflow_core::prelude::*;

/// Below this share of half the sampling rate, rounding moves the filter's poles too far.
const MIN_CUTOFF: f64 = 1e-6;

/// The sampling rate, the carrier, and the band in per cent of it.
#[derive(Clone, Copy)]
pub(crate) struct Band {
    pub fs: f64,
    pub fc: f64,
    pub bandwidth: Option<f64>,
}

impl Band {
    /// The low-pass's cutoff as a fraction of half the sampling rate.
    pub fn cutoff(self) -> Result<f64> {
        let ratio = self.fc / self.fs;
        ensure!(
            2.0 * ratio >= MIN_CUTOFF,
            "key \"fc\" is {:e} and \"fs\" is {:e}; expected both in Hz",
            self.fc,
            self.fs
        );
        let Some(bandwidth) = self.bandwidth else { return Ok((2.0 * ratio).min(0.5)) };
        let cutoff = bandwidth / 100.0 * ratio;
        let most = 100.0 / ratio;
        ensure!(
            cutoff <= 0.0 || cutoff >= MIN_CUTOFF,
            "key \"bandwidth\" is {bandwidth:e}, which is too narrow to filter; expected per cent of fc"
        );
        ensure!(
            cutoff > 0.0 && cutoff < 1.0,
            "key \"bandwidth\" is {bandwidth}; expected more than 0 and less than {most}"
        );
        Ok(cutoff)
    }
}

/// A fifth-order Butterworth low-pass, as three sections of `[b0, b1, b2, a1, a2]`.
pub(super) fn butterworth(cutoff: f64) -> [[f64; 5]; 3] {
    let k = (PI * cutoff / 2.0).tan();
    let pair = |angle: f64| {
        let q = 2.0 * angle.sin();
        let square = k * k;
        [square, 2.0 * square, square, 2.0 * (square - 1.0), 1.0 - q * k + square]
            .map(|c| c / (1.0 + q * k + square))
    };
    [[k, k, 0.0, k - 1.0, 0.0].map(|c| c / (1.0 + k)), pair(0.1 * PI), pair(0.3 * PI)]
}

/// Which of the filtered samples are kept.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Value")]
pub(crate) enum Decimation {
    /// One in so many.
    Step(usize),
    /// As few as leave four samples in a period of the cutoff.
    Auto,
}

impl Default for Decimation {
    fn default() -> Self {
        Self::Step(1)
    }
}

impl TryFrom<Value> for Decimation {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_u64() {
            Some(step @ 1..) => Ok(Self::Step(step as usize)),
            _ if value == "auto" => Ok(Self::Auto),
            _ => Err("another value, expected a whole number from 1, or auto"),
        }
    }
}

impl Decimation {
    /// The distance between kept samples, after a low-pass at `cutoff`.
    pub fn step(self, cutoff: f64) -> Result<usize> {
        // So that a ratio that should be whole is.
        let most = (1.0 + 1e-9) / cutoff;
        match self {
            Self::Auto => Ok(((most / 2.0) as usize).max(1)),
            Self::Step(step) => {
                let most = most as usize;
                ensure!(
                    step <= most,
                    "key \"decimate\" is {step}, which would fold the band; expected at most {most}, \
                     or a smaller bandwidth"
                );
                Ok(step)
            }
        }
    }
}
