//! The integration grid, as tables along each axis.
//!
//! Area weights, mirroring and resampling are all separable, so each becomes a weight on at most
//! two stored samples per node, and no field is ever copied for them.

use wcflow_core::prelude::*;

use crate::field_set::{Axis, Description, Sample, is_centred, positions};

/// A node's value as two stored samples and their weights. A weight of 0 is an unused place.
pub type Taps = [(usize, f64); 2];

/// The taps of every node, by component and axis.
pub type Tables = [[Vec<Taps>; 2]; 4];

fn exactly(sample: &Sample) -> Taps {
    [(sample.index, sample.sign), (0, 0.0)]
}

fn widths(edges: impl Iterator<Item = f64>, [low, high]: [f64; 2]) -> Vec<f64> {
    let edges: Vec<_> = edges.map(|edge| edge.max(low).min(high)).collect();
    edges.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

impl Axis {
    fn cells(&self) -> usize {
        self.boundaries.len() - 1
    }

    /// The widths of the cells round samples at centres, or else at boundaries.
    fn yee_widths(&self, centred: bool, truncate: bool) -> Vec<f64> {
        let b = &self.boundaries;
        let n = self.cells();
        let interval = if truncate {
            [self.window[0].max(b[1]), self.window[1].min(b[n - 1])]
        } else {
            [b[0], b[n]]
        };
        match centred {
            _ if n == 1 => vec![1.0],
            true => widths(b.iter().copied(), interval),
            false => widths([b[0]].into_iter().chain(positions(b, true)), interval),
        }
    }

    fn nodes(&self, staggered: bool) -> &[f64] {
        &self.boundaries[usize::from(staggered && self.cells() > 1)..self.cells()]
    }

    fn node_widths(&self, nodes: &[f64]) -> Vec<f64> {
        let edges =
            [nodes[0]].into_iter().chain(positions(nodes, true)).chain([nodes[nodes.len() - 1]]);
        if self.cells() == 1 { vec![1.0] } else { widths(edges, self.window) }
    }

    /// Where a mode solver's fields are real data and not padding.
    fn solved_range(&self, staggered: bool) -> [f64; 2] {
        let b = &self.boundaries;
        let n = self.cells();
        let [low, high] = self.window;
        let close = |a: f64, b: f64| {
            b.is_finite() && (a - b).abs() <= f64::from(f32::EPSILON) * a.abs().max(b.abs())
        };
        let first = b.iter().rposition(|&b| b <= low || close(b, low)).unwrap_or(0);
        let last = b.iter().position(|&b| b >= high || close(b, high)).unwrap_or(n);
        [b[first.max(usize::from(staggered))], b[last.min(n - 1)]]
    }
}

fn resample(set: &Description, component: usize, axis: usize, nodes: &[f64]) -> Vec<Taps> {
    let axis = &set.axes[axis];
    let all = &axis.samples[component][..];
    if let [only] = all {
        return vec![exactly(only); nodes.len()];
    }
    let [low, high] = match set.modes {
        Some(_) => axis.solved_range(set.staggered),
        None => [all[0].position, all[all.len() - 1].position],
    };
    let kept: Vec<_> = all.iter().filter(|s| (low..=high).contains(&s.position)).collect();
    let taps = |&node: &f64| {
        let (before, after) = kept.split_at(kept.partition_point(|s| s.position <= node));
        match (before.last(), after.first()) {
            _ if node < low || node > high => Taps::default(),
            (Some(a), Some(b)) => {
                let share = (node - a.position) / (b.position - a.position);
                [(a.index, a.sign * (1.0 - share)), (b.index, b.sign * share)]
            }
            (a, b) => a.or(b).map(|nearest| exactly(nearest)).unwrap_or_default(),
        }
    };
    nodes.iter().map(taps).collect()
}

fn tables(table: impl Fn(usize, usize) -> Vec<Taps>) -> Tables {
    std::array::from_fn(|component| [0, 1].map(|axis| table(component, axis)))
}

fn as_stored(set: &Description) -> Tables {
    tables(|component, axis| set.axes[axis].samples[component].iter().map(exactly).collect())
}

fn on_one_grid(left: &Description, right: &Description) -> bool {
    let near = |(a, b): (&Sample, &Sample)| {
        (a.position - b.position).abs() <= 1e-8 + 1e-5 * b.position.abs()
    };
    let mut pairs =
        (0..2).flat_map(|axis| left.axes[axis].samples.iter().zip(&right.axes[axis].samples));
    pairs.all(|(a, b)| a.len() == b.len() && a.iter().zip(b).all(near))
}

/// The tables of both sets, with the signed areas in the left ones, and the unit of those areas.
pub(crate) fn build(
    left: &Description,
    right: &Description,
    truncate: bool,
    cx: &Context,
) -> ([Tables; 2], f64) {
    let asked = left.asks_for_yee && right.asks_for_yee;
    let yee = asked && on_one_grid(left, right);
    if asked && !yee {
        cx.warn(format_args!(
            "{:?} and {:?} ask for Yee integration, but their grids differ; using colocated integration",
            left.path, right.path
        ));
    }
    let nodes = left.axes.each_ref().map(|axis| axis.nodes(left.staggered));
    let at_nodes = |axis: usize| {
        right.axes[axis].samples.iter().all(|all| all.iter().map(|s| &s.position).eq(nodes[axis]))
    };
    let mut both =
        [(left, !left.staggered), (right, at_nodes(0) && at_nodes(1))].map(|(set, ready)| {
            if yee || ready {
                as_stored(set)
            } else {
                tables(|component, axis| resample(set, component, axis, nodes[axis]))
            }
        });
    let mut unit = 1.0;
    for (index, axis) in left.axes.iter().enumerate() {
        let widths = [false, true].map(|centred| {
            if yee { axis.yee_widths(centred, truncate) } else { axis.node_widths(nodes[index]) }
        });
        // Weights of about 1 keep float32 products in range, whatever the unit of length.
        let widest = widths.iter().flatten().fold(1e-150, |max, &width| width.max(max));
        unit *= widest;
        for (component, table) in both[0].iter_mut().enumerate() {
            let sign = if index == 0 && !is_centred(component, 0) { -1.0 } else { 1.0 };
            for (taps, width) in
                table[index].iter_mut().zip(&widths[usize::from(is_centred(component, index))])
            {
                taps.iter_mut().for_each(|(_, weight)| *weight *= sign * width / widest);
            }
        }
    }
    (both, unit)
}
