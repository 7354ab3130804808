//! Tells raw data from charge, which a frame file does not record.

use wcflow_tpc::tag_choice::stem;

/// Enough samples to judge a frame by.
const SAMPLES: usize = 100_000;
/// Noise in ADC counts lies here. That of deconvolved charge is hundreds of electrons.
const ADC_NOISE: std::ops::Range<f32> = 0.1..50.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Unit {
    Adc,
    Electrons,
}

/// The lower median of the finite values, or 0.
pub(super) fn median(values: impl Iterator<Item = f32>) -> f32 {
    let mut values: Vec<_> = values.filter(|x| x.is_finite()).collect();
    let Some(last) = values.len().checked_sub(1) else { return 0.0 };
    *values.select_nth_unstable_by(last / 2, f32::total_cmp).1
}

impl Unit {
    /// The unit that a value of `--unit` stands for.
    pub fn named(text: &str) -> Option<Self> {
        match text.to_lowercase().as_str() {
            "adc" | "adc counts" => Some(Self::Adc),
            "electrons" | "electrons per tick" => Some(Self::Electrons),
            _ => None,
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Adc => "ADC counts",
            Self::Electrons => "electrons per tick",
        }
    }

    /// By Wire-Cell's usual tags, or else by the samples.
    pub fn guess(tag: &str, samples: &[f32]) -> Self {
        match stem(tag) {
            "orig" | "raw" => Self::Adc,
            "gauss" | "wiener" | "dnnsp" | "truth" => Self::Electrons,
            _ => Self::of_samples(samples),
        }
    }

    fn of_samples(samples: &[f32]) -> Self {
        // Neighbouring ticks share a pedestal, so their difference shows the noise.
        let pairs = samples.array_windows::<2>().step_by((samples.len() / SAMPLES) | 1);
        let values = || pairs.clone().map(|pair| pair[0]).filter(|x| x.is_finite());
        let level = median(values().map(f32::abs));
        let noise = median(pairs.clone().map(|[a, b]| (a - b).abs()));

        // Charge is zero outside its regions, whereas raw data has a pedestal, or at least noise.
        let is_mostly_zero = level == 0.0;
        let is_whole = values().all(|x| x.fract() == 0.0);
        let has_pedestal = level > 100.0 * (noise + 0.1);
        let has_adc_noise = ADC_NOISE.contains(&noise) && level < ADC_NOISE.end;
        if !is_mostly_zero && (is_whole || has_pedestal || has_adc_noise) {
            Self::Adc
        } else {
            Self::Electrons
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn raw_data_is_told_from_charge() {
        let guess = |tag: &str, sample: &dyn Fn(f32) -> f32| {
            Unit::guess(tag, &Vec::from_iter((0..1000).map(|tick| sample(tick as f32))))
        };
        let noise = |tick: f32| (tick * tick).sin();
        let pulse = |tick: f32| (3000.0 - 100.0 * (tick - 500.0).abs()).max(0.0);
        assert_eq!(guess("", &|t| (900.0 + 4.0 * noise(t)).round()), Unit::Adc);
        assert_eq!(guess("", &|t| 900.3 + 4.0 * noise(t)), Unit::Adc);
        assert_eq!(guess("", &|t| 4.0 * noise(t)), Unit::Adc);
        assert_eq!(guess("raw2", &pulse), Unit::Adc);
        assert_eq!(guess("", &pulse), Unit::Electrons);
        assert_eq!(guess("", &|t| pulse(t) + 300.0 * noise(t)), Unit::Electrons);
        assert_eq!(guess("gauss7", &|_| 5.0), Unit::Electrons);
    }
}
