//! The SIMD operations that the kernels need beyond arithmetic.

use std::f64::consts::{PI, TAU};

use fearless_simd::prelude::*;
use wcflow_array::fft::Float;
pub use wcflow_array::fft::Lanes;

/// The most lanes in a vector.
pub const MAX_LANES: usize = 16;

/// The type that a kernel computes in.
pub trait Arithmetic: Float {
    /// The coefficients of `cos(πy)` and `sin(πy)/y` in powers of `y²`: their series, economised
    /// with Chebyshev's polynomials to this precision for `|y| ≤ 1/2`.
    const SERIES: &[[f64; 2]];

    /// Whole numbers as indices.
    fn indices<S: Simd>(whole: Lanes<S, Self>, out: &mut [u32]);

    /// The lanes of `window` that these whole numbers name. Out of range, any value may come.
    fn pick<S: Simd>(simd: S, window: Lanes<S, Self>, whole: Lanes<S, Self>) -> Lanes<S, Self>;
}

impl Arithmetic for f32 {
    const SERIES: &[[f64; 2]] = &[
        [1.0, PI],
        [-4.934792831, -5.167710084],
        [4.058411353, 2.550077523],
        [-1.331876568, -0.598291286],
        [0.219689611, 0.077657660],
    ];

    #[inline(always)]
    fn indices<S: Simd>(whole: S::f32s, out: &mut [u32]) {
        whole.to_int::<S::i32s>().bitcast::<S::u32s>().store_slice(&mut out[..S::f32s::LEN]);
    }

    #[inline(always)]
    fn pick<S: Simd>(simd: S, window: S::f32s, whole: S::f32s) -> S::f32s {
        permute(simd, window, whole.to_int())
    }
}

#[inline(always)]
fn permute<S: Simd>(simd: S, window: S::f32s, lane: S::i32s) -> S::f32s {
    // The portable form permutes bytes, which takes three or four instructions for this one.
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{_mm256_permutevar8x32_ps, _mm512_permutexvar_ps};

        use bytemuck::{cast, cast_slice, pod_read_unaligned as read};
        let from = cast_slice(window.as_slice());
        let lane = cast_slice(lane.as_slice());
        if S::f32s::LEN == 16 && simd.level().as_avx512().is_some() {
            // SAFETY: the level has AVX-512.
            let picked = unsafe { _mm512_permutexvar_ps(read(lane), read(from)) };
            return S::f32s::from_slice(simd, &cast::<_, [f32; 16]>(picked));
        } else if S::f32s::LEN == 8 && simd.level().as_avx2().is_some() {
            // SAFETY: the level has AVX2.
            let picked = unsafe { _mm256_permutevar8x32_ps(read(from), read(lane)) };
            return S::f32s::from_slice(simd, &cast::<_, [f32; 8]>(picked));
        }
    }
    window.swizzle_dyn((lane * 0x0404_0404 + 0x0302_0100).bitcast::<S::f32s>().to_bytes())
}

impl Arithmetic for f64 {
    const SERIES: &[[f64; 2]] = &[
        [1.0, PI],
        [-4.934802200544676, -5.167712780049969],
        [4.058712126416498, 2.5501640398773007],
        [-1.335262768843456, -0.599264529318946],
        [0.23533063012967062, 0.08214588657312355],
        [-0.02580688873817758, -0.007370430506093225],
        [0.001929556278037417, 0.00046629981702308817],
        [-0.00010456656706174584, -2.1903499125519212e-05],
        [4.149578027057121e-06, 7.697847275590284e-07],
    ];

    #[inline(always)]
    fn indices<S: Simd>(whole: S::f64s, out: &mut [u32]) {
        // Adding 2^52 leaves a whole number in the low bits.
        let bits = (whole + (1u64 << 52) as f64).to_bits();
        out.iter_mut().zip(bits.as_slice()).for_each(|(index, &bits)| *index = bits as u32);
    }

    #[inline(always)]
    fn pick<S: Simd>(_: S, window: S::f64s, whole: S::f64s) -> S::f64s {
        let lane = (whole + (1u64 << 52) as f64).to_bits() & 7;
        let bytes = lane * 0x0808_0808_0808_0808 + 0x0706_0504_0302_0100;
        window.swizzle_dyn(bytes.bitcast::<S::f64s>().to_bytes())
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

/// `sum + gain·value`, for numbers of `P` parts.
#[inline(always)]
pub fn accumulate<S: Simd, T: Arithmetic, const P: usize>(
    mut sum: [Lanes<S, T>; P],
    [re, im]: [Lanes<S, T>; 2],
    value: [Lanes<S, T>; P],
) -> [Lanes<S, T>; P] {
    if P == 2 {
        sum[0] = (-value[P - 1]).mul_add(im, value[0].mul_add(re, sum[0]));
        sum[P - 1] = value[P - 1].mul_add(re, value[0].mul_add(im, sum[P - 1]));
    } else {
        sum[0] = value[0].mul_add(re, sum[0]);
    }
    sum
}

/// Has a vector computed here. The compiler puts sums off to the end of a loop's body, and their
/// terms then overflow AVX2's sixteen registers.
#[inline(always)]
pub fn settle<S: Simd, T: Float>(_simd: S, _vector: Lanes<S, T>) {
    #[cfg(target_arch = "x86_64")]
    if size_of::<Lanes<S, T>>() == 32 && _simd.level().as_avx2().is_some() {
        #[inline]
        #[target_feature(enable = "avx")]
        fn hold(vector: std::arch::x86_64::__m256) {
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {} */", in(ymm_reg) vector, options(nomem, nostack)) }
        }
        // SAFETY: the level has AVX.
        unsafe { hold(bytemuck::pod_read_unaligned(bytemuck::cast_slice(_vector.as_slice()))) }
    }
}

/// The lanes of a vector of `T` on this processor.
pub fn width<T: Float>() -> usize {
    fn of<S: Simd, T: Float>(_: S) -> usize {
        Lanes::<S, T>::LEN
    }
    wcflow_core::with_simd!(simd => of::<_, T>(simd))
}

/// A wavenumber in turns, as a sum of two so that rounding it costs no phase.
#[derive(Clone, Copy)]
pub struct Rotation<T> {
    high: T,
    low: T,
}

impl<T: Arithmetic> Rotation<T> {
    pub fn new(wavenum: f64) -> Self {
        let high = T::of(wavenum / TAU);
        Self { high, low: T::of(wavenum / TAU - high.cast::<f64>()) }
    }

    /// The real and the imaginary part of `exp(i·wavenum·t)`.
    #[inline(always)]
    pub fn at<S: Simd>(self, simd: S, t: Lanes<S, T>) -> [Lanes<S, T>; 2] {
        let high = splat(simd, self.high);
        let low = splat(simd, self.low);
        let y = t.mul_add(low, t.mul_sub(high, (t * high).round_ties_even()));
        // The series are short for half the angle.
        let (&[cos, sin], lower) = T::SERIES.split_last().expect("a series has terms");
        let square = y * y;
        let mut cos = splat(simd, T::of(cos));
        let mut sin = splat(simd, T::of(sin));
        for &[a, b] in lower.iter().rev() {
            cos = cos.mul_add(square, splat(simd, T::of(a)));
            sin = sin.mul_add(square, splat(simd, T::of(b)));
        }
        let sin = sin * y;
        [(-sin).mul_add(sin + sin, splat(simd, T::of(1.0))), (sin + sin) * cos]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_has_the_precision_of_its_type() {
        fn worst<S: Simd, T: Arithmetic>(simd: S) -> f64 {
            let errors = (-2000..2000).map(|i| {
                let t = f64::from(i) / 1024.0;
                let [cos, sin] = Rotation::<T>::new(PI).at(simd, splat(simd, T::of(t)));
                (cos[0].cast::<f64>() - (PI * t).cos()).hypot(sin[0].cast::<f64>() - (PI * t).sin())
            });
            errors.fold(0.0, f64::max)
        }
        let [single, double] =
            wcflow_core::with_simd!(simd => [worst::<_, f32>(simd), worst::<_, f64>(simd)]);
        assert!(single < 1e-6 && double < 3e-15, "{single} {double}");
    }
}
