//! Which values are observations, and their weights, as (pairs, pixels).

use tch::{Kind, Tensor};
use wcflow_core::Device;
use wcflow_core::prelude::Result;
use wcflow_insar::inversion::{Mask, Rules, Weighting};

use super::list;

/// The observations in float64 with 0 in the gaps, and where the gaps are.
pub(super) fn observe(
    rules: &Rules,
    values: &Tensor,
    masks: impl FnOnce() -> Result<Tensor>,
    device: Device,
) -> Result<(Tensor, Tensor)> {
    let by_pair = |values: &[f32]| list(values, &[-1, 1], device);
    let y = values.f_sub(&by_pair(&rules.reference)?)?.f_where_self(&values.f_ne(0)?, values)?;
    let mut present = y.f_isfinite()?;
    if rules.zero_is_gap {
        present = present.f_logical_and_(&y.f_ne(0)?)?;
    }
    if rules.mask != Mask::None {
        let q = masks()?;
        let q = q.f_masked_fill(&q.f_isnan()?, 0)?;
        present = present.f_logical_and_(&match rules.mask {
            Mask::AtLeast(threshold) => q.f_ge(f64::from(threshold))?,
            Mask::Deviation { threshold, ref medians } => {
                let distance =
                    y.f_sub(&by_pair(medians)?)?.f_abs_()?.f_div_(&q.f_add_scalar(1e-5)?)?;
                let stands_out =
                    distance.f_ge(10)?.f_logical_and_(&q.f_le(f64::from(5.0 * threshold))?)?;
                q.f_le(f64::from(threshold))?.f_logical_or_(&stands_out)?
            }
            _ => q.f_ne(0)?,
        })?;
    }
    let gaps = present.f_logical_not_()?;
    Ok((y.f_to_kind(Kind::Double)?.f_masked_fill_(&gaps, 0)?, gaps))
}

/// The weights in float64, whose roots are float32 as on the host.
pub(super) fn weights(weighting: &Weighting, values: &Tensor, device: Device) -> Result<Tensor> {
    let raised = |unknown: f32, least: f32| {
        values.f_masked_fill(&values.f_isnan()?, f64::from(unknown))?.f_clamp_min_(f64::from(least))
    };
    let coherence = || raised(0.0, Weighting::LEAST_COHERENCE)?.f_to_kind(Kind::Double);
    let roots = match weighting {
        Weighting::None => values.f_ones_like()?,
        Weighting::Given => values.f_nan_to_num(0.0, 0.0, 0.0)?,
        Weighting::Coherence => coherence()?.f_sqrt_()?,
        Weighting::Fisher(looks) => {
            let square = coherence()?.f_clamp_max_(Weighting::MAX_COHERENCE)?.f_square_()?;
            let rest = square.f_neg()?.f_add_scalar_(1)?;
            square.f_mul_scalar(2.0 * looks)?.f_div_(&rest)?.f_sqrt_()?
        }
        Weighting::Variance(table) => {
            let [first, last, step] = Weighting::GRID;
            // CUDA would multiply by the inverse of a plain number, and round otherwise.
            let step = list(&[step], &[1], device)?;
            let index = coherence()?.f_clamp_max_(last)?.f_sub_scalar_(first)?.f_div_(&step)?;
            list(&table[..], &[-1], device)?.f_take(&index.f_to_kind(Kind::Int64)?)?
        }
        Weighting::Deviation => {
            raised(Weighting::UNKNOWN_DEVIATION, Weighting::LEAST_DEVIATION)?.f_reciprocal_()?
        }
    };
    Ok(roots.f_to_kind(Kind::Float)?.f_to_kind(Kind::Double)?.f_square_()?)
}
