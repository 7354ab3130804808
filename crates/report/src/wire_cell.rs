//! Wire-Cell's `Timer:` log lines: written for the scripts that read them, and read for comparing.

use anyhow::{Result, ensure};
use wcflow_core::{NodeReport, Report};

use crate::{printable, slowest_first, summed};

/// One line per node, longest first, and then the sums. `alias` gives a type's Wire-Cell name.
pub fn timer_lines(report: &Report, alias: impl Fn(&str) -> Option<&'static str>) -> Vec<String> {
    let class = |kind: &str| match alias(kind) {
        Some(name) if name.starts_with("SPNG") => format!("WireCell::SPNG::{}", &name[4..]),
        Some(name) if name.contains("File") => format!("WireCell::Sio::{name}"),
        _ => format!("wcflow::{kind}"),
    };
    let line = |node: &NodeReport| {
        let wall = node.wall_s;
        let core = node.core_s;
        let name = printable(&node.name);
        format!(
            "Timer: {wall:.3} wall-sec, {core:.3} core-sec:  ({}) \"{name}\"",
            class(&node.kind)
        )
    };
    let NodeReport { wall_s: wall, core_s: core, .. } = summed("", &report.nodes);
    let total = format!("Timer: Total {wall:.3} wall-sec, {core:.3} core-sec");
    slowest_first(&report.nodes).into_iter().map(line).chain([total]).collect()
}

/// `Timer: 0.015 wall-sec, 0.008 core-sec: [more fields] (Class) "name"`; not the total.
fn parse_line(line: &str, plain: &dyn Fn(&str) -> Option<String>) -> Option<NodeReport> {
    let (_, rest) = line.split_once("Timer:")?;
    let (figures, rest) = rest.split_once('(')?;
    let (class, name) = rest.split_once(')')?;
    let before = |word| figures.split_once(word)?.0.split_whitespace().last()?.parse().ok();
    let bare = class.rsplit("::").next()?;
    let kind =
        plain(&format!("SPNG{bare}")).filter(|_| class.contains("SPNG")).or_else(|| plain(bare));
    let name = name
        .split_once('"')
        .and_then(|(_, name)| name.rsplit_once('"'))
        .map_or("", |(name, _)| name);
    let wall_s = before("wall-sec")?;
    let core_s = before("core-sec")?;
    Some(NodeReport {
        kind: kind.unwrap_or(bare.into()),
        name: name.into(),
        wall_s,
        core_s,
        ..NodeReport::default()
    })
}

pub(crate) fn parse_log(text: &str, plain: impl Fn(&str) -> Option<String>) -> Result<Report> {
    let nodes: Vec<_> =
        text.split(['\n', '\r']).filter_map(|line| parse_line(line, &plain)).collect();
    ensure!(
        !nodes.is_empty(),
        "it is neither a wcflow report nor a log with `Timer:` lines; run wire-cell with Pgrapher and `-l stdout`"
    );
    Ok(Report { version: Report::VERSION, nodes, ..Report::default() })
}
