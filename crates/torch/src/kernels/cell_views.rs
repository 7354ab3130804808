//! CellViews, on ticks packed 64 to a word and in blocks of bounded size.

use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_tpc::cell_views::{self, Image};

use super::fit;
use crate::convert::unwrap_as;
use crate::{dims, upload, wrap};

/// The words gathered at once: 32 MiB.
const BLOCK_WORDS: i64 = 1 << 22;

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct CellViews {
    keys: cell_views::CellViews,
    #[serde(skip)]
    tables: Option<Tables>,
}

struct Tables {
    heights: [usize; 3],
    /// For each output, (2, cells of a row, rows): the rows in the two other views. A row with
    /// fewer cells than the most names a spare row of zeros for the rest.
    partners: Vec<tch::Tensor>,
}

impl CellViews {
    fn tables(&self, cx: &Context) -> Result<Tables> {
        let cell_views::CellTable { heights, partners } = self.keys.table(cx)?;
        let table = |(rows, view): (&Vec<Vec<[u16; 2]>>, &usize)| {
            let depth = rows.iter().map(Vec::len).max().unwrap_or(0).max(1);
            let mut table = Array::blank(DType::I32, &[2, depth, rows.len()])?;
            for ((side, cell, row), index) in
                table.view_mut::<i32>()?.into_dimensionality::<ndarray::Ix3>()?.indexed_iter_mut()
            {
                let spare = heights[(view + 1 + side) % 3] as i32;
                *index = rows[row].get(cell).map_or(spare, |pair| pair[side].into());
            }
            upload(&table, cx.device())
        };
        Ok(Tables {
            heights,
            partners: partners
                .iter()
                .zip(&self.keys.out_views)
                .map(table)
                .collect::<Result<_>>()?,
        })
    }
}

/// The eight bits of a byte, along the middle of three axes.
fn bits(device: tch::Device) -> Result<tch::Tensor> {
    let places = tch::Tensor::f_arange(8, (Kind::Uint8, device))?;
    Ok(places.f_ones_like()?.f_bitwise_left_shift(&places)?.f_view([1, 8, 1])?)
}

/// (rows, ticks) of bool as (rows + 1, words); the last row is zero.
fn pack(image: &tch::Tensor) -> Result<tch::Tensor> {
    let (rows, ticks) = image.size2()?;
    let padded =
        fit(&fit(image, 1, 0, (ticks as usize).next_multiple_of(64))?, 0, 0, rows as usize + 1)?;
    let slabs = padded.f_reshape([rows + 1, 8, -1])?.f_mul(&bits(image.device())?)?;
    Ok(slabs.f_sum_dim_intlist(1, false, Kind::Uint8)?.f_view_dtype(Kind::Int64)?)
}

fn unpack(words: &tch::Tensor, ticks: i64) -> Result<tch::Tensor> {
    let slabs = words
        .f_view_dtype(Kind::Uint8)?
        .f_unsqueeze(1)?
        .f_bitwise_and_tensor(&bits(words.device())?)?;
    Ok(slabs.f_ne(0)?.f_flatten(1, 2)?.f_narrow(1, 0, ticks)?)
}

/// For each row, the ticks at which both rows of one of its cells are active.
fn agreement(partners: &tch::Tensor, others: [&tch::Tensor; 2]) -> Result<tch::Tensor> {
    let rows = partners.size()[2];
    let words = others[0].size()[1];
    let mut any = tch::Tensor::f_zeros([rows, words], (Kind::Int64, partners.device()))?;
    for block in partners.f_split((BLOCK_WORDS / (rows * words)).max(1), 1)? {
        let gather = |side: usize| {
            others[side].f_index_select(0, &block.f_get(side as i64)?.f_flatten(0, 1)?)
        };
        let both = gather(0)?.f_bitwise_and_tensor_(&gather(1)?)?.f_view([-1, rows, words])?;
        // There is no reduction by OR, so fold the far half onto the near one.
        let mut depth = both.size()[0];
        while depth > 1 {
            let half = depth / 2;
            depth -= half;
            let _ =
                both.f_narrow(0, 0, half)?.f_bitwise_or_tensor_(&both.f_narrow(0, depth, half)?)?;
        }
        any = any.f_bitwise_or_tensor_(&both.f_get(0)?)?;
    }
    Ok(any)
}

impl Map for CellViews {
    type In = TensorSet;
    type Out = TensorSet;

    fn map(&mut self, set: TensorSet, cx: &Context) -> Result<TensorSet> {
        let tables = self.tables.take().map_or_else(|| self.tables(cx), Ok)?;
        let keys = &self.keys;
        let tables = self.tables.insert(tables);
        let shapes = keys.shapes(tables.heights, &set)?;
        let (&ticks, outer) = set.tensors[0].shape().split_last().context("U has no axes")?;
        let batch = outer[..outer.len() - 1].iter().product::<usize>() as i64;
        let ticks = ticks as i64;
        // The entries of a batch are laid end to end along ticks.
        let mut packed = Vec::new();
        for (input, rows) in
            set.tensors.iter().zip(dims(&tables.heights)).filter(|_| batch * ticks > 0)
        {
            let images = unwrap_as(input, DType::Bool)?.f_reshape([batch, rows, ticks])?;
            packed.push(pack(&images.f_transpose(0, 1)?.f_flatten(1, 2)?)?);
        }
        let output = |((&view, partners), shape): ((&usize, &tch::Tensor), &Vec<usize>)| {
            if packed.is_empty() {
                return Ok(tch::Tensor::f_zeros(dims(shape), (Kind::Bool, partners.device()))?);
            }
            let both = agreement(partners, [1, 2].map(|next| &packed[(view + next) % 3]))?;
            let rows = both.size()[0];
            let mut images = Vec::new();
            let own = packed[view].f_narrow(0, 0, rows)?;
            for &image in &keys.cell_views {
                let wanted =
                    if image == Image::Mp2 { own.f_bitwise_not()? } else { own.shallow_clone() };
                let image = unpack(&both.f_bitwise_and_tensor(&wanted)?, batch * ticks)?;
                images.push(image.f_reshape([rows, batch, ticks])?.f_transpose(0, 1)?);
            }
            anyhow::Ok(tch::Tensor::f_stack(&images, 1)?.f_reshape(dims(shape))?)
        };
        let outputs = keys.out_views.iter().zip(&tables.partners).zip(&shapes).map(output);
        let outputs = outputs
            .map(|out| Ok(wrap(out?, DType::Bool, cx.device())?.into()))
            .collect::<Result<_>>()?;
        Ok(keys.label(set, outputs))
    }
}
