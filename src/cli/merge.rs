//! `wcflow merge`.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Args;
use wcflow_core::{Context, Outputs};

use super::report::ReportArgs;
use super::{processors, signals};
use crate::shards::Shards;

/// Join the outputs and the reports of a job that ran with --shard
#[derive(Args)]
#[command(after_help = "Example:\n  wcflow merge spng.npz --report timers.json")]
pub(super) struct Merge {
    /// The job's first output
    output: PathBuf,
    /// Pass over shards that are not among this many
    #[arg(long, value_name = "N")]
    shards: Option<u32>,
    /// Keep the shards' files
    #[arg(long)]
    keep: bool,
    #[command(flatten)]
    report: ReportArgs,
}

impl Merge {
    pub fn run(self) -> Result<()> {
        let (shards, outputs) =
            (Shards::open(&self.output, self.shards)?, Arc::new(Outputs::default()));
        signals::watch(outputs.clone(), || ())?;
        let report = shards.report();
        let outcome = self.report.create(&outputs).and_then(|files| {
            Context::writing(processors(), outputs.clone(), |cx| shards.join(cx))?;
            files.write(&report).and_then(|()| outputs.commit())
        });
        outputs.discard();
        outcome?;
        if !self.keep {
            shards.remove()?;
        }
        self.report.print(&report)
    }
}
