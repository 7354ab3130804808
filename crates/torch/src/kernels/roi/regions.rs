//! How regions grow from seeds.

use tch::{Kind, Tensor as T};
use wcflow_core::prelude::*;
use wcflow_tpc::roi::Growth;

/// Marks the samples up to `distance` along an axis from a marked one.
pub(super) fn widen(marked: T, axis: i64, distance: usize, cyclic: bool) -> Result<T> {
    let len = marked.size()[axis as usize];
    let wide = marked.f_logical_or(&marked)?;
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

/// The regions that the `seeds` grow to over the samples `above` the lower limit. `share` is
/// as in the host's `Limits`.
pub(super) fn grow(seeds: T, above: &T, share: f32, growth: Growth) -> Result<T> {
    let (rows, len) = above.size2()?;
    // A run above the lower limit is joined if enough marks lie between its two ends.
    let run = above.f_logical_not()?.f_cumsum(1, Kind::Int64)?;
    let count = |marks: &T| {
        let mut counts = T::f_zeros([rows, len + 1], (Kind::Int, above.device()))?;
        counts.f_scatter_add_(1, &run, &marks.f_to_kind(Kind::Int)?)
    };
    let needed = count(above)?.f_mul_scalar(f64::from(share))?.f_clamp_min_(1)?;
    let mut joined = seeds;
    for round in 0..=growth.reach {
        let marks =
            widen(joined, 0, usize::from(round > 0), growth.cyclic)?.f_logical_and(above)?;
        joined =
            count(&marks)?.f_ge_tensor(&needed)?.f_gather(1, &run, false)?.f_logical_and(above)?;
    }
    let joined = widen(joined, 0, growth.channel_margin.into(), growth.cyclic)?;
    widen(joined, 1, growth.margin, false)
}
