//! A job whose graph has been evaluated and checked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use wcflow_core::{Description, Outputs, Plan, Registry, Resources};

use crate::execution::Execution;
use crate::shards::{Identity, ShardJob};
use crate::{Control, Event, Events, Job};

/// A job that is ready to start, unless its [plan](Prepared::plan) has faults. No data file has
/// been opened yet.
pub struct Prepared<'s> {
    plan: Plan<'s>,
    job: Job,
    /// What all shards of the job have in common; set for a shard.
    identity: Option<Identity>,
    outputs: Arc<Outputs>,
    control: Control,
    started: Option<Duration>,
    /// From evaluating the graph, when nobody could listen yet.
    pub(crate) early_events: Vec<Event>,
}

impl<'s> Prepared<'s> {
    pub(crate) fn new(
        job: &Job,
        description: Description,
        outputs: Arc<Outputs>,
        registry: &'s Registry,
    ) -> Self {
        let identity = job.shard.map(|_| Identity::new(&description));
        let plan = Plan::new(description, &job.apps, &job.placement, registry);
        Self {
            identity: identity.map(|identity| identity.planned(&plan, !job.no_fuse)),
            plan,
            job: job.clone(),
            outputs,
            control: Control::default(),
            started: None,
            early_events: Vec::new(),
        }
    }

    /// The checked graph: its faults, its outline, and whether it needs a device back end.
    pub fn plan(&self) -> &Plan<'s> {
        &self.plan
    }

    /// Unknown keys, conflicting repeats, and values that seem to be in the wrong unit.
    pub fn warnings(&self) -> Vec<String> {
        [self.plan.warnings(), self.plan.doubts()].concat()
    }

    /// A handle that can stop the job once it runs.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Has the report cover the whole process, which began at this
    /// [`monotonic`](wcflow_core::clock::monotonic) time.
    pub fn timed_from(self, started: Duration) -> Self {
        Self { started: Some(started), ..self }
    }

    /// Every fault, with those that only reading the inputs shows. It writes nothing.
    pub fn probe(self, threads: usize) -> Vec<String> {
        self.plan.probe(self.job.search(), threads)
    }

    /// Places the nodes. The error is the graph's first fault.
    pub(crate) fn into_execution(
        self,
        resources: &Resources,
        events: &Events,
    ) -> Result<Execution> {
        let warnings = self.warnings();
        let Self { plan, job, identity, outputs, control, started, early_events } = self;
        early_events.into_iter().for_each(|event| events.send(event));
        let mut graph = plan.into_graph(job.strict)?;
        if !job.no_fuse {
            graph.fuse();
        }
        warnings.iter().for_each(|warning| tracing::warn!(target: "config", "{warning}"));

        let mut shard = None;
        if let Some((part, identity)) = job.shard.zip(identity) {
            let own = ShardJob::new(&graph, part, identity, job.search())?;
            events.send(Event::Sharded(own.folder().into()));
            shard = Some(own);
        }
        let resources = resources.clone();
        Ok(Execution { graph, job, shard, outputs, control, started, resources })
    }
}
