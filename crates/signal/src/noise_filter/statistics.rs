//! The statistics of Wire-Cell's noise filters. Their exact forms are part of the answer.

use std::ops::Range;

use wcflow_core::vectorized;

#[derive(Clone, Copy, Default)]
pub(super) struct Moments {
    pub mean: f64,
    pub deviation: f64,
}

impl Moments {
    /// Of the samples less than `limit` from `centre`; zeros if there are none.
    fn within(samples: &[f32], centre: f64, limit: f64) -> Self {
        const LANES: usize = 8;
        let mut totals = [[0.0; LANES]; 3];
        vectorized(
            #[inline(always)]
            || {
                let (chunks, rest) = samples.as_chunks::<LANES>();
                let mut last = [f32::NAN; LANES];
                last[..rest.len()].copy_from_slice(rest);
                for chunk in chunks.iter().chain([&last]) {
                    for (lane, &x) in chunk.iter().enumerate() {
                        let offset = f64::from(x) - centre;
                        let is_kept = offset.abs() < limit;
                        let offset = if is_kept { offset } else { 0.0 };
                        totals[0][lane] += if is_kept { 1.0 } else { 0.0 };
                        totals[1][lane] += offset;
                        totals[2][lane] += offset * offset;
                    }
                }
            },
        );
        let [count, sum, squares] = totals.map(|lanes| lanes.iter().sum::<f64>());
        if count == 0.0 {
            return Self::default();
        }
        let shift = sum / count;
        Self { mean: centre + shift, deviation: (squares / count - shift * shift).max(0.0).sqrt() }
    }

    pub fn of(samples: &[f32]) -> Self {
        Self::within(samples, samples.first().map_or(0.0, |&x| x.into()), f64::INFINITY)
    }

    /// Of the samples within 4.5 standard deviations.
    pub fn clipped(samples: &[f32]) -> Self {
        let all = Self::of(samples);
        Self::within(samples, all.mean, 4.5 * all.deviation)
    }
}

/// Quantiles, each rounded to a grid of as many steps as there are samples; 0 for no samples.
/// The shares ascend, and the samples are reordered.
pub(super) fn quantiles<const N: usize>(samples: &mut [f32], shares: [f64; N]) -> [f32; N] {
    let count = samples.len();
    if count == 0 {
        return [0.0; N];
    }
    let low = samples.iter().copied().fold(f32::INFINITY, f32::min);
    let high = samples.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    let step = (high - low) / count as f32;
    let mut done = 0;
    shares.map(|share| {
        let rank = (count as f64 * share) as usize;
        let value = *samples[done..].select_nth_unstable_by(rank - done, f32::total_cmp).1;
        done = rank;
        if step == 0.0 {
            low
        } else {
            low + ((value - low) / step).round().min((count - 1) as f32) * step
        }
    })
}

/// A standard deviation from quantiles. The samples are reordered.
pub(super) fn spread(samples: &mut [f32]) -> f32 {
    let [low, middle, high] = quantiles(samples, [0.16, 0.5, 0.84]);
    (((high - middle).powi(2) + (middle - low).powi(2)) / 2.0).sqrt()
}

/// The longest runs of marked ticks.
pub(super) fn runs(marks: &[bool]) -> Vec<Range<usize>> {
    let mut end = 0;
    let run = |same: &[bool]| {
        end += same.len();
        same[0].then_some(end - same.len()..end)
    };
    marks.chunk_by(|a, b| a == b).filter_map(run).collect()
}

/// A run with the tick on either side, where there is one.
pub(super) fn with_sides(run: &Range<usize>, len: usize) -> Range<usize> {
    run.start.saturating_sub(1)..len.min(run.end + 1)
}

/// Replaces a run by the line through the samples on its two sides.
pub(super) fn bridge(samples: &mut [f32], run: &Range<usize>) {
    let sides = with_sides(run, samples.len());
    let samples = &mut samples[sides];
    let first = samples[0];
    let slope = (samples[samples.len() - 1] - first) / (samples.len() - 1).max(1) as f32;
    samples.iter_mut().enumerate().for_each(|(index, x)| *x = first + slope * index as f32);
}
