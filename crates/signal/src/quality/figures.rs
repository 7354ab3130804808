//! The figures of a view, and the sums that they are made of.

use std::f64::consts::TAU;

use serde::Serialize;
use wcflow_array::fft::{Form, Framing, PlaneFilter};
use wcflow_core::c64;
use wcflow_core::prelude::*;

/// The delays that `shape` tries, in ticks.
const DELAYS: [f64; 9] = [-1.0, -0.75, -0.5, -0.25, 0.0, 0.25, 0.5, 0.75, 1.0];
/// The true electrons that a channel needs to count in `spread`.
const MIN_CHANNEL_CHARGE: f64 = 5000.0;

/// How well one view's charge was recovered. Each is NaN if there is no true charge to compare.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Figures {
    /// Recovered charge over true charge, less 1.
    pub bias: f64,
    /// The 68th percentile of a channel's |bias|, over those with at least 5000 true electrons.
    pub spread: f64,
    /// The sum of |signal - truth| in bins of 4 ticks over the true charge, at the best common
    /// delay within one tick.
    pub shape: f64,
    /// |signal| more than 2 channels and 20 ticks from any true charge, over the true charge.
    pub fake: f64,
}

impl Figures {
    /// Each figure's mean over the events that have it.
    pub(super) fn mean(events: &[Self]) -> Self {
        let mean = |figure: fn(&Self) -> f64| {
            let values: Vec<_> = events.iter().map(figure).filter(|x| !x.is_nan()).collect();
            values.iter().sum::<f64>() / values.len() as f64
        };
        Self {
            bias: mean(|event| event.bias),
            spread: mean(|event| event.spread),
            shape: mean(|event| event.shape),
            fake: mean(|event| event.fake),
        }
    }
}

/// What the figures are made of. Those of several anodes add up.
#[derive(Default)]
pub(super) struct Sums {
    signal: f64,
    truth: f64,
    /// The |bias| of each channel that has enough true charge.
    channel_errors: Vec<f64>,
    /// Between the signal and the truth, at each of [`DELAYS`].
    distances: [f64; DELAYS.len()],
    far_from_truth: f64,
}

impl Sums {
    /// Of one view: two float32 (channel, tick) images of one shape.
    pub fn of(signal: &Array, truth: &Array, cx: &Context) -> Result<Self> {
        let truth = truth.map(cx, f32::abs)?;
        let found = signal.as_slice::<f32>()?;
        let wanted = truth.as_slice::<f32>()?;
        let len = truth.shape()[1];
        let mut distances = [0.0; DELAYS.len()];
        for (out, delay) in distances.iter_mut().zip(DELAYS) {
            *out = distance(found, &truth, delay, cx)?;
        }
        Ok(Self {
            signal: sum(found),
            truth: sum(wanted),
            channel_errors: channel_errors(found, wanted, len),
            distances,
            far_from_truth: far_from_truth(found, wanted, len, cx),
        })
    }

    pub fn add(&mut self, other: &Self) {
        self.signal += other.signal;
        self.truth += other.truth;
        self.channel_errors.extend(&other.channel_errors);
        self.distances.iter_mut().zip(other.distances).for_each(|(own, other)| *own += other);
        self.far_from_truth += other.far_from_truth;
    }

    pub fn figures(&self) -> Figures {
        let total = if self.truth > 0.0 { self.truth } else { f64::NAN };
        Figures {
            bias: self.signal / total - 1.0,
            spread: quantile(self.channel_errors.clone(), 0.68),
            shape: self.distances.into_iter().fold(f64::INFINITY, f64::min) / total,
            fake: self.far_from_truth / total,
        }
    }
}

/// Scores one view: two float32 (channel, tick) images of one shape.
pub fn score(signal: &Array, truth: &Array, cx: &Context) -> Result<Figures> {
    Ok(Sums::of(signal, truth, cx)?.figures())
}

fn channel_errors(signal: &[f32], truth: &[f32], len: usize) -> Vec<f64> {
    let error = |(signal, truth): (&[f32], &[f32])| {
        let charge = sum(truth);
        (charge >= MIN_CHANNEL_CHARGE).then(|| (sum(signal) / charge - 1.0).abs())
    };
    signal.chunks_exact(len).zip(truth.chunks_exact(len)).filter_map(error).collect()
}

/// Interpolated between neighbours, as NumPy's is.
fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let place = share * values.len().saturating_sub(1) as f64;
    let at = |place: f64| values.get(place as usize).copied().unwrap_or(f64::NAN);
    at(place) + place.fract() * (at(place.ceil()) - at(place))
}

fn sum(values: &[f32]) -> f64 {
    values.iter().map(|&x| f64::from(x)).sum()
}

fn distance(signal: &[f32], truth: &Array, delay: f64, cx: &Context) -> Result<f64> {
    let len = truth.shape()[1];
    let framing = [0, 1].map(|axis| truth.shape()[axis]).map(|n| Framing::plain(n, n, n));
    let phase =
        |bin: usize, out: &mut [c64]| out.fill(c64::cis(-TAU * delay * bin as f64 / len as f64));
    let moved = PlaneFilter::new(DType::F32, framing, false, &phase, cx)?.apply(
        truth,
        [Form::Samples; 2],
        cx,
    )?;
    let rows = cx.collect(
        signal.chunks_exact(len).zip(moved.as_slice::<f32>()?.chunks_exact(len)),
        |(s, t)| s.chunks(4).zip(t.chunks(4)).map(|(s, t)| (sum(s) - sum(t)).abs()).sum::<f64>(),
    );
    Ok(rows.iter().sum())
}

fn far_from_truth(signal: &[f32], truth: &[f32], len: usize, cx: &Context) -> f64 {
    let rows = cx.collect(signal.chunks_exact(len).enumerate(), |(row, line)| {
        let mut far = line.to_vec();
        for near in truth.chunks_exact(len).take(row + 3).skip(row.saturating_sub(2)) {
            (0..len)
                .filter(|&t| near[t] > 1.0)
                .for_each(|t| far[t.saturating_sub(20)..len.min(t + 21)].fill(0.0));
        }
        far.iter().map(|&x| f64::from(x.abs())).sum::<f64>()
    });
    rows.iter().sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_figure_measures_its_own_fault() {
        let pulse =
            |t: usize, centre: f32| 1000.0 * (-0.5 * ((t as f32 - centre) / 3.0).powi(2)).exp();
        let truth: Vec<_> =
            (0..8 * 200).map(|i| if i < 200 { pulse(i, 50.0) } else { 0.0 }).collect();
        let total = sum(&truth);
        // Half a tick late, which is a calibration; 10% high; and a fake far away.
        let mut signal: Vec<_> =
            (0..8 * 200).map(|i| if i < 200 { 1.1 * pulse(i, 50.5) } else { 0.0 }).collect();
        signal[3 * 200 + 50] = -0.02 * total as f32;
        let [signal, truth] =
            [signal, truth].map(|image| Array::from_slice(&[8, 200], &image).unwrap());
        let Figures { bias, spread, shape, fake } =
            Context::standalone(1, |cx| score(&signal, &truth, cx)).unwrap();
        for (got, want) in [(bias, 0.08), (spread, 0.1), (shape, 0.12), (fake, 0.02)] {
            assert!((got - want).abs() < 1e-3, "{got} is not {want}");
        }
    }
}
