//! The names and attributes by which MintPy knows the step's results.

use std::collections::BTreeMap;
use std::sync::Arc;

use wcflow_core::prelude::*;

use super::attributes::{python_bool, python_float};
use super::date_residuals::Observed;
use super::settings::{PREFIX, Settings};
use super::stack::{Content, Stack};
use super::tiles::Part;
use super::{Mask, Network, Problem, Rules, StackBlock, Weighting, invert};
use crate::absent;
use crate::series::{PairLayers, Survey};

/// A file's root attributes.
pub(crate) type FileAttributes = BTreeMap<String, String>;

/// Where an output raster goes.
#[derive(Clone)]
pub(crate) struct Layer {
    pub file: String,
    pub dataset: String,
    pub attributes: Arc<FileAttributes>,
}

impl Layer {
    /// The file with these attributes, and MintPy's type and unit.
    pub fn new(file: &str, kind: &str, unit: &str, mut attributes: FileAttributes) -> Self {
        attributes.insert("FILE_TYPE".into(), kind.into());
        attributes.insert("UNIT".into(), unit.into());
        if matches!(kind, "mask" | "waterMask") {
            attributes.remove("NO_DATA_VALUE");
        }
        Self { file: file.into(), dataset: kind.into(), attributes: Arc::new(attributes) }
    }
}

/// What the output files need besides the rasters. The default serves where none are written.
#[derive(Clone, Default)]
pub struct Product {
    /// Length and width.
    pub(crate) shape: [usize; 2],
    pub(crate) dates: Arc<[String]>,
    pub(crate) baselines: Arc<[f32]>,
    /// In the order of a block's layers.
    pub(crate) layers: Vec<Layer>,
    pub(crate) reference_pixel: Option<[usize; 2]>,
    /// Why a pixel that no mask leaves out would not be solved.
    pub(crate) why_unsolved: String,
    /// What belongs to one block alone.
    pub(crate) own: Companions,
}

/// What travels with one block through `Inversion`, and stays on the host.
#[derive(Clone, Default)]
pub(crate) struct Companions {
    pub part: Part,
    /// The pixels that no mask leaves out.
    pub wanted: usize,
    /// Further outputs, whose last two axes are the block's.
    pub maps: Vec<(Layer, Array)>,
    /// For `DateResiduals`.
    pub observed: Option<Observed>,
    /// For `QuickOverview`.
    pub pairs: Option<PairLayers>,
    /// For the steps of a time series.
    pub survey: Option<Arc<Survey>>,
}

/// The dates' baselines: the pairs' baselines are one more pixel to solve.
fn baselines(network: &Network, of_pairs: &[f32], cx: &Context) -> Result<Vec<f32>> {
    let rules = Rules {
        is_phase: false,
        zero_is_gap: false,
        reference: vec![0.0; of_pairs.len()],
        mask: Mask::None,
        weighting: Weighting::None,
        min_norm_velocity: false,
        min_redundancy: 0.0,
        scale: 1.0,
        covariance: None,
    };
    let values = Array::from_slice(&[of_pairs.len(), 1, 1], of_pairs)?;
    let wanted = Array::from_slice(&[1, 1], &[Bool(1)])?;
    let block = StackBlock {
        problem: Arc::new(Problem::new(network.clone(), rules)?),
        layers: [values, absent(DType::F32)?, absent(DType::F32)?, wanted].map(Tensor::from),
        reference_pixel: None,
        first_row: 0,
        product: Arc::default(),
    };
    Ok(invert(&block, cx)?[0].as_slice()?.to_vec())
}

fn file_names(stack: &Stack, settings: &Settings) -> [&'static str; 4] {
    match settings.dataset.as_str() {
        "rangeOffset" => {
            ["timeseriesRg.h5", "residualInvRg.h5", "numInvOffRg.h5", "timeseriesRgCov.h5"]
        }
        "azimuthOffset" => {
            ["timeseriesAz.h5", "residualInvAz.h5", "numInvOffAz.h5", "timeseriesAzCov.h5"]
        }
        _ => match stack.content() {
            Content::Displacement => [
                "timeseries.h5",
                "temporalCoherence.h5",
                "numInvIfgram.h5",
                "timeseriesDecorCov.h5",
            ],
            Content::Ionosphere => {
                ["ion.h5", "temporalCoherenceIon.h5", "numInvIon.h5", "ionDecorCov.h5"]
            }
            Content::Troposphere => {
                ["tropo.h5", "temporalCoherenceTropo.h5", "numInvTropo.h5", "tropoDecorCov.h5"]
            }
            Content::Tides => {
                ["tides.h5", "temporalCoherenceTides.h5", "numInvTides.h5", "tidesDecorCov.h5"]
            }
        },
    }
}

fn why_unsolved(stack: &Stack, needed: f64) -> String {
    let network = &stack.network;
    let pairs_at = |date| network.pairs().iter().filter(|pair| pair.contains(&date)).count();
    let short = |&date: &usize| date != network.exempt() && (pairs_at(date) as f64) < needed;
    match (0..network.dates()).find(short) {
        Some(date) => format!(
            "the minimum redundancy is {needed}, and the date {} is in only {} of the kept pairs",
            stack.dates[date],
            pairs_at(date)
        ),
        None => format!(
            "each has a date with fewer than {needed} observations that are neither 0, NaN nor masked"
        ),
    }
}

/// The attributes that every file made from a stack has.
pub(crate) fn common_attributes(stack: &Stack) -> FileAttributes {
    let mut common = stack.attributes.all.clone();
    for (name, len) in ["LENGTH", "WIDTH"].into_iter().zip(stack.image()) {
        common.insert(name.into(), len.to_string());
    }
    common.remove("REF_DATE");
    common
}

impl Product {
    /// Whether its block is narrower than the image.
    pub(crate) fn is_tile(&self) -> bool {
        self.own.part[1].len() < self.shape[1]
    }

    pub(crate) fn new(
        stack: &Stack,
        settings: &Settings,
        rules: &Rules,
        reference_pixel: Option<[usize; 2]>,
        cx: &Context,
    ) -> Result<Self> {
        let mut common = common_attributes(stack);
        common.extend(
            ["START_DATE", "END_DATE"].map(String::from).into_iter().zip(stack.span.clone()),
        );
        if settings.is_l1 {
            common.insert("wcflow.norm".into(), "L1".into());
        }
        // MintPy compares these as text to decide that the step is done.
        let options = [
            ("obsDatasetName", settings.dataset.clone()),
            ("numIfgram", stack.kept.len().to_string()),
            ("weightFunc", settings.weight_func.into()),
            ("maskDataset", settings.mask_dataset.unwrap_or(settings.no_mask).into()),
            ("maskThreshold", python_float(settings.mask_threshold)),
            ("minRedundancy", python_float(settings.min_redundancy)),
            ("minNormVelocity", python_bool(settings.min_norm_velocity)),
        ];
        common.extend(options.map(|(name, value)| (format!("{PREFIX}{name}"), value)));

        let quality = if rules.is_phase {
            ("temporalCoherence", "1", None)
        } else {
            ("residual", "pixel", None)
        };
        let covariance = rules.covariance.as_ref().map(|own| ("timeseries", "m", Some(own.date)));
        let kinds = [("timeseries", "m", Some(0)), quality, ("mask", "1", None)];
        let usual = file_names(stack, settings);
        let layer = |(index, (kind, unit, date)): (usize, (&str, &str, Option<usize>))| {
            let mut attributes = common.clone();
            attributes.extend(date.map(|date| ("REF_DATE".into(), stack.dates[date].clone())));
            let file = settings.names.get(index).map_or(usual[index], String::as_str);
            Layer::new(file, kind, unit, attributes)
        };
        Ok(Self {
            shape: stack.image(),
            dates: stack.dates.as_slice().into(),
            baselines: baselines(&stack.network, &stack.baselines(cx)?, cx)?.into(),
            layers: kinds.into_iter().chain(covariance).enumerate().map(layer).collect(),
            reference_pixel,
            why_unsolved: why_unsolved(stack, rules.min_redundancy),
            own: Companions::default(),
        })
    }
}
