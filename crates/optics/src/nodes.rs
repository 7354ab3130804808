//! The source of field sets and the sink of overlaps.

use std::path::PathBuf;

use wcflow_core::prelude::*;
use wcflow_io::{ArchiveWriter, npy};

use crate::field_set::{FREQUENCY, FieldSet};
use crate::overlap::Overlaps;

/// Gives the field set of a file, once.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct FieldSource {
    /// A tidy3d `.hdf5` or `.hdf5.gz` file, or an `.npz` file.
    filename: PathBuf,
    /// In a simulation's data, the monitor's name; by default the only one that has fields.
    monitor: Option<String>,
    #[serde(skip)]
    done: bool,
}

impl Source for FieldSource {
    type Out = FieldSet;

    fn open(&mut self, cx: &Context) -> Result<()> {
        cx.open(&self.filename).map(drop)
    }

    fn next(&mut self, cx: &Context) -> Result<Option<FieldSet>> {
        if self.done {
            return Ok(None);
        }
        self.done = true;
        FieldSet::read_monitor(&self.filename, self.monitor.as_deref(), cx).map(Some)
    }
}

/// Writes `overlap`, `dims`, `f` and the mode labels. Later items get `_1`, `_2`, ... added.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct OverlapSink {
    /// The `.npz` file.
    filename: PathBuf,
    #[serde(skip)]
    writer: Option<ArchiveWriter>,
    #[serde(skip)]
    calls: usize,
}

impl Sink for OverlapSink {
    type In = Overlaps;

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer = Some(ArchiveWriter::create(&self.filename, 0, cx)?);
        Ok(())
    }

    fn take(&mut self, Overlaps { values, labels }: Overlaps, cx: &Context) -> Result<()> {
        let writer = self.writer.as_mut().context("not open")?;
        let suffix = if self.calls == 0 { String::new() } else { format!("_{}", self.calls) };
        self.calls += 1;
        let mut add =
            |name: &str, array: &Array| writer.add_array(&format!("{name}{suffix}"), array, cx);
        add("overlap", values.host()?)?;
        add(FREQUENCY, &Array::from_slice(&[labels.f.len()], &labels.f)?)?;
        let names = &labels.dims[labels.dims.len() - labels.modes.iter().flatten().count()..];
        for (name, modes) in names.iter().zip(labels.modes.iter().flatten()) {
            add(name, &Array::from_slice(&[modes.len()], modes)?)?;
        }
        writer.add(&format!("dims{suffix}.npy"), &[], &npy::encode_strings(&labels.dims), cx)
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.writer.take().context("not open")?.finish()
    }
}
