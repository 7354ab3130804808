//! A chain of small operations on one tensor.

mod operation;

use wcflow_core::prelude::*;
use wcflow_core::{vectorized, with_float};

pub use self::operation::{Operation, Step};
use crate::fft::Float;
use crate::median::median;
use crate::metadata::Relabel;
use crate::threshold::Threshold;
use crate::{in_float, line_length};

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
            let failure =
                || format!("operations[{index}] ({}) on shape {shape:?}", operation.name());
            let (step, place) = operation.step_for(&tensor).with_context(failure)?;
            tensor = apply(tensor, step).with_context(failure)?;
            tensor.place = place;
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
    let low = extreme(std::cmp::Ordering::Less);
    let high = extreme(std::cmp::Ordering::Greater);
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
            let mut low = Vec::new();
            let mut scratch = Vec::new();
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

    fn separability(&self, cut: &Cut) -> Separability {
        let mut shape = cut.shape().to_vec();
        let mut axis = cut.axis;
        let mut factor = 1;
        for operation in &self.operations {
            let Ok(step) = operation.step(&shape) else { return Separability::NeedsWhole };
            let Some(moved) = step.follow(&shape, axis) else { return Separability::NeedsWhole };
            shape = step.shape(&shape);
            axis = moved.axis;
            factor *= moved.factor;
        }
        cut.moves_axis(axis, factor)
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        self.run(input, |tensor, step| tensor.map_host(|array| apply(array, step, cx)))
    }
}
