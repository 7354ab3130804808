//! The arithmetic of the later steps. Each is linear in a pixel's series, so all come to two products
//! of a small matrix with many pixels.

use faer::Mat;
use ndarray::{ArrayViewMut2, Axis};
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

/// A small matrix that all pixels share.
pub type Matrix = Mat<f64>;

/// Pixels that a thread takes at once.
const RUN: usize = 1024;
/// Pixels whose sums stay in registers.
const LANES: usize = 32;
/// Columns of unit length depend on each other if a singular value is below this.
const DEPENDENT: f64 = 1e-9;

/// The two products. An array has the pixels on all its axes but the first.
#[derive(Clone, Copy)]
pub struct Kernels {
    /// A matrix times a float32 series, as float64 of (the matrix's rows, pixels).
    pub project: fn(&Matrix, &Array, &Context) -> Result<Array>,
    /// A float32 series less a matrix times float64 amounts, in the series' shape.
    pub subtract: fn(&Array, &Matrix, &Array, &Context) -> Result<Array>,
}

impl Default for Kernels {
    /// Those for the host.
    fn default() -> Self {
        Self { project, subtract }
    }
}

/// For `N` pixels from `first`, a row of a matrix times the images.
#[inline(always)]
fn combine<const N: usize, T: Copy + Into<f64>>(
    row: &[f64],
    images: &[T],
    pixels: usize,
    first: usize,
) -> [f64; N] {
    let mut sums = [0.0; N];
    for (index, &weight) in row.iter().enumerate() {
        let values = &images[index * pixels + first..][..N];
        for l in 0..N {
            sums[l] += weight * values[l].into();
        }
    }
    sums
}

/// Sets each element of `out` from its index and from that element of a matrix times the images.
#[inline(always)]
fn multiply<T: Copy + Into<f64> + Sync, U: Element>(
    matrix: &Matrix,
    images: &[T],
    out: &mut [U],
    set: impl Fn(usize, &[f64], &mut [U]) + Sync,
    cx: &Context,
) -> Result<()> {
    let pixels = out.len() / matrix.nrows();
    ensure!(images.len() == matrix.ncols() * pixels, "a matrix does not fit its series");
    let rows = Vec::from_iter(matrix.row_iter().map(|row| Vec::from_iter(row.iter().copied())));
    let mut out = ArrayViewMut2::from_shape((rows.len(), pixels), out)?;
    cx.for_each(out.axis_chunks_iter_mut(Axis(1), RUN).enumerate(), |(run, mut out)| {
        vectorized(
            #[inline(always)]
            || {
                for (index, mut line) in out.rows_mut().into_iter().enumerate() {
                    let row = &rows[index];
                    let line = line.as_slice_mut().unwrap_or_default();
                    let (batches, rest) = line.as_chunks_mut::<LANES>();
                    let mut first = run * RUN;
                    for out in batches {
                        set(
                            index * pixels + first,
                            &combine::<LANES, T>(row, images, pixels, first),
                            out,
                        );
                        first += LANES;
                    }
                    for (out, first) in rest.chunks_mut(1).zip(first..) {
                        set(
                            index * pixels + first,
                            &combine::<1, T>(row, images, pixels, first),
                            out,
                        );
                    }
                }
            },
        )
    });
    Ok(())
}

fn project(matrix: &Matrix, series: &Array, cx: &Context) -> Result<Array> {
    let mut out = Array::blank(DType::F64, &[matrix.nrows(), series.len() / matrix.ncols()])?;
    multiply(
        matrix,
        series.as_slice::<f32>()?,
        out.make_mut::<f64>()?,
        #[inline(always)]
        |_, sums, out| out.copy_from_slice(sums),
        cx,
    )?;
    Ok(out)
}

fn subtract(series: &Array, matrix: &Matrix, amounts: &Array, cx: &Context) -> Result<Array> {
    let mut out = Array::blank(DType::F32, series.shape())?;
    let series = series.as_slice::<f32>()?;
    multiply(
        matrix,
        amounts.as_slice::<f64>()?,
        out.make_mut::<f32>()?,
        #[inline(always)]
        |first, sums, out| {
            // Read before writing, so that the compiler need not fear an overlap.
            let mut rest = [0.0; LANES];
            for ((rest, &own), sum) in rest.iter_mut().zip(&series[first..][..sums.len()]).zip(sums)
            {
                *rest = (f64::from(own) - sum) as f32;
            }
            out.copy_from_slice(&rest[..sums.len()]);
        },
        cx,
    )?;
    Ok(out)
}

/// What takes values to their least-squares coefficients, unless the columns depend on each other.
pub(super) fn pseudo_inverse(design: &Matrix) -> Option<Matrix> {
    let lengths = Vec::from_iter(design.col_iter().map(|column| column.norm_l2()));
    (design.nrows() >= design.ncols() && lengths.iter().all(|length| length.is_normal()))
        .then_some(())?;
    let scaled = Mat::from_fn(design.nrows(), design.ncols(), |i, j| design[(i, j)] / lengths[j]);
    let svd = scaled.thin_svd().ok()?;
    let singular = svd.S().column_vector();
    singular.iter().all(|&value| value > DEPENDENT).then_some(())?;
    let rank = lengths.len();
    let right = Mat::from_fn(rank, rank, |i, j| svd.V()[(i, j)] / (lengths[i] * singular[j]));
    Some(right * svd.U().transpose())
}

/// For each pixel, the sum over the images of two arrays' products.
pub(super) fn dots<A, B>(first: &[A], second: &[B], pixels: usize) -> Vec<f64>
where
    A: Copy + Into<f64>,
    B: Copy + Into<f64>,
{
    let mut sums = vec![0.0; pixels];
    vectorized(
        #[inline(always)]
        || {
            for (first, second) in first.chunks(pixels).zip(second.chunks(pixels)) {
                for ((sum, &a), &b) in sums.iter_mut().zip(first).zip(second) {
                    *sum += a.into() * b.into();
                }
            }
        },
    );
    sums
}

/// Sets to 0, in all its images, the pixels of a series that are not finite in some image or that
/// `is_live` leaves out, and takes the former out of `is_live`.
pub(super) fn empty_gaps(series: &mut Array, is_live: &mut [bool]) -> Result<()> {
    let pixels = is_live.len();
    let mut has_value = vec![false; pixels];
    let values = series.as_slice::<f32>()?;
    vectorized(
        #[inline(always)]
        || {
            for image in values.chunks(pixels) {
                for ((is_live, has_value), &value) in
                    is_live.iter_mut().zip(&mut has_value).zip(image)
                {
                    *is_live &= value.is_finite();
                    *has_value |= value != 0.0;
                }
            }
        },
    );
    let gaps = Vec::from_iter((0..pixels).filter(|&pixel| has_value[pixel] && !is_live[pixel]));
    if !gaps.is_empty() {
        for image in series.make_mut::<f32>()?.chunks_mut(pixels) {
            gaps.iter().for_each(|&pixel| image[pixel] = 0.0);
        }
    }
    Ok(())
}

/// A sum in several lanes, so that it vectorises and yet has one order on every processor.
#[derive(Clone, Copy, Default)]
pub(super) struct Sum([f64; 16]);

impl Sum {
    /// Adds a term for each pair of elements.
    #[inline(always)]
    pub fn add<A: Copy, B: Copy>(&mut self, first: &[A], second: &[B], term: impl Fn(A, B) -> f64) {
        let mut sums = self.0;
        let (first, first_rest) = first.as_chunks::<16>();
        let (second, second_rest) = second.as_chunks::<16>();
        for (first, second) in first.iter().zip(second) {
            for l in 0..16 {
                sums[l] += term(first[l], second[l]);
            }
        }
        self.0 = sums;
        for ((sum, &a), &b) in self.0.iter_mut().zip(first_rest).zip(second_rest) {
            *sum += term(a, b);
        }
    }

    #[inline(always)]
    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }
}
