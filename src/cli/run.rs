//! `wcflow run`.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{ArgAction, Args, FromArgMatches};
use wcflow_core::{Outputs, Shard};
use wcflow_run::{Cancelled, Events, Job, Prepared, Session};

use super::graph_args::{self, GraphArgs};
use super::logging::LogArgs;
use super::report::ReportArgs;
use super::{handover, progress, signals};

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
    #[arg(value_parser = clap::value_parser!(u32).range(1..=Shard::MAX_COUNT.into()))]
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

/// The job that these words of `wcflow run` describe, and the plugins that they name.
pub fn parse_job(words: &[String]) -> Result<(Job, Vec<String>)> {
    let command = Run::augment_args(clap::Command::new("wcflow run").no_binary_name(true));
    let run = Run::from_arg_matches(&command.try_get_matches_from(words)?)?;
    ensure!(run.scheduler.is_none(), "--scheduler is not for a session; use wcflow.dask.run");
    Ok((run.job(), run.graph.plugin))
}

impl Run {
    fn job(&self) -> Job {
        let mut job = self.graph.job();
        job.threads = self.threads.unwrap_or(0).into();
        job.no_fuse = self.no_fuse;
        job.shard = self.shard;
        job.reports = self.report.paths();
        job
    }

    pub fn run(self, session: &Session, started: Duration) -> Result<()> {
        ensure!(
            self.scheduler.is_none(),
            "--scheduler needs the command of the Python package: install wcflow[dask] with pip"
        );
        if self.child {
            signals::end_with_parent();
        }
        let log = self.log.start()?;
        let files = graph_args::job_files()?;
        let prepared = self.graph.prepare(session, &self.job(), &files).and_then(|prepared| {
            handover::if_needed(prepared.plan(), session.registry(), Some(started))?;
            Ok(prepared.timed_from(started))
        });
        // A graph that cannot be evaluated still has its error logged.
        let opened = log.open_files(&files.outputs);
        log.release();
        let outcome = prepared.and_then(|prepared| {
            opened?;
            self.run_and_print(session, prepared, &files.outputs)
        });
        files.outputs.discard();
        if outcome.is_err() {
            log.withdraw_from_inputs(&files.outputs);
        }
        outcome
    }

    fn run_and_print(
        &self,
        session: &Session,
        prepared: Prepared,
        outputs: &Arc<Outputs>,
    ) -> Result<()> {
        let print_partial_report = {
            let args = self.report.clone();
            let control = prepared.control();
            move || {
                if let Some(report) = control.report_so_far() {
                    args.print(&report);
                }
            }
        };
        signals::watch(Arc::clone(outputs), prepared.control(), print_partial_report)?;

        let logs_timers = prepared.plan().logs_timers();
        let events = if self.child {
            progress::lines()
        } else if self.report.quiet {
            Events::default()
        } else {
            progress::bar()
        };
        let outcome = session.run(prepared, events);
        progress::clear();

        let report = match &outcome {
            Ok(report) => Some(report),
            Err(error) => error.downcast_ref().map(|Cancelled { report }| report),
        };
        if let Some(report) = report {
            if logs_timers {
                let alias = |kind: &str| session.registry().get(kind)?.aliases().first().copied();
                for line in wcflow_report::timer_lines(report, alias) {
                    tracing::info!(target: "timer", "{line}");
                }
            }
            self.report.print(report);
        }
        outcome.map(drop)
    }
}
