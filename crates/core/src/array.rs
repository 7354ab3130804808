//! Arrays in host memory.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context as _, Result, anyhow, ensure};
use ndarray::{ArrayView, ArrayViewD, ArrayViewMutD, Dimension};

use crate::{Buffer, Context, DType, Element, Memory, Real, c32, c64, vectorized, with_real};

/// A row-major array on the host. Clones share their elements, which are copied on write.
#[derive(Clone)]
pub struct Array {
    dtype: DType,
    shape: Vec<usize>,
    memory: Arc<dyn Memory>,
    range: Range<usize>,
}

/// The axis that `dim` names among `rank` axes; a negative one counts from the end.
pub fn axis_index(dim: i64, rank: usize) -> Result<usize> {
    let axis = if dim < 0 { dim + rank as i64 } else { dim };
    ensure!((0..rank as i64).contains(&axis), "axis {dim} is out of range for {rank} axes");
    Ok(axis as usize)
}

impl Array {
    /// The most axes that an array may have.
    pub const MAX_RANK: usize = 32;

    /// The size in bytes of such an array, if one can exist.
    pub fn size_of(dtype: DType, shape: &[usize]) -> Result<usize> {
        let rank = shape.len();
        ensure!(rank <= Self::MAX_RANK, "{rank} axes are more than the limit, {}", Self::MAX_RANK);
        // Empty axes are left out, so that no partial product overflows either.
        let bound = shape.iter().try_fold(dtype.size(), |size, &n| size.checked_mul(n.max(1)));
        let bound = bound.filter(|&size| isize::try_from(size).is_ok());
        let bound = bound.with_context(|| format!("an array of shape {shape:?} is too large"))?;
        Ok(if shape.contains(&0) { 0 } else { bound })
    }

    /// An array of unspecified content, for a kernel to fill.
    pub fn blank(dtype: DType, shape: &[usize]) -> Result<Self> {
        let buffer = Buffer::new(Self::size_of(dtype, shape)?)
            .with_context(|| format!("a {dtype} array of shape {shape:?}"))?;
        Self::from_memory(dtype, shape, buffer, 0)
    }

    /// An array of zeros.
    pub fn zeros(dtype: DType, shape: &[usize]) -> Result<Self> {
        let mut array = Self::blank(dtype, shape)?;
        array.bytes_mut()?.fill(0);
        Ok(array)
    }

    /// A copy of `values`.
    pub fn from_slice<T: Element>(shape: &[usize], values: &[T]) -> Result<Self> {
        let mut array = Self::blank(T::DTYPE, shape)?;
        ensure!(array.len() == values.len(), "{} values do not fill {shape:?}", values.len());
        array.make_mut()?.copy_from_slice(values);
        Ok(array)
    }

    /// The array that starts `offset` bytes into `memory`; copied only if it is misaligned.
    pub fn from_memory(
        dtype: DType,
        shape: &[usize],
        memory: impl Memory + 'static,
        offset: usize,
    ) -> Result<Self> {
        let size = Self::size_of(dtype, shape)?;
        let there = memory.bytes().len().saturating_sub(offset);
        ensure!(
            size <= there && offset <= memory.bytes().len(),
            "a {dtype} array of shape {shape:?} needs {size} bytes, but there are only {there}"
        );
        let range = offset..offset + size;
        let mut array = Self { dtype, shape: shape.to_vec(), memory: Arc::new(memory), range };
        if !array.bytes().as_ptr().addr().is_multiple_of(dtype.alignment()) {
            array.unshare()?;
        }
        Ok(array)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.range.len() / self.dtype.size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.memory.bytes()[self.range.clone()]
    }

    /// Whether changing the array would first copy it.
    pub fn is_shared(&mut self) -> bool {
        Arc::get_mut(&mut self.memory).is_none_or(|memory| memory.bytes_mut().is_none())
    }

    /// The elements' bytes for changing, copied first if they are shared.
    pub fn bytes_mut(&mut self) -> Result<&mut [u8]> {
        if self.is_shared() {
            self.unshare()?;
        }
        let bytes = Arc::get_mut(&mut self.memory).and_then(|memory| memory.bytes_mut());
        Ok(&mut bytes.expect("the array has just been unshared")[self.range.clone()])
    }

    fn unshare(&mut self) -> Result<()> {
        let mut copy = Buffer::new(self.range.len())?;
        copy.copy_from_slice(self.bytes());
        self.range = 0..copy.len();
        self.memory = Arc::new(copy);
        Ok(())
    }

    fn expect<T: Element>(&self) -> Result<()> {
        ensure!(self.dtype == T::DTYPE, "the array is {}; expected {}", self.dtype, T::DTYPE);
        Ok(())
    }

    /// The elements.
    pub fn as_slice<T: Element>(&self) -> Result<&[T]> {
        self.expect::<T>()?;
        Ok(bytemuck::cast_slice(self.bytes()))
    }

    /// The elements for changing, copied first if they are shared.
    pub fn make_mut<T: Element>(&mut self) -> Result<&mut [T]> {
        self.expect::<T>()?;
        Ok(bytemuck::cast_slice_mut(self.bytes_mut()?))
    }

    /// An `ndarray` view with the number of axes of `D`.
    pub fn view<T: Element, D: Dimension>(&self) -> Result<ArrayView<'_, T, D>> {
        let view = ArrayViewD::from_shape(self.shape(), self.as_slice()?)?;
        view.into_dimensionality().map_err(|_| {
            anyhow!("the array has shape {:?}; expected {} axes", self.shape, D::NDIM.unwrap_or(0))
        })
    }

    /// An `ndarray` view for changing.
    pub fn view_mut<T: Element>(&mut self) -> Result<ArrayViewMutD<'_, T>> {
        let shape = self.shape.clone();
        Ok(ArrayViewMutD::from_shape(shape, self.make_mut()?)?)
    }

    /// The same elements under another shape.
    pub fn reshape(self, shape: &[usize]) -> Result<Self> {
        let dtype = self.dtype;
        self.reinterpret(dtype, shape)
    }

    /// The same bytes under another type and shape.
    pub fn reinterpret(mut self, dtype: DType, shape: &[usize]) -> Result<Self> {
        let fits = Self::size_of(dtype, shape)? == self.range.len();
        ensure!(fits, "cannot give an array of shape {:?} the shape {shape:?}", self.shape);
        if !self.bytes().as_ptr().addr().is_multiple_of(dtype.alignment()) {
            self.unshare()?;
        }
        Ok(Self { dtype, shape: shape.to_vec(), ..self })
    }

    /// A range of the first axis, sharing its elements.
    pub fn rows(&self, rows: Range<usize>) -> Result<Self> {
        let inside = self.shape.first().is_some_and(|&n| rows.start <= rows.end && rows.end <= n);
        ensure!(inside, "an array of shape {:?} has no rows {rows:?}", self.shape);
        let mut part = self.clone();
        let row = Self::size_of(self.dtype, &self.shape[1..])?;
        part.shape[0] = rows.len();
        part.range = self.range.start + rows.start * row..self.range.start + rows.end * row;
        Ok(part)
    }

    /// Converts the elements; see [`Real::cast`]. A complex array converts only to complex.
    pub fn cast(self, dtype: DType, cx: &Context) -> Result<Self> {
        match (self.dtype, dtype) {
            (from, to) if from == to => Ok(self),
            (DType::C32, DType::C64) => self.map(cx, |z: c32| c64::new(z.re.into(), z.im.into())),
            (DType::C64, DType::C32) => self.map(cx, |z: c64| c32::new(z.re as f32, z.im as f32)),
            (_, DType::C32) => self.cast(DType::F32, cx)?.map(cx, |x: f32| c32::from(x)),
            (_, DType::C64) => self.cast(DType::F64, cx)?.map(cx, |x: f64| c64::from(x)),
            (from, to) => with_real!(from, A => with_real!(to, B => self.map(cx, A::cast::<B>))),
        }
    }

    /// A new array of `f` of each element, computed in parallel.
    pub fn map<A: Element, B: Element>(
        &self,
        cx: &Context,
        f: impl Fn(A) -> B + Sync,
    ) -> Result<Self> {
        let mut out = Self::blank(B::DTYPE, &self.shape)?;
        let input = self.as_slice::<A>()?;
        cx.for_chunks(out.make_mut::<B>()?, 1, |start, out| {
            vectorized(
                #[inline(always)]
                || out.iter_mut().zip(&input[start..]).for_each(|(y, &x)| *y = f(x)),
            )
        });
        Ok(out)
    }
}

impl PartialEq for Array {
    /// Equal type, shape and bits.
    fn eq(&self, other: &Self) -> bool {
        self.dtype == other.dtype && self.shape == other.shape && self.bytes() == other.bytes()
    }
}

impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Array({}, {:?})", self.dtype, self.shape)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_array_is_copied_on_write_and_an_owned_one_is_not() {
        let first = Array::from_slice(&[2, 2], &[1i32, 2, 3, 4]).unwrap();
        let mut second = first.rows(1..2).unwrap();
        second.make_mut::<i32>().unwrap()[0] = 9;
        assert_eq!(first.as_slice::<i32>().unwrap(), [1, 2, 3, 4]);
        assert_eq!(second.as_slice::<i32>().unwrap(), [9, 4]);
        let address = second.bytes().as_ptr();
        assert_eq!(second.bytes_mut().unwrap().as_ptr(), address);
    }

    #[test]
    fn misaligned_memory_is_realigned() {
        let mut buffer = Buffer::new(9).unwrap();
        buffer[1..].copy_from_slice(&2.5f64.to_ne_bytes());
        let array = Array::from_memory(DType::F64, &[], buffer, 1).unwrap();
        assert_eq!(array.as_slice::<f64>().unwrap(), [2.5]);
    }

    #[test]
    fn overflowing_shapes_are_refused_even_when_empty() {
        assert!(Array::blank(DType::F32, &[0, 1 << 40, 1 << 40]).is_err());
        assert!(Array::blank(DType::F32, &[0, 1 << 20]).unwrap().is_empty());
    }
}
