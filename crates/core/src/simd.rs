//! SIMD chosen at run time: AVX-512, AVX2, or what every processor of the target has.

use std::sync::LazyLock;

use fearless_simd::SimdBase;
pub use fearless_simd::{Level, Simd};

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
