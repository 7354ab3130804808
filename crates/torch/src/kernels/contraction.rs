//! Einsum, Gather and Scatter.

use wcflow_array::{einsum, indexing};
use wcflow_core::prelude::*;

use crate::convert::read_input;
use crate::{dims, kind, unwrap, upload, wrap};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Einsum(einsum::Einsum);

impl Join for Einsum {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let [a, b, out] = self.0.plan(&inputs[0], &inputs[1])?;
        let operands = [unwrap(&inputs[0])?, unwrap(&inputs[1])?];
        let y = tch::Tensor::f_einsum(&format!("{a},{b}->{out}"), &operands, None::<i64>)?;
        let y = wrap(y.f_atleast_1d()?, inputs[0].dtype(), cx.device())?;
        Ok(Tensor::from(y).with_metadata(inputs[0].metadata.clone()))
    }
}

fn select(x: &Tensor, selection: indexing::Selection, cx: &Context) -> Result<Tensor> {
    let data = unwrap(x)?;
    let axis = selection.axis;
    let mut shape = dims(x.shape());
    let mut along = vec![1; x.shape().len()];
    shape[axis] = selection.sources.len() as i64;
    along[axis] = shape[axis];
    let y = if x.size() == 0 {
        tch::Tensor::f_zeros(shape, (kind(x.dtype()), data.device()))?
    } else {
        let sources = upload(&selection.sources, cx.device())?;
        let mut y = data.f_index_select(axis as i64, &sources.f_clamp_min(0)?)?;
        y.f_masked_fill_(&sources.f_lt(0)?.f_reshape(along)?, 0)?
    };
    Ok(Tensor::from(wrap(y, x.dtype(), cx.device())?).with_metadata(x.metadata.clone()))
}

macro_rules! selecting {
    ($($node:ident),*) => {$(
        #[derive(Deserialize)]
        #[serde(transparent)]
        pub(super) struct $node(indexing::$node);

        impl Join for $node {
            type In = Tensor;
            type Out = Tensor;

            fn inputs(&self) -> usize {
                2
            }

            fn is_constant(&self, port: usize) -> bool {
                self.0.is_constant(port)
            }

            fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
                // The host checks the indices, since a bad one would end a GPU's whole context.
                let indices = read_input(&inputs[1], cx)?;
                select(&inputs[0], self.0.plan(inputs[0].shape(), &indices, cx)?, cx)
            }
        }
    )*};
}

selecting!(Gather, Scatter);
