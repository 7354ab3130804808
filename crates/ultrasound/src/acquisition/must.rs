//! MAT files in the manner of MUST: `RF` or `IQ`, and the struct `param`.

use wcflow_core::prelude::*;
use wcflow_io::mat::MatFile;

use super::description::{Acquisition, Transmit, Wave};
use super::members::Members;
use super::recording::{Format, Recording};
use super::samples::{Records, Samples};
use super::structs::{Struct, Structs};
use super::vector::{AHEAD, Vector, steered};

/// MUST's own default.
const SOUND_SPEED: f64 = 1540.0;

pub fn is_in(file: &MatFile) -> bool {
    file.has("param") || file.has("RF") || file.has("IQ")
}

/// The elements and their normals.
fn probe(param: Struct, channels: usize) -> Result<(Vec<Vector>, Vec<Vector>)> {
    if let Some(matrix) = param.optional("elements")? {
        let matrix = matrix.finite()?;
        let [_, len @ (2 | 3)] = matrix.shape[..] else {
            bail!("{} is not 2 or 3 rows of x, y and z", matrix.label);
        };
        let element = |own: &[f64]| ([0, 1, 2].map(|axis| *own.get(axis).unwrap_or(&0.0)), AHEAD);
        return Ok(matrix.values.chunks(len).map(element).unzip());
    }
    let pitch = param.required("pitch")?.positive()?;
    let radius = param.optional("radius")?.filter(|own| own.values.iter().any(|x| x.is_finite()));
    let radius = radius.map(|own| own.positive()).transpose()?;
    ensure!(
        radius.is_none_or(|radius| pitch <= 2.0 * radius),
        "param.radius is {}, less than half of the pitch; expected metres",
        radius.unwrap_or_default()
    );
    let middle = (channels as f64 - 1.0) / 2.0;
    let element = |index: usize| {
        let steps = index as f64 - middle;
        let Some(radius) = radius else { return ([steps * pitch, 0.0, 0.0], AHEAD) };
        let step = 2.0 * (pitch / 2.0 / radius).asin();
        let angle = steps * step;
        // z is 0 on the chord between the outermost elements.
        let depth = radius * (angle.cos() - (middle * step).cos());
        ([radius * angle.sin(), 0.0, depth], steered(angle, 0.0))
    };
    Ok((0..channels).map(element).unzip())
}

pub fn read(file: &MatFile, cx: &Context) -> Result<Recording> {
    let mut data = None;
    for name in ["IQ", "RF"] {
        if let Some(value) = file.variable(name)?
            && !value.is_empty()?
        {
            data = Some((name, value));
        }
    }
    let (name, data) = data.with_context(|| format!("{:?} has neither RF nor IQ", file.path()))?;
    let data = data.numbers()?;
    ensure!(name == "RF" || data.dtype().is_complex(), "{data} is real; expected complex numbers");
    let param = Structs::variable(file, "param", cx)?;
    let param = param.at(0);

    let firing = param.required("TXdelay")?;
    // MATLAB's rows are stored as columns.
    let count = match firing.shape[..] {
        [channels, transmits] if channels > 1 => transmits,
        [_] | [1, _] => 1,
        _ => bail!("{} is not a vector or a row for each transmit", firing.label),
    };
    let samples = Records::new(data, None, count)?;
    let channels = samples.extents().channels;
    let given = firing.values.len() / count;
    ensure!(
        given == channels,
        "{} is for {given} elements, but {name} has {channels} channels",
        firing.label
    );
    let t0 = param.scalar("t0")?.unwrap_or(0.0);
    let transmit = |index: usize| {
        let own = firing.values[index..].iter().step_by(count);
        let delays = own.map(|&delay| Some(delay).filter(|delay| delay.is_finite())).collect();
        Transmit { wave: Wave::Fired { delays, focus: None }, t0, delay: Some(0.0) }
    };
    let (elements, normals) = probe(param, channels)?;
    let fs = param.required("fs")?.positive()?;
    let rate = param.if_known("PRF")?.or(param.if_known("PRP")?.map(f64::recip));
    let acquisition = Acquisition {
        fc: param.if_known("fc")?,
        sound_speed: Some(param.if_known("c")?.unwrap_or(SOUND_SPEED)),
        frame_rate: rate.map(|rate| rate / count as f64),
        bandwidth: param.if_known("bandwidth")?,
        mixing_time: t0,
        ..Acquisition::new(elements, normals, (0..count).map(transmit).collect(), fs)
    };
    Ok(Recording::new(Format::Must, acquisition, samples))
}
