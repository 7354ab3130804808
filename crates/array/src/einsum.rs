//! Contracts two arrays, as one batch of matrix products.

use ndarray::{Axis, Ix3, s};
use wcflow_core::Axes;
use wcflow_core::prelude::*;

use crate::matmul::{Product, Scalar, matmul, require_scalar};
use crate::with_scalar;

/// Multiplies its two inputs and sums over the axes that the output lacks. Nothing is conjugated.
#[derive(Deserialize, JsonSchema)]
pub struct Einsum {
    /// One letter per axis, such as `bij,bjk->bik`. Without `->`, the output has the letters that
    /// occur once, in order of first appearance.
    pub subscripts: String,
}

/// The letters of the two inputs and of the output.
pub type Labels = [String; 3];

fn parse(subscripts: &str) -> Result<Labels> {
    let text: String = subscripts.split_whitespace().collect();
    let (inputs, out) = text.split_once("->").map_or((&*text, None), |(i, o)| (i, Some(o)));
    let (a, b) = inputs.split_once(',').context("expected two operands, as in \"ij,jk->ik\"")?;
    let once = || inputs.chars().filter(|&c| a.contains(c) != b.contains(c)).collect();
    let labels = [a.into(), b.into(), out.map_or_else(once, String::from)];
    for term in &labels {
        for (at, c) in term.char_indices() {
            ensure!(c.is_ascii_alphabetic(), "expected a letter for each axis, not {c:?}");
            ensure!(!term[..at].contains(c), "{term:?} has {c:?} twice");
            ensure!(inputs.contains(c), "the output's {c:?} is in neither operand");
        }
    }
    Ok(labels)
}

/// The products of `(batch, m, k)` and `(batch, k, n)`.
fn products<T: Scalar>(a: &Array, b: &Array, cx: &Context) -> Result<Array> {
    const TILE: usize = 256;
    let a = a.view::<T, Ix3>()?;
    let b = b.view::<T, Ix3>()?;
    let (batch, m, k) = a.dim();
    let n = b.dim().2;
    let mut out = Array::blank(T::DTYPE, &[batch, m, n])?;
    if m * n * k <= 128 {
        // A call of the library would cost more than the arithmetic.
        cx.for_chunks(out.make_mut::<T>()?, m * n, |first, out| {
            for (index, out) in (first..).zip(out.chunks_exact_mut(m * n)) {
                for (i, row) in out.chunks_exact_mut(n).enumerate() {
                    for (j, y) in row.iter_mut().enumerate() {
                        let term = |l| a[[index, i, l]] * b[[index, l, j]];
                        *y = (0..k).fold(T::default(), |sum, l| sum + term(l));
                    }
                }
            }
        });
        return Ok(out);
    }
    let whole = out.view_mut::<T>()?.into_dimensionality::<Ix3>()?;
    let tiles = whole.into_outer_iter_mut().enumerate().flat_map(|(index, matrix)| {
        matrix.into_axis_chunks_iter_mut(Axis(0), TILE).enumerate().flat_map(move |(i, band)| {
            let tiles = band.into_axis_chunks_iter_mut(Axis(1), 4 * TILE).enumerate();
            tiles.map(move |(j, tile)| (index, i * TILE, j * 4 * TILE, tile))
        })
    });
    cx.for_each(tiles, |(index, i, j, tile)| {
        let rows = a.slice(s![index, i..i + tile.nrows(), ..]);
        matmul(rows, b.slice(s![index, .., j..j + tile.ncols()]), tile, Product::default());
    });
    Ok(out)
}

impl Einsum {
    fn labels(&self) -> Result<Labels> {
        let subscripts = &self.subscripts;
        parse(subscripts).with_context(|| format!("key \"subscripts\" is {subscripts:?}"))
    }

    /// Checks the inputs against the subscripts.
    pub fn plan(&self, a: &Tensor, b: &Tensor) -> Result<Labels> {
        let labels = self.labels()?;
        require_scalar("a", a.dtype())?;
        ensure!(b.dtype() == a.dtype(), "b is {}; expected {}, as a is", b.dtype(), a.dtype());
        for (name, shape, term) in [("a", a.shape(), &labels[0]), ("b", b.shape(), &labels[1])] {
            let rank = term.len();
            ensure!(
                shape.len() == rank,
                "{name} has shape {shape:?}; expected {rank} axes, for the subscripts {term:?}"
            );
        }
        for (c, &len) in labels[0].chars().zip(a.shape()) {
            let other = labels[1].find(c).map_or(len, |axis| b.shape()[axis]);
            ensure!(other == len, "axis {c:?} of b has length {other}; expected {len}, as in a");
        }
        Ok(labels)
    }

    /// The contraction. A scalar has shape `(1,)`.
    pub fn contract(&self, a: Array, b: Array, cx: &Context) -> Result<Array> {
        let [la, lb, out] = self.plan(&a.clone().into(), &b.clone().into())?;
        let all = format!("{la}{lb}");
        let lengths = [a.shape(), b.shape()].concat();
        let places = |of: &str, among: &str| -> Vec<usize> {
            of.chars().filter_map(|c| among.find(c)).collect()
        };
        let shape = |of: &str| -> Vec<_> { places(of, &all).iter().map(|&i| lengths[i]).collect() };
        let size = |of: &str| shape(of).iter().product::<usize>();
        let group = |term: &str, other: &str, shared: bool, kept: bool| -> String {
            let fits = |&c: &char| other.contains(c) == shared && out.contains(c) == kept;
            term.chars().filter(fits).collect()
        };
        let batch = group(&la, &lb, true, true);
        let inner = group(&la, &lb, true, false);
        let rows = group(&la, &lb, false, true);
        let columns = group(&lb, &la, false, true);

        let arrange = |x: Array, term: &str, other: &str, groups: [&str; 3]| {
            let kept = groups.concat();
            let summed = group(term, other, false, false);
            let mut x = x.permute(&places(&format!("{kept}{summed}"), term), cx)?;
            if !summed.is_empty() {
                let ones = Array::from_slice(&[], &[1f32])?.cast(x.dtype(), cx)?;
                let ones = ones.broadcast(&[1, size(&summed), 1], cx)?;
                let lines = x.reshape(&[1, size(&kept), size(&summed)])?;
                x = with_scalar!(lines.dtype(), T => products::<T>(&lines, &ones, cx)?);
            }
            x.reshape(&groups.map(size))
        };
        let a = arrange(a, &la, &lb, [&batch, &rows, &inner])?;
        let b = arrange(b, &lb, &la, [&batch, &inner, &columns])?;
        let y = with_scalar!(a.dtype(), T => products::<T>(&a, &b, cx)?);
        let order = batch + &rows + &columns;
        if out.is_empty() {
            y.reshape(&[1])
        } else {
            y.reshape(&shape(&order))?.permute(&places(&out, &order), cx)
        }
    }
}

impl Join for Einsum {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        self.labels().map(drop)
    }

    fn inputs(&self) -> usize {
        2
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let Ok([a, b, out]) = self.labels() else { return Separability::NeedsWhole };
        let terms = [a, b];
        let letter = terms[cut.input].chars().nth(cut.axis);
        // An axis that the output lacks is summed over.
        let Some((letter, output)) = letter.and_then(|c| Some((c, out.find(c)?))) else {
            return Separability::NeedsWhole;
        };
        let inputs = terms.iter().map(|term| term.find(letter)).collect();
        Separability::Separable(Axes { inputs, output, factor: 1 })
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let out = self.contract(inputs[0].host()?.clone(), inputs[1].host()?.clone(), cx)?;
        Ok(Tensor::from(out).with_metadata(inputs[0].metadata.clone()))
    }
}
