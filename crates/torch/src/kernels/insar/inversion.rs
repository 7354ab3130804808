//! Inversion on tiles of pixels, with one host read for each tile.

use std::sync::Arc;

use tch::{Kind, Tensor};
use wcflow_core::prelude::{Array, Context, DType, Deserialize, Map, Result};
use wcflow_insar::inversion::{CUTOFF, Covariance, Problem, SeriesBlock, StackBlock, Weighting};

use super::elimination::{Factors, Plan};
use super::observations::{observe, weights};
use super::{indices, list, repair};
use crate::{dims, read, unwrap, upload, wrap};

/// The elements of the largest temporary.
const TILE: usize = 1 << 24;
/// In place of a pixel's number of subsets: the cut-off may bite.
const CUT: i64 = -1;

fn sum(of: &Tensor) -> Result<Tensor> {
    Ok(of.f_sum_dim_intlist(0, false, Kind::Double)?)
}

/// A problem on the device.
struct Solver {
    problem: Arc<Problem>,
    plan: Plan,
    shifted: Plan,
    covariance: Option<Plan>,
    /// The first and second date of each pair.
    ends: [Tensor; 2],
}

/// A tile's observations, as (pairs, pixels), and its pixels.
struct Tile {
    y: Tensor,
    gaps: Tensor,
    /// 1 for an observation and 0 for a gap.
    present: Tensor,
    count: Tensor,
    wanted: Tensor,
}

impl Solver {
    fn new(problem: &Arc<Problem>, cx: &Context) -> Result<Self> {
        let plan = |pattern| Plan::new(pattern, cx.device());
        let end =
            |side: usize| indices(problem.network().pairs().iter().map(|p| p[side]), cx.device());
        Ok(Self {
            problem: problem.clone(),
            plan: plan(&problem.pattern)?,
            shifted: plan(&problem.shifted_pattern)?,
            covariance: problem.covariance_pattern.as_ref().map(plan).transpose()?,
            ends: [end(0)?, end(1)?],
        })
    }

    /// Adds each pair's `first` to its first date and `second` to its second.
    fn by_date(&self, first: &Tensor, second: &Tensor) -> Result<Tensor> {
        let mut shape = first.size();
        shape[0] = self.problem.network().dates() as i64;
        let mut sums = Tensor::f_zeros(shape, (Kind::Double, first.device()))?;
        Ok(sums.f_index_add_(0, &self.ends[0], first)?.f_index_add_(0, &self.ends[1], second)?)
    }

    /// The change of a series over each pair.
    fn by_pair(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.f_index_select(0, &self.ends[1])?.f_sub_(&x.f_index_select(0, &self.ends[0])?)?)
    }

    /// The pixels that are not solved when the date `exempt` needs no redundancy.
    fn skipped(&self, tile: &Tile, exempt: usize) -> Result<Tensor> {
        let degrees = self.by_date(&tile.present, &tile.present)?;
        _ = degrees.f_get(exempt as i64)?.f_fill_(f64::INFINITY)?;
        let mut enough = degrees.f_amin(0, false)?.f_ge(self.problem.rules().min_redundancy)?;
        Ok(enough
            .f_logical_and_(&tile.count.f_gt(0)?)?
            .f_logical_and_(&tile.wanted)?
            .f_logical_not_()?)
    }

    /// Each pixel's number of subsets, or [`CUT`] if it fails both tests of [`Problem`].
    fn states(&self, factors: &Factors, weights: &Tensor, cx: &Context) -> Result<Tensor> {
        let problem = &*self.problem;
        let roots = |of: &Factors| {
            anyhow::Ok(of.roots()?.f_sum_dim_intlist(&[0, 1][..], false, Kind::Int64)?)
        };
        let mut subsets = roots(factors)?;
        if problem.never_cut {
            return Ok(subsets);
        }
        let bound = sum(&weights.f_mul(&list(&problem.row_squares, &[-1, 1], cx.device())?)?)?;
        let least = weights.f_masked_fill(&weights.f_eq(0)?, f64::INFINITY)?.f_amin(0, false)?;
        let mut doubtful = bound.f_mul_scalar(problem.margin)?.f_ge_tensor(&least)?;
        let norm = list(&problem.norm, &[-1, 1], cx.device())?.f_mul_scalar_(-CUTOFF * CUTOFF)?;
        let shifted =
            self.shifted.factorise(&Tensor::f_cat(&[weights, &norm.f_mul(&bound)?], 0)?)?;
        let cut = doubtful.f_logical_and_(&roots(&shifted)?.f_ne_tensor(&subsets)?)?;
        Ok(subsets.f_masked_fill_(&cut, CUT)?)
    }

    /// The series (dates, pixels), and whether each pixel's rank is full.
    fn series(
        &self,
        y: &Tensor,
        weights: &Tensor,
        skipped: &Tensor,
        cx: &Context,
    ) -> Result<[Tensor; 2]> {
        let network = self.problem.network();
        let velocity = self.problem.rules().min_norm_velocity;
        let factors = self.plan.factorise(weights)?;
        let terms = y.f_mul(weights)?.f_unsqueeze(1)?;
        let mut x = factors.solve(self.by_date(&terms.f_neg()?, &terms)?)?;
        let states = self.states(&factors, weights, cx)?.f_masked_fill_(skipped, 1)?;
        let mut full_rank = states.f_eq(1)?;
        let states = read(&states, cx)?;
        let states = states.as_slice::<i64>()?;
        // The pixels in a state, in groups that fit a tile if each needs `size` elements.
        let groups = |test: fn(i64) -> bool, size: usize| {
            let pixels: Vec<_> = (0..states.len()).filter(|&pixel| test(states[pixel])).collect();
            let group = |pixels: &[usize]| indices(pixels.iter().copied(), cx.device());
            pixels.chunks(TILE.div_ceil(size)).map(group).collect::<Result<Vec<_>>>()
        };
        let pick = |of: &Tensor, pixels: &Tensor| of.f_index_select(1, pixels)?.f_transpose(0, 1);

        let most = states.iter().copied().fold(1, i64::max) as usize;
        if most > 1 && !velocity {
            x = repair::centre(&x, &factors.subsets()?, 0)?;
        }
        x = x.f_squeeze_dim(1)?;
        if most > 1 && velocity {
            let numbers = factors.roots()?.f_cumsum(0, Kind::Int64)?.f_sub_scalar_(1)?;
            let subsets = numbers.f_gather(0, &factors.subsets()?, false)?.f_squeeze_dim(1)?;
            for pixels in groups(|state| state > 1, most * network.dates())? {
                let joined = repair::join(
                    network,
                    &pick(&x, &pixels)?,
                    &pick(&subsets, &pixels)?,
                    most,
                    cx.device(),
                )?;
                x = x.f_index_copy_(1, &pixels, &joined.f_transpose(0, 1)?)?;
            }
        }
        for pixels in groups(|state| state == CUT, network.pairs().len() * network.dates())? {
            let own = [&pick(y, &pixels)?, &pick(weights, &pixels)?];
            let (solved, full) = repair::exact(network, velocity, own, cx.device())?;
            x = x.f_index_copy_(1, &pixels, &solved.f_transpose(0, 1)?)?;
            full_rank = full_rank.f_index_copy_(0, &pixels, &full)?;
        }
        Ok([x, full_rank])
    }

    fn quality(
        &self,
        tile: &Tile,
        x: &Tensor,
        full_rank: &Tensor,
        skipped: &Tensor,
    ) -> Result<Tensor> {
        let rules = self.problem.rules();
        let mut misfits = tile.y.f_sub(&self.by_pair(x)?)?;
        if rules.is_phase {
            let part = |mut of: Tensor| sum(&of.f_masked_fill_(&tile.gaps, 0)?);
            let mut length = part(misfits.f_cos()?)?.f_hypot(&part(misfits.f_sin()?)?)?;
            return Ok(length.f_div_(&tile.count)?.f_masked_fill_(skipped, 0)?);
        }
        let mut residual = sum(&misfits.f_masked_fill_(&tile.gaps, 0)?.f_square_()?)?.f_sqrt_()?;
        if rules.weighting == Weighting::None {
            let mut known = tile.count.f_ge(self.problem.network().dates() as i64)?;
            residual = residual
                .f_masked_fill_(&known.f_logical_and_(full_rank)?.f_logical_not_()?, f64::NAN)?;
        }
        Ok(residual.f_masked_fill_(skipped, f64::NAN)?)
    }

    /// All columns of `L+ V L+` at once, as (dates, dates, pixels).
    fn covariance(
        &self,
        plan: &Plan,
        own: &Covariance,
        tile: &Tile,
        values: &Tensor,
        cx: &Context,
    ) -> Result<Tensor> {
        let mut variances = weights(&own.weighting, values, cx.device())?.f_reciprocal_()?;
        let variances = variances.f_masked_fill_(&tile.gaps, 0)?.f_unsqueeze(1)?;
        let factors = plan.factorise(&tile.present)?;
        let dates = self.problem.network().dates() as i64;
        let subsets = factors.subsets()?;
        let identity = Tensor::f_eye(dates, (Kind::Double, values.device()))?.f_unsqueeze(2)?;
        let identity = identity.f_expand([dates, dates, tile.count.size1()?], false)?;
        let x = factors.solve(repair::centre(&identity, &subsets, own.date)?)?;
        let terms = self.by_pair(&x)?.f_mul_(&variances)?;
        let x = factors.solve(self.by_date(&terms.f_neg()?, &terms)?)?;
        let mut x = repair::centre(&x, &subsets, own.date)?
            .f_mul_scalar_(self.problem.rules().scale.powi(2))?;
        Ok(x.f_masked_fill_(&self.skipped(tile, own.date)?, 0)?)
    }

    /// The answers for `len` pixels from `start` on, with the pixels along the last axis.
    fn tile(
        &self,
        block: &StackBlock,
        start: usize,
        len: usize,
        cx: &Context,
    ) -> Result<Vec<Tensor>> {
        let rules = self.problem.rules();
        let device = cx.device();
        let layers = block.named();
        let part = |layer| {
            let flat = unwrap(layer)?.f_flatten(-2, -1)?;
            anyhow::Ok(flat.f_narrow(-1, start as i64, len as i64)?)
        };
        let (y, gaps) = observe(rules, &part(layers.observations)?, || part(layers.mask), device)?;
        let present = gaps.f_logical_not()?.f_to_kind(Kind::Double)?;
        let tile = Tile { y, gaps, count: sum(&present)?, present, wanted: part(layers.wanted)? };
        let weights = match &rules.weighting {
            Weighting::None => tile.present.shallow_clone(),
            weighting => weights(weighting, &part(layers.weight_source)?, device)?
                .f_masked_fill_(&tile.gaps, 0)?,
        };
        let skipped = self.skipped(&tile, self.problem.network().exempt())?;
        let [x, full_rank] = self.series(&tile.y, &weights, &skipped, cx)?;
        let mut answers = vec![
            x.f_mul_scalar(rules.scale)?.f_masked_fill_(&skipped, 0)?,
            self.quality(&tile, &x, &full_rank, &skipped)?,
            tile.count.f_masked_fill(&skipped, 0)?,
        ];
        if let Some((plan, own)) = self.covariance.as_ref().zip(rules.covariance.as_ref()) {
            answers.push(self.covariance(plan, own, &tile, &part(layers.weight_source)?, cx)?);
        }
        Ok(answers)
    }

    fn invert(&self, block: &StackBlock, cx: &Context) -> Result<[Tensor; 4]> {
        let [rows, width] = block.shape()?;
        let problem = &*self.problem;
        let pixels = rows * width;
        let dates = problem.network().dates();
        let pairs = problem.network().pairs().len();
        let like = (Kind::Float, crate::to_device(cx.device()));
        let blank =
            |leading: &[usize]| Tensor::f_empty(dims(&[leading, &[rows, width]].concat()), like);
        let (covariance, columns) = match self.covariance {
            Some(_) => (blank(&[dates, dates])?, dates),
            None => (upload(&Array::blank(DType::F32, &[0])?, cx.device())?, 1),
        };
        let layers = [blank(&[dates])?, blank(&[])?, blank(&[])?, covariance];
        let step = TILE.div_ceil(problem.shifted_pattern.neighbours.len().max(pairs * columns));
        for start in (0..pixels).step_by(step) {
            let len = step.min(pixels - start);
            for (layer, answer) in layers.iter().zip(self.tile(block, start, len, cx)?) {
                layer
                    .f_flatten(-2, -1)?
                    .f_narrow(-1, start as i64, len as i64)?
                    .f_copy_(&answer)?;
            }
        }
        if let Some(pixel) = block.reference_pixel {
            let set = |layer: &Tensor, value: usize| {
                layer.f_view(-1)?.f_get(pixel as i64)?.f_fill_(value as i64)
            };
            _ = (set(&layers[1], problem.rules().is_phase.into())?, set(&layers[2], pairs)?);
        }
        Ok(layers)
    }
}

/// The device twin of [`wcflow_insar::inversion::Inversion`].
#[derive(Default, Deserialize)]
pub struct Inversion {
    #[serde(skip)]
    solver: Option<Solver>,
}

impl Map for Inversion {
    type In = StackBlock;
    type Out = SeriesBlock;

    fn map(&mut self, block: StackBlock, cx: &Context) -> Result<SeriesBlock> {
        let known =
            self.solver.take().filter(|solver| Arc::ptr_eq(&solver.problem, &block.problem));
        let solver = known.map_or_else(|| Solver::new(&block.problem, cx), Ok)?;
        let layers = self.solver.insert(solver).invert(&block, cx)?;
        let [series, quality, count, covariance] =
            layers.map(|layer| wrap(layer, DType::F32, cx.device()));
        Ok(block.answer([series?, quality?, count?, covariance?]))
    }
}
