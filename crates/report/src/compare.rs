//! Two runs side by side.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use wcflow_core::{NodeReport, Report};

use crate::columns::{inert, to_csv};
use crate::{align, by_type, slowest_first, summed};

#[derive(Clone, Copy)]
struct Seconds {
    wall: f64,
    core: f64,
}

/// One line of a comparison. Either run may lack it.
#[derive(Clone)]
struct Pairing {
    label: String,
    a: Option<Seconds>,
    b: Option<Seconds>,
}

/// Matches nodes by type and name; those of `a` come first, slowest first.
fn pair(a: &[NodeReport], b: &[NodeReport]) -> Vec<Pairing> {
    let seconds = |node: &NodeReport| Seconds { wall: node.wall_s, core: node.core_s };
    let mut others: Vec<_> = slowest_first(b).into_iter().map(Some).collect();
    let mut places = HashMap::<_, VecDeque<_>>::new();
    for (place, other) in others.iter().copied().flatten().enumerate() {
        places.entry((&other.kind, &other.name)).or_default().push_back(place);
    }
    let mut pairs = Vec::new();
    for node in slowest_first(a) {
        let place = places.get_mut(&(&node.kind, &node.name)).and_then(VecDeque::pop_front);
        let twin = place.and_then(|place| others[place].take());
        pairs.push(Pairing { label: node.id(), a: Some(seconds(node)), b: twin.map(seconds) });
    }
    for node in others.into_iter().flatten() {
        pairs.push(Pairing { label: node.id(), a: None, b: Some(seconds(node)) });
    }
    pairs
}

fn totals(a: &Report, b: &Report) -> Vec<Pairing> {
    let process = |report: &Report| {
        (report.wall_s > 0.0).then_some(Seconds { wall: report.wall_s, core: report.core_s })
    };
    let mut totals = pair(&[summed("all nodes", &a.nodes)], &[summed("all nodes", &b.nodes)]);
    totals.push(Pairing { label: "process".into(), a: process(a), b: process(b) });
    totals
}

fn rows(
    pairs: Vec<Pairing>,
    last: &str,
    number: fn(f64) -> String,
    label: fn(&str) -> String,
) -> Vec<Vec<String>> {
    let row = |Pairing { label: name, a, b }| {
        let ratio = a.zip(b).map(|(a, b)| a.wall / b.wall).filter(|ratio| ratio.is_finite());
        let figures =
            [a.map(|a| a.wall), b.map(|b| b.wall), ratio, a.map(|a| a.core), b.map(|b| b.core)];
        figures
            .map(|figure| figure.map(number).unwrap_or_default())
            .into_iter()
            .chain([label(&name)])
            .collect()
    };
    let header =
        ["A wall s", "B wall s", "A / B", "A core s", "B core s", last].map(String::from).to_vec();
    [header].into_iter().chain(pairs.into_iter().map(row)).collect()
}

/// Node by node, type by type, and in all.
pub fn compare(a: &Report, b: &Report) -> String {
    let table = |pairs, last| align(&rows(pairs, last, |x| format!("{x:.3}"), str::to_string), 5);
    let types = [pair(&by_type(a), &by_type(b)), totals(a, b)].concat();
    table(pair(&a.nodes, &b.nodes), "node") + "\n" + &table(types, "type")
}

/// Node by node, unrounded.
pub fn compare_csv(a: &Report, b: &Report) -> Result<String> {
    to_csv(rows(pair(&a.nodes, &b.nodes), "node", |x| x.to_string(), inert))
}
