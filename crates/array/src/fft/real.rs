//! The FFT of real lines. An even length takes a complex FFT of half that length.

use fearless_simd::prelude::*;
use rustfft::num_complex::Complex;

use super::butterflies::{add, mul, mul_conj, splat, sub};
use super::complex::{ComplexFft, root};
use super::{Float, Lanes, Pair, zeros};

pub(super) struct RealFft<T> {
    pub len: usize,
    inner: ComplexFft<T>,
    /// `exp(-2πik/len)` for `k` up to `len/4`.
    twiddles: Vec<Complex<T>>,
    /// Where each of the bins 0 to `len/2` is.
    pub slots: Vec<usize>,
}

impl<T: Float> RealFft<T> {
    pub fn new(len: usize) -> Self {
        let even = len.is_multiple_of(2);
        let inner = ComplexFft::new(if even { len / 2 } else { len });
        let slots = (0..=len / 2).map(|bin| inner.slots.get(bin).copied().unwrap_or(bin)).collect();
        let twiddles = (0..=len / 4).map(|k| root(-(k as f64) / len as f64)).collect();
        Self { len, inner, twiddles, slots }
    }

    /// Room for a block of lines; the samples are the first `len` of its flattened vectors.
    pub fn block<S: Simd>(&self, simd: S) -> Vec<Pair<S, T>> {
        vec![zeros::<S, T>(simd); self.inner.slots.len() + 1]
    }

    #[inline(always)]
    pub fn forward<S: Simd>(&self, simd: S, block: &mut [Pair<S, T>]) {
        let [zero, _] = zeros::<S, T>(simd);
        let len = self.len;
        let half = self.len / 2;
        if len % 2 == 1 {
            for t in (0..len).rev() {
                block[t] = [block.as_flattened()[t], zero];
            }
            return self.inner.run::<S, false>(simd, &mut block[..len]);
        }
        self.inner.run::<S, false>(simd, &mut block[..half]);
        // The even samples were the real parts and the odd ones the imaginary; part their spectra.
        let [re, im] = block[0];
        (block[0], block[half]) = ([re + im, zero], [re - im, zero]);
        let scale = Lanes::<S, T>::splat(simd, T::of(0.5));
        for k in 1..half / 2 + 1 {
            let low = self.slots[k];
            let high = self.slots[half - k];
            let a = block[low];
            let b = block[high];
            let even = [(a[0] + b[0]) * scale, (a[1] - b[1]) * scale];
            let odd = [(a[1] + b[1]) * scale, (b[0] - a[0]) * scale];
            let odd = mul::<S, T>(odd, splat(simd, self.twiddles[k]));
            block[high] = [even[0] - odd[0], odd[1] - even[1]];
            block[low] = add::<S, T>(even, odd);
        }
    }

    /// Gives `len` times the samples. The imaginary parts of bins 0 and `len/2` are ignored.
    #[inline(always)]
    pub fn inverse<S: Simd>(&self, simd: S, block: &mut [Pair<S, T>]) {
        let len = self.len;
        let half = self.len / 2;
        if len % 2 == 1 {
            for k in 1..half + 1 {
                let [re, im] = block[self.slots[k]];
                block[self.inner.slots[len - k]] = [re, -im];
            }
            self.inner.run::<S, true>(simd, &mut block[..len]);
            for t in 0..len {
                block.as_flattened_mut()[t] = block[t][0];
            }
            return;
        }
        let [first, _] = block[0];
        let [last, _] = block[half];
        block[0] = [first + last, first - last];
        for k in 1..half / 2 + 1 {
            let low = self.slots[k];
            let high = self.slots[half - k];
            let a = block[low];
            let b = [block[high][0], -block[high][1]];
            let even = add::<S, T>(a, b);
            let odd = mul_conj::<S, T>(sub::<S, T>(a, b), splat(simd, self.twiddles[k]));
            block[high] = [even[0] + odd[1], odd[0] - even[1]];
            block[low] = [even[0] - odd[1], even[1] + odd[0]];
        }
        self.inner.run::<S, true>(simd, &mut block[..half]);
    }
}
