//! What the axes of a result stand for.

/// The axes of an array of overlaps.
#[derive(Clone)]
pub struct Labels {
    /// Their names.
    pub dims: Vec<String>,
    /// The common frequencies.
    pub f: Vec<f64>,
    /// The left and the right set's mode labels, where it has modes.
    pub modes: [Option<Vec<i64>>; 2],
}
