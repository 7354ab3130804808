//! How far each sample stands above its baseline, in units of the baseline's own uncertainty.
//!
//! A search bridges the regions found so far with straight lines, and takes the moving mean of the
//! result as the baseline. The error of that mean, and of a bridge of any length, is measured on
//! the image itself. All noise here is in units of the channel's jitter.

use std::ops::{Add, Range};

use wcflow_array::all_finite;
use wcflow_array::median::median;
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::RoiFinder;
use super::baseline::Bridge;
use super::masked::masked_rows;
use super::noise::jitter;
use super::refiner::{Refinement, Search};
use super::regions::{candidates, regions};

impl Bridge {
    /// The geometric mean of a tick's distances to the two sides. A line's end is a quarter of the
    /// line further off than it lies, since nothing is known there.
    #[inline(always)]
    fn depth(&self, tick: usize, len: usize) -> usize {
        let Range { start, end } = self.ticks;
        let before = tick + 1 - start + if start == 0 { len / 4 } else { 0 };
        let after = end - tick + if end == len { len / 4 } else { 0 };
        ((before as f32 * after as f32).sqrt() as usize).min(len)
    }
}

/// One thread's scratch.
#[derive(Default)]
struct Scratch {
    bridges: Vec<Bridge>,
    /// Running totals of the bridged line, with a window more at each end.
    sums: Vec<f64>,
    residual: Vec<f32>,
    above: Vec<Bool>,
}

/// The running totals of `values` from 0, with `pad` more of the first and of the last.
#[inline(always)]
fn running_totals<V: Copy, T: Copy + Default + From<V> + Add<Output = T>>(
    values: &[V],
    pad: usize,
    totals: &mut [T],
) {
    let (body, tail) = totals[pad + 1..].split_at_mut(values.len());
    let (fours, rest) = values.as_chunks::<4>();
    let mut sum = T::default();
    // Four at a time, since each addition to the total waits for the one before.
    for (totals, &[a, b, c, d]) in body.as_chunks_mut::<4>().0.iter_mut().zip(fours) {
        let two = T::from(a) + T::from(b);
        let three = two + T::from(c);
        *totals = [sum + T::from(a), sum + two, sum + three, sum + (three + T::from(d))];
        sum = totals[3];
    }
    for (total, &value) in body[4 * fours.len()..].iter_mut().zip(rest) {
        sum = sum + T::from(value);
        *total = sum;
    }
    tail.fill(sum);
    totals[..=pad].fill(T::default());
}

/// A moving mean over `half` samples on each side, or as many as a line has there.
struct Window {
    half: usize,
    /// For each tick, 1 over the number of samples.
    weights: Vec<f32>,
}

impl Window {
    fn new(half: usize, len: usize) -> Self {
        Self { half, weights: Refinement::window_weights(half, len).collect() }
    }
}

impl Scratch {
    /// Sets `residual` to the line less its baseline, in units of `jitter`.
    #[inline(always)]
    fn subtract_baseline(&mut self, line: &[f32], mask: &[Bool], window: &Window, jitter: f32) {
        let Self { bridges, sums, residual, .. } = self;
        residual.clear();
        residual.extend(line);
        bridges.clear();
        for ticks in regions(mask) {
            let bridge = Bridge::new(line, mask, ticks, Refinement::SIDE);
            bridge.apply(residual, |_, baseline| baseline);
            bridges.push(bridge);
        }
        sums.resize(line.len() + 2 * window.half + 1, 0.0);
        running_totals(residual, window.half, sums);
        let totals = sums.iter().zip(&sums[2 * window.half + 1..]);
        let samples = residual.iter_mut().zip(line).zip(&window.weights);
        for (((y, x), weight), (from, to)) in samples.zip(totals) {
            *y = (x - (to - from) as f32 * weight) / jitter;
        }
    }
}

/// The standard deviation that the magnitudes of normal noise show; 0 if there are none.
fn deviation(mut magnitudes: Vec<f32>) -> f32 {
    magnitudes.retain(|x| x.is_finite());
    (RoiFinder::SIGMA_PER_MEDIAN * median(&magnitudes, &mut Vec::new())).max(0.0)
}

/// An image, with what all searches of it share.
struct Image<'a> {
    lines: Vec<&'a [f32]>,
    len: usize,
    masked: Vec<Option<&'a [Bool]>>,
    jitter: Vec<f32>,
}

impl Image<'_> {
    fn is_live(&self, row: usize, tick: usize) -> bool {
        self.masked[row].is_none_or(|masked| !masked[tick].get())
    }

    fn measured_rows(&self) -> std::iter::StepBy<Range<usize>> {
        (0..self.lines.len()).step_by(Refinement::row_step(self.lines.len()))
    }

    /// The error of a bridge at each depth from 0 to the image's length.
    fn bridge_errors(&self, cx: &Context) -> Vec<f32> {
        let mut by_lag = cx.collect(Refinement::LAGS, |lag| {
            let mut errors = Vec::new();
            for row in self.measured_rows() {
                let line = self.lines[row];
                for tick in (lag..self.len.saturating_sub(lag)).step_by(Refinement::TICK_STEP) {
                    if [tick - lag, tick, tick + lag].iter().all(|&tick| self.is_live(row, tick)) {
                        let error = line[tick] - 0.5 * (line[tick - lag] + line[tick + lag]);
                        errors.push((error / self.jitter[row]).abs());
                    }
                }
            }
            deviation(errors)
        });
        // A longer bridge is never surer, which also serves the lags that the image is too short for.
        for index in 1..by_lag.len() {
            by_lag[index] = by_lag[index].max(by_lag[index - 1]);
        }
        let at = |(below, weight): (usize, f32)| {
            by_lag[below] + weight * (by_lag[below + 1] - by_lag[below])
        };
        (0..=self.len).map(Refinement::lag_place).map(at).collect()
    }

    /// The noise of a search's residual at each tick. It is higher where the window is cut short.
    fn noise(&self, search: &Search, window: &Window, mask: &[Bool], cx: &Context) -> Vec<f32> {
        let len = self.len;
        let residuals = cx.collect(self.measured_rows(), |row| {
            let mut scratch = Scratch::default();
            let mask = &mask[row * len..][..len];
            vectorized(
                #[inline(always)]
                || scratch.subtract_baseline(self.lines[row], mask, window, self.jitter[row]),
            );
            scratch.residual
        });
        let noise_on = |step: usize| {
            let mut magnitudes = Vec::new();
            for (row, residual) in self.measured_rows().zip(&residuals) {
                let ticks = (0..len).step_by(step).filter(|&tick| self.is_live(row, tick));
                magnitudes.extend(ticks.map(|tick| residual[tick].abs()));
            }
            deviation(magnitudes)
        };
        let middle = noise_on(Refinement::TICK_STEP).max(1.0);
        let excess = (noise_on(len - 1) - middle).max(0.0);
        (0..len).map(|tick| middle + excess * Refinement::end_share(search, tick, len)).collect()
    }
}

/// For each channel, running counts of the ticks at which the other views agree with it or with a
/// neighbour.
struct Agreement {
    counts: Array,
    pad: usize,
}

impl Agreement {
    fn new(
        plan: &Refinement,
        images: &Array,
        [rows, len]: [usize; 2],
        cx: &Context,
    ) -> Result<Self> {
        let windows = plan.searches.iter().map(|search| search.agreement_window);
        let pad = windows.chain([plan.max_depth].into_iter().filter(|&depth| depth < len)).max();
        let pad = pad.unwrap_or(0);
        let width = len + 2 * pad + 1;
        let mut counts = Array::blank(DType::I32, &[rows, width])?;
        let images = images.as_slice::<Bool>()?;
        let lines = counts.make_mut::<i32>()?.chunks_exact_mut(width).enumerate();
        cx.for_each_init(lines, Vec::new, |any, (row, counts)| {
            vectorized(
                #[inline(always)]
                || {
                    any.clear();
                    any.resize(len, false);
                    for image in images.chunks_exact(rows * len) {
                        for other in plan.growth.near(row, 1, rows) {
                            let line = &image[other * len..];
                            any.iter_mut().zip(line).for_each(|(any, bit)| *any |= bit.get());
                        }
                    }
                    running_totals(any, pad, counts);
                },
            )
        });
        Ok(Self { counts, pad })
    }

    /// A row's counts at the start and at the end of each tick's window.
    #[inline(always)]
    fn counts_round(&self, row: usize, window: &Window) -> [&[i32]; 2] {
        let width = self.counts.shape()[1];
        let len = window.weights.len();
        let counts = &self.counts.as_slice::<i32>().unwrap_or_default()[row * width..][..width];
        [&counts[self.pad - window.half..][..len], &counts[self.pad + window.half + 1..][..len]]
    }
}

/// One search of an image, with its noise measured.
struct Judge<'a> {
    search: &'a Search,
    plan: &'a Refinement,
    noise: Vec<f32>,
    bridge_errors: &'a [f32],
    agreement: &'a Agreement,
    bonus_window: Window,
    depth_window: &'a Window,
}

impl Judge<'_> {
    /// Turns a row's residual into its significance.
    #[inline(always)]
    fn weigh(&self, row: usize, jitter: f32, scratch: &mut Scratch) {
        let Scratch { bridges, residual, .. } = scratch;
        let len = residual.len();
        // Slices of one length and a local factor, or the loop would not be vectorised.
        let [from, to] =
            self.agreement.counts_round(row, &self.bonus_window).map(|all| &all[..len]);
        let weights = &self.bonus_window.weights[..len];
        let noise = &self.noise[..len];
        let bonus = self.search.bonus;
        let residual = &mut residual[..len];
        for tick in 0..len {
            let share = (to[tick] - from[tick]) as f32 * weights[tick];
            residual[tick] = residual[tick] * (1.0 + bonus * share * share) / noise[tick];
        }
        for bridge in bridges {
            let jump = (bridge.right - bridge.left).abs() / jitter;
            for tick in bridge.ticks.clone() {
                let depth = bridge.depth(tick, len);
                let error = self.bridge_errors[depth].max(noise[tick]);
                let jumped = (jump - self.plan.jump * error).max(0.0);
                residual[tick] *= noise[tick] / (error * error + jumped * jumped).sqrt();
                if depth > self.plan.max_depth {
                    let [from, to] = self.agreement.counts_round(row, self.depth_window);
                    let share = (to[tick] - from[tick]) as f32 * self.depth_window.weights[tick];
                    if share < Refinement::CONFIRMED {
                        residual[tick] = 0.0;
                    }
                }
            }
        }
    }
}

/// The regions of a float32 image, from its first regions and the other views' agreement.
pub(super) fn refine(
    plan: &Refinement,
    image: &Array,
    mut found: Array,
    agreement: &Array,
    cx: &Context,
) -> Result<Array> {
    let &[rows, len] = image.shape() else { bail!("expected (channels, ticks)") };
    if rows == 0 || len < 2 {
        return Array::zeros(DType::Bool, image.shape());
    }
    let samples = image.as_slice::<f32>()?;
    let masked = masked_rows(plan.masked.as_ref(), rows)?;
    let finite = cx.collect(samples.chunks_exact(len), all_finite);
    ensure!(!finite.contains(&false), Refinement::NOT_FINITE);
    let mut jitter = jitter(samples, &masked, cx);
    jitter.iter_mut().for_each(|jitter| *jitter = jitter.max(plan.min_jitter));
    let image = Image { lines: samples.chunks_exact(len).collect(), len, masked, jitter };
    let bridge_errors = image.bridge_errors(cx);
    let agreement = Agreement::new(plan, agreement, [rows, len], cx)?;
    let depth_window = Window::new(plan.max_depth, len);

    let mask = found.make_mut::<Bool>()?;
    for search in &plan.searches {
        let window = Window::new(search.window, len);
        let judge = Judge {
            search,
            plan,
            noise: image.noise(search, &window, mask, cx),
            bridge_errors: &bridge_errors,
            agreement: &agreement,
            bonus_window: Window::new(search.agreement_window, len),
            depth_window: &depth_window,
        };
        let mut runs: Vec<_> = (0..rows).map(|_| Vec::new()).collect();
        let work = runs.iter_mut().zip(mask.chunks_exact(len)).enumerate();
        cx.for_each_init(work, Scratch::default, |scratch, (row, (runs, mask))| {
            vectorized(
                #[inline(always)]
                || {
                    scratch.subtract_baseline(image.lines[row], mask, &window, image.jitter[row]);
                    judge.weigh(row, image.jitter[row], scratch);
                    scratch.above.resize(len, Bool(0));
                    *runs = candidates(&scratch.residual, search.limits, &mut scratch.above);
                },
            )
        });
        plan.growth.paint(runs, search.limits.share, mask, cx);
    }
    Ok(found)
}
