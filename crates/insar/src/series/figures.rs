//! What `wcflow plot` draws of MintPy's files.

use std::path::Path;

use wcflow_core::prelude::*;
use wcflow_io::hdf5::File;

use super::dates::Date;
use super::geometry::{DatedImages, read_floats};
use super::settings::Settings;
use super::time_functions::{self, Function, design};
use crate::inversion::attributes::Attributes;
use crate::inversion::stack::per_pair;
use crate::inversion::template::Template;
use crate::inversion::{Network, exact};

/// Points of a fit's curve.
const SAMPLES: usize = 1200;

/// A year, and a value.
pub type Point = [f64; 2];

/// What a map's file says of it.
pub struct MapFacts {
    /// Its `FILE_TYPE`, which is also the name of its main dataset.
    pub kind: String,
    attributes: Attributes,
    file: File,
}

impl MapFacts {
    /// Nothing for a file that is not MintPy's.
    pub fn read(path: &Path, cx: &Context) -> Option<Self> {
        let file = File::open(path, cx).ok()?;
        let attributes = Attributes::read(&file, cx).ok()?;
        Some(Self { kind: attributes.get("FILE_TYPE").ok()?.into(), attributes, file })
    }

    /// A dataset's unit; nothing for a plain number.
    pub fn unit(&self, dataset: &str) -> Option<String> {
        let unit = match self.file.attribute(dataset, "UNIT") {
            Ok(Some(wcflow_io::hdf5::Value::Text(unit))) => unit,
            _ if dataset == self.kind => self.attributes.get("UNIT").ok()?.into(),
            _ => return None,
        };
        Some(unit).filter(|unit| unit != "1")
    }

    /// The row and column that an image of this size is 0 at, if it is a displacement or a rate.
    pub fn reference_pixel(&self, image: [usize; 2]) -> Option<[usize; 2]> {
        let is_relative = matches!(&*self.kind, "velocity" | "timeseries" | "dem");
        self.attributes.reference_pixel(image).ok().filter(|_| is_relative)
    }

    /// One pixel's series.
    pub fn series(&self, [y, x]: [usize; 2], cx: &Context) -> Result<Vec<Point>> {
        let values = self.file.dataset("timeseries")?;
        let &[_, length, width] = values.shape() else { bail!("{values} does not have 3 axes") };
        ensure!(
            y < length && x < width,
            "row {y}, column {x} is outside {values}, of {length} by {width}"
        );
        let images = DatedImages::open(&self.file, "timeseries", [length, width])?;
        let values = images.read([y..y + 1, x..x + 1], cx)?;
        let point = |(date, &value): (&Date, &f32)| [self.year(date), value.into()];
        Ok(images.dates.iter().zip(values.as_slice::<f32>()?).map(point).collect())
    }

    fn year(&self, date: &Date) -> f64 {
        date.year(self.attributes.any("CENTER_LINE_UTC").unwrap_or(0.0))
    }

    /// The functions that a velocity file records.
    fn functions(&self) -> Result<Vec<Function>> {
        let recorded =
            self.attributes.all.iter().filter(|(key, _)| key.starts_with("mintpy.timeFunc."));
        let setting = |(key, value): (&String, &String)| {
            let origin = format!("{:?}: attribute {key}", self.file.path());
            (key.clone(), (value.replace('\'', "").replace("], [", ";"), origin))
        };
        let template = Template { values: recorded.map(setting).collect() };
        Ok(time_functions::read(&Settings { template, folder: Default::default() })?.0)
    }

    /// The curve that a velocity file has for a pixel of a `series`. Nothing if that has another
    /// reference.
    pub fn fit(&self, series: &Self, [y, x]: [usize; 2], cx: &Context) -> Result<Vec<Point>> {
        let agrees = |name: &str| self.attributes.all.get(name) == series.attributes.all.get(name);
        if !["REF_DATE", "REF_Y", "REF_X", "LENGTH", "WIDTH"].into_iter().all(agrees) {
            return Ok(Vec::new());
        }
        let value = |name: &str| {
            let values = read_floats(&self.file.dataset(name)?, &[y..y + 1, x..x + 1], cx)?;
            anyhow::Ok(f64::from(values.as_slice::<f32>()?[0]))
        };
        let coefficient = |function: &Function| {
            let name = function.dataset().0;
            let wave = |part: fn(f64) -> f64| {
                Ok(value(&format!("{name}Amplitude"))? * part(value(&format!("{name}Phase"))?))
            };
            match function {
                Function::Cosine(_) => wave(f64::sin),
                Function::Sine(_) => wave(f64::cos),
                _ => value(&name),
            }
        };
        let functions = self.functions()?;
        let coefficients = functions.iter().map(coefficient).collect::<Result<Vec<_>>>()?;
        let year = |name| {
            let text = self.attributes.get(name)?;
            let date =
                Date::parse(text).with_context(|| format!("attribute {name} is {text:?}"))?;
            anyhow::Ok(self.year(&date))
        };
        let (first, last) = (year("START_DATE")?, year("END_DATE")?);
        let years = Vec::from_iter(
            (0..=SAMPLES).map(|k| first + (last - first) * k as f64 / SAMPLES as f64),
        );
        let columns = design(&functions, &years, first);
        let at = |k: usize| columns.row(k).iter().zip(&coefficients).map(|(a, b)| a * b).sum();
        Ok(years.iter().enumerate().map(|(k, &year)| [year, at(k)]).collect())
    }
}

/// The year and the baseline of each pair's two dates, and whether the pair is kept. The file is a
/// stack or a `summary.h5`.
pub fn network(path: &Path, cx: &Context) -> Result<Vec<([Point; 2], bool)>> {
    let file = File::open(path, cx)?;
    let date = file.dataset("date")?;
    let &[count, 2] = date.shape() else {
        bail!("{date} has shape {:?}; expected pairs", date.shape())
    };
    let year = |text: String| {
        Ok(Date::parse(&text)
            .with_context(|| format!("{date} has {text:?}; expected a date"))?
            .year(0.0))
    };
    let ends = date.read_text()?.into_iter().map(year).collect::<Result<Vec<_>>>()?;
    let mut years = ends.clone();
    years.sort_by(f64::total_cmp);
    years.dedup();
    let number = |year: f64| years.partition_point(|&own| own < year);
    let pairs = Vec::from_iter(ends.as_chunks::<2>().0.iter().map(|pair| pair.map(number)));
    let network = Network::new(pairs, years.windows(2).map(|two| two[1] - two[0]).collect());
    let network = network.with_context(|| date.to_string())?;
    let of_pairs = per_pair(&file, "bperp", count, cx)?.into_iter().enumerate();
    let baselines =
        exact(&network, false, &Vec::from_iter(of_pairs.map(|(m, own)| (m, own.into(), 1.0)))).0;
    let keeps = per_pair(&file, "dropIfgram", count, cx)?;
    let drawn =
        |(pair, keep): (&[usize; 2], f32)| (pair.map(|k| [years[k], baselines[k]]), keep != 0.0);
    Ok(network.pairs().iter().zip(keeps).map(drawn).collect())
}
