//! Pulses that the digitiser has clipped.
//!
//! On an induction wire the two halves of a pulse cancel. If one is clipped they do not, and
//! deconvolution shows the difference as charge for the rest of the readout.

use std::ops::Range;

use super::statistics::{STRETCH, Stretch, joined};

/// No digitiser clips nearer to the pedestal, in standard deviations of the noise.
const MIN_HEIGHT: f32 = 100.0;
/// A shaped pulse has at least this share of its clipped height beside the clipped samples.
const MIN_SHOULDER: f32 = 0.15;
/// A channel that stays at the limit for longer is stuck.
const MAX_LENGTH: usize = 2 * STRETCH;
/// A pulse has ended where the trace stays within so many standard deviations of the baseline.
const QUIET: f32 = 5.0;

/// Consecutive samples at the top or the bottom of the digitiser's range.
pub(super) struct Clipped {
    pub ticks: Range<usize>,
    /// 1 at the top, -1 at the bottom.
    sign: f32,
}

/// The clipped runs of a trace, which are flat at its highest or lowest value.
pub(super) fn find(
    trace: &[f32],
    stretches: &[Stretch],
    pedestal: f32,
    noise: f32,
) -> Vec<Clipped> {
    let tail = trace[stretches.len() * STRETCH..].iter().copied();
    let high = stretches.iter().map(|s| s.high).chain(tail.clone()).fold(pedestal, f32::max);
    let low = stretches.iter().map(|s| s.low).chain(tail).fold(pedestal, f32::min);
    let mut clipped = Vec::new();
    for limit in [high, low] {
        let height = limit - pedestal;
        if height.abs() <= MIN_HEIGHT * noise {
            continue;
        }
        // A digitiser's limits are 0 and 2ⁿ - 1. Any other flat top must be too long for chance.
        let is_end_of_range =
            limit == 0.0 || (10..=24).any(|bits| limit == ((1 << bits) - 1) as f32);
        let lengths = if is_end_of_range { 1 } else { 4 }..=MAX_LENGTH;
        let is_shoulder = |tick: usize| {
            trace
                .get(tick)
                .is_some_and(|x| (MIN_SHOULDER..0.999).contains(&((x - pedestal) / height)))
        };
        let mut next =
            stretches.iter().take_while(|s| s.high != limit && s.low != limit).count() * STRETCH;
        let last = stretches.iter().rposition(|s| s.high == limit || s.low == limit);
        let is_in_tail = trace[stretches.len() * STRETCH..].contains(&limit);
        let end = last.filter(|_| !is_in_tail).map_or(trace.len(), |last| (last + 1) * STRETCH);
        for run in trace[next..end].chunk_by(|a, b| a == b) {
            let ticks = next..next + run.len();
            next = ticks.end;
            // A glitch jumps to the limit from the baseline, and back.
            let is_shaped = is_shoulder(ticks.start.wrapping_sub(1)) || is_shoulder(ticks.end);
            if run[0] == limit && lengths.contains(&run.len()) && is_shaped {
                clipped.push(Clipped { ticks, sign: height.signum() });
            }
        }
    }
    clipped
}

/// A parabola over a run, with slope 1 at its start.
fn arch(ticks: &Range<usize>, tick: usize) -> f32 {
    let place = (tick - ticks.start) as f32 + 0.5;
    place * (1.0 - place / ticks.len() as f32)
}

/// Rounds a clipped top off, by the slopes on its two sides. A long run is a plateau, not an arch.
fn round_off(trace: &mut [f32], run: &Clipped) {
    const LONGEST_RISE: f32 = 3.0;
    let Range { start, end } = run.ticks;
    let slope = |near: usize, far: usize| match (trace.get(near), trace.get(far)) {
        (Some(near), Some(far)) => (run.sign * (near - far)).max(0.0),
        _ => 0.0,
    };
    let mean_slope =
        (slope(start.wrapping_sub(1), start.wrapping_sub(2)) + slope(end, end + 1)) / 2.0;
    for tick in run.ticks.clone() {
        trace[tick] += run.sign * mean_slope * arch(&run.ticks, tick).min(LONGEST_RISE);
    }
}

/// The whole pulse round a clipped run, unless the trace ends first.
fn pulse(trace: &[f32], run: &Clipped, noise: f32) -> Option<Range<usize>> {
    let is_quiet = |samples: &[f32]| samples.iter().all(|x| x.abs() < QUIET * noise);
    let before = trace[..run.ticks.start].rchunks_exact(STRETCH / 2).position(is_quiet)?;
    let after = trace[run.ticks.end..].chunks_exact(STRETCH / 2).position(is_quiet)?;
    Some(run.ticks.start - (before + 1) * STRETCH / 2..run.ticks.end + (after + 1) * STRETCH / 2)
}

/// Gives the clipped samples of a trace without a pedestal their likely values. If the wire does
/// not collect, each pulse then sums to zero.
pub(super) fn restore(trace: &mut [f32], clipped: &[Clipped], noise: f32, collects: bool) {
    let recorded = trace.to_vec();
    clipped.iter().for_each(|run| round_off(trace, run));
    if collects {
        return;
    }
    let pulses = clipped.iter().filter_map(|run| pulse(trace, run, noise)).collect();
    for pulse in joined(pulses, 0) {
        let runs = clipped.iter().filter(|run| pulse.contains(&run.ticks.start));
        let samples = runs.flat_map(|run| run.ticks.clone().map(move |tick| (run, tick)));
        let area: f32 = samples.clone().map(|(run, tick)| arch(&run.ticks, tick)).sum();
        let excess: f32 = trace[pulse.clone()].iter().sum();
        for (run, tick) in samples {
            let balanced = trace[tick] - excess * arch(&run.ticks, tick) / area;
            let beyond_limit = (run.sign * (balanced - recorded[tick])).max(0.0);
            trace[tick] = recorded[tick] + run.sign * beyond_limit;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::statistics::stretches;
    use super::*;

    fn gaussian(tick: usize, centre: f32) -> f32 {
        (-0.5 * ((tick as f32 - centre) / 4.0).powi(2)).exp()
    }

    fn restored(pulse: &[f32], collects: bool) -> Vec<f32> {
        let mut trace: Vec<_> = pulse.iter().map(|x| x.min(1000.0)).collect();
        let clipped = find(&trace, &stretches(&trace), 0.0, 1.0);
        assert_eq!(clipped.len(), 1);
        restore(&mut trace, &clipped, 1.0, collects);
        trace
    }

    #[test]
    fn a_clipped_pulse_gets_its_area_back() {
        let unipolar: Vec<_> = (0..300).map(|tick| 1800.0 * gaussian(tick, 140.0)).collect();
        let ratio = restored(&unipolar, true).iter().sum::<f32>() / unipolar.iter().sum::<f32>();
        // As recorded, it has 0.76 of its area.
        assert!((ratio - 1.0).abs() < 0.07, "{ratio}");

        let bipolar: Vec<_> =
            (0..300).map(|tick| unipolar[tick] - 1800.0 * gaussian(tick, 150.5)).collect();
        let trace = restored(&bipolar, false);
        assert!(trace.iter().sum::<f32>().abs() < 1.0);
        assert!(trace.iter().zip(bipolar).all(|(got, want)| (got - want).abs() < 120.0));
    }

    #[test]
    fn a_square_glitch_is_not_saturation() {
        let mut trace = vec![0.0; 200];
        trace[90..94].fill(1000.0);
        assert!(find(&trace, &stretches(&trace), 0.0, 1.0).is_empty());
    }
}
