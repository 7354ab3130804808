//! Overlap against its formula.

use serde_json::json;
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_optics::field_set::FieldSet;
use wcflow_optics::overlap::Overlap;

use crate::random::*;
use crate::sandbox::Sandbox;

/// A component on the nodes, by linear interpolation from a colocated set; 0 outside it.
fn resampled(set: &Fields, component: usize, nodes: &[Vec<f64>; 2]) -> Vec<c64> {
    let hat = |grid: &[f64], i: usize, p: f64| match p - grid[i] {
        0.0 => 1.0,
        step => {
            let other = grid.get(if step > 0.0 { i + 1 } else { i.wrapping_sub(1) });
            other.map_or(0.0, |other| (1.0 - step / (other - grid[i])).max(0.0))
        }
    };
    let [x, y] = &set.grid;
    let values = complexes(&set.components[component]);
    let at = |image: &[c64], u, v| {
        image
            .iter()
            .enumerate()
            .map(|(i, z)| z * hat(x, i / y.len(), u) * hat(y, i % y.len(), v))
            .sum()
    };
    let points: Vec<_> =
        nodes[0].iter().flat_map(|&u| nodes[1].iter().map(move |&v| (u, v))).collect();
    values
        .chunks(x.len() * y.len())
        .flat_map(|image| points.iter().map(move |&(u, v)| at(image, u, v)))
        .collect()
}

fn plain(keys: &Overlap, left: &Fields, right: &Fields) -> Vec<c64> {
    let &[_, m, nu, nv] = left.components[0].shape().try_into().unwrap();
    let n = right.components[0].shape()[1];
    let width = |axis: usize, i: usize, centred: bool| {
        let b = &left.grid[axis];
        if centred && left.staggered {
            b[i + 1] - b[i]
        } else {
            (b[(i + 1).min(b.len() - 1)] - b[i.saturating_sub(1)]) / 2.0
        }
    };
    let mut out = vec![c64::default(); 2 * m * n];
    for c in 0..if keys.bidirectional { 4 } else { 2 } {
        let a = complexes(&left.components[c]);
        let b = if left.grid == right.grid {
            complexes(&right.components[3 - c])
        } else {
            resampled(right, 3 - c, &left.grid)
        };
        let first = c == 0 || c == 3;
        let share = if keys.bidirectional { 0.25 } else { 0.5 };
        let area = |p: usize| {
            width(0, p / nv, first) * width(1, p % nv, !first) * if first { share } else { -share }
        };
        for (at, y) in out.iter_mut().enumerate() {
            let a = &a[at / n * nu * nv..];
            let b = &b[(at / (m * n) * n + at % n) * nu * nv..];
            *y += (0..nu * nv)
                .map(|p| area(p) * if keys.conjugate { a[p].conj() } else { a[p] } * b[p])
                .sum::<c64>();
        }
    }
    out
}

fn overlap(keys: &Overlap, sandbox: &Sandbox, right: Option<&str>, threads: usize) -> Array {
    Context::standalone(threads, |cx| {
        let left = FieldSet::read(&sandbox.path("left.npz"), cx)?;
        let right =
            right.map_or(Ok(left.clone()), |name| FieldSet::read(&sandbox.path(name), cx))?;
        keys.integrate(&left, &right, cx)?.values.into_host()
    })
    .unwrap()
}

#[test]
fn the_blocked_product_agrees_with_the_formula_on_any_number_of_threads() {
    let mut random = Random::new(1);
    let sandbox = Sandbox::new();
    for trial in 0..40 {
        let dtype = random.pick(&[DType::C32, DType::C64]);
        let staggered = random.flip();
        // The first is large enough for threads to share a slice.
        let ([m, n], cells) = if trial == 0 {
            ([33, 30], [170, 130])
        } else {
            ([random.pick(&[1, 5, 70]), random.pick(&[1, 9, 131])], [7, 12])
        };
        let left = random.fields(dtype, m, cells, staggered);
        let mut right = random.fields(DType::C64, n, cells, staggered);
        if staggered || trial == 0 || random.flip() {
            right.grid = left.grid.clone();
        }
        let orders = [[0, 1, 2, 3], [2, 3, 0, 1], [3, 1, 0, 2]];
        left.save(&sandbox.path("left.npz"), random.pick(&orders));
        right.save(&sandbox.path("right.npz"), random.pick(&orders));
        let precision = random.pick(&["auto", "double"]);
        let keys = json!({"conjugate": random.flip(), "bidirectional": random.flip(), "precision": precision, "block_bytes": random.pick(&[1 << 16, 1 << 23])});
        let node = Overlap::deserialize(&keys).unwrap();
        for (name, right) in [(Some("right.npz"), &right), (None, &left)] {
            let got = overlap(&node, &sandbox, name, 3);
            assert_close(
                &got,
                &plain(&node, &left, right),
                dtype == DType::C32 && precision == "auto",
                (trial, &keys),
            );
            assert_eq!(got, overlap(&node, &sandbox, name, 1));
        }
    }
}

#[test]
fn nan_reaches_only_its_own_mode() {
    let mut set = Random::new(2).fields(DType::C64, 3, [5, 4], false);
    let sandbox = Sandbox::new();
    set.components[0].make_mut::<c64>().unwrap()[7] = f64::NAN.into();
    set.save(&sandbox.path("left.npz"), [2, 3, 0, 1]);
    let got = complexes(&overlap(&Overlap::default(), &sandbox, None, 1));
    assert_eq!(Vec::from_iter((0..18).filter(|&i| got[i].is_nan())), [0, 1, 2, 3, 6]);
}
