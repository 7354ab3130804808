//! The pixels that Cholesky alone does not solve: those in subsets, and those near the cut-off.

use tch::{Kind, Tensor};
use wcflow_core::Device;
use wcflow_core::prelude::Result;
use wcflow_insar::inversion::{CUTOFF, Network};

use super::list;

/// Takes its mean from every subset but that of the date `fixed`.
pub(super) fn centre(x: &Tensor, subsets: &Tensor, fixed: usize) -> Result<Tensor> {
    let sum = |of: &Tensor| {
        let subsets = subsets.f_expand_as(of)?;
        of.f_zeros_like()?.f_scatter_add_(0, &subsets, of)?.f_gather(0, &subsets, false)
    };
    let mut means = sum(x)?.f_div_(&sum(&subsets.f_ones_like()?)?)?;
    Ok(x.f_sub(&means.f_masked_fill_(&subsets.f_eq(fixed as i64)?, 0)?)?)
}

/// Shifts every subset but the first so that the velocities are smallest.
///
/// `x` and `subsets` are (pixels, dates), and the subsets are numbered below `count`.
pub(super) fn join(
    network: &Network,
    x: &Tensor,
    subsets: &Tensor,
    count: usize,
    device: Device,
) -> Result<Tensor> {
    let intervals = list(network.intervals(), &[-1, 1], device)?;
    let len = network.dates() as i64 - 1;
    let rates =
        |of: &Tensor| of.f_narrow(1, 1, len)?.f_sub(&of.f_narrow(1, 0, len)?)?.f_div_(&intervals);
    let floating = Tensor::f_arange_start(1, count as i64, (Kind::Int64, x.device()))?;
    let members = subsets.f_unsqueeze(2)?.f_eq_tensor(&floating)?.f_to_kind(Kind::Double)?;
    let design = rates(&members)?;
    let x = x.f_unsqueeze(2)?;
    let normal = design.f_mt()?.f_matmul(&design)?;
    // A pixel with fewer subsets has unknowns to spare, which this sets to 0.
    let mut diagonal = normal.f_diagonal(0, 1, 2)?;
    let spare = diagonal.f_eq(0)?;
    _ = diagonal.f_masked_fill_(&spare, 1)?;
    let shifts = Tensor::f_linalg_solve(&normal, &design.f_mt()?.f_matmul(&rates(&x)?)?, true)?;
    Ok(x.f_sub(&members.f_matmul(&shifts)?)?.f_squeeze_dim(2)?)
}

/// By singular values: the series (pixels, dates) and whether the rank is full, given the
/// observations and their weights as (pixels, pairs).
pub(super) fn exact(
    network: &Network,
    min_norm_velocity: bool,
    [y, weights]: [&Tensor; 2],
    device: Device,
) -> Result<(Tensor, Tensor)> {
    let unknowns = network.dates() as i64 - 1;
    let rows = (0..network.pairs().len()).flat_map(|pair| network.row(pair, min_norm_velocity));
    let design = list(&rows.collect::<Vec<_>>(), &[-1, unknowns], device)?;
    let roots = weights.f_nan_to_num(0.0, 0.0, 0.0)?.f_sqrt_()?.f_unsqueeze(2)?;
    let (u, values, v) = design.f_mul(&roots)?.f_svd(true, true)?;
    let values = values.f_unsqueeze(2)?;
    let kept = values.f_gt_tensor(&values.f_narrow(1, 0, 1)?.f_mul_scalar(CUTOFF)?)?;
    let mut shares = u.f_mt()?.f_matmul(&y.f_unsqueeze(2)?.f_mul(&roots)?)?.f_div_(&values)?;
    let mut x = v.f_matmul(&shares.f_masked_fill_(&kept.f_logical_not()?, 0)?)?.f_squeeze_dim(2)?;
    if min_norm_velocity {
        x = x.f_mul_(&list(network.intervals(), &[-1], device)?)?.f_cumsum(1, Kind::Double)?;
    }
    let rank = kept.f_sum_dim_intlist(&[1, 2][..], false, Kind::Int64)?;
    Ok((x.f_constant_pad_nd([1, 0])?, rank.f_eq(unknowns)?))
}
