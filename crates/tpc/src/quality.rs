//! Scores processed frames against the true charge.

use std::f64::consts::TAU;
use std::path::Path;

use serde::Serialize;
use wcflow_array::fft::{Form, Framing, PlaneFilter};
use wcflow_core::c64;
use wcflow_core::prelude::*;

use crate::frame::{Frame, FrameSource};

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

fn sum(values: &[f32]) -> f64 {
    values.iter().map(|&x| f64::from(x)).sum()
}

fn spread(signal: &[f32], truth: &[f32], len: usize) -> f64 {
    let totals =
        signal.chunks_exact(len).zip(truth.chunks_exact(len)).map(|(s, t)| (sum(s), sum(t)));
    let mut errors: Vec<_> =
        totals.filter(|total| total.1 >= 5000.0).map(|(s, t)| (s / t - 1.0).abs()).collect();
    errors.sort_by(f64::total_cmp);
    let place = 0.68 * errors.len().saturating_sub(1) as f64;
    let at = |place: f64| errors.get(place as usize).copied().unwrap_or(f64::NAN);
    at(place) + place.fract() * (at(place.ceil()) - at(place))
}

fn distance(signal: &[f32], truth: &Array, delay: f64, cx: &Context) -> Result<f64> {
    let (len, framing) =
        (truth.shape()[1], [0, 1].map(|axis| truth.shape()[axis]).map(|n| Framing::plain(n, n, n)));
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

/// Scores one view: two float32 (channel, tick) images of one shape.
pub fn score(signal: &Array, truth: &Array, cx: &Context) -> Result<Figures> {
    let truth = truth.map(cx, f32::abs)?;
    let (found, wanted, len) =
        (signal.as_slice::<f32>()?, truth.as_slice::<f32>()?, truth.shape()[1]);
    let total = Some(sum(wanted)).filter(|&total| total > 0.0).unwrap_or(f64::NAN);
    let mut best = f64::INFINITY;
    for quarter in -4..=4 {
        best = best.min(distance(found, &truth, quarter as f64 / 4.0, cx)?);
    }
    Ok(Figures {
        bias: sum(found) / total - 1.0,
        spread: spread(found, wanted, len),
        shape: best / total,
        fake: far_from_truth(found, wanted, len, cx) / total,
    })
}

/// A frame file and the tag of the blocks to take from it; empty for the untagged.
pub type Input<'a> = (&'a Path, &'a str);

/// Scores every event of two frame files. `views` are the numbers of channels in each view, in
/// ascending order of channel.
pub fn score_files(
    signal: Input,
    truth: Input,
    views: &[usize],
    cx: &Context,
) -> Result<Vec<Vec<Figures>>> {
    let mut sources =
        [FrameSource::opened(signal.0, signal.1, cx)?, FrameSource::opened(truth.0, truth.1, cx)?];
    let (mut events, files) = (Vec::new(), format!("{:?} and {:?}", signal.0, truth.0));
    loop {
        let (found, wanted): (Frame, Frame) = match [sources[0].next(cx)?, sources[1].next(cx)?] {
            [Some(found), Some(wanted)] => (found, wanted),
            [None, None] if !events.is_empty() => return Ok(events),
            _ => bail!("{files} do not both have an event after the first {}", events.len()),
        };
        let ident = found.ident;
        ensure!(
            ident == wanted.ident,
            "{files} have events {ident} and {} in the same place",
            wanted.ident
        );
        let ((channels, found), (others, wanted)) =
            (found.image(signal.1, cx)?, wanted.image(truth.1, cx)?);
        let (shape, other) = (found.shape(), wanted.shape());
        ensure!(
            channels == others && shape == other,
            "event {ident} has other channels or ticks in {files}: {shape:?} and {other:?}"
        );
        let fits = views.iter().sum::<usize>() == shape[0] && !views.contains(&0) && shape[1] > 0;
        ensure!(
            fits,
            "event {ident} has shape {shape:?}, which does not fit views of {views:?} channels"
        );
        let mut start = 0;
        let view = |&rows: &usize| {
            start += rows;
            score(&found.rows(start - rows..start)?, &wanted.rows(start - rows..start)?, cx)
        };
        events.push(views.iter().map(view).collect::<Result<_>>()?);
    }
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
