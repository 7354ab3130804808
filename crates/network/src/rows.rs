//! The rows of an image that are in memory.
//!
//! A row is `(panel, column, channel)`. A *panel* is as many channels as fill two SIMD vectors.

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::{Buffer, with_simd};

use crate::layer::Shape;

/// The numbers in a cache line.
pub const LINE: usize = 16;

/// The channels of a panel on this processor.
pub fn panel() -> usize {
    fn of<S: Simd>(_: S) -> usize {
        2 * S::f32s::LEN
    }
    with_simd!(simd => of(simd))
}

/// The least bytes that are taken at once for rows. So much comes in huge pages, and is recycled.
const SLAB_BYTES: usize = 4 << 20;

/// Numbers that start on a cache line. Their first values are unspecified.
pub struct Floats {
    start: NonNull<f32>,
    len: usize,
    /// What they are a part of. No two parts overlap.
    _slab: Arc<Buffer>,
}

// SAFETY: it owns its numbers, like a `Box<[f32]>`.
unsafe impl Send for Floats {}
// SAFETY: as above.
unsafe impl Sync for Floats {}

impl Floats {
    fn several(len: usize, count: usize) -> Result<Vec<Self>> {
        let pitch = len.next_multiple_of(LINE);
        let mut slab = Buffer::new(Array::size_of(DType::F32, &[count, pitch])?)?;
        let first = NonNull::from(&mut slab[..]).cast::<f32>();
        let slab = Arc::new(slab);
        let part = |index| {
            // SAFETY: each start lies within the slab, whose bytes do not move with it.
            let start = unsafe { first.add(index * pitch) };
            Self { start, len, _slab: slab.clone() }
        };
        Ok((0..count).map(part).collect())
    }

    pub fn new(len: usize) -> Result<Self> {
        Ok(Self::several(len, 1)?.remove(0))
    }

    /// One or more rows of this length.
    pub fn rows(len: usize, most: usize) -> Result<Vec<Self>> {
        Self::several(len, (SLAB_BYTES / size_of::<f32>() / len).clamp(1, most))
    }
}

impl std::ops::Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the slab is aligned and initialised, and nothing else reaches this part of it.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl std::ops::DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

/// A run of an image's rows.
pub struct Rows {
    pub shape: Shape,
    /// The number of the first that is held.
    pub first: usize,
    pub held: VecDeque<Floats>,
}

impl Shape {
    pub(crate) fn panels(self) -> usize {
        self.channels.div_ceil(panel())
    }

    /// The numbers of one panel of one row.
    pub(crate) fn line_len(self) -> usize {
        self.width * panel()
    }
}

impl Rows {
    /// The rows that have been made so far.
    pub fn end(&self) -> usize {
        self.first + self.held.len()
    }

    /// A row that is held; `None` beyond the image.
    #[inline(always)]
    pub fn get(&self, row: isize) -> Option<&[f32]> {
        let row = usize::try_from(row).ok().filter(|&row| row < self.shape.height)?;
        Some(&self.held[row - self.first])
    }

    /// One panel of a row that is held.
    #[inline(always)]
    pub fn line(&self, row: usize, panel: usize) -> &[f32] {
        let len = self.shape.line_len();
        &self.held[row - self.first][panel * len..][..len]
    }
}
