//! Inversion's chain, on tiles of pixels.

use std::sync::Arc;

use tch::{Kind, Tensor};
use wcflow_core::Device;
use wcflow_core::prelude::{Context, Result};
use wcflow_insar::inversion::{CUTOFF, Covariance, Problem, StackBlock, Weighting};

use super::elimination::{Factors, Plan};
use super::inversion::Answers;
use super::observations::{observe, weights};
use super::sums::{Scatter, centre};
use super::{indices, list};
use crate::{dims, unwrap};

/// The elements of the largest temporary.
const TILE: usize = 1 << 24;
/// A weight so great that its link cannot stretch.
const RIGID: f64 = 1e40;

fn sum(of: &Tensor) -> Result<Tensor> {
    Ok(of.f_sum_dim_intlist(0, false, Kind::Double)?)
}

fn count_roots(factors: &Factors) -> Result<Tensor> {
    Ok(factors.roots()?.f_sum_dim_intlist(&[0, 1][..], false, Kind::Int64)?)
}

/// Links between dates, such as the pairs.
struct Links {
    dates: usize,
    /// The first and second date of each.
    ends: [Tensor; 2],
    scatters: [Scatter; 2],
}

impl Links {
    fn new(links: &[[usize; 2]], dates: usize, device: Device) -> Result<Self> {
        let [first, second] = [0, 1].map(|end| Vec::from_iter(links.iter().map(|link| link[end])));
        Ok(Self {
            dates,
            scatters: [Scatter::new(&first, device)?, Scatter::new(&second, device)?],
            ends: [indices(first, device)?, indices(second, device)?],
        })
    }

    /// Adds each link's `first` to its first date and `second` to its second.
    fn by_date(&self, first: &Tensor, second: &Tensor) -> Result<Tensor> {
        let mut shape = first.size();
        shape[0] = self.dates as i64;
        let sums = Tensor::f_zeros(shape, (Kind::Double, first.device()))?;
        self.scatters[1].add(self.scatters[0].add(sums, first)?, second)
    }

    /// The change of a series over each link.
    fn changes(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.f_index_select(0, &self.ends[1])?.f_sub_(&x.f_index_select(0, &self.ends[0])?)?)
    }
}

/// A problem on the device.
pub(super) struct Solver {
    problem: Arc<Problem>,
    plan: Plan,
    shifted: Plan,
    covariance: Option<Plan>,
    pairs: Links,
    norm_links: Links,
    /// The problem's lists of these names, as columns.
    norm: Tensor,
    row_squares: Tensor,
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
    pub fn new(problem: &Arc<Problem>, device: Device) -> Result<Self> {
        let plan = |pattern| Plan::new(pattern, device);
        let network = problem.network();
        Ok(Self {
            problem: problem.clone(),
            plan: plan(&problem.pattern)?,
            shifted: plan(&problem.shifted_pattern)?,
            covariance: problem.covariance_pattern.as_ref().map(plan).transpose()?,
            pairs: Links::new(network.pairs(), network.dates(), device)?,
            norm_links: Links::new(problem.norm_links(), network.dates(), device)?,
            norm: list(&problem.norm, &[-1, 1], device)?,
            row_squares: list(&problem.row_squares, &[-1, 1], device)?,
        })
    }

    /// The pixels that are not solved when the date `exempt` needs no redundancy.
    fn skipped(&self, tile: &Tile, exempt: usize) -> Result<Tensor> {
        let degrees = self.pairs.by_date(&tile.present, &tile.present)?;
        _ = degrees.f_get(exempt as i64)?.f_fill_(f64::INFINITY)?;
        let mut enough = degrees.f_amin(0, false)?.f_ge(self.problem.rules().min_redundancy)?;
        Ok(enough
            .f_logical_and_(&tile.count.f_gt(0)?)?
            .f_logical_and_(&tile.wanted)?
            .f_logical_not_()?)
    }

    /// The pixels that fail both tests of [`Problem`].
    fn cut(&self, weights: &Tensor, subsets: &Tensor) -> Result<Tensor> {
        if self.problem.never_cut {
            return Ok(subsets.f_zeros_like()?.f_to_kind(Kind::Bool)?);
        }
        let bound = sum(&weights.f_mul(&self.row_squares)?)?;
        let least = weights.f_masked_fill(&weights.f_eq(0)?, f64::INFINITY)?.f_amin(0, false)?;
        let mut doubtful = bound.f_mul_scalar(self.problem.margin)?.f_ge_tensor(&least)?;
        let norm = self.norm.f_mul_scalar(-CUTOFF * CUTOFF)?.f_mul(&bound)?;
        let shifted = self.shifted.factorise(&Tensor::f_cat(&[weights, &norm], 0)?)?;
        Ok(doubtful.f_logical_and_(&count_roots(&shifted)?.f_ne_tensor(subsets)?)?)
    }

    /// Shifts the subsets of a series so that its norm is smallest, as `inversion.cu` explains.
    fn line_up(&self, x: &Tensor, weights: &Tensor) -> Result<Tensor> {
        let rigid = weights.f_gt(0)?.f_to_kind(Kind::Double)?.f_mul_scalar_(RIGID)?;
        let norm = self.norm.f_expand([-1, weights.size2()?.1], false)?;
        let factors = self.shifted.factorise(&Tensor::f_cat(&[&rigid, &norm], 0)?)?;
        let pulls = self.norm_links.changes(x)?.f_mul_(&self.norm.f_unsqueeze(2)?)?;
        Ok(x.f_add(&factors.solve(self.norm_links.by_date(&pulls, &pulls.f_neg()?)?)?)?)
    }

    /// The series (dates, pixels), and each pixel's number of subsets.
    fn series(&self, y: &Tensor, weights: &Tensor) -> Result<[Tensor; 2]> {
        let factors = self.plan.factorise(weights)?;
        let terms = y.f_mul(weights)?.f_unsqueeze(1)?;
        let x = factors.solve(self.pairs.by_date(&terms.f_neg()?, &terms)?)?;
        Ok([self.line_up(&x, weights)?.f_squeeze_dim(1)?, count_roots(&factors)?])
    }

    fn quality(
        &self,
        tile: &Tile,
        x: &Tensor,
        full_rank: &Tensor,
        skipped: &Tensor,
    ) -> Result<Tensor> {
        let rules = self.problem.rules();
        let mut misfits = tile.y.f_sub(&self.pairs.changes(x)?)?;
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
        let x = factors.solve(centre(&identity, &subsets, own.date)?)?;
        let terms = self.pairs.changes(&x)?.f_mul_(&variances)?;
        let x = factors.solve(self.pairs.by_date(&terms.f_neg()?, &terms)?)?;
        let mut x =
            centre(&x, &subsets, own.date)?.f_mul_scalar_(self.problem.rules().scale.powi(2))?;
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
        let [x, subsets] = self.series(&tile.y, &weights)?;
        let mut answers = vec![
            x.f_mul_scalar(rules.scale)?.f_masked_fill_(&skipped, 0)?,
            self.quality(&tile, &x, &subsets.f_eq(1)?, &skipped)?,
            tile.count.f_masked_fill(&skipped, 0)?,
            self.cut(&weights, &subsets)?.f_masked_fill_(&skipped, 0)?,
        ];
        if let Some((plan, own)) = self.covariance.as_ref().zip(rules.covariance.as_ref()) {
            answers.push(self.covariance(plan, own, &tile, &part(layers.weight_source)?, cx)?);
        }
        Ok(answers)
    }

    pub fn invert(&self, block: &StackBlock, cx: &Context) -> Result<Answers> {
        let pixels = block.shape()?.iter().product();
        let problem = &*self.problem;
        let dates = problem.network().dates();
        let pairs = problem.network().pairs().len();
        let blank = |kind, leading: &[usize]| {
            let like = (kind, crate::to_device(cx.device()));
            Tensor::f_empty(dims(&[leading, &[pixels]].concat()), like)
        };
        let has_covariance = self.covariance.is_some();
        let answers = Answers {
            series: blank(Kind::Float, &[dates])?,
            quality: blank(Kind::Float, &[])?,
            count: blank(Kind::Float, &[])?,
            is_cut: blank(Kind::Bool, &[])?,
            covariance: has_covariance.then(|| blank(Kind::Float, &[dates, dates])).transpose()?,
        };
        let Answers { series, quality, count, is_cut, covariance } = &answers;
        let columns = if has_covariance { dates } else { 1 };
        let step = TILE.div_ceil(problem.shifted_pattern.neighbours.len().max(pairs * columns));
        for start in (0..pixels).step_by(step) {
            let len = step.min(pixels - start);
            let layers = [series, quality, count, is_cut].into_iter().chain(covariance);
            for (layer, answer) in layers.zip(self.tile(block, start, len, cx)?) {
                layer.f_narrow(-1, start as i64, len as i64)?.f_copy_(&answer)?;
            }
        }
        Ok(answers)
    }
}
