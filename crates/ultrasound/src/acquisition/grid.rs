//! The pixels of an image.

use std::f64::consts::TAU;

use wcflow_core::prelude::*;

use super::source::Setup;
use super::vector::{Vector, extent, span};

/// `[first, last, count]`, with both ends.
type Axis = (f64, f64, usize);

/// `x` and `z`, with `y` for a volume; or `r` and `angle` for a sector.
#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Grid {
    /// Along the probe: `[first, last, count]`.
    x: Option<Axis>,
    /// Across it.
    y: Option<Axis>,
    /// Into the body.
    z: Option<Axis>,
    /// The distance from the apex.
    r: Option<Axis>,
    /// From +z towards +x.
    angle: Option<Axis>,
    /// The apex's z; by default 0.
    apex: Option<f64>,
}

/// A grid's coordinates.
pub struct Pixels {
    /// By name, from the slowest axis of the image to the fastest.
    pub axes: Vec<(&'static str, Vec<f64>)>,
    /// Set for a sector.
    pub apex: Option<f64>,
}

impl Grid {
    /// All that the records reach, under the probe, at half a wavelength.
    pub fn of_recording(setup: &Setup) -> Self {
        let elements = &setup.acquisition.elements;
        let axis = |[first, last]: [f64; 2]| {
            let steps = (last - first) * 2.0 * setup.fc / setup.sound_speed;
            Some((first, last, (steps as usize).saturating_add(1)))
        };
        let starts = || setup.acquisition.transmits.iter().map(|transmit| transmit.t0);
        let earliest = starts().fold(f64::INFINITY, f64::min);
        let latest =
            starts().fold(f64::NEG_INFINITY, f64::max) + (setup.samples - 1) as f64 / setup.fs;
        let top = extent(elements, 2)[1].max(setup.sound_speed * earliest / 2.0);
        Self {
            x: axis(extent(elements, 0)),
            y: axis(extent(elements, 1)).filter(|_| span(elements, 1) > 1e-6),
            z: axis([top, setup.sound_speed * latest / 2.0]),
            ..Self::default()
        }
    }

    fn axes(&self) -> Result<Vec<(&'static str, Axis)>> {
        Ok(match *self {
            Self { x: Some(x), y, z: Some(z), r: None, angle: None, apex: None } => {
                [Some(("z", z)), y.map(|y| ("y", y)), Some(("x", x))]
                    .into_iter()
                    .flatten()
                    .collect()
            }
            Self { x: None, y: None, z: None, r: Some(r), angle: Some(angle), .. } => {
                vec![("r", r), ("angle", angle)]
            }
            _ => bail!(
                "grid must have x and z, with y for a volume; or r and angle, with or without apex"
            ),
        })
    }

    pub fn check(&self) -> Result<()> {
        /// An image of so many needs 16 GiB for one frame.
        const MAX_PIXELS: f64 = 2e9;
        let axes = self.axes()?;
        for &(name, (first, last, count)) in &axes {
            ensure!(count > 0, "grid.{name} has a count of 0; expected 1 or more");
            ensure!(
                name != "angle" || first.abs().max(last.abs()) <= TAU,
                "grid.angle is from {first} to {last}, beyond a whole turn; expected radians, not degrees"
            );
        }
        let counts: Vec<_> = axes.iter().map(|&(_, (.., count))| count).collect();
        let pixels: f64 = counts.iter().map(|&count| count as f64).product();
        ensure!(
            pixels <= MAX_PIXELS,
            "the grid would have {counts:?} pixels; give a smaller one with the argument grid"
        );
        Ok(())
    }

    pub fn pixels(&self) -> Result<Pixels> {
        self.check()?;
        let coordinates = |(name, (first, last, count)): (&'static str, Axis)| {
            let at =
                |index: usize| first + (last - first) * index as f64 / (count.max(2) - 1) as f64;
            (name, (0..count).map(at).collect())
        };
        let apex = self.r.map(|_| self.apex.unwrap_or(0.0));
        Ok(Pixels { axes: self.axes()?.into_iter().map(coordinates).collect(), apex })
    }
}

impl Pixels {
    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|(_, values)| values.len()).collect()
    }

    /// The position of a pixel, counted in row-major order.
    pub fn at(&self, mut index: usize) -> Vector {
        // From the fastest axis.
        let mut own = [0.0; 3];
        for (own, (_, values)) in own.iter_mut().zip(self.axes.iter().rev()) {
            *own = values[index % values.len()];
            index /= values.len();
        }
        match (self.apex, own) {
            (Some(apex), [angle, r, _]) => [r * angle.sin(), 0.0, apex + r * angle.cos()],
            (None, [x, z, _]) if self.axes.len() == 2 => [x, 0.0, z],
            (None, point) => point,
        }
    }
}
