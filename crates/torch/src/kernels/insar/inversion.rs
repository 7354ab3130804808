//! Inversion. The device solves all pixels but the few near the cut-off, which the host does.

use std::sync::Arc;

use tch::Kind;
use wcflow_core::prelude::*;
use wcflow_insar::absent;
use wcflow_insar::inversion::{Problem, SeriesBlock, StackBlock, invert};

use super::fused_inversion::ProblemTables;
use super::indices;
use super::solver::Solver;
use crate::fused::or_chain;
use crate::kernels::once;
use crate::{dims, read, to_device, unwrap, upload, wrap};

/// What a kernel gives, with the pixels along the last axis.
pub(super) struct Answers {
    pub series: tch::Tensor,
    pub quality: tch::Tensor,
    pub count: tch::Tensor,
    /// Where the cut-off may bite, so that the series and the quality are not yet right.
    pub is_cut: tch::Tensor,
    pub covariance: Option<tch::Tensor>,
}

/// A block on the host that has only some pixels, in one row.
fn gather(block: &StackBlock, pixels: &tch::Tensor, cx: &Context) -> Result<StackBlock> {
    let count = pixels.numel();
    let [stacks @ .., _] = &block.layers;
    let pick = |layer| Ok(unwrap(layer)?.f_flatten(1, 2)?.f_index_select(1, pixels)?);
    let given = stacks.iter().filter(|layer| layer.size() > 0);
    let picked = given.map(pick).collect::<Result<Vec<_>>>()?;
    let picked = read(&tch::Tensor::f_stack(&picked, 0)?, cx)?;

    let pairs = block.problem.network().pairs().len();
    let mut values = picked.as_slice::<f32>()?.chunks(pairs * count);
    let mut layers = block.layers.clone();
    let [stacks @ .., wanted] = &mut layers;
    for layer in stacks {
        let array = match (layer.size() > 0).then(|| values.next()).flatten() {
            Some(values) => Array::from_slice(&[pairs, 1, count], values),
            None => absent(DType::F32),
        };
        *layer = array?.into();
    }
    *wanted = Array::from_slice(&[1, count], &vec![Bool::from(true); count])?.into();
    Ok(StackBlock { layers, reference_pixel: None, ..block.clone() })
}

/// Replaces the answers of the pixels that need singular values.
fn solve_cut_pixels(block: &StackBlock, answers: &mut Answers, cx: &Context) -> Result<()> {
    let is_cut = read(&answers.is_cut, cx)?;
    let is_cut = is_cut.as_slice::<Bool>()?;
    let pixels = indices((0..is_cut.len()).filter(|&pixel| is_cut[pixel].get()), cx.device())?;
    if pixels.numel() == 0 {
        return Ok(());
    }
    let [series, quality, ..] = invert(&gather(block, &pixels, cx)?, cx)?;
    let send = |array: &Array| anyhow::Ok(upload(array, cx.device())?.f_flatten(-2, -1)?);
    _ = answers.series.f_index_copy_(1, &pixels, &send(&series)?)?;
    _ = answers.quality.f_index_copy_(0, &pixels, &send(&quality)?)?;
    Ok(())
}

/// The device twin of [`wcflow_insar::inversion::Inversion`].
#[derive(Default, Deserialize)]
pub struct Inversion {
    /// The problem that the tables are of.
    #[serde(skip)]
    problem: Option<Arc<Problem>>,
    #[serde(skip)]
    chain: Option<Solver>,
    #[serde(skip)]
    fused: Option<ProblemTables>,
}

impl Map for Inversion {
    type In = StackBlock;
    type Out = SeriesBlock;

    fn map(&mut self, block: StackBlock, cx: &Context) -> Result<SeriesBlock> {
        let raster = block.shape()?;
        let problem = &block.problem;
        if !self.problem.as_ref().is_some_and(|known| Arc::ptr_eq(known, problem)) {
            *self = Self { problem: Some(problem.clone()), ..Self::default() };
        }
        let device = cx.device();
        let mut answers = or_chain(
            problem.rules().covariance.is_none().then_some("inversion"),
            cx,
            |program| {
                once(&mut self.fused, || ProblemTables::new(program, problem, cx))?
                    .invert(program, &block, cx)
            },
            || once(&mut self.chain, || Solver::new(problem, device))?.invert(&block, cx),
        )?;
        if problem.is_l1() {
            // The simplex method branches at every step, so it is the host's work.
            answers.is_cut = answers.count.f_gt(0)?;
        }
        if !problem.never_cut || problem.is_l1() {
            solve_cut_pixels(&block, &mut answers, cx)?;
        }
        let Answers { series, quality, count, covariance, .. } = answers;
        if let Some(pixel) = block.reference_pixel {
            _ = quality.f_get(pixel as i64)?.f_fill_(i64::from(problem.rules().is_phase))?;
            _ = count.f_get(pixel as i64)?.f_fill_(problem.network().pairs().len() as i64)?;
        }
        let unflatten = |layer: tch::Tensor| layer.f_unflatten(-1, dims(&raster));
        let no_layer = || tch::Tensor::f_empty([0], (Kind::Float, to_device(device)));
        let covariance = covariance.map_or_else(no_layer, unflatten);
        let [series, quality, count, covariance] =
            [unflatten(series), unflatten(quality), unflatten(count), covariance]
                .map(|layer| wrap(layer?, DType::F32, device));
        Ok(block.answer([series?, quality?, count?, covariance?]))
    }
}
