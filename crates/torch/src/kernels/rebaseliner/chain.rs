//! Rebaseliner, as a fixed sequence of whole-tensor operations: scans find the ends of each
//! sample's region, and gathers fetch the values there.

use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_tpc::rebaseliner;

use crate::kernels::lines::{nearest_marks, places};

pub(super) fn rebaseline(keys: &rebaseliner::Rebaseliner, x: &tch::Tensor) -> Result<tch::Tensor> {
    let places = places(x)?;
    let len = places.size1()?;
    let within = |count: usize| (count.min(len as usize + 1)) as i64;
    let gap = within(keys.gap());
    let shrink = within(keys.shrink_size);

    let (before, after) = nearest_marks(&x.f_ne(0)?, &places)?;
    let (mut before, mut after) = nearest_marks(&after.f_sub(&before)?.f_gt(gap)?, &places)?;
    let first = before.f_add_scalar_(1 + shrink)?;
    let last = after.f_sub_scalar_(1 + shrink)?;
    let offset = places.f_sub(&first)?;
    let span = last.f_sub(&first)?;
    let inside = offset.f_ge(0)?.f_logical_and_(&offset.f_le_tensor(&span)?)?;
    let large = span.f_ge(keys.min_roi_size.clamp(0, len))?;

    let at = |place: &tch::Tensor| {
        x.f_gather(-1, &place.f_clamp(0, len - 1)?.f_to_kind(Kind::Int64)?, false)
    };
    let start = at(&first)?;
    let float = |counts: tch::Tensor| counts.f_to_kind(x.kind());
    let mut slope = at(&last)?.f_sub_(&start)?.f_div_(&float(span.f_clamp_min(1)?)?)?;
    let line = slope.f_mul_(&float(offset)?)?.f_add_(&start)?;
    let mut y = x.f_sub(&line)?.f_where_self(&inside.f_logical_and(&large)?, x)?;
    if keys.remove_small {
        y = y.f_masked_fill_(&inside.f_logical_and(&large.f_logical_not()?)?, 0)?;
    }
    Ok(if keys.remove_negative { y.f_clamp_min_(0)? } else { y })
}
