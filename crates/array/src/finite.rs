//! The test for NaN and infinity.

/// Whether no value is NaN or infinite. It has no early end, so that it is vectorised.
#[inline(always)]
pub fn all_finite(values: &[f32]) -> bool {
    values.iter().fold(true, |all, x| all & x.is_finite())
}
