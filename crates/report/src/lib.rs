//! Presents a run's [`Report`]: tables, findings, traces, graphs and pages; and draws arrays.

mod columns;
mod compare;
mod drawing;
mod findings;
mod html;
mod layout;
mod merge;
pub mod plot;
mod table;
mod trace;
mod wire_cell;

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
pub use columns::csv;
pub use compare::{compare, compare_csv};
pub use drawing::{dot, svg};
pub use findings::findings;
pub use html::{html, html_table};
pub use merge::merged;
pub use table::{full_table, table};
pub use trace::trace;
pub use wcflow_core::printable;
use wcflow_core::{NodeReport, Report};
pub use wire_cell::timer_lines;

/// Reads a `--report` file, or a log with Wire-Cell's `Timer:` lines. `plain` gives the plain name
/// of a type, under any of its names.
pub fn parse(text: &str, plain: impl Fn(&str) -> Option<String>) -> Result<Report> {
    if !text.trim_start().starts_with('{') {
        return wire_cell::parse_log(text, plain);
    }
    let report: Report = serde_json::from_str(text).context("it is not a wcflow report")?;
    ensure!(report.version != 0, "it is not a wcflow report: it has no \"version\"");
    ensure!(
        report.version <= Report::VERSION,
        "its version is {}; this wcflow reads up to {}",
        report.version,
        Report::VERSION
    );
    let sound =
        report.edges.iter().all(|edge| edge.tail < edge.head && edge.head < report.nodes.len());
    ensure!(sound, "its edges do not fit its nodes");
    Ok(report)
}

/// The nodes, longest wall time first.
fn slowest_first(nodes: &[NodeReport]) -> Vec<&NodeReport> {
    let mut nodes: Vec<_> = nodes.iter().collect();
    nodes.sort_by(|a, b| b.wall_s.total_cmp(&a.wall_s));
    nodes
}

/// One node that stands for several.
fn summed<'a>(kind: &str, nodes: impl IntoIterator<Item = &'a NodeReport>) -> NodeReport {
    let mut sum = NodeReport { kind: kind.into(), ..NodeReport::default() };
    for node in nodes {
        sum.calls = sum.calls.saturating_add(node.calls);
        sum.wall_s += node.wall_s;
        sum.core_s += node.core_s;
        sum.host_reads = sum.host_reads.saturating_add(node.host_reads);
    }
    sum
}

/// One node for each type.
fn by_type(report: &Report) -> Vec<NodeReport> {
    let mut types = BTreeMap::<_, Vec<_>>::new();
    report.nodes.iter().for_each(|node| types.entry(&node.kind).or_default().push(node));
    types.into_iter().map(|(kind, nodes)| summed(kind, nodes)).collect()
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / (1 << 20) as f64
}

/// Text for HTML and SVG, between tags or in quotes.
fn markup(text: &str) -> String {
    let escaped =
        |c: char| if "&<>\"'".contains(c) { format!("&#{};", c as u32) } else { c.into() };
    printable(text).chars().map(escaped).collect()
}

/// Lines up rows; the first `numeric` columns go to the right and the others to the left.
pub fn align(rows: &[Vec<String>], numeric: usize) -> String {
    let rows: Vec<Vec<_>> =
        rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> =
        (0..rows.first().map_or(0, Vec::len)).map(|column| width(column).min(1000)).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, (text, &width)): (usize, (&String, &usize))| {
            if column < numeric { format!("{text:>width$}") } else { format!("{text:<width$}") }
        };
        let cells: Vec<_> = row.iter().zip(&widths).enumerate().map(cell).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}
