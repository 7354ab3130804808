//! Neighbouring targets that are summed together.

use fearless_simd::prelude::*;

use crate::lanes::{Arithmetic, Lanes, MAX_LANES, load};

/// The targets in the lanes of one vector.
#[derive(Clone, Copy)]
pub struct Group {
    pub first: usize,
    pub step: usize,
    /// The lanes that have a target of their own.
    pub count: usize,
}

impl Group {
    /// Spare lanes repeat the last target.
    #[inline(always)]
    pub fn target(&self, lane: usize) -> usize {
        self.first + lane.min(self.count - 1) * self.step
    }

    /// Its values, from one for each target.
    #[inline(always)]
    pub fn load<S: Simd, T: Arithmetic>(&self, simd: S, values: &[T]) -> Lanes<S, T> {
        if self.step == 1 && self.count == Lanes::<S, T>::LEN {
            load(simd, values, self.first)
        } else {
            load(simd, &self.gather(|target| values[target]), 0)
        }
    }

    /// A value for each lane. Inlined, it would make the compiler split whole vectors too.
    #[inline(never)]
    pub fn gather<T>(&self, value: impl Fn(usize) -> T) -> [T; MAX_LANES] {
        std::array::from_fn(|lane| value(self.target(lane)))
    }
}
