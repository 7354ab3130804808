//! The pass over the stack that serves the overview and the inversion.

use std::num::NonZeroUsize;
use std::sync::Arc;

use wcflow_core::prelude::*;
use wcflow_core::{Data, Item, Node, Outbox};

use super::overview::PairLayers;
use super::project::Survey;
use super::{dem_error, once, one_to_one, velocity};
use crate::inversion::StackBlock;
use crate::inversion::reader::Reader;
use crate::inversion::tiles::{Narrow, Part, Tiling};

/// A part of a survey's stack, yet to be read.
#[derive(Clone)]
pub struct Tile {
    survey: Arc<Survey>,
    part: Part,
}

impl Data for Tile {
    const KIND: &str = "tile";

    fn bytes(&self) -> usize {
        0
    }
}

/// The parts that a pass over the stack reads.
pub(super) fn parts(
    survey: &Survey,
    block_rows: Option<NonZeroUsize>,
    cx: &Context,
) -> Result<Vec<Part>> {
    let stack = &survey.stack;
    let names = ["unwrapPhase", "coherence", "connectComponent"].into_iter();
    let rasters = names.filter(|name| stack.file.has(name)).map(|name| stack.raster(name));
    let rasters = rasters.collect::<Result<Vec<_>>>()?;
    let pixel_bytes = size_of::<f32>() * (stack.shape[0] * rasters.len() + survey.dates.len());
    let rasters = rasters.iter().collect();
    Ok(Tiling { rasters, pixel_bytes, block_rows, narrow: Narrow::IfLarge }.parts(cx))
}

/// Checks the later steps against the chosen dates, and cuts the stack into tiles along its chunks.
#[derive(Deserialize, JsonSchema)]
pub struct StackTiles {
    /// Rows per tile, which then has the whole width. It never changes the result.
    block_rows: Option<NonZeroUsize>,
}

impl Node for StackTiles {
    one_to_one!(Survey => Tile);

    fn call(&mut self, mut inputs: Vec<Item>, out: &mut Outbox, cx: &Context) -> Result<()> {
        let survey: Arc<Survey> = Arc::new(inputs.remove(0).take()?);
        survey.project.corrections.check(&survey, cx)?;
        survey.project.reference_date.check(&survey)?;
        dem_error::check(&survey)?;
        velocity::check(&survey)?;
        for part in parts(&survey, self.block_rows, cx)? {
            out.send(0, Tile { survey: survey.clone(), part });
        }
        Ok(())
    }
}

/// Reads the kept pairs of each tile, for `QuickOverview` and `Inversion`.
#[derive(Deserialize, JsonSchema)]
pub struct ReadStack {
    #[serde(skip)]
    reader: Option<Reader>,
}

impl Map for ReadStack {
    type In = Tile;
    type Out = StackBlock;

    fn map(&mut self, Tile { survey, part }: Tile, cx: &Context) -> Result<StackBlock> {
        let settings = &survey.project.inversion;
        let reader = once(&mut self.reader, || {
            Reader::open(survey.stack.clone(), settings, Some(survey.reference()?), cx)
        })?;
        let wanted = vec![Bool::from(true); part[0].len() * part[1].len()];
        let mut block = reader.block(part.clone(), &wanted, cx)?;
        let layers = block.named();
        let phase = (settings.dataset == "unwrapPhase").then_some(layers.observations);
        let mask = (settings.mask_dataset == Some("coherence")).then_some(layers.mask);
        let coherence = reader.weight_raster.map(|_| layers.weight_source).or(mask);
        let pairs = PairLayers::read(&survey.stack, &part, [phase, coherence], cx)?;
        let own = &mut Arc::make_mut(&mut block.product).own;
        own.pairs = Some(pairs);
        own.survey = Some(survey);
        Ok(block)
    }
}
