//! Writes Wire-Cell's depo files.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use wcflow_core::prelude::*;
use wcflow_io::{ArchiveWriter, Container};

use super::{Depo, DepoSet, DepoStream};

impl DepoSet {
    /// The two members of a depo file, in which each depo is followed by its earlier states.
    pub(super) fn members(&self) -> Result<Vec<(String, Array)>> {
        let mut data = Vec::new();
        let mut info = Vec::new();
        for depo in self.depos.iter() {
            for (state, generation) in
                std::iter::successors(Some(depo), |own| self.prior_of(own)).zip(0..)
            {
                let Depo {
                    time, charge, position: [x, y, z], sigma: [long, tran], id, pdg, ..
                } = *state;
                let child = if generation == 0 { 0 } else { info.len() as i32 - 1 };
                data.push([time, charge, x, y, z, long, tran].map(|value| value as f32));
                info.push([id, pdg, generation, child]);
            }
        }
        Ok(vec![
            (
                format!("depo_data_{}", self.ident),
                Array::from_slice(&[data.len(), 7], data.as_flattened())?,
            ),
            (
                format!("depo_info_{}", self.ident),
                Array::from_slice(&[info.len(), 4], info.as_flattened())?,
            ),
        ])
    }
}

#[derive(Default)]
struct DepoWriter {
    archive: Option<ArchiveWriter>,
    idents: HashSet<i32>,
}

impl DepoWriter {
    fn open(&mut self, path: &Path, cx: &Context) -> Result<()> {
        self.archive = Some(ArchiveWriter::create(path, 1, cx)?);
        Ok(())
    }

    fn write(&mut self, set: &DepoSet, cx: &Context) -> Result<()> {
        if !self.idents.insert(set.ident) {
            cx.warn(format_args!("event {} comes again; NumPy will see only the last", set.ident));
        }
        let archive = self.archive.as_mut().context("not open")?;
        set.members()?.iter().try_for_each(|(name, array)| archive.add_array(name, array, cx))
    }

    fn finish(&mut self) -> Result<()> {
        self.archive.take().context("not open")?.finish()
    }
}

/// Writes each set to a depo file, every depo followed by its earlier states.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DepoFileSink {
    /// The file, in any container of frame files.
    outname: PathBuf,
    #[serde(skip)]
    writer: DepoWriter,
}

impl Sink for DepoFileSink {
    type In = DepoSet;

    fn check(&self) -> Result<()> {
        Container::of(&self.outname).map(drop).context("key \"outname\"")
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer.open(&self.outname, cx)
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.outname.clone())
    }

    fn take(&mut self, set: DepoSet, cx: &Context) -> Result<()> {
        self.writer.write(&set, cx)
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.writer.finish()
    }
}

/// Writes each event of a stream of depos to a depo file, numbered from 0, and passes it on.
#[derive(Deserialize, JsonSchema)]
pub(super) struct NumpyDepoSaver {
    /// The file, which is replaced.
    filename: PathBuf,
    #[serde(skip)]
    writer: DepoWriter,
}

impl Map for NumpyDepoSaver {
    type In = DepoStream;
    type Out = DepoStream;

    fn check(&self) -> Result<()> {
        Container::of(&self.filename).map(drop).context("key \"filename\"")
    }

    fn open(&mut self, cx: &Context) -> Result<()> {
        self.writer.open(&self.filename, cx)
    }

    fn output(&self) -> Option<PathBuf> {
        Some(self.filename.clone())
    }

    fn map(&mut self, stream: DepoStream, cx: &Context) -> Result<DepoStream> {
        self.writer.write(&stream.0.clone().renumbered(), cx).map(|()| stream)
    }

    fn finish(&mut self, _: &Context) -> Result<()> {
        self.writer.finish()
    }
}
