//! RoiBaseline, and the straight lines under regions that the finders share with it.

use tch::{Kind, Tensor as T};
use wcflow_core::prelude::*;
use wcflow_tpc::roi;

use super::fused_baseline;
use crate::convert::unwrap_as;
use crate::fused::or_chain;
use crate::kernels::lines::{nearest_marks, places, running_totals};
use crate::map_device;

fn gather(x: &T, places: &T) -> Result<T> {
    Ok(x.f_gather(1, &places.f_clamp(0, x.size()[1] - 1)?.f_to_kind(Kind::Int64)?, false)?)
}

/// For each sample inside a region, the nearest samples outside it.
pub(super) struct Ends {
    pub places: T,
    pub before: T,
    pub after: T,
    pub has_left: T,
    pub has_right: T,
}

impl Ends {
    pub fn of(mask: &T) -> Result<Self> {
        let places = places(mask)?;
        let (before, after) = nearest_marks(&mask.f_logical_not()?, &places)?;
        Ok(Self {
            has_left: before.f_ge(0)?,
            has_right: after.f_lt(mask.size()[1])?,
            places,
            before,
            after,
        })
    }

    /// The spread of a bridged baseline over the noise's own, if its variance grows by `rate` a sample.
    pub fn uncertainty(&self, rate: f32) -> Result<T> {
        let Self { places, before, after, has_left, has_right } = self;
        let precision = has_left
            .f_div(&places.f_sub(before)?)?
            .f_add_(&has_right.f_div(&after.f_sub(places)?)?)?;
        let distance = precision.f_clamp_min(1.0 / places.size1()? as f64)?.f_reciprocal_();
        Ok(distance?.f_mul_scalar_(f64::from(rate))?.f_add_scalar_(1)?.f_sqrt_()?)
    }
}

/// The widest float of a tensor's device, for running totals.
pub(super) fn sum_kind(x: &T) -> Kind {
    if x.device() == tch::Device::Mps { Kind::Float } else { Kind::Double }
}

/// Running totals of the samples outside the regions, with `window` more at each end.
pub(super) struct Outside {
    sums: T,
    counts: T,
    pub window: i64,
}

impl Outside {
    pub fn new(x: &T, mask: &T, window: usize) -> Result<Self> {
        let window = window as i64;
        let total = |x: T, kind| running_totals(&x.f_constant_pad_nd([window + 1, window])?, kind);
        Ok(Self {
            sums: total(x.f_masked_fill(mask, 0)?, sum_kind(x))?,
            counts: total(mask.f_logical_not()?, Kind::Int)?,
            window,
        })
    }

    /// The mean of the `len` samples from each padded place.
    pub fn means(&self, len: i64) -> Result<T> {
        let steps = |totals: &T| {
            totals
                .f_slice(1, len, None, 1)?
                .f_sub(&totals.f_slice(1, 0, -len, 1)?)?
                .f_to_kind(Kind::Float)
        };
        Ok(steps(&self.sums)?.f_div_(&steps(&self.counts)?)?)
    }

    /// Inside regions, the means of the windows on their two sides.
    pub fn sides(&self, ends: &Ends) -> Result<Sides> {
        let Ends { before, after, has_left, has_right, .. } = ends;
        let means = self.means(self.window)?;
        let left = gather(&means, &before.f_add_scalar(1)?)?
            .f_masked_fill_(&has_left.f_logical_not()?, 0)?;
        let right =
            gather(&means, &after.f_add_scalar(self.window)?)?.f_where_self(has_right, &left)?;
        Ok(Sides { left: left.f_where_self(has_left, &right)?, right })
    }
}

/// For each sample inside a region, the levels before and after the region.
pub(super) struct Sides {
    pub left: T,
    pub right: T,
}

impl Sides {
    /// The line between them.
    pub fn bridge(&self, ends: &Ends) -> Result<T> {
        let Ends { places, before, after, .. } = ends;
        let mut slope = self.right.f_sub(&self.left)?.f_div_(&after.f_sub(before)?)?;
        Ok(slope.f_mul_(&places.f_sub(before)?)?.f_add_(&self.left)?)
    }
}

fn cut_out(x: &T, mask: &T, window: usize, remove_negative: bool) -> Result<T> {
    let is_spoilt = x.f_isfinite()?.f_all_dim(1, true)?.f_logical_not()?;
    let x = x.f_masked_fill(&is_spoilt, f64::NAN)?;
    let ends = Ends::of(mask)?;
    let bridge = Outside::new(&x, mask, window)?.sides(&ends)?.bridge(&ends)?;
    let mut charge = x.f_sub(&bridge)?.f_masked_fill_(&mask.f_logical_not()?, 0)?;
    Ok(if remove_negative { charge.f_clamp_min_(0)? } else { charge })
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct RoiBaseline(roi::RoiBaseline);

impl Join for RoiBaseline {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, mut inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let mask = inputs.remove(1);
        let image = inputs.remove(0);
        let window = self.0.window_by_plane(&image, &mask, cx)?;
        let mask = unwrap_as(&mask, DType::Bool)?;
        self.0.relabel.apply(map_device(image, DType::F32, |x| {
            let x = x.f_to_kind(Kind::Float)?;
            if x.numel() == 0 {
                return Ok(x);
            }
            let remove_negative = self.0.remove_negative;
            or_chain(
                Some("roi-baseline"),
                cx,
                |program| fused_baseline::cut_out(program, &x, &mask, window, remove_negative, cx),
                || cut_out(&x, &mask, window, remove_negative),
            )
        })?)
    }
}
