//! USTB's Ultrasound File Format.

use std::collections::VecDeque;

use wcflow_core::prelude::*;
use wcflow_io::hdf5::Value;

use super::description::{Acquisition, Focus, Transmit, Wave};
use super::members::{Group, Members};
use super::recording::{Format, Recording};
use super::samples::{Records, Samples};
use super::vector::{Vector, length, minus, span, steered, unit};

/// The search for acquisitions ends after so many groups, since links may form a circle.
const MAX_GROUPS: usize = 1 << 14;
const MAX_DEPTH: usize = 16;

/// The groups that hold channel data.
pub fn find<'a>(root: &Group<'a>) -> Result<Vec<Group<'a>>> {
    let mut found = Vec::new();
    let mut queue = VecDeque::from([(root.clone(), 0)]);
    for _ in 0..MAX_GROUPS {
        let Some((group, depth)) = queue.pop_front() else { break };
        let class = group.file.attribute(&group.path(""), "class").ok().flatten();
        if class.and_then(Value::into_text).as_deref() == Some("uff.channel_data") {
            found.push(group);
        } else if depth < MAX_DEPTH {
            let inner = group.names()?.into_iter().filter(|name| !group.has_dataset(name));
            queue.extend(
                inner.take(MAX_GROUPS - queue.len()).map(|name| (group.group(&name), depth + 1)),
            );
        }
    }
    Ok(found)
}

/// A `uff.point`.
struct Point {
    distance: f64,
    direction: Vector,
}

impl Point {
    fn read(group: &Group) -> Result<Self> {
        let angle = |name| anyhow::Ok(group.scalar(name)?.unwrap_or(0.0));
        let distance = group.optional("distance")?.map_or(Ok(0.0), |own| own.only())?;
        Ok(Self { distance, direction: steered(angle("azimuth")?, angle("elevation")?) })
    }

    fn position(&self) -> Vector {
        self.direction.map(|x| x * self.distance)
    }
}

/// A wave, and the origin of its beam.
fn wave(group: &Group) -> Result<(Wave, Vector)> {
    let lead = group.scalar("delay")?.unwrap_or(0.0);
    let front = group.scalar("wavefront")?.unwrap_or(1.0);
    ensure!(
        [0.0, 1.0, 2.0].contains(&front),
        "{:?}: {} is {front}; expected 0, 1 or 2",
        group.file.path(),
        group.path("wavefront")
    );
    if front == 2.0 {
        return Ok((Wave::Photoacoustic { lead }, [0.0; 3]));
    }
    ensure!(group.has("source"), group.lacks("source"));
    let source = Point::read(&group.group("source"))?;
    let origin = Point::read(&group.group("origin"))?.position();
    if front == 0.0 || source.distance.is_infinite() {
        group.group("source").optional("azimuth")?.map(|own| own.steering()).transpose()?;
        return Ok((Wave::Plane { direction: source.direction, lead }, origin));
    }
    let mut point = source.position();
    // In float32, a right angle would put an element just behind the probe or before it.
    if point[2].abs() < 1e-6 * length(point) {
        point[2] = 0.0;
    }
    let wave = match point[2] > 0.0 {
        true => {
            Wave::Focused { focus: Focus { point, direction: unit(minus(point, origin)) }, lead }
        }
        false => Wave::Spherical { source: point, lead },
    };
    Ok((wave, origin))
}

fn waves(sequence: &Group) -> Result<Vec<Wave>> {
    let number = |name: &str| name.rsplit_once('_')?.1.parse::<u64>().ok();
    let mut numbered: Vec<_> =
        sequence.names()?.into_iter().filter_map(|name| Some((number(&name)?, name))).collect();
    numbered.sort();
    let mut groups: Vec<_> = numbered.iter().map(|(_, name)| sequence.group(name)).collect();
    if groups.is_empty() {
        groups.push(sequence.clone());
    }
    let (mut waves, origins): (Vec<_>, Vec<_>) = groups.iter().map(wave).collect::<Result<_>>()?;

    // Many files of linear scans leave every origin at 0, although their beams are parallel.
    let foci: Vec<_> = waves.iter().filter_map(|wave| Some(wave.focus()?.point)).collect();
    if origins.iter().all(|&origin| origin == [0.0; 3]) && foci.len() > 1 && span(&foci, 2) <= 1e-6
    {
        for wave in &mut waves {
            if let Wave::Focused { focus, .. } = wave {
                focus.direction = super::vector::AHEAD;
            }
        }
    }
    Ok(waves)
}

pub fn read(group: &Group) -> Result<Recording> {
    ensure!(group.has("sequence"), group.lacks("sequence"));
    let waves = waves(&group.group("sequence"))?;
    let samples = match group.has("data/real") {
        true => {
            let imaginary = group.numbers("data/imag")?;
            Records::new(group.numbers("data/real")?, Some(imaginary), waves.len())?
        }
        false => Records::new(group.numbers("data")?, None, waves.len())?,
    };
    let geometry = group.required("probe/geometry")?.finite()?.columns::<5>(3)?;
    let elements = geometry.iter().map(|&[x, y, z, ..]| [x, y, z]).collect();
    let normals = geometry.iter().map(|&[.., theta, phi]| steered(theta, phi)).collect();
    let t0 = group.required("initial_time")?.scalar()?;
    let rate = group.if_known("PRF")?.or(group.if_known("prf")?);
    let frame_rate = rate.map(|rate| rate / waves.len() as f64);
    let transmits = waves.into_iter().map(|wave| Transmit { wave, t0, delay: Some(0.0) }).collect();
    let fs = group.required("sampling_frequency")?.positive()?;
    let is_complex = samples.dtype().is_complex();
    let acquisition = Acquisition {
        fc: group.if_known(if is_complex {
            "modulation_frequency"
        } else {
            "pulse/center_frequency"
        })?,
        sound_speed: group.if_known("sound_speed")?,
        frame_rate,
        mixing_time: t0,
        ..Acquisition::new(elements, normals, transmits, fs)
    };
    Ok(Recording::new(Format::Uff, acquisition, samples))
}
