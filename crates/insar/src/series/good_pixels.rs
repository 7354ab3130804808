//! The mask of the pixels whose series can be trusted.

use wcflow_core::prelude::*;
use wcflow_core::vectorized;

use super::geometry::read_floats;
use super::masks::GOOD;
use super::project::Inputs;
use super::scene::{Raster, Scene};
use crate::inversion::SeriesBlock;
use crate::inversion::attributes::python_bool;
use crate::inversion::product::Layer;
use crate::inversion::settings::PREFIX;
use crate::inversion::sink::Census;

#[derive(Clone)]
pub(super) struct GoodRules {
    min_coherence: f32,
    /// That, as the user spelt it.
    spelt: String,
    min_pixels: f64,
    masks_shadow: bool,
}

impl GoodRules {
    pub fn read(Inputs { settings, .. }: &Inputs) -> Result<Self> {
        let key = "networkInversion.minTempCoh";
        Ok(Self {
            min_coherence: settings.number(key, 0.7)? as f32,
            spelt: settings.parsed(key, "", |text| Some(text.into()))?.unwrap_or("0.7".into()),
            min_pixels: settings.number("networkInversion.minNumPixel", 100.0)?,
            masks_shadow: settings.flag("networkInversion.shadowMask", true)?,
        })
    }
}

/// Which pixels of a series are not 0 at every date.
fn live_pixels(series: &[f32], pixels: usize) -> Vec<bool> {
    let mut is_live = vec![false; pixels];
    vectorized(
        #[inline(always)]
        || {
            for image in series.chunks(pixels) {
                is_live
                    .iter_mut()
                    .zip(image)
                    .for_each(|(is_live, &value)| *is_live |= value != 0.0);
            }
        },
    );
    is_live
}

/// Makes `maskTempCoh.h5`, and fails if too few pixels are in it. Turns the blocks of `Inversion`
/// into the scenes that the later steps take.
#[derive(Deserialize, JsonSchema)]
pub struct GoodPixels {
    #[serde(skip)]
    census: Census,
    #[serde(skip)]
    count: usize,
    #[serde(skip)]
    rules: Option<GoodRules>,
}

impl Map for GoodPixels {
    type In = SeriesBlock;
    type Out = Scene;

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn map(&mut self, block: SeriesBlock, cx: &Context) -> Result<Scene> {
        ensure!(!block.product.is_tile(), "a block is a tile; put a JoinTiles before this node");
        self.census.add(&block)?;
        let mut product = (*block.product).clone();
        let own = std::mem::take(&mut product.own);
        let survey = own.survey.context("the block does not come from a ReadStack")?;
        let [series, coherence, count, _] = block.layers.map(Tensor::into_host);
        let (series, coherence) = (series?, coherence?);
        let rules = self.rules.get_or_insert_with(|| survey.project.good.clone());

        let is_coherent = |&value: &f32| Bool::from(value >= rules.min_coherence);
        let mut good: Vec<_> = coherence.as_slice::<f32>()?.iter().map(is_coherent).collect();
        if let Some(shadow) = survey.project.geometry.shadow.as_ref().filter(|_| rules.masks_shadow)
        {
            let shadow = read_floats(shadow, &own.part, cx)?;
            let pixels = good.iter_mut().zip(shadow.as_slice::<f32>()?);
            pixels.for_each(|(good, &shadow)| good.0 &= u8::from(shadow != 1.0));
        }
        self.count += good.iter().filter(|pixel| pixel.get()).count();
        let mut attributes = (*product.layers[1].attributes).clone();
        attributes.insert(format!("{PREFIX}minTempCoh"), rules.spelt.clone());
        attributes.insert(format!("{PREFIX}shadowMask"), python_bool(rules.masks_shadow));

        let mut maps = own.maps;
        maps.push((
            Layer::new(GOOD, "mask", "1", attributes),
            Array::from_slice(coherence.shape(), &good)?,
        ));
        maps.push((product.layers[1].clone(), coherence));
        maps.push((product.layers[2].clone(), count?));
        Ok(Scene {
            survey,
            rows: own.part[0].clone(),
            is_live: live_pixels(series.as_slice()?, good.len()),
            series: vec![Raster::new(product.layers[0].clone(), series)],
            residuals: Vec::new(),
            maps: maps.into_iter().map(|(layer, values)| Raster::new(layer, values)).collect(),
            product: product.into(),
            ramp: None,
            noise: None,
            reference_date: 0,
            dates_used: Vec::new(),
        })
    }

    fn finish(&mut self, cx: &Context) -> Result<()> {
        self.census.tell(cx);
        let Some(GoodRules { spelt, min_pixels, .. }) = &self.rules else { return Ok(()) };
        ensure!(
            self.count as f64 >= *min_pixels,
            "only {} pixels reach a temporal coherence of {spelt} ({PREFIX}minTempCoh), and \
             {PREFIX}minNumPixel is {min_pixels}",
            self.count
        );
        Ok(())
    }
}
