//! What a report shows, in plain words.

use std::collections::{HashMap, HashSet};

use wcflow_core::{NodeReport, Report, TransferReport, listed};

use crate::{mebibytes, slowest_first, summed};

/// Below this, a run is too short for its shares to mean anything.
const SHORT_RUN: f64 = 0.05;
/// Host reads a call beyond which a node is likely reading element by element.
const MANY_READS: u64 = 64;
/// A visit to a device that passes more edges than this is not a short one.
const MAX_VISIT_EDGES: usize = 256;

fn mean_call(node: &NodeReport) -> f64 {
    node.wall_s / node.calls.max(1) as f64
}

fn bottleneck(report: &Report) -> Option<String> {
    let slowest = *slowest_first(&report.nodes).first()?;
    // A log has no time for the process, and a merged report's is that of one shard.
    let is_one_run = report.wall_s > 0.0 && report.wall_s >= slowest.wall_s;
    let whole = if is_one_run { report.wall_s } else { summed("", &report.nodes).wall_s };
    let id = slowest.id();
    let share = 100.0 * slowest.wall_s / whole;
    (whole >= SHORT_RUN).then(|| match slowest.calls {
        0 | 1 => format!("{id} is the slowest node: busy for {share:.0}% of the run."),
        _ => format!(
            "{id} bounds throughput: busy for {share:.0}% of the run, it allows at most {:.1} items a second.",
            1.0 / mean_call(slowest)
        ),
    })
}

/// The chain of nodes that one item takes longest to pass, from source to sink.
pub(crate) fn critical_path(report: &Report) -> Vec<usize> {
    let mut edges = report.edges.clone();
    edges.sort_by_key(|edge| edge.head);
    let mut longest: Vec<_> = report.nodes.iter().map(|node| (node.wall_s, None)).collect();
    for edge in edges {
        let through = longest[edge.tail].0 + report.nodes[edge.head].wall_s;
        if through > longest[edge.head].0 {
            longest[edge.head] = (through, Some(edge.tail));
        }
    }
    let last = (0..longest.len()).max_by(|&a, &b| longest[a].0.total_cmp(&longest[b].0));
    let mut path: Vec<_> = std::iter::successors(last, |&node| longest[node].1).collect();
    path.reverse();
    path
}

fn path_in_words(report: &Report) -> Option<String> {
    let path: Vec<_> =
        critical_path(report).into_iter().map(|index| &report.nodes[index]).collect();
    let total = summed("", path.iter().copied()).wall_s;
    let heavy: Vec<_> =
        path.iter().filter(|node| node.wall_s >= 0.08 * total).map(|node| node.id()).collect();
    (path.len() > 1 && total >= SHORT_RUN && !heavy.is_empty()).then(|| {
        format!(
            "The critical path, {} nodes, takes {total:.3} s, most of it in {}.",
            path.len(),
            heavy.join(" > ")
        )
    })
}

fn idle_cores(report: &Report) -> Option<String> {
    let busy = report.core_s / report.wall_s;
    let on_gpu = report.nodes.iter().any(|node| !node.device.ends_with("cpu"));
    (report.wall_s >= SHORT_RUN && !on_gpu && busy < 0.7 * report.threads as f64).then(|| {
        format!(
            "Cores are idle: on average {busy:.1} of {} threads had work. Serial nodes, waits for \
             files and other programs do that; a higher `capacity` lets more items overlap.",
            report.threads
        )
    })
}

fn start_up(report: &Report) -> Option<String> {
    let share = 100.0 * report.startup_core_s / report.core_s;
    let slowest = report.components.iter().max_by(|a, b| a.core_s.total_cmp(&b.core_s));
    let cause = slowest.filter(|component| component.core_s > report.startup_core_s / 4.0);
    let cause =
        cause.map(|c| format!(", {:.3} s of it loading {}", c.core_s, c.kind)).unwrap_or_default();
    (report.wall_s >= SHORT_RUN && share > 40.0).then(|| {
        format!(
            "Start-up dominates: it is {share:.0}% of the CPU time{cause}. Give one run more items."
        )
    })
}

/// The slowest Python node, if the run waits for it, or other Python nodes for its GIL.
fn slow_python(report: &Report) -> Option<String> {
    let mut python = slowest_first(&report.nodes).into_iter().filter(|n| n.gil_wait_s.is_some());
    let slowest = python.next()?;
    let waited: f64 = python.filter_map(|node| node.gil_wait_s).sum();
    let whole = (report.wall_s - report.startup_wall_s).max(slowest.wall_s);
    let share = 100.0 * slowest.wall_s / whole;
    let is_in_the_way = share >= 50.0 || waited >= 0.1 * whole;
    (whole >= SHORT_RUN && is_in_the_way).then(|| {
        let others = match waited {
            ..0.001 => String::new(),
            _ => format!(", and other nodes wait {waited:.3} s for the GIL"),
        };
        format!(
            "{}, a Python node, holds the others up: it is busy {share:.0}% of the time{others}. \
             Operations on whole arrays are faster than loops, and free the GIL.",
            slowest.id()
        )
    })
}

/// Data that leave the host or a device for a short visit to the other.
fn round_trips(report: &Report) -> Vec<String> {
    let ids: Vec<_> = report.nodes.iter().map(NodeReport::id).collect();
    let place: HashMap<_, _> = ids.iter().zip(0..).collect();
    // Reversed, so that an input's first transfer is the one that stays.
    let transfer_into: HashMap<_, _> =
        report.transfers.iter().rev().map(|own| ((&own.node, own.port), own)).collect();
    let mut edges_from = vec![Vec::new(); ids.len()];
    report.edges.iter().for_each(|edge| edges_from[edge.tail].push(edge));

    let trip = |out: &TransferReport| {
        // The nodes that the copy feeds without another copy in between.
        let mut stay: Vec<usize> = vec![*place.get(&out.node)?];
        let mut seen = HashSet::from([stay[0]]);
        let mut edges_left = MAX_VISIT_EDGES;
        let mut back = None;
        let mut next = 0;
        while let Some(&node) = stay.get(next) {
            next += 1;
            edges_left = edges_left.checked_sub(edges_from[node].len())?;
            for edge in &edges_from[node] {
                match transfer_into.get(&(&ids[edge.head], edge.head_port)) {
                    Some(&transfer) => back = back.or(Some(transfer).filter(|t| t.to == out.from)),
                    None if seen.insert(edge.head) => stay.push(edge.head),
                    None => {}
                }
            }
        }
        let back = back?;
        let there: Vec<_> = stay
            .iter()
            .map(|&node| &report.nodes[node])
            .filter(|node| node.device == out.to)
            .collect();
        let work = summed("", there.iter().copied()).wall_s;
        let copying = out.wall_s + back.wall_s;
        // Going to a device and back is how it is used, unless the visit is too short to pay.
        (out.to == "cpu" || work < copying).then(|| {
            format!(
                "A tensor goes from {0} to {1} and back for {2}: {3:.1} MiB and {copying:.3} s of \
                 copying for {work:.3} s of work. Place it on {0} if it can run there.",
                out.from,
                out.to,
                listed(there.iter().map(|node| node.id())),
                mebibytes(out.bytes.saturating_add(back.bytes)),
            )
        })
    };
    report.transfers.iter().filter_map(trip).collect()
}

fn element_reads(node: &NodeReport) -> Option<String> {
    let reads = node.host_reads / node.calls.max(1);
    (reads > MANY_READS).then(|| {
        format!(
            "{} reads from its device {reads} times a call, likely element by element. Each read \
             waits for the device; use whole-tensor operations.",
            node.id()
        )
    })
}

/// A sentence or two for each thing that stands out.
pub fn findings(report: &Report) -> Vec<String> {
    let general = [bottleneck, slow_python, path_in_words, idle_cores, start_up]
        .into_iter()
        .filter_map(|find| find(report));
    general
        .chain(round_trips(report))
        .chain(report.nodes.iter().filter_map(element_reads))
        .collect()
}
