//! The graph, as DOT and as SVG.

use std::collections::HashSet;

use wcflow_core::{NodeReport, Report};

use crate::findings::critical_path;
use crate::layout::lay_out;
use crate::{markup, printable};

const HEIGHT: f64 = 32.0;
const LAYER: f64 = 52.0;
/// Of the monospaced font.
const LETTER: f64 = 6.1;
const MAX_LETTERS: usize = 24;
/// The width of the margin that very long edges run down.
const BYPASS: f64 = 24.0;

/// For Graphviz.
pub fn dot(report: &Report) -> String {
    let quoted = |text: &str| {
        printable(text).replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    let mut text = String::from("digraph wcflow {\n  node [shape=box, style=rounded];\n");
    for (index, node) in report.nodes.iter().enumerate() {
        let colour = device_colour(&node.device);
        text += &format!(
            "  n{index} [label=\"{}\\n{}\", color=\"{colour}\"];\n",
            quoted(&node.kind),
            quoted(&node.name)
        );
    }
    for edge in &report.edges {
        let port = |end: &str, port: usize| {
            if port == 0 { String::new() } else { format!(" [{end}label={port}]") }
        };
        text += &format!(
            "  n{} -> n{}{}{};\n",
            edge.tail,
            edge.head,
            port("tail", edge.tail_port),
            port("head", edge.head_port)
        );
    }
    text + "}\n"
}

pub(crate) fn device_colour(device: &str) -> &'static str {
    match device {
        "cpu" | "" => "#6b7280",
        "torch-cpu" => "#7c3aed",
        _ => "#059669",
    }
}

/// From white for no time to orange for the slowest node's.
fn time_colour(node: &NodeReport, slowest: f64) -> String {
    format!(
        "#{:x}",
        colorous::ORANGES.eval_continuous(0.62 * (node.wall_s / slowest).clamp(0.0, 1.0).sqrt())
    )
}

/// Keeps both ends of a long name, where such names differ.
pub(crate) fn shortened(text: &str, most: usize) -> String {
    let letters: Vec<_> = printable(text).chars().collect();
    if letters.len() <= most {
        return letters.into_iter().collect();
    }
    letters[..most * 2 / 3]
        .iter()
        .chain(&['…'])
        .chain(&letters[letters.len() - most / 3 + 1..])
        .collect()
}

/// Nodes are filled by wall time and outlined by device; the critical path is drawn heavy.
pub fn svg(report: &Report) -> String {
    let timed = report.wall_s > 0.0;
    let lines = |node: &NodeReport| {
        let time = if timed { format!(" {:.3}s", node.wall_s) } else { String::new() };
        [shortened(&node.kind, MAX_LETTERS) + &time, shortened(&node.name, MAX_LETTERS)]
    };
    let width = |node| {
        14.0 + LETTER
            * lines(node).iter().map(|line| line.chars().count()).max().unwrap_or(0) as f64
    };
    let widths: Vec<_> = report.nodes.iter().map(width).collect();
    let layout = lay_out(report, widths.clone());
    let path = if timed { critical_path(report) } else { Vec::new() };
    let critical_edges: HashSet<_> = path.windows(2).map(|pair| (pair[0], pair[1])).collect();
    let slowest = report.nodes.iter().map(|node| node.wall_s).fold(f64::MIN_POSITIVE, f64::max);
    let skips_layers = |route: &[usize]| layout.places[route[1]].1 > layout.places[route[0]].1 + 1;
    let at = |place: usize| (layout.places[place].0, 8.0 + LAYER * layout.places[place].1 as f64);

    let has_bypass = layout.routes.iter().any(|route| skips_layers(route));
    let wide = layout.width.ceil() + if has_bypass { BYPASS } else { 0.0 };
    let high = LAYER * layout.layers as f64;
    let mut text = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{wide}\" height=\"{high}\" viewBox=\"0 0 {wide} {high}\" \
         font-family=\"monospace\" font-size=\"10\" text-anchor=\"middle\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
    );
    for (edge, route) in report.edges.iter().zip(&layout.routes) {
        let (mut x, top) = at(route[0]);
        let mut way = format!("M{x:.1} {}", top + HEIGHT);
        if skips_layers(route) {
            let margin = wide - BYPASS / 2.0;
            let bend = top + (LAYER + HEIGHT) / 2.0;
            let last = at(route[1]).1 - (LAYER - HEIGHT);
            way += &format!("C{x:.1} {bend} {margin} {bend} {margin} {}V{last}", top + LAYER);
            x = margin;
        }
        for &place in &route[1..] {
            let (next, y) = at(place);
            let bend = y - (LAYER - HEIGHT) / 2.0;
            way += &format!("C{x:.1} {bend} {next:.1} {bend} {next:.1} {y}v{HEIGHT}");
            x = next;
        }
        let critical = critical_edges.contains(&(edge.tail, edge.head));
        let (colour, weight) = if critical { ("#c2410c", 2.5) } else { ("#9ca3af", 1.2) };
        text += &format!(
            "<path d=\"{way}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"{weight}\"/>\n"
        );
    }
    for (index, (node, width)) in report.nodes.iter().zip(widths).enumerate() {
        let (x, y) = at(index);
        let [first, second] = lines(node).map(|line| markup(&line));
        text += &format!(
            "<g data-node=\"{index}\"><title>{} on {}</title><rect x=\"{:.1}\" y=\"{y}\" width=\"{width:.1}\" \
             height=\"{HEIGHT}\" rx=\"5\" fill=\"{}\" stroke=\"{}\" stroke-width=\"{}\"/>\
             <text x=\"{x:.1}\" y=\"{}\" font-weight=\"bold\">{first}</text><text x=\"{x:.1}\" y=\"{}\">{second}</text></g>\n",
            markup(&node.id()),
            markup(&node.device),
            x - width / 2.0,
            time_colour(node, slowest),
            device_colour(&node.device),
            if node.device == "cpu" { 1.0 } else { 2.5 },
            y + 13.0,
            y + 26.0,
        );
    }
    text + "</svg>\n"
}
