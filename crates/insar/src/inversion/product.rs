//! The names and attributes by which MintPy knows the step's results.

use std::collections::BTreeMap;
use std::sync::Arc;

use wcflow_core::prelude::*;

use super::attributes::{python_bool, python_float};
use super::settings::{PREFIX, Settings};
use super::stack::Stack;
use super::{Mask, Network, Problem, Rules, StackBlock, Weighting, invert};
use crate::absent;

/// The output file of one layer.
pub(super) struct Layer {
    pub file: &'static str,
    pub dataset: &'static str,
    pub attributes: BTreeMap<String, String>,
}

/// What the output files need besides the rasters. The default serves where none are written.
#[derive(Default)]
pub struct Product {
    /// Length and width.
    pub(super) shape: [usize; 2],
    pub(super) dates: Vec<String>,
    pub(super) baselines: Vec<f32>,
    /// In the order of a block's layers.
    pub(super) layers: Vec<Layer>,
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
        _ if stack.is_ionosphere() => {
            ["ion.h5", "temporalCoherenceIon.h5", "numInvIon.h5", "ionDecorCov.h5"]
        }
        _ => ["timeseries.h5", "temporalCoherence.h5", "numInvIfgram.h5", "timeseriesDecorCov.h5"],
    }
}

impl Product {
    pub(super) fn new(
        stack: &Stack,
        settings: &Settings,
        rules: &Rules,
        cx: &Context,
    ) -> Result<Self> {
        let shape = stack.image();
        let mut common = stack.attributes.all.clone();
        for (name, len) in ["LENGTH", "WIDTH"].into_iter().zip(shape) {
            common.insert(name.into(), len.to_string());
        }
        common.extend(
            ["START_DATE", "END_DATE"].map(String::from).into_iter().zip(stack.span.clone()),
        );
        common.remove("REF_DATE");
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
        let layer = |((dataset, unit, date), file): ((&'static str, &str, Option<usize>), _)| {
            let mut attributes = common.clone();
            attributes.insert("FILE_TYPE".into(), dataset.into());
            attributes.insert("UNIT".into(), unit.into());
            attributes.extend(date.map(|date| ("REF_DATE".into(), stack.dates[date].clone())));
            if dataset == "mask" {
                attributes.remove("NO_DATA_VALUE");
            }
            Layer { file, dataset, attributes }
        };
        Ok(Self {
            shape,
            dates: stack.dates.clone(),
            baselines: baselines(&stack.network, &stack.baselines(cx)?, cx)?,
            layers: kinds
                .into_iter()
                .chain(covariance)
                .zip(file_names(stack, settings))
                .map(layer)
                .collect(),
        })
    }
}
