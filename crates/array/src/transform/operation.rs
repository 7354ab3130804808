//! The operations of a Transform, and what each does to a shape.

use std::ops::Range;

use wcflow_core::prelude::*;
use wcflow_core::{Place, axis_index, did_you_mean, listed};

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

    /// The shape of its result.
    pub(super) fn shape(&self, input: &[usize]) -> Vec<usize> {
        match self {
            Step::Reshape(shape) => shape.clone(),
            Step::Permute(axes) => axes.iter().map(|&axis| input[axis]).collect(),
            Step::Slice(axis, range) => {
                let mut shape = input.to_vec();
                shape[*axis] = range.len();
                shape
            }
            _ => input.to_vec(),
        }
    }

    /// What becomes of an axis of the whole input, if the step treats its indices apart.
    pub(super) fn follow(&self, input: &[usize], axis: usize) -> Option<Moved> {
        let kept = Some(Moved { axis, factor: 1 });
        match self {
            Step::Reshape(shape) if shape == input => kept,
            Step::Reshape(_) if input.contains(&0) => None,
            Step::Reshape(shape) => {
                // An axis that starts where this one does, and may take in some of the next.
                let outer = |shape: &[usize], axis: usize| shape[..axis].iter().product::<usize>();
                let fits = |&own: &usize| {
                    outer(shape, own) == outer(input, axis)
                        && shape[own].is_multiple_of(input[axis])
                };
                let own = (0..shape.len()).find(fits)?;
                Some(Moved { axis: own, factor: shape[own] / input[axis] })
            }
            Step::Permute(axes) => {
                Some(Moved { axis: axes.iter().position(|&own| own == axis)?, factor: 1 })
            }
            Step::Slice(own, range) if *own == axis && range.len() != input[axis] => None,
            Step::SubtractMedian(own, _) if *own == axis => None,
            Step::Normalize => None,
            _ => kept,
        }
    }
}

/// Where an axis is after a step, and how many times as long.
pub(super) struct Moved {
    pub axis: usize,
    pub factor: usize,
}

impl Operation {
    /// Its name as graphs spell it.
    pub(super) fn name(&self) -> String {
        format!("{:?}", self.operation).to_lowercase()
    }

    /// The step for a tensor, and the place of its result. A block's step comes from the shape of
    /// its whole array, so that a block of one row, say, is not squeezed.
    pub(super) fn step_for(&self, tensor: &Tensor) -> Result<(Step, Option<Place>)> {
        let mut whole = tensor.shape().to_vec();
        let fits = |place: &Place| whole.get(place.axis).is_some_and(|&len| len <= place.total);
        let Some(place) = tensor.place.filter(fits) else {
            return Ok((self.step(&whole)?, tensor.place));
        };
        let len = std::mem::replace(&mut whole[place.axis], place.total);
        let mut step = self.step(&whole)?;
        let Some(Moved { axis, factor }) = step.follow(&whole, place.axis) else {
            ensure!(len == place.total, "it needs the whole array, not a block");
            return Ok((step, None));
        };
        match &mut step {
            Step::Reshape(shape) => shape[axis] = len * factor,
            Step::Slice(own, range) if *own == axis => *range = 0..len,
            _ => {}
        }
        Ok((step, Some(Place { axis, start: place.start * factor, total: place.total * factor })))
    }

    fn dtype(&self) -> Result<DType> {
        let real = || DType::ALL.iter().copied().filter(|dtype| !dtype.is_complex());
        real().find(|dtype| dtype.name() == self.dtype).with_context(|| {
            let hint = did_you_mean(&self.dtype, real().map(DType::name));
            format!("\"dtype\" is {:?}{hint}; expected one of {}", self.dtype, listed(real()))
        })
    }

    pub(super) fn check(&self) -> Result<()> {
        let dims = &self.dims;
        let count = self.dims.len();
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

    pub(super) fn step(&self, shape: &[usize]) -> Result<Step> {
        let dims = &self.dims;
        let rank = shape.len();
        let mut shape = shape.to_vec();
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
