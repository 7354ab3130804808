//! Rearranging an array's elements, whatever their type.

use std::ops::Range;

use anyhow::{Result, ensure};
use bytemuck::{Pod, cast_slice, cast_slice_mut};
use fearless_simd::prelude::*;

use crate::simd::{prefetch, transpose};
use crate::{Array, Context, listed, with_simd};

/// The side of the squares that a transpose moves at once, in elements.
const TILE: usize = 32;

/// An axis of the output: its length, and its stride in the input.
type Axis = (usize, usize);

fn strides(shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product()).collect()
}

/// The input offset of the `index`th element in row-major order over `axes`.
fn offset(axes: &[Axis], mut index: usize) -> usize {
    axes.iter().rev().fold(0, |offset, &(len, stride)| {
        let position = index % len;
        index /= len;
        offset + position * stride
    })
}

/// Drops axes of length 1 and joins those that lie one after another.
fn simplify(axes: impl IntoIterator<Item = Axis>) -> Vec<Axis> {
    let mut simple: Vec<Axis> = Vec::new();
    for (len, stride) in axes.into_iter().filter(|&(len, _)| len != 1) {
        match simple.last_mut() {
            Some(last) if last.1 == len * stride => *last = (last.0 * len, stride),
            _ => simple.push((len, stride)),
        }
    }
    simple
}

fn gather<T: Pod + Send + Sync>(input: &[u8], axes: &[Axis], out: &mut [u8], cx: &Context) {
    let input: &[T] = cast_slice(input);
    let out: &mut [T] = cast_slice_mut(out);
    let (&(width, step), outer) = axes.split_last().unwrap_or((&(1, 1), &[]));
    if step <= 1 {
        return cx.for_chunks(out, width, |first, rows| {
            for (row, out) in (first..).zip(rows.chunks_exact_mut(width)) {
                let input = &input[offset(outer, row)..];
                if step == 1 { out.copy_from_slice(&input[..width]) } else { out.fill(input[0]) }
            }
        });
    }
    cx.for_chunks(out, TILE * width, |first, bands| {
        for (band, rows) in (first..).zip(bands.chunks_mut(TILE * width)) {
            let starts: [usize; TILE] = std::array::from_fn(|row| offset(outer, band * TILE + row));
            for column in (0..width).step_by(TILE) {
                for (out, start) in rows.chunks_exact_mut(width).zip(starts) {
                    let input = input[start + column * step..].iter().step_by(step);
                    out[column..].iter_mut().take(TILE).zip(input).for_each(|(y, x)| *y = *x);
                }
            }
        }
    });
}

/// Writes `out[row][column] = input[row + column * step]` in squares of vectors, for a band of
/// rows. No processor foresees these strides, so the next lines are asked for by hand.
#[inline(always)]
fn transpose_band<S: Simd>(simd: S, input: &[u32], (width, step): Axis, out: &mut [u32]) {
    const LINE: usize = 16;
    let lanes = S::u32s::LEN;
    let rows = out.len() / width;
    let whole_rows = rows - rows % lanes;
    let whole_columns = width - width % lanes;
    for column in (0..whole_columns).step_by(lanes) {
        for row in (0..whole_rows).step_by(lanes) {
            let mut square = [S::u32s::splat(simd, 0); LINE];
            for (lane, vector) in square[..lanes].iter_mut().enumerate() {
                let at = row + (column + lane) * step;
                *vector = S::u32s::from_slice(simd, &input[at..at + lanes]);
                prefetch(input, at + LINE * step);
            }
            transpose(&mut square);
            for (lane, vector) in square[..lanes].iter().enumerate() {
                let at = (row + lane) * width + column;
                vector.store_slice(&mut out[at..at + lanes]);
                prefetch(out, at + LINE);
            }
        }
    }
    for (row, out) in out.chunks_exact_mut(width).enumerate() {
        let first = if row < whole_rows { whole_columns } else { 0 };
        (first..width).for_each(|column| out[column] = input[row + column * step]);
    }
}

/// Like [`gather`], and fast where the last two axes are exchanged.
fn gather_words(input: &[u8], axes: &[Axis], out: &mut [u8], cx: &Context) {
    const BAND: usize = 128;
    let (outer, height, across) = match *axes {
        [ref outer @ .., (height @ TILE.., 1), across @ (TILE.., _)] => (outer, height, across),
        _ => return gather::<u32>(input, axes, out, cx),
    };
    let input: &[u32] = cast_slice(input);
    let out: &mut [u32] = cast_slice_mut(out);
    let bands = out.chunks_mut(height * across.0).enumerate().flat_map(|(image, out)| {
        out.chunks_mut(BAND * across.0).zip((offset(outer, image)..).step_by(BAND))
    });
    cx.for_each(
        bands,
        |(out, at)| with_simd!(simd => transpose_band(simd, &input[at..], across, out)),
    );
}

impl Array {
    /// The array of this shape whose axes step through the elements from `start` by `strides`.
    fn strided(
        self,
        start: usize,
        shape: &[usize],
        strides: &[usize],
        cx: &Context,
    ) -> Result<Self> {
        let dtype = self.dtype();
        let size = Array::size_of(self.dtype(), shape)?;
        if size == 0 {
            return Array::blank(dtype, shape);
        }
        let axes = simplify(shape.iter().copied().zip(strides.iter().copied()));
        if let [] | [(_, 1)] = axes[..] {
            let len = size / dtype.size();
            let flat = [self.len()];
            return self.reshape(&flat)?.rows(start..start + len)?.reshape(shape);
        }
        let mut out = Array::blank(dtype, shape)?;
        let copy = match dtype.size() {
            1 => gather::<u8>,
            2 => gather::<u16>,
            4 => gather_words,
            8 => gather::<u64>,
            _ => gather::<[u64; 2]>,
        };
        copy(&self.bytes()[start * dtype.size()..], &axes, out.bytes_mut()?, cx);
        Ok(out)
    }

    /// Output axis `i` is input axis `axes[i]`.
    pub fn permute(self, axes: &[usize], cx: &Context) -> Result<Self> {
        let rank = self.shape().len();
        let valid = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
        ensure!(valid, "axes {} are not an order of {rank} axes", listed(axes));
        let pick = |values: &[usize]| axes.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
        let shape = pick(self.shape());
        let strides = pick(&strides(self.shape()));
        self.strided(0, &shape, &strides, cx)
    }

    /// Exchanges two axes.
    pub fn swap_axes(self, a: usize, b: usize, cx: &Context) -> Result<Self> {
        let mut axes: Vec<_> = (0..self.shape().len()).collect();
        ensure!(a.max(b) < axes.len(), "shape {:?} has no axis {}", self.shape(), a.max(b));
        axes.swap(a, b);
        self.permute(&axes, cx)
    }

    /// A range of one axis.
    pub fn slice(self, axis: usize, range: Range<usize>, cx: &Context) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        let strides = strides(self.shape());
        let inside = shape.get(axis).is_some_and(|&n| range.start <= range.end && range.end <= n);
        ensure!(inside, "shape {shape:?} has no range {range:?} on axis {axis}");
        shape[axis] = range.len();
        self.strided(range.start * strides[axis], &shape, &strides, cx)
    }

    /// Repeats the array to fill `shape`, by NumPy's rule.
    pub fn broadcast(self, shape: &[usize], cx: &Context) -> Result<Self> {
        let own = self.shape();
        let added = shape.len().saturating_sub(own.len());
        let fits = own.len() <= shape.len()
            && own.iter().zip(&shape[added..]).all(|(&own, &len)| own == len || own == 1);
        ensure!(fits, "shape {own:?} does not broadcast to {shape:?}");
        let kept = own.iter().zip(strides(own)).map(|(&len, s)| if len == 1 { 0 } else { s });
        let strides: Vec<_> = std::iter::repeat_n(0, added).chain(kept).collect();
        self.strided(0, shape, &strides, cx)
    }

    /// Calls `f` with `axis` moved to the end, and moves it back in the result.
    pub fn along(
        self,
        axis: usize,
        cx: &Context,
        f: impl FnOnce(Array) -> Result<Array>,
    ) -> Result<Self> {
        let last = self.shape().len().saturating_sub(1);
        let lines = self.swap_axes(axis, last, cx)?;
        f(lines)?.swap_axes(axis, last, cx)
    }

    /// The shape of arrays of these shapes joined along `axis`.
    pub fn concatenated_shape(shapes: &[&[usize]], axis: usize) -> Result<Vec<usize>> {
        let mut shape = shapes.first().map_or(Vec::new(), |first| first.to_vec());
        ensure!(axis < shape.len(), "shape {shape:?} has no axis {axis}");
        for other in &shapes[1..] {
            let same = |a| a == axis || other[a] == shape[a];
            let fits = other.len() == shape.len() && (0..shape.len()).all(same);
            ensure!(fits, "cannot join shapes {:?} and {other:?} along axis {axis}", shapes[0]);
            shape[axis] += other[axis];
        }
        Ok(shape)
    }

    /// Joins arrays of one type along an axis.
    pub fn concatenate(parts: &[Array], axis: usize, cx: &Context) -> Result<Self> {
        const PIECE: usize = 1 << 18;
        let shapes: Vec<_> = parts.iter().map(Array::shape).collect();
        let shape = Self::concatenated_shape(&shapes, axis)?;
        let dtype = parts[0].dtype();
        ensure!(parts.iter().all(|p| p.dtype() == dtype), "cannot join arrays of different types");
        if let [only] = parts {
            return Ok(only.clone());
        }
        let mut out = Array::blank(dtype, &shape)?;
        let outer = if out.is_empty() { 0 } else { shape[..axis].iter().product() };
        let runs = (0..outer).flat_map(|index| {
            parts.iter().map(move |part| {
                let run = part.bytes().len() / outer;
                &part.bytes()[index * run..][..run]
            })
        });
        let mut rest = out.bytes_mut()?;
        let pieces = runs.flat_map(|run| run.chunks(PIECE)).map(move |piece| {
            (rest.split_off_mut(..piece.len()).expect("the parts fill the output"), piece)
        });
        cx.for_each(pieces, |(out, piece)| out.copy_from_slice(piece));
        Ok(out)
    }
}

#[cfg(test)]
mod tests {
    use ndarray::{ArrayD, Axis, IxDyn};
    use rand::seq::SliceRandom;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn rearranging_agrees_with_ndarray() {
        let mut rng = rand_xoshiro::Xoshiro256PlusPlus::seed_from_u64(2);
        let plain = |array: Array| array.view::<i32, IxDyn>().unwrap().to_owned();
        Context::standalone(2, |cx| {
            for _ in 0..300 {
                let rank = rng.random_range(1..5);
                let lengths = [0, 1, 1, 2, 3, 5, if rank < 4 { 37 } else { 7 }];
                let shape: Vec<_> = (0..rank).map(|_| lengths[rng.random_range(0..7)]).collect();
                let values: Vec<_> = (0..shape.iter().product::<usize>() as i32).collect();
                let ours = Array::from_slice(&shape, &values).unwrap();
                let theirs = ArrayD::from_shape_vec(shape.clone(), values).unwrap();

                let mut axes: Vec<_> = (0..rank).collect();
                axes.shuffle(&mut rng);
                let permuted = ours.clone().permute(&axes, cx).unwrap();
                assert_eq!(plain(permuted), theirs.view().permuted_axes(axes.clone()));

                let axis = axes[0];
                let range = shape[axis] / 3..shape[axis] - shape[axis] / 4;
                let part = ours.clone().slice(axis, range.clone(), cx).unwrap();
                let their_part = theirs.slice_axis(Axis(axis), range.into());
                assert_eq!(plain(part.clone()), their_part);

                let joined = Array::concatenate(&[part, ours.clone()], axis, cx).unwrap();
                let their_joined = ndarray::concatenate(Axis(axis), &[their_part, theirs.view()]);
                assert_eq!(plain(joined), their_joined.unwrap());

                let grown = shape.iter().map(|&n| if n == 1 { 3 } else { n });
                let wide: Vec<_> = [2].into_iter().chain(grown).collect();
                assert_eq!(
                    plain(ours.broadcast(&wide, cx).unwrap()),
                    theirs.broadcast(wide).unwrap()
                );
            }
        });
    }
}
