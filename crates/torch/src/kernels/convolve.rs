//! KernelConvolve.

use wcflow_array::fft::Framing;
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_tpc::convolve::{self, Convolution};
use wcflow_tpc::response::Spectrum;

use super::{fit, subtract_median};
use crate::{kind, map_device, read, upload};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct KernelConvolve {
    keys: convolve::KernelConvolve,
    /// The spectrum on the device, as factors that broadcast.
    #[serde(skip)]
    cached: Option<(Convolution, Vec<tch::Tensor>)>,
}

fn factors(plan: &Convolution, spectrum: &Spectrum, cx: &Context) -> Result<Vec<tch::Tensor>> {
    let (height, bins) = (plan.framing[0].padded, plan.framing[1].padded / 2 + 1);
    let arrays = if let Spectrum::Separable(gains) = spectrum {
        let (across, along) =
            (&gains[usize::from(plan.transposed)], &gains[usize::from(!plan.transposed)]);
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
    images: tch::Tensor,
    cx: &Context,
) -> Result<tch::Tensor> {
    let mut x = images.f_to_kind(kind(plan.dtype))?;
    let axes = [x.dim() - 2, x.dim() - 1];
    let has_nan = x.f_max()?.f_isnan()?;
    for (axis, wanted) in axes.into_iter().zip(plan.baseline) {
        x = if wanted { subtract_median(&x, axis)? } else { x };
    }
    let turn = |x: tch::Tensor| if plan.transposed { x.f_transpose(-2, -1) } else { Ok(x) };
    x = turn(x)?;
    for (axis, Framing { lead, padded, .. }) in axes.into_iter().zip(plan.framing) {
        x = fit(&x, axis, lead, padded)?;
    }
    let first = usize::from(!plan.across);
    let (lengths, over) =
        (&plan.framing.map(|framing| framing.padded as i64)[first..], &[-2, -1][first..]);
    let mut bins = x.f_fft_rfftn(lengths, over, "backward")?;
    for factor in factors {
        bins = bins.f_mul_(factor)?;
    }
    x = bins.f_fft_irfftn(lengths, over, "backward")?;
    for (axis, Framing { roll, output, .. }) in axes.into_iter().zip(plan.framing) {
        x = if roll > 0 { x.f_roll(roll as i64, axis as i64)? } else { x };
        x = fit(&x, axis, 0, output)?;
    }
    // Read last, when the device has all the work and the wait costs nothing more.
    ensure!(!read(&has_nan, cx)?.as_slice::<Bool>()?[0].get(), "the input holds NaN");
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
        self.keys.relabel.apply(map_device(input, plan.dtype, |x| match x.size()[..] {
            [0, ..] => {
                Ok(x.f_new_zeros(crate::dims(&plan.output_shape(&[0])), (x.kind(), x.device()))?)
            }
            _ => convolve(plan, factors, x, cx),
        })?)
    }
}
