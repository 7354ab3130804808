//! A key that may be real or complex.

use wcflow_core::c64;
use wcflow_core::prelude::*;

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
