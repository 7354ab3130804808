//! The real matrix product of two packed planes.
//!
//! It is not a library's, because it asks memory for the next block as it goes: a processor drops
//! such requests when they come in a burst between products.

use fearless_simd::prelude::*;
use wcflow_array::fft::{Float, Lanes};
use wcflow_core::simd::prefetch_later;

/// `sums[j][i] += left[k][i] · right[k][j]`, over all rows `k`.
pub(crate) struct Product<'a, T> {
    pub left: &'a [T],
    pub right: &'a [T],
    pub sums: &'a mut [T],
    /// The length of a row on each side, in whole cache lines.
    pub pitch: [usize; 2],
    /// How much of it is in use.
    pub modes: [usize; 2],
}

impl<T: Float> Product<'_, T> {
    /// `V` vectors of left modes from `i`, by `C` right modes from `j`, summed in registers.
    #[inline(always)]
    fn tile<S: Simd, const V: usize, const C: usize>(
        &mut self,
        simd: S,
        i: usize,
        j: usize,
        next: &mut &[usize],
    ) {
        let lanes = Lanes::<S, T>::LEN;
        let [m, n] = self.pitch;
        let mut sums = [[Lanes::<S, T>::splat(simd, T::of(0.0)); V]; C];
        let rows = self.left.chunks_exact(m).zip(self.right.chunks_exact(n));
        let own = next.split_off(..next.len().min(rows.len().div_ceil(2))).unwrap_or_default();
        for (k, (left, right)) in rows.enumerate() {
            if let Some(&line) = own.get(k / 2) {
                prefetch_later(line);
            }
            let left = &left[i..i + V * lanes];
            let right = &right[j..j + C];
            let mut a = sums[0];
            for (a, left) in a.iter_mut().zip(left.chunks_exact(lanes)) {
                *a = Lanes::<S, T>::from_slice(simd, left);
            }
            for (sums, &b) in sums.iter_mut().zip(right) {
                let b = Lanes::<S, T>::splat(simd, b);
                (0..V).for_each(|v| sums[v] = a[v].mul_add(b, sums[v]));
            }
        }
        for (column, sums) in sums.into_iter().enumerate() {
            let out = &mut self.sums[(j + column) * m + i..][..V * lanes];
            for (out, sum) in out.chunks_exact_mut(lanes).zip(sums) {
                (Lanes::<S, T>::from_slice(simd, out) + sum).store_slice(out);
            }
        }
    }

    /// `V` vectors of left modes from `i`, by all right modes.
    #[inline(always)]
    fn band<S: Simd, const V: usize, const C: usize>(
        &mut self,
        simd: S,
        i: usize,
        next: &mut &[usize],
    ) {
        let whole = self.modes[1] - self.modes[1] % C;
        for j in (0..whole).step_by(C) {
            self.tile::<S, V, C>(simd, i, j, next);
        }
        for j in (whole..self.modes[1]).step_by(2) {
            self.tile::<S, V, 2>(simd, i, j, next);
        }
    }

    /// Adds the product, and meanwhile asks memory for lines, which it takes off `next`.
    #[inline(always)]
    pub fn add<S: Simd>(mut self, simd: S, next: &mut &[usize]) {
        // AVX-512 has 32 registers to fill, and the others 16.
        let lanes = Lanes::<S, T>::LEN;
        let is_wide = size_of::<Lanes<S, T>>() == 64;
        let mut i = 0;
        let mut remaining = self.modes[0].div_ceil(lanes);
        while remaining > 0 {
            let vectors = remaining.div_ceil(remaining.div_ceil(if is_wide { 4 } else { 3 }));
            match (is_wide, vectors) {
                (_, 1) => self.band::<S, 1, 8>(simd, i, next),
                (_, 2) => self.band::<S, 2, 6>(simd, i, next),
                (false, _) => self.band::<S, 3, 4>(simd, i, next),
                (true, 3) => self.band::<S, 3, 8>(simd, i, next),
                (true, _) => self.band::<S, 4, 6>(simd, i, next),
            }
            i += vectors * lanes;
            remaining -= vectors;
        }
    }
}
