//! Reads a field set from plain NumPy arrays.

use wcflow_core::prelude::*;
use wcflow_io::ArrayFile;

use crate::field_set::*;

fn list<T: Real>(file: &ArrayFile, name: &str, cx: &Context) -> Result<Vec<T>> {
    let array = file.read(name, cx)?;
    ensure!(array.shape().len() <= 1, "{name} has shape {:?}; expected one axis", array.shape());
    numbers(name, array, cx)
}

fn axis(
    file: &ArrayFile,
    name: &str,
    index: usize,
    staggered: bool,
    window: [f64; 2],
    cx: &Context,
) -> Result<Axis> {
    let name = if staggered { format!("{name}_edges") } else { name.into() };
    let mut boundaries = list(file, &name, cx)?;
    require_increasing(&name, &boundaries)?;
    let count = boundaries.len();
    let min = 1 + usize::from(staggered);
    ensure!(count >= min, "{name} has {count} values; expected at least {min}");
    if !staggered {
        boundaries.push(f64::MAX);
    }
    let samples = std::array::from_fn(|c| {
        Sample::as_stored(&positions(&boundaries, staggered && is_centred(c, index)))
    });
    Ok(Axis { boundaries, window, samples })
}

fn windows(file: &ArrayFile, cx: &Context) -> Result<[[f64; 2]; 2]> {
    if !file.has("window") {
        return Ok([[f64::NEG_INFINITY, f64::INFINITY]; 2]);
    }
    let array = file.read("window", cx)?;
    ensure!(array.shape() == [2, 2], "window has shape {:?}; expected [2, 2]", array.shape());
    let w: Vec<f64> = numbers("window", array, cx)?;
    ensure!(
        w[0] <= w[1] && w[2] <= w[3],
        "window is {w:?}; expected each low end before its high end"
    );
    Ok([[w[0], w[1]], [w[2], w[3]]])
}

pub(crate) fn read(file: &ArrayFile, cx: &Context) -> Result<FieldSet> {
    let normal = if file.has("normal") { list(file, "normal", cx)? } else { vec![2.0] };
    let [normal @ (0.0 | 1.0 | 2.0)] = normal[..] else {
        bail!("normal is {normal:?}; expected 0, 1 or 2")
    };
    let normal = normal as usize;
    let [u, v] = tangential(normal).map(|a| LETTERS[a]);
    let [window_u, window_v] = windows(file, cx)?;
    let staggered = [u, v].iter().any(|name| file.has(&format!("{name}_edges")));
    let axes =
        [axis(file, u, 0, staggered, window_u, cx)?, axis(file, v, 1, staggered, window_v, cx)?];
    let frequencies = list(file, FREQUENCY, cx)?;
    let names = component_names(normal);

    let stored = cx.collect(&names, |name| file.read_as_stored(name, cx));
    let (arrays, reversed): (Vec<_>, Vec<_>) = stored.into_iter().collect::<Result<_>>()?;
    let shape_of = |c: usize| -> Vec<_> {
        let lengths = arrays[c].shape().iter().copied();
        if reversed[c] { lengths.rev().collect() } else { lengths.collect() }
    };
    let shape = shape_of(0);
    let first = &names[0];
    if let Some(c) = (1..4).find(|&c| shape_of(c) != shape) {
        bail!("{} has shape {:?}; expected {shape:?}, as {first} has", names[c], shape_of(c));
    }
    let dims = match shape.len() {
        _ if file.has("dims") => file.read_strings("dims", cx)?,
        3 => [FREQUENCY, u, v].map(String::from).into(),
        4 => [FREQUENCY, MODE, u, v].map(String::from).into(),
        _ => bail!("{first} has shape {shape:?}; expected 3 or 4 axes, or their names in dims"),
    };
    ensure!(
        dims.len() == shape.len(),
        "dims is {dims:?}; expected a name for each axis of {first}, of shape {shape:?}"
    );
    ensure!(
        (0..dims.len()).all(|i| !dims[..i].contains(&dims[i])),
        "dims is {dims:?}; expected no name twice"
    );
    let length = |name: &str| dims.iter().position(|dim| dim == name).map(|at| shape[at]);
    let modes = match length(MODE) {
        Some(_) if file.has(MODE) => Some(list(file, MODE, cx)?),
        count => count.map(|count| (0..count.min(arrays[0].size()) as i64).collect()),
    };
    ensure!(!shape.contains(&0), "{first} has shape {shape:?}; expected no empty axis");
    let counts = [
        (FREQUENCY, frequencies.len()),
        (u, axes[0].samples[0].len()),
        (v, axes[1].samples[0].len()),
    ];
    for (name, want) in counts.into_iter().chain(modes.as_ref().map(|modes| (MODE, modes.len()))) {
        let own = length(name)
            .with_context(|| format!("dims is {dims:?}; expected it to have {name:?}"))?;
        ensure!(
            own == want,
            "{first} has shape {shape:?} for the axes {dims:?}; expected {want} along {name}, as its coordinates say"
        );
    }
    let description = Description {
        path: file.path().into(),
        normal,
        dims: std::array::from_fn(|_| {
            dims.iter().zip(&shape).map(|(name, &len)| Dim::new(name, len)).collect()
        }),
        reversed: std::array::from_fn(|c| reversed[c]),
        frequencies,
        modes,
        axes,
        staggered,
        asks_for_yee: staggered,
        downsampled: false,
        corrections: [vec![1.0.into()], vec![1.0.into()]],
    };
    FieldSet::new(description, arrays, cx)
}
