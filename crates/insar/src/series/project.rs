//! A MintPy work folder with its settings, and what the first steps choose in it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Data, Shard, ShardRange, listed};
use wcflow_io::hdf5::File;

use super::corrections::Corrections;
use super::dates::Date;
use super::dem_error::DemRules;
use super::geometry::Geometry;
use super::good_pixels::GoodRules;
use super::masks::{COHERENCE, CONNECTED, Image, WATER};
use super::pairs::PairRules;
use super::ramp::RampRules;
use super::reference_date::DateRule;
use super::reference_point::PointRules;
use super::residuals::ResidualRules;
use super::settings::Settings;
use super::velocity::VelocityRules;
use crate::inversion::settings::{self, Options};
use crate::inversion::stack::Stack;

/// The files and the settings, which every step's rules are made from.
pub(super) struct Inputs {
    pub settings: Settings,
    /// With all its pairs kept.
    pub stack: Arc<Stack>,
    pub geometry: Geometry,
}

impl Inputs {
    pub fn input(&self, name: &str) -> PathBuf {
        self.settings.folder.join("inputs").join(name)
    }

    pub fn is_geocoded(&self) -> bool {
        self.stack.attributes.has("Y_FIRST")
    }

    /// The image that a key names. `made` names the results of the steps before that key's.
    pub fn image(
        &self,
        key: &str,
        default: &str,
        made: &[&'static str],
        cx: &Context,
    ) -> Result<Option<Image>> {
        let file = self.settings.file(key, Some(default));
        Image::open(file, made, &self.geometry, self.stack.image(), cx)
    }

    /// The time of day of the acquisitions, in seconds.
    pub fn time_of_day(&self) -> Result<f64> {
        let attributes = &self.stack.attributes;
        if attributes.has("CENTER_LINE_UTC") { attributes.any("CENTER_LINE_UTC") } else { Ok(0.0) }
    }
}

/// Everything that is checked before a raster is read.
pub(super) struct Project {
    inputs: Inputs,
    pub water: Option<Image>,
    pub pairs: PairRules,
    pub point: PointRules,
    pub inversion: settings::Settings,
    /// 0 on the pixels that are not inverted.
    pub inversion_mask: Option<Image>,
    pub good: GoodRules,
    pub corrections: Corrections,
    pub ramp: Option<RampRules>,
    pub dem: Option<DemRules>,
    pub residuals: Option<ResidualRules>,
    pub reference_date: DateRule,
    pub velocity: VelocityRules,
}

impl std::ops::Deref for Project {
    type Target = Inputs;

    fn deref(&self) -> &Inputs {
        &self.inputs
    }
}

/// The settings of the inversion, but for its water mask.
fn inversion_settings(
    inputs: &Inputs,
    options: &Options,
    cx: &Context,
) -> Result<settings::Settings> {
    let mut template = inputs.settings.template.clone();
    let values = &mut template.values;
    values.remove("mintpy.networkInversion.waterMaskFile");
    values
        .entry("mintpy.networkInversion.maskDataset".into())
        .or_insert(("auto".into(), String::new()));
    values
        .entry("mintpy.unwrapError.method".into())
        .and_modify(|given| given.0 = given.0.replace('-', "_"));
    let settled = options.settle_with(&template, inputs.stack.file.path(), cx)?;
    inputs.stack.raster(&settled.dataset).context(
        "wcflow does not do what mintpy.unwrapError.method asks; run correct_unwrap_error in MintPy",
    )?;
    Ok(settled)
}

impl Inputs {
    fn open(folder: &Path, template: Option<&Path>, cx: &Context) -> Result<Self> {
        let path = folder.join("inputs/ifgramStack.h5");
        ensure!(
            !folder.is_file(),
            "key \"input\" is {folder:?}, a file; expected the folder that holds inputs/"
        );
        let file = File::open(&path, cx)?;
        ensure!(
            file.has("unwrapPhase") || !(file.has("rangeOffset") || file.has("azimuthOffset")),
            "{path:?} has offsets alone; invert them with inversion.jsonnet, and go on in MintPy"
        );
        let stack = Arc::new(Stack::keeping(&path, "unwrapPhase", Some(&|_| true), cx)?);
        stack.raster("coherence")?;
        let is_geocoded = stack.attributes.has("Y_FIRST");
        let geometry = if is_geocoded { "geometryGeo.h5" } else { "geometryRadar.h5" };
        Ok(Self {
            settings: Settings::read(folder, template, cx)?,
            geometry: Geometry::open(&path.with_file_name(geometry), stack.image(), cx)?,
            stack,
        })
    }
}

impl Project {
    fn open(inputs: Inputs, options: &Options, cx: &Context) -> Result<Self> {
        let water = Some(inputs.settings.named(WATER, None));
        let dem = DemRules::read(&inputs, cx)?;
        let has_residuals = dem.is_some();
        let water_key = "networkInversion.waterMaskFile";
        Ok(Self {
            water: Image::open(water, &[], &inputs.geometry, inputs.stack.image(), cx)?,
            pairs: PairRules::read(&inputs, cx)?,
            point: PointRules::read(&inputs, cx)?,
            inversion: inversion_settings(&inputs, options, cx)?,
            inversion_mask: inputs.image(water_key, WATER, &[CONNECTED, COHERENCE], cx)?,
            good: GoodRules::read(&inputs)?,
            corrections: Corrections::read(&inputs, cx)?,
            ramp: RampRules::read(&inputs, "deramp", "deramp.maskFile", "no", cx)?,
            residuals: has_residuals.then(|| ResidualRules::read(&inputs, cx)).transpose()?,
            reference_date: DateRule::read(&inputs, has_residuals, cx)?,
            velocity: VelocityRules::read(&inputs, has_residuals, cx)?,
            dem,
            inputs,
        })
    }
}

/// A project, with the pairs and the reference pixel that have been chosen so far.
#[derive(Clone)]
pub struct Survey {
    pub(super) project: Arc<Project>,
    /// With the chosen pairs kept, and the chosen pixel in its attributes.
    pub(super) stack: Arc<Stack>,
    pub(super) dates: Vec<Date>,
    pub(super) reference_pixel: Option<[usize; 2]>,
}

impl Data for Survey {
    const KIND: &str = "survey";

    fn bytes(&self) -> usize {
        0
    }
}

/// The dates of a stack's kept pairs.
pub(super) fn dates_of(stack: &Stack) -> Vec<Date> {
    stack.dates.iter().filter_map(|text| Date::parse(text)).collect()
}

impl Survey {
    pub(super) fn new(project: Arc<Project>, stack: Arc<Stack>) -> Self {
        Self { project, dates: dates_of(&stack), stack, reference_pixel: None }
    }

    pub(super) fn reference(&self) -> Result<[usize; 2]> {
        self.reference_pixel.context("there is no reference pixel; put a ReferencePoint before")
    }
}

/// Opens a MintPy work folder, checks its files and settings, and gives them as one survey.
#[derive(Deserialize, JsonSchema)]
pub struct ProjectSource {
    /// The folder that holds `inputs/`.
    input: PathBuf,
    /// A template that beats the folder's `smallbaselineApp.cfg`.
    template: Option<PathBuf>,
    /// The inversion's norm: `L2` (the default) or `L1`.
    norm: Option<String>,
    #[serde(skip)]
    survey: Option<Survey>,
}

impl Source for ProjectSource {
    type Out = Survey;

    fn check(&self) -> Result<()> {
        Options::with_norm(self.norm.clone()).check()
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        let inputs = Inputs::open(&self.input, self.template.as_deref(), cx)?;
        let stack = Arc::clone(&inputs.stack);
        let project = Project::open(inputs, &Options::with_norm(self.norm.clone()), cx)?;
        self.survey = Some(Survey::new(Arc::new(project), stack));
        Ok(())
    }

    fn take_share(&mut self, _: Shard, _: &Context) -> Result<Option<ShardRange>> {
        let project = &self.survey.as_ref().context("not open")?.project;
        let needs = [
            ("mintpy.networkInversion.minNumPixel", true),
            ("mintpy.deramp", project.ramp.is_some()),
            ("mintpy.topographicResidual", project.dem.is_some()),
        ];
        let keys = needs.iter().filter(|need| need.1).map(|need| need.0);
        bail!(
            "these settings need the whole image, and cannot be split into shards: {}. \
             inversion.jsonnet can",
            listed(keys)
        )
    }

    fn next(&mut self, _: &Context) -> Result<Option<Survey>> {
        Ok(self.survey.take())
    }
}
