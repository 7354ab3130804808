//! Moves data between rows in memory and one row per lane.

use fearless_simd::prelude::*;
use wcflow_core::simd::transpose;

use super::{Float, Lanes};

/// A square of as many vectors as each has lanes; only that many are used.
pub(super) type Square<S, T> = [Lanes<S, T>; 16];

/// Fills `out` with the columns of `rows`, less `offset`. Spare lanes repeat the last row.
#[inline(always)]
pub(super) fn load<S: Simd, T: Float>(
    simd: S,
    rows: &[T],
    offset: Lanes<S, T>,
    out: &mut [Lanes<S, T>],
) {
    let width = Lanes::<S, T>::LEN;
    let len = out.len();
    let mut starts = [0; 16];
    (0..width).for_each(|lane| starts[lane] = (lane * len).min(rows.len() - len));
    let mut square: Square<S, T> = [offset; 16];
    for (index, out) in out.chunks_exact_mut(width).enumerate() {
        for lane in 0..width {
            square[lane] =
                Lanes::<S, T>::from_slice(simd, &rows[starts[lane] + index * width..][..width]);
        }
        transpose(&mut square);
        for lane in 0..width {
            out[lane] = square[lane] - offset;
        }
    }
    for t in len - len % width..len {
        (0..width).for_each(|lane| out[t][lane] = rows[starts[lane] + t] - offset[lane]);
    }
}

/// Writes `columns` into `rows` of length `len`, from column `start` on.
#[inline(always)]
pub(super) fn store<S: Simd, T: Float>(
    columns: &[Lanes<S, T>],
    rows: &mut [T],
    len: usize,
    start: usize,
) {
    let width = Lanes::<S, T>::LEN;
    let count = rows.len() / len;
    for (index, columns) in columns.chunks_exact(width).enumerate() {
        let mut square: Square<S, T> = [columns[0]; 16];
        square[..width].copy_from_slice(columns);
        transpose(&mut square);
        for (lane, vector) in square[..width].iter().enumerate() {
            if lane < count {
                vector.store_slice(&mut rows[lane * len + start + index * width..][..width]);
            }
        }
    }
    for t in columns.len() - columns.len() % width..columns.len() {
        (0..count).for_each(|lane| rows[lane * len + start + t] = columns[t][lane]);
    }
}
