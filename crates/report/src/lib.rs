//! Presents a run's [`Report`](wcflow_core::Report).

mod table;
mod wire_cell;

pub use table::table;
use wcflow_core::{NodeReport, Report};
pub use wire_cell::timer_lines;

/// The nodes, longest wall time first.
fn slowest_first(report: &Report) -> Vec<&NodeReport> {
    let mut nodes: Vec<_> = report.nodes.iter().collect();
    nodes.sort_by(|a, b| b.wall_s.total_cmp(&a.wall_s));
    nodes
}

/// The nodes' wall and core seconds, summed.
fn totals(report: &Report) -> (f64, f64) {
    report
        .nodes
        .iter()
        .fold((0.0, 0.0), |(wall, core), node| (wall + node.wall_s, core + node.core_s))
}

/// Text with its control characters spelt out, so that it cannot break a line or drive a terminal.
pub fn printable(text: &str) -> String {
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.into() })
        .collect()
}
