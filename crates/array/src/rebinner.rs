//! Joins runs of samples, or repeats each.

use wcflow_core::prelude::*;
use wcflow_core::{axis_index, vectorized, with_real, with_types};

use crate::metadata::{self, Relabel};
use crate::reduce::Arithmetic;
use crate::{blank_lines, in_float, line_length, require_float};

/// What rebinning keeps.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Norm {
    /// The sum.
    #[default]
    Integral,
    /// The mean.
    Interpolation,
    /// The signed maximum.
    Maximum,
}

/// Joins each run of `factor` samples into one, or with a negative factor repeats each sample.
#[derive(Deserialize, JsonSchema)]
pub struct Rebinner {
    /// The axis.
    #[serde(default = "last")]
    pub dim: i64,
    /// Samples per run; negative for copies per sample. Not 0.
    pub factor: i64,
    /// What is kept: `integral`, `interpolation` or `maximum`.
    #[serde(default)]
    pub norm: Norm,
    /// Whether a last run that is too short is filled with zeros, not refused.
    #[serde(default)]
    pub pad: bool,
    /// If not empty, the metadata key that holds the length to cut the output to.
    #[serde(default)]
    pub crop_to: String,
    #[serde(flatten)]
    #[allow(missing_docs)]
    pub relabel: Relabel,
}

fn last() -> i64 {
    -1
}

/// What a [`Rebinner`] does with one input.
pub struct Rebinning {
    /// The axis.
    pub axis: usize,
    /// Samples per run, or copies per sample.
    pub factor: usize,
    /// The output's length along the axis.
    pub len: usize,
    /// The output's type.
    pub dtype: DType,
}

impl Rebinner {
    /// Checks an input against the keys.
    pub fn plan(&self, input: &Tensor) -> Result<Rebinning> {
        let axis = axis_index(self.dim, input.shape().len()).context("key \"dim\"")?;
        let factor = self.factor.unsigned_abs() as usize;
        let len = input.shape()[axis];
        let dtype = input.dtype();
        let down = self.factor > 0;
        ensure!(
            !down || self.pad || len.is_multiple_of(factor),
            "the factor {factor} does not divide the length {len} of axis {axis}"
        );
        let dtype = match self.norm {
            _ if factor == 1 => dtype,
            Norm::Integral if down && !dtype.is_float() => DType::I64,
            Norm::Integral => dtype.or_float(),
            Norm::Interpolation if down => require_float(dtype).map(|()| dtype)?,
            _ => dtype,
        };
        let mut len = if down { len.div_ceil(factor) } else { len.saturating_mul(factor) };
        if !self.crop_to.is_empty() {
            len = len.min(metadata::length(&input.metadata, &self.crop_to)?);
        }
        Ok(Rebinning { axis, factor, len, dtype })
    }

    fn rebin(&self, lines: Array, plan: &Rebinning, cx: &Context) -> Result<Array> {
        let &Rebinning { factor, len, dtype, .. } = plan;
        let divide = |lines: Array| {
            in_float(
                lines,
                cx,
                |x| with_types!(x.dtype(), T => x.map(cx, |x: T| x / factor as T), "a float"; F32 f32, F64 f64),
            )
        };
        if self.factor <= 1 {
            let lines =
                if self.norm == Norm::Integral && factor > 1 { divide(lines)? } else { lines };
            return with_real!(dtype, T => repeat::<T>(&lines, factor, len, cx));
        }
        let lines = lines.cast(crate::reduce::working_type(dtype), cx)?;
        let joined = with_types!(lines.dtype(), T => match self.norm {
            Norm::Maximum => join(&lines, factor, len, <T as Arithmetic>::maximum, cx)?,
            _ => join(&lines, factor, len, T::plus, cx)?,
        }, "a real type"; U8 u8, I64 i64, U64 u64, F32 f32, F64 f64);
        if self.norm == Norm::Interpolation { divide(joined)? } else { joined }.cast(dtype, cx)
    }
}

/// Calls `line(input, output)` on each line. A constant factor lets the usual 4 vectorise.
fn for_lines<T: Real>(
    lines: &Array,
    len: usize,
    cx: &Context,
    line: impl Fn(&[T], &mut [T]) + Sync,
) -> Result<Array> {
    let mut out = blank_lines(T::DTYPE, lines.shape(), len)?;
    let input = lines.as_slice::<T>()?;
    let input_len = line_length(lines);
    cx.for_chunks(out.make_mut()?, len, |first, out| {
        let inputs = input[first * input_len..].chunks_exact(input_len);
        inputs.zip(out.chunks_exact_mut(len)).for_each(|(input, out)| line(input, out));
    });
    Ok(out)
}

fn repeat<T: Real>(lines: &Array, factor: usize, len: usize, cx: &Context) -> Result<Array> {
    #[inline(always)]
    fn line<T: Real>(input: &[T], factor: usize, out: &mut [T]) {
        let whole = out.len() / factor;
        out.chunks_exact_mut(factor).zip(input).for_each(|(run, &x)| run.fill(x));
        out[whole * factor..].iter_mut().for_each(|y| *y = input[whole]);
    }
    for_lines(lines, len, cx, |input, out: &mut [T]| {
        vectorized(
            #[inline(always)]
            || if factor == 4 { line(input, 4, out) } else { line(input, factor, out) },
        )
    })
}

fn join<T: Real>(
    lines: &Array,
    factor: usize,
    len: usize,
    op: impl Fn(T, T) -> T + Sync + Copy,
    cx: &Context,
) -> Result<Array> {
    #[inline(always)]
    fn line<T: Real>(input: &[T], factor: usize, op: impl Fn(T, T) -> T, out: &mut [T]) {
        let runs = input.chunks_exact(factor);
        if let Some(last) = out.get_mut(runs.len()) {
            *last = runs.remainder().iter().fold(T::default(), |a, &b| op(a, b));
        }
        for (y, run) in out.iter_mut().zip(runs) {
            *y = run[1..].iter().fold(run[0], |a, &b| op(a, b));
        }
    }
    for_lines(lines, len, cx, |input, out| {
        vectorized(
            #[inline(always)]
            || if factor == 4 { line(input, 4, op, out) } else { line(input, factor, op, out) },
        )
    })
}

impl Map for Rebinner {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        ensure!(self.factor != 0, "key \"factor\" is 0; expected a positive or negative number");
        Ok(())
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let along_cut = axis_index(self.dim, cut.rank()).is_ok_and(|axis| axis == cut.axis);
        let repeats = self.factor <= 1 && self.crop_to.is_empty();
        if along_cut && repeats {
            return cut.moves_axis(cut.axis, self.factor.unsigned_abs() as usize);
        }
        cut.lines_along(self.dim)
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let plan = self.plan(&input)?;
        let rebin = |array: Array| array.along(plan.axis, cx, |lines| self.rebin(lines, &plan, cx));
        self.relabel.apply(input.map_host(rebin)?)
    }
}
