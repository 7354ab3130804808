//! The square root of each observation's weight.

use std::f64::consts::{FRAC_PI_2, PI, TAU};

/// How a weight follows from coherence or, for offsets, from a standard deviation.
#[derive(Clone, Debug, PartialEq)]
pub enum Weighting {
    /// All weights are 1.
    None,
    /// The coherence itself.
    Coherence,
    /// The Fisher information, with this many looks.
    Fisher(f64),
    /// One over the phase variance; the roots for each step of coherence.
    Variance(Box<[f32; Weighting::STEPS]>),
    /// One over the square of the standard deviation.
    Deviation,
    /// The values are the roots themselves; one that is not finite counts as 0.
    Given,
}

/// The density of the phase at each angle, for multilooked data (Tough et al. 1995).
fn phase_variance(coherence: f64, looks: i32, angles: &[(f64, f64)]) -> f64 {
    let l = f64::from(looks);
    let c: f64 = (1..looks).map(f64::from).map(|k| (2.0 * k - 1.0) / (2.0 * k)).product();
    let b: Vec<_> = angles.iter().map(|(_, cos)| coherence * cos).collect();
    let inverse: Vec<_> = b.iter().map(|b| 1.0 / (1.0 - b * b)).collect();
    let mut d = vec![0.0; b.len()];
    let mut powers = inverse.clone();
    let mut h = 1.0;
    for r in (0..looks - 1).map(f64::from) {
        h *= if r > 0.0 { (l - 0.5 - r) / (l - 1.0 - r) } else { 1.0 / (2.0 * (l - 1.0)) };
        for (((d, power), b), inverse) in d.iter_mut().zip(&mut powers).zip(&b).zip(&inverse) {
            *power *= inverse;
            *d += h * (1.0 + (2.0 * r + 1.0) * b * b) * *power;
        }
    }
    let term = |(j, (angle, _)): (usize, &(f64, f64))| {
        let skew = (2.0 * l - 1.0) * b[j] * (FRAC_PI_2 + b[j].asin()) * inverse[j].sqrt();
        angle * angle * (c * (skew + 1.0) * powers[j] + d[j])
    };
    // MintPy's step is 2 pi / 200, although its 200 angles are 2 pi / 199 apart.
    let sum: f64 = angles.iter().enumerate().map(term).sum();
    2.0 * sum * (1.0 - coherence * coherence).powi(looks) / Weighting::STEPS as f64
}

impl Weighting {
    /// The length of the variance table.
    pub const STEPS: usize = 200;
    /// The table's first coherence, its last, and its step.
    pub const GRID: [f64; 3] = [0.0025, 0.9975, 0.005];
    /// Lower coherence, and NaN, count as this.
    pub const LEAST_COHERENCE: f32 = 0.05;
    /// For the Fisher information, higher coherence counts as this.
    pub const MAX_COHERENCE: f64 = 0.999;
    #[doc(hidden)]
    pub const MOST_COHERENCE: f64 = Self::MAX_COHERENCE;
    /// A lower standard deviation counts as this.
    pub const LEAST_DEVIATION: f32 = 0.005;
    /// A standard deviation of NaN counts as this.
    pub const UNKNOWN_DEVIATION: f32 = 100.0;

    /// The weighting by phase variance. More than 80 looks count as 80.
    pub fn variance(looks: f64) -> Self {
        // The density is even, so half of the angles are enough.
        let angle = |j| -PI + TAU * j as f64 / (Self::STEPS - 1) as f64;
        let angles: Vec<_> = (0..Self::STEPS / 2).map(|j| (angle(j), angle(j).cos())).collect();
        let [first, _, step] = Self::GRID;
        let looks = looks.clamp(1.0, 80.0) as i32;
        let variance = |k| phase_variance(first + step * k as f64, looks, &angles);
        Self::Variance(Box::new(std::array::from_fn(|k| (1.0 / variance(k)).sqrt() as f32)))
    }

    /// The roots of the weights for these values of the dataset.
    #[inline(always)]
    pub fn roots(&self, values: &[f32], out: &mut [f32]) {
        #[inline(always)]
        fn coherence(value: f32) -> f64 {
            let least = Weighting::LEAST_COHERENCE;
            f64::from(if value > least { value } else { least })
        }
        #[inline(always)]
        fn at_most(value: f64, most: f64) -> f64 {
            if value < most { value } else { most }
        }
        match self {
            Self::None => out.fill(1.0),
            Self::Given => {
                for (out, &value) in out.iter_mut().zip(values) {
                    *out = if value.is_finite() { value.abs() } else { 0.0 };
                }
            }
            Self::Coherence => {
                for (out, &value) in out.iter_mut().zip(values) {
                    *out = coherence(value).sqrt() as f32;
                }
            }
            Self::Fisher(looks) => {
                for (out, &value) in out.iter_mut().zip(values) {
                    let c = at_most(coherence(value), Self::MAX_COHERENCE);
                    *out = (2.0 * looks * (c * c) / (1.0 - c * c)).sqrt() as f32;
                }
            }
            Self::Variance(table) => {
                let [first, last, step] = Self::GRID;
                // Two passes, so that the division is vectorised even where the look-up is not.
                for (out, &value) in out.iter_mut().zip(values) {
                    let index = ((at_most(coherence(value), last) - first) / step).trunc();
                    *out = index as f32 + (1 << 23) as f32;
                }
                for out in out {
                    *out = table[(out.to_bits() as u8 as usize).min(Self::STEPS - 1)];
                }
            }
            Self::Deviation => {
                for (out, &value) in out.iter_mut().zip(values) {
                    let value = if value.is_nan() { Self::UNKNOWN_DEVIATION } else { value };
                    *out = 1.0 / value.max(Self::LEAST_DEVIATION);
                }
            }
        }
    }
}
