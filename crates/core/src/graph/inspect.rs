//! Looking at a graph without running it.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use super::catalogue::Built;
use super::link::Link;
use super::plan::Plan;
use crate::context::{Environment, Meter};
use crate::pool::Pool;
use crate::threads::Threads;
use crate::{Context, Device, NodeReport, Report, Request, SearchPath, catch_panic, listed};

/// What is wrong with a node or a component, without the key that leads to an unlisted name.
fn cause(fault: &str) -> &str {
    match fault.split_once(" names ") {
        Some((_, name)) if name.ends_with("which is not listed") => name,
        _ => fault,
    }
}

/// Makes one fault of those with one cause, such as a missing file that several components name.
fn grouped(faults: &[String], labels: &HashSet<&str>) -> Vec<String> {
    struct Group<'a> {
        first: &'a str,
        labels: Vec<&'a str>,
    }
    let mut groups = Vec::<Group>::new();
    let mut group_of = HashMap::new();
    for fault in faults {
        let mut splits = fault.match_indices(": ").map(|(at, _)| (&fault[..at], &fault[at + 2..]));
        // Each node has ports of its own, so faults that read alike there are still several.
        let shared = splits.find(|(label, _)| labels.contains(label));
        let Some((label, rest)) = shared.filter(|(_, rest)| !rest.contains("put port ")) else {
            groups.push(Group { first: fault, labels: Vec::new() });
            continue;
        };
        let index = *group_of.entry(cause(rest)).or_insert(groups.len());
        if index == groups.len() {
            groups.push(Group { first: fault, labels: Vec::new() });
        }
        if groups[index].labels.last() != Some(&label) {
            groups[index].labels.push(label);
        }
    }
    let text = |Group { first, labels }: Group| match &labels[..] {
        [] | [_] => first.to_string(),
        [_, others @ ..] => format!("{first} (likewise {})", listed(others)),
    };
    groups.into_iter().map(text).collect()
}

impl Plan<'_> {
    /// The nodes, the devices that they ask for and the edges, as a report with no times.
    pub fn outline(&self) -> Report {
        let node = |&index: &usize| {
            let member = &self.catalogue.members[index];
            let device = match member.request {
                Request::Exactly(device) => device.to_string(),
                Request::Auto => "auto".into(),
            };
            NodeReport {
                kind: member.id.kind.clone(),
                name: member.id.name.clone(),
                device,
                ..NodeReport::default()
            }
        };
        let place: HashMap<_, _> = self.topology.nodes.iter().zip(0..).collect();
        let edge = |link: &Link| {
            Some(
                Link { tail: *place.get(&link.tail)?, head: *place.get(&link.head)?, ..*link }
                    .report(),
            )
        };
        Report {
            version: Report::VERSION,
            nodes: self.topology.nodes.iter().map(node).collect(),
            edges: self.topology.links.iter().filter_map(edge).collect(),
            ..Report::default()
        }
    }

    /// Every fault, with those that only reading shows: it opens the sources, loads the components
    /// and looks for the devices. It writes nothing.
    pub fn probe(mut self, search: SearchPath, threads: usize) -> Vec<String> {
        let mut faults = std::mem::take(&mut self.findings.faults);
        let devices = super::placement::resolve(
            &self.catalogue,
            &self.topology.nodes,
            self.registry.backend(),
        );
        faults.extend(devices.err().map(|error| error.to_string()));

        let members = &mut self.catalogue.members;
        let cells: Vec<Arc<OnceLock<_>>> = members.iter().map(|_| Arc::default()).collect();
        let spellings = self.catalogue.spellings.iter();
        let components =
            spellings.map(|(spelling, &index)| (spelling.clone(), cells[index].clone())).collect();
        let environment =
            &Environment { search, components: Arc::new(components), ..Default::default() };
        let meter = &Meter::default();
        Pool::with_helpers(&Threads::default(), threads, |pool| {
            for index in self.topology.used() {
                let member = &mut members[index];
                let cx =
                    Context { pool, environment, meter, label: &member.label, device: Device::Cpu };
                // What depends on a faulty component would only repeat its fault.
                let ready = member.uses.iter().all(|&used| cells[used].get().is_some());
                let outcome = catch_panic(|| match std::mem::take(&mut member.built) {
                    Built::Node(mut node, ports) if ports.inputs.is_empty() => node.open(&cx),
                    Built::Component(load) if ready => {
                        load(&cx).map(|loaded| drop(cells[index].set(loaded)))
                    }
                    _ => Ok(()),
                });
                faults.extend(outcome.err().map(|error| format!("{}: {error:#}", member.label)));
            }
        });
        grouped(&faults, &members.iter().map(|member| member.label.as_str()).collect())
    }
}
