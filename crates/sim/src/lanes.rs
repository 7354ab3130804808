//! Elementary functions and random numbers on eight lanes, to float32's precision.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, PI};

use fearless_simd::prelude::*;
use fearless_simd::{f32x8, u32x8};
pub(crate) use wcflow_core::simd::exp;
use wcflow_core::simd::polynomial;

use crate::random::{HASH_FACTORS, Key};

pub(crate) const LANES: usize = 8;
pub(crate) type Floats<S> = f32x8<S>;
pub(crate) type Words<S> = u32x8<S>;

#[inline(always)]
pub(crate) fn splat<S: Simd>(simd: S, value: f32) -> Floats<S> {
    Floats::splat(simd, value)
}

#[inline(always)]
pub(crate) fn load<S: Simd>(simd: S, values: &[f32], start: usize) -> Floats<S> {
    Floats::from_slice(simd, &values[start..start + LANES])
}

#[inline(always)]
pub(crate) fn store<S: Simd>(vector: Floats<S>, values: &mut [f32], start: usize) {
    vector.store_slice(&mut values[start..start + LANES]);
}

/// 0, 1, 2 and so on.
#[inline(always)]
pub(crate) fn places<S: Simd>(simd: S) -> Floats<S> {
    Floats::from_slice(simd, &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0])
}

/// `ln((1 + s) / (1 - s))`, for `s` up to a third in magnitude.
#[inline(always)]
pub(crate) fn ln_of_ratio<S: Simd>(simd: S, s: Floats<S>) -> Floats<S> {
    const TERMS: [f32; 6] = [2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
    s * polynomial(simd, s * s, TERMS)
}

/// For a positive `x`.
#[inline(always)]
fn ln<S: Simd>(simd: S, x: Floats<S>) -> Floats<S> {
    let exponent = (x * std::f32::consts::SQRT_2).bitcast::<Words<S>>() >> 23;
    let power = (exponent << 23).bitcast::<Floats<S>>();
    (whole(exponent) - 127.0) * LN_2 + ln_of_ratio(simd, (x - power) / (x + power))
}

/// For words below 2^23.
#[inline(always)]
fn whole<S: Simd>(words: Words<S>) -> Floats<S> {
    const BASE: f32 = (1 << 23) as f32;
    (words | BASE.to_bits()).bitcast::<Floats<S>>() - BASE
}

/// The standard normal distribution at some points.
pub(crate) struct Normal<S: Simd> {
    /// The share beyond each, on its own side of the mean.
    pub tail: Floats<S>,
    pub density: Floats<S>,
}

impl<S: Simd> Normal<S> {
    /// By formula 7.1.26 of Abramowitz and Stegun, which is within 1e-7.
    #[inline(always)]
    pub fn at(simd: S, z: Floats<S>) -> Self {
        const TERMS: [f32; 5] = [1.061_405_4, -1.453_152, 1.421_413_7, -0.284_496_74, 0.254_829_6];
        let x = z.abs().min(splat(simd, 12.0)) * FRAC_1_SQRT_2;
        let bell = exp(simd, -(x * x));
        let t = splat(simd, 1.0) / x.mul_add(splat(simd, 0.327_591_1), splat(simd, 1.0));
        Self { tail: polynomial(simd, t, TERMS) * t * bell * 0.5, density: bell * 0.398_942_3 }
    }
}

/// A stream of random numbers in each lane.
#[derive(Clone, Copy)]
pub(crate) struct Streams<S: Simd>([Words<S>; 2]);

impl<S: Simd> Streams<S> {
    #[inline(always)]
    pub fn new(simd: S, keys: [Key; LANES]) -> Self {
        let words = keys.map(Key::words);
        let low = words.map(|own| own[0]);
        let high = words.map(|own| own[1]);
        Self([Words::from_slice(simd, &low), Words::from_slice(simd, &high)])
    }

    /// The number at this place of each stream, between 0 and 1 and never either.
    #[inline(always)]
    pub fn uniform(self, counter: Words<S>) -> Floats<S> {
        let mut x = counter;
        for word in self.0 {
            x += word;
            x = (x ^ (x >> 16)) * HASH_FACTORS[0];
            x = (x ^ (x >> 15)) * HASH_FACTORS[1];
        }
        (whole(x >> 9) + 0.5) * (1.0 / (1 << 23) as f32)
    }
}

/// A pair of independent standard normal numbers in each lane.
pub(crate) struct NormalPair<S: Simd> {
    pub radius: Floats<S>,
    pub cos: Floats<S>,
    pub sin: Floats<S>,
}

impl<S: Simd> NormalPair<S> {
    /// From two uniform numbers, by Box and Muller's method.
    #[inline(always)]
    pub fn new(simd: S, first: Floats<S>, second: Floats<S>) -> Self {
        const SIN: [f32; 6] =
            [-2.505_211e-8, 2.755_732e-6, -1.984_127e-4, 1.0 / 120.0, -1.0 / 6.0, 1.0];
        const COS: [f32; 6] = [-2.755_732e-7, 2.480_159e-5, -1.0 / 720.0, 1.0 / 24.0, -0.5, 1.0];
        let half = (second - 0.5) * PI;
        let sin = half * polynomial(simd, half * half, SIN);
        let cos = polynomial(simd, half * half, COS);
        Self {
            radius: (ln(simd, first) * -2.0).sqrt(),
            cos: cos * cos - sin * sin,
            sin: sin * cos * 2.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use wcflow_core::with_simd;

    use super::*;

    #[test]
    fn the_functions_agree_with_the_standard_ones() {
        for step in 1..2000 {
            let x = step as f32 / 2000.0;
            let [power, logarithm, cos, sin, tail] = with_simd!(simd => {
                let pair = NormalPair::new(simd, splat(simd, x), splat(simd, x));
                let tail = Normal::at(simd, splat(simd, -2.0)).tail;
                [exp(simd, splat(simd, -20.0 * x))[0], ln(simd, splat(simd, x))[0], pair.cos[0], pair.sin[0], tail[0]]
            });
            let angle = (x - 0.5) * 2.0 * PI;
            assert!((power / (-20.0 * x).exp() - 1.0).abs() < 2e-6, "{x}");
            assert!((logarithm - x.ln()).abs() < 1e-6, "{x}");
            assert!((cos - angle.cos()).abs() + (sin - angle.sin()).abs() < 3e-6, "{x}");
            assert!((tail - 0.022_750_132).abs() < 2e-7);
        }
    }
}
