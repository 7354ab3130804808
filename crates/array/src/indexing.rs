//! Moves slices of an array by a list of indices.

use wcflow_core::prelude::*;
use wcflow_core::{axis_index, with_real};

/// The keys that [`Gather`] and [`Scatter`] share.
#[derive(Deserialize, JsonSchema)]
pub struct Indexing {
    /// The axis that the indices count along; a negative one counts from the end.
    #[serde(default)]
    pub axis: i64,
    /// Whether one list of indices serves the whole stream, or each item comes with its own.
    #[serde(default = "crate::yes")]
    pub constant_indices: bool,
}

/// Slice `i` of the output is slice `indices[i]` of `x`. The inputs are `x` and `indices`.
#[derive(Deserialize, JsonSchema)]
pub struct Gather {
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub indexing: Indexing,
}

/// Slice `indices[i]` of the output is slice `i` of `x`. The inputs are `x` and `indices`.
///
/// Slices not written are 0, and of repeated indices the last wins.
#[derive(Deserialize, JsonSchema)]
pub struct Scatter {
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub indexing: Indexing,
    /// The output's length along the axis; that of `x` by default.
    pub size: Option<usize>,
}

/// Where each slice of an output comes from.
pub struct Selection {
    /// The axis that is sliced.
    pub axis: usize,
    /// int64: the input's slice for each of the output's, or -1 for zeros.
    pub sources: Array,
}

/// The indices as int64, if all are integers from 0 to below `len`.
pub fn checked_indices(name: &str, indices: &Array, len: usize, cx: &Context) -> Result<Array> {
    let dtype = indices.dtype();
    // NumPy gives an empty list a floating-point type.
    let whole = matches!(dtype.kind(), 'i' | 'u') || indices.is_empty();
    ensure!(whole, "{name} is {dtype}; expected an integer type");
    let wide = indices.clone().cast(DType::I64, cx)?;
    if let Some(at) = wide.as_slice::<i64>()?.iter().position(|&i| i as u64 >= len as u64) {
        let value = with_real!(dtype, T => format!("{:?}", indices.as_slice::<T>()?[at]));
        bail!("{name} has {value} at element {at}; expected 0 or more and less than {len}");
    }
    Ok(wide)
}

impl Indexing {
    fn axis(&self, shape: &[usize], indices: &Array) -> Result<usize> {
        let own = indices.shape();
        ensure!(own.len() == 1, "indices has shape {own:?}; expected one axis");
        axis_index(self.axis, shape.len()).context("key \"axis\"")
    }
}

impl Gather {
    /// Each block of indices gives its own slices.
    fn by_indices(&self, cut: &Cut) -> Separability {
        match axis_index(self.indexing.axis, cut.shapes[0].len()) {
            Ok(axis) => cut.moves_axis(axis, 1),
            Err(_) => Separability::NeedsWhole,
        }
    }

    /// Checks the indices against the shape of `x`.
    pub fn plan(&self, shape: &[usize], indices: &Array, cx: &Context) -> Result<Selection> {
        let axis = self.indexing.axis(shape, indices)?;
        Ok(Selection { axis, sources: checked_indices("indices", indices, shape[axis], cx)? })
    }
}

impl Scatter {
    /// Any block of indices may write any slice.
    fn by_indices(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    /// Checks the indices against the shape of `x`.
    pub fn plan(&self, shape: &[usize], indices: &Array, cx: &Context) -> Result<Selection> {
        let axis = self.indexing.axis(shape, indices)?;
        let count = indices.len();
        let len = shape[axis];
        ensure!(count == len, "indices has {count} elements; expected {len}, one per slice of x");
        let size = self.size.unwrap_or(len);
        let indices = checked_indices("indices", indices, size, cx)?;
        let mut sources = Array::blank(DType::I64, &[size]).context("key \"size\"")?;
        let slots = sources.make_mut::<i64>()?;
        slots.fill(-1);
        (0..).zip(indices.as_slice::<i64>()?).for_each(|(from, &to)| slots[to as usize] = from);
        Ok(Selection { axis, sources })
    }
}

/// Picks within rows, for slices of `N` bytes: too short for a call of `memcpy` each.
fn pick<const N: usize>(row: &[u8], sources: &[i64], out: &mut [u8]) {
    let row = row.as_chunks::<N>().0;
    for (y, &from) in out.as_chunks_mut::<N>().0.iter_mut().zip(sources) {
        *y = row.get(from as usize).copied().unwrap_or([0; N]);
    }
}

impl Selection {
    /// The selected slices of an array of the shape that was planned for.
    pub fn apply(&self, x: &Array, cx: &Context) -> Result<Array> {
        let sources = self.sources.as_slice::<i64>()?;
        let mut shape = x.shape().to_vec();
        let run = Array::size_of(x.dtype(), &shape[self.axis + 1..])?;
        let row = run * std::mem::replace(&mut shape[self.axis], sources.len());
        let mut out = Array::blank(x.dtype(), &shape)?;
        cx.for_chunks(out.bytes_mut()?, run, |mut at, mut rest| {
            while !rest.is_empty() {
                let row = &x.bytes()[at / sources.len() * row..][..row];
                let sources = &sources[at % sources.len()..];
                let (out, later) = rest.split_at_mut(rest.len().min(sources.len() * run));
                match run {
                    1 => pick::<1>(row, sources, out),
                    2 => pick::<2>(row, sources, out),
                    4 => pick::<4>(row, sources, out),
                    8 => pick::<8>(row, sources, out),
                    _ => out.chunks_exact_mut(run).zip(sources).for_each(|(y, &from)| match from {
                        ..0 => y.fill(0),
                        _ => y.copy_from_slice(&row[from as usize * run..][..run]),
                    }),
                }
                at += sources.len();
                rest = later;
            }
        });
        Ok(out)
    }
}

macro_rules! nodes {
    ($($node:ty),*) => {$(
        impl Join for $node {
            type In = Tensor;
            type Out = Tensor;

            fn inputs(&self) -> usize {
                2
            }

            fn is_constant(&self, port: usize) -> bool {
                port == 1 && self.indexing.constant_indices
            }

            fn separability(&self, cut: &Cut) -> Separability {
                if cut.input == 0 {
                    return cut.lines_along(self.indexing.axis);
                }
                self.by_indices(cut)
            }

            fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
                let x = &inputs[0];
                let out = self.plan(x.shape(), inputs[1].host()?, cx)?.apply(x.host()?, cx)?;
                Ok(Tensor::from(out).with_metadata(x.metadata.clone()))
            }
        }
    )*};
}

nodes!(Gather, Scatter);
