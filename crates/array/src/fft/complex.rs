//! The complex FFT, in place: decimation in frequency forward, and its mirror image back.

use std::f64::consts::TAU;
use std::sync::Arc;

use fearless_simd::prelude::*;
use rustfft::num_complex::Complex;
use rustfft::{Fft, FftPlanner};

use super::butterflies::{Roots, dft, mul, mul_conj, splat};
use super::{Float, Lanes, Pair};

/// Tried in this order, which gives few passes.
const RADICES: [usize; 9] = [10, 9, 8, 7, 6, 5, 4, 3, 2];
/// Blocks up to this size fit the first-level cache, and go through all their passes together.
const SMALL_BYTES: usize = 24 << 10;

/// `exp(2πi·turns)`.
pub(super) fn root<T: Float>(turns: f64) -> Complex<T> {
    let (sin, cos) = (TAU * turns).sin_cos();
    Complex::new(T::of(cos), T::of(sin))
}

/// Splits every block of `len` points into `radix` blocks.
struct Pass<T> {
    radix: usize,
    len: usize,
    roots: Roots<T>,
    /// `radix - 1` for each butterfly.
    twiddles: Vec<Complex<T>>,
}

pub(super) struct ComplexFft<T> {
    passes: Vec<Pass<T>>,
    /// Forward and inverse, a lane at a time, for a length with a prime factor above 7.
    by_lane: Option<[Arc<dyn Fft<T>>; 2]>,
    /// Where each bin is after the forward transform.
    pub slots: Vec<usize>,
}

impl<T: Float> ComplexFft<T> {
    pub fn new(total: usize) -> Self {
        let mut passes = Vec::new();
        let mut len = total;
        while let Some(radix) = RADICES.into_iter().find(|r| len > 1 && len.is_multiple_of(*r)) {
            let odd_part = radix >> radix.trailing_zeros();
            let roots = std::array::from_fn(|k| root(k as f64 / odd_part as f64));
            let turns = (0..len / radix).flat_map(|j| (1..radix).map(move |q| (j * q) as f64));
            let twiddles = turns.map(|turn| root(-turn / len as f64)).collect();
            passes.push(Pass { radix, len, roots, twiddles });
            len /= radix;
        }
        if len > 1 {
            let mut planner = FftPlanner::new();
            let by_lane = Some([planner.plan_fft_forward(total), planner.plan_fft_inverse(total)]);
            return Self { passes: Vec::new(), by_lane, slots: (0..total).collect() };
        }
        let slot = |mut bin: usize| {
            passes.iter().fold(0, |slot, pass| {
                let digit = bin % pass.radix;
                bin /= pass.radix;
                slot + digit * (pass.len / pass.radix)
            })
        };
        Self { slots: (0..total).map(slot).collect(), passes, by_lane: None }
    }

    /// From samples in order to bins in their slots, or back. Neither way divides by the length.
    pub fn run<S: Simd, const INVERSE: bool>(&self, simd: S, data: &mut [Pair<S, T>]) {
        let Some(plans) = &self.by_lane else {
            return descend::<S, T, INVERSE>(simd, &self.passes, data);
        };
        let lanes = 0..Lanes::<S, T>::LEN;
        let line = |lane| data.iter().map(move |[re, im]| Complex::new(re[lane], im[lane]));
        let mut lines: Vec<_> = lanes.flat_map(line).collect();
        plans[usize::from(INVERSE)].process(&mut lines);
        for (lane, line) in lines.chunks_exact(data.len()).enumerate() {
            data.iter_mut().zip(line).for_each(|([re, im], z)| (re[lane], im[lane]) = (z.re, z.im));
        }
    }
}

fn descend<S: Simd, T: Float, const INVERSE: bool>(
    simd: S,
    passes: &[Pass<T>],
    data: &mut [Pair<S, T>],
) {
    let Some((pass, later)) = passes.split_first() else { return };
    if !INVERSE {
        pass.run::<S, INVERSE>(simd, data);
    }
    let block = if size_of_val(data) > SMALL_BYTES { pass.len / pass.radix } else { data.len() };
    if !later.is_empty() {
        data.chunks_exact_mut(block).for_each(|block| descend::<S, T, INVERSE>(simd, later, block));
    }
    if INVERSE {
        pass.run::<S, INVERSE>(simd, data);
    }
}

impl<T: Float> Pass<T> {
    fn run<S: Simd, const INVERSE: bool>(&self, simd: S, data: &mut [Pair<S, T>]) {
        macro_rules! radices {
            ($($radix:literal $odd:literal),*) => {
                match self.radix {
                    $($radix => simd.vectorize(
                        #[inline(always)]
                        || self.butterflies::<S, INVERSE, $radix, $odd>(simd, data),
                    ),)*
                    _ => unreachable!("not one of RADICES"),
                }
            };
        }
        radices!(2 1, 3 3, 4 1, 5 5, 6 3, 7 7, 8 1, 9 9, 10 5)
    }

    #[inline(always)]
    fn butterflies<S: Simd, const INVERSE: bool, const R: usize, const P: usize>(
        &self,
        simd: S,
        data: &mut [Pair<S, T>],
    ) {
        // The inverse DFT is the forward one with its outputs in reverse order.
        let place = |k: usize| if INVERSE { (R - k) % R } else { k };
        let stride = self.len / R;
        if stride == 1 {
            for block in data.as_chunks_mut::<R>().0 {
                let y = dft::<S, T, R, P>(simd, *block, &self.roots);
                for k in 0..R {
                    block[k] = y[place(k)];
                }
            }
            return;
        }
        for block in data.chunks_exact_mut(self.len) {
            for (j, twiddles) in self.twiddles.chunks_exact(R - 1).enumerate() {
                let mut x = [block[j]; R];
                for q in 1..R {
                    x[q] = block[j + q * stride];
                    if INVERSE {
                        x[q] = mul_conj::<S, T>(x[q], splat(simd, twiddles[q - 1]));
                    }
                }
                let y = dft::<S, T, R, P>(simd, x, &self.roots);
                block[j] = y[0];
                for q in 1..R {
                    let y = y[place(q)];
                    block[j + q * stride] =
                        if INVERSE { y } else { mul::<S, T>(y, splat(simd, twiddles[q - 1])) };
                }
            }
        }
    }
}
