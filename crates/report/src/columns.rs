//! The figures of a node, which the tables, the CSV and the page all show.

use std::collections::HashMap;

use anyhow::Result;
use wcflow_core::{NodeReport, Report};

use crate::{mebibytes, printable, slowest_first};

/// What a node's figures need of the whole report.
pub(crate) struct Totals<'a> {
    core_s: f64,
    /// By the receiver's `Type:name`.
    copies: HashMap<&'a str, f64>,
}

impl<'a> Totals<'a> {
    pub fn of(report: &'a Report) -> Self {
        let mut copies = HashMap::new();
        for transfer in &report.transfers {
            *copies.entry(transfer.node.as_str()).or_default() += transfer.count as f64;
        }
        Self { core_s: report.nodes.iter().map(|node| node.core_s).sum(), copies }
    }
}

pub(crate) struct Column {
    pub title: &'static str,
    /// Places after the point.
    pub decimals: usize,
    pub value: fn(&NodeReport, &Totals) -> f64,
}

impl Column {
    pub fn text(&self, node: &NodeReport, totals: &Totals) -> String {
        format!("{:.*}", self.decimals, (self.value)(node, totals))
    }
}

const fn column(
    title: &'static str,
    decimals: usize,
    value: fn(&NodeReport, &Totals) -> f64,
) -> Column {
    Column { title, decimals, value }
}

fn share(node: &NodeReport, totals: &Totals) -> f64 {
    100.0 * node.core_s / totals.core_s.max(f64::MIN_POSITIVE)
}

fn copies(node: &NodeReport, totals: &Totals) -> f64 {
    totals.copies.get(node.id().as_str()).copied().unwrap_or(0.0)
}

/// The first four make the short table, with those from [`WARNING_SIGNS`] on that are not zero.
pub(crate) const COLUMNS: [Column; 13] = [
    column("wall s", 3, |node, _| node.wall_s),
    column("core s", 3, |node, _| node.core_s),
    column("core %", 0, share),
    column("calls", 0, |node, _| node.calls as f64),
    column("mean ms", 1, |node, _| 1e3 * node.wall_s / node.calls.max(1) as f64),
    column("slowest ms", 1, |node, _| 1e3 * node.slowest_s),
    column("starved s", 2, |node, _| node.starved_s),
    column("blocked s", 2, |node, _| node.blocked_s),
    column("MiB in", 0, |node, _| mebibytes(node.bytes_in)),
    column("MiB out", 0, |node, _| mebibytes(node.bytes_out)),
    column("transfers", 0, copies),
    column("host reads", 0, |node, _| node.host_reads as f64),
    column("GIL wait s", 3, |node, _| node.gil_wait_s.unwrap_or(0.0)),
];
pub(crate) const WARNING_SIGNS: usize = 11;

/// A spreadsheet takes a cell that starts with one of these for a formula.
pub(crate) fn inert(text: &str) -> String {
    let text = printable(text);
    format!("{}{text}", if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" })
}

pub(crate) fn to_csv(rows: impl IntoIterator<Item = Vec<String>>) -> Result<String> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    rows.into_iter().try_for_each(|row| writer.write_record(row))?;
    Ok(String::from_utf8(writer.into_inner()?)?)
}

/// Every node's figures, unrounded.
pub fn csv(report: &Report) -> Result<String> {
    let header =
        ["type", "name", "device"].into_iter().chain(COLUMNS.iter().map(|column| column.title));
    let totals = Totals::of(report);
    let row = |node: &NodeReport| {
        let figures = COLUMNS.iter().map(|column| (column.value)(node, &totals).to_string());
        [&node.kind, &node.name, &node.device]
            .map(|text| inert(text))
            .into_iter()
            .chain(figures)
            .collect()
    };
    to_csv(
        [header.map(String::from).collect()]
            .into_iter()
            .chain(slowest_first(&report.nodes).into_iter().map(row)),
    )
}
