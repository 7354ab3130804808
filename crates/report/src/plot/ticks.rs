//! Chooses the values that an axis marks.

/// Round values from `low` to `high`, with their labels.
pub(crate) fn ticks(low: f64, high: f64) -> Vec<(f64, String)> {
    let rough = (high - low) / 8.0;
    let power = rough.log10().floor();
    let step = [1.0, 2.0, 5.0, 10.0]
        .map(|n| n * 10f64.powf(power))
        .into_iter()
        .find(|&step| step >= rough);
    let Some(step) = step.filter(|step| step.is_normal()) else { return Vec::new() };
    let label = |value: f64| match step.log10().floor() {
        _ if value == 0.0 => "0".into(),
        power @ -4.0..6.0 => format!("{value:.*}", (-power).max(0.0) as usize),
        power => {
            format!("{value:.*e}", (value.abs().log10().floor() - power).clamp(0.0, 6.0) as usize)
        }
    };
    let values = (0..12).map(|index| ((low / step).ceil() + f64::from(index)) * step);
    values.filter(|&value| value <= high).map(|value| (value, label(value))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_are_round() {
        let labels = |low, high| {
            ticks(low, high).into_iter().map(|tick| tick.1).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(labels(-0.05, 0.7), "0 0.1 0.2 0.3 0.4 0.5 0.6");
        assert_eq!(labels(0.0, 2559.0), "0 500 1000 1500 2000 2500");
        assert_eq!(labels(0.0, 3.1e-9), "0 5e-10 1.0e-9 1.5e-9 2.0e-9 2.5e-9 3.0e-9");
        assert_eq!(labels(1.0, 1.0), "");
    }
}
