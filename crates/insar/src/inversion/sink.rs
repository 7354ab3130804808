//! Writes MintPy's files as their blocks arrive.

use std::path::PathBuf;

use wcflow_core::Place;
use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Reserved, Strings, Writer};

use super::SeriesBlock;

/// Writes the time series, its quality, its count and any covariance under MintPy's names.
#[derive(Deserialize, JsonSchema)]
pub struct TimeSeriesSink {
    /// The folder; it is made if missing, and other files in it stay.
    output: PathBuf,
    #[serde(skip)]
    files: Vec<(Writer, Reserved)>,
}

impl TimeSeriesSink {
    fn place(&self, block: &SeriesBlock, index: usize, cx: &Context) -> Result<Place> {
        let layer = &block.product.layers[index];
        let place =
            cx.place_in(&self.output.join(layer.file), layer.dataset, block.layers[index].place);
        place?.context("a block has no place")
    }

    /// The names depend on the stack and the template, so they come with the first block.
    fn create(&mut self, block: &SeriesBlock, cx: &Context) -> Result<()> {
        let product = &block.product;
        let dates = block.product.dates.len();
        ensure!(!product.layers.is_empty(), "the blocks name no output files");
        for (index, (layer, tensor)) in product.layers.iter().zip(&block.layers).enumerate() {
            let writer = Writer::create(&self.output.join(layer.file), cx)?;
            let place = self.place(block, index, cx)?;
            for (name, value) in &layer.attributes {
                writer.set_attribute("/", name, &value.as_str().into())?;
            }
            let leading = &tensor.shape()[..tensor.shape().len().saturating_sub(2)];
            if !leading.is_empty() {
                writer.write_text("date", &[dates], &product.dates, Strings::Fixed)?;
            }
            if leading.len() == 1 {
                writer.write("bperp", &Array::from_slice(&[dates], &product.baselines)?)?;
            }
            let shape = [leading, &[place.total, product.shape[1]]].concat();
            let reserved = writer.reserve(layer.dataset, DType::F32, &shape)?;
            self.files.push((writer, reserved));
        }
        Ok(())
    }
}

impl Sink for TimeSeriesSink {
    type In = SeriesBlock;

    fn open(&mut self, _: &Context) -> Result<()> {
        ensure!(
            !self.output.is_file(),
            "key \"output\" is {:?}, a file; expected a folder",
            self.output
        );
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.output.join("wcflow"))
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn take(&mut self, block: SeriesBlock, cx: &Context) -> Result<()> {
        if self.files.is_empty() {
            self.create(&block, cx)?;
        }
        for (index, ((_, reserved), layer)) in self.files.iter().zip(&block.layers).enumerate() {
            let place = self.place(&block, index, cx)?;
            let mut start = vec![0; layer.shape().len()];
            start[place.axis] = place.start;
            reserved.write(&start, layer.host()?)?;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.files.drain(..).try_for_each(|(writer, _)| writer.finish())
    }
}
