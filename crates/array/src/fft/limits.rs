//! What a transform refuses: too many samples, NaN, and results near the end of their type's range.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::with_float;

use super::{Float, Lanes, Pair};

/// The longest transform.
const MAX_LENGTH: usize = 1 << 24;

/// How far a filter's result stays under the largest float. The sums inside the next transform then
/// cannot overflow, so it makes no difference whether fusion leaves that transform out.
const HEADROOM: f64 = 16.0;

/// Refuses a transform that is longer than the limit. Call it before allocating for one.
pub fn check_length(len: usize) -> Result<()> {
    ensure!(
        len <= MAX_LENGTH,
        "a transform of {len} samples is longer than the limit, 2^24 = {MAX_LENGTH}"
    );
    Ok(())
}

/// The greatest magnitude that a filter in float32 or float64 may give.
#[doc(hidden)]
pub fn max_result(dtype: DType) -> f64 {
    let largest = if dtype == DType::F64 { f64::MAX } else { f32::MAX.into() };
    largest / HEADROOM
}

/// The error of a filter whose input holds NaN, or else whose result is out of range.
#[doc(hidden)]
pub fn out_of_range(dtype: DType, input_has_nan: bool) -> anyhow::Error {
    if input_has_nan {
        anyhow!("the input holds NaN")
    } else {
        anyhow!("the result overflows {dtype}: the input is infinite or too large")
    }
}

/// Refuses NaN and infinities. Once a median has been subtracted they cannot be told apart.
#[doc(hidden)]
pub fn check_finite(array: &Array) -> Result<()> {
    with_float!(array.dtype(), T => {
        let values = array.as_slice::<T>()?;
        if !values.iter().all(|x| x.is_finite()) {
            return Err(out_of_range(array.dtype(), values.iter().any(|&x| x.is_nan())));
        }
    });
    Ok(())
}

/// What the threads of one filter have found.
#[derive(Default)]
pub(super) struct Faults {
    pub nan: AtomicBool,
    overflow: AtomicBool,
}

impl Faults {
    pub fn check(self, dtype: DType) -> Result<()> {
        let nan = self.nan.into_inner();
        if nan || self.overflow.into_inner() {
            return Err(out_of_range(dtype, nan));
        }
        Ok(())
    }
}

/// Watches the bins of a result's rows, which fused and unfused filters both compute.
pub(super) struct RangeCheck<S: Simd, T: Float> {
    limit: Lanes<S, T>,
    within: <Lanes<S, T> as SimdBase<S>>::Mask,
}

impl<S: Simd, T: Float> RangeCheck<S, T> {
    /// For rows of `len` samples, each of which is a sum of `len` bins.
    #[inline(always)]
    pub fn new(simd: S, len: usize) -> Self {
        let limit = Lanes::<S, T>::splat(simd, T::of(max_result(T::DTYPE) / len as f64));
        Self { limit, within: SimdMask::splat(simd, true) }
    }

    /// NaN is out of range too.
    #[inline(always)]
    pub fn add(&mut self, [re, im]: Pair<S, T>) {
        self.within &= (re.abs() + im.abs()).simd_le(self.limit);
    }

    #[inline(always)]
    pub fn report(self, faults: &Faults) {
        if !self.within.all_true() {
            faults.overflow.store(true, Relaxed);
        }
    }
}
