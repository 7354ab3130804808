//! `wcflow report`, and the flags by which other commands give their timers.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Args;
use wcflow_core::{Context, Id, Outputs, Registry};
use wcflow_run::ReportPaths;

use super::{print, write};

/// Print the timers of a run again, or compare two runs
///
/// Each file is a --report file, or a Wire-Cell log with Timer: lines.
#[derive(Args)]
#[command(after_help = "Examples:
  wcflow report timers.json --html timers.html
  wcflow report wire-cell.log timers.json")]
pub(super) struct Report {
    /// A run
    a: PathBuf,
    /// A run to compare it with
    b: Option<PathBuf>,
    /// Print CSV
    #[arg(long)]
    csv: bool,
    /// Write one self-contained page with the graph, a timeline and a sortable table
    #[arg(long, value_name = "FILE", conflicts_with = "b")]
    html: Option<PathBuf>,
    /// Write the timeline for Perfetto and chrome://tracing
    #[arg(long, value_name = "FILE", conflicts_with = "b")]
    trace: Option<PathBuf>,
}

fn read(path: &Path, registry: &Registry) -> Result<wcflow_core::Report> {
    let text = Context::standalone(1, |cx| wcflow_io::text::read(path, cx))?;
    let plain = |kind: &str| registry.get(kind).map(|_| registry.plain(&Id::parse(kind)).kind);
    wcflow_report::parse(&text, plain).with_context(|| format!("{path:?}"))
}

impl Report {
    pub fn run(self, registry: &Registry) -> Result<()> {
        let a = read(&self.a, registry)?;
        let outputs = Outputs::default();
        outputs.protect(&self.a);
        if let Some(path) = &self.html {
            let page = wcflow_report::html(&a, &self.a.to_string_lossy());
            write(&outputs, path, page.as_bytes())?;
        }
        if let Some(path) = &self.trace {
            write(&outputs, path, wcflow_report::trace(&a).to_string().as_bytes())?;
        }
        print(&match (self.b.map(|path| read(&path, registry)).transpose()?, self.csv) {
            (Some(b), true) => wcflow_report::compare_csv(&a, &b)?,
            (Some(b), false) => wcflow_report::compare(&a, &b),
            (None, true) => wcflow_report::csv(&a)?,
            (None, false) if self.html.is_some() || self.trace.is_some() => String::new(),
            (None, false) => wcflow_report::full_table(&a),
        })?;
        outputs.commit()
    }
}

/// What becomes of a run's timers.
#[derive(Args, Clone)]
pub(super) struct ReportArgs {
    /// Write the timers as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write the timeline for Perfetto and chrome://tracing
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print no table and no progress bar
    #[arg(short, long)]
    pub quiet: bool,
}

impl ReportArgs {
    pub fn paths(&self) -> ReportPaths {
        ReportPaths { json: self.report.clone(), trace: self.trace.clone() }
    }

    /// Prints the table. The run's outcome is settled by now, so a failure is only a warning.
    pub fn print(&self, report: &wcflow_core::Report) {
        if !self.quiet
            && let Err(error) = print(&wcflow_report::table(report))
        {
            tracing::warn!("the table is not printed: {error:#}");
        }
    }
}
