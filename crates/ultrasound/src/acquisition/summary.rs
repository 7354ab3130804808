//! Describes a file's recordings in words.

use std::collections::BTreeMap;
use std::path::Path;

use wcflow_core::prelude::*;
use wcflow_io::{Signature, hdf5};

use super::description::Wave;
use super::recording::{Choice, Recording, groups};
use super::vector::{AHEAD, dot, span};

/// One fact a row: its name and its value.
type Rows = Vec<[String; 2]>;

fn probe(recording: &Recording) -> String {
    let elements = &recording.acquisition.elements;
    let [width, height] = [0, 1].map(|axis| 1e3 * span(elements, axis));
    let is_flat =
        recording.acquisition.normals.iter().all(|&normal| dot(normal, AHEAD) > 1.0 - 1e-6);
    let count = elements.len();
    match () {
        _ if height > 1e-3 => {
            format!("{count} elements in a matrix, over {width:.1} by {height:.1} mm")
        }
        _ if is_flat => format!("{count} elements in a line, over {width:.1} mm"),
        _ => format!("{count} elements on a curve, over {width:.1} mm"),
    }
}

fn transmits(recording: &Recording) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for transmit in &recording.acquisition.transmits {
        let kind = match transmit.wave {
            Wave::Plane { .. } => "plane",
            Wave::Spherical { .. } => "diverging",
            Wave::Photoacoustic { .. } => "photoacoustic",
            Wave::Fired { focus: None, .. } => "unfocused",
            Wave::Focused { .. } | Wave::Fired { .. } => "focused",
        };
        *counts.entry(kind).or_default() += 1;
    }
    Vec::from_iter(counts.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ")
}

fn rows(recording: &Recording) -> Rows {
    let own = &recording.acquisition;
    let known = |value: Option<f64>, scale: f64, unit: &str| {
        value.map_or("not given".into(), |value| format!("{} {unit}", (value / scale) as f32))
    };
    let kind = if recording.dtype().is_complex() { "IQ" } else { "RF" };
    let rows = [
        ("format", recording.format.name().into()),
        ("probe", probe(recording)),
        ("frames", recording.frames.len().to_string()),
        ("transmits", transmits(recording)),
        ("samples", format!("{} of {kind}", recording.frame_shape()[2])),
        ("fs", known(Some(own.fs), 1e6, "MHz")),
        ("fc", known(own.fc, 1e6, "MHz")),
        ("sound_speed", known(own.sound_speed, 1.0, "m/s")),
        ("frame_rate", known(own.frame_rate, 1.0, "Hz")),
    ];
    rows.map(|(name, value)| [name.into(), value]).into()
}

/// A table for each recording in a file; none for a file of another kind. What cannot be read is
/// said in the table.
pub fn summary(path: &Path, cx: &Context) -> Result<Vec<Rows>> {
    let mut datasets = vec![None];
    match Signature::of(path, cx)? {
        Signature::Mat5 | Signature::Mat73 => {}
        Signature::Hdf5 => {
            let file = hdf5::File::open(path, cx)?;
            let found = groups(&file, cx).map_or(Vec::new(), |(_, groups)| groups);
            let name =
                |name: &str| (found.len() > 1).then(|| name.trim_start_matches('/').to_string());
            datasets = found.iter().map(|group| name(&group.name)).collect();
        }
        _ => datasets.clear(),
    }
    let table = |dataset: Option<String>| {
        let mut table = Rows::from_iter(dataset.clone().map(|name| ["dataset".into(), name]));
        match Recording::find(path, &Choice { dataset, ..Choice::default() }, None, cx)
            .transpose()?
        {
            Ok(recording) => table.extend(rows(&recording)),
            Err(error) => table.push(["cannot beamform".into(), format!("{error:#}")]),
        }
        Some(table)
    };
    Ok(datasets.into_iter().filter_map(table).collect())
}
