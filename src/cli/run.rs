//! `wcflow run`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result};
use clap::{ArgAction, Args};
use wcflow_core::{Outputs, Registry, RunOptions};

use super::graph_args::GraphArgs;
use super::logging::LogArgs;
use super::progress::Bar;
use super::{handover, print, signals};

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
    /// Write the timers as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print no table and no progress bar
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    log: LogArgs,
    /// Print version
    #[arg(short = 'v', long, action = ArgAction::Version)]
    version: (),
}

impl Run {
    pub fn run(self, registry: &Registry, started: Duration) -> Result<()> {
        let log = self.log.start()?;
        let plan = self.graph.plan(registry)?;
        if plan.faults().is_empty()
            && registry.backend().is_none()
            && let Some(reason) = plan.backend_needed(handover::gpu_likely())
        {
            return Err(handover::to_torch(&reason, Some(started)));
        }
        log.release();
        let (warnings, logs_timers) = (plan.warnings().to_vec(), plan.logs_timers());
        let graph = plan.into_graph(self.graph.strict)?;
        warnings.iter().for_each(|warning| tracing::warn!(target: "config", "{warning}"));

        let outputs = Arc::new(Outputs::default());
        let cancel = signals::watch(outputs.clone())?;
        let report_file = self.report.as_ref().map(|path| outputs.create(path)).transpose();
        let outcome = report_file.context("--report").and_then(|report_file| {
            let bar = Bar::new(!self.quiet);
            let options = RunOptions {
                threads: self.threads.unwrap_or(0).into(),
                search: self.graph.search(),
                outputs: outputs.clone(),
                started: Some(started),
                cancel: Some(cancel),
                progress: Some(&bar),
            };
            let (report, outcome) = wcflow_core::run(graph, options);
            drop(bar);
            let outcome = outcome.and_then(|()| {
                if let Some(mut output) = report_file {
                    let json = serde_json::to_string_pretty(&report)? + "\n";
                    output
                        .file
                        .write_all(json.as_bytes())
                        .context("cannot write the --report file")?;
                }
                outputs.commit()
            });
            if outcome.is_ok() || signals::exit_code().is_some() {
                let alias = |kind: &str| registry.get(kind)?.aliases().first().copied();
                let lines = wcflow_report::timer_lines(&report, alias);
                lines
                    .iter()
                    .filter(|_| logs_timers)
                    .for_each(|line| tracing::info!(target: "timer", "{line}"));
                if !self.quiet {
                    print(&wcflow_report::table(&report))?;
                }
            }
            outcome
        });
        outputs.discard();
        outcome
    }
}
