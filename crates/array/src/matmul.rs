//! Matrix products on one thread, and sums of them that do not depend on the number of threads.

use std::ops::{Add, AddAssign, Mul};

use ndarray::{ArrayView2, ArrayViewMut2};
use wcflow_core::prelude::*;
use wcflow_core::{c32, c64};

/// A real or complex number of single or double precision.
pub trait Scalar: Element + Add<Output = Self> + Mul<Output = Self> + AddAssign {
    /// The nearest value; a real type drops the imaginary part.
    fn narrow(z: c64) -> Self;
    /// The same value.
    fn widen(self) -> c64;
}

macro_rules! scalars {
    ($($type:ty: |$z:ident| $narrow:expr, |$x:ident| $widen:expr;)*) => {$(
        impl Scalar for $type {
            #[inline(always)]
            fn narrow($z: c64) -> Self { $narrow }
            #[inline(always)]
            fn widen(self) -> c64 { let $x = self; $widen }
        }
    )*};
}

scalars! {
    f32: |z| z.re as f32, |x| f64::from(x).into();
    f64: |z| z.re, |x| x.into();
    c32: |z| c32::new(z.re as f32, z.im as f32), |x| c64::new(x.re.into(), x.im.into());
    c64: |z| z, |x| x;
}

/// Like [`wcflow_core::with_real!`], for the [`Scalar`] types.
#[macro_export]
macro_rules! with_scalar {
    ($dtype:expr, $T:ident => $body:expr) => {
        wcflow_core::with_types!($dtype, $T => $body, "float32, float64, complex64 or complex128";
            F32 f32, F64 f64, C32 wcflow_core::c32, C64 wcflow_core::c64)
    };
}

/// Refuses an array whose type is not a [`Scalar`].
pub fn require_scalar(name: &str, dtype: DType) -> Result<()> {
    ensure!(
        matches!(dtype, DType::F32 | DType::F64 | DType::C32 | DType::C64),
        "{name} is {dtype}; expected float32, float64, complex64 or complex128"
    );
    Ok(())
}

/// The variations of [`matmul`].
#[derive(Clone, Copy, Default)]
pub struct Product {
    /// Add the product to what the output holds.
    pub add: bool,
    /// Conjugate the right factor.
    pub conjugate: bool,
}

/// Writes `a` times `b` to `out`, on the calling thread.
///
/// # Panics
/// If the shapes do not fit.
pub fn matmul<T: Scalar>(
    a: ArrayView2<T>,
    b: ArrayView2<T>,
    mut out: ArrayViewMut2<T>,
    how: Product,
) {
    let (m, k) = a.dim();
    let n = b.ncols();
    let one = T::narrow(1.0.into());
    assert!(b.nrows() == k && out.dim() == (m, n), "the matrices' shapes do not fit");
    let steps = |strides: &[isize]| (strides[0], strides[1]);
    let at = steps(a.strides());
    let bt = steps(b.strides());
    let to = steps(out.strides());
    // SAFETY: each pointer comes with its own view's shape and strides, and `out` is exclusive.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k,
            out.as_mut_ptr(), to.1, to.0, how.add,
            a.as_ptr(), at.1, at.0,
            b.as_ptr(), bt.1, bt.0,
            one, one, false, false, how.conjugate, gemm::Parallelism::None,
        )
    };
}

/// Adds to `total`, in order, what `work` adds to a zeroed array for each of `pieces` pieces.
///
/// As many pieces run at once as `scratch` has members.
pub fn sum_in_order<T: Scalar, S: Send>(
    total: &mut [T],
    pieces: usize,
    scratch: &mut [S],
    cx: &Context,
    work: impl Fn(usize, &mut S, &mut [T]) + Sync,
) {
    sum_in_rounds(total, [pieces, scratch.len()], scratch, cx, work);
}

/// Like [`sum_in_order`], with arrays for a `round` of pieces. Threads wait for each other only
/// at a round's end. The sum does not depend on `round`.
pub fn sum_in_rounds<T: Scalar, S: Send>(
    total: &mut [T],
    [pieces, round]: [usize; 2],
    scratch: &mut [S],
    cx: &Context,
    work: impl Fn(usize, &mut S, &mut [T]) + Sync,
) {
    let len = total.len();
    let mut parts = vec![Vec::new(); round];
    for first in (0..pieces).step_by(round) {
        cx.for_each_with(scratch, (first..pieces).zip(&mut parts), |scratch, (piece, part)| {
            part.clear();
            part.resize(len, T::default());
            work(piece, scratch, part);
        });
        for part in parts.iter().take(pieces - first) {
            total.iter_mut().zip(part).for_each(|(sum, &x)| *sum += x);
        }
    }
}
