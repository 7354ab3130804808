//! FFTs of many lines at once, one line per SIMD lane, and the filters built on them.
//!
//! With a line in each lane a butterfly needs no shuffle, and a block of lines stays in cache from
//! the forward transform to the inverse. Spectra are left in the order that the passes give them;
//! a table says where each bin is.

mod api;
mod butterflies;
mod columns;
mod complex;
mod limits;
mod planes;
mod real;
mod rows;
mod transpose;

use std::cmp::Ordering;

pub use api::{Columns, Form, Framing, PlaneFilter, SPECTRA, filter_lines, resample_lines};
#[doc(hidden)]
pub use columns::ColumnFft;
use fearless_simd::{Simd, SimdFloatElement};
pub use limits::{check_finite, check_length, max_result, out_of_range};
pub use rustfft::{Fft, FftPlanner};
use wcflow_core::{Real, c64};

/// `f32` or `f64`.
pub trait Float: Real + SimdFloatElement + rustfft::FftNum {
    /// The nearest value to `x`.
    #[inline(always)]
    fn of(x: f64) -> Self {
        x.cast()
    }

    /// Whether it is NaN.
    #[inline(always)]
    fn is_nan(&self) -> bool {
        self.partial_cmp(self).is_none()
    }

    /// A total order.
    fn order(&self, other: &Self) -> Ordering;
}

impl Float for f32 {
    #[inline(always)]
    fn order(&self, other: &Self) -> Ordering {
        self.total_cmp(other)
    }
}

impl Float for f64 {
    #[inline(always)]
    fn order(&self, other: &Self) -> Ordering {
        self.total_cmp(other)
    }
}

/// The widest vector of `T` at the SIMD level `S`.
pub type Lanes<S, T> = <T as SimdFloatElement>::Native<S>;

/// The real and the imaginary parts of one complex number per lane.
type Pair<S, T> = [Lanes<S, T>; 2];

#[inline(always)]
fn zeros<S: Simd, T: Float>(simd: S) -> Pair<S, T> {
    [fearless_simd::SimdBase::splat(simd, T::of(0.0)); 2]
}

/// The smallest length from `len` up with no prime factor above 7.
pub fn faster_size(len: usize) -> usize {
    let mut best = len.max(1).checked_next_power_of_two().unwrap_or(len);
    let powers = |start: usize, base: usize| {
        std::iter::successors(Some(start), move |&n| n.checked_mul(base).filter(|_| n < len))
    };
    for odd in powers(1, 7).flat_map(|n| powers(n, 5)).flat_map(|n| powers(n, 3)) {
        best = best.min(powers(odd, 2).find(|&n| n >= len).unwrap_or(best));
    }
    best
}

/// The DFT of samples that are cut, or padded with zeros, to `len`.
#[doc(hidden)]
pub fn spectrum_of(samples: impl IntoIterator<Item = f64>, len: usize) -> Vec<c64> {
    let mut bins: Vec<_> = samples.into_iter().take(len).map(c64::from).collect();
    bins.resize(len, c64::ZERO);
    FftPlanner::new().plan_fft_forward(len).process(&mut bins);
    bins
}

/// The real samples whose DFT is this.
#[doc(hidden)]
pub fn samples_of(mut bins: Vec<c64>) -> Vec<f64> {
    FftPlanner::new().plan_fft_inverse(bins.len()).process(&mut bins);
    bins.iter().map(|x| x.re / bins.len() as f64).collect()
}

#[cfg(test)]
mod tests;
