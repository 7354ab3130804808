//! Reading.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use hdf5_metno::{Location, LocationType};
use tempfile::NamedTempFile;
use wcflow_core::prelude::*;
use wcflow_core::{Outputs, did_you_mean};

use super::direct::Direct;
use super::locate;
use super::raw::{self, Holder};
use super::sources::{Located, Sources};
use super::types::{self, Encoding, Kind};
use super::{Value, slab};
use crate::Signature;

/// An HDF5 file open for reading. Objects are named by their paths; `"/"` is the root.
pub struct File {
    path: PathBuf,
    pub(super) file: hdf5_metno::File,
    bytes: Arc<std::fs::File>,
    /// Whether `path` is packed by gzip, and so holds more than its size.
    is_packed: bool,
    /// The run's files, to which those behind links are added.
    files: Arc<Outputs>,
}

/// The group or dataset of this name.
pub(super) fn object(file: &hdf5_metno::File, name: &str) -> Result<Location> {
    let group = file.group(name).map(|group| Location::clone(&group));
    let found = group.or_else(|_| file.dataset(name).map(|dataset| Location::clone(&dataset)));
    found.map_err(|_| anyhow!("there is no group or dataset {name:?}"))
}

/// Turns stored numbers into this machine's.
fn make_native(bytes: &mut [u8], dtype: DType, swapped: bool) {
    let word = dtype.size() / if dtype.is_complex() { 2 } else { 1 };
    if swapped {
        bytes.chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
}

/// `None` for a value that is neither text nor numbers.
fn value(attribute: &hdf5_metno::Attribute) -> Result<Option<Value>> {
    let holder = Holder::Attribute(attribute);
    let shape = if attribute.space()?.is_null() { vec![0] } else { attribute.shape() };
    Ok(match types::kind(&attribute.dtype()?)? {
        Kind::Text if shape.is_empty() => holder.read_text()?.pop().map(Value::Text),
        Kind::Text => Some(Value::Texts(holder.read_text()?)),
        Kind::Numbers { dtype, encoding } => {
            let mut array = Array::blank(dtype, &shape)?;
            holder.read(array.bytes_mut()?)?;
            make_native(array.bytes_mut()?, dtype, encoding == Encoding::Swapped);
            Some(array.into())
        }
        Kind::Other(_) => None,
    })
}

fn unpack(packed: std::fs::File) -> Result<NamedTempFile> {
    let plain = NamedTempFile::new()?;
    let mut writer = std::io::BufWriter::with_capacity(1 << 20, plain.as_file());
    std::io::copy(&mut flate2::read::MultiGzDecoder::new(packed), &mut writer)?;
    writer.into_inner().map_err(|error| error.into_error())?;
    Ok(plain)
}

impl File {
    /// Opens an input file. One that is packed by gzip is unpacked into the temporary folder.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        let mut bytes = cx.open(path)?;
        let mut unpacked = None;
        if Signature::of(path, cx)? == Signature::Gzip {
            let plain = unpack(bytes).with_context(|| format!("cannot unpack {path:?}"))?;
            bytes = plain.reopen()?;
            unpacked = Some(plain);
        }
        // The library and `bytes` keep a temporary file's content after its name has gone.
        let file = raw::open_file(unpacked.as_ref().map_or(path, NamedTempFile::path));
        let file = file.with_context(|| format!("cannot read {path:?} as HDF5"))?;
        Ok(Self {
            path: path.into(),
            file,
            bytes: Arc::new(bytes),
            is_packed: unpacked.is_some(),
            files: cx.files().clone(),
        })
    }

    /// Makes the files on the way to an object inputs of the run.
    fn note_links(&self, name: &str) {
        locate::holder(&self.file, &self.path, name, &self.files);
    }

    /// The name that it was opened under.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it has a group or dataset of this name. A broken link counts, so that opening it
    /// gives an error where an optional dataset would be taken as absent.
    pub fn has(&self, name: &str) -> bool {
        self.note_links(name);
        object(&self.file, name).is_ok() || self.broken_link(name).is_some()
    }

    /// Whether it has a dataset of this name. A broken link counts, as for [`File::has`].
    pub fn has_dataset(&self, name: &str) -> bool {
        self.note_links(name);
        matches!(self.file.loc_type_by_name(name), Ok(LocationType::Dataset))
            || self.broken_link(name).is_some()
    }

    /// The names in a group, in alphabetical order.
    pub fn members(&self, group: &str) -> Result<Vec<String>> {
        self.note_links(group);
        let found = self.file.group(group);
        let found = found.map_err(|_| match self.broken_link(group) {
            Some(cause) => anyhow!(cause),
            None => anyhow!("{:?} has no group {group:?}", self.path),
        })?;
        let mut names =
            found.member_names().with_context(|| format!("{:?}: group {group:?}", self.path))?;
        names.sort();
        Ok(names)
    }

    /// The names in a group, by what a [reference](Dataset::read_addresses) to each holds.
    pub(crate) fn names_by_address(&self, group: &str) -> Result<HashMap<u64, String>> {
        let entry =
            |name: String| Ok((raw::address(&self.file, &format!("{group}/{name}"))?, name));
        let names = self.members(group)?.into_iter().map(entry).collect::<Result<_>>();
        names.with_context(|| format!("{:?}: group {group:?}", self.path))
    }

    /// Opens a dataset, which keeps the file open.
    pub fn dataset(&self, name: &str) -> Result<Dataset> {
        let dataset = self.file.dataset(name).map_err(|_| {
            self.note_links(name);
            if let Some(cause) = self.broken_link(name) {
                return anyhow!(cause);
            }
            let (group, leaf) = name.rsplit_once('/').unwrap_or(("", name));
            let others = self.members(&format!("{group}/")).unwrap_or_default();
            let hint = did_you_mean(leaf, others.iter().filter(|other| *other != leaf));
            anyhow!("{:?} has no dataset {name:?}{hint}", self.path)
        })?;
        let label = format!("{:?}: dataset {name:?}", self.path);
        let describe = || anyhow::Ok((types::kind(&dataset.dtype()?)?, dataset.space()?));
        let (kind, space) = describe().with_context(|| label.clone())?;
        let shape = if space.is_null() { vec![0] } else { space.shape() };
        // Addresses mean something else behind a link to another file.
        let here = raw::file_name(&dataset)? == raw::file_name(&self.file)?;
        let bytes = here.then(|| self.bytes.clone());
        let holder = match here && self.is_packed {
            // The library knows it by a temporary name that is gone.
            true => self.path.clone(),
            false => Located::new(&dataset, &self.file, &self.path, name, &self.files)?.file,
        };
        let dataset = Dataset {
            label,
            path: self.path.clone(),
            holder,
            is_packed: self.is_packed,
            files: self.files.clone(),
            dataset,
            kind,
            shape,
            bytes,
            direct: OnceLock::new(),
            sources: OnceLock::new(),
        };
        if self.files.is_observed() {
            // Its shape may depend on its sources, even in a shard that reads none of its values.
            dataset.sources().ok();
        }
        Ok(dataset)
    }

    /// An attribute of a group or dataset, if it has one of this name.
    pub fn attribute(&self, of: &str, name: &str) -> Result<Option<Value>> {
        self.note_links(of);
        let read = || match object(&self.file, of)?.attr(name) {
            Ok(found) => value(&found)?.context("it is neither text nor numbers").map(Some),
            Err(_) => Ok(None),
        };
        read().with_context(|| format!("{:?}: attribute {name:?} of {of:?}", self.path))
    }

    /// Those attributes of a group or dataset that are text or numbers.
    pub fn attributes(&self, of: &str) -> Result<Vec<(String, Value)>> {
        self.note_links(of);
        let read = || {
            let object = object(&self.file, of)?;
            let mut all = Vec::new();
            for name in object.attr_names()? {
                let found = value(&object.attr(&name)?).with_context(|| format!("{name:?}"))?;
                all.extend(found.map(|value| (name, value)));
            }
            anyhow::Ok(all)
        };
        read().with_context(|| format!("{:?}: attributes of {of:?}", self.path))
    }
}

/// A dataset open for reading. It displays as its file and name, for messages.
pub struct Dataset {
    label: String,
    path: PathBuf,
    /// The file that it lies in, which behind an external link is another than `path`.
    holder: PathBuf,
    is_packed: bool,
    files: Arc<Outputs>,
    dataset: hdf5_metno::Dataset,
    kind: Kind,
    shape: Vec<usize>,
    bytes: Option<Arc<std::fs::File>>,
    direct: OnceLock<Option<Direct>>,
    /// Found at the first read, since a file is listed even if some datasets cannot be read.
    sources: OnceLock<Result<Sources, String>>,
}

impl fmt::Display for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.label)
    }
}

impl Dataset {
    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The shape of its chunks, if it has any. Reading whole chunks is fastest.
    pub fn chunk(&self) -> Option<Vec<usize>> {
        self.dataset.chunk()
    }

    /// Whether it holds strings.
    pub fn is_text(&self) -> bool {
        self.kind == Kind::Text
    }

    /// The element type, or an error if it does not hold numbers.
    pub fn dtype(&self) -> Result<DType> {
        match self.kind {
            Kind::Numbers { dtype, .. } => Ok(dtype),
            Kind::Text => bail!("{self} holds text; expected numbers"),
            Kind::Other(what) => bail!("{self} does not hold plain numbers, but {what}"),
        }
    }

    fn sources(&self) -> Result<&Sources> {
        let find = || {
            let located = Located { dataset: self.dataset.clone(), file: self.holder.clone() };
            Sources::of(&located, &self.files).map_err(|error| format!("{error:#}"))
        };
        self.sources.get_or_init(find).as_ref().map_err(|message| anyhow!("{message}"))
    }

    /// For a missing filter, the library only tells where it has looked for plugins.
    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        match self.sources().ok().and_then(|sources| sources.missing_filter.as_ref()) {
            Some(filter) => anyhow!(
                "it needs the filter {filter}, which is not built in; store it with deflate, LZF, \
                 Blosc or zstd"
            ),
            None => error,
        }
    }

    /// Parts of a dataset that were never written read as its fill value, so a small file can
    /// claim any size.
    fn check_size(&self, bytes: usize) -> Result<()> {
        const TRUSTED: usize = 256 << 20;
        let ratio = if self.is_packed { crate::MAX_RATIO } else { 1 };
        let capacity = self.sources()?.capacity().saturating_mul(ratio);
        let is_credible = bytes <= TRUSTED || bytes as u64 <= capacity;
        ensure!(is_credible, "its shape {:?} is more than the file holds", self.shape);
        Ok(())
    }

    /// Refuses a dataset that is mostly not in its file, for a reader that goes through all of it.
    pub fn require_written(&self) -> Result<()> {
        let bytes = Array::size_of(self.dtype()?, &self.shape);
        bytes.and_then(|bytes| self.check_size(bytes)).with_context(|| self.label.clone())
    }

    /// Like [`Dataset::read`], for numbers that will not be changed. Large ones are not copied, so
    /// the file must stay as it is while they live.
    pub fn map(&self, cx: &Context) -> Result<Array> {
        let mapped = || {
            let Kind::Numbers { dtype, encoding: Encoding::Native } = self.kind else {
                return None;
            };
            let at = self.dataset.offset()?;
            crate::mapped::array((self.bytes.as_ref()?, &self.path), at, (dtype, &self.shape), cx)
        };
        mapped().map_or_else(|| self.read(cx), Ok)
    }

    /// All its numbers.
    pub fn read(&self, cx: &Context) -> Result<Array> {
        self.read_slab(&self.shape.iter().map(|&len| 0..len).collect::<Vec<_>>(), cx)
    }

    /// The numbers in a range of each axis.
    pub fn read_slab(&self, slab: &[Range<usize>], cx: &Context) -> Result<Array> {
        let dtype = self.dtype()?;
        let read = || {
            slab::check(slab, &self.shape)?;
            self.check_size(Array::size_of(dtype, &slab::shape(slab))?)?;
            let mut array = Array::blank(dtype, &slab::shape(slab))?;
            let out = array.bytes_mut()?;
            let is_converted =
                matches!(self.kind, Kind::Numbers { encoding: Encoding::Converted, .. });
            let file = self.bytes.as_ref().filter(|_| !out.is_empty() && !is_converted);
            let direct = file.and_then(|file| {
                let direct = self.direct.get_or_init(|| Direct::find(&self.dataset, dtype.size()));
                direct.as_ref()?.read(file, slab, out, cx)
            });
            if direct.is_none() && !out.is_empty() {
                raw::read_slab(&self.dataset, slab, out).map_err(|error| self.explain(error))?;
            }
            if let Kind::Numbers { encoding: Encoding::Swapped, .. } = self.kind {
                cx.for_chunks(out, dtype.size(), |_, bytes| make_native(bytes, dtype, true));
            }
            anyhow::Ok(array)
        };
        read().with_context(|| self.label.clone())
    }

    pub(crate) fn has_references(&self) -> bool {
        self.kind == types::REFERENCES
    }

    /// All its references to objects, in row-major order.
    pub(crate) fn read_addresses(&self) -> Result<Vec<u64>> {
        ensure!(self.has_references(), "{self} does not hold references");
        let read = || {
            self.check_size(Array::size_of(DType::U64, &self.shape)?)?;
            let mut addresses = Array::blank(DType::U64, &self.shape)?;
            Holder::Dataset(&self.dataset).read(addresses.bytes_mut()?)?;
            anyhow::Ok(addresses.as_slice()?.to_vec())
        };
        read().with_context(|| self.label.clone())
    }

    /// All its strings, of fixed or variable length, in row-major order.
    pub fn read_text(&self) -> Result<Vec<String>> {
        ensure!(self.is_text(), "{self} does not hold text");
        let each = self.dataset.dtype()?.size().max(size_of::<String>());
        let bytes = self.shape.iter().fold(each, |bytes, &len| bytes.saturating_mul(len));
        let read =
            |()| Holder::Dataset(&self.dataset).read_text().map_err(|error| self.explain(error));
        self.check_size(bytes).and_then(read).with_context(|| self.label.clone())
    }
}
