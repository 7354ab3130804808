//! Writing. The same content always gives the same bytes.

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hdf5_metno::dataset::{AllocTime, FillTime};
use hdf5_metno::plist::{FileAccess, FileCreate};
use hdf5_metno::types::{TypeDescriptor, VarLenUnicode};
use hdf5_metno::{Container, Datatype};
use wcflow_core::prelude::*;

use super::raw::{self, Holder};
use super::{Value, read, slab};

/// How a dataset stores its strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strings {
    /// Bytes, as many as the longest has: NumPy's `S`.
    Fixed,
    /// UTF-8 of any length: Python's `str`.
    Variable,
}

/// An HDF5 file being written. Datasets are contiguous, and the groups above them are made.
pub struct Writer {
    path: PathBuf,
    file: hdf5_metno::File,
    bytes: Arc<std::fs::File>,
}

fn write_variable(to: &Container, texts: &[impl AsRef<str>]) -> Result<()> {
    let texts = texts.iter().map(|text| text.as_ref().parse::<VarLenUnicode>());
    Ok(to.write_raw(&texts.collect::<Result<Vec<_>, _>>()?[..])?)
}

impl Writer {
    /// Starts an output file.
    pub fn create(path: &Path, cx: &Context) -> Result<Self> {
        let output = cx.create(path)?;
        ensure!(output.temporary != path, "cannot write {path:?}: HDF5 needs a regular file");
        Self::new(&output.temporary, path)
    }

    /// Starts the file `at` directly, not as an output of a run; `path` is for messages.
    pub fn new(at: &Path, path: &Path) -> Result<Self> {
        let create = || {
            // Without buffers a full disk fails the write. If it fails a dataset's closing
            // instead, the library goes on to crash.
            let access = FileAccess::build()
                .file_locking(false)
                .sieve_buf_size(0)
                .chunk_cache(0, 0, 1.0)
                .finish()?;
            let creation = FileCreate::build().obj_track_times(false).finish()?;
            let file = raw::create_file(at, &creation, &access)?;
            let bytes = Arc::new(std::fs::File::options().write(true).open(at)?);
            anyhow::Ok(Self { path: path.into(), file, bytes })
        };
        create().with_context(|| format!("cannot write {path:?}"))
    }

    fn label(&self, name: &str) -> String {
        format!("cannot write {name:?} to {:?}", self.path)
    }

    /// Makes a group, unless it is there.
    pub fn group(&self, name: &str) -> Result<()> {
        let make = |_| self.file.create_group_builder().obj_track_times(false).create(name);
        self.file.group(name).or_else(make).map(drop).with_context(|| self.label(name))
    }

    fn dataset(&self, name: &str, of: &Datatype, shape: &[usize]) -> Result<hdf5_metno::Dataset> {
        let builder = self.file.new_dataset_builder().obj_track_times(false).no_chunk();
        let builder = builder.alloc_time(Some(AllocTime::Early)).fill_time(FillTime::IfSet);
        Ok(builder.empty_as(of).shape(shape).create(name)?)
    }

    /// Makes a dataset of zeros, to be written in parts.
    pub fn reserve(&self, name: &str, dtype: DType, shape: &[usize]) -> Result<Reserved> {
        let label = self.label(name);
        let make = || {
            let dataset = self.dataset(name, &raw::datatype(dtype)?, shape)?;
            let address = dataset.offset().or(shape.contains(&0).then_some(0));
            address.context("the library gave it no place")
        };
        let address = make().with_context(|| label.clone())?;
        Ok(Reserved { label, bytes: self.bytes.clone(), address, dtype, shape: shape.to_vec() })
    }

    /// Writes a dataset of numbers.
    pub fn write(&self, name: &str, array: &Array) -> Result<()> {
        let shape = array.shape();
        self.reserve(name, array.dtype(), shape)?.write(&vec![0; shape.len()], array)
    }

    /// Writes a dataset of numbers in chunks, shuffled and deflated as asked; level 0 is off.
    pub fn write_filtered(
        &self,
        name: &str,
        array: &Array,
        chunk: &[usize],
        shuffle: bool,
        level: u8,
    ) -> Result<()> {
        if array.is_empty() || (level == 0 && !shuffle) {
            return self.write(name, array);
        }
        let write = || {
            let mut builder = self.file.new_dataset_builder().obj_track_times(false).chunk(chunk);
            builder = if shuffle { builder.shuffle() } else { builder };
            builder = if level > 0 { builder.deflate(level) } else { builder };
            let dataset = builder
                .empty_as(&raw::datatype(array.dtype())?)
                .shape(array.shape())
                .create(name)?;
            Holder::Dataset(&dataset).write(array.bytes())
        };
        write().with_context(|| self.label(name))
    }

    /// Writes a dataset of strings, given in row-major order.
    pub fn write_text(
        &self,
        name: &str,
        shape: &[usize],
        texts: &[impl AsRef<str>],
        strings: Strings,
    ) -> Result<()> {
        let write = || {
            if strings == Strings::Variable {
                let dataset =
                    self.dataset(name, &Datatype::from_type::<VarLenUnicode>()?, shape)?;
                return write_variable(&dataset, texts);
            }
            let len = texts.iter().map(|text| text.as_ref().len()).fold(1, usize::max);
            let padded =
                texts.iter().flat_map(|t| t.as_ref().bytes().chain(std::iter::repeat(0)).take(len));
            let of = Datatype::from_descriptor(&TypeDescriptor::FixedAscii(len))?;
            Holder::Dataset(&self.dataset(name, &of, shape)?).write(&padded.collect::<Vec<_>>())
        };
        write().with_context(|| self.label(name))
    }

    /// Gives a group or dataset a new attribute; `"/"` is the root. Text has variable length.
    pub fn set_attribute(&self, of: &str, name: &str, value: &Value) -> Result<()> {
        let write = || {
            let object = read::object(&self.file, of)?;
            let make =
                |of: Datatype, shape: &[usize]| raw::create_attribute(&object, name, &of, shape);
            let text = Datatype::from_type::<VarLenUnicode>;
            match value {
                Value::Text(one) => write_variable(&*make(text()?, &[])?, &[one]),
                Value::Texts(all) => write_variable(&*make(text()?, &[all.len()])?, all),
                Value::Numbers(array) => {
                    let attribute = make(raw::datatype(array.dtype())?, array.shape())?;
                    Holder::Attribute(&attribute).write(array.bytes())
                }
            }
        };
        write().with_context(|| format!("cannot write attribute {name:?} to {:?}", self.path))
    }

    /// Likewise for a string of fixed length.
    pub fn set_fixed_text(&self, of: &str, name: &str, text: &str) -> Result<()> {
        let write = || {
            let mut bytes = text.as_bytes().to_vec();
            bytes.resize(text.len().max(1), 0);
            let kind = Datatype::from_descriptor(&TypeDescriptor::FixedAscii(bytes.len()))?;
            let attribute =
                raw::create_attribute(&read::object(&self.file, of)?, name, &kind, &[])?;
            Holder::Attribute(&attribute).write(&bytes)
        };
        write().with_context(|| format!("cannot write attribute {name:?} to {:?}", self.path))
    }

    /// Whether the file has a group or a dataset of this name.
    pub fn has(&self, name: &str) -> bool {
        read::object(&self.file, name).is_ok()
    }

    /// Gives a group or dataset a further name, as a hard link.
    pub fn link(&self, target: &str, name: &str) -> Result<()> {
        if let Some((parent, _)) = name.rsplit_once('/').filter(|(parent, _)| !parent.is_empty()) {
            self.group(parent)?;
        }
        self.file.link_hard(target, name).with_context(|| self.label(name))
    }

    /// Copies a group or dataset of another file as it is stored there.
    pub fn copy(&self, from: &super::File, name: &str) -> Result<()> {
        let copy = || anyhow::Ok(read::object(&from.file, name)?.copy_to(&self.file, name)?);
        copy().with_context(|| self.label(name))
    }

    /// Completes the file.
    pub fn finish(self) -> Result<()> {
        let Self { path, file, .. } = self;
        file.flush().and_then(|()| file.close()).with_context(|| format!("cannot write {path:?}"))
    }
}

/// A dataset that is written in parts, without the library.
pub struct Reserved {
    label: String,
    bytes: Arc<std::fs::File>,
    address: u64,
    dtype: DType,
    shape: Vec<usize>,
}

impl Reserved {
    /// Writes a box whose first element has the index `start`.
    pub fn write(&self, start: &[usize], block: &Array) -> Result<()> {
        let write = || {
            let dtype = self.dtype;
            let rank = block.shape().len();
            ensure!(block.dtype() == dtype, "it is {dtype}, but a block is {}", block.dtype());
            ensure!(start.len() == rank, "a block has {rank} axes; expected {}", start.len());
            let slab: Vec<Range<_>> =
                start.iter().zip(block.shape()).map(|(&at, len)| at..at + len).collect();
            slab::check(&slab, &self.shape)?;
            let (starts, len) = slab::runs(&slab, &self.shape);
            for (run, start) in block.bytes().chunks((len * dtype.size()).max(1)).zip(starts) {
                self.bytes.write_all_at(run, self.address + (start * dtype.size()) as u64)?;
            }
            Ok(())
        };
        write().with_context(|| self.label.clone())
    }
}
