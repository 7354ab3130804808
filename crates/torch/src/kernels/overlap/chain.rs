//! Overlap: blocks of grid points are gathered through the host's tables and multiplied.

use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_optics::plan::{Plan, Side, Taps};

use super::corrections;
use crate::kernels::blocks::blocks;
use crate::{dims, kind, unwrap, upload};

/// The most points that are summed in float32.
const MAX_SINGLE: usize = 1 << 13;

/// One of the two taps of every node on an axis: the stored indices and their weights.
type Column = [tch::Tensor; 2];

/// The taps that some node uses; without resampling there is one.
fn columns(table: &[Taps], real: DType, cx: &Context) -> Result<Vec<Column>> {
    let column = |tap: usize| {
        let (indices, weights): (Vec<_>, Vec<_>) =
            table.iter().map(|taps| (taps[tap].0 as i64, taps[tap].1)).unzip();
        let weights = Array::from_slice(&[table.len()], &weights)?.cast(real, cx)?;
        Ok([
            upload(&Array::from_slice(&[table.len()], &indices)?, cx.device())?,
            upload(&weights, cx.device())?,
        ])
    };
    (0..2)
        .filter(|&tap| tap == 0 || table.iter().any(|taps| taps[tap].1 != 0.0))
        .map(column)
        .collect()
}

/// One component of one set.
struct Operand<'a> {
    side: &'a Side<'a>,
    component: usize,
    flat: tch::Tensor,
    columns: [Vec<Column>; 2],
    kind: Kind,
}

impl<'a> Operand<'a> {
    fn new(side: &'a Side<'a>, component: usize, single: bool, cx: &Context) -> Result<Self> {
        let (real, complex) =
            if single { (DType::F32, DType::C32) } else { (DType::F64, DType::C64) };
        let [u, v] = &side.tables[component];
        let flat = unwrap(&side.fields[component])?.f_reshape([-1])?;
        let columns = [columns(u, real, cx)?, columns(v, real, cx)?];
        Ok(Self { side, component, flat, columns, kind: kind(complex) })
    }

    /// A box of nodes as `(point, mode)`, weighted.
    fn block(&self, slice: usize, [(u, nu), (v, nv)]: [(i64, i64); 2]) -> Result<tch::Tensor> {
        let (shape, strides): (Vec<_>, Vec<_>) = self.side.axes(self.component).into_iter().unzip();
        let start = self.side.start(self.component, slice) as i64;
        let field = self.flat.f_as_strided(dims(&shape), dims(&strides), start)?;
        let mut total = None::<tch::Tensor>;
        for [rows, a] in &self.columns[0] {
            for [places, b] in &self.columns[1] {
                let at = [
                    Some(rows.f_narrow(0, u, nu)?.f_unsqueeze(1)?),
                    Some(places.f_narrow(0, v, nv)?),
                ];
                let weight =
                    a.f_narrow(0, u, nu)?.f_outer(&b.f_narrow(0, v, nv)?)?.f_unsqueeze(2)?;
                let part = field
                    .f_index(&at)?
                    .f_to_kind(self.kind)?
                    .f_mul_(&weight)?
                    .f_masked_fill_(&weight.f_eq(0)?, 0)?;
                total = Some(if let Some(mut total) = total { total.f_add_(&part)? } else { part });
            }
        }
        Ok(total.context("an axis has no taps")?.f_reshape([nu * nv, -1])?)
    }
}

/// The corrections of E (0) or H (1) as `(slice, mode)`.
fn factors(side: &Side, field: usize, slices: usize, cx: &Context) -> Result<tch::Tensor> {
    let all: Vec<_> = corrections(side, field, slices).collect();
    upload(&Array::from_slice(&[slices, side.modes], &all)?, cx.device())
}

/// The sums as (slice, left mode, right mode), with `budget` bytes of scratch.
pub(super) fn integrate(plan: &Plan, budget: usize, cx: &Context) -> Result<tch::Tensor> {
    let [left, right] = &plan.sides;
    let [rows, line] = plan.nodes();
    // A total, a gathered part and its converted copy exist at once.
    let points = (budget / (48 * (left.modes + right.modes))).max(1);
    let points = if plan.single { points.min(MAX_SINGLE) } else { points };
    let device = unwrap(&left.fields[0])?.device();
    let out = tch::Tensor::f_zeros(
        dims(&[plan.slices, left.modes, right.modes]),
        (Kind::ComplexDouble, device),
    )?;
    for component in 0..2 * plan.halves {
        let a = Operand::new(left, component, plan.single, cx)?;
        let b = Operand::new(right, 3 - component, plan.single, cx)?;
        let half = component / 2;
        let down = factors(left, half, plan.slices, cx)?;
        let across = factors(right, 1 - half, plan.slices, cx)?;
        for (slice, index) in (0..plan.slices).zip(0..) {
            let mut sum = out.f_get(index)?.f_zeros_like()?;
            for nodes in
                blocks(rows, points / line).flat_map(|u| blocks(line, points).map(move |v| [u, v]))
            {
                let block = a.block(slice, nodes)?;
                let block = if left.conjugate { block.f_mh()? } else { block.f_mt()? };
                sum = sum.f_add_(&block.f_matmul(&b.block(slice, nodes)?)?)?;
            }
            let corrected =
                sum.f_mul_(&down.f_get(index)?.f_unsqueeze(1)?)?.f_mul_(&across.f_get(index)?)?;
            let _ = out.f_get(index)?.f_add_(&corrected)?;
        }
    }
    Ok(out)
}
