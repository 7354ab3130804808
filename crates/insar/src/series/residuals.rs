//! Finds the noisy dates and the quietest, from what the DEM error's model leaves.

use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Item, Node, Outbox, vectorized};

use super::algebra::{Kernels, Sum};
use super::masks::{COHERENCE, CONNECTED, GOOD, Image};
use super::one_to_one;
use super::project::Inputs;
use super::ramp::{Fit, Ramp, RampRules, Target};
use super::scene::{Held, Scene};

pub(super) const QUIETEST_DATE: &str = "reference_date.txt";
pub(super) const NOISY_DATES: &str = "exclude_date.txt";
/// The median size of a normal number of unit variance.
const MEDIAN_DEVIATION: f64 = 0.67449;

pub(super) struct ResidualRules {
    ramp: Option<RampRules>,
    mask: Option<Image>,
    cutoff: f64,
}

impl ResidualRules {
    pub fn read(inputs: &Inputs, cx: &Context) -> Result<Self> {
        let mask_key = "residualRMS.maskFile";
        Ok(Self {
            ramp: RampRules::read(inputs, "residualRMS.deramp", mask_key, "quadratic", cx)?,
            mask: inputs.image(mask_key, GOOD, &[CONNECTED, COHERENCE, GOOD], cx)?,
            cutoff: inputs.settings.number("residualRMS.cutoff", 3.0)?,
        })
    }
}

/// How noisy each date is.
pub(super) struct Noise {
    /// In metres.
    pub rms: Vec<f64>,
    pub quietest: usize,
    pub noisy: Vec<usize>,
}

impl Noise {
    fn measure(
        scenes: &[Scene],
        ramp: Option<&Ramp>,
        rules: &ResidualRules,
        cx: &Context,
    ) -> Result<Self> {
        let mut sums = vec![Sum::default(); scenes[0].survey.dates.len()];
        let mut count = 0;
        for scene in scenes {
            ensure!(!cx.is_cancelled(), "cancelled");
            let residuals = match ramp {
                Some(ramp) => ramp.subtracted(scene, Kernels::default(), cx)?,
                None => scene.residuals.last().context("there are no residuals")?.values.load()?,
            };
            let inside = scene.inside(&rules.mask, cx)?;
            count += inside.iter().filter(|pixel| pixel.get()).count();
            let weights = Vec::from_iter(inside.iter().map(|pixel| f32::from(pixel.get())));
            let width = scene.width();
            cx.for_each(
                sums.iter_mut().zip(residuals.as_slice::<f32>()?.chunks(inside.len())),
                |(sum, image)| {
                    vectorized(
                        #[inline(always)]
                        || {
                            // Row by row, so that no pixel's lane depends on the blocks.
                            for (row, weights) in image.chunks(width).zip(weights.chunks(width)) {
                                sum.add(row, weights, |value, weight| {
                                    f64::from(value * weight).powi(2)
                                });
                            }
                        },
                    )
                },
            );
        }
        ensure!(count > 0, "no pixel is inside mintpy.residualRMS.maskFile");
        let rms = Vec::from_iter(sums.iter().map(|sum| (sum.total() / count as f64).sqrt()));
        let mut order = Vec::from_iter(0..rms.len());
        order.sort_by(|&a, &b| rms[a].total_cmp(&rms[b]));
        let median = (rms[order[(rms.len() - 1) / 2]] + rms[order[rms.len() / 2]]) / 2.0;
        let most = rules.cutoff * median / MEDIAN_DEVIATION;
        Ok(Self {
            quietest: order[0],
            noisy: (0..rms.len()).filter(|&k| rms[k] > most).collect(),
            rms,
        })
    }
}

/// Measures each date's residual, and holds the stream on disk until it has them all. A `Deramp`
/// after it makes the residuals without their ramps.
#[derive(Deserialize, JsonSchema)]
pub struct ResidualRms {
    #[serde(flatten)]
    held: Held,
    #[serde(skip)]
    fit: Option<Fit>,
}

impl Node for ResidualRms {
    one_to_one!(Scene => Scene);

    fn call(&mut self, mut inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let scene: Scene = inputs.remove(0).take()?;
        let survey = scene.survey.clone();
        let Some(rules) = &survey.project.residuals else {
            out.send(0, scene);
            return Ok(());
        };
        if let Some(ramp) = &rules.ramp {
            let fit =
                self.fit.get_or_insert_with(|| Fit::new(Target::Residuals, survey.dates.len()));
            fit.add(&scene, ramp, cx)?;
        }
        self.held.add(scene)
    }

    fn finish(&mut self, out: &mut Outbox, cx: &Context) -> Result<()> {
        let scenes = &self.held.scenes;
        let Some(rules) = scenes.first().and_then(|scene| scene.survey.project.residuals.as_ref())
        else {
            return Ok(());
        };
        let fit = self.fit.take().zip(rules.ramp.as_ref());
        let ramp = fit.map(|(fit, rules)| fit.finish(scenes, rules, cx)).transpose()?.map(Arc::new);
        let noise = Arc::new(Noise::measure(scenes, ramp.as_deref(), rules, cx)?);
        self.held.release(out, |scene| {
            scene.ramp = ramp.clone();
            scene.noise = Some(noise.clone());
        });
        Ok(())
    }
}
