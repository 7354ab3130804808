//! The executor: opens a graph's files, runs it to the end of its streams, and reports.

mod pool;
mod record;
mod runner;
mod schedule;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use parking_lot::Mutex;

pub(crate) use self::pool::Pool;
use self::pool::Ticket;
pub use self::runner::catch_panic;
use self::runner::{Runner, Runtime};
use self::schedule::Schedule;
use crate::context::Environment;
use crate::{Extent, Graph, Outputs, Report, SearchPath, clock};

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
}

struct Executor<'a> {
    runtime: Runtime<'a>,
    runners: Vec<Mutex<Runner>>,
    labels: Vec<String>,
    schedule: Mutex<Schedule>,
    /// The first error, which is the cause of any others.
    failure: Mutex<Option<Error>>,
    cancel: Option<&'a AtomicBool>,
    progress: Option<(usize, &'a dyn Progress)>,
}

impl Executor<'_> {
    fn task(&self, task: usize) -> Vec<Ticket> {
        self.try_task(task).unwrap_or_else(|error| {
            self.failure.lock().get_or_insert(error);
            self.runtime.pool.stop();
            Vec::new()
        })
    }

    fn try_task(&self, task: usize) -> Result<Vec<Ticket>> {
        anyhow::ensure!(!self.cancel.is_some_and(|flag| flag.load(Relaxed)), "interrupted");
        let (step, unblocked) = self.schedule.lock().begin(task);
        self.runtime.pool.submit(unblocked);
        let out = self.runners[task].lock().step(step, self.runtime)?;
        match self.progress {
            Some((source, progress)) if source == task && !out.items.is_empty() => {
                progress.advance()
            }
            _ => {}
        }
        let mut schedule = self.schedule.lock();
        let ready = schedule.end(task, out).map_err(|link| {
            let (head, port) = (&self.labels[link.head], link.head_port);
            anyhow!("{head}: input {port} takes one item for the whole stream, but got a second")
        })?;
        if schedule.is_idle() {
            self.runtime.pool.stop();
        }
        Ok(ready)
    }

    /// Opens every node's files, so that a wrong path is reported before any work.
    fn open(&self) -> Result<Option<(usize, Extent)>> {
        let mut sources = Vec::new();
        for (task, runner) in self.runners.iter().enumerate() {
            sources.extend(runner.lock().open(self.runtime)?.map(|extent| (task, extent)));
        }
        Ok(sources.into_iter().max_by_key(|(_, extent)| extent.count))
    }
}

/// Runs a graph. The report holds what was measured even if the run failed.
pub fn run(graph: Graph, options: RunOptions) -> (Report, Result<()>) {
    let RunOptions { threads, search, outputs, started, cancel, progress } = options;
    let core_before = if started.is_some() { Duration::ZERO } else { clock::process_cpu() };
    let started = started.unwrap_or_else(clock::monotonic);
    let wall = || clock::monotonic().saturating_sub(started).as_secs_f64();
    let core = || (clock::process_cpu() - core_before).as_secs_f64();

    let processors = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = [threads, graph.max_threads].into_iter().find(|&n| n > 0).unwrap_or(processors);
    let pool = Pool::new(threads);
    let environment = Environment { search, outputs, components: graph.components };
    let (units, wirings): (Vec<_>, Vec<_>) = graph.tasks.into_iter().unzip();
    let runners: Vec<_> = units.into_iter().map(|unit| Runner::new(unit, wirings.len())).collect();
    let mut executor = Executor {
        runtime: Runtime {
            pool: &pool,
            environment: &environment,
            backend: graph.backend.as_deref(),
            started,
        },
        labels: runners.iter().map(|runner| runner.label().into()).collect(),
        runners: runners.into_iter().map(Mutex::new).collect(),
        schedule: Mutex::new(Schedule::new(wirings, &graph.links, &graph.gates, graph.capacity)),
        failure: Mutex::default(),
        cancel,
        progress: None,
    };

    let edges = graph.links.iter().map(|link| link.report()).collect();
    let mut report = Report { version: Report::VERSION, threads, edges, ..Report::default() };
    let opened = executor.open();
    (report.startup_wall_s, report.startup_core_s) = (wall(), core());
    let outcome = opened.and_then(|source| {
        if let (Some((task, extent)), Some(progress)) = (source, progress) {
            progress.start(extent);
            executor.progress = Some((task, progress));
        }
        let tickets = executor.schedule.lock().start();
        if !tickets.is_empty() {
            pool.submit(tickets);
            pool.run(&|task| executor.task(task));
        }
        executor.failure.lock().take().map_or(Ok(()), Err)
    });
    let schedule = executor.schedule.into_inner();
    for (task, runner) in executor.runners.into_iter().enumerate() {
        runner.into_inner().report(schedule.waited(task), &mut report);
    }
    (report.wall_s, report.core_s, report.peak_rss_bytes) = (wall(), core(), clock::peak_rss());
    (report, outcome)
}
