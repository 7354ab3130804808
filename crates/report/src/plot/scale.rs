//! Chooses a picture's colours.

use super::Picture;
use super::canvas::Colour;

const NOT_A_NUMBER: Colour = [160; 3];

/// The colours of a scan's layer, from its low end to its high one.
#[derive(Clone, Copy)]
pub enum Palette {
    /// Black to white.
    Grey,
    /// Black through red to yellow.
    Hot,
    /// Blue through white to red.
    Signed,
}

pub(super) struct Scale {
    pub range: [f64; 2],
    gradient: colorous::Gradient,
    reversed: bool,
}

/// Leaves out the most extreme half per cent at each end, and centres signed data on zero.
fn range_of(picture: &Picture) -> [f64; 2] {
    let counts = |x: &&f32| x.is_finite() && (**x != 0.0 || !picture.sparse);
    let sample = picture.values.iter().filter(counts).step_by((picture.values.len() >> 22) | 1);
    let mut sample: Vec<_> = sample.map(|&x| f64::from(x)).collect();
    sample.sort_unstable_by(f64::total_cmp);
    let at = |share: f64| {
        sample.get((share * (sample.len() as f64 - 1.0)).round() as usize).copied().unwrap_or(0.0)
    };
    let [low, high] = [[0.005, 0.995], [0.0, 1.0]]
        .into_iter()
        .map(|ends| ends.map(at))
        .find(|[a, b]| a < b)
        .unwrap_or([at(0.0), at(0.0) + 1.0]);
    let most = high.max(-low);
    let is_signed = low < 0.0 && high > 0.0 && (-low).min(high) > 0.05 * most;
    if is_signed {
        [-most, most]
    } else if picture.sparse && high > 0.0 {
        [0.0, high]
    } else {
        [low, high]
    }
}

impl Scale {
    pub fn new(range: [f64; 2], palette: Palette) -> Self {
        match palette {
            Palette::Grey => Self { range, gradient: colorous::GREYS, reversed: true },
            Palette::Hot => Self { range, gradient: colorous::INFERNO, reversed: false },
            Palette::Signed => Self { range, gradient: colorous::RED_BLUE, reversed: true },
        }
    }

    pub fn of(picture: &Picture) -> Self {
        let range = picture.range.unwrap_or_else(|| range_of(picture));
        match range {
            [low, high] if low == -high => Self::new(range, Palette::Signed),
            _ if picture.sparse => Self { range, gradient: colorous::INFERNO, reversed: true },
            _ => Self { range, gradient: colorous::VIRIDIS, reversed: false },
        }
    }

    pub fn colour(&self, value: f64) -> Colour {
        let share = ((value - self.range[0]) / (self.range[1] - self.range[0])).clamp(0.0, 1.0);
        let colour = self.gradient.eval_continuous(if self.reversed { 1.0 - share } else { share });
        if value.is_nan() { NOT_A_NUMBER } else { colour.as_array() }
    }
}
