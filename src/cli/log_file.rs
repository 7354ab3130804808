//! The file of `-l FILE`.
//!
//! A log is written in place, to be read while the run goes on. That starts before the run's inputs
//! are known, so it is done only where nothing but an earlier log can be lost. Any other file of
//! that name is replaced like an output, once the run has succeeded without reading it.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use wcflow_core::{Outputs, is_stream};

/// How a log starts, here and in Wire-Cell, with 0 for any digit.
const FIRST_BYTES: &[u8; 15] = b"[00:00:00.000] ";

/// What was under the log's name.
#[derive(Clone, Copy, PartialEq)]
enum Before {
    Nothing,
    EmptyFile,
    Log,
    Stream,
    OtherFile,
}

impl Before {
    fn at(path: &Path) -> Self {
        if is_stream(path) {
            return Self::Stream;
        }
        let Ok(there) = path.metadata() else { return Self::Nothing };
        if there.len() == 0 {
            return Self::EmptyFile;
        }
        let mut start = [0; FIRST_BYTES.len()];
        let was_read = File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok();
        let pattern = start.map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
        if was_read && pattern == *FIRST_BYTES { Self::Log } else { Self::OtherFile }
    }
}

pub(super) struct LogFile {
    path: PathBuf,
    before: Before,
    file: Option<File>,
}

impl LogFile {
    /// Refuses a name that is plainly meant for something else. It opens nothing yet.
    pub fn new(path: &Path) -> Result<Self> {
        let endings = ["npy", "jsonnet", "libsonnet", "off", "hdr"];
        let is_data = wcflow_io::Container::of(path).is_ok()
            || wcflow_io::is_hdf5(path)
            || path.extension().is_some_and(|own| endings.iter().any(|ending| own == *ending));
        ensure!(
            !is_data,
            "cannot write the log {path:?}: that is the name of a data file or a graph"
        );
        Ok(Self { path: path.into(), before: Before::at(path), file: None })
    }

    pub fn open(&mut self, outputs: &Outputs) -> Result<()> {
        let path = &self.path;
        self.file = Some(if self.before == Before::OtherFile {
            outputs.create(path).context("-l")?.file
        } else {
            let file = outputs.create_in_place(path);
            file.with_context(|| format!("cannot write the log {path:?}"))?
        });
        Ok(())
    }

    /// A log that cannot be written does not stop the run.
    pub fn write(&mut self, line: &str) {
        if let Some(file) = &mut self.file {
            file.write_all(line.as_bytes()).ok();
        }
    }

    /// If the run has wanted this file as an input, closes it and leaves the name as it was.
    pub fn withdraw_if_input(&mut self, outputs: &Outputs) {
        let Ok(real) = self.path.canonicalize() else { return };
        let harms_input = if self.before == Before::OtherFile {
            // It is replaced and not written into, which spares its other names.
            outputs.inputs().contains(&real)
        } else {
            outputs.is_input(&real)
        };
        if harms_input && let Some(file) = self.file.take() {
            // The run has failed already, and its own error is the one to report.
            match self.before {
                Before::Nothing => drop(std::fs::remove_file(real)),
                Before::EmptyFile => drop(file.set_len(0)),
                Before::Log | Before::Stream | Before::OtherFile => {}
            }
        }
    }
}
