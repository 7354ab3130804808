//! What readers do with the numbers that they have read.

use wcflow_core::prelude::*;
use wcflow_core::{c32, c64, f16, vectorized};

fn interleave<T: Real>(
    real: Array,
    imaginary: Array,
    out: &mut [[T; 2]],
    cx: &Context,
) -> Result<()> {
    let real = real.cast(T::DTYPE, cx)?;
    let imaginary = imaginary.cast(T::DTYPE, cx)?;
    let real = real.as_slice::<T>()?;
    let imaginary = imaginary.as_slice::<T>()?;
    cx.for_chunks(out, 1, |first, out| {
        let parts = real[first..].iter().zip(&imaginary[first..]);
        out.iter_mut().zip(parts).for_each(|(z, (&re, &im))| *z = [re, im]);
    });
    Ok(())
}

/// The array of these parts, as complex64 or complex128.
pub fn complex(real: Array, imaginary: Array, dtype: DType, cx: &Context) -> Result<Array> {
    ensure!(
        real.shape() == imaginary.shape(),
        "the real part has shape {:?}, and the imaginary part {:?}",
        real.shape(),
        imaginary.shape()
    );
    let mut out = Array::blank(dtype, real.shape())?;
    match dtype {
        DType::C32 => interleave::<f32>(
            real,
            imaginary,
            bytemuck::cast_slice_mut(out.make_mut::<c32>()?),
            cx,
        )?,
        _ => interleave::<f64>(
            real,
            imaginary,
            bytemuck::cast_slice_mut(out.make_mut::<c64>()?),
            cx,
        )?,
    }
    Ok(out)
}

/// An element that is NaN or infinite.
pub struct NotFinite {
    /// Its place on each axis.
    pub index: Vec<usize>,
    /// Its value, or that of one of its parts.
    pub value: f64,
}

impl NotFinite {
    /// The first in an array.
    pub fn find(array: &Array, cx: &Context) -> Option<Self> {
        fn first<T: Real>(
            array: &Array,
            is_finite: impl Fn(T) -> bool + Sync,
            cx: &Context,
        ) -> Option<(usize, f64)> {
            const PIECE: usize = 1 << 16;
            let numbers: &[T] = bytemuck::cast_slice(array.bytes());
            let found = cx.collect(numbers.chunks(PIECE).enumerate(), |(piece, numbers)| {
                // Unlike a search, this loop is vectorised.
                let is_clean = vectorized(
                    #[inline(always)]
                    || numbers.iter().fold(true, |all, &x| all & is_finite(x)),
                );
                let at = if is_clean { None } else { numbers.iter().position(|&x| !is_finite(x)) }?;
                Some(((piece * PIECE + at) * size_of::<T>(), numbers[at].cast()))
            });
            found.into_iter().flatten().next()
        }
        let (byte, value) = match array.dtype() {
            _ if array.is_empty() => None,
            DType::F16 => first(array, f16::is_finite, cx),
            DType::F32 | DType::C32 => first(array, f32::is_finite, cx),
            DType::F64 | DType::C64 => first(array, f64::is_finite, cx),
            _ => None,
        }?;
        let at = byte / array.dtype().size();
        let strides = crate::hdf5::slab::strides(array.shape());
        let index = strides.iter().zip(array.shape()).map(|(stride, len)| at / stride % len);
        Some(Self { index: index.collect(), value })
    }
}
