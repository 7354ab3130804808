//! The executor: opens a graph's files, runs it to the end of its streams, and reports.

mod blocks;
mod edge;
mod live_timers;
mod record;
mod runner;
mod schedule;
mod transfers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Error, Result, anyhow, bail};
use parking_lot::Mutex;

pub use self::live_timers::LiveTimers;
use self::runner::{Runner, Runtime};
use self::schedule::Schedule;
use crate::context::Environment;
use crate::pool::{Pool, ReadyTask};
use crate::{Device, Extent, Graph, Outputs, Report, Resources, SearchPath, Shard, clock};

/// The most threads that stand in for nodes that wait.
const MAX_SPARE_THREADS: usize = 256;

/// Hears how far the graph's longest source has got.
pub trait Progress: Sync {
    /// The run begins.
    fn start(&self, extent: Extent);
    /// The source gave an item.
    fn advance(&self);
}

/// How to run a graph.
#[derive(Default)]
pub struct RunOptions<'a> {
    /// The number of workers; 0 means the graph's limit, or else one per processor.
    pub threads: usize,
    /// Where data files are looked for.
    pub search: SearchPath,
    /// Holds the output files. The caller commits them if the run succeeds.
    pub outputs: Arc<Outputs>,
    /// When the job began, by [`clock::monotonic`], if that was before this call.
    pub started: Option<Duration>,
    /// Stops the run, with an error, once set.
    pub cancel: Option<&'a AtomicBool>,
    /// Told of the run's progress.
    pub progress: Option<&'a dyn Progress>,
    /// Runs only this part of the job; see [`Graph::sharded_output`] and [`Outputs::divert`].
    pub shard: Option<Shard>,
    /// Kept up to date during the run.
    pub tally: Option<&'a LiveTimers>,
}

struct Executor<'a> {
    runtime: Runtime<'a>,
    runners: Vec<Mutex<Runner>>,
    labels: Vec<String>,
    schedule: Mutex<Schedule>,
    /// The first error, which is the cause of any others.
    failure: Mutex<Option<Error>>,
    progress: Option<(usize, &'a dyn Progress)>,
}

impl Executor<'_> {
    fn task(&self, task: usize) -> Vec<ReadyTask> {
        self.try_task(task).unwrap_or_else(|error| {
            self.failure.lock().get_or_insert(error);
            self.runtime.environment.has_failed.store(true, Relaxed);
            self.runtime.pool.stop();
            Vec::new()
        })
    }

    fn try_task(&self, task: usize) -> Result<Vec<ReadyTask>> {
        anyhow::ensure!(!self.runtime.environment.is_cancel_requested(), "interrupted");
        let (step, unblocked) = self.schedule.lock().begin(task);
        self.runtime.pool.submit(unblocked);
        let out = self.runners[task].lock().step(task, step, self.runtime)?;
        // A node that has seen the flag may have given only part of its result.
        anyhow::ensure!(!self.runtime.environment.is_cancel_requested(), "interrupted");
        match self.progress {
            Some((source, progress)) if source == task && !out.items.is_empty() => {
                progress.advance()
            }
            _ => {}
        }
        let mut schedule = self.schedule.lock();
        let ready = schedule.end(task, out).map_err(|link| {
            let head = &self.labels[link.head];
            let port = link.head_port;
            anyhow!("{head}: input {port} takes one item for the whole stream, but got a second")
        })?;
        if schedule.is_idle() {
            self.runtime.pool.stop();
        }
        Ok(ready)
    }

    /// Opens every node's files, so that a wrong path is reported before any work. Sources come
    /// first. Gives false for a shard that has nothing to do.
    fn open(&self, shard: Option<Shard>) -> Result<bool> {
        for runner in &self.runners {
            let mut runner = runner.lock();
            let Some(own) = runner.open(shard, self.runtime)? else { continue };
            let share = self.runtime.environment.share.get_or_init(|| own.clone());
            let label = runner.label();
            anyhow::ensure!(
                own == *share,
                "{label}: has {} items and another source {}, so they cannot share shards",
                own.total,
                share.total
            );
            if own.range.is_empty() && shard.is_some_and(|shard| shard.index > 0) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How the run went, once no task runs.
    fn outcome(&self) -> Result<()> {
        // Bad data that a device has passed on may have made a later node fail first.
        if let Some(checks) = &self.runtime.environment.late_checks {
            checks.verdict()?;
        }
        if let Some(error) = self.failure.lock().take() {
            return Err(error);
        }
        match self.schedule.lock().unfinished() {
            Some(task) => bail!("{}: the run stopped before it had finished", self.labels[task]),
            None => Ok(()),
        }
    }

    fn longest_source(&self) -> Option<(usize, Extent)> {
        let extents = self.runners.iter().map(|runner| runner.lock().extent()).enumerate();
        extents.filter_map(|(task, extent)| Some((task, extent?))).max_by_key(|(_, e)| e.count)
    }
}

/// Runs a graph. The report holds what was measured even if the run failed.
pub fn run(graph: Graph, options: RunOptions) -> (Report, Result<()>) {
    run_with(&Resources::default(), graph, options)
}

/// Like [`run`], on threads and with components that other runs share.
pub fn run_with(resources: &Resources, graph: Graph, options: RunOptions) -> (Report, Result<()>) {
    let RunOptions { threads, search, outputs, started, cancel, progress, shard, tally } = options;
    let core_before = if started.is_some() { Duration::ZERO } else { clock::process_cpu() };
    let started = started.unwrap_or_else(clock::monotonic);
    let wall = || clock::monotonic().saturating_sub(started).as_secs_f64();
    let core = || (clock::process_cpu() - core_before).as_secs_f64();

    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = [threads, graph.max_threads].into_iter().find(|&n| n > 0).unwrap_or(processors);
    let waiters = graph.tasks.iter().filter(|(unit, _)| unit.may_wait).count();
    let pool = Pool::new(threads).with_spares(waiters.min(MAX_SPARE_THREADS));
    let environment = Environment {
        search,
        outputs,
        components: Arc::new(graph.components),
        derived: Arc::clone(&resources.derived),
        component_keys: Arc::new(graph.component_keys),
        cancel,
        late_checks: Some(Arc::default()),
        uses_device: graph.tasks.iter().any(|(unit, _)| unit.device != Device::Cpu),
        ..Default::default()
    };
    let (units, wirings): (Vec<_>, Vec<_>) = graph.tasks.into_iter().unzip();
    let runners: Vec<_> = units.into_iter().map(|unit| Runner::new(unit, wirings.len())).collect();
    if let Some(tally) = tally {
        tally.start(started, runners.iter().map(Runner::heading));
    }
    let mut executor = Executor {
        runtime: Runtime {
            pool: &pool,
            environment: &environment,
            backend: graph.backend.as_deref(),
            components: &resources.components,
            started,
            live: tally,
        },
        labels: runners.iter().map(|runner| runner.label().into()).collect(),
        runners: runners.into_iter().map(Mutex::new).collect(),
        schedule: Mutex::new(Schedule::new(wirings, &graph.links, &graph.gates, graph.capacity)),
        failure: Mutex::default(),
        progress: None,
    };

    let edges = graph.links.iter().map(|link| link.report()).collect();
    let mut report = Report { version: Report::VERSION, threads, edges, ..Report::default() };
    let opened = executor.open(shard);
    report.share = environment.share.get().cloned();
    report.startup_wall_s = wall();
    report.startup_core_s = core();
    let outcome = opened.and_then(|has_work| {
        if !has_work {
            return Ok(());
        }
        if let (Some((task, extent)), Some(progress)) = (executor.longest_source(), progress) {
            progress.start(extent);
            executor.progress = Some((task, progress));
        }
        let ready_tasks = executor.schedule.lock().start();
        if !ready_tasks.is_empty() {
            pool.submit(ready_tasks);
            pool.run(&resources.threads, &|task| executor.task(task));
        }
        executor.outcome()
    });
    let schedule = executor.schedule.into_inner();
    for (task, runner) in executor.runners.into_iter().enumerate() {
        runner.into_inner().report(schedule.waited(task), &mut report);
    }
    report.wall_s = wall();
    report.core_s = core();
    report.peak_rss_bytes = clock::peak_rss();
    (report, outcome)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::prelude::*;
    use crate::{Description, Placement, Plan};

    #[derive(Deserialize, JsonSchema)]
    struct Nothing {}

    impl Source for Nothing {
        type Out = Tensor;

        fn next(&mut self, _: &Context) -> Result<Option<Tensor>> {
            Ok(None)
        }
    }

    impl Sink for Nothing {
        type In = Tensor;

        fn take(&mut self, _: Tensor, _: &Context) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_run_that_goes_idle_before_a_node_has_finished_fails() {
        let mut registry = Registry::default();
        registry.source::<Nothing>("Give");
        registry.sink::<Nothing>("Take");
        let edge = json!({"tail": {"node": "Give"}, "head": {"node": "Take"}});
        let entries = json!([
            {"type": "Give"},
            {"type": "Take", "data": {"semaphore": "Semaphore"}},
            {"type": "Semaphore"},
            {"type": "Pgrapher", "data": {"edges": [edge]}},
        ]);
        let outcome_with = |permits: usize| {
            let description = Description::from_json(entries.clone()).unwrap();
            let apps = ["Pgrapher".into()];
            let plan = Plan::new(description, &apps, &Placement::default(), &registry);
            let mut graph = plan.into_graph(true).unwrap();
            // No graph can ask for 0, which stands in for a mistake in the schedule.
            graph.gates[0] = permits;
            run(graph, RunOptions::default()).1.map_err(|error| error.to_string())
        };
        assert_eq!(outcome_with(1), Ok(()));
        assert_eq!(outcome_with(0), Err("Take: the run stopped before it had finished".into()));
    }
}
