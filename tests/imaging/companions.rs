//! The nodes round DAS against their definitions.

use std::f64::consts::TAU;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use wcflow_array::einsum::Einsum;
use wcflow_array::indexing::{Gather, Scatter};
use wcflow_core::c64;
use wcflow_core::prelude::*;
use wcflow_ultrasound::demodulate::Demodulate;
use wcflow_ultrasound::greens::Greens;
use wcflow_ultrasound::interpolate::Interpolate;
use wcflow_ultrasound::truncate_rank::TruncateRank;

use crate::random::*;

fn join<N: Join<In = Tensor, Out = Tensor> + DeserializeOwned>(
    keys: Value,
    inputs: &[&Array],
) -> Result<Array> {
    let inputs = inputs.iter().map(|&array| array.clone().into()).collect();
    Context::standalone(2, |cx| N::deserialize(keys)?.join(inputs, cx)?.into_host())
}

#[test]
fn einsum_agrees_with_a_loop_over_every_label() {
    let mut random = Random::new(1);
    let len = |label: char| [3, 270, 5, 4, 2][label as usize - 'a' as usize];
    let shape = |term: &str| Vec::from_iter(term.chars().map(len));
    for (a, b, out) in [
        ("abc", "acd", "dab"),
        ("be", "cd", "cb"),
        ("ab", "ba", ""),
        ("ac", "ca", "ac"),
        ("cb", "bd", "cd"),
        ("", "a", "a"),
    ] {
        for dtype in SCALARS {
            let [x, y] = [a, b].map(|term| random.array(dtype, &shape(term), -1.0, 1.0));
            let labels: String = ('a'..='e').filter(|&c| a.contains(c) || b.contains(c)).collect();
            let xs = complexes(&x);
            let ys = complexes(&y);
            let mut want = vec![c64::default(); shape(out).iter().product()];
            for all in 0..shape(&labels).iter().product::<usize>() {
                let index = |c| {
                    all / labels.chars().take_while(|&l| l != c).map(len).product::<usize>()
                        % len(c)
                };
                let at = |term: &str| term.chars().fold(0, |at, c| at * len(c) + index(c));
                want[at(out)] += xs[at(a)] * ys[at(b)];
            }
            let got = join::<Einsum>(json!({"subscripts": format!("{a},{b}->{out}")}), &[&x, &y])
                .unwrap();
            assert_eq!(got.shape(), if out.is_empty() { vec![1] } else { shape(out) });
            assert_close(&got, &want, false, (a, b, out, dtype));
        }
    }
    let x = table(&[2, 3], |_| 1.0);
    for (subscripts, message) in [
        ("ii,jk", "twice"),
        ("...i,ij", "letter"),
        ("ij,jk", "expected 3"),
        ("ij,ij->k", "neither"),
    ] {
        let error = join::<Einsum>(json!({"subscripts": subscripts}), &[&x, &x]).unwrap_err();
        assert!(format!("{error:#}").contains(message), "{error:#}");
    }
}

#[test]
fn gather_and_scatter_move_slices_and_check_indices() {
    let indices = |values: &[i32]| Array::from_slice(&[values.len()], values).unwrap();
    for dtype in [DType::U8, DType::I16, DType::F32, DType::F64] {
        let x = cast(table(&[2, 3], |i| i as f64 + 1.0), dtype);
        let rows = join::<Gather>(json!({}), &[&x, &indices(&[1, 1, 0])]).unwrap();
        assert_eq!(reals(&rows), [4.0, 5.0, 6.0, 4.0, 5.0, 6.0, 1.0, 2.0, 3.0]);
        let spread =
            join::<Scatter>(json!({"axis": -1, "size": 4}), &[&x, &indices(&[3, 0, 3])]).unwrap();
        assert_eq!(reals(&spread), [2.0, 0.0, 0.0, 3.0, 5.0, 0.0, 0.0, 6.0]);
        for bad in [-1, 2] {
            let error = join::<Gather>(json!({}), &[&x, &indices(&[bad])]).unwrap_err().to_string();
            assert!(
                error.contains(&format!("indices has {bad}")) && error.contains("less than 2"),
                "{error}"
            );
        }
    }
    let long = join::<Gather>(
        json!({"axis": 1}),
        &[&table(&[5000, 4], |i| i as f64), &indices(&[2, 0, 3])],
    )
    .unwrap();
    assert_eq!(long, table(&[5000, 3], |i| (i / 3 * 4 + [2, 0, 3][i % 3]) as f64));
}

#[test]
fn truncate_rank_keeps_the_known_components_of_a_matrix() {
    for (dtype, (m, n)) in
        SCALARS.into_iter().flat_map(|dtype| [(12, 9000), (300, 14)].map(|shape| (dtype, shape)))
    {
        // Waves of different frequencies are orthogonal, so these are the singular components.
        let wave = |k: usize, i: usize, len: usize| {
            let z = c64::cis(TAU * ((k + 1) * i) as f64 / len as f64 + k as f64);
            if dtype.is_complex() { z } else { z.re.into() }
        };
        let sum = |kept: std::ops::Range<usize>| -> Vec<c64> {
            let at = |i| {
                kept.clone()
                    .map(|k| 0.4f64.powi(k as i32) * wave(k, i / n, m) * wave(k, i % n, n))
                    .sum()
            };
            (0..m * n).map(at).collect()
        };
        let all = sum(0..5);
        let x = if dtype.is_complex() {
            Array::from_slice(&[m, n], &all).unwrap()
        } else {
            table(&[m, n], |i| all[i].re)
        };
        let x = cast(x, dtype);
        for (start, stop) in [(2, None), (1, Some(3)), (0, None)] {
            let [one, three] = [1, 3].map(|threads| {
                Context::standalone(threads, |cx| TruncateRank { start, stop }.filter(&x, cx))
                    .unwrap()
            });
            assert_close(&one, &sum(start..stop.unwrap_or(5)), false, (dtype, m, start));
            assert_eq!(one, three);
        }
    }
    let nan = table(&[2, 3], |i| if i == 4 { f64::NAN } else { 1.0 });
    let error = Context::standalone(1, |cx| TruncateRank::default().filter(&nan, cx)).unwrap_err();
    assert!(error.to_string().contains("finite"));
}

#[test]
fn greens_agrees_with_its_formula() {
    let mut random = Random::new(2);
    let src = random.array(DType::F32, &[150, 3], -1.0, 1.0);
    let dst = random.array(DType::F32, &[5, 9, 3], 1.0, 3.0);
    let k = random.array(DType::F32, &[3], -20.0, 20.0);
    let x = random.array(DType::C32, &[2, 150, 3], -1.0, 1.0);
    let got = join::<Greens>(json!({}), &[&src, &k, &x, &dst]).unwrap();
    let src = reals(&src);
    let dst = reals(&dst);
    let k = reals(&k);
    let x = complexes(&x);
    let term = |i: usize, s: usize| {
        let r =
            (0..3).map(|a| (dst[i / 3 % 45 * 3 + a] - src[3 * s + a]).powi(2)).sum::<f64>().sqrt();
        x[(i / 135 * 150 + s) * 3 + i % 3] * c64::cis(k[i % 3] * r) / r
    };
    assert_eq!(got.shape(), [2, 5, 9, 3]);
    assert_close(
        &got,
        &Vec::from_iter((0..270).map(|i| (0..150).map(|s| term(i, s)).sum())),
        false,
        "",
    );
}

#[test]
fn interpolation_on_a_warped_grid_is_exact_for_a_linear_field_and_leaves_no_holes() {
    for unit in [1.0, 1e-6] {
        let mut random = Random::new(3);
        let jitter = reals(&random.array(DType::F64, &[630], -0.15, 0.15));
        let grid = table(&[5, 6, 7, 3], |i| {
            unit * ([i / 3 % 7, i / 21 % 6, i / 126][i % 3] as f64 + jitter[i])
        });
        let mut queries = random.array(DType::F64, &[3000, 3], 0.2 * unit, 3.8 * unit);
        queries.make_mut::<f64>().unwrap()[0] = -unit;
        let field = |points: &Array| {
            Vec::from_iter(reals(points).chunks(3).map(|p| (p[0] - 2.0 * p[1] + 3.0 * p[2]) / unit))
        };
        let x = Array::from_slice(&[5, 6, 7], &field(&grid)).unwrap();
        let mut want: Vec<c64> = field(&queries).into_iter().map(c64::from).collect();
        want[0] = 7.0.into();
        assert_close(
            &join::<Interpolate>(json!({"fill": 7}), &[&grid, &x, &queries]).unwrap(),
            &want,
            false,
            unit,
        );
        assert_eq!(
            join::<Interpolate>(json!({"mode": "nearest"}), &[&grid, &x, &grid]).unwrap(),
            x
        );
    }
}

#[test]
fn demodulation_gives_a_tone_the_gain_of_the_filter_and_no_phase() {
    let node = Demodulate { fs: 20e6, fc: 5e6, t0: 3.3e-6, bandwidth: Some(40.0) };
    // Record k is k / 5 cutoffs above the carrier.
    let shift = |i: usize| 2e5 * (i / 900) as f64;
    let time = |i: usize| 3.3e-6 + (i % 900) as f64 / 20e6;
    let rf = table(&[11, 1, 900], |i| (TAU * (5e6 + shift(i)) * time(i)).cos());
    let got = complexes(&Context::standalone(2, |cx| node.baseband(rf, cx)).unwrap());
    for i in (0..9900).filter(|i| (300..600).contains(&(i % 900))) {
        let warp = |f: f64| (TAU / 2.0 * f / 20e6).tan();
        let want =
            c64::cis(TAU * shift(i) * time(i)) / (1.0 + (warp(shift(i)) / warp(1e6)).powi(10));
        assert!((got[i] - want).norm() < 1e-5, "{} is not {want} at {i}", got[i]);
    }
}
