//! Changing one image of an existing file.

use std::path::Path;

use ndarray::Ix2;
use wcflow_core::prelude::*;

use super::raw;

/// An image of whole numbers in a copy of a file. The copy is an output of the run, so it replaces
/// the original only once the run has succeeded.
pub struct Editor {
    label: String,
    dataset: hdf5_metno::Dataset,
    file: hdf5_metno::File,
}

impl Editor {
    /// Copies `original` to `output`, which may be the same path. The image `name` keeps its type,
    /// attributes and compression. If it is missing it is made, as uint32 of this shape.
    pub fn open(
        original: &Path,
        output: &Path,
        name: &str,
        shape: [usize; 2],
        cx: &Context,
    ) -> Result<Self> {
        let label = format!("cannot write {name:?} to {output:?}");
        let mut copy = cx.create(output)?;
        let mut open = || {
            ensure!(copy.temporary != output, "HDF5 needs a regular file");
            std::io::copy(&mut std::fs::File::open(original)?, &mut copy.file)?;
            let file = raw::edit_file(&copy.temporary)?;
            let is_here = |object: &hdf5_metno::Location| {
                let is_here = raw::file_name(object)? == raw::file_name(&file)?;
                ensure!(is_here, "a link leads to another file");
                Ok(())
            };
            let group = file.group(name.rsplit_once('/').map_or("/", |(group, _)| group))?;
            is_here(&group)?;
            let dataset = match file.link_exists(name) {
                true => file.dataset(name)?,
                false => {
                    file.new_dataset::<u32>().obj_track_times(false).shape(shape).create(name)?
                }
            };
            is_here(&dataset)?;
            let found = dataset.shape();
            ensure!(found == shape, "it has shape {found:?}; expected {shape:?}");
            Ok(Self { label: label.clone(), dataset, file })
        };
        open().with_context(|| label.clone())
    }

    /// The rows of a chunk. Writing whole chunks compresses each once.
    pub fn chunk_rows(&self) -> usize {
        self.dataset.chunk().map_or(1, |chunk| chunk[0])
    }

    /// Writes whole rows of uint32, from the row `first` on.
    pub fn write(&self, first: usize, rows: &Array) -> Result<()> {
        let write = || {
            let rows = rows.view::<u32, Ix2>()?;
            let stored = self.dataset.dtype()?.to_descriptor()?;
            let hdf5_metno::types::TypeDescriptor::Unsigned(size) = stored else {
                bail!("it is {stored}; expected unsigned integers");
            };
            // The library would clip such a value in silence.
            let largest = rows.iter().copied().max().unwrap_or(0);
            let fits = u128::from(largest) < 1 << (8 * size as u32);
            ensure!(fits, "it is {stored}, which cannot hold the value {largest}");
            Ok(self.dataset.write_slice(rows, (first..first + rows.nrows(), ..))?)
        };
        write().with_context(|| self.label.clone())
    }

    /// Completes the copy.
    pub fn finish(self) -> Result<()> {
        let Self { label, dataset, file } = self;
        file.flush().with_context(|| label.clone())?;
        drop(dataset);
        file.close().context(label)
    }
}
