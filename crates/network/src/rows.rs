//! The rows of an image that are in memory.
//!
//! A row is `(panel, column, channel)`. A *panel* is as many channels as fill two SIMD vectors.

use std::collections::VecDeque;

use fearless_simd::prelude::*;
use wcflow_core::prelude::*;
use wcflow_core::{Buffer, with_simd};

use crate::layer::Shape;

/// The channels of a panel on this processor.
pub fn panel() -> usize {
    fn of<S: Simd>(_: S) -> usize {
        2 * S::f32s::LEN
    }
    with_simd!(simd => of(simd))
}

/// Numbers that start on a cache line.
pub struct Floats(Buffer);

impl Floats {
    /// Their values are unspecified.
    pub fn new(len: usize) -> Result<Self> {
        Buffer::new(len * size_of::<f32>()).map(Self)
    }
}

impl std::ops::Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

impl std::ops::DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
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
