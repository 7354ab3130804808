//! What flows through the steps after the inversion.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Data, Outbox};
use wcflow_io::{Spool, Spooled};

use super::masks::{Image, non_zero};
use super::once;
use super::project::Survey;
use super::ramp::Ramp;
use super::residuals::Noise;
use crate::inversion::Product;
use crate::inversion::product::{FileAttributes, Layer};
use crate::inversion::tiles::Part;

/// Some rows of one output.
#[derive(Clone)]
pub(super) struct Raster {
    pub layer: Layer,
    /// The dataset's own unit, in a file that has several.
    pub unit: Option<String>,
    pub values: Spooled,
}

impl Raster {
    pub fn new(layer: Layer, values: Array) -> Self {
        Self { layer, unit: None, values: values.into() }
    }

    /// The series that a step makes of this one: its file's name gets a suffix, and its attributes
    /// those of the step.
    pub fn followed_by(&self, suffix: &str, added: &FileAttributes, values: Array) -> Self {
        let mut layer = self.layer.clone();
        layer.file = format!("{}_{suffix}.h5", layer.file.trim_end_matches(".h5"));
        if !added.is_empty() {
            Arc::make_mut(&mut layer.attributes).extend(added.clone());
        }
        Self::new(layer, values)
    }
}

/// Some whole rows of every result so far.
#[derive(Clone)]
pub struct Scene {
    pub(super) survey: Arc<Survey>,
    pub(super) product: Arc<Product>,
    pub(super) rows: Range<usize>,
    /// False for the empty pixels, which are 0 in every series.
    pub(super) is_live: Vec<bool>,
    /// The inversion's series, and then each corrected one.
    pub(super) series: Vec<Raster>,
    /// What the DEM error's model leaves, and then that without its ramp.
    pub(super) residuals: Vec<Raster>,
    pub(super) maps: Vec<Raster>,
    /// What the next `Deramp` subtracts.
    pub(super) ramp: Option<Arc<Ramp>>,
    pub(super) noise: Option<Arc<Noise>>,
    pub(super) reference_date: usize,
    /// Whether the velocity is fitted to each date; empty before that step.
    pub(super) dates_used: Vec<bool>,
}

impl Data for Scene {
    const KIND: &str = "scene";

    fn arrays(&self) -> Result<Vec<(String, Array)>> {
        let named = |raster: &Raster| {
            let Layer { file, dataset, .. } = &raster.layer;
            Ok((format!("{}_{dataset}", file.trim_end_matches(".h5")), raster.values.load()?))
        };
        self.rasters().map(named).collect()
    }

    fn bytes(&self) -> usize {
        self.rasters().map(|raster| raster.values.bytes_in_memory()).sum()
    }
}

impl Scene {
    pub(super) fn rasters(&self) -> impl Iterator<Item = &Raster> {
        self.series.iter().chain(&self.residuals).chain(&self.maps)
    }

    pub(super) fn width(&self) -> usize {
        self.product.shape[1]
    }

    /// The shape of a map.
    pub(super) fn image(&self) -> [usize; 2] {
        [self.rows.len(), self.width()]
    }

    pub(super) fn part(&self) -> Part {
        [self.rows.clone(), 0..self.width()]
    }

    pub(super) fn latest(&self) -> &Raster {
        &self.series[self.series.len() - 1]
    }

    /// An earlier step's map, by its file's name.
    pub(super) fn map(&self, file: &str) -> Result<Array> {
        let found = self.maps.iter().find(|raster| raster.layer.file == file);
        found.with_context(|| format!("no earlier node has made {file}"))?.values.load()
    }

    /// Which pixels are inside a mask; without one, all.
    pub(super) fn inside(&self, mask: &Option<Image>, cx: &Context) -> Result<Vec<Bool>> {
        let Some(mask) = mask else { return Ok(vec![Bool::from(true); self.is_live.len()]) };
        non_zero(&mask.read(
            &self.survey.project.geometry,
            &self.part(),
            |name| self.map(name),
            cx,
        )?)
    }
}

/// A stream that waits on disk for its end.
#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct Held {
    /// The folder in which the stream waits, in a file without a name; the project's unless given.
    spool: Option<PathBuf>,
    #[serde(skip)]
    file: Option<Spool>,
    #[serde(skip)]
    pub scenes: Vec<Scene>,
}

impl Held {
    pub fn add(&mut self, mut scene: Scene) -> Result<()> {
        let folder = self.spool.as_ref().unwrap_or(&scene.survey.project.settings.folder);
        let file = once(&mut self.file, || Spool::near(folder))?;
        for raster in scene.series.iter_mut().chain(&mut scene.residuals).chain(&mut scene.maps) {
            file.store(&mut raster.values)?;
        }
        self.scenes.push(scene);
        Ok(())
    }

    /// Sends every scene on, once `change` has seen it.
    pub fn release(&mut self, out: &mut Outbox, change: impl Fn(&mut Scene)) {
        self.file = None;
        for mut scene in self.scenes.drain(..) {
            change(&mut scene);
            out.send(0, scene);
        }
    }
}
