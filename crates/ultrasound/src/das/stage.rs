//! What the kernels read.

use std::ops::Range;

use fearless_simd::prelude::*;

use super::geometry::{Bounds, Geometry, TimeLimits};
use super::group::Group;
use super::tiles::Column;
use crate::lanes::{Arithmetic, splat};

/// A block of channels, ready for a kernel.
pub struct Stage<'a, T> {
    pub geometry: &'a Geometry<'a, T>,
    /// `(channel, part, row)` for one frame, else `(channel, row, part, frame)`.
    pub data: &'a [T],
    pub channels: Range<usize>,
    /// The staged samples of each event.
    pub reach: Range<usize>,
    /// Rows per event.
    pub stride: usize,
    /// Rows per channel.
    pub rows: usize,
    /// Places for frames; 1 for the kernel that works across targets.
    pub width: usize,
}

impl<T: Arithmetic> Stage<'_, T> {
    /// The times between which a term has both its samples.
    #[inline(always)]
    pub fn limits<S: Simd>(&self, simd: S) -> TimeLimits<S, T> {
        TimeLimits {
            start: splat(simd, T::of(self.reach.start as f64)),
            end: splat(simd, T::of((self.reach.end - 1) as f64)),
        }
    }

    /// Nothing if no staged channel sees it.
    #[inline(always)]
    pub fn column<S: Simd>(&self, simd: S, groups: &[Group]) -> Option<Column<S, T>> {
        let geometry = self.geometry;
        let mut places = Vec::with_capacity(groups.len());
        for group in groups {
            places.push(geometry.place(simd, group));
        }
        let channels = geometry.seeing(&Bounds::of::<S, T>(simd, &places), self.channels.clone());
        if channels.is_empty() {
            return None;
        }
        let terms = geometry.transmit(simd, groups, self.reach.start, self.stride, self.width == 1);
        Some(Column { places, channels, terms })
    }
}
