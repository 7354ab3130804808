//! Measures of the noise in a deconvolved image.

use wcflow_array::median::median;
use wcflow_array::metadata::Relabel;
use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::masked::{masked_rows, masked_samples};
use super::{RoiFinder, image_shape};

/// The median magnitude of the values that are not masked; NaN if there are none.
#[inline(always)]
pub(super) fn median_magnitude(
    values: impl Iterator<Item = f32>,
    masked: Option<&[Bool]>,
    scratch: &mut Vec<f32>,
) -> f32 {
    scratch.clear();
    match masked {
        None => scratch.extend(values.map(f32::abs)),
        Some(masked) => {
            scratch.extend(values.zip(masked).filter(|(_, bit)| !bit.get()).map(|(x, _)| x.abs()));
        }
    }
    median(scratch, &mut Vec::new())
}

/// Each line's median step between neighbouring samples, which long signals hardly change.
///
/// A line with masked samples may have too few others, so it gets at least the median of all lines.
pub(super) fn jitter(lines: &[f32], masked: &[Option<&[Bool]>], cx: &Context) -> Vec<f32> {
    let mut jitter = vec![0.0; masked.len()];
    let rows = lines.chunks_exact(lines.len() / masked.len()).zip(masked).zip(&mut jitter);
    cx.for_each_init(rows, Vec::new, |scratch, ((line, &masked), jitter)| {
        let steps = line[1..].iter().zip(line).map(|(after, before)| after - before);
        *jitter = vectorized(
            #[inline(always)]
            || median_magnitude(steps, masked, scratch),
        );
    });
    let known: Vec<_> = jitter.iter().copied().filter(|x| !x.is_nan()).collect();
    let usual = median(&known, &mut Vec::new());
    for (own, _) in jitter.iter_mut().zip(masked).filter(|(_, masked)| masked.is_some()) {
        *own = own.max(usual);
    }
    jitter
}

/// Gives each channel's noise in a (channel, tick) image, as the float32 `summaries` of a frame.
///
/// That is the root mean square of the samples within five robust standard deviations of the
/// channel's median, or 0 if all are masked.
#[doc(hidden)]
#[derive(Deserialize, JsonSchema)]
pub struct ChannelNoise {
    #[serde(flatten)]
    relabel: Relabel,
}

impl ChannelNoise {
    /// Samples further from the median are signal, in median magnitudes.
    pub const CLIP: f32 = 5.0 * RoiFinder::SIGMA_PER_MEDIAN;

    /// The image's masked samples, if any.
    pub fn masked(&self, image: &Tensor) -> Result<Option<Array>> {
        let period = image.metadata.get("period").and_then(|period| period.as_f64());
        masked_samples(image, period.unwrap_or(1.0))
    }

    /// Marks the output as summaries.
    pub fn label(&self, mut output: Tensor) -> Result<Tensor> {
        output.metadata.insert("datatype".into(), "summaries".into());
        self.relabel.apply(output)
    }
}

fn clipped_rms(line: &[f32], masked: Option<&[Bool]>) -> f32 {
    let mut samples = line.to_vec();
    if let Some(masked) = masked {
        samples = line.iter().zip(masked).filter(|(_, bit)| !bit.get()).map(|(&x, _)| x).collect();
    }
    let level = median(&samples, &mut Vec::new());
    samples.iter_mut().for_each(|x| *x = (*x - level).abs());
    let limit = ChannelNoise::CLIP * median(&samples, &mut Vec::new());
    // Sums side by side, which the compiler vectorises.
    let mut squares = [0.0; 8];
    for run in samples.chunks(squares.len()) {
        for (sum, &x) in squares.iter_mut().zip(run) {
            *sum += f64::from(if x <= limit { x * x } else { 0.0 });
        }
    }
    let count = samples.iter().filter(|&&x| x <= limit).count();
    (squares.iter().sum::<f64>() / count.max(1) as f64).sqrt() as f32
}

impl Map for ChannelNoise {
    type In = Tensor;
    type Out = Tensor;

    fn separability(&self, cut: &Cut) -> Separability {
        if cut.axis == 0 { cut.keeps_axis() } else { Separability::NeedsWhole }
    }

    fn map(&mut self, input: Tensor, cx: &Context) -> Result<Tensor> {
        let [rows, len] = image_shape(&input)?;
        let masked = self.masked(&input)?;
        let masked = masked_rows(masked.as_ref(), rows)?;
        self.label(input.map_host(|image| {
            let image = image.cast(DType::F32, cx)?;
            let lines = image.as_slice::<f32>()?;
            let noise =
                cx.collect(0..rows, |row| clipped_rms(&lines[row * len..][..len], masked[row]));
            Array::from_slice(&[rows], &noise)
        })?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signal_and_masked_samples_are_not_noise() {
        let line = [7.0, 13.0, 10.0, 6.0, 14.0, 900.0, 10.0, 10.0, 10.0];
        let masked = [0, 0, 0, 0, 0, 0, 1, 1, 1].map(Bool);
        assert_eq!(clipped_rms(&line, Some(&masked)), 10f32.sqrt());
        assert_eq!(clipped_rms(&line, Some(&[Bool(1); 9])), 0.0);
    }
}
