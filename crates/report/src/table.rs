//! The table that a run ends with.

use wcflow_core::{Id, NodeReport, Report};

use crate::{printable, slowest_first, totals};

/// Lines up rows; the first `numeric` columns go to the right and the others to the left.
fn align(rows: &[Vec<String>], numeric: usize) -> String {
    let width =
        |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
    let line = |row: &Vec<String>| {
        let cell = |(column, (text, &width)): (usize, (&String, &usize))| {
            if column < numeric { format!("{text:>width$}") } else { format!("{text:<width$}") }
        };
        let cells: Vec<_> = row.iter().zip(&widths).enumerate().map(cell).collect();
        format!("{}\n", cells.join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / (1 << 20) as f64
}

fn nodes(report: &Report) -> String {
    let (wall, core) = totals(report);
    let reads = report.nodes.iter().any(|node| node.device != "cpu");
    let row = |node: &NodeReport| {
        let id = Id { kind: node.kind.clone(), name: node.name.clone() };
        vec![
            format!("{:.3}", node.wall_s),
            format!("{:.3}", node.core_s),
            format!("{:.0}%", 100.0 * node.core_s / core.max(f64::MIN_POSITIVE)),
            node.calls.to_string(),
            node.host_reads.to_string(),
            format!("{}{}", node.device, if node.requested_device.is_some() { "*" } else { "" }),
            printable(&id.to_string()),
        ]
    };
    let header =
        ["wall s", "core s", "share", "calls", "host reads", "device", "node"].map(String::from);
    let mut rows: Vec<_> =
        [header.to_vec()].into_iter().chain(slowest_first(report).into_iter().map(row)).collect();
    let sums = [format!("{wall:.3}"), format!("{core:.3}")];
    rows.push(sums.into_iter().chain(["", "", "", "", "all nodes"].map(String::from)).collect());
    rows.iter_mut().filter(|_| !reads).for_each(|row| drop(row.remove(4)));
    let mut text = align(&rows, rows[0].len() - 2);
    if let Some(device) = report.nodes.iter().find_map(|node| node.requested_device.as_ref()) {
        text += &format!("* cannot run on {device}, so it ran on the host\n");
    }
    text
}

fn transfers(report: &Report) -> String {
    let header = ["wall s", "MiB", "copies", "transfer", "edge"].map(String::from).to_vec();
    let rows = report.transfers.iter().map(|transfer| {
        vec![
            format!("{:.3}", transfer.wall_s),
            format!("{:.1}", mebibytes(transfer.bytes)),
            transfer.count.to_string(),
            format!("{} -> {}", transfer.from, transfer.to),
            printable(&format!(
                "{} -> {} (input {})",
                transfer.sender, transfer.node, transfer.port
            )),
        ]
    });
    align(&[header].into_iter().chain(rows).collect::<Vec<_>>(), 3)
}

/// The nodes by falling wall time, the transfers, start-up, and the whole process.
pub fn table(report: &Report) -> String {
    let mut text = nodes(report) + "\n";
    if !report.transfers.is_empty() {
        text += &(transfers(report) + "\n");
    }
    let Report { wall_s, core_s, startup_wall_s, startup_core_s, threads, .. } = report;
    text += &format!(
        "start-up  {startup_wall_s:.3} s before the first node; {startup_core_s:.3} core s with loading"
    );
    let slowest = report.components.iter().max_by(|a, b| a.core_s.total_cmp(&b.core_s));
    if let Some(slowest) = slowest.filter(|component| component.core_s >= 0.01) {
        text += &format!(" ({} {:.3})", slowest.kind, slowest.core_s);
    }
    let peak = mebibytes(report.peak_rss_bytes);
    text + &format!(
        "\nprocess   {wall_s:.3} s; {core_s:.3} core s; threads {threads}; peak memory {peak:.0} MiB\n"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_node_comes_first_and_names_stay_on_their_line() {
        let node = |name: &str, wall_s| NodeReport {
            kind: "T".into(),
            name: name.into(),
            device: "cpu".into(),
            wall_s,
            core_s: wall_s,
            ..NodeReport::default()
        };
        let report =
            Report { nodes: vec![node("quick", 1.0), node("a\nb", 3.0)], ..Report::default() };
        let text = table(&report);
        let lines: Vec<_> = text.lines().collect();
        assert_eq!(lines[1], " 3.000   3.000    75%      0  cpu     T:a\\nb");
        assert!(lines[2].ends_with("T:quick") && lines[3].starts_with(" 4.000"));
    }
}
