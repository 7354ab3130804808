//! KernelConvolve.

use wcflow_array::fft::{Framing, max_result, out_of_range};
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_tpc::convolve::{self, Convolution};
use wcflow_tpc::response::Spectrum;

use super::{fit, is_true, subtract_median};
use crate::cast::cast;
use crate::{map_device, upload};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct KernelConvolve {
    keys: convolve::KernelConvolve,
    /// The spectrum on the device, as factors that broadcast.
    #[serde(skip)]
    cached: Option<(Convolution, Vec<tch::Tensor>)>,
}

fn factors(plan: &Convolution, spectrum: &Spectrum, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let height = plan.framing[0].padded;
    let bins = plan.framing[1].padded / 2 + 1;
    let arrays = if let Spectrum::Separable(gains) = spectrum {
        let across = &gains[usize::from(plan.transposed)];
        let along = &gains[usize::from(!plan.transposed)];
        ensure!(!gains.iter().flatten().any(|gain| gain.is_nan()), "the kernel holds NaN");
        let mut arrays = vec![Array::from_slice(&[bins], &along[..bins])?.cast(plan.dtype, cx)?];
        if across.iter().any(|&gain| gain != 1.0) {
            arrays.push(Array::from_slice(&[height, 1], across)?.cast(plan.dtype, cx)?);
        }
        arrays
    } else {
        let mut columns = Array::blank(DType::C64, &[bins, height])?;
        let values = columns.make_mut::<c64>()?;
        cx.for_each(values.chunks_exact_mut(height).enumerate(), |(bin, out)| {
            plan.column(spectrum, bin, out)
        });
        ensure!(!values.iter().any(|z| z.is_nan()), "the kernel holds NaN");
        vec![columns.cast(plan.dtype.promote(DType::C32), cx)?.swap_axes(0, 1, cx)?]
    };
    arrays.iter().map(|array| upload(array, cx.device())).collect()
}

fn convolve(
    plan: &Convolution,
    factors: &[tch::Tensor],
    images: &tch::Tensor,
    cx: &Context,
) -> Result<tch::Tensor> {
    let mut x = images.shallow_clone();
    let axes = [x.dim() - 2, x.dim() - 1];
    for (axis, wanted) in axes.into_iter().zip(plan.baseline) {
        x = if wanted { subtract_median(&x, axis)? } else { x };
    }
    let turn = |x: tch::Tensor| if plan.transposed { x.f_transpose(-2, -1) } else { Ok(x) };
    x = turn(x)?;
    for (axis, Framing { lead, padded, .. }) in axes.into_iter().zip(plan.framing) {
        x = fit(&x, axis, lead, padded)?;
    }
    let first = usize::from(!plan.across);
    let lengths = &plan.framing.map(|framing| framing.padded as i64)[first..];
    let over = &[-2, -1][first..];
    let mut bins = x.f_fft_rfftn(lengths, over, "backward")?;
    for factor in factors {
        bins = bins.f_mul_(factor)?;
    }
    x = bins.f_fft_irfftn(lengths, over, "backward")?;
    let (least, greatest) = x.f_aminmax(None, false)?;
    let in_range = greatest.f_maximum(&least.f_neg()?)?.f_le(max_result(plan.dtype))?;
    for (axis, Framing { roll, output, .. }) in axes.into_iter().zip(plan.framing) {
        x = if roll > 0 { x.f_roll(roll as i64, axis as i64)? } else { x };
        x = fit(&x, axis, 0, output)?;
    }
    // Read last, when the device has all the work and the wait costs nothing more.
    if !is_true(&in_range, cx)? {
        return Err(out_of_range(plan.dtype, is_true(&images.f_isnan()?.f_any()?, cx)?));
    }
    Ok(turn(x)?)
}

impl Map for KernelConvolve {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let Some(plan) = self.keys.plan(&input, cx)? else { return self.keys.relabel.apply(input) };
        let factors = match self.cached.take().filter(|(cached, _)| *cached == plan) {
            Some((_, factors)) => factors,
            None => factors(&plan, &self.keys.spectrum(&plan, cx)?, cx)?,
        };
        let (plan, factors) = self.cached.insert((plan, factors));
        let from = input.dtype();
        self.keys.relabel.apply(map_device(input, plan.dtype, |x| match x.size()[..] {
            [0, ..] => {
                Ok(x.f_new_zeros(crate::dims(&plan.output_shape(&[0])), (x.kind(), x.device()))?)
            }
            _ => convolve(plan, factors, &cast(&x, from, plan.dtype)?, cx),
        })?)
    }
}
