//! The flaws that show in one trace: samples that are stuck, and jumps that no pulse can make.

use std::ops::Range;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;
use wcflow_core::with_simd;

use super::saturation;
use super::statistics::{LANES, STRETCH, Stretch, joined, mean_of, median_of, noise, stretches};
use crate::response::ColdElecResponse;

/// The samples that one fourth difference spans.
const SPAN: usize = 5;
/// A jump's fourth difference is over so many times the highest of a usual stretch.
const MIN_JUMP: f32 = 2.75;
/// The stretches on each side of a step that give its height.
pub(super) const HOLD: usize = 3;
/// The stretches on each side over which it must last, or as many as the trace has.
const LASTING: usize = 15;
/// A step is so many times higher than the channel's usual change over the same time.
const MIN_OVER_WANDER: f32 = 6.0;
/// A stretch holds a pulse if it varies by over so many times the noise.
const QUIET: f32 = 2.0;
/// The samples on each side of a step within which most of it must happen.
const RISE: usize = 12;

/// Hardly any of a shaped pulse is left in it, but all of a jump.
fn fourth_difference([a, b, c, d, e]: [f32; SPAN]) -> f32 {
    ((a + e) - (b + d) * 4.0 + c * 6.0).abs()
}

/// The highest fourth difference that a real pulse can have, over its height from low to high.
pub(super) fn max_sharpness(electronics: &ColdElecResponse, tick: f64) -> f32 {
    /// A step has 3. Cold electronics at 2 µs and 500 ns give 0.3.
    const LEAST: f32 = 1.2;
    const PHASES: usize = 4;
    let sharpness = |phase: usize| {
        let time = |index: usize| (index as f64 - 4.0 + phase as f64 / PHASES as f64) * tick;
        let pulse: Vec<_> = (0..STRETCH).map(|index| electronics.at(time(index)).abs()).collect();
        let peak = pulse.iter().copied().fold(0.0, f64::max);
        let pulse: Vec<_> = pulse.iter().map(|x| (x / peak) as f32).collect();
        pulse.array_windows().map(|&window| fourth_difference(window)).fold(0.0, f32::max)
    };
    LEAST.max(2.5 * (0..PHASES).map(sharpness).fold(0.0, f32::max))
}

/// A lasting change of the baseline.
pub(super) struct Step {
    pub tick: usize,
    pub height: f32,
}

/// What one trace shows by itself.
pub(super) struct Survey {
    pub stretches: Vec<Stretch>,
    /// Which stretches hold no masked sample.
    pub is_usable: Vec<bool>,
    pub pedestal: f32,
    /// The standard deviation of the noise; 0 if the trace is flat, NaN if it is all masked.
    pub noise: f32,
    pub is_clipped: bool,
    /// Ranges of equal samples.
    pub stuck: Vec<Range<usize>>,
    /// Ranges round changes that are too sudden for a pulse.
    pub jumps: Vec<Range<usize>>,
}

impl Survey {
    pub fn of(trace: &[f32], masked: &[Range<usize>], max_sharpness: f32) -> Self {
        let stretches = stretches(trace);
        let mut is_usable = vec![true; stretches.len()];
        for range in masked {
            let touched = range.start / STRETCH..range.end.div_ceil(STRETCH).min(stretches.len());
            touched.for_each(|index| is_usable[index] = false);
        }
        let usable = || stretches.iter().zip(&is_usable).filter(|s| *s.1).map(|s| s.0);
        let live = usable().filter(|stretch| !stretch.is_flat());
        let pedestal = median_of(live.map(|stretch| stretch.mean));
        let noise = if is_usable.contains(&true) { noise(usable()) } else { f32::NAN };
        let mut survey = Self {
            stretches,
            is_usable,
            pedestal,
            noise,
            is_clipped: false,
            stuck: vec![],
            jumps: vec![],
        };
        if noise > 0.0 {
            let clipped = saturation::find(trace, &survey.stretches, pedestal, noise);
            survey.is_clipped = !clipped.is_empty();
            let mut explained = masked.to_vec();
            explained.extend(clipped.into_iter().map(|run| run.ticks));
            survey.stuck = survey.find_stuck(trace, &explained);
            survey.jumps = survey.find_jumps(trace, &explained, max_sharpness);
        }
        survey
    }

    fn find_stuck(&self, trace: &[f32], explained: &[Range<usize>]) -> Vec<Range<usize>> {
        let mut stuck: Vec<Range<usize>> = Vec::new();
        for (index, stretch) in self.stretches.iter().enumerate() {
            let tick = index * STRETCH;
            let is_known = || explained.iter().chain(stuck.last()).any(|r| r.contains(&tick));
            if stretch.is_flat() && self.is_usable[index] && !is_known() {
                let is_same = |x: &&f32| **x == stretch.low;
                let before = trace[..tick].iter().rev().take_while(is_same).count();
                let after = trace[tick..].iter().take_while(is_same).count();
                stuck.push(tick - before..tick + after);
            }
        }
        stuck
    }

    fn find_jumps(
        &self,
        trace: &[f32],
        explained: &[Range<usize>],
        max_sharpness: f32,
    ) -> Vec<Range<usize>> {
        let peaks = highest_differences(trace);
        let is_live = |index: usize| {
            self.stretches.get(index).is_some_and(|s| !s.is_flat() && self.is_usable[index])
        };
        let usual =
            median_of((0..peaks.len()).filter(|&index| is_live(index)).map(|index| peaks[index]));
        // Rounding to whole counts makes differences of 6 on the quietest channel.
        let limit = (MIN_JUMP * usual).max(3.0 * self.noise);
        let mut jumps = Vec::new();
        for index in (0..peaks.len()).filter(|&index| peaks[index] > limit) {
            let windows = trace[index * STRETCH..].array_windows().take(STRETCH);
            for (start, &window) in (index * STRETCH..).zip(windows) {
                let difference = fourth_difference(window);
                if difference <= limit {
                    continue;
                }
                let near = &trace[start.saturating_sub(SPAN)..trace.len().min(start + 2 * SPAN)];
                let high = near.iter().copied().fold(f32::MIN, f32::max);
                let low = near.iter().copied().fold(f32::MAX, f32::min);
                let is_explained =
                    explained.iter().any(|r| r.start < start + SPAN && start < r.end);
                if difference > max_sharpness * (high - low) && !is_explained {
                    jumps.push(start..start + SPAN);
                }
            }
        }
        jumps
    }

    /// By how much the level of `count` stretches after one exceeds that of as many before it.
    /// Those with a pulse are left out.
    pub fn change_at(&self, index: usize, count: usize) -> f32 {
        let is_quiet = |&index: &usize| {
            self.is_usable[index] && self.stretches[index].variance < (QUIET * self.noise).powi(2)
        };
        let level = |indices: Range<usize>| {
            median_of(indices.filter(is_quiet).map(|index| self.stretches[index].mean))
        };
        let after = index + 1..self.stretches.len().min(index + 1 + count);
        level(after) - level(index.saturating_sub(count)..index)
    }

    /// Sudden and lasting changes of level of at least `least`, which may be too small for jumps.
    pub fn steps(&self, trace: &[f32], least: f32) -> Vec<Step> {
        let middle =
            |[a, b, c]: &[Stretch; HOLD]| a.mean.min(b.mean).max(a.mean.max(b.mean).min(c.mean));
        let levels: Vec<_> = self.stretches.array_windows().map(middle).collect();
        let heights = levels.iter().zip(levels.iter().skip(HOLD + 1)).map(|(a, b)| (b - a).abs());
        if !heights.clone().any(|height| height > least) {
            return Vec::new();
        }
        // A baseline that wanders changes by as much all the time.
        let least = least.max(MIN_OVER_WANDER * median_of(heights));
        let mut steps = Vec::new();
        for (index, (before, after)) in
            (HOLD..).zip(levels.iter().zip(levels.iter().skip(HOLD + 1)))
        {
            let height = after - before;
            if height.abs() <= least || self.is_usable[index - HOLD..=index + HOLD].contains(&false)
            {
                continue;
            }
            let near = (index - 2) * STRETCH..(index + 3) * STRETCH;
            let tick = crossing(trace, near, before + height / 2.0, height);
            let Some(late) = trace.get(tick..tick + STRETCH) else { continue };
            let early = &trace[tick - STRETCH..tick];
            // A pulse nearby may leave what looks like a step: its undershoot, or a slow tail.
            let holds = |samples: &[f32], level: f32| {
                (mean_of(samples) - level).abs() < 0.3 * height.abs()
                    && samples.iter().all(|x| (x - level).abs() < 5.0 * self.noise)
            };
            let rise = mean_of(&late[..RISE]) - mean_of(&early[STRETCH - RISE..]);
            let is_like = |change: f32| (0.6..1.7).contains(&(change / height));
            let is_sudden =
                holds(&early[..STRETCH - 2], *before) && holds(&late[2..], *after) && is_like(rise);
            if is_sudden && is_like(self.change_at(index, LASTING)) {
                steps.push(Step { tick, height });
            }
        }
        steps.dedup_by(|later, earlier| later.tick.abs_diff(earlier.tick) < STRETCH);
        steps
    }
}

/// The tick of `ticks` that best parts the samples on one side of `halfway` from those on the other.
fn crossing(trace: &[f32], ticks: Range<usize>, halfway: f32, height: f32) -> usize {
    let mut best = ticks.start;
    let mut lowest = 0.0;
    let mut sum = 0.0;
    for tick in ticks {
        // Clamped, so that a pulse nearby counts for no more than the step.
        sum += ((trace[tick] - halfway) / height).clamp(-1.0, 1.0);
        if sum < lowest {
            lowest = sum;
            best = tick + 1;
        }
    }
    best
}

/// The highest fourth difference that starts in each stretch, the last part of one included.
fn highest_differences(trace: &[f32]) -> Vec<f32> {
    let mut peaks = Vec::with_capacity(trace.len() / STRETCH + 1);
    let mut rest = trace;
    with_simd!(simd => while let Some(samples) = rest.first_chunk::<{ STRETCH + SPAN - 1 }>() {
        let mut peak = f32x16::splat(simd, 0.0);
        for start in (0..STRETCH).step_by(LANES) {
            let at = |offset: usize| &samples[start + offset..][..LANES];
            let middle = f32x16::from_slice(simd, at(2));
            let inner = f32x16::from_slice(simd, at(1)) + f32x16::from_slice(simd, at(3));
            let outer = f32x16::from_slice(simd, at(0)) + f32x16::from_slice(simd, at(4));
            peak = peak.max((outer - inner * 4.0 + middle * 6.0).abs());
        }
        peaks.push(peak.reduce_max());
        rest = &rest[STRETCH..];
    });
    peaks.push(rest.array_windows().map(|&window| fourth_difference(window)).fold(0.0, f32::max));
    peaks
}

/// Whether a masked range parts two levels, rather than hiding a glitch.
pub(super) fn is_step(trace: &[f32], range: &Range<usize>, noise: f32) -> bool {
    let before = median_of(trace[..range.start].iter().rev().take(STRETCH).copied());
    let after = median_of(trace[range.end..].iter().take(STRETCH).copied());
    (after - before).abs() > 2.0 * noise
}

/// Joins flawed ranges that leave too little between them to find its level.
pub(super) fn tidy(ranges: Vec<Range<usize>>, len: usize) -> Vec<Range<usize>> {
    let mut ranges = joined(ranges, STRETCH);
    for range in &mut ranges {
        if range.start < STRETCH / 4 {
            range.start = 0;
        }
        if range.end + STRETCH / 4 > len {
            range.end = len;
        }
    }
    ranges
}
