//! RoiRefiner's keys, and the search that they ask for. `significance.rs` has the arithmetic.

use wcflow_array::metadata::Relabel;
use wcflow_core::prelude::*;

use super::masked::masked_samples;
use super::regions::{Growth, Limits};
use super::{image_shape, samples, significance};
use crate::response::{PlaneKind, ResponsePlane};
use crate::{require_positive, usual};

/// One search, which replaces the regions of the search before it.
#[derive(Deserialize, JsonSchema)]
struct Pass {
    /// The time on each side over which the baseline is averaged, with regions bridged across.
    #[schemars(extend("x-usual" = usual::duration()))]
    window: f64,
    /// A region must hold a sample so many standard deviations above the baseline.
    seed: f32,
    /// It extends over the neighbouring samples that are so many above.
    grow: f32,
    /// Where the other views agree throughout an eighth of the window, samples count for so much
    /// more: 0.5 is half as much again.
    #[serde(default)]
    bonus: f32,
    /// The share of a region's samples that must be seeds, or lie beside another region. It keeps
    /// a short pulse from vouching for a long swell of noise.
    #[serde(default)]
    share: f32,
}

#[derive(Deserialize, JsonSchema)]
struct Recipe {
    /// The searches, by falling window.
    passes: Vec<Pass>,
    /// The time added before and after each region, for the tails that lie under the noise.
    #[serde(default)]
    #[schemars(extend("x-usual" = usual::duration().or_zero()))]
    margin: f64,
    /// The channels added on each side, likewise.
    #[serde(default)]
    channel_margin: u8,
    /// The most channels that a region grows across from a seed.
    #[serde(default = "reach")]
    reach: u8,
    /// A region may last longer than this only where the other views agree. By default any may.
    #[schemars(extend("x-usual" = usual::duration()))]
    unconfirmed: Option<f64>,
    /// If a region's two sides differ by over so many standard deviations, the baseline has jumped
    /// in it, and the rest adds to the baseline's error. By default none does.
    jump: Option<f32>,
}

fn reach() -> u8 {
    4
}

impl Recipe {
    fn check(&self) -> Result<()> {
        ensure!(!self.passes.is_empty(), "key \"passes\" is []; expected at least one");
        ensure!(self.margin >= 0.0, "key \"margin\" is {}; expected 0 or more", self.margin);
        for (index, &Pass { window, seed, grow, bonus, share }) in self.passes.iter().enumerate() {
            require_positive(&format!("passes[{index}].window"), window)?;
            ensure!(
                0.0 < grow && grow <= seed && bonus >= 0.0,
                "passes[{index}] has seed {seed}, grow {grow} and bonus {bonus}; expected \
                 0 < grow <= seed and a bonus of 0 or more"
            );
            ensure!(
                (0.0..=1.0).contains(&share),
                "passes[{index}].share is {share}; expected 0 to 1"
            );
        }
        if let Some(jump) = self.jump {
            require_positive("jump", jump.into())?;
        }
        if let Some(time) = self.unconfirmed {
            require_positive("unconfirmed", time)?;
        }
        Ok(())
    }
}

/// Searches a deconvolved image again, knowing its first regions and what the other views found.
///
/// It takes the (channel, tick) image, its regions from RoiFinder, and its images from CellViews,
/// and gives a bool image. The noise at every time scale is measured from the image, so a baseline
/// that wanders raises the limits instead of making regions.
#[doc(hidden)]
#[derive(Deserialize, JsonSchema)]
pub struct RoiRefiner {
    #[serde(flatten)]
    recipe: Recipe,
    /// The image's plane, which chooses between those keys and the next two.
    plane: Option<ResponsePlane>,
    /// The keys for a plane that collects charge.
    collection: Option<Recipe>,
    /// The keys for a plane behind the one that collects, whose signals are faint.
    faint: Option<Recipe>,
    /// The sample period.
    #[serde(default = "super::tick")]
    #[schemars(extend("x-usual" = usual::tick()))]
    period: f64,
    /// The least that a channel's median step between samples is taken to be, for an image with
    /// next to no noise.
    #[serde(default)]
    min_jitter: f32,
    /// Whether the last channel neighbours the first.
    #[serde(default)]
    cyclic: bool,
    #[serde(flatten)]
    pub relabel: Relabel,
}

/// A [`Pass`] in samples.
#[doc(hidden)]
pub struct Search {
    /// The samples on each side over which the baseline is averaged.
    pub window: usize,
    /// The samples on each side over which the other views' agreement is.
    pub agreement_window: usize,
    pub limits: Limits,
    pub bonus: f32,
}

/// What a [`RoiRefiner`] does with one image.
#[doc(hidden)]
pub struct Refinement {
    pub searches: Vec<Search>,
    pub growth: Growth,
    /// How deep in a region a sample may lie without the other views' agreement.
    pub max_depth: usize,
    pub min_jitter: f32,
    /// The key `jump`; infinite without it.
    pub jump: f32,
    /// The samples that were masked, if any.
    pub masked: Option<Array>,
}

impl Refinement {
    /// The error for an image whose noise cannot be measured.
    pub const NOT_FINITE: &str = "the image holds NaN or an infinity";
    /// The samples on each side of a region from which its baseline is bridged.
    pub const SIDE: usize = 3;
    /// Noise is measured on every so many ticks, and on rows as far apart as leave this many.
    pub const TICK_STEP: usize = 4;
    pub const ROWS: usize = 100;
    /// The distances at which the error of a bridge is measured.
    pub const LAGS: [usize; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];
    /// The share of the time for which the other views must agree with a deep sample.
    pub const CONFIRMED: f32 = 0.25;

    /// The distance between the rows on which noise is measured.
    pub fn row_step(rows: usize) -> usize {
        (rows / Self::ROWS).max(1)
    }

    /// The place of a depth among the lags: the lag below it, and the weight of the next.
    pub fn lag_place(depth: usize) -> (usize, f32) {
        let below = (depth.max(1).ilog2() as usize).min(Self::LAGS.len() - 2);
        let lag = Self::LAGS[below] as f32;
        (below, ((depth as f32 - lag) / lag).clamp(0.0, 1.0))
    }

    /// For each tick, 1 over the number of samples within `half` of it.
    pub fn window_weights(half: usize, len: usize) -> impl Iterator<Item = f32> {
        (0..len)
            .map(move |tick| 1.0 / (len.min(tick + half + 1) - tick.saturating_sub(half)) as f32)
    }

    /// The share of a search's noise at the ends that applies at a tick, where its window is cut.
    pub fn end_share(search: &Search, tick: usize, len: usize) -> f32 {
        let from_end = tick.min(len - 1 - tick) as f32;
        (1.0 - from_end / search.window.min(len / 2) as f32).max(0.0).powi(2)
    }
}

impl RoiRefiner {
    /// Checks the inputs against each other, and gives the keys in samples.
    pub fn plan(&self, inputs: &[Tensor], cx: &Context) -> Result<Refinement> {
        let [image, regions, agreement] = inputs else { bail!("expected three inputs") };
        let shape = image_shape(image)?;
        ensure!(
            regions.shape() == shape,
            "the image has shape {shape:?}, but the regions {:?}",
            regions.shape()
        );
        ensure!(
            agreement.shape().len() <= 3 && agreement.shape().ends_with(&shape),
            "the image has shape {shape:?}, but the other views' agreement {:?}",
            agreement.shape()
        );
        let recipe = match ResponsePlane::kind(self.plane.as_ref(), cx)? {
            PlaneKind::Induction => None,
            PlaneKind::Collection => self.collection.as_ref(),
            PlaneKind::Faint => self.faint.as_ref(),
        };
        let recipe = recipe.unwrap_or(&self.recipe);
        let len = shape[1];
        let search = |&Pass { window, seed, grow, bonus, share }: &Pass| Search {
            window: samples(window, self.period, len),
            agreement_window: samples(window / 8.0, self.period, len),
            limits: Limits { seed, grow, share },
            bonus,
        };
        let growth = Growth {
            reach: recipe.reach,
            margin: ((recipe.margin / self.period).round() as usize).min(len),
            channel_margin: recipe.channel_margin,
            cyclic: self.cyclic,
        };
        Ok(Refinement {
            searches: recipe.passes.iter().map(search).collect(),
            growth,
            max_depth: recipe.unconfirmed.map_or(len, |time| samples(time / 2.0, self.period, len)),
            min_jitter: self.min_jitter,
            jump: recipe.jump.unwrap_or(f32::INFINITY),
            masked: masked_samples(image, self.period)?,
        })
    }
}

impl Join for RoiRefiner {
    type In = Tensor;
    type Out = Tensor;

    fn check(&self) -> Result<()> {
        self.recipe.check()?;
        self.collection.iter().try_for_each(Recipe::check).context("key \"collection\"")?;
        self.faint.iter().try_for_each(Recipe::check).context("key \"faint\"")?;
        require_positive("period", self.period)
    }

    fn inputs(&self) -> usize {
        3
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::NeedsWhole
    }

    fn join(&mut self, mut inputs: Vec<Tensor>, cx: &Context) -> Result<Tensor> {
        let plan = self.plan(&inputs, cx)?;
        let agreement = inputs.remove(2).into_host()?.cast(DType::Bool, cx)?;
        let regions = inputs.remove(1).into_host()?.cast(DType::Bool, cx)?;
        self.relabel.apply(inputs.remove(0).map_host(|image| {
            significance::refine(&plan, &image.cast(DType::F32, cx)?, regions, &agreement, cx)
        })?)
    }
}
