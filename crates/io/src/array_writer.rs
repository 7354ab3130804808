//! Writes named arrays, whole or in blocks, into the kind of file that its name asks for.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use wcflow_core::Place;
use wcflow_core::prelude::*;

use crate::array_file::{ends_in, is_hdf5};
use crate::zip_writer::ZipWriter;
use crate::{ArchiveWriter, hdf5, npy};

enum Format {
    Archive(Box<ArchiveWriter>),
    Npy { file: File, has_array: bool },
    Hdf5(hdf5::Writer),
}

/// An array whose rows go to the file as they come.
struct Streamed {
    name: String,
    dtype: DType,
    shape: Vec<usize>,
    rows_written: usize,
    /// Set in an HDF5 file.
    dataset: Option<hdf5::Reserved>,
}

/// Writes `.npz`, `.npy`, HDF5 or a tar. A name that comes again gets `_1`, `_2`, ... added.
pub struct ArrayWriter {
    path: PathBuf,
    format: Format,
    may_stream: bool,
    streamed: Option<Streamed>,
    /// The blocks so far of arrays that are not streamed.
    gathered: HashMap<String, Vec<Array>>,
    /// How often each name has been begun.
    counts: HashMap<String, usize>,
}

impl ArrayWriter {
    /// Starts an output. `level` is the compression, from 0, none, to 9. Arrays that come in blocks
    /// may be mixed in any order, and each is held until its last block.
    pub fn create(path: &Path, level: u32, cx: &Context) -> Result<Self> {
        let format = if is_hdf5(path) {
            Format::Hdf5(hdf5::Writer::create(path, cx)?)
        } else if ends_in(path, &["npy"]) {
            Format::Npy { file: cx.create(path)?.file, has_array: false }
        } else {
            Format::Archive(Box::new(ArchiveWriter::create(path, level, cx)?))
        };
        Ok(Self {
            path: path.into(),
            format,
            may_stream: false,
            streamed: None,
            gathered: HashMap::new(),
            counts: HashMap::new(),
        })
    }

    /// Promises that each array is complete before the next begins. Blocks of rows are then written
    /// as they come, except into a tar.
    pub fn one_at_a_time(mut self) -> Self {
        self.may_stream = match &mut self.format {
            Format::Archive(archive) => archive.zip().is_some(),
            Format::Npy { .. } | Format::Hdf5(_) => true,
        };
        self
    }

    /// Writes a whole array, or the next block of one.
    pub fn write(&mut self, name: &str, tensor: &Tensor, cx: &Context) -> Result<()> {
        let array = tensor.host()?;
        let Some(place) = cx.place_in(&self.path, name, tensor.place)? else {
            return self.write_whole(name, array, cx);
        };
        if self.may_stream && place.axis == 0 && !array.shape().is_empty() {
            return self.stream(name, array, place, cx);
        }
        self.gathered.entry(name.into()).or_default().push(array.clone());
        let len = array.shape().get(place.axis);
        if len.is_some_and(|len| place.start + len < place.total) {
            return Ok(());
        }
        let blocks = self.gathered.remove(name).unwrap_or_default();
        self.write_whole(name, &Array::concatenate(&blocks, place.axis, cx)?, cx)
    }

    fn failure(&self) -> String {
        format!("cannot write {:?}", self.path)
    }

    /// The name that the next array called `name` has in the file.
    fn next_name(&mut self, name: &str) -> Result<String> {
        if let Some(streamed) = &self.streamed {
            bail!("another array came before the last block of {:?}", streamed.name);
        }
        let count = self.counts.entry(name.into()).or_default();
        let name = if *count == 0 { name.into() } else { format!("{name}_{count}") };
        *count += 1;
        if let Format::Npy { has_array, .. } = &mut self.format {
            ensure!(!*has_array, "{:?} holds one array, so {name:?} does not fit", self.path);
            *has_array = true;
        }
        Ok(name)
    }

    /// Writes an array that is not cut into blocks, and that every shard has alike.
    pub fn write_whole(&mut self, name: &str, array: &Array, cx: &Context) -> Result<()> {
        let name = self.next_name(name)?;
        match &mut self.format {
            Format::Archive(archive) => archive.add_array(&name, array, cx),
            Format::Hdf5(file) => file.write(&name, array),
            Format::Npy { .. } => {
                self.append(&npy::header(array.dtype(), array.shape()), cx)?;
                self.append(array.bytes(), cx)
            }
        }
    }

    /// Adds to an `.npy` file, or to a zip's open member.
    fn append(&mut self, bytes: &[u8], cx: &Context) -> Result<()> {
        let appended = match &mut self.format {
            Format::Npy { file, .. } => file.write_all(bytes).map_err(Into::into),
            _ => self.zip().context("it takes no bytes")?.append(bytes, cx),
        };
        appended.with_context(|| self.failure())
    }

    fn zip(&mut self) -> Option<&mut ZipWriter> {
        match &mut self.format {
            Format::Archive(archive) => archive.zip(),
            Format::Npy { .. } | Format::Hdf5(_) => None,
        }
    }

    fn begin(
        &mut self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        cx: &Context,
    ) -> Result<Streamed> {
        let stored_name = self.next_name(name)?;
        let mut dataset = None;
        if let Format::Hdf5(file) = &self.format {
            dataset = Some(file.reserve(&stored_name, dtype, shape)?);
        } else {
            if let Some(zip) = self.zip() {
                zip.begin(&format!("{stored_name}.npy")).with_context(|| self.failure())?;
            }
            self.append(&npy::header(dtype, shape), cx)?;
        }
        Ok(Streamed { name: name.into(), dtype, shape: shape.into(), rows_written: 0, dataset })
    }

    fn stream(&mut self, name: &str, block: &Array, place: Place, cx: &Context) -> Result<()> {
        let rows = block.shape()[0];
        let shape = [&[place.total], &block.shape()[1..]].concat();
        let mut streamed = match self.streamed.take() {
            Some(streamed) => streamed,
            None => self.begin(name, block.dtype(), &shape, cx)?,
        };
        let continues = streamed.name == name
            && streamed.dtype == block.dtype()
            && streamed.shape == shape
            && streamed.rows_written == place.start
            && place.start + rows <= place.total;
        ensure!(
            continues,
            "the block at row {} does not continue the blocks before it",
            place.start
        );

        if let Some(dataset) = &streamed.dataset {
            let mut start = vec![0; shape.len()];
            start[0] = place.start;
            dataset.write(&start, block)?;
        } else {
            self.append(block.bytes(), cx)?;
        }
        streamed.rows_written += rows;
        if streamed.rows_written < place.total {
            self.streamed = Some(streamed);
        } else if let Some(zip) = self.zip() {
            zip.end().with_context(|| self.failure())?;
        }
        Ok(())
    }

    /// The arrays begun so far.
    pub fn arrays(&self) -> usize {
        self.counts.values().sum()
    }

    /// Completes the file.
    pub fn finish(self) -> Result<()> {
        let streamed = self.streamed.as_ref().map(|streamed| &streamed.name);
        if let Some(name) = streamed.or(self.gathered.keys().next()) {
            bail!("the stream ended before the last block of {name:?}");
        }
        match self.format {
            Format::Archive(archive) => archive.finish(),
            Format::Hdf5(file) => file.finish(),
            Format::Npy { has_array: true, .. } => Ok(()),
            Format::Npy { .. } => bail!("no array came for {:?}", self.path),
        }
    }
}
