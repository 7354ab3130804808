//! Writes the mask as its blocks arrive.

use std::fs::File;
use std::path::PathBuf;

use wcflow_core::prelude::*;
use wcflow_io::hdf5::{Reserved, Writer};

use super::npz::Npz;

const NAME: &str = "mask";

/// The shape comes with the first block.
enum Output {
    NewNpz(File),
    NewHdf5(Writer),
    Npz(Npz),
    Hdf5(Writer, Reserved),
}

/// Writes blocks of rows as the one array `mask`.
#[derive(Deserialize, JsonSchema)]
pub struct MaskSink {
    /// The file: `.npz`, `.h5` or `.hdf5`.
    output: PathBuf,
    #[serde(skip)]
    file: Option<Output>,
    /// The rows written, and the type and shape of the whole.
    #[serde(skip)]
    progress: Option<(usize, DType, [usize; 2])>,
    /// The blocks so far of a mask that comes column by column, as a transposed one does.
    #[serde(skip)]
    columns: Vec<Array>,
}

impl MaskSink {
    fn is_hdf5(&self) -> Result<bool> {
        let ending = self.output.extension().unwrap_or_default().to_ascii_lowercase();
        match ending.to_str() {
            Some("h5" | "hdf5") => Ok(true),
            Some("npz") => Ok(false),
            _ => bail!("key \"output\" is {:?}; expected an .npz or .h5 file", self.output),
        }
    }

    fn failure(&self) -> String {
        format!("cannot write {:?}", self.output)
    }
}

impl Sink for MaskSink {
    type In = Tensor;

    fn check(&self) -> Result<()> {
        self.is_hdf5().map(drop)
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.file = Some(match self.is_hdf5()? {
            true => Output::NewHdf5(Writer::create(&self.output, cx)?),
            false => Output::NewNpz(cx.create(&self.output)?.file),
        });
        Ok(())
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.output.clone())
    }

    fn separability(&self, _: &Cut) -> Separability {
        Separability::HandlesBlocks
    }

    fn take(&mut self, block: Tensor, cx: &Context) -> Result<()> {
        let &[rows, mut width] = block.shape() else {
            bail!("a block has shape {:?}; expected 2 axes", block.shape())
        };
        let mut place = cx.place_in(&self.output, NAME, block.place)?;
        let mut array = block.into_host()?;
        if let Some(columns) = place.take_if(|place| place.axis == 1) {
            self.columns.push(array);
            if columns.start + width < columns.total {
                return Ok(());
            }
            array = Array::concatenate(&std::mem::take(&mut self.columns), 1, cx)?;
            width = array.shape()[1];
        }
        let dtype = array.dtype();
        let (start, total) = place.map_or((0, rows), |place| (place.start, place.total));
        let shape = [total, width];
        let follows = self.progress.unwrap_or((0, dtype, shape)) == (start, dtype, shape);
        ensure!(follows, "the block at row {start} does not continue the blocks before it");
        self.progress = Some((start + rows, dtype, shape));

        let mut file = match self.file.take().context("not open")? {
            Output::NewNpz(file) => {
                Output::Npz(Npz::new(file, NAME, dtype, &shape).with_context(|| self.failure())?)
            }
            Output::NewHdf5(writer) => {
                let reserved = writer.reserve(NAME, dtype, &shape)?;
                Output::Hdf5(writer, reserved)
            }
            started => started,
        };
        if let Output::Npz(npz) = &mut file {
            npz.append(array.bytes()).with_context(|| self.failure())?;
        } else if let Output::Hdf5(_, reserved) = &file {
            reserved.write(&[start, 0], &array)?;
        }
        self.file = Some(file);
        Ok(())
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        let complete = self.progress.is_some_and(|(rows, _, [total, _])| rows == total);
        match self.file.take().filter(|_| complete) {
            Some(Output::Npz(npz)) => npz.finish().with_context(|| self.failure()),
            Some(Output::Hdf5(writer, _)) => writer.finish(),
            _ => bail!("the blocks ended before the last row of {:?}", self.output),
        }
    }
}
