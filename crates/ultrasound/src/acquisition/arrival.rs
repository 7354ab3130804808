//! When each transmit reaches a pixel, and which transmits the pixel sums.

use super::description::{Focus, Wave};
use super::source::Setup;
use super::vector::{Vector, along, dot, length, minus};

/// Within this depth of its focus, a beam counts as a plane wave, as in USTB's hybrid model.
const FOCAL_ZONE: f64 = 1e-3;
/// Elements that are compared side by side.
const LANES: usize = 8;

type Lanes = [f64; LANES];

/// Fills the last lanes with NaN, which no comparison picks.
fn in_lanes(values: impl Iterator<Item = f64>) -> Vec<Lanes> {
    let mut values: Vec<_> = values.collect();
    values.resize(values.len().next_multiple_of(LANES), f64::NAN);
    values.as_chunks().0.to_vec()
}

/// The least of `sign · (delay + distance)` over the elements, times the sign.
#[inline(always)]
fn extreme(delays: &[Lanes], distances: &[Lanes], sign: f64) -> f64 {
    let mut least = [f64::INFINITY; LANES];
    for (delays, distances) in delays.iter().zip(distances) {
        for lane in 0..LANES {
            let path = sign * (delays[lane] + distances[lane]);
            least[lane] = if path < least[lane] { path } else { least[lane] };
        }
    }
    sign * least.into_iter().fold(f64::INFINITY, f64::min)
}

/// The path of a wave through `source`, which pixels before it meet sooner.
#[inline(always)]
fn through(source: Vector, pixel: Vector) -> f64 {
    let distance = length(minus(pixel, source));
    if pixel[2] < source[2] { -distance } else { distance }
}

/// A recording's transmits, ready for many pixels.
pub struct Arrivals<'a> {
    setup: &'a Setup,
    /// The coordinates of the elements; none unless some wave is given by its elements.
    elements: [Vec<Lanes>; 3],
    /// For each transmit that is given so, the elements' delays in metres.
    firing: Vec<Vec<Lanes>>,
    unfocused: Vec<usize>,
    focused: Vec<(usize, Focus)>,
    beams: usize,
}

/// What one thread keeps from pixel to pixel.
#[derive(Default)]
pub struct Scratch {
    distances: Vec<Lanes>,
    /// The nearest axes so far: the square of each one's distance, and its transmit.
    nearest: Vec<(f64, usize)>,
    /// For the latest pixel, each transmit that it sums, and its time in samples from sample 0.
    pub terms: Vec<(usize, f64)>,
}

impl<'a> Arrivals<'a> {
    /// Each pixel sums the `beams` nearest focused transmits.
    pub fn new(setup: &'a Setup, beams: usize) -> Self {
        let waves = || setup.acquisition.transmits.iter().map(|transmit| &transmit.wave);
        let metres =
            |delay: &Option<f64>| delay.map_or(f64::NAN, |delay| delay * setup.sound_speed);
        let firing = waves().map(|wave| match wave {
            Wave::Fired { delays, .. } => in_lanes(delays.iter().map(metres)),
            _ => Vec::new(),
        });
        let firing: Vec<_> = firing.collect();
        let is_needed = firing.iter().any(|own| !own.is_empty());
        let elements = || setup.acquisition.elements.iter().filter(|_| is_needed);
        let focused: Vec<_> =
            waves().enumerate().filter_map(|(at, wave)| Some((at, wave.focus()?))).collect();
        Self {
            setup,
            elements: [0, 1, 2].map(|axis| in_lanes(elements().map(|element| element[axis]))),
            firing,
            unfocused: waves()
                .enumerate()
                .filter(|(_, wave)| wave.focus().is_none())
                .map(|(at, _)| at)
                .collect(),
            beams: beams.min(focused.len()),
            focused,
        }
    }

    /// The transmits that each pixel sums.
    pub fn terms(&self) -> usize {
        self.unfocused.len() + self.beams
    }

    /// Whether pixels sum only some of the transmits.
    pub fn is_sparse(&self) -> bool {
        self.beams < self.focused.len()
    }

    /// The speed of sound times the moment at which a transmit reaches a pixel.
    #[inline(always)]
    fn path(&self, transmit: usize, pixel: Vector, distances: &[Lanes]) -> f64 {
        let beyond = |focus: Focus| dot(focus.direction, minus(pixel, focus.point));
        let (path, lead) = match self.setup.acquisition.transmits[transmit].wave {
            Wave::Plane { direction, lead } => (dot(direction, pixel), lead),
            Wave::Spherical { source, lead } if source[2] < 0.0 => {
                (through(source, pixel) - length(source), lead)
            }
            Wave::Spherical { source, lead } => (through(source, pixel) + length(source), lead),
            Wave::Focused { focus, lead } => {
                let is_near = (pixel[2] - focus.point[2]).abs() < FOCAL_ZONE;
                (
                    length(focus.point)
                        + if is_near { beyond(focus) } else { through(focus.point, pixel) },
                    lead,
                )
            }
            Wave::Photoacoustic { lead } => (0.0, lead),
            Wave::Fired { focus, .. } => {
                // Behind the focus, the front is that of the last element to arrive.
                let sign = if focus.is_some_and(|focus| beyond(focus) >= 0.0) { -1.0 } else { 1.0 };
                (extreme(&self.firing[transmit], distances, sign), 0.0)
            }
        };
        path - lead * self.setup.sound_speed
    }

    #[inline(always)]
    fn find_nearest(&self, pixel: Vector, nearest: &mut Vec<(f64, usize)>) {
        nearest.clear();
        for &(transmit, Focus { point, direction }) in &self.focused {
            let away = minus(pixel, point);
            let across = along(away, direction, -dot(away, direction));
            let square = dot(across, across);
            // The earlier transmit wins a tie.
            if nearest.len() < self.beams || square < nearest[self.beams - 1].0 {
                nearest.truncate(self.beams - 1);
                nearest.insert(nearest.partition_point(|own| own.0 <= square), (square, transmit));
            }
        }
    }

    /// Fills `scratch.terms`, in the order of the transmits.
    #[inline(always)]
    pub fn at(&self, pixel: Vector, scratch: &mut Scratch) {
        let Scratch { distances, nearest, terms } = scratch;
        let [x, y, z] = &self.elements;
        distances.resize(x.len(), [0.0; LANES]);
        for (out, ((x, y), z)) in distances.iter_mut().zip(x.iter().zip(y).zip(z)) {
            for lane in 0..LANES {
                out[lane] = length(minus(pixel, [x[lane], y[lane], z[lane]]));
            }
        }
        terms.clear();
        if self.is_sparse() {
            self.find_nearest(pixel, nearest);
            let chosen = self.unfocused.iter().copied().chain(nearest.iter().map(|own| own.1));
            terms.extend(chosen.map(|transmit| (transmit, 0.0)));
            terms.sort_unstable_by_key(|term| term.0);
        } else {
            terms.extend((0..self.terms()).map(|transmit| (transmit, 0.0)));
        }
        for (transmit, offset) in terms {
            let own = &self.setup.acquisition.transmits[*transmit];
            let time = self.path(*transmit, pixel, distances) / self.setup.sound_speed;
            *offset = (time + own.delay.unwrap_or(0.0) - own.t0) * self.setup.fs;
        }
    }
}
