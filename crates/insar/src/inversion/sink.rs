//! Writes MintPy's files as their blocks arrive.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use wcflow_core::Place;
use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Reserved, Strings, Writer};

use super::product::Layer;
use super::{Product, SeriesBlock};

/// Writes the time series, its quality, its count and any covariance under MintPy's names.
#[derive(Deserialize, JsonSchema)]
pub struct TimeSeriesSink {
    /// The folder; it is made if missing, and other files in it stay.
    output: PathBuf,
    #[serde(skip)]
    files: Vec<(Writer, Reserved)>,
    #[serde(skip)]
    census: Census,
}

/// Counts the pixels that were solved.
#[derive(Default)]
pub(crate) struct Census {
    pixels: usize,
    wanted: usize,
    solved: usize,
    product: Arc<Product>,
}

impl Census {
    pub fn add(&mut self, block: &SeriesBlock) -> Result<()> {
        let product = &block.product;
        let counts = block.layers[2].host()?.as_slice::<f32>()?;
        self.pixels += counts.len();
        self.wanted += product.own.wanted;
        self.solved += counts.iter().filter(|&&count| count > 0.0).count();
        // The reference pixel has a count whatever happens.
        let has_reference =
            product.reference_pixel.is_some_and(|[y, _]| product.own.part[0].contains(&y));
        self.solved = self.solved.saturating_sub(usize::from(has_reference));
        self.product = product.clone();
        Ok(())
    }

    pub fn tell(&self, cx: &Context) {
        let Self { pixels, wanted, solved, .. } = *self;
        let why = match wanted {
            0 => "the water mask or the average quality is 0 on all",
            _ => &self.product.why_unsolved,
        };
        if solved > 0 {
            cx.notice(format_args!("solved {solved} of {pixels} pixels"));
        } else if pixels > 0 {
            cx.warn(format_args!("none of {pixels} pixels was solved: {why}"));
        }
    }
}

/// Starts a layer's file, with its attributes, and with the dates if its `leading` axes are dates.
pub(crate) fn create_file(
    folder: &Path,
    layer: &Layer,
    leading: usize,
    product: &Product,
    cx: &Context,
) -> Result<Writer> {
    let writer = Writer::create(&folder.join(&layer.file), cx)?;
    for (name, value) in layer.attributes.iter() {
        writer.set_attribute("/", name, &value.as_str().into())?;
    }
    let dates = [product.dates.len()];
    if leading > 0 {
        writer.write_text("date", &dates, &product.dates, Strings::Fixed)?;
    }
    if leading == 1 {
        writer.write("bperp", &Array::from_slice(&dates, &product.baselines)?)?;
    }
    Ok(writer)
}

pub(crate) fn require_folder(output: &Path) -> Result<()> {
    ensure!(!output.is_file(), "key \"output\" is {output:?}, a file; expected a folder");
    Ok(())
}

impl Sink for TimeSeriesSink {
    type In = SeriesBlock;

    fn open(&mut self, _: &Context) -> Result<()> {
        require_folder(&self.output)
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.output.join("wcflow"))
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn take(&mut self, block: SeriesBlock, cx: &Context) -> Result<()> {
        let product = &block.product;
        ensure!(!product.layers.is_empty(), "the blocks name no output files");
        ensure!(!product.is_tile(), "a block is a tile; put a JoinTiles before this node");
        let rows = block.layers[0].place.context("a block has no place")?;
        let mut outputs = Vec::new();
        for (layer, tensor) in product.layers.iter().zip(&block.layers) {
            outputs.push((layer, tensor.host()?));
        }
        outputs.extend(product.own.maps.iter().map(|(layer, map)| (layer, map)));
        for (index, (layer, values)) in outputs.into_iter().enumerate() {
            let axis = values.shape().len().saturating_sub(2);
            let path = self.output.join(&layer.file);
            // The names depend on the stack and the template, so they come with the first block.
            let is_new = index == self.files.len();
            let writer = is_new.then(|| create_file(&self.output, layer, axis, product, cx));
            let writer = writer.transpose()?;
            let place = cx.place_in(&path, &layer.dataset, Some(Place { axis, ..rows }))?;
            let place = place.context("a block has no place")?;
            if let Some(writer) = writer {
                let shape = [&values.shape()[..axis], &[place.total, product.shape[1]]].concat();
                let reserved = writer.reserve(&layer.dataset, values.dtype(), &shape)?;
                self.files.push((writer, reserved));
            }
            let mut start = vec![0; values.shape().len()];
            start[axis] = place.start;
            self.files[index].1.write(&start, values)?;
        }
        self.census.add(&block)
    }

    fn finish(&mut self, cx: &Context) -> Result<()> {
        self.census.tell(cx);
        self.files.drain(..).try_for_each(|(writer, _)| writer.finish())
    }
}
