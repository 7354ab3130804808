//! Draws one set of a depo file, from the side and from above.

use anyhow::{Context as _, Result, bail, ensure};
use wcflow_core::{Context, DType, listed};
use wcflow_report::plot::{Annotations, Axis, Band, Picture};

use super::Plot;
use crate::cli::data_file::DataFile;

/// The cells of one projection, down and across.
const CELLS: [usize; 2] = [200, 600];
/// The empty rows between the two.
const GAP: usize = 4;

/// The idents of the file's sets, in its order.
pub(super) fn idents(file: &DataFile) -> Vec<i64> {
    file.entries
        .iter()
        .filter_map(|entry| entry.name.strip_prefix("depo_data_")?.parse().ok())
        .collect()
}

struct Depo {
    electrons: f32,
    /// x, y and z.
    position: [f32; 3],
}

/// Those of generation 0.
fn read(file: &DataFile, ident: i64, cx: &Context) -> Result<Vec<Depo>> {
    let names = ["data", "info"].map(|kind| format!("depo_{kind}_{ident}"));
    let [data, info] = &file.read_all(&[&names[0], &names[1]], cx)?[..] else {
        bail!("expected two arrays")
    };
    let transposed =
        wcflow_tpc::sim::depos::is_transposed(data, info).with_context(|| names.join(" and "))?;
    let [data, info] = [data, info]
        .map(|own| own.clone().swap_axes(0, transposed.into(), cx)?.cast(DType::F32, cx));
    let [data, info] = [data?, info?];
    let rows = data
        .as_slice::<f32>()?
        .as_chunks::<7>()
        .0
        .iter()
        .zip(info.as_slice::<f32>()?.as_chunks::<4>().0);
    let depo = |(row @ &[_, charge, x, y, z, ..], _): (&[f32; 7], _)| {
        ensure!(
            row.iter().all(|value| value.abs() < 1e30),
            "{}: a depo is {row:?}; expected finite numbers",
            names[0]
        );
        ensure!(
            [x, y, z].iter().all(|own| own.abs() < 1e8),
            "{}: a depo is {row:?}, over 100 km away",
            names[0]
        );
        Ok(Depo { electrons: charge.abs(), position: [x, y, z] })
    };
    rows.filter(|(_, info)| info[2] == 0.0).map(depo).collect()
}

/// Equal cells, of whole mm, over the depos' extent along one axis.
struct Cells {
    start: i32,
    step: i32,
    count: usize,
}

impl Cells {
    fn over(depos: &[Depo], axis: usize, count: usize) -> Self {
        let values = || depos.iter().map(|depo| depo.position[axis].floor() as i32);
        let low = values().min().unwrap_or(0);
        let span = values().max().unwrap_or(0) - low + 1;
        let step = span / count as i32 + 1;
        Self { start: low - (step * count as i32 - span) / 2, step, count }
    }

    fn of(&self, value: f32) -> usize {
        ((value.floor() as i32 - self.start) / self.step) as usize
    }

    fn starts(&self) -> impl DoubleEndedIterator<Item = i32> {
        (0..self.count as i32).map(|cell| self.start + cell * self.step)
    }
}

pub(super) fn draw(plot: &Plot, file: &DataFile, cx: &Context) -> Result<Vec<u8>> {
    let idents = idents(file);
    let ident = plot.event.unwrap_or(idents[0]);
    ensure!(
        idents.contains(&ident),
        "--event is {ident}, but the events of {:?} are {}",
        file.path,
        listed(idents)
    );
    let depos = read(file, ident, cx).with_context(|| format!("{:?}", file.path))?;
    ensure!(!depos.is_empty(), "event {ident} of {:?} has no depos", file.path);

    let [height, width] = CELLS;
    let across = Cells::over(&depos, 2, width);
    let mut values = vec![0.0; (2 * height + GAP) * width];
    let mut bands = Vec::new();
    let mut row_values = Vec::new();
    for (axis, label, top) in [(1, "y", 0), (0, "x", height + GAP)] {
        let down = Cells::over(&depos, axis, height);
        for Depo { electrons, position } in &depos {
            let row = top + height - 1 - down.of(position[axis]);
            values[row * width + across.of(position[2])] += electrons;
        }
        bands.push(Band { label: label.into(), rows: top..top + height });
        row_values.resize(top, f64::NAN);
        row_values.extend(down.starts().rev().map(f64::from));
    }
    let axis = |label: &str, len| Axis { label: label.into(), start: 0.0, len };
    let picture = Picture {
        title: plot.title(&format!("event {ident}, {} depos", depos.len())),
        values: &values,
        axes: [axis("x and y (mm)", row_values.len()), axis("z (mm)", width)],
        range: plot.range()?,
        sparse: true,
    };
    let scales = Some([row_values, across.starts().map(f64::from).collect()]);
    picture.annotated_png(&Annotations {
        unit: "electrons".into(),
        bands,
        scales,
        ..Default::default()
    })
}
