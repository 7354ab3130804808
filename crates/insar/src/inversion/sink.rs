//! Writes MintPy's files as their blocks arrive.

use std::path::PathBuf;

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
    /// The names depend on the stack and the template, so they come with the first block.
    fn create(&mut self, block: &SeriesBlock, cx: &Context) -> Result<()> {
        let (product, dates) = (&block.product, block.product.dates.len());
        ensure!(!product.layers.is_empty(), "the blocks name no output files");
        for (layer, tensor) in product.layers.iter().zip(&block.layers) {
            let writer = Writer::create(&self.output.join(layer.file), cx)?;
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
            let shape = [leading, &product.shape].concat();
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

    fn take(&mut self, block: SeriesBlock, cx: &Context) -> Result<()> {
        if self.files.is_empty() {
            self.create(&block, cx)?;
        }
        for ((_, reserved), layer) in self.files.iter().zip(&block.layers) {
            let (place, mut start) =
                (layer.place.context("a block has no place")?, vec![0; layer.shape().len()]);
            start[place.axis] = place.start;
            reserved.write(&start, layer.host()?)?;
        }
        Ok(())
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.files.drain(..).try_for_each(|(writer, _)| writer.finish())
    }
}
