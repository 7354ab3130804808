//! Transform, Threshold, Rebinner, Resampler and Reduce.

use wcflow_array::rebinner::{self, Norm, Rebinning};
use wcflow_array::reduce::{self, Operation};
use wcflow_array::transform::{self, Step};
use wcflow_array::{require_float, resampler, threshold, working_float};
use wcflow_core::axis_index;
use wcflow_core::prelude::*;

use super::{as_float, fit, subtract_median};
use crate::cast::{cast, ordered, require_real};
use crate::convert::unwrap_as;
use crate::{dims, kind, map_device, wrap};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Transform(transform::Transform);

fn step(x: tch::Tensor, step: Step, dtype: DType) -> Result<tch::Tensor> {
    let float = || cast(&x, dtype, working_float(dtype));
    Ok(match step {
        Step::Reshape(shape) => x.f_reshape(dims(&shape))?,
        Step::Permute(axes) => x.f_permute(dims(&axes))?,
        Step::Slice(axis, range) => {
            x.f_narrow(axis as i64, range.start as i64, range.len() as i64)?
        }
        Step::Cast(to) => cast(&x, dtype, to)?,
        _ if x.numel() == 0 => float()?,
        Step::Scale(by) => float()?.f_mul_scalar(f64::from(by))?,
        Step::Offset(by) => float()?.f_add_scalar(f64::from(by))?,
        Step::Above(limit) => float()?.f_gt(f64::from(limit))?,
        Step::Normalize => {
            let x = float()?;
            let low = x.f_min()?;
            let high = x.f_max()?;
            x.f_sub(&low)?
                .f_div(&high.f_sub(&low)?)?
                .f_masked_fill(&low.f_eq_tensor(&high)?, 0.5)?
        }
        // The host subtracts integers in float64, which shows only in int64.
        Step::SubtractMedian(axis, None) if dtype == DType::I64 => {
            subtract_median(&cast(&x, dtype, DType::F64)?, axis)?
        }
        Step::SubtractMedian(axis, None) if dtype.kind() == 'i' => subtract_median(&x, axis)?,
        Step::SubtractMedian(axis, None) => subtract_median(&float()?, axis)?,
        Step::SubtractMedian(axis, Some(limit)) => {
            let x = float()?;
            let low = x.f_masked_fill(&x.f_gt(f64::from(limit))?, f64::NAN)?;
            x.f_sub(&low.f_nanmedian_dim(axis as i64, true)?.0)?
        }
    })
}

impl Map for Transform {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        self.0.run(input, |tensor, next| {
            let dtype = tensor.dtype();
            map_device(tensor, next.dtype(dtype), |x| step(x, next, dtype))
        })
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Threshold(threshold::Threshold);

impl Map for Threshold {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        let keys = &self.0;
        let axis = self.0.axis(&input)?;
        let dtype = if keys.binary { DType::Bool } else { input.dtype() };
        let working = working_float(input.dtype());
        let values = unwrap_as(&input, working)?;
        // libtorch refuses a number beyond float32, which the host takes as infinite.
        let nominal =
            if working == DType::F64 { keys.nominal } else { (keys.nominal as f32).into() };
        keys.relabel.apply(map_device(input, dtype, |x| {
            let mut limit = tch::Tensor::f_full([], nominal, (values.kind(), values.device()))?;
            match axis.map(|axis| (axis as i64, x.size()[axis])) {
                None => {}
                // One sample has no deviation, which libtorch would warn of.
                Some((_, len)) if len < 2 || x.numel() == 0 => {
                    limit = limit.f_add_scalar(f64::NAN)?
                }
                Some((axis, _)) => {
                    let most =
                        if keys.rms_max_value > 0.0 { keys.rms_max_value } else { f64::INFINITY };
                    let kept = values.f_masked_fill(&values.f_abs()?.f_gt(most)?, 0)?;
                    limit = kept
                        .f_std_dim(axis, true, true)?
                        .f_mul_scalar(keys.rms_nsigma)?
                        .f_add(&limit)?;
                }
            }
            Ok(if keys.binary {
                values.f_gt_tensor(&limit)?
            } else {
                x.f_masked_fill(&values.f_le_tensor(&limit)?, 0)?
            })
        })?)
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Rebinner(rebinner::Rebinner);

impl Rebinner {
    fn rebin(&self, x: tch::Tensor, from: DType, plan: &Rebinning) -> Result<tch::Tensor> {
        require_real(from)?;
        let &Rebinning { axis, factor, len, dtype } = plan;
        let norm = self.0.norm;
        let mut shape = x.size();
        let run_axis = axis as i64 + 1;
        shape.insert(axis + 1, factor as i64);
        if self.0.factor <= 1 {
            let x = if norm == Norm::Integral && factor > 1 {
                cast(&x, from, working_float(from))?.f_div_scalar(factor as f64)?
            } else {
                x
            };
            let copies = x
                .f_unsqueeze(run_axis)?
                .f_expand(shape, false)?
                .f_flatten(axis as i64, run_axis)?;
            return fit(&copies, axis, 0, len);
        }
        shape[axis] = len as i64;
        let runs = fit(&x, axis, 0, len * factor)?.f_reshape(shape)?;
        Ok(match norm {
            Norm::Maximum => ordered(ordered(runs, dtype)?.f_amax(run_axis, false)?, dtype)?,
            Norm::Integral if !dtype.is_float() => {
                runs.f_sum_dim_intlist(run_axis, false, kind(dtype))?
            }
            Norm::Integral => as_float(&runs)?.f_sum_dim_intlist(run_axis, false, None)?,
            Norm::Interpolation => as_float(&runs)?.f_mean_dim(run_axis, false, None)?,
        })
    }
}

impl Map for Rebinner {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        let plan = self.0.plan(&input)?;
        let from = input.dtype();
        self.0.relabel.apply(map_device(input, plan.dtype, |x| self.rebin(x, from, &plan))?)
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Resampler(resampler::Resampler);

impl Map for Resampler {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        let keys = &self.0;
        let dtype = input.dtype();
        require_float(dtype)?;
        let axis = axis_index(keys.dim, input.shape().len()).context("key \"dim\"")?;
        let plan = resampler::plan(input.shape()[axis], keys.ratio, keys.norm)?;
        keys.relabel.apply(map_device(input, dtype, |x| {
            let Some((framing, scale)) = plan else { return Ok(x) };
            if x.numel() == 0 {
                return fit(&x, axis, 0, framing.output);
            }
            let dim = axis as i64;
            let padded = framing.padded as i64;
            let output = framing.output as i64;
            let shorter = padded.min(output);
            let bins = as_float(&x)?.f_fft_rfft(padded, dim, "backward")?.f_narrow(
                dim,
                0,
                shorter / 2 + 1,
            )?;
            if shorter % 2 == 0 {
                // cuFFT does not promise to ignore the imaginary part of a Nyquist bin.
                let nyquist = bins.f_select(dim, shorter / 2)?;
                let _ = nyquist.f_imag()?.f_zero_()?;
                let _ = nyquist.f_real()?.f_mul_scalar_(if output > padded { 0.5 } else { 1.0 })?;
            }
            Ok(bins.f_mul_scalar(scale)?.f_fft_irfft(output, dim, "forward")?)
        })?)
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Reduce(reduce::Reduce);

fn combine(
    operation: Operation,
    total: tch::Tensor,
    x: tch::Tensor,
    dtype: DType,
) -> Result<tch::Tensor> {
    require_real(dtype)?;
    let order = |x| ordered(x, dtype);
    match operation {
        Operation::Mul => Ok(total.f_mul(&x)?),
        Operation::Max => order(order(total)?.f_maximum(&order(x)?)?),
        Operation::Min => order(order(total)?.f_minimum(&order(x)?)?),
        _ => Ok(total.f_add(&x)?),
    }
}

impl Join for Reduce {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        self.0.multiplicity
    }

    fn fusion(&self) -> Option<wcflow_core::Fusion> {
        Join::fusion(&self.0)
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let plan = self.0.plan(&inputs)?;
        let operation = self.0.operation;
        let working = match plan.dtype {
            DType::F16 => DType::F32,
            // The conversion back from int64 wraps their products.
            DType::U16 | DType::U32 if operation == Operation::Mul => DType::I64,
            other => other,
        };
        let mut parts = inputs.iter().zip(&plan.shapes).map(|(input, shape)| {
            let x = unwrap_as(input, working)?;
            Ok(if plan.axis.is_some() { x.f_reshape(dims(shape))? } else { x })
        });
        let out = if let Some(axis) = plan.axis {
            tch::Tensor::f_cat(&parts.collect::<Result<Vec<_>>>()?, axis as i64)?
        } else {
            let first = parts.next().context("no input")??;
            parts.try_fold(first, |total, x| combine(operation, total, x?, working))?
        };
        let out = cast(&out, working, plan.dtype)?;
        let out = match operation {
            Operation::Mean => {
                let sum = cast(&out, plan.dtype, working_float(plan.dtype))?;
                wrap(sum.f_div_scalar(inputs.len() as f64)?, plan.dtype.or_float(), cx.device())
            }
            _ => wrap(out, plan.dtype, cx.device()),
        };
        Ok(plan.label(out?.into()))
    }
}
