//! The Overlap node and what it gives.

use wcflow_core::Data;
use wcflow_core::prelude::*;

use crate::field_set::FieldSet;
pub use crate::keys::{Overlap, Precision};
pub use crate::labels::Labels;
use crate::plan::Plan;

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
