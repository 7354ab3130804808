//! KernelConvolve, as whole-image operations round the FFTs.

use tch::Kind;
use wcflow_array::fft::{Form, Framing, max_result};
use wcflow_core::prelude::*;

use super::{Filter, Filtered};
use crate::convert::unwrap_as;
use crate::kernels::{fit, subtract_median};

/// The forward transform divides by its length, as [`Form::Spectra`] has it.
const NORM: &str = "forward";

/// From rows of [`Form::Spectra`] to complex bins.
fn unpack(rows: &tch::Tensor, bins: usize) -> Result<tch::Tensor> {
    let imaginary = fit(&rows.f_slice(-1, bins as i64, None, 1)?, rows.dim() - 1, 1, bins)?;
    Ok(tch::Tensor::f_complex(&rows.f_narrow(-1, 0, bins as i64)?, &imaginary)?)
}

/// The other way, for rows of `len` samples.
fn pack(bins: &tch::Tensor, len: usize) -> Result<tch::Tensor> {
    let imaginary = bins.f_imag()?.f_slice(-1, 1, len.div_ceil(2) as i64, 1)?;
    Ok(tch::Tensor::f_cat(&[bins.f_real()?, imaginary], -1)?)
}

pub(super) fn convolve(filter: &Filter, input: &Tensor) -> Result<Filtered> {
    let plan = &filter.plan;
    let mut x = unwrap_as(input, plan.dtype)?;
    let has_nan = x.f_max()?.f_isnan()?;
    let axes = [x.dim() - 2, x.dim() - 1];
    for (axis, wanted) in axes.into_iter().zip(plan.baseline) {
        x = if wanted { subtract_median(&x, axis)? } else { x };
    }
    let turn = |x: tch::Tensor| if plan.transposed { x.f_transpose(-2, -1) } else { Ok(x) };
    x = turn(x)?;
    for (axis, Framing { lead, padded, .. }) in axes.into_iter().zip(plan.framing) {
        x = fit(&x, axis, lead, padded)?;
    }

    let (lengths, over) = filter.transform();
    let mut bins = match filter.from {
        Form::Spectra => unpack(&x, filter.bins())?,
        _ => x.f_fft_rfftn(&lengths[..], over, NORM)?,
    };
    for factor in [&filter.along, &filter.across, &filter.plane].into_iter().flatten() {
        bins = bins.f_mul_(factor)?;
    }
    let len = plan.framing[1].padded;
    let mut limit = max_result(plan.dtype);
    if filter.to == Form::Spectra {
        x = pack(&bins.f_fft_ifft(None, -2, NORM)?, len)?;
        // A sample is a sum of so many bins.
        limit /= len as f64;
    } else {
        x = bins.f_fft_irfftn(&lengths[..], over, NORM)?;
    }

    let (least, greatest) = x.f_aminmax(None, false)?;
    let overflows = greatest.f_maximum(&least.f_neg()?)?.f_le(limit)?.f_logical_not_()?;
    for (axis, Framing { roll, output, .. }) in axes.into_iter().zip(plan.framing) {
        x = if roll > 0 { x.f_roll(roll as i64, axis as i64)? } else { x };
        x = fit(&x, axis, 0, output)?;
    }
    let faults = tch::Tensor::f_stack(&[has_nan, overflows], 0)?.f_to_kind(Kind::Int)?;
    Ok(Filtered { images: turn(x)?, faults })
}
