//! Wire-Cell's `Timer:` log lines, for the scripts that read them.

use wcflow_core::Report;

use crate::{printable, slowest_first, totals};

/// One line per node, longest first, and then the sums. `alias` gives a type's Wire-Cell name.
pub fn timer_lines(report: &Report, alias: impl Fn(&str) -> Option<&'static str>) -> Vec<String> {
    let class = |kind: &str| match alias(kind) {
        Some(name) if name.starts_with("SPNG") => format!("WireCell::SPNG::{}", &name[4..]),
        Some(name) if name.contains("File") => format!("WireCell::Sio::{name}"),
        _ => format!("wcflow::{kind}"),
    };
    let line = |node: &wcflow_core::NodeReport| {
        let (wall, core, name) = (node.wall_s, node.core_s, printable(&node.name));
        format!(
            "Timer: {wall:.3} wall-sec, {core:.3} core-sec:  ({}) \"{name}\"",
            class(&node.kind)
        )
    };
    let (wall, core) = totals(report);
    let total = format!("Timer: Total {wall:.3} wall-sec, {core:.3} core-sec");
    slowest_first(report).into_iter().map(line).chain([total]).collect()
}
