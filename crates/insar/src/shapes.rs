//! Checks the layers of a block.

use wcflow_core::prelude::*;

/// `what` is in the plural.
pub(crate) fn require_shape(what: &str, layer: &Tensor, expected: &[usize]) -> Result<()> {
    let shape = layer.shape();
    ensure!(shape == expected, "the {what} have shape {shape:?}; expected {expected:?}");
    Ok(())
}
