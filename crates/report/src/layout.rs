//! Lays a graph out in layers, from top to bottom.

use wcflow_core::Report;

/// The space between neighbours, and the width that a passing edge takes.
const GAP: f64 = 14.0;
const LANE: f64 = 2.0;
/// Edges are led round the nodes through at most this many points, and this many more per edge.
/// Without a bound, a chain whose nodes all read its source would need the square of its length.
const SPARE_POINTS: usize = 2000;
const POINTS_PER_EDGE: usize = 2;

pub(crate) struct Layout {
    /// The middle and the layer of each node, and then of the points that long edges pass through.
    pub places: Vec<(f64, usize)>,
    /// Each edge's way, as indices of places. That of a very long edge has only its ends.
    pub routes: Vec<Vec<usize>>,
    pub width: f64,
    pub layers: usize,
}

/// The most layers that an edge may pass and still get a point in each.
fn longest_routed(mut passed: Vec<usize>) -> usize {
    passed.sort_unstable();
    let mut points_left = SPARE_POINTS + POINTS_PER_EDGE * passed.len();
    for layers in passed {
        if layers > points_left {
            return layers - 1;
        }
        points_left -= layers;
    }
    usize::MAX
}

/// Every edge of the report must go from an earlier node to a later one.
pub(crate) fn lay_out(report: &Report, mut widths: Vec<f64>) -> Layout {
    let mut edges = report.edges.clone();
    edges.sort_by_key(|edge| edge.head);
    let mut layer = vec![0; widths.len()];
    edges.iter().for_each(|edge| layer[edge.head] = layer[edge.head].max(layer[edge.tail] + 1));

    let passed = edges.iter().map(|edge| layer[edge.head] - layer[edge.tail] - 1);
    let longest = longest_routed(passed.collect());
    let mut routes = Vec::new();
    for edge in &report.edges {
        let between = layer[edge.tail] + 1..layer[edge.head];
        if between.len() > longest {
            routes.push(vec![edge.tail, edge.head]);
            continue;
        }
        let points = layer.len()..layer.len() + between.len();
        widths.extend(between.clone().map(|_| LANE));
        layer.extend(between);
        routes.push([edge.tail].into_iter().chain(points).chain([edge.head]).collect::<Vec<_>>());
    }
    let mut neighbours = vec![[Vec::new(), Vec::new()]; layer.len()];
    for pair in routes.iter().flat_map(|route| route.windows(2)) {
        neighbours[pair[1]][0].push(pair[0]);
        neighbours[pair[0]][1].push(pair[1]);
    }
    let mut rows = vec![Vec::new(); layer.iter().max().map_or(0, |last| last + 1)];
    layer.iter().enumerate().for_each(|(place, &layer)| rows[layer].push(place));

    // Sweeping down and up, each goes toward the mean of its neighbours, as far as there is room.
    let mut x = vec![0.0; layer.len()];
    for sweep in 0..13 {
        for index in 0..rows.len() {
            let last = rows.len() - 1;
            let row = &mut rows[if sweep % 2 == 0 { index } else { last - index }];
            for &place in row.iter() {
                let near = &neighbours[place][sweep % 2];
                if !near.is_empty() {
                    x[place] = near.iter().map(|&other| x[other]).sum::<f64>() / near.len() as f64;
                }
            }
            row.sort_by(|&a, &b| x[a].total_cmp(&x[b]));
            spread(row, &widths, &mut x);
        }
    }
    let ends =
        |side: f64| x.iter().zip(&widths).map(move |(x, width)| x + side * (width / 2.0 + GAP));
    let left = ends(-1.0).fold(f64::INFINITY, f64::min);
    let right = ends(1.0).fold(f64::NEG_INFINITY, f64::max);
    let places = x.iter().zip(layer).map(|(x, layer)| (x - left, layer)).collect();
    Layout { places, routes, width: (right - left).max(0.0), layers: rows.len() }
}

/// Parts those that overlap: the mean of pushing them all to the right and all to the left.
fn spread(row: &[usize], widths: &[f64], x: &mut [f64]) {
    let apart = |index: usize| (widths[row[index - 1]] + widths[row[index]]) / 2.0 + GAP;
    let mut right: Vec<_> = row.iter().map(|&place| x[place]).collect();
    let mut left = right.clone();
    (1..row.len())
        .for_each(|index| right[index] = right[index].max(right[index - 1] + apart(index)));
    (1..row.len())
        .rev()
        .for_each(|index| left[index - 1] = left[index - 1].min(left[index] - apart(index)));
    row.iter()
        .zip(left.iter().zip(right))
        .for_each(|(&place, (left, right))| x[place] = (left + right) / 2.0);
}
