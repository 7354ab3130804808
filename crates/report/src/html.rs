//! One self-contained page: findings, the graph, a timeline and a sortable table.

use std::collections::BTreeSet;

use wcflow_core::{Report, Span};

use crate::columns::{COLUMNS, Totals};
use crate::drawing::{device_colour, shortened};
use crate::plot::ticks;
use crate::{findings, markup, svg, table};

const LABELS: f64 = 300.0;
const TIMES: f64 = 860.0;
const ROW: f64 = 13.0;

fn timeline(report: &Report) -> String {
    let loads = report.components.iter().filter(|load| load.wall_s > report.wall_s / 200.0);
    let loads =
        loads.map(|load| (String::new(), format!("load {}", load.kind), "#2563eb", &load.spans));
    let nodes = report.nodes.iter().enumerate();
    let nodes = nodes.map(|(index, node)| {
        (index.to_string(), node.id(), device_colour(&node.device), &node.spans)
    });
    let tracks: Vec<_> = loads.chain(nodes).collect();
    let high = ROW * tracks.len() as f64 + 22.0;
    let x = |seconds: f64| LABELS + TIMES * seconds / report.wall_s;

    let mut text = format!(
        "<svg viewBox=\"0 0 {} {high}\" font-family=\"monospace\" font-size=\"10\">",
        LABELS + TIMES + 30.0
    );
    for (seconds, label) in ticks(0.0, report.wall_s) {
        let x = x(seconds);
        text += &format!(
            "<path d=\"M{x:.1} 16V{high}\" stroke=\"#e5e7eb\"/><text x=\"{x:.1}\" y=\"11\" text-anchor=\"middle\">{label} s</text>"
        );
    }
    for (row, (index, name, colour, spans)) in tracks.into_iter().enumerate() {
        let y = 20.0 + ROW * row as f64;
        let bar = |span: &Span| {
            let [start, end] = [span.start_us, span.end_us].map(|us| x(us as f64 * 1e-6));
            format!("M{start:.1} {}h{:.1}", y + ROW / 2.0, (end - start).max(0.4))
        };
        text += &format!(
            "<g data-node=\"{index}\"><title>{}</title><rect y=\"{y}\" width=\"100%\" height=\"{ROW}\" fill=\"transparent\"/>\
             <text x=\"{}\" y=\"{}\" text-anchor=\"end\">{}</text><path d=\"{}\" stroke=\"{colour}\" stroke-width=\"9\"/></g>\n",
            markup(&name),
            LABELS - 8.0,
            y + 10.0,
            markup(&shortened(&name, 48)),
            spans.iter().map(bar).collect::<String>(),
        );
    }
    text + "</svg>"
}

fn sortable(report: &Report) -> String {
    let titles =
        ["type", "name", "device"].into_iter().chain(COLUMNS.iter().map(|column| column.title));
    let head: String = titles.map(|title| format!("<th><button>{title}</button></th>")).collect();
    let mut nodes: Vec<_> = report.nodes.iter().enumerate().collect();
    nodes.sort_by(|a, b| b.1.wall_s.total_cmp(&a.1.wall_s));
    let totals = Totals::of(report);
    let mut rows = String::new();
    for (index, node) in nodes {
        let texts =
            [&node.kind, &node.name, &node.device].map(|text| format!("<td>{}</td>", markup(text)));
        let figures = COLUMNS.iter().map(|c| {
            format!(
                "<td data-value=\"{}\">{}</td>",
                (c.value)(node, &totals),
                c.text(node, &totals)
            )
        });
        rows += &format!(
            "<tr data-node=\"{index}\">{}</tr>\n",
            texts.into_iter().chain(figures).collect::<String>()
        );
    }
    format!("<table><thead><tr>{head}</tr></thead><tbody>\n{rows}</tbody></table>")
}

/// The table and the findings alone, with no script or style, for a notebook.
pub fn html_table(report: &Report) -> String {
    let lines: Vec<_> = table::table(report).lines().map(markup).collect();
    format!("<pre>{}</pre>", lines.join("\n"))
}

/// The page. A Wire-Cell log has no graph and no timeline.
pub fn html(report: &Report, title: &str) -> String {
    let items: String =
        findings(report).iter().map(|finding| format!("<li>{}</li>", markup(finding))).collect();
    let process: String = table::process(report)
        .unwrap_or_default()
        .lines()
        .map(|line| markup(line) + "\n")
        .collect();
    let mut body = format!(
        "<h1>{}</h1><pre>{process}</pre><h2>Findings</h2><ul>{items}</ul>\n",
        markup(title)
    );
    if !report.edges.is_empty() {
        let devices: BTreeSet<_> = report.nodes.iter().map(|node| node.device.as_str()).collect();
        let key = |device: &str| {
            format!(
                " <span style=\"border-color:{}\">{}</span>",
                device_colour(device),
                markup(device)
            )
        };
        body += &format!(
            "<h2>Graph</h2><p>Data flow down. The darker a node, the more wall time; the heavy line is \
             the critical path. Outlines give the device:{}</p><div id=\"graph\">{}</div>\n",
            devices.into_iter().map(key).collect::<String>(),
            svg(report)
        );
    }
    if report.wall_s > 0.0 {
        body += &format!("<h2>Timeline</h2><div id=\"timeline\">{}</div>\n", timeline(report));
    }
    body += &format!("<h2>Nodes</h2><p>Click a heading to sort.</p>{}", sortable(report));
    let (head, tail) =
        include_str!("page.html").split_once("<!-- body -->").expect("the page has a body");
    format!("{head}{body}{tail}")
}
