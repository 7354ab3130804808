//! A chain of small operations on one tensor.

use std::ops::Range;

use wcflow_core::prelude::*;
use wcflow_core::{axis_index, did_you_mean, listed, vectorized, with_float};

use crate::fft::Float;
use crate::median::median;
use crate::metadata::Relabel;
use crate::threshold::Threshold;
use crate::{in_float, line_length};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Name {
    Noop,
    Permute,
    Transpose,
    Unsqueeze,
    Squeeze,
    Slice,
    View,
    Scale,
    Offset,
    Normalize,
    Medsub,
    Lowmedsub,
    #[serde(alias = "treshold")]
    Threshold,
    To,
}

/// One operation of a [`Transform`].
#[derive(Deserialize, JsonSchema)]
pub struct Operation {
    /// What to do.
    operation: Name,
    /// The number for `scale`, `offset`, `lowmedsub` and `threshold`.
    #[serde(default)]
    scalar: f32,
    /// The axes; for `view` the shape; for `slice` the axis, the start and the end.
    #[serde(default)]
    dims: Vec<i64>,
    /// The type for `to`.
    #[serde(default)]
    dtype: String,
}

/// An [`Operation`] worked out for one shape.
pub enum Step {
    /// Takes on this shape.
    Reshape(Vec<usize>),
    /// Output axis `i` is input axis `axes[i]`.
    Permute(Vec<usize>),
    /// Keeps a range of an axis.
    Slice(usize, Range<usize>),
    /// Multiplies.
    Scale(f32),
    /// Adds.
    Offset(f32),
    /// Maps the least element to 0 and the greatest to 1.
    Normalize,
    /// Subtracts the median along an axis, of the samples up to a limit if there is one.
    SubtractMedian(usize, Option<f32>),
    /// Compares.
    Above(f32),
    /// Converts.
    Cast(DType),
}

impl Step {
    /// The type of its result.
    pub fn dtype(&self, input: DType) -> DType {
        match self {
            Step::Reshape(_) | Step::Permute(_) | Step::Slice(..) => input,
            // A difference of integers is an integer.
            Step::SubtractMedian(_, None) if input.kind() == 'i' => input,
            Step::Scale(_) | Step::Offset(_) | Step::Normalize | Step::SubtractMedian(..) => {
                input.or_float()
            }
            Step::Above(_) => DType::Bool,
            Step::Cast(dtype) => *dtype,
        }
    }
}

impl Operation {
    fn dtype(&self) -> Result<DType> {
        let real = || DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex());
        real().find(|dtype| dtype.name() == self.dtype).with_context(|| {
            let hint = did_you_mean(&self.dtype, real().map(DType::name));
            format!("\"dtype\" is {:?}{hint}; expected one of {}", self.dtype, listed(real()))
        })
    }

    fn check(&self) -> Result<()> {
        let (dims, count) = (&self.dims, self.dims.len());
        let (fits, expected) = match self.operation {
            Name::Permute => (count >= 2, "at least two axes"),
            Name::Transpose => (count == 2, "two axes"),
            Name::Slice => (count == 3, "an axis, a start and an end"),
            Name::Medsub | Name::Lowmedsub => (count >= 1, "an axis"),
            Name::View => {
                let open = dims.iter().filter(|&&len| len == -1).count();
                (open <= 1 && dims.iter().all(|&len| len >= -1), "lengths, at most one of them -1")
            }
            Name::Scale if self.scalar == 0.0 => bail!("\"scalar\" is 0; expected a factor"),
            Name::To => return self.dtype().map(drop),
            _ => return Ok(()),
        };
        ensure!(fits, "\"dims\" is {dims:?}; expected {expected}");
        Ok(())
    }

    fn step(&self, shape: &[usize]) -> Result<Step> {
        let (dims, rank, mut shape) = (&self.dims, shape.len(), shape.to_vec());
        let axis = |index: usize| axis_index(dims[index], rank);
        Ok(match self.operation {
            Name::Noop => Step::Reshape(shape),
            Name::Permute => {
                let axes = (0..dims.len()).map(axis).collect::<Result<Vec<_>>>()?;
                let whole = axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
                ensure!(whole, "{dims:?} is not an order of {rank} axes");
                Step::Permute(axes)
            }
            Name::Transpose => {
                let mut axes: Vec<_> = (0..rank).collect();
                axes.swap(axis(0)?, axis(1)?);
                Step::Permute(axes)
            }
            Name::Unsqueeze => {
                for &dim in dims {
                    shape.insert(axis_index(dim, shape.len() + 1)?, 1);
                }
                Step::Reshape(shape)
            }
            Name::Squeeze => {
                for &dim in dims {
                    let axis = axis_index(dim, shape.len().max(1))?;
                    if shape.get(axis) == Some(&1) {
                        shape.remove(axis);
                    }
                }
                Step::Reshape(shape)
            }
            Name::Slice => {
                let len = shape[axis(0)?] as i64;
                let clamp = |at: i64| (if at < 0 { at + len } else { at }).clamp(0, len) as usize;
                Step::Slice(axis(0)?, clamp(dims[1])..clamp(dims[2]).max(clamp(dims[1])))
            }
            Name::View => {
                let known = dims
                    .iter()
                    .filter(|&&len| len >= 0)
                    .fold(1, |n, &len| (len as usize).saturating_mul(n));
                let total: usize = shape.iter().product();
                let open = if dims.contains(&-1) { total.checked_div(known) } else { Some(1) };
                let open = open.filter(|open| open * known == total);
                let open =
                    open.with_context(|| format!("{total} elements do not fill {dims:?}"))?;
                Step::Reshape(dims.iter().map(|&len| len.try_into().unwrap_or(open)).collect())
            }
            Name::Scale => Step::Scale(self.scalar),
            Name::Offset => Step::Offset(self.scalar),
            Name::Normalize => Step::Normalize,
            Name::Medsub => Step::SubtractMedian(axis(0)?, None),
            Name::Lowmedsub => Step::SubtractMedian(axis(0)?, Some(self.scalar)),
            Name::Threshold => Step::Above(self.scalar),
            Name::To => Step::Cast(self.dtype()?),
        })
    }
}

/// Applies a list of operations in order.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Transform {
    /// The operations.
    operations: Vec<Operation>,
    #[serde(flatten)]
    relabel: Relabel,
}

impl Transform {
    /// Takes a tensor through the operations, each carried out by `apply`.
    pub fn run(
        &self,
        mut tensor: Tensor,
        apply: impl Fn(Tensor, Step) -> Result<Tensor>,
    ) -> Result<Tensor> {
        for (index, operation) in self.operations.iter().enumerate() {
            let shape = tensor.shape().to_vec();
            tensor =
                operation.step(&shape).and_then(|step| apply(tensor, step)).with_context(|| {
                    let name = format!("{:?}", operation.operation).to_lowercase();
                    format!("operations[{index}] ({name}) on shape {shape:?}")
                })?;
        }
        self.relabel.apply(tensor)
    }
}

fn update<T: Float>(array: &mut Array, cx: &Context, f: impl Fn(T) -> T + Sync) -> Result<()> {
    cx.for_chunks(array.make_mut::<T>()?, 1, |_, values| {
        vectorized(
            #[inline(always)]
            || values.iter_mut().for_each(|x| *x = f(*x)),
        )
    });
    Ok(())
}

fn normalize<T: Float>(array: &mut Array, cx: &Context) -> Result<()> {
    let values = array.as_slice::<T>()?;
    let extreme = |order| {
        let further = |best: T, x: T| {
            if x.is_nan() || x.partial_cmp(&best) == Some(order) { x } else { best }
        };
        values.iter().copied().reduce(further).unwrap_or_default()
    };
    let (low, high) = (extreme(std::cmp::Ordering::Less), extreme(std::cmp::Ordering::Greater));
    update(array, cx, |x| if low == high { T::of(0.5) } else { (x - low) / (high - low) })
}

/// Subtracts from each line along `axis` of a float32 or float64 array its lower median, taken over
/// the samples up to `limit` if there is one.
pub fn subtract_median(
    array: Array,
    axis: usize,
    limit: Option<f32>,
    cx: &Context,
) -> Result<Array> {
    array.along(axis, cx, |mut lines| {
        let len = line_length(&lines);
        with_float!(lines.dtype(), T => cx.for_chunks(lines.make_mut::<T>()?, len, |_, lines| {
            let (mut low, mut scratch) = (Vec::new(), Vec::new());
            for line in lines.chunks_exact_mut(len) {
                if let Some(limit) = limit {
                    low.clear();
                    low.extend(line.iter().filter(|&&x| x <= limit.cast()));
                }
                let middle = median(if limit.is_some() { &low } else { &*line }, &mut scratch);
                line.iter_mut().for_each(|x| *x -= middle);
            }
        }));
        Ok(lines)
    })
}

fn apply(array: Array, step: Step, cx: &Context) -> Result<Array> {
    macro_rules! in_place {
        ($T:ident, $array:ident => $work:expr) => {
            in_float(array, cx, |mut $array| with_float!($array.dtype(), $T => $work.map(|()| $array)))
        };
    }
    let dtype = step.dtype(array.dtype());
    match step {
        Step::Reshape(shape) => array.reshape(&shape),
        Step::Permute(axes) => array.permute(&axes, cx),
        Step::Slice(axis, range) => array.slice(axis, range, cx),
        Step::Scale(by) => in_place!(T, x => update(&mut x, cx, |x: T| x * by.cast::<T>())),
        Step::Offset(by) => in_place!(T, x => update(&mut x, cx, |x: T| x + by.cast::<T>())),
        Step::Normalize => in_place!(T, x => normalize::<T>(&mut x, cx)),
        Step::SubtractMedian(axis, None) if !dtype.is_float() => {
            let wide = subtract_median(array.cast(DType::F64, cx)?, axis, None, cx)?;
            wide.cast(DType::I64, cx)?.cast(dtype, cx)
        }
        Step::SubtractMedian(axis, limit) => {
            in_float(array, cx, |x| subtract_median(x, axis, limit, cx))
        }
        Step::Above(limit) => {
            Threshold { nominal: limit.into(), ..Threshold::default() }.apply(array, cx)
        }
        Step::Cast(dtype) => array.cast(dtype, cx),
    }
}

impl Map for Transform {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        let mut operations = self.operations.iter().enumerate();
        operations
            .try_for_each(|(i, op)| op.check().with_context(|| format!("key \"operations[{i}]\"")))
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        self.run(input, |tensor, step| tensor.map_host(|array| apply(array, step, cx)))
    }
}
