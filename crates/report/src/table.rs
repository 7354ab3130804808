//! The tables for a terminal.

use wcflow_core::{NodeReport, Report};

use crate::columns::{COLUMNS, Column, Totals, WARNING_SIGNS};
use crate::{align, by_type, findings, mebibytes, printable, slowest_first, summed};

fn rows(
    report: &Report,
    nodes: &[&NodeReport],
    columns: &[&Column],
    last: [&str; 2],
) -> Vec<Vec<String>> {
    let totals = Totals::of(report);
    let header = columns.iter().map(|column| column.title).chain(last).map(String::from).collect();
    let row = |node: &&NodeReport| {
        let marks = [(node.requested_device.is_some(), '*'), (node.fused.is_some(), '+')];
        let mut device = node.device.clone();
        device.extend(marks.iter().filter(|m| m.0).map(|m| m.1));
        device.extend(node.kernel.as_ref().map(|kernel| format!(" {kernel}")));
        columns.iter().map(|column| column.text(node, &totals)).chain([device, node.id()]).collect()
    };
    [header].into_iter().chain(nodes.iter().map(row)).collect()
}

fn nodes(report: &Report, count: usize) -> String {
    let totals = Totals::of(report);
    // A column of zeros says nothing: a log has no calls, and a run on the host no transfers.
    let is_used =
        |column: &&Column| report.nodes.iter().any(|node| (column.value)(node, &totals) != 0.0);
    let columns = COLUMNS[..count].iter().chain(&COLUMNS[count.max(WARNING_SIGNS)..]);
    let columns: Vec<_> = COLUMNS[..2].iter().chain(columns.skip(2).filter(is_used)).collect();
    let mut rows = rows(report, &slowest_first(&report.nodes), &columns, ["device", "node"]);
    let all = summed("", &report.nodes);
    let mut sums = vec![format!("{:.3}", all.wall_s), format!("{:.3}", all.core_s)];
    sums.resize(columns.len() + 1, String::new());
    rows.push([sums, vec!["all nodes".into()]].concat());
    let mut text = align(&rows, columns.len());
    if let Some(device) = report.nodes.iter().find_map(|node| node.requested_device.as_ref()) {
        text += &format!("* cannot run on {}, so it ran on the host\n", printable(device));
    }
    if let Some(form) = report.nodes.iter().find_map(|node| node.fused.as_ref()) {
        text += &format!("+ fused: these share {}; --no-fuse turns that off\n", printable(form));
    }
    let stand_ins = report.nodes.iter().filter_map(|node| node.stand_in.as_ref().zip(Some(node)));
    let kinds = std::collections::BTreeSet::from_iter(stand_ins.map(|(_, node)| &node.kind));
    if !kinds.is_empty() {
        text += &format!("stand-ins: {}\n", printable(&wcflow_core::listed(kinds)));
    }
    text
}

fn types(report: &Report) -> String {
    let columns: Vec<_> = COLUMNS[..3].iter().collect();
    let mut rows = rows(report, &slowest_first(&by_type(report)), &columns, ["", "type"]);
    rows.iter_mut().for_each(|row| drop(row.remove(columns.len())));
    align(&rows, columns.len())
}

fn transfers(report: &Report) -> Option<String> {
    let header = ["wall s", "MiB", "copies", "transfer", "edge"].map(String::from).to_vec();
    let rows = report.transfers.iter().map(|transfer| {
        vec![
            format!("{:.3}", transfer.wall_s),
            format!("{:.1}", mebibytes(transfer.bytes)),
            transfer.count.to_string(),
            format!("{} -> {}", transfer.from, transfer.to),
            format!("{} -> {} (input {})", transfer.sender, transfer.node, transfer.port),
        ]
    });
    (!report.transfers.is_empty())
        .then(|| align(&[header].into_iter().chain(rows).collect::<Vec<_>>(), 3))
}

/// Start-up and the whole process; a Wire-Cell log tells neither.
pub(crate) fn process(report: &Report) -> Option<String> {
    let Report { wall_s, core_s, startup_wall_s, startup_core_s, threads, .. } = report;
    let peak = mebibytes(report.peak_rss_bytes);
    (*wall_s > 0.0).then(|| {
        format!(
            "start-up  {startup_wall_s:.3} s before the first node; {startup_core_s:.3} core s with loading\n\
             process   {wall_s:.3} s; {core_s:.3} core s; threads {threads}; peak memory {peak:.0} MiB\n"
        )
    })
}

fn join(report: &Report, tables: impl IntoIterator<Item = String>) -> String {
    let findings: String =
        findings(report).iter().map(|finding| format!("- {}\n", printable(finding))).collect();
    let parts =
        tables.into_iter().chain(transfers(report)).chain([findings]).chain(process(report));
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// What a run ends with: the nodes by falling wall time, transfers, findings and the process.
pub fn table(report: &Report) -> String {
    join(report, [nodes(report, 4)])
}

/// Like [`table`], with every figure and with totals by type.
pub fn full_table(report: &Report) -> String {
    join(report, [nodes(report, COLUMNS.len()), types(report)])
}
