//! Cuts a block into tiles for the threads, and a tile into batches for the lanes.

use ndarray::{ArrayViewMut2, Axis};
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::batch::{Batch, Rows};
use super::lanes::{LANES, Lanes};
use super::{Problem, StackBlock, Weighting, covariance};
use crate::absent;

/// Pixels per tile: long enough to stream each pair from memory, short enough to stay in cache.
const TILE: usize = 256;
/// Batches from one pair to the next in a tile. Odd, so that pairs fall in different cache sets.
const STRIDE: usize = TILE / LANES + 1;

/// A block's layers, by pair and then pixel.
#[derive(Clone, Copy)]
struct Input<'a> {
    values: &'a [f32],
    weights: &'a [f32],
    masks: &'a [f32],
    wanted: &'a [Bool],
}

/// A tile's part of the answers.
struct Output<'a> {
    start: usize,
    series: ArrayViewMut2<'a, f32>,
    quality: &'a mut [f32],
    count: &'a mut [f32],
    covariance: Option<ArrayViewMut2<'a, f32>>,
}

/// Some values of each pair or date for the pixels of a tile.
struct Plane(Array);

impl Plane {
    fn new(rows: usize) -> Result<Self> {
        Array::zeros(DType::F32, &[rows, STRIDE, LANES]).map(Self)
    }

    fn batches(&mut self) -> Result<&mut [[f32; LANES]]> {
        Ok(self.0.make_mut()?.as_chunks_mut().0)
    }
}

struct Tile<'a> {
    problem: &'a Problem,
    batch: Batch<'a>,
    observed: Plane,
    roots: Plane,
    series: Plane,
}

#[inline(always)]
fn row(plane: &mut [[f32; LANES]], index: usize, len: usize) -> &mut [f32] {
    &mut plane[index * STRIDE..].as_flattened_mut()[..len]
}

/// In float32 where `solved`, and `otherwise` elsewhere.
#[inline(always)]
fn narrow(values: Lanes, solved: [bool; LANES], otherwise: f32) -> [f32; LANES] {
    let mut out = [0.0; LANES];
    for l in 0..LANES {
        out[l] = if solved[l] { values.0[l] as f32 } else { otherwise };
    }
    out
}

/// Exchanges of pixels that bring those with gaps together, so that the other batches can share
/// one factorisation. Making them twice restores the order.
#[inline(always)]
fn gathering(observed: &[[f32; LANES]], len: usize) -> Vec<(usize, usize)> {
    let mut gaps = [0u32; TILE];
    for pair in observed.as_chunks::<STRIDE>().0 {
        for (gaps, value) in gaps.iter_mut().zip(pair.as_flattened()) {
            *gaps += u32::from(value.is_nan());
        }
    }
    let count = gaps[..len].iter().filter(|&&gaps| gaps > 0).count();
    let complete = (0..count).filter(|&pixel| gaps[pixel] == 0);
    complete.zip((count..len).filter(|&pixel| gaps[pixel] > 0)).collect()
}

#[inline(always)]
fn exchange<T>(pixels: &mut [T], exchanges: &[(usize, usize)]) {
    exchanges.iter().for_each(|&(a, b)| pixels.swap(a, b));
}

impl<'a> Tile<'a> {
    fn new(problem: &'a Problem) -> Result<Self> {
        let pairs = problem.network().pairs().len();
        Ok(Self {
            problem,
            batch: Batch::new(problem),
            observed: Plane::new(pairs)?,
            roots: Plane::new(if problem.rules().uses_weights() { pairs } else { 1 })?,
            series: Plane::new(problem.network().dates())?,
        })
    }

    #[inline(always)]
    fn solve(&mut self, input: Input, mut out: Output) -> Result<()> {
        let network = self.problem.network();
        let rules = self.problem.rules();
        let batch = &mut self.batch;
        let start = out.start;
        let len = out.count.len();
        let pixels = input.wanted.len();
        let observed = self.observed.batches()?;
        let roots = self.roots.batches()?;
        let series = self.series.batches()?;
        let part = |layer, pair| <[f32]>::get(layer, pair * pixels + start..).unwrap_or_default();
        for m in 0..network.pairs().len() {
            rules.observe(m, part(input.values, m), part(input.masks, m), row(observed, m, len));
            if rules.weighting != Weighting::None {
                rules.weighting.roots(part(input.weights, m), row(roots, m, len));
            }
        }
        let shares = self.problem.never_cut && !rules.uses_weights();
        let exchanges = if shares { gathering(observed, len) } else { Vec::new() };
        for m in 0..network.pairs().len() {
            exchange(row(observed, m, len), &exchanges);
        }
        let mut wanted = [false; TILE];
        wanted.iter_mut().zip(&input.wanted[start..]).for_each(|(own, given)| *own = given.get());
        exchange(&mut wanted, &exchanges);
        let wanted = wanted.as_chunks::<LANES>().0;

        let rows = |values| Rows { values, stride: STRIDE };
        let exempt = network.exempt();
        let no_quality = if rules.is_phase { 0.0 } else { f32::NAN };
        for (index, first) in (0..len).step_by(LANES).enumerate() {
            batch.survey(rows(&observed[index..]));
            let solved = batch.solvable(wanted[index], exempt);
            if solved.contains(&true) {
                batch.solve(
                    rows(&observed[index..]),
                    Rows { values: &roots[index..], stride: STRIDE },
                    solved,
                );
            }
            for (out, &x) in series[index..].iter_mut().step_by(STRIDE).zip(&batch.series) {
                *out = narrow(x * Lanes::all(rules.scale), solved, 0.0);
            }
            let used = LANES.min(len - first);
            let quality = narrow(batch.quality, solved, no_quality);
            let count = narrow(batch.count, solved, 0.0);
            out.quality[first..][..used].copy_from_slice(&quality[..used]);
            out.count[first..][..used].copy_from_slice(&count[..used]);
        }
        exchange(out.quality, &exchanges);
        exchange(out.count, &exchanges);
        for (date, mut out) in out.series.rows_mut().into_iter().enumerate() {
            exchange(row(series, date, len), &exchanges);
            out.as_slice_mut().context("a strided row")?.copy_from_slice(row(series, date, len));
        }

        let pattern = self.problem.covariance_pattern.as_ref();
        let (Some(own), Some(pattern), Some(mut out)) =
            (&rules.covariance, pattern, out.covariance)
        else {
            return Ok(());
        };
        for m in 0..network.pairs().len() {
            own.weighting.roots(part(input.weights, m), row(roots, m, len));
        }
        for (index, first) in (0..len).step_by(LANES).enumerate() {
            let observed = rows(&observed[index..]);
            let roots = rows(&roots[index..]);
            batch.survey(observed);
            let solved = batch.solvable(wanted[index], own.date);
            covariance::columns(
                network,
                pattern,
                observed,
                roots,
                solved,
                #[inline(always)]
                |date, column| {
                    for (other, &value) in column.iter().enumerate() {
                        let values = narrow(value * Lanes::all(rules.scale.powi(2)), solved, 0.0);
                        for (pixel, value) in (first..len).zip(values) {
                            out[[date * column.len() + other, pixel]] = value;
                        }
                    }
                },
            );
        }
        Ok(())
    }
}

/// The layers of a [`SeriesBlock`](super::SeriesBlock) for a block on the host.
pub fn invert(block: &StackBlock, cx: &Context) -> Result<[Array; 4]> {
    let [rows, width] = block.shape()?;
    let problem = &*block.problem;
    let pixels = rows * width;
    let dates = problem.network().dates();
    let given = block.named();
    let input = Input {
        values: given.observations.host()?.as_slice()?,
        weights: given.weight_source.host()?.as_slice()?,
        masks: given.mask.host()?.as_slice()?,
        wanted: given.wanted.host()?.as_slice()?,
    };

    let blank = |leading: &[usize]| Array::blank(DType::F32, &[leading, &[rows, width]].concat());
    let has_covariance = problem.rules().covariance.is_some();
    let covariance = if has_covariance { blank(&[dates, dates]) } else { absent(DType::F32) };
    let mut layers = [blank(&[dates])?, blank(&[])?, blank(&[])?, covariance?];
    let [series, quality, count, covariance] = &mut layers;
    let quality = quality.make_mut::<f32>()?;
    let count = count.make_mut::<f32>()?;
    let mut series = ArrayViewMut2::from_shape((dates, pixels), series.make_mut()?)?;
    let shape = (dates * dates, if has_covariance { pixels } else { 0 });
    let mut covariance = ArrayViewMut2::from_shape(shape, covariance.make_mut()?)?;
    let mut covariances = covariance.axis_chunks_iter_mut(Axis(1), TILE);
    let tiles = series
        .axis_chunks_iter_mut(Axis(1), TILE)
        .zip(quality.chunks_mut(TILE).zip(count.chunks_mut(TILE)))
        .enumerate()
        .map(|(index, (series, (quality, count)))| Output {
            start: index * TILE,
            series,
            quality,
            count,
            covariance: covariances.next(),
        });
    let failure = std::sync::OnceLock::new();
    cx.for_each_init(
        tiles,
        || Tile::new(problem),
        |tile, out| {
            let solved = match tile {
                Ok(tile) => vectorized(
                    #[inline(always)]
                    || tile.solve(input, out),
                ),
                Err(error) => Err(anyhow!("{error:#}")),
            };
            _ = solved.map_err(|error| failure.set(error));
        },
    );
    if let Some(error) = failure.into_inner() {
        return Err(error);
    }
    if let Some(pixel) = block.reference_pixel {
        quality[pixel] = if problem.rules().is_phase { 1.0 } else { 0.0 };
        count[pixel] = problem.network().pairs().len() as f32;
    }
    Ok(layers)
}
