//! DAS, in blocks of targets, channels, terms and frames that each gather their samples.

use tch::Kind;
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_ultrasound::das::{self, Problem};

use super::{real_type, samples, steps};
use crate::convert::unwrap_as;
use crate::kernels::blocks::{BLOCK, blocks, scalar};
use crate::{dims, kind};

/// The event of each term and target. A wrong index is an error later, and reads nothing wild.
fn events(problem: &Problem, device: tch::Device) -> Result<tch::Tensor> {
    let shape = dims(&[problem.terms, problem.targets]);
    let Some(indices) = problem.sparse_indices else {
        return Ok(tch::Tensor::f_arange(shape[0], (Kind::Int64, device))?
            .f_unsqueeze(1)?
            .f_expand(shape, false)?);
    };
    Ok(unwrap_as(indices, DType::I64)?.f_reshape(shape)?.f_clamp(0, problem.events as i64 - 1)?)
}

/// The taper's weights, from the squares of the distances and their parts along the normals.
fn tukey(
    square: &tch::Tensor,
    along: &tch::Tensor,
    cosine: &tch::Tensor,
    taper: f64,
) -> Result<tch::Tensor> {
    let tangent = square.f_sub(&along.f_square()?)?.f_clamp_min(0)?.f_sqrt()?.f_div(along)?;
    let cotangent = cosine.f_mul(&cosine.f_square()?.f_neg()?.f_add_scalar(1)?.f_rsqrt()?)?;
    let share =
        tangent.f_mul(&cotangent)?.f_sub_scalar(1.0 - taper)?.f_div_scalar(taper)?.f_clamp(0, 1)?;
    let share = share.f_masked_fill(&cosine.f_le(0)?, 0)?;
    Ok(share.f_mul_scalar(std::f64::consts::PI)?.f_cos()?.f_add_scalar(1)?.f_div_scalar(2)?)
}

/// The sum of the terms as `(frame, target)`.
fn sum(keys: &das::Das, problem: &Problem, taper: f64, cx: &Context) -> Result<tch::Tensor> {
    let Problem { frames, channels, targets, terms, dtype, .. } = *problem;
    let x = samples(keys, problem, cx)?;
    let events = events(problem, x.device())?;
    let real = real_type(problem);
    let table = |array: &Tensor, shape: [usize; 2]| {
        anyhow::Ok(unwrap_as(array, real)?.f_reshape(dims(&shape))?)
    };
    let srcpos = table(problem.srcpos, [channels, 3])?;
    let dstpos = table(problem.dstpos, [targets, 3])?;
    let offsets = table(problem.offsets, [terms, targets])?;
    let weights = table(problem.weights, [terms, targets])?;
    let srcdir = problem.srcdir.map(|srcdir| table(srcdir, [channels, 4])).transpose()?;
    let [channel_step, event_step] = steps(keys, problem);

    let image = tch::Tensor::f_zeros(dims(&[frames, targets]), (kind(dtype), x.device()))?;
    let some_frames = frames.clamp(1, 32);
    let some_terms = terms.clamp(1, 16);
    let some_channels = channels.clamp(1, 128);
    for (p, np) in blocks(targets, BLOCK / (some_frames * some_terms * some_channels)) {
        for (c, nc) in blocks(channels, some_channels) {
            // From here on the axes are (channel, term, target).
            let of_channel = |table: &tch::Tensor, i| {
                table.f_narrow(0, c, nc)?.f_select(1, i)?.f_reshape([nc, 1, 1])
            };
            let step =
                |i| dstpos.f_narrow(0, p, np)?.f_select(1, i)?.f_sub(&of_channel(&srcpos, i)?);
            let d = [step(0)?, step(1)?, step(2)?];
            let dot = |[a, b, c]: &[tch::Tensor; 3]| {
                d[0].f_mul(a)?.f_add(&d[1].f_mul(b)?)?.f_add(&d[2].f_mul(c)?)
            };
            let square = dot(&d)?;
            let mut r = square.f_clamp_min(1e-7)?.f_sqrt()?;
            let mut window = None;
            if let Some(srcdir) = &srcdir {
                let along =
                    dot(&[of_channel(srcdir, 0)?, of_channel(srcdir, 1)?, of_channel(srcdir, 2)?])?;
                let seen = along.f_gt_tensor(&r.f_mul(&of_channel(srcdir, 3)?)?)?;
                r = r.f_masked_fill(&seen.f_logical_not()?, f64::NAN)?;
                if taper > 0.0 {
                    window = Some(tukey(&square, &along, &of_channel(srcdir, 3)?, taper)?);
                }
            }
            let records = tch::Tensor::f_arange_start(c, c + nc, (Kind::Int64, x.device()))?;
            let records = records.f_mul_scalar(channel_step)?.f_reshape([nc, 1, 1])?;
            for (j, nj) in blocks(terms, some_terms) {
                let part = |table: &tch::Tensor| table.f_narrow(0, j, nj)?.f_narrow(1, p, np);
                let t = part(&offsets)?.f_add(&r)?;
                let dropped = t
                    .f_ge(0)?
                    .f_logical_and(&t.f_lt(problem.samples as i64 - 1)?)?
                    .f_logical_not()?;
                let t = t.f_masked_fill(&dropped, 0)?;
                let whole = t.f_floor()?;
                let at = whole
                    .f_to_kind(Kind::Int64)?
                    .f_add(&records)?
                    .f_add(&part(&events)?.f_mul_scalar(event_step)?)?;
                let early = at.f_reshape([-1])?;
                let fraction = t.f_sub(&whole)?.f_unsqueeze(-1)?;
                let late = early.f_add_scalar(1)?;
                let mut gain = part(&weights)?;
                if let Some(window) = &window {
                    gain = gain.f_mul(window)?;
                }
                if dtype.is_complex() {
                    gain = gain.f_mul(&tch::Tensor::f_polar(
                        &t.f_ones_like()?,
                        &t.f_mul_scalar(keys.wavenum)?,
                    )?)?;
                }
                for (b, nb) in blocks(frames, some_frames) {
                    let fetch = |at| {
                        x.f_narrow(0, b, nb)?
                            .f_index_select(1, at)?
                            .f_to_kind(kind(real))?
                            .f_reshape([nb, nc, nj, np, -1])
                    };
                    let values = fetch(&early)?.f_lerp_tensor_(&fetch(&late)?, &fraction)?;
                    let mut values = if dtype.is_complex() {
                        values.f_view_as_complex()?
                    } else {
                        values.f_squeeze_dim(-1)?
                    };
                    let sum = values
                        .f_mul_(&gain)?
                        .f_masked_fill_(&dropped, 0)?
                        .f_sum_dim_intlist([1, 2].as_slice(), false, None)?;
                    let _ = image.f_narrow(0, b, nb)?.f_narrow(1, p, np)?.f_add_(&sum)?;
                }
            }
        }
    }
    Ok(image)
}

pub(super) fn beamform(
    keys: &das::Das,
    problem: &Problem,
    taper: f64,
    cx: &Context,
) -> Result<tch::Tensor> {
    let factor = |z: c64| scalar(z, problem.dtype, cx);
    let mut image = sum(keys, problem, taper, cx)?.f_reshape(dims(&problem.shape))?;
    if problem.alpha != 1.0.into() {
        image = image.f_mul_(&factor(problem.alpha)?)?;
    }
    if let Some(out) = problem.out {
        image = image.f_add_(&unwrap_as(out, problem.dtype)?.f_mul(&factor(problem.beta)?)?)?;
    }
    Ok(image)
}
