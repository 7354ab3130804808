//! The keys of the Overlap node.

use wcflow_core::prelude::*;

/// The type of the products.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// float32 if either set is complex64, else float64. Totals are float64.
    Auto,
    /// Always float64.
    Double,
}

/// The overlap integral of every field of the left set with every field of the right one, on the
/// left set's grid.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Overlap {
    /// Whether the left fields are conjugated.
    pub conjugate: bool,
    /// Whether both E×H and H×E are integrated, or E×H alone.
    pub bidirectional: bool,
    /// Whether Yee integration stops at the left monitor's bounds.
    pub truncate_to_monitor_bounds: bool,
    /// `auto` or `double`.
    pub precision: Precision,
    /// The most scratch memory per thread; at least 65536.
    pub block_bytes: usize,
}

impl Default for Overlap {
    fn default() -> Self {
        Self {
            conjugate: true,
            bidirectional: true,
            truncate_to_monitor_bounds: false,
            precision: Precision::Auto,
            block_bytes: 8 << 20,
        }
    }
}
