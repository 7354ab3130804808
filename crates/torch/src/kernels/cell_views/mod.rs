//! CellViews.

mod chain;
mod fused;

pub(super) use fused::FAMILY;
use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_tpc::cell_views::{self, CellTable, Image};

use super::once;
use crate::convert::unwrap_as;
use crate::fused::or_chain;
use crate::{dims, to_device, wrap};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct CellViews {
    keys: cell_views::CellViews,
    #[serde(skip)]
    known: Option<(Cells, Uploaded)>,
}

/// The cells, and what is wanted of them.
struct Cells {
    table: CellTable,
    out_views: Vec<usize>,
    images: Vec<Image>,
}

/// The cells on the device, in the form of whichever kernel has run.
#[derive(Default)]
struct Uploaded {
    chain: Option<Vec<tch::Tensor>>,
    fused: Option<fused::CellLists>,
}

impl Cells {
    fn compare(
        &self,
        uploaded: &mut Uploaded,
        views: &[tch::Tensor],
        cx: &Context,
    ) -> Result<Vec<tch::Tensor>> {
        let Uploaded { chain, fused } = uploaded;
        or_chain(
            Some("cell-views"),
            cx,
            |program| {
                let lists = once(fused, || fused::CellLists::new(self, cx))?;
                fused::compare(program, self, lists, views, cx)
            },
            || chain::compare(self, once(chain, || chain::partners(self, cx))?, views),
        )
    }
}

impl Map for CellViews {
    type In = TensorSet;
    type Out = TensorSet;

    fn map(&mut self, set: TensorSet, cx: &Context) -> Result<TensorSet> {
        let keys = &self.keys;
        let (cells, uploaded) = once(&mut self.known, || {
            let out_views = keys.out_views.clone();
            let cells =
                Cells { table: keys.table(cx)?, out_views, images: keys.cell_views.clone() };
            Ok((cells, Uploaded::default()))
        })?;
        let heights = cells.table.heights;
        let shapes = keys.shapes(heights, &set)?;
        let (&ticks, outer) = set.tensors[0].shape().split_last().context("U has no axes")?;
        let batch = outer[..outer.len() - 1].iter().product();
        let outputs: Vec<_> = if batch * ticks == 0 {
            let like = (Kind::Bool, to_device(cx.device()));
            let empty = |shape: &Vec<usize>| Ok(tch::Tensor::f_zeros(dims(shape), like)?);
            shapes.iter().map(empty).collect::<Result<_>>()?
        } else {
            let view = |(input, rows)| {
                Ok(unwrap_as(input, DType::Bool)?.f_reshape(dims(&[batch, rows, ticks]))?)
            };
            let views = set.tensors.iter().zip(heights).map(view).collect::<Result<Vec<_>>>()?;
            cells.compare(uploaded, &views, cx)?
        };
        let finish = |(out, shape): (&tch::Tensor, &Vec<usize>)| {
            Ok(wrap(out.f_reshape(dims(shape))?, DType::Bool, cx.device())?.into())
        };
        let outputs = outputs.iter().zip(&shapes).map(finish).collect::<Result<_>>()?;
        Ok(keys.label(set, outputs))
    }
}
