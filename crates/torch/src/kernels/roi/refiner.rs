//! RoiRefiner. The host's `significance.rs` explains the steps.

use tch::{Kind, Tensor as T};
use wcflow_core::prelude::*;
use wcflow_tpc::roi::{self, Limits, Refinement, Search};

use super::baseline::{Ends, Outside, sum_kind};
use super::fused_refiner;
use super::noise::{finite, hide, jitter, upload_masked};
use super::regions::{grow, widen};
use crate::convert::unwrap_as;
use crate::fused::or_chain;
use crate::kernels::if_true_later;
use crate::kernels::lines::running_totals;
use crate::{map_device, upload};

#[derive(Deserialize)]
#[serde(transparent)]
pub(crate) struct RoiRefiner(roi::RoiRefiner);

fn upload_list<E: Element>(values: impl Iterator<Item = E>, cx: &Context) -> Result<T> {
    let values: Vec<_> = values.collect();
    upload(&Array::from_slice(&[values.len()], &values)?, cx.device())
}

/// The mean over `half` samples on each side, or as many as a row has there.
fn moving_mean(x: &T, half: usize, kind: Kind, cx: &Context) -> Result<T> {
    let weights = upload_list(Refinement::window_weights(half, x.size()[1] as usize), cx)?;
    let half = half as i64;
    let totals = running_totals(&x.f_constant_pad_nd([half + 1, half])?, kind)?;
    let sums = totals.f_slice(1, 2 * half + 1, None, 1)?.f_sub(&totals.f_slice(
        1,
        0,
        -2 * half - 1,
        1,
    )?)?;
    Ok(sums.f_to_kind(Kind::Float)?.f_mul_(&weights)?)
}

/// The standard deviation that normal noise shows at every `step`th tick; 0 if none is finite.
fn deviation(x: &T, step: usize) -> Result<T> {
    let median = finite(&x.f_slice(1, 0, None, step as i64)?.f_abs()?)?.f_nanmedian()?;
    Ok(median
        .f_nan_to_num(0.0, None, None)?
        .f_mul_scalar(f64::from(roi::RoiFinder::SIGMA_PER_MEDIAN))?)
}

/// The rows on which noise is measured.
fn measured_rows(x: &T) -> Result<T> {
    Ok(x.f_slice(0, 0, None, Refinement::row_step(x.size()[0] as usize) as i64)?)
}

/// An image, with what all searches of it share.
struct Image<'a> {
    plan: &'a Refinement,
    x: &'a T,
    len: usize,
    masked: Option<&'a T>,
    jitter: T,
    /// Where the other views agree with a channel or with a neighbour.
    agreement: T,
}

impl Image<'_> {
    /// The error of a bridge at each depth from 0 to the image's length.
    fn bridge_errors(&self, cx: &Context) -> Result<T> {
        let x = measured_rows(&hide(self.x, self.masked)?)?;
        let jitter = measured_rows(&self.jitter)?;
        let mut by_lag = Vec::new();
        for lag in Refinement::LAGS {
            let Some(count) = self.len.checked_sub(2 * lag).filter(|&count| count > 0) else {
                by_lag.push(T::f_zeros([], (Kind::Float, x.device()))?);
                continue;
            };
            let from = |first: usize| x.f_narrow(1, first as i64, count as i64);
            let bridge = from(0)?.f_add(&from(2 * lag)?)?.f_mul_scalar_(0.5)?;
            by_lag.push(deviation(
                &from(lag)?.f_sub(&bridge)?.f_div_(&jitter)?,
                Refinement::TICK_STEP,
            )?);
        }
        let by_lag = T::f_stack(&by_lag, 0)?.f_cummax(0)?.0;
        let places = || (0..=self.len).map(Refinement::lag_place);
        let below = upload_list(places().map(|(below, _)| below as i64), cx)?;
        let weights = upload_list(places().map(|(_, weight)| weight), cx)?;
        let low = by_lag.f_take(&below)?;
        Ok(by_lag.f_take(&below.f_add_scalar(1)?)?.f_sub(&low)?.f_mul_(&weights)?.f_add_(&low)?)
    }

    /// The noise of a search's residual at each tick.
    fn noise(&self, search: &Search, residual: &T, cx: &Context) -> Result<T> {
        let measured = measured_rows(&hide(residual, self.masked)?)?;
        let middle = deviation(&measured, Refinement::TICK_STEP)?.f_clamp_min(1)?;
        let excess = deviation(&measured, self.len - 1)?.f_sub(&middle)?.f_clamp_min(0)?;
        let shares = (0..self.len).map(|tick| Refinement::end_share(search, tick, self.len));
        Ok(upload_list(shares, cx)?.f_mul_(&excess)?.f_add_(&middle)?)
    }

    /// The geometric mean of each sample's distances to the sides of its region.
    fn depths(&self, ends: &Ends) -> Result<T> {
        let distance = |steps: T, is_known: &T| {
            let beyond = is_known.f_logical_not()?.f_mul_scalar((self.len / 4) as i64)?;
            steps.f_to_kind(Kind::Float)?.f_add_(&beyond)
        };
        let mut before = distance(ends.places.f_sub(&ends.before)?, &ends.has_left)?;
        let after = distance(ends.after.f_sub(&ends.places)?, &ends.has_right)?;
        Ok(before
            .f_mul_(&after)?
            .f_sqrt_()?
            .f_clamp_max_(self.len as i64)?
            .f_to_kind(Kind::Int64)?)
    }

    /// The regions that one search makes of those in `mask`.
    fn search(&self, search: &Search, mask: &T, shared: &Shared, cx: &Context) -> Result<T> {
        let Self { plan, x, jitter, .. } = self;
        let ends = Ends::of(mask)?;
        let sides = Outside::new(x, mask, Refinement::SIDE)?.sides(&ends)?;
        let bridged = sides.bridge(&ends)?.f_where_self(mask, x)?;
        let baseline = moving_mean(&bridged, search.window, sum_kind(x), cx)?;
        let residual = x.f_sub(&baseline)?.f_div_(jitter)?;
        let noise = self.noise(search, &residual, cx)?;

        let share = moving_mean(&self.agreement, search.agreement_window, Kind::Int, cx)?;
        let gain = share.f_mul_scalar(f64::from(search.bonus))?.f_mul_(&share)?.f_add_scalar_(1)?;
        let outside = residual.f_mul(&gain)?.f_div_(&noise)?;

        let depths = self.depths(&ends)?;
        let error = shared.bridge_errors.f_take(&depths)?.f_maximum(&noise)?;
        let mut jump = sides.right.f_sub(&sides.left)?.f_abs_()?.f_div_(jitter)?;
        let jumped = jump.f_sub_(&error.f_mul_scalar(f64::from(plan.jump))?)?;
        let jumped = jumped.f_fmax(&jumped.f_zeros_like()?)?;
        let spread = error.f_square()?.f_add_(&jumped.f_square()?)?.f_sqrt_()?;
        let is_vetoed = depths.f_gt(plan.max_depth as i64)?.f_logical_and_(&shared.unconfirmed)?;
        let inside = outside.f_mul(&noise.f_div(&spread)?)?.f_masked_fill_(&is_vetoed, 0)?;

        let significance = inside.f_where_self(mask, &outside)?;
        let beyond = |limit: f32| significance.f_gt(f64::from(limit));
        let Limits { seed, grow: lower, share } = search.limits;
        grow(beyond(seed)?, &beyond(lower)?, share, plan.growth)
    }
}

/// What is measured once for all searches.
struct Shared {
    bridge_errors: T,
    /// Where the other views agree too seldom to confirm a deep sample.
    unconfirmed: T,
}

/// What a kernel gives.
pub(super) struct Refined {
    pub mask: T,
    /// One bool: whether a sample is not finite.
    pub is_spoilt: T,
}

fn refine(plan: &Refinement, x: &T, mask: &T, agreement: &T, cx: &Context) -> Result<T> {
    let (rows, len) = x.size2()?;
    if rows == 0 || len < 2 {
        return Ok(mask.f_zeros_like()?);
    }
    let masked = upload_masked(plan.masked.as_ref(), cx)?;
    let Refined { mask, is_spoilt } = or_chain(
        Some("roi-refiner"),
        cx,
        |program| fused_refiner::refine(program, plan, [x, mask, agreement], masked.as_ref(), cx),
        || chain(plan, [x, mask, agreement], masked.as_ref(), cx),
    )?;
    if_true_later(is_spoilt, cx, |_| bail!(Refinement::NOT_FINITE))?;
    Ok(mask)
}

fn chain(
    plan: &Refinement,
    [x, mask, agreement]: [&T; 3],
    masked: Option<&T>,
    cx: &Context,
) -> Result<Refined> {
    let (rows, len) = x.size2()?;
    let mut mask = mask.shallow_clone();
    let agreement = agreement.f_reshape([-1, rows, len])?.f_any_dim(0, false)?;
    let image = Image {
        plan,
        len: len as usize,
        jitter: jitter(x, masked)?.f_clamp_min(f64::from(plan.min_jitter))?,
        agreement: widen(agreement, 0, 1, plan.growth.cyclic)?,
        masked,
        x,
    };
    let confirmed = moving_mean(&image.agreement, plan.max_depth, Kind::Int, cx)?;
    let shared = Shared {
        bridge_errors: image.bridge_errors(cx)?,
        unconfirmed: confirmed.f_lt(f64::from(Refinement::CONFIRMED))?,
    };
    for search in &plan.searches {
        mask = image.search(search, &mask, &shared, cx)?;
    }
    Ok(Refined { mask, is_spoilt: x.f_isfinite()?.f_all()?.f_logical_not_()? })
}

impl Join for RoiRefiner {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        3
    }

    fn join(&mut self, mut inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let plan = self.0.plan(&inputs, cx)?;
        let mask = unwrap_as(&inputs[1], DType::Bool)?;
        let agreement = unwrap_as(&inputs[2], DType::Bool)?;
        let refine = |x: T| refine(&plan, &x.f_to_kind(Kind::Float)?, &mask, &agreement, cx);
        self.0.relabel.apply(map_device(inputs.remove(0), DType::Bool, refine)?)
    }
}
