//! The SIMD operations that the kernels need beyond arithmetic.

use std::f64::consts::{PI, TAU};

use fearless_simd::prelude::*;
use wcflow_array::fft::Float;
pub use wcflow_array::fft::Lanes;

/// The most lanes in a vector.
pub const MOST: usize = 16;

/// The type that a kernel computes in.
pub trait Arithmetic: Float {
    /// The terms of the series of sine and cosine that reach this precision.
    const TERMS: usize;

    /// Whole numbers as indices.
    fn indices<S: Simd>(whole: Lanes<S, Self>, out: &mut [u32; MOST]);

    /// The lanes of `window` that these whole numbers name; any lane for one out of range.
    fn permute<S: Simd>(simd: S, window: Lanes<S, Self>, whole: Lanes<S, Self>) -> Lanes<S, Self>;
}

impl Arithmetic for f32 {
    const TERMS: usize = 6;

    #[inline(always)]
    fn indices<S: Simd>(whole: S::f32s, out: &mut [u32; MOST]) {
        whole.to_int::<S::i32s>().bitcast::<S::u32s>().store_slice(&mut out[..S::f32s::LEN]);
    }

    #[inline(always)]
    fn permute<S: Simd>(simd: S, window: S::f32s, whole: S::f32s) -> S::f32s {
        let lane = whole.to_int::<S::i32s>();
        // AVX2 permutes words in one instruction, and bytes only in four.
        #[cfg(target_arch = "x86_64")]
        if let (Some(_), Ok(window), Ok(lane)) = (
            simd.level().as_avx2(),
            <[f32; 8]>::try_from(window.as_slice()),
            <[i32; 8]>::try_from(lane.as_slice()),
        ) {
            use bytemuck::cast;
            // SAFETY: the level has AVX2.
            let picked =
                unsafe { std::arch::x86_64::_mm256_permutevar8x32_ps(cast(window), cast(lane)) };
            return S::f32s::from_slice(simd, &cast::<_, [f32; 8]>(picked));
        }
        window.swizzle_dyn((lane * 0x0404_0404 + 0x0302_0100).bitcast::<S::f32s>().to_bytes())
    }
}

impl Arithmetic for f64 {
    const TERMS: usize = 11;

    #[inline(always)]
    fn indices<S: Simd>(whole: S::f64s, out: &mut [u32; MOST]) {
        // Adding 2^52 leaves a whole number in the low bits.
        let bits = (whole + (1u64 << 52) as f64).to_bits();
        out.iter_mut().zip(bits.as_slice()).for_each(|(index, &bits)| *index = bits as u32);
    }

    #[inline(always)]
    fn permute<S: Simd>(_: S, window: S::f64s, whole: S::f64s) -> S::f64s {
        let lane = (whole + (1u64 << 52) as f64).to_bits() & 7;
        window.swizzle_dyn(
            (lane * 0x0808_0808_0808_0808 + 0x0706_0504_0302_0100).bitcast::<S::f64s>().to_bytes(),
        )
    }
}

#[inline(always)]
pub fn splat<S: Simd, T: Float>(simd: S, x: T) -> Lanes<S, T> {
    Lanes::<S, T>::splat(simd, x)
}

/// The vector that starts at element `at`.
#[inline(always)]
pub fn load<S: Simd, T: Float>(simd: S, values: &[T], at: usize) -> Lanes<S, T> {
    Lanes::<S, T>::from_slice(simd, &values[at..at + Lanes::<S, T>::LEN])
}

#[inline(always)]
pub fn store<S: Simd, T: Float>(vector: Lanes<S, T>, values: &mut [T], at: usize) {
    vector.store_slice(&mut values[at..at + Lanes::<S, T>::LEN]);
}

/// The lanes of a vector of `T` on this processor.
pub fn width<T: Float>() -> usize {
    fn of<S: Simd, T: Float>(_: S) -> usize {
        Lanes::<S, T>::LEN
    }
    wcflow_core::with_simd!(simd => of::<_, T>(simd))
}

/// Transposes the square of the first `LEN` vectors.
#[inline(always)]
pub fn transpose<S: Simd, T: Float>(square: &mut [Lanes<S, T>; MOST]) {
    let half = Lanes::<S, T>::LEN / 2;
    for _ in 0..=half.trailing_zeros() {
        let old = *square;
        for i in 0..half {
            (square[2 * i], square[2 * i + 1]) = old[i].interleave(old[i + half]);
        }
    }
}

/// The coefficients of `cos(πy) + sin(πy)` in powers of `y`.
const SERIES: [f64; 24] = {
    let (mut series, mut n) = ([1.0; 24], 1);
    while n < 24 {
        series[n] = series[n - 1] * PI / n as f64 * if n % 2 == 0 { -1.0 } else { 1.0 };
        n += 1;
    }
    series
};

/// A wavenumber in turns, as a sum of two so that rounding it costs no phase.
#[derive(Clone, Copy)]
pub struct Rotation<T>([T; 2]);

impl<T: Arithmetic> Rotation<T> {
    pub fn new(wavenum: f64) -> Self {
        let high = T::of(wavenum / TAU);
        Self([high, T::of(wavenum / TAU - high.cast::<f64>())])
    }

    /// The real and the imaginary part of `exp(i·wavenum·t)`.
    #[inline(always)]
    pub fn at<S: Simd>(self, simd: S, t: Lanes<S, T>) -> [Lanes<S, T>; 2] {
        let (high, low) = (splat(simd, self.0[0]), splat(simd, self.0[1]));
        let y = t.mul_add(low, t.mul_sub(high, (t * high).round_ties_even()));
        // The series are short for half the angle.
        let (square, mut sin) = (y * y, splat(simd, T::of(0.0)));
        let mut cos = splat(simd, T::of(SERIES[2 * T::TERMS]));
        for n in (0..T::TERMS).rev() {
            cos = cos.mul_add(square, splat(simd, T::of(SERIES[2 * n])));
            sin = sin.mul_add(square, splat(simd, T::of(SERIES[2 * n + 1])));
        }
        sin *= y;
        [cos.mul_sub(cos, sin * sin), (sin + sin) * cos]
    }
}
