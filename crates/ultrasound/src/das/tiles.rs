//! The order in which the kernels visit the targets.
//!
//! A *group* is a vector of neighbours along a line of the image, and a *column* is some groups
//! above one another, which share most of their samples. A thread takes a few columns at a time.

use fearless_simd::prelude::*;

use super::geometry::{Geometry, Transmit};
use crate::lanes::{Arithmetic, Lanes, MOST, load};

/// The most groups in a column.
pub const TALL: usize = 16;

/// The targets in the lanes of one vector.
#[derive(Clone, Copy)]
pub struct Group {
    pub first: usize,
    pub step: usize,
    /// The lanes that have a target of their own.
    pub count: usize,
}

impl Group {
    /// Spare lanes repeat the last target.
    #[inline(always)]
    pub fn target(&self, lane: usize) -> usize {
        self.first + lane.min(self.count - 1) * self.step
    }

    /// Its values, from one for each target.
    #[inline(always)]
    pub fn load<S: Simd, T: Arithmetic>(&self, simd: S, values: &[T]) -> Lanes<S, T> {
        match self.step == 1 && self.count == Lanes::<S, T>::LEN {
            true => load(simd, values, self.first),
            false => load(simd, &self.gather(|target| values[target]), 0),
        }
    }

    /// A value for each lane. Inlined, it would make the compiler split whole vectors too.
    #[inline(never)]
    pub fn gather<T>(&self, value: impl Fn(usize) -> T) -> [T; MOST] {
        std::array::from_fn(|lane| value(self.target(lane)))
    }
}

/// All groups, in bands that are consecutive in the image.
pub struct Order {
    pub groups: Vec<Group>,
    /// The targets and the groups of each band but the last.
    pub band: [usize; 2],
}

impl Order {
    /// For an image whose lines have `line` targets. Lanes run along the lines, or across them if
    /// delays change more slowly that way.
    pub fn new<T: Arithmetic>(geometry: &Geometry<T>, line: usize, lanes: usize) -> Self {
        let targets = geometry.dstpos.len();
        let lines = targets / line;
        let middle = targets / line / 2 * line + line / 2;
        let slope = |step| geometry.slope(middle - step, middle);
        let mut groups = Vec::with_capacity(targets / lanes);
        if lines >= lanes && line > 1 && 1.5 * slope(line) < slope(1) {
            for top in (0..lines).step_by(lanes) {
                let firsts = top * line..(top + 1) * line;
                let count = lanes.min(lines - top);
                groups.extend(firsts.map(|first| Group { first, step: line, count }));
            }
            return Self { groups, band: [lanes * line, line] };
        }
        // Lines that would leave many lanes spare are run together.
        let is_wasteful = 4 * line.next_multiple_of(lanes) > 5 * line;
        let line = if is_wasteful || lines == 1 { lanes } else { line };
        for top in (0..targets).step_by(TALL * line) {
            for left in (0..line).step_by(lanes) {
                let firsts = (top + left..targets).step_by(line).take(TALL);
                let count = |first| lanes.min(line - left).min(targets - first);
                groups.extend(firsts.map(|first| Group { first, step: 1, count: count(first) }));
            }
        }
        Self { groups, band: [TALL * line, TALL * line.div_ceil(lanes)] }
    }
}

/// What a column's terms share between all channels.
pub struct Column<S: Simd, T: Arithmetic> {
    /// The coordinates of each group.
    pub places: Vec<[Lanes<S, T>; 3]>,
    /// The staged channels that may see it, rising.
    pub channels: Vec<usize>,
    /// By group, then by term.
    pub terms: Vec<Transmit<S, T>>,
}
