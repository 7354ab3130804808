//! Chooses the reader for a file of fields.

use std::path::Path;

use wcflow_core::prelude::*;
use wcflow_io::{ArrayFile, Signature};

use crate::field_set::FieldSet;
use crate::saved::{DESCRIPTION, Saved};
use crate::{npz, tidy3d};

fn of_tidy3d(file: &ArrayFile, monitor: Option<&str>, cx: &Context) -> Result<FieldSet> {
    tidy3d::read(&Saved::find(file, monitor, cx)?, cx)
}

impl FieldSet {
    /// Reads a tidy3d `.hdf5` or `.hdf5.gz` file or an `.npz` file, whatever its name.
    pub fn read(path: &Path, cx: &Context) -> Result<Self> {
        Self::read_monitor(path, None, cx)
    }

    /// Likewise, with the name of the monitor that is wanted of a simulation's data.
    pub fn read_monitor(path: &Path, monitor: Option<&str>, cx: &Context) -> Result<Self> {
        let set = match Signature::of(path, cx)? {
            Signature::Zip => npz::read(&ArrayFile::open(path, cx)?, cx),
            _ => of_tidy3d(&ArrayFile::open_hdf5(path, cx)?, monitor, cx),
        };
        Self::named(set, path)
    }

    /// Takes arrays with the names that either kind of file has.
    pub fn of(arrays: &ArrayFile, cx: &Context) -> Result<Self> {
        let set = if arrays.has(DESCRIPTION) {
            of_tidy3d(arrays, None, cx)
        } else {
            npz::read(arrays, cx)
        };
        Self::named(set, arrays.path())
    }

    /// Makes an error name the file, once.
    fn named(set: Result<Self>, path: &Path) -> Result<Self> {
        let name = format!("{path:?}");
        set.map_err(
            |error| if format!("{error:#}").contains(&name) { error } else { error.context(name) },
        )
    }
}
