//! ChannelNoise, and the measures of noise that the finders share with it.

use tch::{Kind, Tensor as T};
use wcflow_core::prelude::*;
use wcflow_tpc::roi::{self, image_shape};

use crate::{map_device, upload};

/// An image's masked samples on the node's device, if it has any.
pub(super) fn upload_masked(masked: Option<&Array>, cx: &Context) -> Result<Option<T>> {
    masked.map(|masked| upload(masked, cx.device())).transpose()
}

/// NaN in place of the masked samples, which a `nanmedian` then leaves out.
pub(super) fn hide(x: &T, masked: Option<&T>) -> Result<T> {
    let Some(masked) = masked else { return Ok(x.shallow_clone()) };
    Ok(x.f_masked_fill(&masked.f_narrow(1, 0, x.size()[1])?, f64::NAN)?)
}

/// NaN in place of what is not finite.
pub(super) fn finite(x: &T) -> Result<T> {
    Ok(x.f_nan_to_num(f64::NAN, f64::NAN, f64::NAN)?)
}

/// Each row's median beside its masked samples, as a column; NaN if another sample is NaN.
fn median(x: &T, masked: Option<&T>) -> Result<T> {
    let Some(masked) = masked else { return Ok(x.f_median_dim(1, true)?.0) };
    let has_nan = x.f_isnan()?.f_masked_fill_(&masked.f_narrow(1, 0, x.size()[1])?, 0)?;
    let median = hide(x, Some(masked))?.f_nanmedian_dim(1, true)?.0;
    Ok(median.f_masked_fill(&has_nan.f_any_dim(1, true)?, f64::NAN)?)
}

/// Each row's median magnitude beside its masked samples, as a column.
pub(super) fn median_magnitude(x: &T, masked: Option<&T>) -> Result<T> {
    median(&x.f_abs()?, masked)
}

/// Each row's median step; for a row with masked samples, at least the median of all rows.
pub(super) fn jitter(x: &T, masked: Option<&T>) -> Result<T> {
    let steps = x.size()[1] - 1;
    let own =
        median_magnitude(&x.f_narrow(1, 1, steps)?.f_sub(&x.f_narrow(1, 0, steps)?)?, masked)?;
    let Some(masked) = masked else { return Ok(own) };
    Ok(own.f_fmax(&own.f_nanmedian()?)?.f_where_self(&masked.f_any_dim(1, true)?, &own)?)
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct ChannelNoise(roi::ChannelNoise);

fn clipped_rms(x: &T, masked: Option<&T>) -> Result<T> {
    if x.numel() == 0 {
        return Ok(T::f_zeros(x.size()[0], (Kind::Float, x.device()))?);
    }
    let x = hide(x, masked)?;
    let distances = x.f_sub(&median(&x, masked)?)?.f_abs_()?;
    let limit = median(&distances, masked)?.f_mul_scalar(f64::from(roi::ChannelNoise::CLIP))?;
    let is_noise = distances.f_le_tensor(&limit)?;
    let squares = distances.f_masked_fill(&is_noise.f_logical_not()?, 0)?.f_square()?;
    let count = is_noise.f_sum_dim_intlist(1, false, Kind::Float)?.f_clamp_min(1)?;
    Ok(squares.f_sum_dim_intlist(1, false, Kind::Float)?.f_div(&count)?.f_sqrt()?)
}

impl Map for ChannelNoise {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        image_shape(&input)?;
        let masked = upload_masked(self.0.masked(&input)?.as_ref(), cx)?;
        let noise = |x: T| clipped_rms(&x.f_to_kind(Kind::Float)?, masked.as_ref());
        self.0.label(map_device(input, DType::F32, noise)?)
    }
}
