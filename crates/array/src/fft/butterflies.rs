//! Small DFTs, held in registers.

use fearless_simd::prelude::*;
use rustfft::num_complex::Complex;

use super::{Float, Lanes, Pair};

#[inline(always)]
pub(super) fn add<S: Simd, T: Float>(a: Pair<S, T>, b: Pair<S, T>) -> Pair<S, T> {
    [a[0] + b[0], a[1] + b[1]]
}

#[inline(always)]
pub(super) fn sub<S: Simd, T: Float>(a: Pair<S, T>, b: Pair<S, T>) -> Pair<S, T> {
    [a[0] - b[0], a[1] - b[1]]
}

/// `a - ib` and `a + ib`.
#[inline(always)]
fn turn<S: Simd, T: Float>(a: Pair<S, T>, b: Pair<S, T>) -> (Pair<S, T>, Pair<S, T>) {
    ([a[0] + b[1], a[1] - b[0]], [a[0] - b[1], a[1] + b[0]])
}

#[inline(always)]
pub(super) fn mul<S: Simd, T: Float>(a: Pair<S, T>, b: Pair<S, T>) -> Pair<S, T> {
    [a[0].mul_sub(b[0], a[1] * b[1]), a[0].mul_add(b[1], a[1] * b[0])]
}

/// `a` times the conjugate of `b`.
#[inline(always)]
pub(super) fn mul_conj<S: Simd, T: Float>(a: Pair<S, T>, b: Pair<S, T>) -> Pair<S, T> {
    [a[0].mul_add(b[0], a[1] * b[1]), a[1].mul_sub(b[0], a[0] * b[1])]
}

#[inline(always)]
pub(super) fn splat<S: Simd, T: Float>(simd: S, z: Complex<T>) -> Pair<S, T> {
    [Lanes::<S, T>::splat(simd, z.re), Lanes::<S, T>::splat(simd, z.im)]
}

/// The cosines and sines of `2πk/P`, for the odd part `P` of a radix.
pub(super) type Roots<T> = [Complex<T>; 9];

/// The forward DFT of `R` points; `P` is the odd part of `R`.
#[inline(always)]
pub(super) fn dft<S: Simd, T: Float, const R: usize, const P: usize>(
    simd: S,
    x: [Pair<S, T>; R],
    roots: &Roots<T>,
) -> [Pair<S, T>; R] {
    let mut y = x;
    if R == 4 {
        y.copy_from_slice(&four::<S, T>([x[0], x[1], x[2], x[3]]));
    } else if R == 8 {
        let even = four::<S, T>([x[0], x[2], x[4], x[6]]);
        let [a, b, c, d] = four::<S, T>([x[1], x[3], x[5], x[7]]);
        let half = T::of(std::f64::consts::FRAC_1_SQRT_2);
        let b = [(b[0] + b[1]) * half, (b[1] - b[0]) * half];
        let d = [(d[0] + d[1]) * half, (d[1] - d[0]) * half];
        (y[0], y[4]) = (add::<S, T>(even[0], a), sub::<S, T>(even[0], a));
        (y[1], y[5]) = (add::<S, T>(even[1], b), sub::<S, T>(even[1], b));
        (y[2], y[6]) = turn::<S, T>(even[2], c);
        (y[3], y[7]) = turn::<S, T>(even[3], d);
    } else if R == 2 * P {
        // 2 and P share no factor, so the two stages need no twiddles between them.
        let mut sums = [x[0]; P];
        let mut differences = [x[0]; P];
        for n in 0..P {
            let a = x[2 * n];
            let b = x[(2 * n + P) % R];
            sums[n] = add::<S, T>(a, b);
            differences[n] = sub::<S, T>(a, b);
        }
        let halves = [odd(simd, sums, roots), odd(simd, differences, roots)];
        for (k, y) in y.iter_mut().enumerate() {
            *y = halves[k % 2][k % P];
        }
    } else {
        y = odd(simd, x, roots);
    }
    y
}

#[inline(always)]
fn four<S: Simd, T: Float>([a, b, c, d]: [Pair<S, T>; 4]) -> [Pair<S, T>; 4] {
    let even = add::<S, T>(a, c);
    let odd = add::<S, T>(b, d);
    let (first, third) = turn::<S, T>(sub::<S, T>(a, c), sub::<S, T>(b, d));
    [add::<S, T>(even, odd), first, sub::<S, T>(even, odd), third]
}

/// Bins `k` and `P - k` share their cosine sum and their sine sum.
#[inline(always)]
fn odd<S: Simd, T: Float, const P: usize>(
    simd: S,
    mut x: [Pair<S, T>; P],
    roots: &Roots<T>,
) -> [Pair<S, T>; P] {
    let mut y = [x[0]; P];
    for j in 1..P / 2 + 1 {
        (x[j], x[P - j]) = (add::<S, T>(x[j], x[P - j]), sub::<S, T>(x[j], x[P - j]));
        y[0] = add::<S, T>(y[0], x[j]);
    }
    for k in 1..P / 2 + 1 {
        let mut cosines = x[0];
        let mut sines = x[0];
        for j in 1..P / 2 + 1 {
            let [cos, sin] = splat(simd, roots[j * k % P]);
            for part in 0..2 {
                cosines[part] = x[j][part].mul_add(cos, cosines[part]);
                let difference = x[P - j][part];
                sines[part] =
                    if j == 1 { difference * sin } else { difference.mul_add(sin, sines[part]) };
            }
        }
        (y[k], y[P - k]) = turn::<S, T>(cosines, sines);
    }
    y
}
