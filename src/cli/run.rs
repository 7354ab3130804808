//! `wcflow run`.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{ArgAction, Args};
use wcflow_core::{Graph, Outputs, Progress, Registry, Report, RunOptions, Shard, Tally};

use super::graph_args::GraphArgs;
use super::logging::LogArgs;
use super::progress::{Bar, Lines};
use super::report::ReportArgs;
use super::{handover, signals};
use crate::shards::{self, Job};

/// Run a graph, and print how long each node took
#[derive(Args)]
#[command(args_override_self = true, version, disable_version_flag = true)]
#[command(after_help = "Examples:
  wcflow run adc-to-spng.jsonnet
  wcflow run adc-to-spng.jsonnet -A input=adc.npz -A output=signal.npz --report timers.json")]
pub(super) struct Run {
    #[command(flatten)]
    graph: GraphArgs,
    /// The most threads at work at once [default: one per processor]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(..=4096))]
    threads: Option<u16>,
    /// Run every node exactly as written, without letting neighbours share work
    #[arg(long)]
    no_fuse: bool,
    /// Do only part I, from 0, of N of the events, rows or frames; `wcflow merge` joins the parts
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Run in shards on this Dask cluster; needs the command of the Python package
    #[arg(long, value_name = "ADDRESS", conflicts_with = "shard")]
    scheduler: Option<String>,
    /// The number of shards for --scheduler [default: one per thread of the cluster]
    #[arg(long, value_name = "N", requires = "scheduler")]
    shards: Option<u32>,
    /// For the Python package: tell it the progress on standard error, and end if it does
    #[arg(long, hide = true)]
    child: bool,
    #[command(flatten)]
    report: ReportArgs,
    #[command(flatten)]
    log: LogArgs,
    /// Print version
    #[arg(short = 'v', long, action = ArgAction::Version)]
    version: (),
}

impl Run {
    pub fn run(self, registry: &Registry, started: Duration) -> Result<()> {
        ensure!(
            self.scheduler.is_none(),
            "--scheduler needs the command of the Python package: install wcflow[dask] with pip"
        );
        if self.child {
            signals::end_with_parent();
        }
        let log = self.log.start()?;
        let description = self.graph.description(registry)?;
        let identity = self.shard.map(|shard| (shard, shards::identity(&description)));
        let plan = self.graph.plan_of(description, registry);
        handover::if_needed(&plan, registry, Some(started))?;
        log.release();
        let warnings = [plan.warnings(), plan.doubts()].concat();
        let logs_timers = plan.logs_timers();
        let mut graph = plan.into_graph(self.graph.strict)?;
        if !self.no_fuse {
            graph.fuse();
        }
        warnings.iter().for_each(|warning| tracing::warn!(target: "config", "{warning}"));
        let job =
            identity.map(|(shard, identity)| Job::new(&graph, shard, identity)).transpose()?;
        if let Some(job) = job.as_ref().filter(|_| self.child) {
            eprintln!("shards: {}", serde_json::json!(job.folder().to_string_lossy()));
        }

        let (outputs, tally) = (Arc::new(Outputs::default()), Arc::new(Tally::default()));
        let (shown, so_far) = (self.report.clone(), tally.clone());
        let print_so_far = move || drop(so_far.report().map(|report| shown.print(&report)));
        let cancel = signals::watch(outputs.clone(), print_so_far)?;
        let outcome = self.execute(graph, job.as_ref(), (&outputs, &tally), cancel, started);
        outputs.discard();
        let (report, outcome) = outcome?;
        let alias = |kind: &str| registry.get(kind)?.aliases().first().copied();
        for line in wcflow_report::timer_lines(&report, alias).iter().filter(|_| logs_timers) {
            tracing::info!(target: "timer", "{line}");
        }
        self.report.print(&report).and(outcome)
    }

    /// Gives the timers of a run that succeeded or was interrupted.
    fn execute(
        &self,
        graph: Graph,
        job: Option<&Job>,
        (outputs, tally): (&Arc<Outputs>, &Tally),
        cancel: &AtomicBool,
        started: Duration,
    ) -> Result<(Report, Result<()>)> {
        self.graph.files().chain(self.log.files()).for_each(|path| outputs.protect(&path));
        let files = self.report.create(outputs)?;
        if let Some((job, report)) = job.and_then(|job| Some((job, job.finished()?))) {
            let folder = job.folder();
            tracing::info!(target: "notice", "this shard is finished; remove {folder:?} to redo it");
            files.write(&report)?;
            return outputs.commit().map(|()| (report, Ok(())));
        }
        job.inspect(|job| job.begin(outputs));

        let bar = Bar::new(!self.report.quiet && !self.child);
        let lines = Lines::default();
        let options = RunOptions {
            threads: self.threads.unwrap_or(0).into(),
            search: self.graph.search(),
            outputs: outputs.clone(),
            started: Some(started),
            cancel: Some(cancel),
            progress: Some(if self.child { &lines as &dyn Progress } else { &bar }),
            shard: self.shard,
            tally: Some(tally),
        };
        let (report, outcome) = wcflow_core::run(graph, options);
        if signals::status().is_some() {
            return Ok((report, Err(anyhow!("interrupted"))));
        }
        outcome?;
        files.write(&report)?;
        outputs.commit()?;
        job.map_or(Ok(()), |job| job.end(outputs, &report)).map(|()| (report, Ok(())))
    }
}
