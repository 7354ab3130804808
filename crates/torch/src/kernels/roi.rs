//! RoiFinder and RoiBaseline, as running totals, scans and gathers over whole images.

use tch::{Kind, Tensor as T};
use wcflow_core::prelude::*;
use wcflow_tpc::roi::{self, image_shape};

use super::rebaseliner::{nearest_marks, places};
use crate::{map_device, unwrap};

fn gather(x: &T, places: &T) -> Result<T> {
    Ok(x.f_gather(1, &places.f_clamp(0, x.size()[1] - 1)?.f_to_kind(Kind::Int64)?, false)?)
}

/// For each sample inside a region, the nearest samples outside it.
struct Ends {
    places: T,
    before: T,
    after: T,
    has_left: T,
    has_right: T,
}

impl Ends {
    fn of(mask: &T) -> Result<Self> {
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
    fn uncertainty(&self, rate: f32) -> Result<T> {
        let Self { places, before, after, has_left, has_right } = self;
        let precision = has_left
            .f_div(&places.f_sub(before)?)?
            .f_add_(&has_right.f_div(&after.f_sub(places)?)?)?;
        let distance = precision.f_clamp_min(1.0 / places.size1()? as f64)?.f_reciprocal_();
        Ok(distance?.f_mul_scalar_(f64::from(rate))?.f_add_scalar_(1)?.f_sqrt_()?)
    }
}

/// Running totals of the samples outside the regions, with `window` more at each end.
struct Outside {
    sums: T,
    counts: T,
    window: i64,
}

impl Outside {
    fn new(x: &T, mask: &T, window: usize) -> Result<Self> {
        let window = window as i64;
        let wide = if x.device() == tch::Device::Mps { Kind::Float } else { Kind::Double };
        let total = |x: T, kind| x.f_constant_pad_nd([window + 1, window])?.f_cumsum(1, kind);
        Ok(Self {
            sums: total(x.f_masked_fill(mask, 0)?, wide)?,
            counts: total(mask.f_logical_not()?, Kind::Int)?,
            window,
        })
    }

    /// The mean of the `len` samples from each padded place.
    fn means(&self, len: i64) -> Result<T> {
        let steps = |totals: &T| {
            totals
                .f_slice(1, len, None, 1)?
                .f_sub(&totals.f_slice(1, 0, -len, 1)?)?
                .f_to_kind(Kind::Float)
        };
        Ok(steps(&self.sums)?.f_div_(&steps(&self.counts)?)?)
    }

    /// Inside regions, the line between the means of the windows on their two sides.
    fn bridge(&self, ends: &Ends) -> Result<T> {
        let (Ends { places, before, after, has_left, has_right }, means) =
            (ends, self.means(self.window)?);
        let left = gather(&means, &before.f_add_scalar(1)?)?
            .f_masked_fill_(&has_left.f_logical_not()?, 0)?;
        let right =
            gather(&means, &after.f_add_scalar(self.window)?)?.f_where_self(has_right, &left)?;
        let left = left.f_where_self(has_left, &right)?;
        let mut slope = right.f_sub(&left)?.f_div_(&after.f_sub(before)?)?;
        Ok(slope.f_mul_(&places.f_sub(before)?)?.f_add_(&left)?)
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct RoiBaseline(roi::RoiBaseline);

impl Join for RoiBaseline {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        2
    }

    fn join(&mut self, mut inputs: Vec<Tensor>, _: &Context) -> Result<Tensor> {
        let (mask, image) = (inputs.remove(1), inputs.remove(0));
        let (window, mask) = (self.0.window(&image, &mask)?, unwrap(&mask)?.f_to_kind(Kind::Bool)?);
        self.0.relabel.apply(map_device(image, DType::F32, |x| {
            let x = x.f_to_kind(Kind::Float)?;
            if x.numel() == 0 {
                return Ok(x);
            }
            let mut charge =
                x.f_sub(&Outside::new(&x, &mask, window)?.bridge(&Ends::of(&mask)?)?)?;
            let mut charge = charge.f_masked_fill_(&mask.f_logical_not()?, 0)?;
            Ok(if self.0.remove_negative { charge.f_clamp_min_(0)? } else { charge })
        })?)
    }
}

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct RoiFinder(roi::RoiFinder);

/// Marks the samples up to `distance` along an axis from a marked one.
fn widen(marked: T, axis: i64, distance: usize, cyclic: bool) -> Result<T> {
    let (len, wide) = (marked.size()[axis as usize], marked.f_logical_or(&marked)?);
    for step in 1..=(distance as i64).min(len - 1) {
        let wrapped = cyclic.then_some([(0, len - step, step), (len - step, 0, step)]);
        for (to, from, count) in [(0, step, len - step), (step, 0, len - step)]
            .into_iter()
            .chain(wrapped.into_iter().flatten())
        {
            let _ = wide
                .f_narrow(axis, to, count)?
                .f_logical_or_(&marked.f_narrow(axis, from, count)?)?;
        }
    }
    Ok(wide)
}

impl RoiFinder {
    fn find(&self, x: &T) -> Result<T> {
        let (keys, (rows, len)) = (&self.0, x.size2()?);
        let mut mask = T::f_zeros([rows, len], (Kind::Bool, x.device()))?;
        if rows == 0 || len < 2 {
            return Ok(mask);
        }
        let median_magnitude = |x: &T| anyhow::Ok(x.f_abs()?.f_median_dim(1, true)?.0);
        let jitter =
            median_magnitude(&x.f_narrow(1, 1, len - 1)?.f_sub(&x.f_narrow(1, 0, len - 1)?)?)?;
        for pass in &keys.passes {
            let outside = Outside::new(x, &mask, keys.window(pass, len as usize))?;
            let ends = Ends::of(&mask)?;
            let inside = x
                .f_sub(&outside.bridge(&ends)?)?
                .f_div_(&ends.uncertainty(keys.wander / outside.window as f32)?)?;
            let residual =
                inside.f_where_self(&mask, &x.f_sub(&outside.means(2 * outside.window + 1)?)?)?;
            let ratios = median_magnitude(&residual)?.f_div(&jitter)?.f_nan_to_num(
                f64::NAN,
                f64::NAN,
                f64::NAN,
            )?;
            let ratio = ratios
                .f_nanmedian_dim(0, true)?
                .0
                .f_mul_scalar(f64::from(roi::RoiFinder::SIGMA_PER_MEDIAN))?;
            let noise = ratio.f_mul(&jitter)?;
            let beyond = |count: f32| residual.f_gt_tensor(&noise.f_mul_scalar(f64::from(count))?);

            // A run above the lower limit is joined if a mark lies between its two ends.
            let (above, mut joined) = (beyond(pass.grow)?, beyond(pass.seed)?);
            let run = above.f_logical_not()?.f_cumsum(1, Kind::Int64)?;
            for round in 0..=keys.reach {
                let marks =
                    widen(joined, 0, usize::from(round > 0), keys.cyclic)?.f_logical_and(&above)?;
                let counts = T::f_zeros([rows, len + 1], (Kind::Int, x.device()))?.f_scatter_add_(
                    1,
                    &run,
                    &marks.f_to_kind(Kind::Int)?,
                )?;
                joined = counts.f_gather(1, &run, false)?.f_gt(0)?.f_logical_and(&above)?;
            }
            mask = widen(
                widen(joined, 0, keys.channel_margin.into(), keys.cyclic)?,
                1,
                keys.margin(len as usize),
                false,
            )?;
        }
        Ok(mask)
    }
}

impl Map for RoiFinder {
    type In = Tensor;
    type Out = Tensor;

    fn map(&mut self, input: Tensor, _: &Context) -> Result<Tensor> {
        image_shape(&input)?;
        self.0
            .relabel
            .apply(map_device(input, DType::Bool, |x| self.find(&x.f_to_kind(Kind::Float)?))?)
    }
}
