//! The node that graphs name: [`Das`], with a taper and with settings that come with the data.

use std::f64::consts::TAU;

use wcflow_core::prelude::*;
use wcflow_core::{Fusion, c64};

use super::keys::{Algorithm, Das, Extra};
use crate::demodulate::{DEFERRED, RADIO_FREQUENCIES};
use crate::number::Number;
use crate::tags;

/// Blocks of up to so many frames are faster one frame at a time.
const FEW_FRAMES: usize = 3;

/// Sums, for each target, the samples of all channels and events at their travel times.
///
/// The inputs are `x`, `srcpos`, `dstpos`, `offsets`, `weights`, and then those in `extra`.
/// Distances are in samples.
#[derive(Deserialize, JsonSchema)]
pub struct DasNode {
    #[serde(flatten)]
    keys: Das,
    /// The share of each cone of `srcdir` that a Tukey window tapers, from 0 to 1.
    #[serde(default)]
    pub taper: f64,
    /// Whether the metadata `fs`, `fc` and `t0` of `x` give `wavenum`, and turn `alpha` by `fc·t0`.
    #[serde(default)]
    carrier_from_data: bool,
}

impl DasNode {
    /// The keys for these inputs.
    pub fn keys(&self, inputs: &[Tensor]) -> Result<Das> {
        let mut keys = self.keys.clone();
        let Some(x) = inputs.first().filter(|_| self.carrier_from_data) else { return Ok(keys) };
        let tag = |name| {
            let value = tags::number(x, name);
            value.with_context(|| {
                format!("key \"carrier_from_data\" is true, but the metadata of x lack {name}")
            })
        };
        let fc = tag(tags::FC)?;
        keys.wavenum = TAU * fc / tag(tags::FS)?;
        let alpha = keys.alpha.value("alpha", true)? * c64::cis(TAU * fc * tag(tags::T0)?);
        keys.alpha = Number::Complex([alpha.re, alpha.im]);
        let is_narrow =
            tags::count(x, tags::BLOCK_FRAMES).is_some_and(|frames| frames <= FEW_FRAMES);
        if is_narrow && keys.algorithm == Algorithm::Default {
            keys.algorithm = Algorithm::AcrossTargets;
        }
        Ok(keys)
    }
}

impl Join for DasNode {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        let taper = self.taper;
        ensure!((0.0..=1.0).contains(&taper), "key \"taper\" is {taper}; expected 0 to 1");
        ensure!(
            taper == 0.0 || self.keys.extra.contains(&Extra::Srcdir),
            "key \"taper\" is {taper}, but key \"extra\" has no srcdir to give the cones"
        );
        self.keys.check()
    }

    fn inputs(&self) -> usize {
        self.keys.inputs()
    }

    fn is_constant(&self, port: usize) -> bool {
        self.keys.is_constant(port)
    }

    fn separability(&self, cut: &Cut) -> Separability {
        self.keys.separability(cut)
    }

    fn fusion(&self) -> Option<Fusion> {
        // The form must come on `x` alone.
        let is_alone = (1..self.inputs()).all(|port| self.is_constant(port));
        let is_plain = !self.keys.use_fp16 && !self.keys.complex_pairs;
        (is_alone && is_plain).then_some(Fusion::Takes(RADIO_FREQUENCIES))
    }

    fn join(&mut self, mut inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let tuning = inputs.first_mut().and_then(|x| x.metadata.remove(DEFERRED));
        let tuning = tuning.map(serde_json::from_value).transpose()?;
        let image = self.keys(&inputs)?.beamform_with(&inputs, self.taper, tuning, cx)?;
        Ok(inputs[0].clone().replace(image))
    }
}
