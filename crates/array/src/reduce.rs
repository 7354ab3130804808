//! Makes one tensor of several.

use wcflow_core::prelude::*;
use wcflow_core::{Axes, Fusion, Place, axis_index, vectorized, with_float, with_types};

use crate::{in_float, metadata};

/// How the inputs are combined.
#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    /// Joined along the existing axis `dim`.
    Cat,
    /// Joined along a new axis `dim`.
    Stack,
    /// As NumPy's `hstack`.
    Hstack,
    /// As NumPy's `vstack`.
    Vstack,
    /// As NumPy's `dstack`.
    Dstack,
    /// The product, with broadcasting.
    #[serde(alias = "prod")]
    Mul,
    /// The greatest, with broadcasting; NaN spreads.
    Max,
    /// The least, with broadcasting; NaN spreads.
    Min,
    /// The sum of equal shapes; integers give int64.
    #[serde(alias = "add")]
    Sum,
    /// The mean of equal shapes.
    #[serde(alias = "avg")]
    Mean,
}

/// Joins its inputs, or combines them element by element, in their common type.
#[derive(Deserialize, JsonSchema)]
pub struct Reduce {
    /// `cat`, `stack`, `hstack`, `vstack`, `dstack`, `mul`, `max`, `min`, `sum` or `mean`.
    pub operation: Operation,
    /// The axis for `cat` and `stack`.
    #[serde(default)]
    pub dim: i64,
    /// The number of inputs.
    #[serde(default = "crate::structural::two")]
    pub multiplicity: usize,
}

/// What a [`Reduce`] does with some inputs.
pub struct Reduction {
    /// The type that all inputs are brought to.
    pub dtype: DType,
    /// The shape that each input takes on: by new axes for a join, else by broadcasting.
    pub shapes: Vec<Vec<usize>>,
    /// The axis of a join.
    pub axis: Option<usize>,
    metadata: Metadata,
    place: Option<Place>,
}

impl Reduction {
    /// Gives the result its inputs' metadata, later ports winning.
    pub fn label(self, mut out: Tensor) -> Tensor {
        out.metadata = self.metadata;
        out.place = self.place;
        out
    }
}

fn broadcast_shape(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let rank = a.len().max(b.len());
    let at = |shape: &[usize], axis: usize| {
        (axis + shape.len()).checked_sub(rank).map_or(1, |i| shape[i])
    };
    let length = |axis| match (at(a, axis), at(b, axis)) {
        (1, len) | (len, 1) => Ok(len),
        (first, second) if first == second => Ok(first),
        _ => bail!("the inputs' shapes {a:?} and {b:?} do not broadcast"),
    };
    (0..rank).map(length).collect()
}

/// How the inputs of a [`Reduce`] are laid over or beside each other; see [`Reduction`].
struct Layout {
    shapes: Vec<Vec<usize>>,
    axis: Option<usize>,
}

impl Reduce {
    fn layout(&self, mut shapes: Vec<Vec<usize>>) -> Result<Layout> {
        use Operation::*;
        let rank = shapes[0].len();
        if let (Stack | Sum | Mean, Some(other)) =
            (self.operation, shapes.iter().find(|s| **s != shapes[0]))
        {
            bail!("the inputs' shapes {:?} and {other:?} are not equal", shapes[0]);
        }
        let axis = match self.operation {
            Cat => Some(axis_index(self.dim, rank).context("key \"dim\"")?),
            Stack => Some(axis_index(self.dim, rank + 1).context("key \"dim\"")?),
            Hstack => Some(usize::from(rank > 1)),
            Vstack => Some(0),
            Dstack => Some(2),
            Mul | Max | Min => {
                let common = shapes.iter().try_fold(vec![], |a, b| broadcast_shape(&a, b))?;
                shapes.fill(common);
                None
            }
            Sum | Mean => None,
        };
        for shape in &mut shapes {
            match (self.operation, &shape[..], axis) {
                (Stack, _, Some(axis)) => shape.insert(axis, 1),
                (Hstack, [], _) => *shape = vec![1],
                (Vstack, [] | [_], _) => *shape = vec![1, shape.iter().product()],
                (Dstack, [] | [_], _) => *shape = vec![1, shape.iter().product(), 1],
                (Dstack, [_, _], _) => shape.push(1),
                _ => {}
            }
        }
        if let Some(axis) = axis {
            Array::concatenated_shape(&shapes.iter().map(Vec::as_slice).collect::<Vec<_>>(), axis)?;
        }
        Ok(Layout { shapes, axis })
    }

    /// The axis of the output that an axis of an input with `rank` axes becomes.
    fn output_axis(&self, layout: &Layout, axis: usize, rank: usize) -> usize {
        match (self.operation, layout.axis) {
            (_, None) => axis + layout.shapes[0].len() - rank,
            (Operation::Stack, Some(new)) if new <= axis => axis + 1,
            (Operation::Vstack | Operation::Dstack, _) if rank == 1 => 1,
            _ => axis,
        }
    }

    /// Checks the inputs against the keys.
    pub fn plan(&self, inputs: &[Tensor]) -> Result<Reduction> {
        let Layout { shapes, axis } =
            self.layout(inputs.iter().map(|input| input.shape().to_vec()).collect())?;
        let mut dtype =
            inputs.iter().fold(DType::Bool, |dtype, input| dtype.promote(input.dtype()));
        let adds = matches!(self.operation, Operation::Sum | Operation::Mean);
        if adds && !dtype.is_float() && !dtype.is_complex() {
            dtype = DType::I64;
        }
        let mut metadata = Metadata::new();
        inputs.iter().for_each(|input| metadata::merge(&mut metadata, &input.metadata));
        Ok(Reduction {
            dtype,
            shapes,
            axis,
            metadata,
            place: inputs[0].place.filter(|_| axis.is_none()),
        })
    }

    fn combine(&self, arrays: Vec<Array>, plan: &Reduction, cx: &Context) -> Result<Array> {
        let count = arrays.len();
        let working = working_type(plan.dtype);
        let mut arrays = arrays.into_iter().map(|array| array.broadcast(&plan.shapes[0], cx));
        let mut total = arrays.next().context("no input")??.cast(working, cx)?;
        for array in arrays {
            let array = array?;
            // A mask is read as it is, which saves writing it out as floats.
            let array =
                if array.dtype() == DType::Bool { array } else { array.cast(working, cx)? };
            with_types!(working, T => match array.dtype() {
                DType::Bool => self.fold::<T, Bool>(total.make_mut()?, array.as_slice()?, cx),
                _ => self.fold::<T, T>(total.make_mut()?, array.as_slice()?, cx),
            }, "a real type"; U8 u8, I64 i64, U64 u64, F32 f32, F64 f64);
        }
        let total = total.cast(plan.dtype, cx)?;
        if self.operation != Operation::Mean {
            return Ok(total);
        }
        in_float(total, cx, |sum| with_float!(sum.dtype(), T => sum.map(cx, |x: T| x / count as T)))
    }

    fn fold<T: Arithmetic, U: Real>(&self, total: &mut [T], other: &[U], cx: &Context) {
        cx.for_chunks(total, 1, |start, total| {
            let pairs = total.iter_mut().zip(&other[start..]);
            vectorized(
                #[inline(always)]
                || match self.operation {
                    Operation::Mul => pairs.for_each(|(a, b)| *a = a.times(b.cast())),
                    Operation::Max => pairs.for_each(|(a, b)| *a = a.maximum(b.cast())),
                    Operation::Min => pairs.for_each(|(a, b)| *a = a.minimum(b.cast())),
                    _ => pairs.for_each(|(a, b)| *a = a.plus(b.cast())),
                },
            )
        });
    }
}

impl Join for Reduce {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        self.multiplicity
    }

    fn fusion(&self) -> Option<Fusion> {
        // Only an axis counted from the end is known not to be the last.
        let keeps_rows = self.operation == Operation::Cat && self.dim < -1;
        keeps_rows.then_some(Fusion::Passes(crate::fft::SPECTRA))
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let Ok(layout) = self.layout(cut.shapes.to_vec()) else { return Separability::NeedsWhole };
        let output = self.output_axis(&layout, cut.axis, cut.rank());
        let is_joined = layout.axis == Some(output) && self.multiplicity > 1;
        if is_joined || layout.shapes[cut.input][output] != cut.total() {
            return Separability::NeedsWhole;
        }
        // An input that is broadcast along the axis serves every block.
        let own_axis = |shape: &Vec<usize>| {
            let rank = shape.len();
            let axis = (0..rank).find(|&axis| self.output_axis(&layout, axis, rank) == output);
            axis.filter(|&axis| shape[axis] == cut.total())
        };
        let inputs = cut.shapes.iter().map(own_axis).collect();
        Separability::Separable(Axes { inputs, output, factor: 1 })
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let plan = self.plan(&inputs)?;
        let arrays = inputs.into_iter().map(Tensor::into_host).collect::<Result<Vec<_>>>()?;
        let out = Tensor::from(match plan.axis {
            None => self.combine(arrays, &plan, cx)?,
            Some(axis) => {
                let part =
                    |(array, shape): (Array, &Vec<_>)| array.cast(plan.dtype, cx)?.reshape(shape);
                let parts =
                    arrays.into_iter().zip(&plan.shapes).map(part).collect::<Result<Vec<_>>>()?;
                Array::concatenate(&parts, axis, cx)?
            }
        });
        Ok(plan.label(out))
    }
}

/// The [`Arithmetic`] type that holds every value of `dtype`.
pub(crate) fn working_type(dtype: DType) -> DType {
    match dtype {
        DType::Bool | DType::U8 => DType::U8,
        DType::F16 => DType::F32,
        DType::I8 | DType::I16 | DType::U16 | DType::I32 | DType::U32 => DType::I64,
        other => other,
    }
}

/// Arithmetic as NumPy does it: integers wrap, and NaN spreads through a maximum.
pub(crate) trait Arithmetic: Real {
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;

    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        if other > self || other.partial_cmp(&other).is_none() { other } else { self }
    }

    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        if other < self || other.partial_cmp(&other).is_none() { other } else { self }
    }
}

macro_rules! arithmetic {
    ($($type:ty),*: $plus:path, $times:path) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn plus(self, other: Self) -> Self { $plus(self, other) }
            #[inline(always)]
            fn times(self, other: Self) -> Self { $times(self, other) }
        }
    )*};
}

arithmetic!(u8, i64, u64: Self::wrapping_add, Self::wrapping_mul);
arithmetic!(f32, f64: std::ops::Add::add, std::ops::Mul::mul);
