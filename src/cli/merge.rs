//! `wcflow merge`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use wcflow_core::{Outputs, Shard};
use wcflow_run::{Control, Session, Shards};

use super::report::ReportArgs;
use super::{processors, signals};

/// Join the outputs and the reports of a job that ran with --shard
#[derive(Args)]
#[command(after_help = "Example:\n  wcflow merge spng.npz --report timers.json")]
pub(super) struct Merge {
    /// The job's first output
    output: PathBuf,
    /// Pass over shards that are not among this many
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=Shard::MAX_COUNT.into()))]
    shards: Option<u32>,
    /// Keep the shards' files
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    report: ReportArgs,
}

impl Merge {
    pub fn run(self, session: &Session) -> Result<()> {
        let shards = Shards::open(&self.output, self.shards)?;
        let outputs = Arc::new(Outputs::default());
        signals::watch(Arc::clone(&outputs), Control::default(), || ())?;
        let report = session.merge(&shards, &self.report.paths(), processors(), &outputs)?;
        // The outputs have changed, so nothing that follows may fail the command.
        if !self.keep
            && let Err(error) = shards.remove()
        {
            tracing::warn!("the outputs are whole, but their shards remain: {error:#}");
        }
        self.report.print(&report);
        Ok(())
    }
}
