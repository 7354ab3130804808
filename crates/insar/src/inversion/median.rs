//! The first pass that masking by standard deviation needs: each pair's whole-image median.

use wcflow_core::prelude::*;
use wcflow_io::hdf5::Dataset;

use super::Rules;
use super::rules::{or_zero, referenced};
use super::stack::{Stack, read_pairs};

/// Values of each dataset held at once, unless one image has more.
const HELD: usize = 1 << 24;

/// The mean of the middle two for an even count, and NaN for none.
fn median(values: &mut [f32]) -> f32 {
    let len = values.len();
    if len == 0 {
        return f32::NAN;
    }
    let (lower, &mut upper, _) = values.select_nth_unstable_by(len / 2, f32::total_cmp);
    if len % 2 == 1 {
        upper
    } else {
        (lower.iter().copied().fold(f32::MIN, f32::max) + upper) / 2.0
    }
}

/// For each kept pair, the median of the observations whose deviation is at most `threshold`.
pub(super) fn medians(
    stack: &Stack,
    [values, deviations]: [&Dataset; 2],
    rules: &Rules,
    threshold: f32,
    cx: &Context,
) -> Result<Vec<f32>> {
    let [length, width] = stack.image();
    let pixels = length * width;
    let mut medians = Vec::new();
    let together = (HELD / pixels).max(1);
    for pairs in stack.kept.chunk_by(|a, b| a / together == b / together) {
        let read = |raster| read_pairs(raster, pairs, [0..length, 0..width], cx);
        let mut values = read(values)?;
        let deviations = read(deviations)?;
        let images = values.make_mut::<f32>()?.chunks_mut(pixels);
        let images = images.zip(deviations.as_slice::<f32>()?.chunks(pixels));
        let references = &rules.reference[medians.len()..];
        medians.extend(cx.collect(images.zip(references), |((image, deviations), &reference)| {
            let mut count = 0;
            for (pixel, &deviation) in deviations.iter().enumerate() {
                let value = referenced(image[pixel], reference, rules.zero_is_gap);
                image[count] = value;
                count += usize::from(!value.is_nan() && or_zero(deviation) <= threshold);
            }
            median(&mut image[..count])
        }));
    }
    Ok(medians)
}
