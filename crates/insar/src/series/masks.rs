//! The images that settings name: files, or results of this run.

use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Dataset, File};

use super::geometry::{Geometry, read_floats, sized};
use super::settings::NamedFile;
use crate::inversion::tiles::Part;

pub(super) const WATER: &str = "waterMask.h5";
pub(super) const CONNECTED: &str = "maskConnComp.h5";
pub(super) const COHERENCE: &str = "avgSpatialCoh.h5";
pub(super) const GOOD: &str = "maskTempCoh.h5";

pub(super) struct Image {
    /// As the setting has it.
    pub name: String,
    source: Origin,
}

enum Origin {
    File(Box<Dataset>),
    /// The geometry's water mask.
    Water,
    /// The result of an earlier step.
    Made(&'static str),
}

fn open_dataset(file: &File, image: [usize; 2]) -> Result<Dataset> {
    if let Some(name) = ["waterMask", "mask"].into_iter().find(|name| file.has_dataset(name)) {
        return sized(file, name, &image);
    }
    let is_image = |name: &String| file.dataset(name).is_ok_and(|own| own.shape().len() == 2);
    let images: Vec<_> = file.members("/")?.into_iter().filter(is_image).collect();
    match &images[..] {
        [only] => sized(file, only, &image),
        _ => bail!("{:?} has the images {images:?}; expected one, or \"mask\"", file.path()),
    }
}

/// Which pixels are not 0.
pub(super) fn non_zero(values: &Array) -> Result<Vec<Bool>> {
    Ok(values.as_slice::<f32>()?.iter().map(|&value| Bool::from(value != 0.0)).collect())
}

fn land(geometry: &Geometry, part: &Part, cx: &Context) -> Result<Array> {
    let mut land = read_floats(geometry.water.as_ref().context("no water mask")?, part, cx)?;
    for table in [&geometry.latitude, &geometry.longitude].into_iter().flatten() {
        let known = read_floats(table, part, cx)?;
        let pixels = land.make_mut::<f32>()?.iter_mut().zip(known.as_slice::<f32>()?);
        pixels.for_each(|(land, &known)| *land = if known == 0.0 { 0.0 } else { *land });
    }
    Ok(land)
}

impl Image {
    /// `made` names the results of earlier steps. A default file that does not exist gives nothing.
    pub fn open(
        file: Option<NamedFile>,
        made: &[&'static str],
        geometry: &Geometry,
        image: [usize; 2],
        cx: &Context,
    ) -> Result<Option<Self>> {
        let Some(file) = file else { return Ok(None) };
        let source = match made.iter().find(|name| file.is(name)) {
            Some(name) => Some(Origin::Made(name)),
            None if file.is(WATER) && !file.path.exists() && geometry.water.is_some() => {
                Some(Origin::Water)
            }
            None => file
                .read(cx, |path, cx| open_dataset(&File::open(path, cx)?, image))?
                .map(|dataset| Origin::File(dataset.into())),
        };
        Ok(source.map(|source| Self { name: file.name, source }))
    }

    /// Whether it is the geometry's water mask, which no file has yet.
    pub fn is_new_water(&self) -> bool {
        matches!(self.source, Origin::Water)
    }

    /// Part of it, as float32. `made` gives that part of a result, by its file's name.
    pub fn read(
        &self,
        geometry: &Geometry,
        part: &Part,
        made: impl FnOnce(&str) -> Result<Array>,
        cx: &Context,
    ) -> Result<Array> {
        match &self.source {
            Origin::File(dataset) => read_floats(dataset, part, cx),
            Origin::Water => land(geometry, part, cx),
            Origin::Made(name) => made(name)?.cast(DType::F32, cx),
        }
    }
}

/// For [`Image::read`], where no step has made anything yet.
pub(super) fn nothing_made(name: &str) -> Result<Array> {
    bail!("no earlier node has made {name}")
}
