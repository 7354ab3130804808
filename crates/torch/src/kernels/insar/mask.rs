//! InsarMask, as whole-block arithmetic and gathers.

use std::sync::Arc;

use tch::Kind;
use wcflow_core::Device;
use wcflow_core::prelude::*;
use wcflow_insar::mask::{Grid, OffsetBlock, Swaths};

use super::{fused_mask, list};
use crate::convert::wrap_bits;
use crate::fused::or_chain;
use crate::kernels::once;
use crate::unwrap;

/// Positions in one image, already rounded.
struct Pixels {
    /// Both are 0 where they are outside.
    line: tch::Tensor,
    sample: tch::Tensor,
    outside: tch::Tensor,
}

impl Pixels {
    fn new(image: &Swaths, line: &tch::Tensor, sample: &tch::Tensor) -> Result<Self> {
        let axis = |at: &tch::Tensor, len: usize| {
            let outside = at.f_ge(0)?.f_logical_and_(&at.f_lt(len as i64)?)?.f_logical_not_()?;
            anyhow::Ok((at.f_masked_fill(&outside, 0)?.f_to_kind(Kind::Int64)?, outside))
        };
        let (line, above) = axis(line, image.lines())?;
        let (sample, beside) = axis(sample, image.samples())?;
        Ok(Self { line, sample, outside: above.f_logical_or(&beside)? })
    }

    /// The sub-swath numbers, given each one's starts and ends.
    fn numbers(&self, tables: &[[tch::Tensor; 2]]) -> Result<tch::Tensor> {
        let mut numbers = self.outside.f_zeros_like()?.f_to_kind(Kind::Int)?;
        for (index, [starts, ends]) in tables.iter().enumerate().rev() {
            let mut holds = self.sample.f_ge_tensor(&starts.f_take(&self.line)?)?;
            let holds =
                holds.f_logical_and_(&self.sample.f_lt_tensor(&ends.f_take(&self.line)?)?)?;
            numbers = numbers.f_masked_fill_(&holds, index as i64 + 1)?;
        }
        Ok(numbers.f_masked_fill_(&self.outside, 0)?)
    }
}

/// A grid's tables on the device.
struct Tables {
    reference: Vec<[tch::Tensor; 2]>,
    secondary: Vec<[tch::Tensor; 2]>,
    columns: tch::Tensor,
}

impl Tables {
    fn new(grid: &Grid, device: Device) -> Result<Self> {
        let table = |[starts, ends]: [&[i32]; 2]| {
            Ok([list(starts, &[-1], device)?, list(ends, &[-1], device)?])
        };
        Ok(Self {
            reference: grid.reference.tables().map(table).collect::<Result<_>>()?,
            secondary: grid.secondary.tables().map(table).collect::<Result<_>>()?,
            columns: list(&grid.columns, &[1, grid.columns.len() as i64], device)?,
        })
    }

    fn mask(&self, block: &OffsetBlock, device: Device) -> Result<tch::Tensor> {
        let Grid { reference, secondary, .. } = &*block.grid;
        let layers = block.named();
        let down = unwrap(layers.azimuth_offsets)?.f_to_kind(Kind::Double)?;
        let across = unwrap(layers.range_offsets)?.f_to_kind(Kind::Double)?;
        let u = list(&block.rows, &[block.rows.len() as i64, 1], device)?;
        let v = &self.columns;
        // Inside the image, rounding down is the same as cutting.
        let i = u.f_floor()?;
        let j = v.f_floor()?;
        let own = Pixels::new(reference, &i, &j)?;
        let cut = |base: &tch::Tensor, offset| base.f_add(offset)?.f_add_scalar_(0.5)?.f_trunc_();
        let other = Pixels::new(secondary, &cut(&i, &down)?, &cut(&j, &across)?)?;
        let mut mask = own
            .numbers(&self.reference)?
            .f_mul_scalar_(10)?
            .f_add_(&other.numbers(&self.secondary)?)?;

        if layers.reference_exceptions.size() > 0 {
            mask = mask.f_add_(
                &unwrap(layers.reference_exceptions)?
                    .f_to_kind(Kind::Int)?
                    .f_mul_scalar_(1 << 16)?,
            )?;
        }
        if layers.secondary_exceptions.size() > 0 {
            let nearest = Pixels::new(
                secondary,
                &u.f_add(&down)?.f_round_()?,
                &v.f_add(&across)?.f_round_()?,
            )?;
            let (first, slots) = block.slots();
            let padded = list(&[&[-1], &slots[..], &[-1]].concat(), &[-1], device)?;
            let index =
                nearest.line.f_sub_scalar(first as i64 - 1)?.f_clamp_(0, slots.len() as i64 + 1)?;
            let slot = padded.f_take(&index)?.f_to_kind(Kind::Int64)?;
            let at = slot
                .f_clamp_min(0)?
                .f_mul_scalar_(secondary.samples() as i64)?
                .f_add_(&nearest.sample)?;
            let mut bits = unwrap(layers.secondary_exceptions)?
                .f_take(&at)?
                .f_to_kind(Kind::Int)?
                .f_mul_scalar_(1 << 8)?;
            mask = mask
                .f_add_(&bits.f_masked_fill_(&nearest.outside.f_logical_or(&slot.f_lt(0)?)?, 0)?)?;
        }
        Ok(mask.f_masked_fill_(&own.outside, 0)?)
    }
}

/// The device twin of [`wcflow_insar::mask::InsarMask`].
#[derive(Default, Deserialize)]
pub struct InsarMask {
    /// The grid that the tables are of.
    #[serde(skip)]
    grid: Option<Arc<Grid>>,
    #[serde(skip)]
    chain: Option<Tables>,
    #[serde(skip)]
    fused: Option<fused_mask::GridTables>,
}

impl Map for InsarMask {
    type In = OffsetBlock;
    type Out = Tensor;

    fn map(&mut self, block: OffsetBlock, cx: &Context) -> Result<Tensor> {
        block.shape()?;
        let grid = &block.grid;
        if !self.grid.as_ref().is_some_and(|known| Arc::ptr_eq(known, grid)) {
            *self = Self { grid: Some(grid.clone()), ..Self::default() };
        }
        let device = cx.device();
        let mask = or_chain(
            Some(fused_mask::variant(&block)),
            cx,
            |program| {
                let tables = once(&mut self.fused, || fused_mask::GridTables::new(grid, device))?;
                tables.mask(program, &block, cx)
            },
            || once(&mut self.chain, || Tables::new(grid, device))?.mask(&block, device),
        )?;
        let mut out = Tensor::from(wrap_bits(mask, DType::U32, device)?);
        out.place = block.place;
        Ok(out)
    }
}
