//! Two runs side by side.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use wcflow_core::{NodeReport, Report};

use crate::columns::{inert, to_csv};
use crate::{align, by_type, slowest_first, summed};

/// A label, and the wall and core seconds in each run that has it.
type Pairing = (String, [Option<[f64; 2]>; 2]);

/// Matches nodes by type and name; those of `a` come first, slowest first.
fn pair(a: &[NodeReport], b: &[NodeReport]) -> Vec<Pairing> {
    let seconds = |node: &NodeReport| [node.wall_s, node.core_s];
    let mut others: Vec<_> = slowest_first(b).into_iter().map(Some).collect();
    let mut places = HashMap::<_, VecDeque<_>>::new();
    for (place, other) in others.iter().copied().flatten().enumerate() {
        places.entry((&other.kind, &other.name)).or_default().push_back(place);
    }
    let mut pairs = Vec::new();
    for node in slowest_first(a) {
        let place = places.get_mut(&(&node.kind, &node.name)).and_then(VecDeque::pop_front);
        let twin = place.and_then(|place| others[place].take());
        pairs.push((node.id(), [Some(seconds(node)), twin.map(seconds)]));
    }
    pairs.extend(others.into_iter().flatten().map(|node| (node.id(), [None, Some(seconds(node))])));
    pairs
}

fn totals(a: &Report, b: &Report) -> Vec<Pairing> {
    let process =
        |report: &Report| Some([report.wall_s, report.core_s]).filter(|seconds| seconds[0] > 0.0);
    let mut totals = pair(&[summed("all nodes", &a.nodes)], &[summed("all nodes", &b.nodes)]);
    totals.push(("process".into(), [process(a), process(b)]));
    totals
}

fn rows(
    pairs: Vec<Pairing>,
    last: &str,
    number: fn(f64) -> String,
    label: fn(&str) -> String,
) -> Vec<Vec<String>> {
    let row = |(name, [a, b]): Pairing| {
        let ratio = a.zip(b).map(|(a, b)| a[0] / b[0]).filter(|ratio| ratio.is_finite());
        let figures = [a.map(|a| a[0]), b.map(|b| b[0]), ratio, a.map(|a| a[1]), b.map(|b| b[1])];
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
