//! The files of the PICMUS challenge: one frame of plane waves.

use wcflow_core::prelude::*;

use super::description::{Acquisition, Transmit, Wave};
use super::members::{Group, Members};
use super::recording::{Format, Recording};
use super::samples::Records;
use super::vector::{AHEAD, steered};

pub const GROUP: &str = "US/US_DATASET0000";

pub fn read(group: &Group) -> Result<Recording> {
    let angles = group.required("angles")?.steering()?.values;
    let elements = group.required("probe_geometry")?.finite()?.columns::<3>(3)?;
    let t0 = group.required("initial_time")?.scalar()?;
    let fs = group.required("sampling_frequency")?.positive()?;
    // Real data have no carrier, and an imaginary part of zeros.
    let fc = group.if_known("modulation_frequency")?;
    let imaginary = fc.map(|_| group.numbers("data/imag")).transpose()?;
    let samples = Records::new(group.numbers("data/real")?, imaginary, angles.len())?;
    let transmit = |&angle: &f64| Transmit {
        wave: Wave::Plane { direction: steered(angle, 0.0), lead: 0.0 },
        t0,
        delay: Some(0.0),
    };
    let normals = vec![AHEAD; elements.len()];
    let acquisition = Acquisition {
        fc,
        sound_speed: group.if_known("sound_speed")?,
        mixing_time: t0,
        ..Acquisition::new(elements, normals, angles.iter().map(transmit).collect(), fs)
    };
    Ok(Recording::new(Format::Picmus, acquisition, samples))
}
