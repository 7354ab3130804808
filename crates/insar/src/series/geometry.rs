//! A project's geometry file, and the mean geometry that the stack's attributes give.

use std::f64::consts::PI;
use std::path::Path;

use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Dataset, File};

use super::dates::Date;
use crate::inversion::attributes::Attributes;
use crate::inversion::tiles::Part;

/// Part of a dataset, as float32.
pub(super) fn read_floats(
    dataset: &Dataset,
    part: &[std::ops::Range<usize>],
    cx: &Context,
) -> Result<Array> {
    dataset.read_slab(part, cx)?.cast(DType::F32, cx).with_context(|| dataset.to_string())
}

/// A dataset that must have this shape.
pub(super) fn sized(file: &File, name: &str, expected: &[usize]) -> Result<Dataset> {
    let dataset = file.dataset(name)?;
    let shape = dataset.shape();
    ensure!(shape == expected, "{dataset} has shape {shape:?}, but the stack needs {expected:?}");
    dataset.dtype()?;
    Ok(dataset)
}

/// A dataset with an image for each of its file's dates.
pub(super) struct DatedImages {
    pub values: Dataset,
    pub dates: Vec<Date>,
}

impl DatedImages {
    pub fn open(file: &File, name: &str, [length, width]: [usize; 2]) -> Result<Self> {
        let date = file.dataset("date")?;
        let parse = |text: String| {
            Date::parse(&text).with_context(|| format!("{date} has {text:?}; expected a date"))
        };
        let dates = date.read_text()?.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
        ensure!(!dates.is_empty(), "{date} is empty");
        Ok(Self { values: sized(file, name, &[dates.len(), length, width])?, dates })
    }

    pub fn place_of(&self, date: &Date) -> Option<usize> {
        self.dates.iter().position(|own| own.text == date.text)
    }

    /// Part of every image.
    pub fn read(&self, [rows, columns]: Part, cx: &Context) -> Result<Array> {
        read_floats(&self.values, &[0..self.dates.len(), rows, columns], cx)
    }
}

/// Reads whole rows of [`DatedImages`] by bands of chunks, so that blocks of fewer rows than a chunk
/// do not each inflate it.
#[derive(Default)]
pub(super) struct Band {
    rows: std::ops::Range<usize>,
    values: Option<Array>,
}

/// The most bytes of a band.
const LARGEST_BAND: usize = 256 << 20;

impl Band {
    /// For each date, the pixels of some rows.
    pub fn rows(
        &mut self,
        images: &DatedImages,
        rows: &std::ops::Range<usize>,
        cx: &Context,
    ) -> Result<Vec<&[f32]>> {
        let &[dates, length, width] = images.values.shape() else { bail!("expected 3 axes") };
        if rows.start < self.rows.start || rows.end > self.rows.end {
            let chunk = images.values.chunk().map_or(1, |chunk| chunk[1]);
            let step =
                if size_of::<f32>() * dates * chunk * width > LARGEST_BAND { 1 } else { chunk };
            self.rows = rows.start..length.min(rows.end.next_multiple_of(step));
            self.values = None;
            self.values = Some(images.read([self.rows.clone(), 0..width], cx)?);
        }
        let values = self.values.as_ref().context("a block has no rows")?.as_slice::<f32>()?;
        let skipped = (rows.start - self.rows.start) * width;
        let images = values.chunks(self.rows.len() * width);
        Ok(images.map(|image| &image[skipped..][..rows.len() * width]).collect())
    }
}

pub(super) struct Geometry {
    pub file: File,
    /// In degrees.
    pub incidence: Option<Dataset>,
    pub range: Option<Dataset>,
    pub latitude: Option<Dataset>,
    pub longitude: Option<Dataset>,
    pub water: Option<Dataset>,
    pub shadow: Option<Dataset>,
}

impl Geometry {
    pub fn open(path: &Path, image: [usize; 2], cx: &Context) -> Result<Self> {
        let file = File::open(path, cx)?;
        let optional =
            |name| file.has_dataset(name).then(|| sized(&file, name, &image)).transpose();
        Ok(Self {
            incidence: optional("incidenceAngle")?,
            range: optional("slantRangeDistance")?,
            latitude: optional("latitude")?,
            longitude: optional("longitude")?,
            water: optional("waterMask")?,
            shadow: optional("shadowMask")?,
            file,
        })
    }
}

/// The slant range to the middle of an image of this width, in metres.
pub(super) fn mean_range(attributes: &Attributes, width: usize) -> Result<f64> {
    let spacing = attributes.any("RANGE_PIXEL_SIZE")?;
    Ok(attributes.positive("STARTING_RANGE")? + spacing * (width - 1) as f64 / 2.0)
}

/// In radians.
pub(super) fn mean_incidence(attributes: &Attributes, width: usize) -> Result<f64> {
    if attributes.has("CENTER_INCIDENCE_ANGLE") {
        return Ok(attributes.positive("CENTER_INCIDENCE_ANGLE")?.to_radians());
    }
    let radius = attributes.earth_radius()?;
    let orbit = radius + attributes.positive("HEIGHT")?;
    let at = |r: f64| PI - ((radius * radius + r * r - orbit * orbit) / (2.0 * radius * r)).acos();
    let near = attributes.positive("STARTING_RANGE")?;
    let far = near + attributes.any("RANGE_PIXEL_SIZE")? * width as f64;
    let mean = (at(near) + at(far)) / 2.0;
    ensure!(
        mean.is_finite(),
        "the stack's attributes STARTING_RANGE ({near}) and HEIGHT ({}) give no incidence angle",
        orbit - radius
    );
    Ok(mean)
}
