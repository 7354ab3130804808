//! The rules that turn a position into a pixel. Each gives [`OUTSIDE`] beyond `0..len`, and for NaN.

use fearless_simd::SimdFloatElement;
use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::with_simd;

pub const OUTSIDE: i32 = -1;

/// Adding this rounds halves to even and leaves the integer in the low bits, which unlike a
/// saturating cast is one vector instruction.
const SHIFT: f64 = (3u64 << 51) as f64;

#[inline(always)]
fn pixel(position: f64, inside: bool) -> i32 {
    ((if inside { position } else { f64::from(OUTSIDE) }) + SHIFT).to_bits() as i32
}

/// The reference pixel of an index.
#[inline(always)]
pub fn reference(index: f64, len: usize) -> i32 {
    pixel(index.trunc(), (index >= 0.0) & (index < len as f64))
}

/// The secondary pixel whose sub-swath counts: a half is added, and the sum cut toward zero.
#[inline(always)]
pub fn for_swath(position: f64, len: usize) -> i32 {
    let moved = position + 0.5;
    pixel(moved.trunc(), (moved > -1.0) & (moved < len as f64))
}

/// The secondary pixel whose exceptions count: the nearest, halves to even.
#[inline(always)]
pub fn for_exception(position: f64, len: usize) -> i32 {
    let nearest = position.round_ties_even();
    pixel(nearest, (nearest >= 0.0) & (nearest < len as f64))
}

#[inline(always)]
fn extremes<S: Simd, T: Real + SimdFloatElement>(simd: S, values: &[T]) -> Option<[f64; 2]> {
    let width = T::Native::<S>::LEN;
    let last = T::Native::<S>::from_slice(simd, &values[values.len().checked_sub(width)?..]);
    let mut low = last;
    let mut high = last;
    let mut nan = last.is_nan();
    for vector in values.chunks_exact(width) {
        let x = T::Native::<S>::from_slice(simd, vector);
        low = low.min(x);
        high = high.max(x);
        nan |= x.is_nan();
    }
    (!nan.any_true()).then_some([low.reduce_min().cast(), high.reduce_max().cast()])
}

/// Offsets of either type.
#[derive(Clone, Copy)]
pub enum Offsets<'a> {
    Single(&'a [f32]),
    Double(&'a [f64]),
}

impl<'a> Offsets<'a> {
    pub fn of(array: &'a Array) -> Result<Self> {
        match array.dtype() {
            DType::F32 => array.as_slice().map(Self::Single),
            _ => array.as_slice().map(Self::Double),
        }
    }

    /// The least and the greatest of `len` offsets from `start` on, unless one is NaN or they
    /// are very few.
    #[inline(always)]
    pub fn extremes(self, start: usize, len: usize) -> Option<[f64; 2]> {
        match self {
            Self::Single(offsets) => with_simd!(simd => extremes(simd, &offsets[start..][..len])),
            Self::Double(offsets) => with_simd!(simd => extremes(simd, &offsets[start..][..len])),
        }
    }

    /// Fills `out` with the pixels that the offsets from `start` on lead to from `bases`, and
    /// gives their range; it is empty if all are outside.
    #[inline(always)]
    pub fn pixels(
        self,
        start: usize,
        bases: &[f64],
        rule: impl Fn(f64, usize) -> i32,
        len: usize,
        out: &mut [i32],
    ) -> std::ops::Range<usize> {
        match self {
            Self::Single(offsets) => {
                for ((out, base), &offset) in out.iter_mut().zip(bases).zip(&offsets[start..]) {
                    *out = rule(base + f64::from(offset), len);
                }
            }
            Self::Double(offsets) => {
                for ((out, base), &offset) in out.iter_mut().zip(bases).zip(&offsets[start..]) {
                    *out = rule(base + offset, len);
                }
            }
        }
        // Unsigned, `OUTSIDE` is the largest value; signed, the smallest.
        let mut least = u32::MAX;
        let mut most = OUTSIDE;
        for &pixel in &*out {
            least = least.min(pixel as u32);
            most = most.max(pixel);
        }
        (least as usize).min((most + 1) as usize)..(most + 1) as usize
    }
}
