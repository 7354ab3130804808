//! CellViews, on ticks packed 64 to a word and in blocks of bounded size.

use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_tpc::cell_views::{CellTable, Image};

use super::Cells;
use crate::kernels::fit;
use crate::upload;

/// The words gathered at once: 32 MiB.
const BLOCK_WORDS: i64 = 1 << 22;

/// For each output, (2, cells of a row, rows): the rows in the two other views. A row with fewer
/// cells than the most names a spare row of zeros for the rest.
pub(super) fn partners(cells: &Cells, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let CellTable { heights, partners } = &cells.table;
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
    partners.iter().zip(&cells.out_views).map(table).collect()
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

/// From (batch, rows, ticks) of each view to (batch, images, rows, ticks) of each output.
pub(super) fn compare(
    cells: &Cells,
    partners: &[tch::Tensor],
    views: &[tch::Tensor],
) -> Result<Vec<tch::Tensor>> {
    let (batch, _, ticks) = views[0].size3()?;
    // The entries of a batch are laid end to end along ticks.
    let packed = views.iter().map(|images| pack(&images.f_transpose(0, 1)?.f_flatten(1, 2)?));
    let packed = packed.collect::<Result<Vec<_>>>()?;
    let output = |(&view, partners): (&usize, &tch::Tensor)| {
        let both = agreement(partners, [1, 2].map(|next| &packed[(view + next) % 3]))?;
        let rows = both.size()[0];
        let mut images = Vec::new();
        let own = packed[view].f_narrow(0, 0, rows)?;
        for &image in &cells.images {
            let wanted =
                if image == Image::Mp2 { own.f_bitwise_not()? } else { own.shallow_clone() };
            let image = unpack(&both.f_bitwise_and_tensor(&wanted)?, batch * ticks)?;
            images.push(image.f_reshape([rows, batch, ticks])?.f_transpose(0, 1)?);
        }
        Ok(tch::Tensor::f_stack(&images, 1)?)
    };
    cells.out_views.iter().zip(partners).map(output).collect()
}
