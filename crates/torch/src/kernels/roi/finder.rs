//! RoiFinder.

use tch::{Kind, Tensor as T};
use wcflow_core::prelude::*;
use wcflow_tpc::roi::{self, image_shape};

use super::baseline::{Ends, Outside};
use super::fused_finder;
use super::noise::{finite, jitter, median_magnitude, upload_masked};
use super::regions::grow;
use crate::fused::or_chain;
use crate::map_device;

#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct RoiFinder(roi::RoiFinder);

impl RoiFinder {
    fn find(&self, x: &T, masked: Option<&T>) -> Result<T> {
        let keys = &self.0;
        let (rows, len) = x.size2()?;
        let mut mask = T::f_zeros([rows, len], (Kind::Bool, x.device()))?;
        let jitter = jitter(x, masked)?;
        for pass in &keys.passes {
            let outside = Outside::new(x, &mask, keys.window(pass, len as usize))?;
            let ends = Ends::of(&mask)?;
            let inside = x
                .f_sub(&outside.sides(&ends)?.bridge(&ends)?)?
                .f_div_(&ends.uncertainty(keys.wander / outside.window as f32)?)?;
            let residual =
                inside.f_where_self(&mask, &x.f_sub(&outside.means(2 * outside.window + 1)?)?)?;
            let ratios = finite(&median_magnitude(&residual, masked)?.f_div(&jitter)?)?;
            let ratio =
                ratios.f_nanmedian()?.f_mul_scalar(f64::from(roi::RoiFinder::SIGMA_PER_MEDIAN))?;
            let noise = ratio.f_mul(&jitter)?.f_clamp_min_(f64::from(keys.min_noise()))?;
            let beyond = |count: f32| residual.f_gt_tensor(&noise.f_mul_scalar(f64::from(count))?);
            mask = grow(beyond(pass.seed)?, &beyond(pass.grow)?, 0.0, keys.growth(len as usize))?;
        }
        Ok(mask)
    }
}

impl Map for RoiFinder {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let [rows, len] = image_shape(&input)?;
        let masked = upload_masked(self.0.masked(&input)?.as_ref(), cx)?;
        let find = |x: T| {
            if rows == 0 || len < 2 || self.0.passes.is_empty() {
                return Ok(T::f_zeros(x.size(), (Kind::Bool, x.device()))?);
            }
            let x = x.f_to_kind(Kind::Float)?;
            or_chain(
                Some("roi-finder"),
                cx,
                |program| fused_finder::find(program, &self.0, &x, masked.as_ref(), cx),
                || self.find(&x, masked.as_ref()),
            )
        };
        self.0.relabel.apply(map_device(input, DType::Bool, find)?)
    }
}
