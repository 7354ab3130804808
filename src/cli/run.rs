//! `wcflow run`.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow};
use clap::{ArgAction, Args};
use wcflow_core::{Graph, Outputs, Registry, Report, RunOptions};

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
    /// Write the timeline for Perfetto and chrome://tracing
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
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
        handover::if_needed(&plan, registry, Some(started))?;
        log.release();
        let (warnings, logs_timers) = (plan.warnings().to_vec(), plan.logs_timers());
        let graph = plan.into_graph(self.graph.strict)?;
        warnings.iter().for_each(|warning| tracing::warn!(target: "config", "{warning}"));

        let outputs = Arc::new(Outputs::default());
        let cancel = signals::watch(outputs.clone())?;
        let outcome =
            self.execute(graph, &outputs, cancel, started).and_then(|(report, outcome)| {
                let alias = |kind: &str| registry.get(kind)?.aliases().first().copied();
                for line in
                    wcflow_report::timer_lines(&report, alias).iter().filter(|_| logs_timers)
                {
                    tracing::info!(target: "timer", "{line}");
                }
                if !self.quiet {
                    print(&wcflow_report::table(&report))?;
                }
                outcome
            });
        outputs.discard();
        outcome
    }

    /// Gives the timers of a run that succeeded or was interrupted.
    fn execute(
        &self,
        graph: Graph,
        outputs: &Arc<Outputs>,
        cancel: &AtomicBool,
        started: Duration,
    ) -> Result<(Report, Result<()>)> {
        let create =
            |path: &Option<PathBuf>| path.as_ref().map(|path| outputs.create(path)).transpose();
        let (report_file, trace_file) =
            (create(&self.report).context("--report")?, create(&self.trace).context("--trace")?);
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
        if signals::exit_code().is_some() {
            return Ok((report, Err(anyhow!("interrupted"))));
        }
        outcome?;
        if let Some(mut output) = report_file {
            output
                .file
                .write_all(&serde_json::to_vec(&report)?)
                .context("cannot write the --report file")?;
        }
        if let Some(mut output) = trace_file {
            output
                .file
                .write_all(wcflow_report::trace(&report).to_string().as_bytes())
                .context("cannot write the --trace file")?;
        }
        outputs.commit().map(|()| (report, Ok(())))
    }
}
