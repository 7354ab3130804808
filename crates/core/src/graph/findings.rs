//! What checking a graph has found.

/// Each is a whole message.
#[derive(Default)]
pub(super) struct Findings {
    /// Why the graph cannot run.
    pub faults: Vec<String>,
    /// What only a strict run refuses.
    pub warnings: Vec<String>,
    /// Values that seem to be in the wrong unit.
    pub doubts: Vec<String>,
}
