//! A graph as the executor takes it: tasks, and the edges between them.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result, bail};

use super::link::Link;
use crate::component_cache::Recipe;
use crate::context::Slot;
use crate::registry::Loader;
use crate::{Backend, Device, Id, Node, Ports};

/// What the schedule needs to know of a task.
pub(crate) struct Wiring {
    /// The least goes first; 0 is for sources and components, whose work is mostly serial.
    pub rank: usize,
    /// The app that it belongs to.
    pub stage: usize,
    /// The tasks that must have ended before it starts.
    pub after: Vec<usize>,
    /// The semaphores that its calls hold.
    pub gates: Vec<usize>,
}

/// The loading of a component.
pub(crate) struct Load {
    /// Taken when it is called.
    pub loader: Option<Loader>,
    /// Set if an earlier run's component may serve.
    pub recipe: Option<Recipe>,
    pub slot: Slot,
}

pub(crate) enum Work {
    Node(Box<dyn Node>, Ports),
    Load(Load),
}

/// A node, or the loading of a component.
pub(crate) struct Unit {
    /// Under its plain type name.
    pub id: Id,
    /// As the configuration spells it.
    pub label: String,
    pub work: Work,
    /// For a node on a device, its twin on the host, which declares its separability.
    pub host_twin: Option<Box<dyn Node>>,
    pub device: Device,
    pub wanted: Device,
    pub structural: bool,
    pub shardable: bool,
    pub may_wait: bool,
    pub stand_in: Option<&'static str>,
    /// The form that it shares with its neighbours.
    pub fused: Option<&'static str>,
    /// The node that feeds each input.
    pub senders: Vec<Id>,
}

/// A graph that is ready to [`run`](crate::run).
pub struct Graph {
    pub(crate) tasks: Vec<(Unit, Wiring)>,
    pub(crate) links: Vec<Link>,
    pub(crate) gates: Vec<usize>,
    pub(crate) components: HashMap<String, Slot>,
    pub(crate) component_keys: HashMap<String, Arc<serde_json::Value>>,
    pub(crate) backend: Option<Arc<dyn Backend>>,
    pub(crate) max_threads: usize,
    pub(crate) capacity: usize,
}

impl Graph {
    /// The graph's first output, if its nodes let it run in shards.
    pub fn sharded_output(&self) -> Result<PathBuf> {
        let units = || self.tasks.iter().map(|(unit, _)| unit);
        if let Some(unit) = units().find(|unit| !unit.shardable) {
            bail!("{}: needs the whole stream, so this graph cannot run in shards", unit.label);
        }
        let output = units().find_map(|unit| match &unit.work {
            Work::Node(node, _) => node.output(),
            Work::Load(..) => None,
        });
        output.context("this graph names no output to keep its shards beside")
    }
}
