//! Where a block lies in its array.

/// Where a block belongs in a larger array.
///
/// An array too large for memory flows as blocks. Rows 100 to 199 of 6,840 have
/// `Place { axis: 0, start: 100, total: 6840 }`. Sinks use it to put each block back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// The axis that the array is cut along.
    pub axis: usize,
    /// The block's first index on that axis.
    pub start: usize,
    /// The length of that axis in the whole array.
    pub total: usize,
}
