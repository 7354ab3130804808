//! Draws what `beamform.jsonnet` writes: B-mode, and Doppler alone or over it.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use wcflow_core::{Context, DType, c32};
use wcflow_report::plot::{Layer, Palette, Scan};

use super::Plot;
use super::slice::{self, Cut};
use crate::cli::data_file::{DataFile, Entry};

const MM: f64 = 1e3;
/// The decibels that are shown of an image that has no floor of its own.
const DYNAMIC_RANGE: f64 = 40.0;
/// Flow is drawn where its power is within so many decibels of the peak, unless `--floor` is given.
const FLOOR: f64 = 15.0;

/// Two axes of a grid, in millimetres and radians.
#[derive(Clone)]
struct Plane {
    names: [&'static str; 2],
    /// Evenly spaced.
    coordinates: [Vec<f64>; 2],
    /// Set for a sector.
    apex: Option<f64>,
}

impl Plane {
    /// The least and the greatest coordinate, down and across.
    fn extent(&self) -> [[f64; 2]; 2] {
        let [down, across] = &self.coordinates;
        let place =
            |a: f64, b: f64| self.apex.map_or([a, b], |apex| [apex + a * b.cos(), a * b.sin()]);
        let rim = [down[0], down[down.len() - 1]]
            .into_iter()
            .flat_map(|a| across.iter().map(move |&b| place(a, b)));
        [0, 1].map(|axis| {
            let values = rim.clone().map(|place| place[axis]);
            [values.clone().fold(f64::INFINITY, f64::min), values.fold(f64::NEG_INFINITY, f64::max)]
        })
    }

    /// Interpolates the plane's values; NaN outside it.
    fn value_at(&self, values: &[f32], [down, across]: [f64; 2]) -> f64 {
        let place = self.apex.map_or([down, across], |apex| {
            [(down - apex).hypot(across), across.atan2(down - apex)]
        });
        let cell = |axis: usize| {
            let own = &self.coordinates[axis];
            let last = own.len() - 1;
            let index = (place[axis] - own[0]) / (own[last] - own[0]) * last as f64;
            let before = (index as usize).min(last - 1);
            (0.0..=last as f64).contains(&index).then_some((before, index - before as f64))
        };
        let Some(((row, lower), (column, further))) = cell(0).zip(cell(1)) else { return f64::NAN };
        let line = |row: usize| {
            let pair = &values[row * self.coordinates[1].len() + column..];
            f64::from(pair[0]) * (1.0 - further) + f64::from(pair[1]) * further
        };
        line(row) * (1.0 - lower) + line(row + 1) * lower
    }
}

/// One plane of an array on a grid.
pub(super) struct Section<'a> {
    file: &'a DataFile<'a>,
    entry: &'a Entry,
    cuts: Vec<Cut>,
    plane: Plane,
}

fn decibels(powers: &[f32]) -> Vec<f32> {
    let peak = powers.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    powers.iter().map(|power| 10.0 * (power / peak).max(f32::MIN_POSITIVE).log10()).collect()
}

impl<'a> Section<'a> {
    /// `None` unless the file has the array's grid, and the slice leaves two of its axes.
    pub fn find(
        words: &[String],
        entry: &'a Entry,
        file: &'a DataFile,
        cx: &Context,
    ) -> Result<Option<Self>> {
        let fits = |names: &&[&str]| {
            let has_axis = |(name, len): (&&str, &usize)| {
                file.entries.iter().any(|own| own.name == *name && own.shape == [*len])
            };
            entry.shape.len() == 1 + names.len()
                && names.iter().zip(&entry.shape[1..]).all(has_axis)
        };
        let grids: [&[&'static str]; 3] = [&["z", "x"], &["z", "y", "x"], &["r", "angle"]];
        let Some(names) = grids.into_iter().find(fits) else { return Ok(None) };
        let mut words = words.to_vec();
        if let ([], &[_, _, across, _]) = (&words[..], &entry.shape[..]) {
            words = vec!["-1".into(), ":".into(), (across / 2).to_string(), ":".into()];
        }
        let cuts = slice::cuts(&words, &entry.name, &entry.shape)?;
        let drawn =
            names.iter().zip(&cuts[1..]).filter(|(_, cut)| cut.stays && cut.range.len() > 1);
        let [down, across] = drawn.collect::<Vec<_>>()[..] else { return Ok(None) };
        let read = |name: &str| {
            let array = file.read_all(&[name], cx)?.remove(0).cast(DType::F64, cx)?;
            let scale = if name == "angle" { 1.0 } else { MM };
            anyhow::Ok(
                array.as_slice::<f64>()?.iter().map(|value| scale * value).collect::<Vec<_>>(),
            )
        };
        let coordinates =
            |(name, cut): (&&str, &Cut)| anyhow::Ok(read(name)?[cut.range.clone()].to_vec());
        let apex = if file.has("apex") { read("apex")?.first().copied() } else { None };
        let plane = Plane {
            names: [down.0, across.0],
            coordinates: [coordinates(down)?, coordinates(across)?],
            apex: (names[0] == "r").then_some(apex.unwrap_or(0.0)),
        };
        Ok(Some(Self { file, entry, cuts, plane }))
    }

    /// The same plane of an array; of a complex one, its power.
    fn read(&self, name: &str, cx: &Context) -> Result<Vec<f32>> {
        let slab: Vec<_> = self.cuts.iter().map(|cut| cut.range.clone()).collect();
        let mut values = self.file.read_slab(name, &slab, cx)?;
        if values.dtype().is_complex() {
            values = values.cast(DType::C32, cx)?.map(cx, |z: c32| z.norm_sqr())?;
        }
        Ok(values.cast(DType::F32, cx)?.as_slice()?.to_vec())
    }

    /// With a `floor`, what is weaker by over so many decibels is left out.
    fn layer(&self, floor: Option<f64>, cx: &Context) -> Result<Layer> {
        let name = &self.entry.name;
        let values = self.read(name, cx)?;
        let plane = self.plane.clone();
        let is_like = |other: &Entry| other.name == "power" && other.shape == self.entry.shape;
        if name == "image" && self.file.entries.iter().any(is_like) {
            let floor = floor.unwrap_or(FLOOR);
            let levels = decibels(&self.read("power", cx)?);
            let shown =
                values.iter().zip(&levels).filter(|(_, level)| f64::from(**level) >= -floor);
            let most = MM * f64::from(shown.map(|(speed, _)| speed.abs()).fold(1e-6, f32::max));
            let value_at = move |place| {
                if plane.value_at(&levels, place) >= -floor {
                    MM * plane.value_at(&values, place)
                } else {
                    f64::NAN
                }
            };
            let unit = "towards the probe (mm/s)".into();
            return Ok(Layer {
                unit,
                range: [-most, most],
                palette: Palette::Signed,
                value_at: Box::new(value_at),
            });
        }
        let is_in_decibels = name == "image" && values.iter().all(|&value| value <= 0.0);
        let is_bmode = is_in_decibels || self.entry.dtype.is_some_and(DType::is_complex);
        let levels = if is_in_decibels { values } else { decibels(&values) };
        let own_range = -f64::from(levels.iter().copied().fold(-1.0, f32::min));
        let range = floor.unwrap_or(if is_in_decibels { own_range } else { DYNAMIC_RANGE });
        let value_at = move |place| {
            let level = plane.value_at(&levels, place);
            if floor.is_some_and(|floor| level < -floor) { f64::NAN } else { level }
        };
        Ok(Layer {
            unit: if is_bmode { "B-mode (dB)" } else { "power (dB)" }.into(),
            range: [-range, 0.0],
            palette: if is_bmode { Palette::Grey } else { Palette::Hot },
            value_at: Box::new(value_at),
        })
    }

    /// The last frame of another file, on the same two axes, and where it reaches.
    fn background(&self, plot: &Plot, path: &Path, cx: &Context) -> Result<(Layer, Plane)> {
        let file = DataFile::open(path, cx)?;
        let mut words = plot.slice.clone();
        // A plane's grid may be another, which the ranges of the slice do not fit.
        words.truncate(if self.cuts.len() == 4 { 4 } else { 0 });
        words.iter_mut().take(1).for_each(|frame| *frame = "-1".into());
        let image = file.entries.iter().find(|entry| entry.name == "image");
        let section =
            image.map(|image| Section::find(&words, image, &file, cx)).transpose()?.flatten();
        let section = section.with_context(|| {
            format!("--over needs an output of beamform.jsonnet, and {path:?} is not one")
        })?;
        ensure!(
            section.axis_names() == self.axis_names(),
            "{path:?} has other axes than {:?}",
            self.file.path
        );
        Ok((section.layer(None, cx)?, section.plane))
    }

    fn axis_names(&self) -> [&str; 2] {
        if self.plane.apex.is_some() { ["z", "x"] } else { self.plane.names }
    }

    pub fn draw(&self, plot: &Plot, cx: &Context) -> Result<Vec<u8>> {
        ensure!(
            plot.floor.is_none_or(|floor| floor > 0.0),
            "--floor is {}; expected positive decibels",
            plot.floor.unwrap_or_default()
        );
        let background =
            plot.over.as_ref().map(|path| self.background(plot, path, cx)).transpose()?;
        let mut top = self.layer(plot.floor.or(background.as_ref().map(|_| FLOOR)), cx)?;
        top.range = plot.range()?.unwrap_or(top.range);
        top.unit = plot.unit.clone().unwrap_or(top.unit);
        let words: Vec<_> = self.cuts.iter().map(|cut| cut.word.as_str()).collect();
        let scan = Scan {
            title: plot.title(&format!("{}[{}]", self.entry.name, words.join(", "))),
            labels: self.axis_names().map(|name| format!("{name} (mm)")),
            extent: background.as_ref().map_or(&self.plane, |(_, plane)| plane).extent(),
            layers: background.map(|(layer, _)| layer).into_iter().chain([top]).collect(),
        };
        scan.png()
    }
}
