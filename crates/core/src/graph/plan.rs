//! Checks a description, and makes tasks of it.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, bail};

use super::catalogue::{Built, Catalogue};
use super::findings::Findings;
use super::placement::{self, Placement};
use super::tasks::{Graph, Load, Unit, Wiring, Work};
use super::topology::Topology;
use crate::component_cache::Recipe;
use crate::context::Slot;
use crate::{Description, Device, Registry, Request};

/// A description with every check made that needs neither files nor devices.
pub struct Plan<'r> {
    pub(super) registry: &'r Registry,
    pub(super) catalogue: Catalogue<'r>,
    pub(super) topology: Topology,
    pub(super) findings: Findings,
}

impl<'r> Plan<'r> {
    /// Checks types, keys, references, ports and cycles. `apps` come before those of the
    /// description's `wire-cell` entry.
    pub fn new(
        description: Description,
        apps: &[String],
        placement: &Placement,
        registry: &'r Registry,
    ) -> Self {
        let mut findings = Findings::default();
        let mut catalogue = Catalogue::new(description, apps, registry, &mut findings);
        let topology = Topology::new(&catalogue, &mut findings);
        placement.apply(&mut catalogue, &topology.nodes, &mut findings);
        let stand_ins = topology.nodes.iter().filter_map(|&node| {
            let member = &catalogue.members[node];
            Some(format!("{} is a stand-in: {}", member.id.kind, member.registration?.stand_in?))
        });
        findings.warnings.extend(BTreeSet::from_iter(stand_ins));
        Self { registry, catalogue, topology, findings }
    }

    /// Why the graph cannot run.
    pub fn faults(&self) -> &[String] {
        &self.findings.faults
    }

    /// Unknown keys, conflicting repeats and stand-ins.
    pub fn warnings(&self) -> &[String] {
        &self.findings.warnings
    }

    /// Keys whose values seem to be in the wrong unit. Even a strict run only warns of them.
    pub fn doubts(&self) -> &[String] {
        &self.findings.doubts
    }

    /// Whether the graph asks for Wire-Cell's timer lines in the log.
    pub fn logs_timers(&self) -> bool {
        self.catalogue.logs_timers
    }

    /// Why the graph needs a device back end, if it does. `auto` counts only if `gpu_likely`.
    pub fn backend_needed(&self, gpu_likely: bool) -> Option<String> {
        self.topology.used().find_map(|index| {
            let member = &self.catalogue.members[index];
            match member.request {
                _ if member.registration.is_some_and(|r| r.needs_backend) => {
                    Some(format!("{} runs a model", member.label))
                }
                Request::Auto => gpu_likely.then(|| format!("{} asks for a GPU", member.label)),
                Request::Exactly(Device::Cpu) => None,
                Request::Exactly(device) => Some(format!("{} asks for {device}", member.label)),
            }
        })
    }

    /// Places every node. The error is the first fault; with `strict` a warning is one too.
    pub fn into_graph(self, strict: bool) -> Result<Graph> {
        let Self { registry, catalogue, topology, findings } = self;
        if let Some(fault) = findings.faults.first() {
            bail!("{fault}");
        }
        if let Some(warning) = findings.warnings.first().filter(|_| strict) {
            bail!("{warning} (refused by --strict)");
        }
        let devices = placement::resolve(&catalogue, &topology.nodes, registry.backend())?;

        let order: Vec<_> = topology.used().collect();
        let task_of: HashMap<_, _> = order.iter().enumerate().map(|(t, &m)| (m, t)).collect();
        let mut senders = vec![Vec::new(); catalogue.members.len()];
        let mut links = topology.links.clone();
        links.sort_by_key(|link| link.head_port);
        for link in &mut links {
            senders[link.head].push(catalogue.members[link.tail].id.clone());
            link.tail = task_of[&link.tail];
            link.head = task_of[&link.head];
        }

        let Catalogue { mut members, spellings, mut gates, max_threads, capacity, .. } = catalogue;
        let slots: Vec<Slot> = members.iter().map(|_| Arc::default()).collect();
        let mut tasks = Vec::new();
        let mut gpu_gates = HashMap::new();
        for index in order {
            let member = &mut members[index];
            let registration = member.registration.expect("an unknown type is a fault");
            let structural = registration.structural;
            let wanted = devices.get(&index).copied().filter(|_| !structural).unwrap_or_default();
            let on_device =
                registration.device_factory.as_ref().filter(|_| registration.suits(wanted));
            let mut host_twin = None;
            let work = match (std::mem::take(&mut member.built), on_device) {
                (Built::Node(node, ports), Some(factory)) => {
                    host_twin = Some(node);
                    Work::Node(factory(&member.data)?, ports)
                }
                (Built::Node(node, ports), None) => Work::Node(node, ports),
                (Built::Component(loader), _) => {
                    let uses = member.uses.iter().map(|&used| slots[used].clone()).collect();
                    let recipe =
                        registration.reusable.then(|| Recipe { keys: member.data.clone(), uses });
                    Work::Load(Load { loader: Some(loader), recipe, slot: slots[index].clone() })
                }
                (Built::Nothing, _) => unreachable!("a member that was not built is a fault"),
            };
            let unit = Unit {
                id: member.id.clone(),
                label: member.label.clone(),
                work,
                host_twin,
                device: if on_device.is_some() { wanted } else { Device::Cpu },
                wanted,
                structural,
                shardable: registration.shardable,
                may_wait: registration.may_wait,
                stand_in: registration.stand_in,
                fused: None,
                senders: std::mem::take(&mut senders[index]),
            };
            let after = member
                .uses
                .iter()
                .chain(&topology.earlier_sinks(index))
                .map(|m| task_of[m])
                .collect();
            let rank = topology.rank[index];
            let stage = topology.stage[index].unwrap_or(0);
            // One node at a time gives a GPU work, so the time between its two events is its own.
            let gpu_gate = unit.device.is_gpu().then(|| {
                *gpu_gates.entry(unit.device).or_insert_with(|| {
                    gates.push(1);
                    gates.len() - 1
                })
            });
            let gates = member.gate.into_iter().chain(gpu_gate).collect();
            tasks.push((unit, Wiring { rank, stage, after, gates }));
        }
        let keys: Vec<_> = members.into_iter().map(|member| Arc::new(member.data)).collect();
        let component_keys = spellings.iter().map(|(s, &m)| (s.clone(), keys[m].clone())).collect();
        let components = spellings.into_iter().map(|(s, m)| (s, slots[m].clone())).collect();
        let backend = registry.backend.clone();
        Ok(Graph {
            tasks,
            links,
            gates,
            components,
            component_keys,
            backend,
            max_threads,
            capacity,
        })
    }
}
