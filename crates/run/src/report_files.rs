//! The files that a run's timers go to.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use wcflow_core::{OutputFile, Outputs, Report};

/// Where to write a run's timers. They appear together with its other outputs.
#[derive(Clone, Default)]
pub struct ReportPaths {
    /// The report, as JSON.
    pub json: Option<PathBuf>,
    /// The timeline, for Perfetto.
    pub trace: Option<PathBuf>,
}

pub(crate) struct ReportFiles {
    json: Option<OutputFile>,
    trace: Option<OutputFile>,
}

impl ReportPaths {
    pub(crate) fn create(&self, outputs: &Outputs) -> Result<ReportFiles> {
        let create = |path: &Option<PathBuf>| path.as_ref().map(|p| outputs.create(p)).transpose();
        Ok(ReportFiles {
            json: create(&self.json).context("--report")?,
            trace: create(&self.trace).context("--trace")?,
        })
    }
}

impl ReportFiles {
    pub fn write(self, report: &Report) -> Result<()> {
        let Self { json, trace } = self;
        if let Some(mut output) = json {
            let text = serde_json::to_string(report)? + "\n";
            output.file.write_all(text.as_bytes()).context("cannot write the --report file")?;
        }
        if let Some(mut output) = trace {
            let text = wcflow_report::trace(report).to_string() + "\n";
            output.file.write_all(text.as_bytes()).context("cannot write the --trace file")?;
        }
        Ok(())
    }
}
