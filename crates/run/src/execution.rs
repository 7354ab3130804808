//! The steps of a run, from creating its outputs to giving them their names.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use wcflow_core::{Graph, Outputs, Report, Resources, RunOptions, catch_panic, run_with};

use crate::shards::ShardJob;
use crate::{Cancelled, Control, Events, Job};

/// All that a run needs. It borrows nothing, so it can move to another thread.
pub(crate) struct Execution {
    pub graph: Graph,
    pub job: Job,
    pub shard: Option<ShardJob>,
    pub outputs: Arc<Outputs>,
    pub control: Control,
    pub started: Option<Duration>,
    pub resources: Resources,
}

impl Execution {
    /// Afterwards, either every output is under its name or none has changed.
    pub fn run(self, events: &Events) -> Result<Report> {
        let outputs = Arc::clone(&self.outputs);
        let outcome = catch_panic(|| self.run_and_commit(events));
        outputs.discard();
        outcome
    }

    fn run_and_commit(self, events: &Events) -> Result<Report> {
        let Self { graph, job, shard, outputs, control, started, resources } = self;
        let report_files = job.reports.create(&outputs)?;
        if let Some(shard) = &shard {
            if let Some(report) = shard.finished(&outputs) {
                report_files.write(&report)?;
                outputs.commit()?;
                let folder = shard.folder();
                tracing::info!(target: "notice", "this shard is finished; remove {folder:?} to redo it");
                return Ok(report);
            }
            shard.begin(&outputs);
        }

        let options = RunOptions {
            threads: job.threads,
            search: job.search().noted_in(Arc::clone(&outputs)),
            outputs: Arc::clone(&outputs),
            started,
            cancel: Some(&control.cancel),
            progress: Some(events),
            shard: job.shard,
            tally: Some(&control.timers),
        };
        let (report, outcome) = run_with(&resources, graph, options);
        if control.is_cancelled() {
            bail!(Cancelled { report });
        }
        outcome?;
        if let Some(shard) = &shard {
            shard.end(&outputs, &report)?;
        }
        report_files.write(&report)?;
        outputs.commit()?;
        Ok(report)
    }
}
