//! Overlap.

mod chain;
mod fused;

pub(super) use fused::FAMILY;
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_optics::dot;
use wcflow_optics::field_set::FieldSet;
use wcflow_optics::overlap::{self, Overlaps};
use wcflow_optics::plan::{Plan, Side};

use crate::fused::or_chain;
use crate::{dims, unwrap, upload, wrap};

/// The chain's least scratch on a GPU. With less it would wait for its launches.
const GPU_BLOCK_BYTES: usize = 256 << 20;

/// The host's node, for sets whose fields are on a device.
#[derive(Deserialize)]
#[serde(transparent)]
pub struct Overlap(pub overlap::Overlap);

/// The corrections of E (0) or H (1), by slice and then by mode.
fn corrections(side: &Side, field: usize, slices: usize) -> impl Iterator<Item = c64> {
    (0..slices * side.modes).map(move |i| side.factor(field, i / side.modes, i % side.modes))
}

impl Join for Overlap {
    type In = FieldSet;
    type Out = Overlaps;

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, sets: Vec<FieldSet>, cx: &Context) -> Result<Overlaps> {
        let plan = Plan::new(&self.0, [&sets[0], &sets[1]], cx)?;
        let least = if cx.device().is_gpu() { GPU_BLOCK_BYTES } else { 0 };
        let mut sums = or_chain(
            Some(&fused::variant(&plan)),
            cx,
            |program| fused::integrate(program, &plan, cx),
            || chain::integrate(&plan, self.0.block_bytes.max(least), cx),
        )?;
        if plan.mirrored {
            sums =
                sums.f_add(&if plan.sides[0].conjugate { sums.f_mh()? } else { sums.f_mt()? })?;
        }
        let values = sums.f_mul_scalar_(plan.scale)?.f_reshape(dims(&plan.shape))?;
        Ok(Overlaps { values: wrap(values, DType::C64, cx.device())?.into(), labels: plan.labels })
    }
}

/// ModeDot, likewise.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct ModeDot(Overlap);

impl Join for ModeDot {
    type In = FieldSet;
    type Out = Overlaps;

    fn inputs(&self) -> usize {
        self.0.inputs()
    }

    fn join(&mut self, sets: Vec<FieldSet>, cx: &Context) -> Result<Overlaps> {
        let all = self.0.join(dot::spread(sets), cx)?;
        let dot::Pairs { places, matrix_len, shape, labels } = dot::Pairs::of(&all)?;
        let places = upload(&Array::from_slice(&[places.len()], &places)?, cx.device())?;
        let values =
            unwrap(&all.values)?.f_reshape([-1, matrix_len as i64])?.f_index_select(1, &places)?;
        Ok(Overlaps {
            values: wrap(values.f_reshape(dims(&shape))?, DType::C64, cx.device())?.into(),
            labels,
        })
    }
}
