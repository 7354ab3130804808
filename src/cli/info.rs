//! `wcflow info`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use wcflow_core::Context;
use wcflow_ultrasound::acquisition;

use super::data_file::{DataFile, Entry};
use super::{print, processors};

/// List the arrays of a data file: .npy, .npz, any frame file, HDF5 or .mat
///
/// An ultrasound recording is described too.
#[derive(Args)]
#[command(after_help = "Example:\n  wcflow info spng.npz")]
pub(super) struct Info {
    /// The file
    file: PathBuf,
}

impl Info {
    pub fn run(self) -> Result<()> {
        let file = Context::standalone(processors(), |cx| DataFile::open(&self.file, cx))?;
        let row = |Entry { name, dtype, shape }: &Entry| match dtype {
            Some(dtype) => vec![name.clone(), dtype.to_string(), format!("{shape:?}")],
            None if file.broken_link(name).is_some() => {
                vec![name.clone(), "broken link".into(), String::new()]
            }
            None => vec![name.clone(), "not numbers".into(), String::new()],
        };
        let mut rows = vec![["array", "type", "shape"].map(String::from).to_vec()];
        rows.extend(file.entries.iter().map(row));
        let mut text = wcflow_report::align(&rows, 0);
        // Last, since a recording may have hundreds of arrays.
        for facts in Context::standalone(1, |cx| acquisition::summary(&self.file, cx))? {
            text += "\n";
            text += &wcflow_report::align(&Vec::from_iter(facts.into_iter().map(Vec::from)), 0);
        }
        print(&text)
    }
}
