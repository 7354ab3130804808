//! Chooses the reader for a file of fields.

use std::io::Read;
use std::path::Path;

use wcflow_core::prelude::*;
use wcflow_io::ArrayFile;

use crate::field_set::FieldSet;
use crate::{npz, tidy3d};

impl FieldSet {
    /// Reads a tidy3d `.hdf5` file or an `.npz` file, whatever its name.
    pub fn read(path: &Path, cx: &Context) -> Result<Self> {
        let mut start = Vec::new();
        cx.open(path)?
            .take(2)
            .read_to_end(&mut start)
            .with_context(|| format!("cannot read {path:?}"))?;
        let set = match &start[..] {
            b"PK" => npz::read(&ArrayFile::open(path, cx)?, cx),
            [0x1f, 0x8b] => Err(anyhow!("it is packed by gzip; unpack it first")),
            _ => tidy3d::read(&ArrayFile::open_hdf5(path, cx)?, cx),
        };
        Self::named(set, path)
    }

    /// Takes arrays with the names that either kind of file has.
    pub fn of(arrays: &ArrayFile, cx: &Context) -> Result<Self> {
        let is_tidy3d = arrays.has(tidy3d::DESCRIPTION);
        let read = if is_tidy3d { tidy3d::read } else { npz::read };
        Self::named(read(arrays, cx), arrays.path())
    }

    /// Makes an error name the file, once.
    fn named(set: Result<Self>, path: &Path) -> Result<Self> {
        let name = format!("{path:?}");
        set.map_err(
            |error| if format!("{error:#}").contains(&name) { error } else { error.context(name) },
        )
    }
}
