//! The clutter filter: keeps a range of singular components.

use std::ops::Range;

use ndarray::{Array2, ArrayView2, ArrayViewMut2, Axis, s};
use wcflow_array::matmul::{Product, Scalar, matmul, require_scalar, sum_in_order};
use wcflow_core::prelude::*;
use wcflow_core::{c32, c64};

use crate::eigen::eigenvectors;

/// Columns widened to double precision at once.
const BLOCK: usize = 256;
/// Blocks per partial sum of the Gram matrix.
const PIECE: usize = 16;

/// Keeps singular components `start` to `stop - 1` of the matrix of the first axis by the rest.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TruncateRank {
    /// The first component kept, counting from the strongest.
    pub start: usize,
    /// The first component dropped after those; by default none is.
    pub stop: Option<usize>,
}

/// The error for data whose singular values do not exist.
pub fn not_finite() -> anyhow::Error {
    anyhow!("x has NaN or infinite values; expected finite ones")
}

/// Projects onto eigenvectors of the smaller side's Gram matrix, all in the wide type `W`.
fn project<T: Scalar, W: Scalar>(x: &Array, kept: Range<usize>, cx: &Context) -> Result<Array> {
    let values = x.as_slice::<T>()?;
    let shape = (x.shape()[0], x.len() / x.shape()[0]);
    let size = |x: &T| x.widen().l1_norm();
    let worse = |most: f64, x: f64| f64::from_bits(most.to_bits().max(x.abs().to_bits()));
    let peaks = cx.collect(values.chunks(1 << 15), |piece| piece.iter().map(size).fold(0.0, worse));
    let peak = peaks.into_iter().fold(0.0, worse);
    ensure!(peak.is_finite(), not_finite());
    let mut result = Array::blank(T::DTYPE, x.shape())?;
    let mut x = ArrayView2::from_shape(shape, values)?;
    let mut out = ArrayViewMut2::from_shape(shape, result.make_mut::<T>()?)?;
    if shape.0 > shape.1 {
        x = x.reversed_axes();
        out = out.reversed_axes();
    }
    let (side, len) = x.dim();
    let widened = |block: usize, scale: f64| {
        let columns = x.slice(s![.., block * BLOCK..len.min((block + 1) * BLOCK)]);
        columns.mapv(|x| W::narrow(x.widen() * scale))
    };

    // Scaled, so that squares neither overflow nor vanish.
    let blocks = len.div_ceil(BLOCK);
    let scale = peak.max(1e-300).recip();
    let mut gram = vec![W::default(); side * side];
    let threads = &mut vec![(); cx.threads()];
    sum_in_order(&mut gram, blocks.div_ceil(PIECE), threads, cx, |piece, (), sum| {
        let mut sum = ArrayViewMut2::from_shape((side, side), sum).expect("a square");
        for block in (piece * PIECE..blocks).take(PIECE).map(|block| widened(block, scale)) {
            matmul(block.view(), block.t(), sum.view_mut(), Product { add: true, conjugate: true });
        }
    });

    // Subtracting the dropped components is less work when they are the fewer.
    let subtract = 2 * kept.len() > side;
    let chosen: Vec<_> = (0..side).filter(|i| kept.contains(i) != subtract).collect();
    let gram: Vec<_> = gram.iter().map(|x| x.widen()).collect();
    let vectors = eigenvectors(&gram, side, &chosen)?;
    let basis = Array2::from_shape_vec((chosen.len(), side), vectors)?;
    let onto = basis.mapv(|z| W::narrow(z.conj()));
    let back = basis.mapv(|z| W::narrow(if subtract { -z } else { z }));
    cx.for_each(out.axis_chunks_iter_mut(Axis(1), BLOCK).enumerate(), |(index, mut out)| {
        let mut block = widened(index, 1.0);
        if !chosen.is_empty() {
            let mut amounts = Array2::default((chosen.len(), block.ncols()));
            matmul(onto.view(), block.view(), amounts.view_mut(), Product::default());
            matmul(
                back.t(),
                amounts.view(),
                block.view_mut(),
                Product { add: subtract, conjugate: false },
            );
        }
        out.zip_mut_with(&block, |y, x| *y = T::narrow(x.widen()));
    });
    Ok(result)
}

impl TruncateRank {
    /// The components that are kept of this input.
    pub fn kept(&self, x: &Tensor) -> Result<Range<usize>> {
        require_scalar("x", x.dtype())?;
        let shape = x.shape();
        let start = self.start;
        ensure!(shape.len() >= 2, "x has shape {shape:?}; expected two or more axes");
        let rank = shape[0].min(shape[1..].iter().product());
        let stop = self.stop.unwrap_or(rank);
        ensure!(
            stop <= rank,
            "key \"stop\" is {stop}; expected at most {rank} for x of shape {shape:?}"
        );
        ensure!(
            start < stop,
            "key \"start\" is {start}; expected less than {stop} for x of shape {shape:?}"
        );
        Ok(start..stop)
    }

    /// The sum of the kept components.
    pub fn filter(&self, x: &Array, cx: &Context) -> Result<Array> {
        let kept = self.kept(&x.clone().into())?;
        match x.dtype() {
            DType::F32 => project::<f32, f64>(x, kept, cx),
            DType::F64 => project::<f64, f64>(x, kept, cx),
            DType::C32 => project::<c32, c64>(x, kept, cx),
            _ => project::<c64, c64>(x, kept, cx),
        }
    }
}

impl Map for TruncateRank {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        let start = self.start;
        let stop = self.stop.unwrap_or(usize::MAX);
        ensure!(start < stop, "key \"start\" is {start}; expected less than key \"stop\", {stop}");
        Ok(())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        input.map_host(|x| self.filter(&x, cx))
    }
}
