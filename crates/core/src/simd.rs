//! SIMD chosen at run time: AVX-512, AVX2, or what every processor of the target has.

use std::f32::consts::{LN_2, LOG2_E};
use std::sync::LazyLock;

use fearless_simd::prelude::*;
pub use fearless_simd::{Level, Simd};
use fearless_simd::{f32x8, u32x8};

/// The widest level of this processor, or the narrower one that `WCFLOW_SIMD` names: `avx2` or
/// `baseline`.
pub fn level() -> Level {
    static LEVEL: LazyLock<Level> =
        LazyLock::new(|| match std::env::var("WCFLOW_SIMD").as_deref() {
            #[cfg(target_arch = "x86_64")]
            Ok("avx2") => Level::new().as_avx2().map_or(Level::baseline(), Level::Avx2),
            Ok("baseline") => Level::baseline(),
            _ => Level::new(),
        });
    *LEVEL
}

/// A polynomial whose terms go from the highest power down.
#[inline(always)]
pub fn polynomial<S: Simd, const N: usize>(simd: S, x: f32x8<S>, terms: [f32; N]) -> f32x8<S> {
    let mut sum = f32x8::splat(simd, terms[0]);
    for &term in &terms[1..] {
        sum = sum.mul_add(x, f32x8::splat(simd, term));
    }
    sum
}

/// The exponential, for `x` from -80 to 0.
#[inline(always)]
pub fn exp<S: Simd>(simd: S, x: f32x8<S>) -> f32x8<S> {
    // Adding this rounds to a whole number, and leaves that in the low bits.
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
    const TERMS: [f32; 7] = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    let shifted = x.mul_add(f32x8::splat(simd, LOG2_E), f32x8::splat(simd, ROUNDER));
    let rest = (shifted - ROUNDER).mul_add(f32x8::splat(simd, -LN_2), x);
    let power = (shifted.bitcast::<u32x8<S>>() + 127) << 23;
    polynomial(simd, rest, TERMS) * power.bitcast::<f32x8<S>>()
}

/// Evaluates an expression with a `fearless_simd` token for [`level`], and compiled for that level.
///
/// What it calls is compiled for the level only if it is `#[inline(always)]`.
#[macro_export]
macro_rules! with_simd {
    ($simd:pat => $body:expr) => {
        match $crate::simd::level() {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx512(token) => $crate::with_simd!(@ token, $simd => $body),
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Level::Avx2(token) => $crate::with_simd!(@ token, $simd => $body),
            _ => $crate::with_simd!(@ $crate::simd::baseline(), $simd => $body),
        }
    };
    (@ $token:expr, $simd:pat => $body:expr) => {{
        let token = $token;
        let $simd = token;
        $crate::simd::Simd::vectorize(token, #[inline(always)] || $body)
    }};
}

/// The token of the level that needs no check.
#[inline(always)]
pub fn baseline() -> impl Simd {
    #[cfg(target_arch = "x86_64")]
    let token = Level::baseline().as_sse2().expect("x86-64 has SSE2");
    #[cfg(target_arch = "aarch64")]
    let token = Level::baseline().as_neon().expect("AArch64 has NEON");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let token = fearless_simd::Fallback::new();
    token
}

/// Runs `work` compiled for [`level`], for loops that the compiler vectorises by itself.
///
/// Mark the closure, and what it calls, `#[inline(always)]`.
#[inline(always)]
pub fn vectorized<R>(work: impl FnOnce() -> R) -> R {
    with_simd!(_ => work())
}

/// Transposes a square of as many vectors as each has lanes, by interleaving its two halves once
/// per halving of the width.
#[inline(always)]
pub fn transpose<S: Simd, V: SimdBase<S>>(square: &mut [V; 16]) {
    for _ in 0..V::LEN.trailing_zeros() {
        let old = *square;
        for i in 0..V::LEN / 2 {
            (square[2 * i], square[2 * i + 1]) = old[i].interleave(old[i + V::LEN / 2]);
        }
    }
}

/// Asks for the cache line of an element that will soon be used. Any index will do.
#[inline(always)]
pub fn prefetch<T>(values: &[T], index: usize) {
    let _address = values.as_ptr().wrapping_add(index);
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and x86-64 has SSE.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0)
    };
}

/// Like [`prefetch`] for a use that is further off, so into the second-level cache. Any address
/// will do.
#[inline(always)]
pub fn prefetch_later(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(std::ptr::without_provenance(_address))
    };
}
