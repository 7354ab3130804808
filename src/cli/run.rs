//! `wcflow run`.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::{ArgAction, Args};
use wcflow_core::{Graph, Outputs, Plan, Progress, Registry, Report, RunOptions, Shard, Tally};

use super::graph_args::GraphArgs;
use super::logging::LogArgs;
use super::progress::{Bar, Lines};
use super::report::ReportArgs;
use super::{handover, signals};
use crate::shards::{Identity, Job};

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
    #[arg(value_parser = clap::value_parser!(u32).range(1..=Shard::MOST.into()))]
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

/// How a run that has timers to show has ended.
enum Ending {
    Committed(Report),
    Interrupted(Report),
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
        let outputs = Arc::new(Outputs::default());
        let planned = self.plan(registry, &outputs, started);
        // A graph that cannot be evaluated still has its error logged.
        let opened = log.open_files(&outputs);
        log.release();
        let outcome = planned.and_then(|(plan, identity)| {
            opened?;
            self.run_plan(plan, identity, registry, &outputs, started)
        });
        outputs.discard();
        if outcome.is_err() {
            log.withdraw_from_inputs(&outputs);
        }
        outcome
    }

    /// Evaluates and checks the graph, and hands over if it needs libtorch. A shard also gets the
    /// identity of its job.
    fn plan<'r>(
        &self,
        registry: &'r Registry,
        outputs: &Outputs,
        started: Duration,
    ) -> Result<(Plan<'r>, Option<Identity>)> {
        let description = self.graph.description(registry, outputs)?;
        let identity = self.shard.map(|_| Identity::new(&description));
        let plan = self.graph.plan_of(description, registry);
        handover::if_needed(&plan, registry, Some(started))?;
        let identity = identity.map(|identity| identity.planned(&plan, !self.no_fuse));
        Ok((plan, identity))
    }

    fn run_plan(
        &self,
        plan: Plan,
        identity: Option<Identity>,
        registry: &Registry,
        outputs: &Arc<Outputs>,
        started: Duration,
    ) -> Result<()> {
        let warnings = [plan.warnings(), plan.doubts()].concat();
        let logs_timers = plan.logs_timers();
        let mut graph = plan.into_graph(self.graph.strict)?;
        if !self.no_fuse {
            graph.fuse();
        }
        warnings.iter().for_each(|warning| tracing::warn!(target: "config", "{warning}"));
        let job = match self.shard.zip(identity) {
            Some((shard, identity)) => {
                Some(Job::new(&graph, shard, identity, self.graph.search())?)
            }
            None => None,
        };
        if self.child
            && let Some(job) = &job
        {
            let folder = serde_json::json!(job.folder().to_string_lossy());
            writeln!(std::io::stderr(), "shards: {folder}")?;
        }

        let (report, outcome) = match self.execute(graph, job.as_ref(), outputs, started)? {
            Ending::Committed(report) => (report, Ok(())),
            Ending::Interrupted(report) => (report, Err(anyhow!("interrupted"))),
        };
        outputs.discard();
        if logs_timers {
            let alias = |kind: &str| registry.get(kind)?.aliases().first().copied();
            for line in wcflow_report::timer_lines(&report, alias) {
                tracing::info!(target: "timer", "{line}");
            }
        }
        self.report.print(&report);
        outcome
    }

    fn execute(
        &self,
        graph: Graph,
        job: Option<&Job>,
        outputs: &Arc<Outputs>,
        started: Duration,
    ) -> Result<Ending> {
        let tally = Arc::new(Tally::default());
        let print_partial_report = {
            let args = self.report.clone();
            let tally = Arc::clone(&tally);
            move || {
                if let Some(report) = tally.report() {
                    args.print(&report);
                }
            }
        };
        let cancel = signals::watch(Arc::clone(outputs), print_partial_report)?;
        let files = self.report.create(outputs)?;
        if let Some(job) = job {
            if let Some(report) = job.finished(outputs) {
                files.write(&report)?;
                outputs.commit()?;
                let folder = job.folder();
                tracing::info!(target: "notice", "this shard is finished; remove {folder:?} to redo it");
                return Ok(Ending::Committed(report));
            }
            job.begin(outputs);
        }

        let bar = Bar::new(!self.report.quiet && !self.child);
        let lines = Lines::default();
        let options = RunOptions {
            threads: self.threads.unwrap_or(0).into(),
            search: self.graph.search().noted_in(Arc::clone(outputs)),
            outputs: Arc::clone(outputs),
            started: Some(started),
            cancel: Some(cancel),
            progress: Some(if self.child { &lines as &dyn Progress } else { &bar }),
            shard: self.shard,
            tally: Some(&tally),
        };
        let (report, outcome) = wcflow_core::run(graph, options);
        if signals::status().is_some() {
            return Ok(Ending::Interrupted(report));
        }
        outcome?;
        if let Some(job) = job {
            job.end(outputs, &report)?;
        }
        files.write(&report)?;
        outputs.commit()?;
        Ok(Ending::Committed(report))
    }
}
