//! What a recording says of its probe and its transmits. Units are SI.

use serde::Serialize;
use wcflow_core::prelude::*;

use super::vector::Vector;

/// Everything about a recording but its samples.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Acquisition {
    /// Where each channel's element is.
    pub elements: Vec<Vector>,
    /// The unit vector that each element faces along.
    pub normals: Vec<Vector>,
    /// The transmits of one frame.
    pub transmits: Vec<Transmit>,
    /// The sampling rate.
    pub fs: f64,
    /// The carrier frequency.
    pub fc: Option<f64>,
    /// The speed of sound.
    pub sound_speed: Option<f64>,
    /// Frames a second.
    pub frame_rate: Option<f64>,
    /// The band of real samples that is kept, in per cent of `fc`.
    pub bandwidth: Option<f64>,
    /// For complex samples, the time of sample 0 on the clock that they were mixed down by.
    #[serde(default)]
    pub mixing_time: f64,
}

/// One shot.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Transmit {
    /// When it reaches each point.
    pub wave: Wave,
    /// The time of sample 0.
    pub t0: f64,
    /// Added to each travel time: the pulse's time to its peak, and a lens. By default 0.
    #[serde(default = "no_delay")]
    pub delay: Option<f64>,
}

fn no_delay() -> Option<f64> {
    Some(0.0)
}

/// Where a beam converges.
#[derive(Clone, Copy, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Focus {
    /// The point.
    pub point: Vector,
    /// The unit vector along the beam's axis.
    pub direction: Vector,
}

/// The shape of a transmit. Unless it is `Fired`, time 0 is when it passes the origin, plus `lead`.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Wave {
    /// It travels along a unit vector.
    Plane { direction: Vector, lead: f64 },
    /// It spreads from a point behind the probe or on it.
    Spherical { source: Vector, lead: f64 },
    /// It converges and then spreads.
    Focused { focus: Focus, lead: f64 },
    /// It is everywhere at once.
    Photoacoustic { lead: f64 },
    /// Each element fires after its delay, or else not at all.
    Fired { delays: Vec<Option<f64>>, focus: Option<Focus> },
}

impl Wave {
    /// Its focus, if it has one.
    pub fn focus(&self) -> Option<Focus> {
        match *self {
            Self::Focused { focus, .. } => Some(focus),
            Self::Fired { focus, .. } => focus,
            _ => None,
        }
    }
}

impl Acquisition {
    /// One that has only what every recording must.
    pub(super) fn new(
        elements: Vec<Vector>,
        normals: Vec<Vector>,
        transmits: Vec<Transmit>,
        fs: f64,
    ) -> Self {
        Self {
            elements,
            normals,
            transmits,
            fs,
            fc: None,
            sound_speed: None,
            frame_rate: None,
            bandwidth: None,
            mixing_time: 0.0,
        }
    }

    /// Refuses one that does not fit records of these transmits and channels.
    pub(super) fn check(&self, transmits: usize, channels: usize) -> Result<()> {
        for (what, count, want, unit) in [
            ("elements", self.elements.len(), channels, "channels"),
            ("normals", self.normals.len(), channels, "channels"),
            ("transmits", self.transmits.len(), transmits, "in a frame"),
        ] {
            ensure!(count == want, "it describes {count} {what}, but its data have {want} {unit}");
        }
        for (index, transmit) in self.transmits.iter().enumerate() {
            if let Wave::Fired { delays, .. } = &transmit.wave {
                let count = delays.len();
                ensure!(
                    count == channels,
                    "transmit {index} has {count} delays; expected {channels}"
                );
            }
        }
        Ok(())
    }
}
