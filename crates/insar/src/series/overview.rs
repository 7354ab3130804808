//! The maps that sum up a stack: its averages, and the triplets of pairs that do not close.

use std::collections::BTreeMap;
use std::f32::consts::PI;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::dates::DAYS_PER_YEAR;
use super::masks::{COHERENCE, CONNECTED, WATER, non_zero};
use super::once;
use super::project::Survey;
use crate::inversion::StackBlock;
use crate::inversion::product::{Layer, common_attributes};
use crate::inversion::stack::{Stack, read_pairs, read_stored_pairs};
use crate::inversion::tiles::Part;

/// Pixels that a thread takes at once. Their phases in all pairs should fit its cache.
const RUN: usize = 512;

/// Part of the kept pairs: (pairs, rows, columns).
#[derive(Clone)]
pub(crate) struct PairLayers {
    phase: Array,
    coherence: Array,
    /// In the type that they are stored in.
    components: Option<Array>,
}

/// What is known of each pixel without a reference.
pub(super) struct Averages {
    connected: Array,
    coherence: Array,
    /// Whether the phase is finite and not 0 in every pair.
    pub is_complete: Vec<bool>,
}

impl Averages {
    /// A map by its file's name.
    pub fn named(&self, name: &str) -> Result<Array> {
        Ok(if name == CONNECTED { &self.connected } else { &self.coherence }.clone())
    }
}

/// Whether each pixel passes a test in every image.
fn in_every<T: Element>(
    images: &[T],
    pixels: usize,
    test: impl Fn(T) -> bool + Sync,
    cx: &Context,
) -> Vec<bool> {
    let mut passes = vec![true; pixels];
    cx.for_each(passes.chunks_mut(8 * RUN).enumerate(), |(run, passes)| {
        vectorized(
            #[inline(always)]
            || {
                for image in images.chunks(pixels) {
                    let pixels = passes.iter_mut().zip(&image[run * 8 * RUN..]);
                    pixels.for_each(|(passes, &value)| *passes &= test(value));
                }
            },
        )
    });
    passes
}

/// The mean of `value` of each image's pixels from `first` on, without the NaNs.
#[inline(always)]
fn mean(
    images: &[f32],
    pixels: usize,
    first: usize,
    value: impl Fn(usize, f32) -> f32,
    means: &mut [f32],
) {
    let mut sums = [0.0f64; RUN];
    let mut counts = [0.0f32; RUN];
    for (pair, image) in images.chunks(pixels).enumerate() {
        for ((sum, count), &stored) in sums.iter_mut().zip(&mut counts).zip(&image[first..]) {
            let value = value(pair, stored);
            *sum += f64::from(if value.is_nan() { 0.0 } else { value });
            *count += if value.is_nan() { 0.0 } else { 1.0 };
        }
    }
    for ((mean, sum), count) in means.iter_mut().zip(sums).zip(counts) {
        *mean = (sum / f64::from(count)) as f32;
    }
}

impl PairLayers {
    /// Reads what is not among the phase and the coherence that the caller `has`.
    pub(super) fn read(
        stack: &Stack,
        part: &Part,
        has: [Option<&Tensor>; 2],
        cx: &Context,
    ) -> Result<Self> {
        let floats = |name, own: Option<&Tensor>| match own {
            Some(own) => Ok(own.host()?.clone()),
            None => read_pairs(&*stack.cached(name)?, &stack.kept, part.clone(), cx),
        };
        let components = stack.file.has("connectComponent").then(|| {
            read_stored_pairs(&*stack.cached("connectComponent")?, &stack.kept, part.clone(), cx)
        });
        Ok(Self {
            phase: floats("unwrapPhase", has[0])?,
            coherence: floats("coherence", has[1])?,
            components: components.transpose()?,
        })
    }

    fn image(&self) -> &[usize] {
        &self.phase.shape()[1..]
    }

    fn connected(&self, cx: &Context) -> Result<Array> {
        let pixels = self.image().iter().product();
        let labels = self.components.as_ref().unwrap_or(&self.phase);
        let is_connected = if labels.dtype() == DType::I16 {
            in_every(labels.as_slice::<i16>()?, pixels, |label| label != 0, cx)
        } else {
            let labels = labels.clone().cast(DType::F32, cx)?;
            in_every(
                labels.as_slice::<f32>()?,
                pixels,
                |label| (label != 0.0) & !label.is_nan(),
                cx,
            )
        };
        Array::from_slice(self.image(), &Vec::from_iter(is_connected.into_iter().map(Bool::from)))
    }

    fn mean_coherence(&self, cx: &Context) -> Result<Array> {
        let mut means = Array::blank(DType::F32, self.image())?;
        let pixels = means.len();
        let images = self.coherence.as_slice::<f32>()?;
        cx.for_each(means.make_mut::<f32>()?.chunks_mut(RUN).enumerate(), |(run, means)| {
            vectorized(
                #[inline(always)]
                || mean(images, pixels, run * RUN, |_, value| value, means),
            )
        });
        Ok(means)
    }

    pub(super) fn averages(&self, cx: &Context) -> Result<Averages> {
        let pixels = self.image().iter().product();
        let has_phase = |phase: f32| (phase != 0.0) & phase.is_finite();
        Ok(Averages {
            connected: self.connected(cx)?,
            coherence: self.mean_coherence(cx)?,
            is_complete: in_every(self.phase.as_slice()?, pixels, has_phase, cx),
        })
    }
}

/// What all tiles share.
struct Plan {
    /// Each pair's phase at the reference pixel.
    reference: Vec<f32>,
    /// Each pair's metres a year for one radian.
    rates: Vec<f32>,
    /// For each pair, 1, or -1 if it runs backwards in time.
    signs: Vec<f32>,
    /// The pairs (i, j), (j, k) and (i, k).
    triplets: Vec<[usize; 3]>,
    /// Connected pixels, coherence, velocity, open triplets and water.
    layers: [Layer; 5],
}

impl Plan {
    fn new(survey: &Survey, cx: &Context) -> Result<Self> {
        let stack = &survey.stack;
        let pairs = stack.network.pairs();
        let at = survey.reference()?.map(|index| index..index + 1);
        let reference = read_pairs(&*stack.cached("unwrapPhase")?, &stack.kept, at, cx)?;
        let metres = stack.attributes.scale("unwrapPhase")?;
        let years =
            |&[a, b]: &[usize; 2]| survey.dates[b].days_since(&survey.dates[a]) / DAYS_PER_YEAR;
        let forwards = pairs.iter().enumerate().map(|(m, &[a, b])| ((a.min(b), a.max(b)), m));
        let forwards: BTreeMap<_, _> = forwards.rev().collect();
        let mut triplets = Vec::new();
        for (&(i, j), &first) in &forwards {
            for (&(_, k), &second) in forwards.range((j, 0)..(j + 1, 0)) {
                triplets.extend(forwards.get(&(i, k)).map(|&both| [first, second, both]));
            }
        }
        let layer = |file, kind, unit| Layer::new(file, kind, unit, common_attributes(stack));
        Ok(Self {
            reference: reference.as_slice()?.to_vec(),
            rates: pairs.iter().map(|pair| (metres / years(pair)) as f32).collect(),
            signs: pairs.iter().map(|[a, b]| if a < b { 1.0 } else { -1.0 }).collect(),
            triplets,
            layers: [
                layer(CONNECTED, "mask", "1"),
                layer(COHERENCE, "coherence", "1"),
                layer("avgPhaseVelocity.h5", "velocity", "m/year"),
                layer("numTriNonzeroIntAmbiguity.h5", "mask", "1"),
                layer(WATER, "waterMask", "1"),
            ],
        })
    }

    /// Counts the triplets that miss by a turn, at the pixels from `first` on.
    #[inline(always)]
    fn count_open(
        &self,
        phase: &[f32],
        first: usize,
        referenced: &mut [[f32; RUN]],
        out: &mut [f32],
    ) {
        let mut counts = [0.0f32; RUN];
        let images = phase.chunks(phase.len() / self.reference.len());
        for (m, (image, own)) in images.zip(&mut *referenced).enumerate() {
            let (reference, sign) = (self.reference[m], self.signs[m]);
            for ((own, count), &y) in own.iter_mut().zip(&mut counts).zip(&image[first..]) {
                *own = if y == 0.0 { 0.0 } else { (y - reference) * sign };
                *count = if own.is_nan() { f32::NAN } else { *count };
            }
        }
        for triplet in &self.triplets {
            let [first, second, both] = triplet.map(|m| &referenced[m]);
            for pixel in 0..RUN {
                let closure = first[pixel] + second[pixel] - both[pixel];
                counts[pixel] += if (-PI..PI).contains(&closure) { 0.0 } else { 1.0 };
            }
        }
        let all = self.triplets.len() as f32;
        out.iter_mut()
            .zip(counts)
            .for_each(|(out, own)| *out = if own == all { f32::NAN } else { own });
    }

    /// The mean velocity, and the count of open triplets.
    fn maps(&self, pairs: &PairLayers, cx: &Context) -> Result<[Array; 2]> {
        let mut velocity = Array::blank(DType::F32, pairs.image())?;
        let mut open = Array::blank(DType::F32, pairs.image())?;
        let pixels = velocity.len();
        let phase = pairs.phase.as_slice::<f32>()?;
        let runs = velocity
            .make_mut::<f32>()?
            .chunks_mut(RUN)
            .zip(open.make_mut::<f32>()?.chunks_mut(RUN));
        cx.for_each_init(
            runs.enumerate(),
            || vec![[0.0; RUN]; self.reference.len()],
            |scratch, (run, (velocity, open))| {
                vectorized(
                    #[inline(always)]
                    || {
                        let rate = |m: usize, y: f32| (y - self.reference[m]) * self.rates[m];
                        mean(phase, pixels, run * RUN, rate, velocity);
                        self.count_open(phase, run * RUN, scratch, open);
                    },
                )
            },
        );
        Ok([velocity, open])
    }
}

/// Makes the stack's averages and masks, and tells `Inversion` which pixels to skip.
#[derive(Deserialize, JsonSchema)]
pub struct QuickOverview {
    #[serde(skip)]
    plan: Option<Plan>,
}

impl Map for QuickOverview {
    type In = StackBlock;
    type Out = StackBlock;

    fn map(&mut self, mut block: StackBlock, cx: &Context) -> Result<StackBlock> {
        let own = &mut Arc::make_mut(&mut block.product).own;
        let (Some(pairs), Some(survey)) = (own.pairs.take(), own.survey.clone()) else {
            bail!("the block does not come straight from a ReadStack");
        };
        let project = &survey.project;
        let plan = once(&mut self.plan, || Plan::new(&survey, cx))?;
        let averages = Averages {
            connected: pairs.connected(cx)?,
            coherence: pairs.mean_coherence(cx)?,
            is_complete: Vec::new(),
        };
        let has_coherence = non_zero(&averages.coherence)?;
        let inside = |image: &Option<super::masks::Image>| match image {
            Some(image) => non_zero(&image.read(
                &project.geometry,
                &own.part,
                |name| averages.named(name),
                cx,
            )?),
            None => Ok(vec![Bool::from(true); has_coherence.len()]),
        };
        let land = inside(&project.water)?;
        let mut wanted = inside(&project.inversion_mask)?;
        wanted.iter_mut().zip(&has_coherence).for_each(|(wanted, has)| wanted.0 &= has.0);
        own.wanted = wanted.iter().filter(|pixel| pixel.get()).count();
        block.layers[3] = Array::from_slice(pairs.image(), &wanted)?.into();

        let [velocity, mut open] = plan.maps(&pairs, cx)?;
        for ((count, land), has) in
            open.make_mut::<f32>()?.iter_mut().zip(&land).zip(&has_coherence)
        {
            *count = if land.get() && has.get() { *count } else { f32::NAN };
        }
        let is_new_water = project.water.as_ref().is_some_and(|water| water.is_new_water());
        let maps = [
            Some(averages.connected),
            Some(averages.coherence),
            Some(velocity),
            (!plan.triplets.is_empty()).then_some(open),
            is_new_water.then(|| Array::from_slice(pairs.image(), &land)).transpose()?,
        ];
        own.maps.extend(
            plan.layers.iter().zip(maps).filter_map(|(layer, map)| Some((layer.clone(), map?))),
        );
        Ok(block)
    }
}
