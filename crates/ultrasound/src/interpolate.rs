//! Resamples volumes from a curved grid.

use wcflow_array::matmul::{Scalar, require_scalar};
use wcflow_array::with_scalar;
use wcflow_core::c64;
use wcflow_core::prelude::*;

use crate::checks::points;
use crate::number::Number;
use crate::tetrahedra::Mesh;

/// How the four vertices round a query are combined.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Weighted by the barycentric coordinates.
    Linear,
    /// The one with the largest coordinate.
    Nearest,
}

/// Interpolates on the tetrahedra of a curved grid. The inputs are `gridpos`, `x` and `querypos`.
#[derive(Deserialize, JsonSchema)]
#[serde(default)]
pub struct Interpolate {
    /// `linear` or `nearest`.
    pub mode: Mode,
    /// The value outside the grid.
    pub fill: Number,
    /// Whether one geometry serves the whole stream, or each item comes with its own.
    pub constant_geometry: bool,
    #[serde(skip)]
    stencil: Option<Stencil>,
}

impl Default for Interpolate {
    fn default() -> Self {
        Self { mode: Mode::Linear, fill: Number::Real(0.0), constant_geometry: true, stencil: None }
    }
}

/// What each query takes from the grid; it serves every frame.
pub struct Stencil {
    /// int64 `(queries, 4)`: the vertices, the heaviest first; -1 outside the grid.
    pub vertices: Array,
    /// float64 `(queries, 4)`: their weights.
    pub weights: Array,
}

impl Stencil {
    /// Locates the queries in a grid that [`Interpolate::plan`] has accepted.
    pub fn new(gridpos: Array, querypos: Array, cx: &Context) -> Result<Self> {
        const PIECE: usize = 512;
        let grid = gridpos.cast(DType::F64, cx)?;
        let queries = querypos.cast(DType::F64, cx)?;
        let mesh = Mesh::new(grid.as_slice::<f64>()?.as_chunks().0, grid.shape()[..3].try_into()?);
        let queries = queries.as_slice::<f64>()?.as_chunks::<3>().0;
        let shape = [queries.len(), 4];
        let mut vertices = Array::blank(DType::I64, &shape)?;
        let mut weights = Array::blank(DType::F64, &shape)?;
        let outs = vertices.make_mut::<i64>()?.as_chunks_mut::<4>().0.chunks_mut(PIECE);
        let outs = outs.zip(weights.make_mut::<f64>()?.as_chunks_mut::<4>().0.chunks_mut(PIECE));
        cx.for_each(queries.chunks(PIECE).zip(outs), |(queries, (vertices, weights))| {
            for ((&query, vertices), weights) in queries.iter().zip(vertices).zip(weights) {
                let (found, shares) = mesh.locate(query).unwrap_or(([usize::MAX; 4], [0.0; 4]));
                *vertices = found.map(|vertex| vertex as i64);
                *weights = shares;
                let heaviest =
                    (1..4).fold(0, |best, i| if shares[i] > shares[best] { i } else { best });
                vertices.swap(0, heaviest);
                weights.swap(0, heaviest);
            }
        });
        Ok(Self { vertices, weights })
    }

    fn apply<T: Scalar>(
        &self,
        x: &Array,
        mode: Mode,
        fill: c64,
        out: &mut [T],
        cx: &Context,
    ) -> Result<()> {
        let vertices = self.vertices.as_slice::<i64>()?.as_chunks::<4>().0;
        let weights = self.weights.as_slice::<f64>()?.as_chunks::<4>().0;
        let size = x.shape().iter().rev().take(3).product::<usize>();
        let x = x.as_slice::<T>()?;
        cx.for_chunks(out, 1, |first, out| {
            for (at, y) in (first..).zip(out) {
                let x = &x[at / vertices.len() * size..];
                let query = at % vertices.len();
                let term = |i: usize| x[vertices[query][i] as usize].widen() * weights[query][i];
                *y = match (vertices[query][0], mode) {
                    (..0, _) => T::narrow(fill),
                    (vertex, Mode::Nearest) => x[vertex as usize],
                    _ => T::narrow((0..4).map(term).sum()),
                };
            }
        });
        Ok(())
    }
}

impl Interpolate {
    /// Checks the inputs, and gives the output's shape and the value outside the grid.
    pub fn plan(&self, inputs: &[Tensor]) -> Result<(Vec<usize>, c64)> {
        let [gridpos, x, querypos] = inputs else { bail!("expected 3 inputs") };
        let grid @ [(2..), (2..), (2..)] = points("gridpos", gridpos)? else {
            bail!(
                "gridpos has shape {:?}; expected (nz, ny, nx, 3) with at least 2 vertices per axis",
                gridpos.shape()
            );
        };
        require_scalar("x", x.dtype())?;
        let Some(batch @ ([] | [_])) = x.shape().strip_suffix(grid) else {
            bail!(
                "x has shape {:?}; expected the grid's, {grid:?}, after an optional batch axis",
                x.shape()
            );
        };
        Ok((
            [batch, points("querypos", querypos)?].concat(),
            self.fill.value("fill", x.dtype().is_complex())?,
        ))
    }
}

impl Join for Interpolate {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        3
    }

    fn is_constant(&self, port: usize) -> bool {
        self.constant_geometry && port != 1
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let [_, x, _] = cut.shapes else { return Separability::NeedsWhole };
        let batch_axes = usize::from(x.len() == 4);
        match cut.input {
            1 if cut.axis < batch_axes => cut.keeps_axis(),
            2 if cut.axis + 1 < cut.rank() => cut.moves_axis(batch_axes + cut.axis, 1),
            _ => Separability::NeedsWhole,
        }
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let (shape, fill) = self.plan(&inputs)?;
        let x = inputs[1].host()?;
        let stencil = match self.stencil.take() {
            Some(known) => known,
            None => Stencil::new(inputs[0].host()?.clone(), inputs[2].host()?.clone(), cx)?,
        };
        let mut out = Array::blank(x.dtype(), &shape)?;
        with_scalar!(x.dtype(), T => stencil.apply::<T>(x, self.mode, fill, out.make_mut()?, cx)?);
        self.stencil = self.constant_geometry.then_some(stencil);
        Ok(Tensor::from(out).with_metadata(inputs[1].metadata.clone()))
    }
}
