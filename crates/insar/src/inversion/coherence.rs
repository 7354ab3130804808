//! The sums of sines and cosines behind temporal coherence, which would otherwise dominate.

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use wcflow_core::with_simd;

use super::lanes::LANES;

/// Fits on -0.5 to 0.5, good to 1e-7: `sin(2 pi t) / t` and `(cos(2 pi t) - 1) / t^2` in `t^2`.
const SIN: [f32; 6] = [6.283_182_6, -41.341_42, 81.596_14, -76.579_68, 41.203_712, -12.268_81];
const COS: [f32; 6] = [-19.739_206, 64.939_156, -85.450_676, 60.171_21, -25.979_057, 6.542_755_6];

#[inline(always)]
fn polynomial<S: Simd>(simd: S, terms: [f32; 6], z: f32x16<S>) -> f32x16<S> {
    let mut sum = f32x16::splat(simd, terms[5]);
    for index in (0..5).rev() {
        sum = sum.mul_add(z, terms[index]);
    }
    sum
}

/// The sums of the cosine less 1, and of the sine, of turns from -0.5 to 0.5; NaN adds nothing.
///
/// Less 1, the usual term is small and the sum loses little to rounding.
pub(super) fn sums(turns: &[[f32; LANES]]) -> [[f32; LANES]; 2] {
    with_simd!(simd => {
        let zero = f32x16::splat(simd, 0.0);
        let mut cosines = zero;
        let mut sines = zero;
        for turns in turns {
            let t = f32x16::from_slice(simd, turns);
            let t = t.simd_eq(t).select(t, zero);
            let z = t * t;
            cosines += z * polynomial(simd, COS, z);
            sines += t * polynomial(simd, SIN, z);
        }
        [cosines.into(), sines.into()]
    })
}
