//! The checks of keys and inputs that several nodes share.

use wcflow_core::prelude::*;

pub fn require_positive(key: &str, value: f64) -> Result<()> {
    ensure!(value > 0.0, "key {key:?} is {value}; expected a positive number");
    Ok(())
}

/// Refuses a geometry array that is not of real numbers.
pub fn require_real(name: &str, array: &Tensor) -> Result<()> {
    let dtype = array.dtype();
    ensure!(!matches!(dtype.kind(), 'b' | 'c'), "{name} is {dtype}; expected float32 or float64");
    Ok(())
}

/// Refuses an array of another shape than `want`, whose axes `meaning` names.
pub fn require_shape(name: &str, array: &Tensor, want: &[usize], meaning: &str) -> Result<()> {
    let shape = array.shape();
    ensure!(shape == want, "{name} has shape {shape:?}; expected {want:?}, which is {meaning}");
    Ok(())
}

/// The arrangement of an array of positions: its shape without the last axis.
pub fn points<'a>(name: &str, array: &'a Tensor) -> Result<&'a [usize]> {
    require_real(name, array)?;
    match array.shape() {
        [arrangement @ .., 3] if !arrangement.is_empty() => Ok(arrangement),
        shape => bail!("{name} has shape {shape:?}; expected (..., 3) with two or more axes"),
    }
}
