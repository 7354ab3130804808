//! Values that are made at their first use, by work that may fail.

use anyhow::Result;

/// What `slot` holds, which `make` gives at the first call.
#[doc(hidden)]
pub fn once<T>(slot: &mut Option<T>, make: impl FnOnce() -> Result<T>) -> Result<&mut T> {
    let value = slot.take().map_or_else(make, Ok)?;
    Ok(slot.insert(value))
}
