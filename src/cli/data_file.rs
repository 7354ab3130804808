//! Lists and reads the arrays of any data file, for the commands that look at one.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context as _, Result};
use wcflow_core::{Array, Context, DType};
use wcflow_io::{ArrayFile, Container, TarEvent, TarReader};

/// An array of a file.
pub(super) struct Entry {
    pub name: String,
    /// Nothing if it does not hold numbers; its shape is then empty.
    pub dtype: Option<DType>,
    pub shape: Vec<usize>,
}

pub(super) struct DataFile<'a> {
    pub path: &'a Path,
    pub entries: Vec<Entry>,
    /// Nothing for a tar, which can only be read from its start.
    indexed: Option<ArrayFile>,
}

fn member_name(path: &str) -> Option<&str> {
    path.rsplit('/').next()?.strip_suffix(".npy").filter(|name| !name.starts_with("._"))
}

fn list_tar(path: &Path, cx: &Context) -> Result<Vec<Entry>> {
    let mut tar = TarReader::open(path, cx)?;
    let mut entries = Vec::new();
    while let TarEvent::Member(name, array) = tar.next(|name| member_name(name).is_some(), cx)? {
        entries.push(Entry {
            name: member_name(&name).unwrap_or(&name).into(),
            dtype: array.as_ref().map(Array::dtype),
            shape: array.map(|array| array.shape().into()).unwrap_or_default(),
        });
    }
    Ok(entries)
}

impl<'a> DataFile<'a> {
    pub fn open(path: &'a Path, cx: &Context) -> Result<Self> {
        if let Ok(Container::Tar(_)) = Container::of(path) {
            return Ok(Self { path, entries: list_tar(path, cx)?, indexed: None });
        }
        let file = ArrayFile::open(path, cx)?;
        let entry = |(index, name): (usize, &str)| match file.describe(index, cx) {
            Ok((dtype, shape)) => Entry { name: name.into(), dtype: Some(dtype), shape },
            Err(_) => Entry { name: name.into(), dtype: None, shape: Vec::new() },
        };
        let entries = file.names().enumerate().map(entry).collect();
        Ok(Self { path, entries, indexed: Some(file) })
    }

    /// A message about the HDF5 link on the way to `name` that leads nowhere, if there is one.
    pub fn broken_link(&self, name: &str) -> Option<String> {
        self.indexed.as_ref()?.broken_link(name)
    }

    pub fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == name)
    }

    /// Reads whole arrays, in one pass over a tar.
    pub fn read_all(&self, names: &[&str], cx: &Context) -> Result<Vec<Array>> {
        if let Some(file) = &self.indexed {
            return names.iter().map(|name| file.read(name, cx)).collect();
        }
        let place = |path: &str| names.iter().position(|&name| member_name(path) == Some(name));
        let mut tar = TarReader::open(self.path, cx)?;
        let mut arrays = vec![None; names.len()];
        while arrays.iter().any(Option::is_none)
            && let TarEvent::Member(path, array) = tar.next(|path| place(path).is_some(), cx)?
        {
            if let Some(place) = place(&path).filter(|&place| arrays[place].is_none()) {
                arrays[place] = array;
            }
        }
        let found = |(array, name): (Option<Array>, &&str)| {
            array.with_context(|| format!("{:?} has no array {name:?}", self.path))
        };
        arrays.into_iter().zip(names).map(found).collect()
    }

    /// Reads a range of each axis of one array.
    pub fn read_slab(&self, name: &str, slab: &[Range<usize>], cx: &Context) -> Result<Array> {
        if let Some(file) = &self.indexed {
            return file.read_slab(name, slab, cx);
        }
        let whole = self.read_all(&[name], cx)?.remove(0);
        let mut ranges = slab.iter().cloned().enumerate();
        ranges.try_fold(whole, |array, (axis, range)| array.slice(axis, range, cx))
    }
}
