//! The order in which the kernels visit the targets.
//!
//! A *group* is a vector of neighbours along a line of the image, and a *column* is some groups
//! above one another, which share most of their samples. A thread takes a few columns at a time.

use fearless_simd::prelude::*;

use super::geometry::{Geometry, Terms};
use super::group::Group;
use crate::lanes::{Arithmetic, Lanes};

/// The most groups in a column.
pub const TALL: usize = 16;

/// All groups, in bands that are consecutive in the image.
pub struct Order {
    pub groups: Vec<Group>,
    /// The targets of each band but the last.
    pub band_targets: usize,
    /// The groups of each band but the last.
    pub band_groups: usize,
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
            return Self { groups, band_targets: lanes * line, band_groups: line };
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
        Self { groups, band_targets: TALL * line, band_groups: TALL * line.div_ceil(lanes) }
    }
}

/// What a column's terms share between all channels.
pub struct Column<S: Simd, T: Arithmetic> {
    /// The coordinates of each group.
    pub places: Vec<[Lanes<S, T>; 3]>,
    /// The staged channels that may see it, rising.
    pub channels: Vec<usize>,
    pub terms: Terms<S, T>,
}
