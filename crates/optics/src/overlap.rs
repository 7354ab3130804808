//! The Overlap node and what it gives.

use wcflow_core::Data;
use wcflow_core::prelude::*;

use crate::field_set::FieldSet;
use crate::plan::Plan;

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

/// The result of [`Overlap`].
#[derive(Clone)]
pub struct Overlaps {
    /// complex128: extra axes, frequencies, left modes, right modes.
    pub values: Tensor,
    /// What the axes stand for.
    pub labels: Labels,
}

impl Data for Overlaps {
    const KIND: &str = "table of overlaps";

    fn tensors_mut(&mut self) -> &mut [Tensor] {
        std::slice::from_mut(&mut self.values)
    }

    fn bytes(&self) -> usize {
        self.values.size()
    }
}

impl Overlap {
    /// The overlaps of two sets on the host.
    pub fn integrate(&self, left: &FieldSet, right: &FieldSet, cx: &Context) -> Result<Overlaps> {
        self.check()?;
        let plan = Plan::new(self, [left, right], cx)?;
        let values = crate::product::integrate(&plan, self.block_bytes, cx)?.into();
        Ok(Overlaps { values, labels: plan.labels })
    }
}

impl Join for Overlap {
    type In = FieldSet;
    type Out = Overlaps;

    fn check(&self) -> Result<()> {
        let bytes = self.block_bytes;
        ensure!(bytes >= 1 << 16, "key \"block_bytes\" is {bytes}; expected at least 65536");
        Ok(())
    }

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, sets: Vec<FieldSet>, cx: &Context) -> Result<Overlaps> {
        let overlaps = self.integrate(&sets[0], &sets[1], cx);
        // Unmapping large files takes a while.
        cx.for_each(sets, drop);
        overlaps
    }
}
