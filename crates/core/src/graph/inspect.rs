//! Looking at a graph without running it.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::catalogue::Built;
use super::{Link, Plan};
use crate::context::{Environment, Meter};
use crate::exec::Pool;
use crate::{Context, Device, NodeReport, Report, Request, SearchPath, catch_panic};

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
        let (environment, meter) =
            (&Environment { search, components, ..Default::default() }, &Meter::default());
        Pool::with_helpers(threads, |pool| {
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
        faults
    }
}
