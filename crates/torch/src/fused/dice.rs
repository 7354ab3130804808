//! Seeded inputs for the self-checks.

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde::de::DeserializeOwned;
use serde_json::Value;
use wcflow_core::prelude::*;
use wcflow_core::{Device, c64};

pub(crate) struct Dice {
    rng: Xoshiro256PlusPlus,
    device: Device,
}

impl Dice {
    /// Every new one gives the same values.
    pub(super) fn new(device: Device) -> Self {
        Self { rng: SeedableRng::seed_from_u64(1), device }
    }

    pub fn number(&mut self, low: f64, high: f64) -> f64 {
        self.rng.random_range(low..high)
    }

    /// A whole number below `count`.
    pub fn index(&mut self, count: usize) -> usize {
        self.rng.random_range(0..count)
    }

    /// A host array whose element `i` has the real and imaginary parts that `value` gives for `i`.
    pub fn array(
        &mut self,
        dtype: DType,
        shape: &[usize],
        mut value: impl FnMut(&mut Self, usize) -> f64,
    ) -> Result<Array> {
        let indices = 0..shape.iter().product();
        let array = if dtype.is_complex() {
            let values = indices.map(|i| c64::new(value(self, i), value(self, i)));
            Array::from_slice(shape, &Vec::from_iter(values))?
        } else {
            Array::from_slice(shape, &Vec::from_iter(indices.map(|i| value(self, i))))?
        };
        Context::standalone(1, |cx| array.cast(dtype, cx))
    }

    /// Like [`Dice::array`], on the device.
    pub fn tensor(
        &mut self,
        dtype: DType,
        shape: &[usize],
        value: impl FnMut(&mut Self, usize) -> f64,
    ) -> Result<Tensor> {
        let array = self.array(dtype, shape, value)?;
        Ok(crate::wrap(crate::upload(&array, self.device)?, dtype, self.device)?.into())
    }

    /// Values from `low` to `high`.
    pub fn uniform(
        &mut self,
        dtype: DType,
        shape: &[usize],
        low: f64,
        high: f64,
    ) -> Result<Tensor> {
        self.tensor(dtype, shape, |dice, _| dice.number(low, high))
    }

    /// Values from -1 to 1 in a share `live` of the elements, and zeros.
    pub fn sparse(&mut self, dtype: DType, shape: &[usize], live: f64) -> Result<Tensor> {
        self.tensor(dtype, shape, |dice, _| {
            dice.number(-1.0, 1.0) * f64::from(dice.rng.random_bool(live))
        })
    }

    /// A node with these keys.
    pub fn node<N: DeserializeOwned>(keys: Value) -> Result<N> {
        Ok(serde_json::from_value(keys)?)
    }
}
