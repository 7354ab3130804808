//! Checks the edges, and orders the nodes.

use std::collections::HashSet;

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};

use super::catalogue::{Built, Catalogue, End};
use super::findings::Findings;
use super::link::Link;
use crate::{Port, listed, printable};

/// How the members of a catalogue are connected; all numbers are indices of members.
pub(super) struct Topology {
    pub links: Vec<Link>,
    /// The nodes on some edge, each after those that feed it.
    pub nodes: Vec<usize>,
    /// The components that those need.
    pub components: Vec<usize>,
    /// The app that each member's edges are in.
    pub stage: Vec<Option<usize>>,
    /// See [`Wiring::rank`](super::Wiring::rank).
    pub rank: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Tail,
    Head,
}

/// The rank of a node that feeds no other.
const SINK: usize = 1;

fn edges_by_port(ports: usize, ends: &[usize]) -> Vec<usize> {
    let mut edges = vec![0; ports];
    ends.iter().for_each(|&port| edges[port] += 1);
    edges
}

impl Topology {
    pub fn new(catalogue: &Catalogue, findings: &mut Findings) -> Self {
        let count = catalogue.members.len();
        let mut topology = Self {
            links: Vec::new(),
            nodes: Vec::new(),
            components: Vec::new(),
            stage: vec![None; count],
            rank: vec![0; count],
        };
        let faults_before = findings.faults.len();
        for (stage, (app, edges)) in catalogue.apps.iter().enumerate() {
            if edges.is_empty() && faults_before == 0 {
                findings
                    .faults
                    .push(format!("{app}: key \"edges\" is empty, so nothing would run"));
            }
            for edge in edges {
                let mut end = |end, side| {
                    let found = topology.end(catalogue, stage, end, side);
                    found.unwrap_or_else(|fault| {
                        findings.faults.push(fault);
                        None
                    })
                };
                let tail = end(&edge.tail, Side::Tail);
                let head = end(&edge.head, Side::Head);
                let (Some((tail, gives)), Some((head, takes))) = (tail, head) else { continue };
                let tail_port = edge.tail.port;
                let head_port = edge.head.port;
                if gives.kind != takes.kind && takes != Port::ANY {
                    findings.faults.push(format!(
                        "{}: input {head_port} takes a {}, but output {tail_port} of {} gives a {}",
                        printable(&edge.head.node),
                        takes.kind,
                        printable(&edge.tail.node),
                        gives.kind
                    ));
                }
                let constant = takes.constant;
                topology.links.push(Link { tail, tail_port, head, head_port, constant });
            }
        }
        // An edge that is at fault leaves its ports open, which would only repeat the fault.
        let all_linked =
            topology.links.len() == catalogue.apps.iter().map(|a| a.1.len()).sum::<usize>();
        topology.check_ports(catalogue, all_linked, findings);
        topology.order(catalogue, findings);
        // A node is on several edges, and each of them finds its fault.
        let mut seen = HashSet::new();
        findings.faults.retain(|fault| seen.insert(fault.clone()));
        topology
    }

    /// The node and port at one end of an edge; nothing if the node has its own fault.
    fn end(
        &mut self,
        catalogue: &Catalogue,
        stage: usize,
        end: &End,
        side: Side,
    ) -> Result<Option<(usize, Port)>, String> {
        let app = &catalogue.apps[stage].0;
        let index = catalogue.find(&end.node).map_err(|m| format!("{app}: an edge names {m}"))?;
        let member = &catalogue.members[index];
        let (ports, word) = match (&member.built, side) {
            (Built::Node(_, ports), Side::Tail) => (&ports.outputs, "output"),
            (Built::Node(_, ports), Side::Head) => (&ports.inputs, "input"),
            (Built::Nothing, _) if member.registration.is_some() => return Ok(None),
            _ if member.has_unknown_type() => return Ok(None),
            _ => {
                return Err(format!("{}: is on an edge of {app}, but is not a node", member.label));
            }
        };
        let first_stage = *self.stage[index].get_or_insert(stage);
        if first_stage != stage {
            let other = &catalogue.apps[first_stage].0;
            return Err(format!("{}: is in two graphs, {other} and {app}", member.label));
        }
        let port = ports.get(end.port).ok_or_else(|| {
            let there = match ports.len() {
                0 => format!("no {word}s"),
                1 => format!("only {word} 0"),
                count => format!("{word}s 0 to {}", count - 1),
            };
            format!("{}: an edge names {word} port {}, but it has {there}", member.label, end.port)
        })?;
        Ok(Some((index, *port)))
    }

    fn check_ports(&self, catalogue: &Catalogue, all_linked: bool, findings: &mut Findings) {
        let mut inputs = vec![Vec::new(); self.stage.len()];
        let mut outputs = inputs.clone();
        for link in &self.links {
            inputs[link.head].push(link.head_port);
            outputs[link.tail].push(link.tail_port);
        }
        let mut crowded = Vec::new();
        let mut open_inputs = Vec::new();
        let mut open_outputs = Vec::new();
        for (index, member) in catalogue.members.iter().enumerate() {
            let (Built::Node(_, ports), Some(_)) = (&member.built, self.stage[index]) else {
                continue;
            };
            let label = &member.label;
            let edges_in = edges_by_port(ports.inputs.len(), &inputs[index]);
            let edges_out = edges_by_port(ports.outputs.len(), &outputs[index]);
            if let Some(port) = edges_in.iter().position(|&count| count > 1) {
                let count = edges_in[port];
                crowded.push(format!("{label}: input port {port} has {count} edges; expected one"));
            }
            if let Some(port) = edges_in.iter().position(|&count| count == 0) {
                open_inputs.push(format!("{label}: input port {port} has no edge"));
            }
            if let Some(port) = edges_out.iter().position(|&count| count == 0) {
                open_outputs.push(format!("{label}: output port {port} has no edge"));
            }
            if !ports.inputs.is_empty() && ports.inputs.iter().all(|port| port.constant) {
                let fault =
                    format!("{label}: every input is constant, so its stream would never end");
                findings.faults.push(fault);
            }
        }
        if !all_linked {
            return findings.faults.extend(crowded);
        }
        // One edge that is missing, or that ends at the wrong input, shows at two ports.
        match (&crowded[..], &open_outputs[..], &open_inputs[..]) {
            ([first], [], [second]) | ([], [first], [second]) => {
                findings.faults.push(format!("{first}; {second}"));
            }
            _ => findings.faults.extend([crowded, open_outputs, open_inputs].concat()),
        }
    }

    fn order(&mut self, catalogue: &Catalogue, findings: &mut Findings) {
        let members = &catalogue.members;
        let mut graph = DiGraph::<(), ()>::new();
        let ids: Vec<NodeIndex> = members.iter().map(|_| graph.add_node(())).collect();
        graph.extend_with_edges(self.links.iter().map(|link| (ids[link.tail], ids[link.head])));
        for (user, member) in members.iter().enumerate() {
            graph.extend_with_edges(member.uses.iter().map(|&used| (ids[used], ids[user])));
        }
        let Ok(order) = toposort(&graph, None) else {
            for mut cycle in kosaraju_scc(&graph) {
                if cycle.len() > 1 || graph.contains_edge(cycle[0], cycle[0]) {
                    cycle.sort();
                    let labels = listed(cycle.iter().map(|id| &members[id.index()].label));
                    findings.faults.push(format!("these form a cycle: {labels}"));
                }
            }
            return;
        };

        let mut needed: Vec<_> = self.stage.iter().map(Option::is_some).collect();
        for id in order.iter().rev() {
            let index = id.index();
            if needed[index] {
                members[index].uses.iter().for_each(|&used| needed[used] = true);
            }
            if matches!(&members[index].built, Built::Node(_, ports) if !ports.inputs.is_empty()) {
                let downstream = graph.neighbors(*id).map(|head| self.rank[head.index()] + 1);
                self.rank[index] = downstream.max().unwrap_or(SINK);
            }
        }
        let order = order.into_iter().map(NodeIndex::index).filter(|&index| needed[index]);
        (self.nodes, self.components) = order.partition(|&index| self.stage[index].is_some());
        // Sources open first, so that a missing input is reported before any output is begun.
        self.nodes
            .sort_by_key(|&node| (self.rank[node] != 0, std::cmp::Reverse(self.rank[node]), node));
    }

    /// The members that become tasks.
    pub fn used(&self) -> impl Iterator<Item = usize> {
        self.nodes.iter().chain(&self.components).copied()
    }

    /// For a source, the sinks of the app before its own, since apps run one after another.
    pub fn earlier_sinks(&self, member: usize) -> Vec<usize> {
        let before = self.stage[member].and_then(|stage| stage.checked_sub(1));
        if before.is_none() || self.rank[member] != 0 {
            return Vec::new();
        }
        let is_earlier_sink = |&node: &usize| self.stage[node] == before && self.rank[node] == SINK;
        self.nodes.iter().copied().filter(is_earlier_sink).collect()
    }
}
