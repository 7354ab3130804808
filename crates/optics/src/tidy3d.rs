//! Reads a field set from the HDF5 file of tidy3d's mode or field data.

use serde_json::Value;
use wcflow_core::c64;
use wcflow_core::prelude::*;

use crate::field_set::*;
use crate::saved::Saved;

const VALUES: &str = "__xarray_dataarray_variable__";

fn list<T: Real>(file: &Saved, name: &str, cx: &Context) -> Result<Vec<T>> {
    numbers(name, file.read(name, cx)?, cx)
}

/// The list of numbers at a dotted path. Infinity is written as a string.
fn member(json: &Value, path: &str) -> Result<Vec<f64>> {
    let value = path.split('.').fold(json, |value, key| &value[key]);
    let number =
        |x: &Value| x.as_f64().or_else(|| x.as_str()?.parse().ok().filter(|x: &f64| !x.is_nan()));
    let list = value.as_array().and_then(|items| items.iter().map(number).collect());
    list.with_context(|| format!("{path} is missing or not a list of numbers"))
}

fn triple(json: &Value, path: &str) -> Result<[f64; 3]> {
    member(json, path)?.try_into().map_err(|all| anyhow!("{path} is {all:?}; expected 3 numbers"))
}

/// The samples at `wanted`, from those of the upper half. `parity` is the mirror image's sign.
fn unfold(stored: &[f64], wanted: &[f64], centre: f64, parity: f64) -> Vec<Sample> {
    let sample = |&position: &f64| {
        let (at, sign) =
            if position >= centre { (position, 1.0) } else { (2.0 * centre - position, parity) };
        let above = stored.partition_point(|&p| p < at).min(stored.len() - 1);
        let below = above.saturating_sub(1);
        Sample {
            position,
            index: if at - stored[below] < stored[above] - at { below } else { above },
            sign,
        }
    };
    wanted.iter().map(sample).collect()
}

fn correction(file: &Saved, name: &str, shape: [usize; 2], cx: &Context) -> Result<Vec<c64>> {
    let value = &file.json[name];
    if !value.is_string() {
        let factor = match value {
            Value::Null => Some(c64::from(1.0)),
            Value::Number(real) => real.as_f64().map(c64::from),
            _ => {
                value["real"].as_f64().zip(value["imag"].as_f64()).map(|(re, im)| c64::new(re, im))
            }
        };
        return Ok(vec![
            factor.with_context(|| format!("{name} is {value}; expected a number or an array"))?,
        ]);
    }
    let mut factors = file.read(&format!("{name}/{VALUES}"), cx)?.cast(DType::C64, cx)?;
    if let [count] = *factors.shape() {
        factors = factors.reshape(&[count, 1])?;
    }
    Ok(factors.broadcast(&shape, cx).with_context(|| name.to_string())?.as_slice()?.to_vec())
}

pub(crate) fn read(file: &Saved, cx: &Context) -> Result<FieldSet> {
    let json = &file.json;
    let monitor = &json["monitor"];
    let size = triple(json, "monitor.size")?;
    let centre = triple(json, "monitor.center")?;
    let [normal] = (0..3).filter(|&axis| size[axis] == 0.0).collect::<Vec<_>>()[..] else {
        bail!("monitor.size is {size:?}; expected a plane, with exactly one zero");
    };
    let names = component_names(normal);
    if let Some(name) = names.iter().find(|&name| json[name].is_null()) {
        bail!("the tangential component {name} is not stored");
    }
    let staggered = monitor["colocate"] == false;
    let asks_for_yee = staggered && monitor["use_colocated_integration"] != true;
    let downsampled = member(json, "monitor.interval_space")
        .is_ok_and(|steps| steps.iter().any(|&step| step > 1.0));
    let symmetry = if json["symmetry"].is_null() { [0.0; 3] } else { triple(json, "symmetry")? };
    let mirrors = if symmetry == [0.0; 3] { [0.0; 3] } else { triple(json, "symmetry_center")? };
    ensure!(
        !downsampled || symmetry == [0.0; 3],
        "monitor.interval_space is {}; expected no down-sampling together with a symmetry",
        monitor["interval_space"]
    );
    let grid = |axis: usize| {
        let name = format!("grid_expanded.boundaries.{}", LETTERS[axis]);
        let boundaries = member(json, &name)?;
        ensure!(boundaries.len() >= 2, "{name} is {boundaries:?}; expected at least 2 values");
        if boundaries.len() > 2 {
            require_increasing(&name, &boundaries)?;
        }
        Ok(boundaries)
    };

    let frequencies = list(file, &format!("{}/{FREQUENCY}", names[0]), cx)?;
    let labels = format!("{}/{MODE}", names[0]);
    let modes: Option<Vec<i64>> =
        if file.has(&labels) { Some(list(file, &labels, cx)?) } else { None };
    let coordinates = |name: &str, axis: usize| {
        let name = format!("{name}/{}", LETTERS[axis]);
        let stored = list(file, &name, cx)?;
        ensure!(!stored.is_empty(), "{name} is empty; expected coordinates");
        require_increasing(&name, &stored).map(|()| stored)
    };
    let mut dims: [Vec<Dim>; 4] = Default::default();
    let mut stored = <[[Vec<f64>; 3]; 4]>::default();
    let mut arrays = Vec::new();
    for ((name, dims), stored) in names.iter().zip(&mut dims).zip(&mut stored) {
        for (axis, letter) in LETTERS.into_iter().enumerate() {
            if axis != normal {
                stored[axis] = coordinates(name, axis)?;
            }
            dims.push(Dim::new(letter, stored[axis].len().max(1)));
        }
        dims.push(Dim::new(FREQUENCY, frequencies.len()));
        dims.extend(modes.as_ref().map(|modes| Dim::new(MODE, modes.len())));
        let array = file.map(&format!("{name}/{VALUES}"), cx)?;
        let want = Vec::from_iter(dims.iter().map(|dim| dim.len));
        ensure!(
            array.shape() == want,
            "{name} has shape {:?}; expected {want:?}, as its coordinates say",
            array.shape()
        );
        ensure!(!want.contains(&0), "{name} has shape {want:?}; expected no empty axis");
        arrays.push(array.into());
    }

    let parity = |c: usize, axis: usize| {
        symmetry[axis] * if (tangential(normal)[c % 2] == axis) == (c < 2) { -1.0 } else { 1.0 }
    };
    let behind_mirror = symmetry[normal] != 0.0 && grid(normal)?[0] < mirrors[normal];
    let along = |index: usize| {
        let axis = tangential(normal)[index];
        let mut samples = <[Vec<Sample>; 4]>::default();
        let boundaries = grid(axis)?;
        for (c, samples) in samples.iter_mut().enumerate() {
            let stored = &stored[c][axis];
            let wanted = positions(&boundaries, staggered && is_centred(c, index));
            *samples = match symmetry[axis] {
                0.0 => Sample::as_stored(stored),
                _ => unfold(stored, &wanted, mirrors[axis], parity(c, axis)),
            };
            ensure!(
                downsampled || samples.len() == wanted.len(),
                "{} has {} samples along {}; expected {}, one per cell of grid_expanded",
                names[c],
                samples.len(),
                LETTERS[axis],
                wanted.len()
            );
            if behind_mirror && index == 0 {
                samples.iter_mut().for_each(|sample| sample.sign *= parity(c, normal));
            }
        }
        let window = [centre[axis] - size[axis] / 2.0, centre[axis] + size[axis] / 2.0];
        Ok(Axis { boundaries, window, samples })
    };
    let shape = [frequencies.len(), modes.as_ref().map_or(1, Vec::len)];
    let factors = |name| correction(file, name, shape, cx);
    let description = Description {
        path: file.file.path().into(),
        normal,
        dims,
        reversed: [false; 4],
        frequencies,
        modes,
        axes: [along(0)?, along(1)?],
        staggered,
        asks_for_yee,
        downsampled,
        corrections: [factors("grid_primal_correction")?, factors("grid_dual_correction")?],
    };
    FieldSet::new(description, arrays, cx)
}
