//! Files of named arrays: `.npz`, `.npy`, HDF5 and MAT.

use std::io::Read;
use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;
use wcflow_core::{Buffer, did_you_mean, listed};

use crate::mat::{MatFile, Numbers};
use crate::{Signature, ZipReader, hdf5, npy};

pub(crate) fn ends_in(path: &Path, endings: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)))
}

/// Whether the name has one of HDF5's usual endings.
pub fn is_hdf5(path: &Path) -> bool {
    ends_in(path, &["h5", "hdf", "hdf5", "he5"])
}

enum Format {
    Zip(ZipReader),
    Npy,
    Hdf5(hdf5::File),
    Mat(MatFile),
    Memory(Vec<Held>),
}

/// An array that is in memory already.
pub enum Held {
    /// Numbers, and whether the axes are stored in reverse, as those of a Fortran array are.
    Numbers(Tensor, bool),
    /// Strings.
    Texts(Vec<String>),
}

/// A file's arrays, by name. Unless its ending is `.npy` or HDF5's, its content tells its format.
pub struct ArrayFile {
    path: PathBuf,
    format: Format,
    names: Vec<String>,
}

fn numbers(file: &MatFile, name: &str) -> Result<Numbers> {
    file.variable(name)?.with_context(|| format!("there is no variable {name:?}"))?.numbers()
}

impl ArrayFile {
    /// Opens the file and lists its arrays.
    pub fn open(path: &Path, cx: &Context) -> Result<Self> {
        let is_packed = ends_in(path, &["gz"]) && is_hdf5(&path.with_extension(""));
        if is_hdf5(path) || is_packed {
            return Self::open_hdf5(path, cx);
        }
        let signature = Signature::of(path, cx)?;
        if signature == Signature::Hdf5 {
            return Self::open_hdf5(path, cx);
        }
        let mut names = Vec::new();
        let format = if ends_in(path, &["npy"]) {
            cx.open(path)?;
            names.extend(path.file_stem().map(|stem| stem.to_string_lossy().into_owned()));
            Format::Npy
        } else if matches!(signature, Signature::Mat5 | Signature::Mat73) {
            let file = MatFile::open(path, cx)?;
            names = file.names().to_vec();
            Format::Mat(file)
        } else {
            let zip = ZipReader::open(path, cx)?;
            let files = zip.names().map(|name| name.rsplit('/').next().unwrap_or(name));
            names.extend(files.map(|name| name.strip_suffix(".npy").unwrap_or(name).into()));
            Format::Zip(zip)
        };
        Ok(Self { path: path.into(), format, names })
    }

    /// Opens an HDF5 file, whatever its name.
    pub fn open_hdf5(path: &Path, cx: &Context) -> Result<Self> {
        let file = hdf5::File::open(path, cx)?;
        let names = file.dataset_names()?;
        Ok(Self { path: path.into(), format: Format::Hdf5(file), names })
    }

    /// Arrays that stand for a file; `label` is for messages.
    pub fn in_memory(label: &str, arrays: impl IntoIterator<Item = (String, Held)>) -> Self {
        let (names, arrays) = arrays.into_iter().unzip();
        Self { path: label.into(), format: Format::Memory(arrays), names }
    }

    /// The name that it was opened under.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The arrays' names, in order: a zip's without folders or `.npy`, an HDF5 file's as paths.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(String::as_str)
    }

    /// Of repeated names the last, as in NumPy. The one array of an `.npy` is also `in0`.
    fn place(&self, name: &str) -> Option<usize> {
        let only = (matches!(self.format, Format::Npy) && name == "in0").then_some(0);
        self.names.iter().rposition(|own| own == name.trim_start_matches('/')).or(only)
    }

    /// A message about the HDF5 link on the way to `name` that leads nowhere, if there is one.
    pub fn broken_link(&self, name: &str) -> Option<String> {
        let Format::Hdf5(file) = &self.format else { return None };
        file.broken_link(name)
    }

    /// Whether it has an array of this name. A broken link counts, and reading it is an error.
    pub fn has(&self, name: &str) -> bool {
        self.place(name).is_some() || self.broken_link(name).is_some()
    }

    /// Of a zip's members with this name in several folders, only one at the top can be meant.
    fn find_in_zip(&self, zip: &ZipReader, name: &str) -> Result<Option<usize>> {
        let paths: Vec<_> = zip.names().collect();
        let places: Vec<_> = (0..paths.len()).filter(|&at| self.names[at] == name).collect();
        let top = places.iter().rfind(|&&at| !paths[at].trim_start_matches("./").contains('/'));
        ensure!(
            top.is_some() || places.iter().all(|&at| paths[at] == paths[places[0]]),
            "{:?} has the array {name:?} in several folders: {}",
            self.path,
            listed(places.iter().map(|&at| paths[at]))
        );
        Ok(top.or(places.last()).copied())
    }

    pub(crate) fn find(&self, name: &str) -> Result<usize> {
        if let Some(cause) = self.broken_link(name) {
            bail!(cause);
        }
        if let Format::Zip(zip) = &self.format
            && let Some(place) = self.find_in_zip(zip, name.trim_start_matches('/'))?
        {
            return Ok(place);
        }
        self.place(name).with_context(|| {
            let hint = did_you_mean(name, self.names());
            format!("{:?} has no array {name:?}{hint}; it has {}", self.path, listed(self.names()))
        })
    }

    fn decode<T>(
        &self,
        name: &str,
        cx: &Context,
        decode: impl FnOnce(Buffer) -> Result<T>,
    ) -> Result<T> {
        let index = self.find(name)?;
        if let Format::Zip(zip) = &self.format {
            return zip.decode(index, cx, decode);
        }
        let mut file = cx.open(&self.path)?;
        let read = || {
            let mut bytes = Buffer::new(file.metadata()?.len() as usize)?;
            file.read_exact(&mut bytes)?;
            decode(bytes)
        };
        read().with_context(|| format!("{:?}", self.path))
    }

    /// The type and the shape of the `index`th array, without reading it.
    pub fn describe(&self, index: usize, cx: &Context) -> Result<(DType, Vec<usize>)> {
        const HEADER: u64 = 1 << 16;
        let mut start = Vec::new();
        match &self.format {
            Format::Hdf5(file) => {
                let dataset = file.dataset(&self.names[index])?;
                return Ok((dataset.dtype()?, dataset.shape().into()));
            }
            Format::Mat(file) => {
                let numbers = numbers(file, &self.names[index])?;
                return Ok((numbers.dtype(), numbers.shape().iter().rev().copied().collect()));
            }
            Format::Memory(_) => {
                return self.read(&self.names[index], cx).map(|a| (a.dtype(), a.shape().into()));
            }
            Format::Zip(zip) => start = zip.start_of(index, HEADER)?,
            Format::Npy => drop(cx.open(&self.path)?.take(HEADER).read_to_end(&mut start)?),
        }
        let header = npy::Header::parse(&start);
        let header = header.with_context(|| format!("{:?}: {:?}", self.path, self.names[index]))?;
        Ok((header.dtype, header.shape))
    }

    /// Reads one array.
    pub fn read(&self, name: &str, cx: &Context) -> Result<Array> {
        let (tensor, reversed) = self.read_as_stored(name, cx)?;
        npy::in_row_order(tensor.into_host()?, reversed, cx)
    }

    /// Reads one array that will not be changed; see [`hdf5::Dataset::map`].
    pub fn map(&self, name: &str, cx: &Context) -> Result<Array> {
        match &self.format {
            Format::Hdf5(file) => file.dataset(&self.names[self.find(name)?])?.map(cx),
            _ => self.read(name, cx),
        }
    }

    /// Reads a range of each axis of one array. From HDF5, nothing else is read.
    pub fn read_slab(
        &self,
        name: &str,
        slab: &[std::ops::Range<usize>],
        cx: &Context,
    ) -> Result<Array> {
        if let Format::Hdf5(file) = &self.format {
            return file.dataset(name)?.read_slab(slab, cx);
        }
        let mut ranges = slab.iter().cloned().enumerate();
        ranges.try_fold(self.read(name, cx)?, |array, (axis, range)| array.slice(axis, range, cx))
    }

    /// Reads one array without reordering it; see [`npy::decode_as_stored`].
    ///
    /// Only an array in memory may be on a device.
    pub fn read_as_stored(&self, name: &str, cx: &Context) -> Result<(Tensor, bool)> {
        let (array, reversed) = match &self.format {
            Format::Hdf5(file) => (file.dataset(&self.names[self.find(name)?])?.read(cx)?, false),
            Format::Mat(file) => (numbers(file, &self.names[self.find(name)?])?.read(cx)?, true),
            Format::Memory(held) => match &held[self.find(name)?] {
                Held::Numbers(tensor, reversed) => return Ok((tensor.clone(), *reversed)),
                Held::Texts(_) => bail!("{name} holds text; expected numbers"),
            },
            _ => self.decode(name, cx, |bytes| npy::decode_as_stored(bytes, cx))?,
        };
        Ok((array.into(), reversed))
    }

    /// Reads an array of strings.
    pub fn read_strings(&self, name: &str, cx: &Context) -> Result<Vec<String>> {
        match &self.format {
            Format::Hdf5(file) => file.dataset(name)?.read_text(),
            Format::Mat(file) => {
                let value = file.variable(&self.names[self.find(name)?])?;
                value.into_iter().map(|value| value.text(cx)).collect()
            }
            Format::Memory(held) => match &held[self.find(name)?] {
                Held::Texts(texts) => Ok(texts.clone()),
                Held::Numbers(..) => bail!("{name} holds numbers; expected text"),
            },
            _ => self.decode(name, cx, |bytes| npy::decode_strings(&bytes)),
        }
    }

    /// Reads several arrays in parallel.
    pub fn read_all(&self, names: &[String], cx: &Context) -> Result<Vec<Tensor>> {
        cx.collect(names, |name| Ok(self.read(name, cx)?.into())).into_iter().collect()
    }
}
