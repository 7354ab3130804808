//! Delay-and-sum beamforming.

mod across_frames;
mod across_targets;
mod geometry;
mod group;
mod keys;
mod node;
mod passes;
mod picking;
mod problem;
mod stage;
mod tiles;

pub use keys::{Algorithm, Das, Extra};
#[doc(hidden)]
pub use node::DasNode;
pub use problem::Problem;
use wcflow_array::indexing::checked_indices;
use wcflow_array::matmul::Scalar;
use wcflow_array::with_scalar;
use wcflow_core::prelude::*;
use wcflow_core::{Axes, f16};

use self::passes::Request;
use crate::demodulate::Tuning;
use crate::records::Records;

/// The inputs before those in `extra`.
const REQUIRED_INPUTS: usize = 5;

/// The least magnitude that rounds to infinity in float16.
pub const FP16_OVERFLOW: f32 = 65520.0;

/// The error for a sample that `use_fp16` cannot round.
pub fn fp16_overflow(sample: f32) -> anyhow::Error {
    anyhow!("x has a sample of magnitude {sample}; with use_fp16, expected at most 65504 (float16)")
}

/// The cosine of the half-angle of the cone with this f-number.
pub(crate) fn cone_cosine(f_number: f64) -> f64 {
    match 2.0 * f_number {
        // No cosine is below -2, so that cone holds everything.
        0.0 => -2.0,
        twice => twice / twice.hypot(1.0),
    }
}

/// The real and imaginary parts of `x` as float16.
fn to_fp16(x: Array, cx: &Context) -> Result<Array> {
    use half::slice::HalfFloatSliceExt;
    const PIECE: usize = 1 << 15;
    let x = if x.dtype() == DType::I16 { x.cast(DType::F32, cx)? } else { x };
    let wide: &[f32] = bytemuck::cast_slice(x.bytes());
    let mut out = Array::blank(DType::F16, &[wide.len()])?;
    let pieces = out.make_mut::<f16>()?.chunks_mut(PIECE).zip(wide.chunks(PIECE));
    let overflows = |x: &f32| (x.abs() >= FP16_OVERFLOW) & x.is_finite();
    let faults = cx.collect(pieces, |(out, wide)| {
        out.convert_from_f32_slice(wide);
        // Unlike a search, this loop is vectorised.
        if !wide.iter().fold(false, |any, x| any | overflows(x)) {
            return None;
        }
        wide.iter().copied().find(overflows)
    });
    if let Some(sample) = faults.into_iter().flatten().next() {
        return Err(fp16_overflow(sample.abs()));
    }
    Ok(out)
}

/// Replaces `image` by `alpha·image + beta·out`.
fn blend<T: Scalar>(image: &mut Array, problem: &Problem, cx: &Context) -> Result<()> {
    let alpha = T::narrow(problem.alpha);
    let beta = T::narrow(problem.beta);
    let out = problem.out.map(|out| out.host()?.clone().cast(T::DTYPE, cx)).transpose()?;
    let out = out.as_ref().map(Array::as_slice::<T>).transpose()?;
    cx.for_chunks(image.make_mut::<T>()?, 1, |start, image| match out {
        Some(out) => {
            image.iter_mut().zip(&out[start..]).for_each(|(y, &o)| *y = alpha * *y + beta * o)
        }
        None => image.iter_mut().for_each(|y| *y = alpha * *y),
    });
    Ok(())
}

impl Das {
    /// The image, from inputs on the host in port order.
    pub fn beamform(&self, inputs: &[Tensor], cx: &Context) -> Result<Array> {
        self.beamform_with(inputs, 0.0, None, cx)
    }

    /// Likewise, with a taper, and with a `tuning` for real samples that are yet to be demodulated.
    fn beamform_with(
        &self,
        inputs: &[Tensor],
        taper: f64,
        tuning: Option<Tuning>,
        cx: &Context,
    ) -> Result<Array> {
        let problem = self.plan_as(inputs, tuning.map(|tuning| tuning.step))?;
        let check = |indices: &Tensor| {
            checked_indices("sparse_indices", indices.host()?, problem.events, cx)
        };
        let indices = problem.sparse_indices.map(check).transpose()?;
        let mut x = problem.x.host()?.clone();
        if self.use_fp16 && x.dtype() != DType::F16 {
            x = to_fp16(x, cx)?;
        }
        if tuning.is_some() {
            x = Records::readable(x, cx)?;
        }
        // The kernels count the samples of a channel in their floating-point type.
        let long = problem.events * (problem.samples + 64) > passes::MAX_ROWS;
        let sum = if long || matches!(problem.dtype, DType::F64 | DType::C64) {
            passes::sum::<f64>
        } else {
            passes::sum::<f32>
        };
        let request = Request {
            keys: self,
            problem: &problem,
            x: &x,
            indices: indices.as_ref(),
            taper,
            tuning,
        };
        let mut image = sum(request, cx)?.cast(problem.dtype, cx)?;
        if problem.alpha != 1.0.into() || problem.out.is_some() {
            with_scalar!(problem.dtype, T => blend::<T>(&mut image, &problem, cx)?);
        }
        Ok(image)
    }
}

impl Join for Das {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        for (i, extra) in self.extra.iter().enumerate() {
            ensure!(!self.extra[..i].contains(extra), "key \"extra[{i}]\" repeats an earlier name");
        }
        Ok(())
    }

    fn inputs(&self) -> usize {
        REQUIRED_INPUTS + self.extra.len()
    }

    fn is_constant(&self, port: usize) -> bool {
        let is_image = port >= REQUIRED_INPUTS && self.extra[port - REQUIRED_INPUTS] == Extra::Out;
        self.constant_geometry && port > 0 && !is_image
    }

    fn separability(&self, cut: &Cut) -> Separability {
        let batched_rank = 4 + usize::from(self.complex_pairs);
        let out_port =
            self.extra.iter().position(|&extra| extra == Extra::Out).map(|at| REQUIRED_INPUTS + at);
        let cuts_frames = cut.axis == 0 && (cut.input == 0 || Some(cut.input) == out_port);
        if !cuts_frames || cut.shapes[0].len() != batched_rank {
            return Separability::NeedsWhole;
        }
        let mut inputs = vec![None; cut.shapes.len()];
        inputs[0] = Some(0);
        if let Some(port) = out_port.filter(|&port| cut.shapes[port].first() == Some(&cut.total()))
        {
            inputs[port] = Some(0);
        }
        Separability::Separable(Axes { inputs, output: 0, factor: 1 })
    }

    fn join(&mut self, inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let image = self.beamform(&inputs, cx)?;
        Ok(inputs[0].clone().replace(image))
    }
}
