//! DAS.

mod chain;
mod fused;

pub(super) use fused::{ACROSS_FRAMES, ACROSS_TARGETS, TENSOR_CORES};
use tch::Kind;
use wcflow_array::indexing::checked_indices;
use wcflow_core::prelude::*;
use wcflow_ultrasound::das::{self, FP16_OVERFLOW, Problem, fp16_overflow};

use super::blocks::{BLOCK, blocks};
use super::if_true_later;
use crate::convert::{check_later, read_input, unwrap_as};
use crate::fused::or_chain;
use crate::{dims, unwrap, wrap};

#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Das(das::DasNode);

/// The type of the arithmetic.
fn real_type(problem: &Problem) -> DType {
    if matches!(problem.dtype, DType::F64 | DType::C64) { DType::F64 } else { DType::F32 }
}

/// The numbers in one sample.
fn parts(problem: &Problem) -> usize {
    1 + usize::from(problem.dtype.is_complex())
}

/// The samples from one channel, and from one event, to the next.
fn steps(keys: &das::Das, problem: &Problem) -> [i64; 2] {
    let records = if keys.channels_trailing { [1, problem.channels] } else { [problem.events, 1] };
    records.map(|count| (count * problem.samples) as i64)
}

/// Refuses a `peak`, one float32, that float16 cannot hold.
fn check_peak(peak: tch::Tensor, cx: &Context) -> Result<()> {
    check_later(peak, cx, |peak, _| {
        let peak = peak.as_slice::<f32>()?[0];
        ensure!(peak < FP16_OVERFLOW, fp16_overflow(peak));
        Ok(())
    })
}

/// The samples as `(frame, sample, part)`, in their own type or in float16.
fn samples(keys: &das::Das, problem: &Problem, cx: &Context) -> Result<tch::Tensor> {
    let x = unwrap(problem.x)?;
    let x = if problem.x.dtype().is_complex() { x.f_view_as_real()? } else { x };
    let len = problem.channels * problem.events * problem.samples;
    let x = x.f_reshape(dims(&[problem.frames, len, parts(problem)]))?;
    if !keys.use_fp16 || x.kind() == Kind::Half {
        return Ok(x);
    }
    let flat = x.f_reshape([-1])?;
    let mut peak = tch::Tensor::f_zeros([], (Kind::Float, x.device()))?;
    for (start, len) in blocks(flat.numel(), BLOCK) {
        let finite =
            flat.f_narrow(0, start, len)?.f_to_kind(Kind::Float)?.f_nan_to_num(0.0, 0.0, 0.0)?;
        peak = peak.f_maximum(&finite.f_abs()?.f_max()?)?;
    }
    check_peak(peak, cx)?;
    Ok(x.f_to_kind(Kind::Half)?)
}

/// Refuses sparse indices that are no events, in the host's words.
fn check_indices(indices: &Tensor, events: usize, cx: &Context) -> Result<()> {
    let wide = unwrap_as(indices, DType::I64)?;
    let is_wrong = wide.f_lt(0)?.f_logical_or(&wide.f_ge(events as i64)?)?.f_any()?;
    let indices = indices.clone();
    let refuse = move |cx: &Context| {
        checked_indices("sparse_indices", &read_input(&indices, cx)?, events, cx).map(drop)
    };
    // Without events, no sample could stand in until the check is made.
    if events == 0 { refuse(cx) } else { if_true_later(is_wrong, cx, refuse) }
}

impl Join for Das {
    type In = Tensor;
    type Out = Tensor;

    fn inputs(&self) -> usize {
        self.0.inputs()
    }

    fn is_constant(&self, port: usize) -> bool {
        self.0.is_constant(port)
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let keys = &self.0.keys(&inputs)?;
        let taper = self.0.taper;
        let problem = keys.plan(&inputs)?;
        if let Some(indices) = problem.sparse_indices {
            check_indices(indices, problem.events, cx)?;
        }
        let choice = fused::Choice::new(keys, &problem);
        let image = or_chain(
            Some(&choice.variant(&problem)),
            cx,
            |program| fused::beamform(program, choice, keys, &problem, taper, cx),
            || chain::beamform(keys, &problem, taper, cx),
        )?;
        Ok(inputs[0].clone().replace(wrap(image, problem.dtype, cx.device())?))
    }
}
