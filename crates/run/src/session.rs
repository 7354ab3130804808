//! Prepares and runs jobs, and keeps what they can share.

use std::sync::{Arc, mpsc};

use anyhow::{Result, ensure};
use wcflow_config::Loader;
use wcflow_core::{
    Context, Description, Device, Metadata, Outputs, Registry, Report, Resources, SingleNode,
};

use crate::{Events, Job, JobFiles, Prepared, ReportPaths, Running, Shards};

/// Runs jobs, one after another or several at once.
///
/// It owns the node types with their device back end, the worker threads, and the components that
/// earlier jobs have loaded. `wcflow::session()` gives one with every built-in type and graph, and
/// has an example.
pub struct Session {
    registry: Registry,
    graphs: &'static [(&'static str, &'static str)],
    resources: Resources,
}

impl Session {
    /// A session with these types, and no built-in graph.
    pub fn new(registry: Registry) -> Self {
        Self { registry, graphs: &[], resources: Resources::default() }
    }

    /// Sets the names and texts of the files that are found when nothing on the search path is.
    pub fn with_graphs(self, graphs: &'static [(&'static str, &'static str)]) -> Self {
        Self { graphs, ..self }
    }

    /// A session with further types, which shares this one's threads, components and graphs.
    /// Its component types must be the same.
    pub fn with_types(&self, registry: Registry) -> Self {
        Self { registry, graphs: self.graphs, resources: self.resources.clone() }
    }

    /// The types that its jobs can name.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Evaluates and checks a job's graph. Faults of the graph are in the result's plan.
    pub fn prepare(&self, job: &Job) -> Result<Prepared<'_>> {
        let files = JobFiles::default();
        let (sender, heard) = mpsc::channel();
        let events = Events::new(move |event| drop(sender.send(event)));
        let description = events.of(|| self.evaluate(job, &files))?;
        let mut prepared = self.prepare_evaluated(job, description, &files);
        prepared.early_events = heard.try_iter().collect();
        Ok(prepared)
    }

    /// The first half of [`Session::prepare`]: evaluates the graphs, and applies settings and taps.
    /// No output in `files` may then replace what this has read, even if it fails.
    pub fn evaluate(&self, job: &Job, files: &JobFiles) -> Result<Description> {
        ensure!(
            !job.graphs.is_empty() || !job.entries.0.is_empty(),
            "no graph is named; try `wcflow run adc-to-spng.jsonnet`"
        );
        let graph_files = Arc::new(Outputs::default());
        let loader = Loader {
            search: job.search().noted_in(Arc::clone(&graph_files)),
            built_in: self.graphs,
            arguments: job.arguments.clone(),
            variables: job.variables.clone(),
            registry: Some(&self.registry),
        };
        let loaded = loader.load_with(&job.graphs, &files.pipes);
        graph_files.inputs().iter().for_each(|path| files.outputs.protect(path));

        let mut description = loaded?;
        description.0.extend_from_slice(&job.entries.0);
        for setting in &job.settings {
            setting.apply(&mut description, &self.registry)?;
        }
        for tap in &job.taps {
            tap.apply(&mut description, &self.registry)?;
        }
        Ok(description)
    }

    /// The second half of [`Session::prepare`].
    pub fn prepare_evaluated(
        &self,
        job: &Job,
        description: Description,
        files: &JobFiles,
    ) -> Prepared<'_> {
        Prepared::new(job, description, Arc::clone(&files.outputs), &self.registry)
    }

    /// Runs a job, with this thread as one of its workers. If it succeeds, its outputs are under
    /// their names; if not, none has changed.
    pub fn run(&self, prepared: Prepared, events: Events) -> Result<Report> {
        events.of(|| prepared.into_execution(&self.resources, &events)?.run(&events))
    }

    /// Like [`Session::run`], on another thread.
    pub fn start(&self, prepared: Prepared, events: Events) -> Result<Running> {
        let execution = events.of(|| prepared.into_execution(&self.resources, &events))?;
        Running::start(execution, events)
    }

    /// Writes the outputs of a job that ran in shards, and gives its timers.
    pub fn merge(
        &self,
        shards: &Shards,
        reports: &ReportPaths,
        threads: usize,
        outputs: &Arc<Outputs>,
    ) -> Result<Report> {
        let merge = || {
            shards.protect(outputs)?;
            let report_files = reports.create(outputs)?;
            self.resources.with_context(threads, Arc::clone(outputs), |cx| shards.join(cx))?;
            let report = shards.report();
            report_files.write(&report)?;
            outputs.commit()?;
            Ok(report)
        };
        let outcome = merge();
        outputs.discard();
        outcome
    }

    /// One node outside any graph, which runs on the session's threads.
    pub fn open_node(
        &self,
        kind: &str,
        keys: Metadata,
        device: Device,
        threads: usize,
    ) -> Result<SingleNode> {
        let node = SingleNode::open(&self.registry, kind, keys, device, threads)?;
        Ok(node.sharing(&self.resources))
    }

    /// Calls `work` with a context on the session's threads, for using kernels outside a node.
    pub fn with_context<R>(&self, threads: usize, work: impl FnOnce(&Context) -> R) -> R {
        self.resources.with_context(threads, Arc::default(), work)
    }
}
