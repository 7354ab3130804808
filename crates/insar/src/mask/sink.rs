//! Writes the mask as its blocks arrive.

use std::path::PathBuf;

use wcflow_core::prelude::*;
use wcflow_io::ArrayWriter;

/// Writes blocks of rows as the one array `mask`.
#[derive(Deserialize, JsonSchema)]
pub struct MaskSink {
    /// The file: `.npz`, `.h5` or `.hdf5`.
    output: PathBuf,
    #[serde(skip)]
    writer: Option<ArrayWriter>,
}

impl Sink for MaskSink {
    type In = Tensor;

    fn check(&self) -> Result<()> {
        let ending = self.output.extension().unwrap_or_default().to_ascii_lowercase();
        ensure!(
            matches!(ending.to_str(), Some("npz" | "h5" | "hdf5")),
            "key \"output\" is {:?}; expected an .npz or .h5 file",
            self.output
        );
        Ok(())
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer = Some(ArrayWriter::create(&self.output, 0, cx)?.one_at_a_time());
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.output.clone())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn take(&mut self, block: Tensor, cx: &Context) -> Result<()> {
        let shape = block.shape();
        ensure!(shape.len() == 2, "a block has shape {shape:?}; expected 2 axes");
        let writer = self.writer.as_mut().context("not open")?;
        writer.write("mask", &block, cx)?;
        ensure!(writer.arrays() <= 1, "a second mask came, and {:?} holds one", self.output);
        Ok(())
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        let writer = self.writer.take().context("not open")?;
        ensure!(writer.arrays() == 1, "the blocks ended before the last row of {:?}", self.output);
        writer.finish()
    }
}
