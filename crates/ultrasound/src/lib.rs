//! Ultrasound imaging: delay-and-sum beamforming and the operations around it.

pub mod das;
pub mod demodulate;
mod eigen;
pub mod envelope;
pub mod greens;
pub mod interpolate;
mod lanes;
pub mod plane_wave;
mod tetrahedra;
pub mod truncate_rank;

use wcflow_core::c64;
use wcflow_core::prelude::*;

/// Registers this crate's nodes.
pub fn register(registry: &mut Registry) {
    registry.join::<das::Das>("DAS");
    registry.map::<demodulate::Demodulate>("Demodulate");
    registry.map::<envelope::Envelope>("Envelope");
    registry.join::<greens::Greens>("Greens");
    registry.join::<interpolate::Interpolate>("Interpolate");
    registry.node::<plane_wave::PlaneWaveDelays>("PlaneWaveDelays");
    registry.map::<truncate_rank::TruncateRank>("TruncateRank");
}

/// A number, or `[re, im]`.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "another value, expected a number or [re, im]")]
pub enum Number {
    /// A real number.
    Real(f64),
    /// The real and the imaginary part.
    Complex([f64; 2]),
}

impl Number {
    /// The value of the key `key`, which may be complex only if the data are.
    pub fn value(self, key: &str, complex: bool) -> Result<c64> {
        let (re, im) = match self {
            Number::Real(re) => (re, 0.0),
            Number::Complex([re, im]) => (re, im),
        };
        ensure!(
            complex || im == 0.0,
            "key {key:?} is [{re}, {im}]; expected a real number, as x is real"
        );
        Ok(c64::new(re, im))
    }
}

fn require_positive(key: &str, value: f64) -> Result<()> {
    ensure!(value > 0.0, "key {key:?} is {value}; expected a positive number");
    Ok(())
}

/// Refuses a geometry array that is not of real numbers.
fn require_real(name: &str, array: &Tensor) -> Result<()> {
    let dtype = array.dtype();
    ensure!(!matches!(dtype.kind(), 'b' | 'c'), "{name} is {dtype}; expected float32 or float64");
    Ok(())
}

/// Refuses an array of another shape than `want`, whose axes `meaning` names.
fn require_shape(name: &str, array: &Tensor, want: &[usize], meaning: &str) -> Result<()> {
    let shape = array.shape();
    ensure!(shape == want, "{name} has shape {shape:?}; expected {want:?}, which is {meaning}");
    Ok(())
}

/// The arrangement of an array of positions: its shape without the last axis.
fn points<'a>(name: &str, array: &'a Tensor) -> Result<&'a [usize]> {
    require_real(name, array)?;
    match array.shape() {
        [arrangement @ .., 3] if !arrangement.is_empty() => Ok(arrangement),
        shape => bail!("{name} has shape {shape:?}; expected (..., 3) with two or more axes"),
    }
}
