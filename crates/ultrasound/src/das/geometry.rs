//! Travel times, a vector of neighbouring targets at a time.
//!
//! A time is a transmit part, which serves every channel, plus a receive part, which serves every
//! event. The phase rotation splits in the same way.

use std::ops::Range;

use fearless_simd::prelude::*;
use wcflow_core::vectorized;

use crate::lanes::{Arithmetic, Lanes, MOST, Rotation, load, splat};

pub type Mask<S, T> = <Lanes<S, T> as SimdBase<S>>::Mask;

pub struct Geometry<'a, T> {
    pub srcpos: &'a [[T; 3]],
    pub srcdir: Option<&'a [[T; 4]]>,
    pub dstpos: &'a [[T; 3]],
    pub offsets: &'a [T],
    pub weights: &'a [T],
    pub indices: Option<&'a [i64]>,
    pub terms: usize,
    pub rotation: Rotation<T>,
}

/// The transmit part of one term.
pub struct Transmit<S: Simd, T: Arithmetic> {
    pub offset: Lanes<S, T>,
    /// The staged row of sample 0 of the event, within a channel.
    pub row: Lanes<S, T>,
    /// The weight times the rotation.
    pub gain: [Lanes<S, T>; 2],
    /// The whole samples that all lanes' offsets have.
    pub whole: T,
    /// What each offset has beyond that.
    pub rest: Lanes<S, T>,
    /// The staged row of that time.
    pub start: isize,
    /// The most that an offset has beyond `whole`; infinite unless all are finite and of one event.
    pub spread: T,
}

/// The receive part for one channel.
#[derive(Clone, Copy)]
pub struct Receive<S: Simd, T: Arithmetic> {
    pub distance: Lanes<S, T>,
    /// The targets in the channel's cone.
    pub seen: Mask<S, T>,
}

/// Where the terms of a vector of targets fall.
pub struct Tap<S: Simd, T: Arithmetic> {
    pub valid: Mask<S, T>,
    /// The staged row of the earlier sample, within a channel.
    pub row: Lanes<S, T>,
    /// The share of the later sample.
    pub fraction: Lanes<S, T>,
}

impl<S: Simd, T: Arithmetic> Transmit<S, T> {
    /// A term is valid from `limits[0]` to below `limits[1]`, which NaN never is.
    #[inline(always)]
    pub fn tap(&self, receive: &Receive<S, T>, limits: [Lanes<S, T>; 2]) -> Tap<S, T> {
        let time = self.offset + receive.distance;
        let (valid, whole) =
            (receive.seen & time.simd_ge(limits[0]) & time.simd_lt(limits[1]), time.floor());
        Tap { valid, row: whole + self.row, fraction: time - whole }
    }
}

/// The least and the greatest value that is not NaN.
fn extremes<T: Arithmetic, const N: usize>(values: &[T]) -> [[f64; N]; 2] {
    let (mut low, mut high) = ([T::of(f64::INFINITY); 48], [T::of(f64::NEG_INFINITY); 48]);
    vectorized(
        #[inline(always)]
        || {
            for chunk in values.chunks(48) {
                for ((low, high), &x) in low.iter_mut().zip(&mut high).zip(chunk) {
                    (*low, *high) =
                        (if x < *low { x } else { *low }, if x > *high { x } else { *high });
                }
            }
        },
    );
    let over = |values: [T; 48], pick: fn(f64, f64) -> f64| {
        std::array::from_fn(|i| {
            values[i..].iter().step_by(N).map(|x| x.cast()).fold(f64::NAN, pick)
        })
    };
    [over(low, f64::min), over(high, f64::max)]
}

impl<T: Arithmetic> Geometry<'_, T> {
    /// At least two samples, among which are all that any term uses.
    pub fn reach(&self, samples: usize) -> Range<usize> {
        let [[earliest], [latest]] = extremes(self.offsets);
        let [a, b] = [self.srcpos, self.dstpos].map(|p| extremes::<T, 3>(p.as_flattened()));
        let side = |i: usize| (a[1][i] - b[0][i]).max(b[1][i] - a[0][i]);
        let far = side(0).hypot(side(1)).hypot(side(2));
        let end = latest + far + 1e-5 * (latest.abs() + far) + 4.0;
        let first = (earliest as usize).min(samples - 2);
        first..if end.is_nan() { samples } else { (end as usize).clamp(first + 2, samples) }
    }

    /// The coordinates of the targets from `first` on. Those past the last are NaN.
    #[inline(always)]
    pub fn place<S: Simd>(&self, simd: S, first: usize) -> [Lanes<S, T>; 3] {
        let mut axes = [[T::of(f64::NAN); MOST]; 3];
        for (lane, &[x, y, z]) in self.dstpos[first..].iter().take(Lanes::<S, T>::LEN).enumerate() {
            (axes[0][lane], axes[1][lane], axes[2][lane]) = (x, y, z);
        }
        [load(simd, &axes[0], 0), load(simd, &axes[1], 0), load(simd, &axes[2], 0)]
    }

    /// Term `j` of the targets from `first` on, for events of `stride` rows from sample `start`.
    #[inline(always)]
    pub fn transmit<S: Simd>(
        &self,
        simd: S,
        first: usize,
        j: usize,
        start: usize,
        stride: usize,
    ) -> Transmit<S, T> {
        let (width, at) = (Lanes::<S, T>::LEN, j * self.dstpos.len() + first);
        let count = width.min(self.dstpos.len() - first);
        let row_of = |event: usize| T::of((event * stride) as f64 - start as f64);
        let (mut offset, mut row) = (splat(simd, T::of(f64::NAN)), splat(simd, row_of(j)));
        let mut weight = offset;
        if count == width {
            (offset, weight) = (load(simd, self.offsets, at), load(simd, self.weights, at));
        } else {
            offset.as_mut_slice()[..count].copy_from_slice(&self.offsets[at..][..count]);
            weight.as_mut_slice()[..count].copy_from_slice(&self.weights[at..][..count]);
        }
        if let Some(indices) = self.indices {
            for lane in 0..width {
                row[lane] = row_of(indices[at + lane.min(count - 1)] as usize);
            }
        }
        let [cos, sin] = self.rotation.at(simd, offset);
        let whole = offset.floor().reduce_min_precise();
        let regular =
            offset.abs().simd_lt(splat(simd, T::of(1e6))) & row.simd_eq(splat(simd, row[0]));
        let spread = regular.select(offset - whole, splat(simd, T::of(f64::INFINITY))).reduce_max();
        let start = (whole + row[0]).cast::<i32>() as isize;
        Transmit {
            offset,
            row,
            gain: [weight * cos, weight * sin],
            whole,
            rest: offset - whole,
            start,
            spread,
        }
    }

    #[inline(always)]
    pub fn receive<S: Simd>(
        &self,
        simd: S,
        place: &[Lanes<S, T>; 3],
        channel: usize,
    ) -> Receive<S, T> {
        let from = self.srcpos[channel];
        let (dx, dy, dz) = (place[0] - from[0], place[1] - from[1], place[2] - from[2]);
        let (square, least) = (dx * dx + dy * dy + dz * dz, splat(simd, T::of(1e-7)));
        let distance = square.simd_lt(least).select(least, square).sqrt();
        let seen = match self.srcdir {
            Some(cones) => {
                let [x, y, z, cosine] = cones[channel];
                // Unfused, so that every processor and device decides alike on the cone's edge.
                (dx * x + dy * y + dz * z).simd_gt(distance * cosine)
            }
            None => distance.simd_eq(distance),
        };
        Receive { distance, seen }
    }
}
